//! The source of messages: hardware breakpoints on MPI's entry points, whose samples have each call's arguments.
//!
//! - `search` finds the entry points, `choice` picks four of them, and `places` has their breakpoints.
//! - A hit costs microseconds, so `schedule` switches the breakpoints on only in windows.
//! - `tally` sums the hits of each `window`, with `facts` for their handles, and `estimate` fills the gaps at
//!   the right `pace`.

mod choice;
mod estimate;
mod facts;
mod pace;
mod places;
mod process;
mod schedule;
mod search;
mod tally;
mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use hpcrun_sampler::{Error, Sample, Sampler, TargetId};
use hpcrun_unwinder::{Indexer, LiveMemory, StackFrame};
use rustc_hash::FxHashMap;

use self::process::Watched;
use self::schedule::{Schedule, Spent};
use self::search::Search;
use crate::collect::aggregator::{Aggregator, Measurements};
use crate::collect::clock::Clock;
use crate::collect::mpi::Fact;
use crate::collect::tasks::{Tasks, Thread};
use crate::model::{Quantity, Unwatched};
use crate::store::{Messages, RankKey};

/// The collector sleeps through a window of up to so many nanoseconds, since its work would hold up a rank.
const BRIEF_WINDOW: u64 = 8_000_000;
/// The collector takes about so many nanoseconds for a hit, from whichever rank has its CPU.
const HANDLING_NANOS: u64 = 2500;
/// Opening breakpoints gets this long between two drains.
const OPENING_TIME: Duration = Duration::from_millis(3);

/// What the host's breakpoints are doing.
enum Phase {
    /// They are off until this window.
    Before(Range<u64>),
    /// They are on for this window.
    During(Range<u64>),
    /// This window is over, but its hits have not been drained.
    After(Range<u64>),
}

pub struct CallSource {
    mode: Messages,
    /// The nanoseconds that a hit takes from its thread.
    hit_nanos: u64,
    pub search: Search,
    processes: FxHashMap<i32, Watched>,
    /// Those whose last windows have yet to be written.
    ended: Vec<Watched>,
    /// For each thread that has not run on since its hit, the time of that.
    stopped: FxHashMap<i32, u64>,
    schedule: Schedule,
    phase: Phase,
    /// The hits of the latest window, and the time that switching took for it.
    hits: u64,
    switching: u64,
    /// Each rank's time at breakpoints, in processes that have ended.
    costs: BTreeMap<RankKey, u64>,
    missed: BTreeMap<(String, bool), Unwatched>,
    pub warnings: Vec<String>,
}

fn memory_of(tasks: &Tasks, pid: i32) -> Option<&dyn LiveMemory> {
    tasks.processes.get(&pid)?.for_walk().memory
}

impl CallSource {
    pub fn new(mode: Messages, now: u64) -> Result<Self, Error> {
        Ok(Self {
            mode,
            hit_nanos: hpcrun_sampler::breakpoint_cost()?.as_nanos() as u64,
            search: Search::new(Indexer::spawn()),
            processes: FxHashMap::default(),
            ended: Vec::new(),
            stopped: FxHashMap::default(),
            schedule: Schedule::new(now),
            phase: Phase::Before(Schedule::without_pause(now)),
            hits: 0,
            switching: 0,
            costs: BTreeMap::new(),
            missed: BTreeMap::new(),
            warnings: Vec::new(),
        })
    }

    /// Takes the sample of a breakpoint. Returns whether its stack is wanted.
    pub fn note_hit(&mut self, thread: &Thread, time: u64, sample: &Sample) -> bool {
        let Some(process) = self.processes.get_mut(&thread.record.pid) else { return false };
        self.hits += 1;
        self.stopped.insert(thread.record.tid, time);
        process.tally.note_stop(time, self.hit_nanos);
        let registers = sample.registers.filter(|_| thread.activity.mode.is_measuring);
        let call = registers
            .and_then(|own| process.tally.note_hit((thread.record.id, time), &own, sample.stack));
        call.inspect(|&call| process.choice.entries.entry(call).or_default().used_at = Some(time))
            .is_some()
    }

