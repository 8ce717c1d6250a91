//! One process whose calls of MPI are watched: its breakpoints, and what they have missed.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use hpcrun_sampler::proc::numbers_in;
use hpcrun_sampler::{BREAKPOINTS, Sampler, TargetId};

use super::choice::Choice;
use super::places::Places;
use super::tally::Tally;
use crate::collect::aggregator::Measurements;
use crate::collect::mpi::{Call, Library};
use crate::collect::tasks::{Tasks, Thread};
use crate::model::Unwatched;
use crate::store::{Messages, RankKey};

/// A process that may run on more CPUs than this gets breakpoints only on those that it is seen on, unless every
/// call is wanted.
const FEW_CPUS: usize = 16;
/// With no more CPUs than this, a brief window is opened on all, and not only where the threads last ran.
const VERY_FEW_CPUS: usize = 4;

pub struct Watched {
    pub pid: i32,
    /// The number of its program, which `exec` changes.
    pub program: u32,
    pub target: TargetId,
    pub key: RankKey,
    mode: Messages,
    pub tally: Tally,
    pub choice: Choice,
    /// The rank that it sent most to, in the latest window with sends.
    pub partner: Option<u32>,
    places: Places,
    /// How many breakpoints it can have, beside those for `MPI_Pcontrol`.
    capacity: usize,
    /// It is known whether its first breakpoints came before its first call.
    is_armed: bool,
    /// It has got more breakpoints since its latest window began.
    has_news: bool,
    is_narrow: bool,
    /// The CPUs on which its threads last ran.
    pub cpus: BTreeSet<u32>,
    status: Option<File>,
    /// How much of each entry point's calls has not been seen.
    pub missed: BTreeMap<Call, Unwatched>,
    pub warning: Option<String>,
    /// When it ended, or was given up.
    pub ended: Option<u64>,
}

impl Watched {
    pub fn new(
        main: &Thread,
        program: u32,
        library: Arc<Library>,
        mode: Messages,
        now: u64,
    ) -> Self {
        let pid = main.record.pid;
        Self {
            pid,
            program,
            target: TargetId(main.record.target),
            key: main.record.rank.clone(),
            mode,
            tally: Tally::new(library, now),
            choice: Choice::default(),
            partner: None,
            places: Places::default(),
            capacity: BREAKPOINTS,
            is_armed: false,
            has_news: false,
            is_narrow: false,
            cpus: BTreeSet::new(),
            status: File::open(format!("/proc/{pid}/status")).ok(),
            missed: BTreeMap::new(),
            warning: None,
            ended: None,
        }
    }

    /// Asks for breakpoints on the CPUs that the main thread is `allowed` on, or on all if few are `online`.
    pub fn want_cpus(&mut self, allowed: &BTreeSet<u32>, online: &[u32]) {
        self.is_narrow = allowed.len() <= VERY_FEW_CPUS;
        if self.mode == Messages::All && online.len() <= FEW_CPUS {
            online.iter().for_each(|&cpu| self.places.want(self.pid, cpu));
        } else if self.mode == Messages::All || allowed.len() <= FEW_CPUS {
            allowed.iter().for_each(|&cpu| self.places.want(self.pid, cpu));
        }
    }

    pub fn note_missed(&mut self, call: Call, how: Unwatched) {
        let known = self.missed.entry(call).or_insert(how);
        *known = how.max(*known);
    }

    fn note_all_missed(&mut self, how: Unwatched) {
        let calls = Vec::from_iter(self.choice.entries.keys().copied());
        calls.into_iter().for_each(|call| self.note_missed(call, how));
    }

    /// What is known of the calls in a time without breakpoints.
    fn gap(&self) -> Unwatched {
        if self.mode == Messages::All { Unwatched::Missed } else { Unwatched::Estimated }
    }

    /// There was a time in which the breakpoints did not watch `call`.
    pub fn note_gap(&mut self, call: Call) {
        self.note_missed(call, self.gap());
    }

    /// The `thread` has got this CPU.
    pub fn note_cpu(&mut self, thread: &Thread, cpu: u32) {
        if self.is_armed && thread.record.tid == self.pid && !self.places.cover(thread, cpu) {
            self.places.want(self.pid, cpu);
            // That has missed nothing if it was in `MPI_Init`, which tries every CPU.
            self.is_armed = false;
        }
    }

    /// Called for each of its threads before a window.
    pub fn note_latest_cpu(&mut self, thread: &Thread) {
        let Some(cpu) = thread.time.latest_cpu else { return };
        self.cpus.insert(cpu);
        if thread.record.tid == self.pid {
            self.places.want(self.pid, cpu);
        }
    }

    /// A sample has shown the `thread` inside `call`, on this CPU.
    pub fn note_inside(&mut self, call: Call, thread: &Thread, cpu: u32, time: u64) {
        let entry = self.choice.entries.entry(call).or_default();
        entry.used_at = Some(time);
        // A call can last for long, so one that has just lost its breakpoint may have been seen.
        let is_left_out = !self.choice.chosen.contains(&call) && time > entry.changed_at;
        let is_uncovered = self.is_armed && !self.places.cover(thread, cpu);
        if is_uncovered {
            self.places.want(thread.record.tid, cpu);
        }
        let is_other_thread = thread.record.tid != self.pid;
        if is_uncovered && is_other_thread
            || (is_uncovered || is_left_out) && self.mode == Messages::All
        {
            self.note_missed(call, Unwatched::SeenMissed);
        }
    }