    pub fn note_switch_in(&mut self, thread: &Thread, cpu: u32, time: u64) {
        let Some(process) = self.processes.get_mut(&thread.record.pid) else { return };
        process.note_cpu(thread, cpu);
        let hit = self.stopped.remove(&thread.record.tid);
        let was_held = hit.is_some_and(|hit| process.tally.note_resumed(hit, time, self.hit_nanos));
        if let Some(since) = thread
            .activity
            .runnable_since()
            .filter(|_| !was_held && thread.record.tid == process.pid)
        {
            process.tally.note_stall(since..time);
        }
    }

    /// Takes what a reader found at the hit of this thread and time.
    pub fn note_facts(&mut self, pid: i32, hit: (u32, u64), facts: Vec<Fact>) {
        self.processes.entry(pid).and_modify(|process| process.tally.note_facts(hit, facts));
    }

    /// Takes the stack of a CPU sample, which shows the entry points that are in use.
    pub fn note_stack(&mut self, thread: &Thread, (cpu, time): (u32, u64), frames: &[StackFrame]) {
        let Some(process) = self.processes.get_mut(&thread.record.pid) else { return };
        let library = &process.tally.library;
        let outermost = frames.iter().rfind(|frame| frame.code.image == library.image);
        if let Some(call) =
            outermost.and_then(|own| library.around(own.code.address.0.wrapping_add(library.bias)))
        {
            process.note_inside(call, thread, cpu, time);
        }
    }

    /// The records of one CPU were lost from `time` on.
    pub fn note_loss(&mut self, time: u64) {
        let all = self.processes.values_mut();
        for process in all.filter(|own| window::may_lack_hits(&own.tally.windows, time)) {
            process
                .choice
                .chosen
                .clone()
                .into_iter()
                .for_each(|call| process.note_missed(call, Unwatched::Missed));
        }
    }

    /// Gives each hit whose stack has been walked its path. Returns the targets whose hits need a reader.
    pub fn take_paths(
        &mut self,
        tasks: &Tasks,
        aggregator: &mut Aggregator,
        now: u64,
    ) -> Vec<TargetId> {
        for (pid, hit, node) in aggregator.calls.drain(..) {
            let all = self
                .processes
                .get_mut(&pid)
                .or_else(|| self.ended.iter_mut().rfind(|own| own.pid == pid));
            all.into_iter()
                .for_each(|own| own.tally.note_path(hit, node, memory_of(tasks, pid), now));
        }
        let all = self.processes.values_mut();
        all.filter_map(|own| std::mem::take(&mut own.tally.needs_reads).then_some(own.target))
            .collect()
    }

    /// Follows the processes that have loaded MPI, and lets go of those that have ended. `allowed` gives a thread's
    /// CPUs. Returns whether there are new breakpoints, which [`Self::advance`] then switches on.
    pub fn follow(
        &mut self,
        tasks: &mut Tasks,
        sampler: &mut Sampler,
        allowed: impl Fn(i32) -> BTreeSet<u32>,
        now: u64,
    ) -> bool {
        let is_over = |pid: &i32, own: &mut Watched| {
            tasks
                .processes
                .get(pid)
                .is_none_or(|known| !known.is_alive() || known.program != own.program)
        };
        for (_, mut process) in self.processes.extract_if(is_over) {
            process.end(sampler, now);
            self.ended.push(process);
        }
        for (pid, named) in self.search.news(tasks) {
            let (known, main) = (&tasks.processes[&pid], &tasks.threads[&pid]);
            let Some(library) = known.mpi.clone() else { continue };
            let process = self.processes.entry(pid).or_insert_with(|| {
                let mut new = Watched::new(main, known.program, library, self.mode, now);
                new.want_cpus(&allowed(pid), sampler.cpus());
                new
            });
            named.into_iter().for_each(|call| _ = process.choice.entries.entry(call).or_default());
        }
        let (deadline, mut has_opened) = (Instant::now() + OPENING_TIME, false);
        for process in self.processes.values_mut().filter(|own| own.ended.is_none()) {
            if process.needs_new_choice(tasks) {
                process.yield_or_choose(tasks, sampler, now);
                has_opened = true;
            }
            has_opened |= process.open_places(sampler, tasks, deadline);
            self.warnings.extend(process.warning.take());
        }
        has_opened
    }

    fn living(&mut self) -> impl Iterator<Item = &mut Watched> {
        self.processes.values_mut().filter(|own| own.ended.is_none())
    }

    /// What the latest `window` has cost up to `now`, if all ranks wait for the one that it cost most.
    fn spent(&self, window: &Range<u64>, now: u64) -> Spent {
        let (end, latest) = (
            now.min(window.end),
            self.processes.values().filter_map(|own| own.tally.windows.back()),
        );
        let worst = latest.filter(|own| own.time.start >= window.start).max_by_key(|own| own.cost);
        let first = worst.and_then(|own| own.stops.first()).map_or(end, |stop| stop.start);
        Spent {
            watched: end.saturating_sub(window.start),
            cost: worst.map_or(0, |own| own.cost) + self.hits * HANDLING_NANOS,
            switching: self.switching,
            busy: end.saturating_sub(first),
        }
    }

    fn plan(&mut self, last: &Range<u64>, now: u64) -> Range<u64> {
        let spent = self.spent(last, now);
        (self.hits, self.switching) = (0, 0);
        match self.mode {
            Messages::All => Schedule::without_pause(now),
            Messages::Sampled => self.schedule.next(now, spent),
        }
    }

    /// Opens and closes the windows that are due. It must come right after a drain, and returns when the next is due.
    pub fn advance(
        &mut self,
        tasks: &Tasks,
        sampler: &mut Sampler,
        has_opened: bool,
        clock: &Clock,
    ) -> u64 {
        let now = clock.unix_now();
        match std::mem::replace(&mut self.phase, Phase::Before(0..0)) {
            Phase::During(window) => {
                let is_cut =
                    self.mode == Messages::Sampled && self.spent(&window, now).is_too_much();
                if now < window.end && !is_cut {
                    self.living()
                        .filter(|_| has_opened)
                        .for_each(|own| own.join(tasks, sampler, now));
                    self.phase = Phase::During(window);
                } else {
                    match self.plan(&(window.start..now), now) {
                        next if next.start <= now => {
                            self.open(next, Some(now), tasks, sampler, clock)
                        }
                        next => {
                            self.close(sampler, clock);
                            self.phase = Phase::Before(next);
                        }
                    }
                }
            }
            Phase::After(window) => self.phase = Phase::Before(self.plan(&window, now)),
            before => self.phase = before,
        }
        if let Phase::Before(window) = &self.phase
            && window.start <= now
        {
            self.open(now..now + (window.end - window.start), None, tasks, sampler, clock);
        }
        match &self.phase {
            _ if self.processes.is_empty() => u64::MAX,
            Phase::Before(window) => window.start,
            Phase::During(window) => window.end,
            Phase::After(_) => now,
        }
    }

    /// `since` is the end of the window before, if this one follows it without a gap.
    fn open(
        &mut self,
        window: Range<u64>,
        since: Option<u64>,
        tasks: &Tasks,
        sampler: &mut Sampler,
        clock: &Clock,
    ) {
        let length = window.end - window.start;
        let is_brief = since.is_none() && self.mode == Messages::Sampled && length <= BRIEF_WINDOW;
        self.living().for_each(|own| own.cpus.clear());
        for thread in tasks.threads.values() {
            self.processes.entry(thread.record.pid).and_modify(|own| own.note_latest_cpu(thread));
        }
        self.living().for_each(|own| own.choose(tasks, window.start));
        let began = clock.unix_now();
        self.living().for_each(|own| own.switch_on(sampler, is_brief));
        let now = clock.unix_now();
        let start = since.unwrap_or(now);
        self.living().for_each(|own| own.start_window(tasks, start));
        self.switching += now - began;
        self.phase = Phase::During(start..start + length);
        if is_brief {
            let nap = self.hit_nanos * u64::from(sampler.calls_per_drain());
            while let Some(left @ 1..) = (start + length).checked_sub(clock.unix_now())
                && !sampler.is_filling()
            {
                std::thread::sleep(Duration::from_nanos(left.min(nap.max(length / 8))));
            }
            self.phase = Phase::After(start..self.close(sampler, clock));
        }
    }