    fn addresses(&self) -> Vec<u64> {
        self.choice.chosen.iter().filter_map(|&call| self.tally.library.address_of(call)).collect()
    }

    fn slots(&self, tasks: &Tasks) -> usize {
        let taken = tasks.processes.get(&self.pid).map_or(0, |own| own.pcontrol.breakpoints());
        self.capacity.min(BREAKPOINTS.saturating_sub(taken))
    }

    /// Whether it has more breakpoints than it may, or leaves some unused.
    pub fn needs_new_choice(&self, tasks: &Tasks) -> bool {
        self.choice.chosen.len() != self.slots(tasks).min(self.choice.entries.len())
    }

    fn note_refusal(&mut self, (possible, error): (usize, io::Error)) {
        self.capacity = possible;
        self.note_all_missed(self.gap());
        self.warning = (possible == 0).then(|| format!("some ranks' messages were not watched, since they could get no hardware breakpoint ({error})."));
    }

    /// Opens the places that it lacks. Returns whether there were any.
    pub fn open_places(&mut self, sampler: &mut Sampler, tasks: &Tasks, deadline: Instant) -> bool {
        if self.places.are_complete() || self.choice.chosen.is_empty() {
            return false;
        }
        let kind = (self.target, self.mode == Messages::All, tasks.threads_made);
        if let Err(refusal) = self.places.open(sampler, kind, &self.addresses(), deadline) {
            self.note_refusal(refusal);
        }
        true
    }

    /// Chooses between two windows. A breakpoint that `MPI_Pcontrol` needs is freed at once.
    pub fn yield_or_choose(&mut self, tasks: &Tasks, sampler: &mut Sampler, now: u64) {
        self.yield_to_debugger(sampler, now);
        if self.ended.is_none() {
            self.choose(tasks, now);
            self.has_news = true;
            self.places.shrink(sampler, &self.addresses());
        }
    }

    pub fn choose(&mut self, tasks: &Tasks, now: u64) {
        self.choice.choose(self.mode, self.slots(tasks), now);
    }

    /// Switches on the chosen breakpoints. For a window that `is_brief`, that is done on as few CPUs as will do.
    pub fn switch_on(&mut self, sampler: &mut Sampler, is_brief: bool) {
        let is_used = |cpu| !is_brief || self.is_narrow || self.cpus.contains(&cpu);
        if let Err(refusal) = self.places.switch_on(sampler, &self.addresses(), is_used) {
            self.note_refusal(refusal);
        }
    }

    pub fn switch_off(&mut self, sampler: &Sampler) {
        self.places.switch_off(sampler);
    }

    /// Called when it has got new breakpoints, and those are on. If MPI has not started yet, they have missed nothing.
    fn check_start(&mut self, tasks: &Tasks, now: u64) {
        if !self.places.are_complete() || self.places.is_empty() {
            return;
        }
        let memory = tasks.processes.get(&self.pid).and_then(|own| own.memory.as_deref());
        let is_early =
            self.tally.cost == 0 && memory.is_some_and(|own| !self.tally.library.has_started(own));
        if is_early {
            self.tally.started = now;
        } else if !self.is_armed {
            self.note_all_missed(self.gap());
        }
        self.is_armed = true;
    }

    pub fn start_window(&mut self, tasks: &Tasks, time: u64) {
        self.tally.start_window(time, self.choice.chosen.clone());
        if std::mem::take(&mut self.has_news) || !self.is_armed {
            self.check_start(tasks, time);
        }
    }

    /// Takes part in a window that is open, with the breakpoints that it has got since that began.
    pub fn join(&mut self, tasks: &Tasks, sampler: &mut Sampler, now: u64) {
        self.switch_on(sampler, false);
        let open = self.tally.windows.back().filter(|own| own.time.end == u64::MAX);
        if open.is_none_or(|own| own.calls != self.choice.chosen) || !self.is_armed {
            self.start_window(tasks, now);
        }
    }

    /// A debugger needs the same breakpoints for its watchpoints, so a traced process gives them up for good.
    pub fn yield_to_debugger(&mut self, sampler: &mut Sampler, now: u64) {
        let tracer =
            self.status.as_ref().and_then(|file| numbers_in(file, ["TracerPid:"]).ok()?[0]);
        if tracer.is_some_and(|pid| pid > 0) {
            self.note_all_missed(Unwatched::Missed);
            self.warning = Some("a debugger traces some ranks, and needs their hardware breakpoints, so their messages were not watched meanwhile.".into());
            self.end(sampler, now);
        }
    }

    /// Writes the time after its last windows, once those are written.
    pub fn finish_if_ended(&mut self, measurements: &mut Measurements) {
        let Some(end) = self.ended.filter(|_| self.tally.windows.is_empty()) else { return };
        let calls = std::mem::take(&mut self.choice.entries).into_keys();
        let gaps = self.tally.finish(calls, (end, self.mode == Messages::Sampled), measurements);
        gaps.into_iter().for_each(|call| self.note_gap(call));
        if self.tally.cost > 0 && !self.tally.library.is_confirmed() {
            self.warning = Some("the layout of this MPI's objects could not be confirmed against MPI_COMM_WORLD, so its calls have no sizes or partners. Open MPI 4 and 5 are known, and MPICH 4 and 5 with ch4.".into());
        }
    }

    pub fn end(&mut self, sampler: &mut Sampler, time: u64) {
        self.tally.end_window(time);
        self.places.close(sampler);
        self.ended = self.ended.or(Some(time));
    }
}