    /// Returns the window's end.
    fn close(&mut self, sampler: &Sampler, clock: &Clock) -> u64 {
        let end = clock.unix_now();
        for process in self.living() {
            process.switch_off(sampler);
            process.tally.end_window(end);
        }
        self.switching += clock.unix_now() - end;
        end
    }

    /// Writes the windows that are complete, or at the `last` all.
    pub fn fill(
        &mut self,
        tasks: &Tasks,
        sampler: &mut Sampler,
        (now, last): (u64, bool),
        measurements: &mut Measurements,
    ) {
        for process in self.living() {
            process.yield_to_debugger(sampler, now);
            last.then(|| process.end(sampler, now));
        }
        self.stopped.retain(|tid, _| tasks.threads.contains_key(tid));
        let mut all: Vec<_> = self.processes.values_mut().chain(&mut self.ended).collect();
        let is_bridged = self.mode == Messages::Sampled;
        let by_rank: FxHashMap<_, _> =
            all.iter().enumerate().map(|(at, own)| (own.tally.library.rank, at)).collect();
        // All processes have their windows at once, so each round has one window of each.
        while let Some(start) =
            all.iter().filter_map(|own| Some(own.tally.due_window(now, last)?.time.start)).min()
        {
            let due = |at: usize| {
                all[at].tally.due_window(now, last).filter(|own| own.time.start == start)
            };
            let hindrance = |at| {
                let own = due(at)?;
                let partner = own.main_partner().or(all[at].partner).filter(|_| is_bridged);
                let found = match partner
                    .and_then(|rank| due(*by_rank.get(&rank).filter(|&&other| other != at)?))
                {
                    Some(other) => (own.delay_with(other), own.freedom() * other.freedom()),
                    None => (0, own.freedom()),
                };
                Some((at, partner, found))
            };
            for (at, partner, found) in (0..all.len()).filter_map(hindrance).collect::<Vec<_>>() {
                let process = &mut all[at];
                process.partner = partner;
                let gaps = process.tally.settle(found, is_bridged, measurements);
                gaps.into_iter().for_each(|call| process.note_gap(call));
            }
        }
        let mut costs = self.costs.clone();
        for process in all {
            process.finish_if_ended(measurements);
            self.warnings.extend(process.warning.take());
            *costs.entry(process.key.clone()).or_default() += process.tally.cost;
            for (call, &how) in &process.missed {
                let known = self.missed.entry((call.name(), call.is_send())).or_insert(how);
                *known = how.max(*known);
            }
        }
        for done in self.ended.extract_if(.., |own| own.tally.windows.is_empty()) {
            *self.costs.entry(done.key).or_default() += done.tally.cost;
        }
        self.write_gauges(&costs, now, measurements);
    }

    fn write_gauges(
        &self,
        costs: &BTreeMap<RankKey, u64>,
        now: u64,
        measurements: &mut Measurements,
    ) {
        let mode = if self.mode == Messages::All { "all" } else { "sampled" };
        let id = measurements.labelled_id(Quantity::WatchingCost, &[("mode", mode)]);
        measurements.set(id, None, now, self.hit_nanos);
        costs.iter().for_each(|(rank, &cost)| measurements.follow(id, Some(rank), now, cost));
        for ((name, is_send), &how) in &self.missed {
            let pattern = if *is_send { "send" } else { "collective" };
            let id = measurements
                .labelled_id(Quantity::Unwatched, &[("call", name), ("pattern", pattern)]);
            measurements.set(id, None, now, how as u64);
        }
    }
}
