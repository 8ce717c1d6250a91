//! Drives the sampler and the sources: which threads to follow, when to drain the rings, and what
//! goes into each flush.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hpcrun_sampler::{
    CounterPlan, CpuCoverage, EASING, Error, Machine, Sampler, Start, Stream, TargetId,
    cpu_coverage,
};
use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashSet;

use super::aggregator::Aggregator;
use super::breakpoints::Breakpoints;
use super::clock::Clock;
use super::coverage::{self, Coverage};
use super::easing::Easing;
use super::output::Flush;
use super::ranks::Slot;
use super::resources::Resources;
use super::sources::calls::CallSource;
use super::sources::counters::CounterSource;
use super::sources::cpu::CpuSource;
use super::sources::off_cpu::{Context, OffCpuSampler};
use super::tasks::{State, Tasks, cpu_time};
use super::window::MeasurementWindow;
use crate::link::{BlockedThread, Registration};
use crate::model::COUNT_LIMIT;
use crate::store::{Measure, Messages, Outcome};

/// The pause between drains while code is being mapped. It is short, so that files are opened
/// before they can be deleted, and breakpoints are set before `MPI_Init` returns.
pub const STARTING_PAUSE: Duration = Duration::from_millis(4);
/// Each kind of change to the events gets this long between two drains.
const CHANGING_TIME: Duration = Duration::from_millis(3);
/// While ranks or threads are being followed one after another, the rings are drained this often, in
/// nanoseconds.
const FOLLOWING_NANOS: u64 = 10_000_000;
/// A sample is held for at most this many nanoseconds past a flush, if its thread does not run again.
const LONGEST_HOLD: u64 = 50_000_000;
/// Each part of a drain that walks stacks gets this long. All parts together take less time than a
/// ring needs to fill.
const WALKING_TIME: Duration = Duration::from_millis(15);
/// A sample waits at most this many nanoseconds for its walk, so that it is in the journal within a
/// second.
const LONGEST_POSTPONEMENT: u64 = 400_000_000;
/// At the end no ring has to be drained, and the last samples can wait for a large library's index.
const LAST_WALKING_TIME: Duration = Duration::from_secs(1);
/// Attaching lists a process's threads this many times, to catch those that start meanwhile.
const ATTACH_PASSES: u32 = 4;
/// New threads wake the collector at most this many times between flushes. Further ones wait for
/// the timer.
const NEW_THREAD_WAKE_UPS: u32 = 200;

pub struct Recorder {
    sampler: Sampler,
    cpu_source: CpuSource,
    off_cpu: OffCpuSampler,
    counters: CounterSource,
    resources: Resources,
    coverage: Coverage,
    breakpoints: Breakpoints,
    /// When the latest drain began, on the records' clock. All earlier records have been handled.
    drained_until: u64,
    warnings: Vec<String>,
    /// The warnings that are in the journal already. Each is written once.
    written_warnings: FxHashSet<String>,
    /// The number of drains since the last flush that found new threads.
    new_thread_wake_ups: u32,
    easing: Easing,
    /// When the rate was eased, and whether the switch has been repeated to catch the threads that
    /// were starting at that moment.
    eased: Option<(u64, bool)>,
}

impl Recorder {
    pub fn new(measure: &Measure, clock: &Clock) -> Result<Self, Error> {
        let machine = Machine::read()?;
        let plan = CounterPlan::tolerant(&machine, &measure.events, measure.frequency);
        let mut sampler = Sampler::new(machine, measure.frequency, plan)?;
        if measure.ease_after_nanos.is_none() {
            sampler.forgo_easing();
        }
        let aggregator = Aggregator::new(sampler.period_nanos(), clock.unix_now());
        let mut cpu_source = CpuSource::new(aggregator, MeasurementWindow::new(measure))?;
        let mut warnings = Vec::new();
        cpu_source.reads_every_call = measure.messages == Some(Messages::All);
        cpu_source.calls = measure.messages.and_then(|mode| {
            let refuse = |error| warnings.push(format!("messages were not watched, since {error}"));
            CallSource::new(mode, clock.unix_now()).map_err(refuse).ok()
        });
        Ok(Self {
            coverage: Coverage::new(sampler.cpus()),
            breakpoints: Breakpoints::default(),
            drained_until: clock.now(),
            sampler,
            cpu_source,
            off_cpu: OffCpuSampler::new(),
            counters: CounterSource::default(),
            resources: Resources::new(clock),
            warnings,
            written_warnings: FxHashSet::default(),
            new_thread_wake_ups: 0,
            easing: Easing::new(clock.unix_now(), measure.ease_after_nanos.unwrap_or(0)),
            eased: None,
        })
    }

    /// How sampling was set up, for the log.
    pub fn setup(&self) -> String {
        let (sampler, machine) = (&self.sampler, self.sampler.machine());
        format!(
            "{} CPUs, perf_event_paranoid {}, {} KB may be locked (hard limit {}), rings of {} KB{}, \
             {} bytes of stack in a sample",
            machine.cpus.len(),
            machine.paranoid,
            machine.job_lock >> 10,
            machine.own_lock >> 10,
            sampler.ring_bytes() >> 10,
            if sampler.takes_from_job() { " that the job has less for" } else { "" },
            sampler.stack_window(),
        )
    }

    /// Called when a rank has failed. Warns if the rings may have caused that.
    pub fn note_failure(&mut self) {
        self.warnings.extend(self.sampler.takes_from_job().then(|| {
            "`ulimit -l` is too small for both the profiler and io_uring. If the job failed with \
             \"Cannot allocate memory\", raise it."
                .into()
        }));
    }

    pub fn tasks(&mut self) -> &mut Tasks {
        &mut self.cpu_source.tasks
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let rings = self.sampler.wakers(self.new_thread_wake_ups < NEW_THREAD_WAKE_UPS);
        rings.chain([self.cpu_source.outer.waker()])
    }

    pub fn follow(&mut self, slot: Slot, rank: &Registration, clock: &Clock) -> Result<(), Error> {
        self.cpu_source.window.start(clock.unix_now());
        self.resources.follow(
            slot,
            rank,
            clock.unix_now(),
            &mut self.cpu_source.aggregator.measurements,
        );
        if rank.is_attached {
            return self.attach(slot, rank, clock);
        }
        for (name, reason) in rank.privilege.iter() {
            self.cpu_source.privileged.note(name, reason);
        }
        let expected = rank.local_size.unwrap_or(1) as usize;
        self.follow_thread(slot, rank, rank.pid, Start::AtExec, expected)?;
        // The rank is still held, so its first sample can be read.
        while self.cpu_source.outer.direct(&mut self.sampler, Instant::now() + CHANGING_TIME) {
            self.keep_draining(clock);
        }
        Ok(())
    }

    /// Takes a rank's end, and adds to it what only the collector knows.
    pub fn note_end(&mut self, slot: Slot, outcome: &mut Outcome, clock: &Clock) {
        self.resources.end(
            slot,
            outcome,
            clock.unix_now(),
            &mut self.cpu_source.aggregator.measurements,
        );
    }

    /// For work that takes long in all: call this between its steps.
    pub fn keep_draining(&mut self, clock: &Clock) {
        if clock.now() > self.drained_until + FOLLOWING_NANOS {
            self.drain(clock);
        }
    }

    /// `expected` is how many threads on this host will need events of their own.
    fn follow_thread(
        &mut self,
        slot: Slot,
        rank: &Registration,
        tid: i32,
        start: Start,
        expected: usize,
    ) -> Result<TargetId, Error> {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let (online, allowed) = (self.coverage.online(), self.coverage.allowed(tid));
        let is_affordable = |cpus, clocks| {
            cpu_coverage(clocks * cpus, expected, self.sampler.plan().descriptors(cpus), limit)
                == CpuCoverage::All
        };
        let is_bound = coverage::is_worth_binding(online.len(), allowed.len())
            || !is_affordable(online.len(), 1);
        let cpus = if is_bound { allowed } else { online.clone() };
        if !is_affordable(cpus.len(), 2) {
            self.sampler.forgo_easing();
        }
        let counts = self.cpu_source.window.mode(slot).is_measuring;
        let (target, own) = self.sampler.follow(tid, start, counts, &cpus)?;
        self.coverage.follow(&mut self.cpu_source.tasks, target, cpus, rank.is_attached);
        self.cpu_source.outer.demand.has_changed = true;
        self.counters.follow(tid, own);
        self.cpu_source.targets.insert(target, (slot, rank.key.clone()));
        Ok(target)
    }

    fn attach(&mut self, slot: Slot, rank: &Registration, clock: &Clock) -> Result<(), Error> {
        let (pid, mut seen) = (rank.pid, FxHashSet::default());
        for _ in 0..ATTACH_PASSES {
            let new: Vec<_> = coverage::threads_of(pid).filter(|tid| seen.insert(*tid)).collect();
            for tid in new {
                let target = match self.follow_thread(slot, rank, tid, Start::Now, seen.len()) {
                    Err(Error::NoSuchProcess(_)) => continue,
                    followed => followed?,
                };
                let now = clock.unix_now();
                // If the thread is running, its first record corrects this state.
                self.cpu_source.start_thread(pid, tid, target, None, State::Blocked, now);
                self.keep_draining(clock);
            }
        }
        self.cpu_source.catch_up_on_maps(pid, clock);
        self.tasks().processes.get(&pid).map(drop).ok_or(Error::NoSuchProcess(pid))
    }

    /// Handles the records in the rings. Returns how soon the next drain is due.
    pub fn drain(&mut self, clock: &Clock) -> Duration {
        let (cpu_source, drain_start) = (&mut self.cpu_source, clock.now());
        cpu_source.start_drain(std::mem::replace(&mut self.drained_until, drain_start));
        cpu_source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        cpu_source.retry_backlog(0, clock);
        cpu_source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.sampler.drain(|record| cpu_source.handle(record, clock));
        cpu_source.advance_window(clock.to_unix(drain_start));
        let is_changing = self.update_events(clock);
        self.cpu_source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.off_cpu.sample_if_due(&mut off_cpu_context(&mut self.cpu_source, clock));
        self.sample_faults();
        self.update_resources(clock);
        let calls_due = self.update_calls(clock);
        let has_work = std::mem::take(&mut self.cpu_source.has_mapped_file)
            || is_changing
            || drain_start < self.cpu_source.namer.hurry_until
            || self.cpu_source.backlog.can_progress();
        let due =
            self.off_cpu.next_round.min(self.cpu_source.window.next_edge().unwrap_or(u64::MAX));
        let until_due = Duration::from_nanos(
            due.min(self.resources.next_drain).min(calls_due).saturating_sub(clock.unix_now()),
        );
        match until_due.min(self.sampler.longest_pause()) {
            _ if self.sampler.has_changes() => Duration::ZERO,
            until_due if has_work => until_due.min(STARTING_PAUSE),
            until_due => until_due,
        }
    }

    /// Returns when the next window is due to open or close.
    fn update_calls(&mut self, clock: &Clock) -> u64 {
        let CpuSource { calls: Some(calls), tasks, aggregator, outer, .. } = &mut self.cpu_source
        else {
            return u64::MAX;
        };
        let now = clock.unix_now();
        for target in calls.take_paths(tasks, aggregator, now) {
            outer.demand.renew(Stream { target, counter: Some(Stream::CALLS) });
        }
        let has_opened =
            calls.follow(tasks, &mut self.sampler, |tid| self.coverage.allowed(tid), now);
        outer.demand.has_changed |= has_opened;
        outer.publish(tasks);
        outer.direct(&mut self.sampler, Instant::now() + CHANGING_TIME);
        let due = calls.advance(tasks, &mut self.sampler, has_opened, clock);
        match has_opened || calls.search.is_waiting() {
            true => due.min(now + STARTING_PAUSE.as_nanos() as u64 / 4),
            false => due,
        }
    }

    fn update_resources(&mut self, clock: &Clock) {
        let CpuSource { tasks, aggregator, backlog, outer, .. } = &mut self.cpu_source;
        if !self.resources.is_due(tasks, aggregator, clock.unix_now()) {
            return;
        }
        let before = cpu_time::of_this_thread();
        self.resources.update(tasks, aggregator, backlog.has_touches(), clock);
        if self.resources.watch_touches(tasks, &mut self.sampler) {
            outer.demand.has_changed = true;
            outer.direct(&mut self.sampler, Instant::now() + CHANGING_TIME);
        }
        self.resources.renew_touches(tasks, &mut self.sampler);
        self.resources.spent_nanos += cpu_time::of_this_thread().saturating_sub(before);
    }

    /// A new event gets its reader first, since its first sample can stand for much time.
    fn sample_faults(&mut self) {
        let (requests, outer) = (&mut self.off_cpu.fault_requests, &mut self.cpu_source.outer);
        let opened =
            requests.iter().filter(|own| self.sampler.open_fault_event(own.0, own.1, own.2));
        if opened.count() > 0 {
            outer.demand.has_changed = true;
            outer.direct(&mut self.sampler, Instant::now() + CHANGING_TIME);
        }
        requests.drain(..).for_each(|(_, tid, _)| self.sampler.sample_next_fault(tid));
    }

    /// The drain after the job has ended.
    pub fn drain_last(&mut self, clock: &Clock) {
        self.drain(clock);
        self.cpu_source.unwinder.set_deadline(Instant::now() + LAST_WALKING_TIME);
        self.cpu_source.release_all(u64::MAX, self.drained_until, clock);
        while self.cpu_source.backlog.can_progress() && !self.cpu_source.unwinder.is_late() {
            std::thread::sleep(STARTING_PAUSE);
            self.cpu_source.retry_backlog(0, clock);
        }
    }

    /// Brings the events, the readers, the breakpoints and the counters in line with what the drain
    /// has shown, as far as there is time. Returns whether more of that is due soon.
    fn update_events(&mut self, clock: &Clock) -> bool {
        let Self { sampler, cpu_source: source, coverage, .. } = self;
        let deadline = || Instant::now() + CHANGING_TIME;
        let is_moving =
            coverage.check(&mut coverage::Context { sampler, source, clock }, deadline());
        let is_searching = source.examine_mappings();
        source.outer.publish(&mut source.tasks);
        let is_directing = source.outer.direct(sampler, deadline());
        self.new_thread_wake_ups += u32::from(!source.tasks.new_threads.is_empty());
        self.counters.open_for_new_threads(&mut source.tasks, sampler);
        let is_reading = self.breakpoints.update(source, coverage.new_groups.drain(..), sampler);
        if std::mem::take(&mut source.has_switched_mode) {
            self.counters.switch(&source.tasks);
            for (&target, &(slot, _)) in &source.targets {
                sampler.set_counting(target, source.window.mode(slot).is_measuring);
            }
        }
        if let Err(error) = sampler.make_changes(deadline()) {
            self.warnings.push(format!("the whole run was measured, since {error}"));
            self.breakpoints = Breakpoints::default();
            source.window.starts_paused = false;
            source.switch_modes(clock.unix_now());
        } else if !sampler.has_changes() && self.breakpoints.were_late(clock.unix_now()) {
            self.warnings.push(
                "MPI_Pcontrol was watched late, so a call right after MPI_Init may have been \
                 missed. --start-paused needs no such call."
                    .into(),
            );
        }
        is_moving || is_searching || is_directing || is_reading || source.has_switched_mode
    }

    /// The threads whose wrappers have to say where they sleep.
    pub fn take_locate_requests(&mut self) -> impl Iterator<Item = (Slot, Vec<(i32, i32)>)> {
        self.off_cpu.locate_requests.drain()
    }

    pub fn handle_located(&mut self, asked: u64, blocked: Vec<BlockedThread>, clock: &Clock) {
        self.cpu_source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        let mut context = off_cpu_context(&mut self.cpu_source, clock);
        self.off_cpu.handle_reply(asked, blocked, &mut context);
    }

    pub fn is_eased(&self) -> bool {
        self.eased.is_some()
    }

    /// Must be called right after a flush, when each thread's CPU time has just been read.
    fn ease_if_due(&mut self, now: u64) {
        let CpuSource { tasks, aggregator, .. } = &mut self.cpu_source;
        self.easing.advance(now, aggregator.samples);
        let is_due = self.easing.is_due(aggregator.period, aggregator.samples, tasks.threads_made);
        if let Some((_, is_repeated @ false)) = &mut self.eased {
            self.sampler.ease();
            *is_repeated = true;
        } else if is_due && self.sampler.may_ease() {
            self.sampler.ease();
            for thread in tasks.threads.values_mut() {
                thread.time.change_clock(aggregator.period);
            }
            aggregator.timeline.thin_to(EASING);
            aggregator.period = self.sampler.period_nanos();
            self.eased = Some((now, false));
        }
    }

    /// Moves all that was measured since the last flush into `flush`. `share` is this host's
    /// fraction of the job's ranks.
    pub fn fill(&mut self, flush: &mut Flush, clock: &Clock, share: f64, last: bool) {
        self.cpu_source.aggregator.timeline.share = share;
        self.cpu_source.aggregator.paths.share = share;
        self.cpu_source.release_all(
            clock.unix_now().saturating_sub(LONGEST_HOLD),
            self.drained_until,
            clock,
        );
        let oldest = clock.unix_now().saturating_sub(LONGEST_POSTPONEMENT);
        self.cpu_source.retry_backlog(if last { u64::MAX } else { oldest }, clock);
        flush.batch.host.eased = self.eased.map(|(time, _)| (time, self.sampler.period_nanos()));
        let (cpu_source, batch) = (&mut self.cpu_source, &mut flush.batch);
        self.new_thread_wake_ups = 0;
        let CpuSource { tasks, aggregator, calls, .. } = cpu_source;
        if let Some(calls) = calls {
            let now = clock.unix_now();
            calls.take_paths(tasks, aggregator, now);
            calls.fill(tasks, &mut self.sampler, (now, last), &mut aggregator.measurements);
            self.warnings.append(&mut calls.warnings);
        }
        // The threads that have ended are forgotten below.
        if last || tasks.threads.keys().any(|&tid| tasks.has_ended(tid)) {
            self.resources.update(tasks, aggregator, true, clock);
        }
        if last {
            flush.notes.push(self.resources.cost());
        }
        self.warnings.extend_from_slice(self.resources.fill(
            batch,
            tasks,
            aggregator,
            clock.unix_now(),
        ));
        cpu_source.tasks.fill(batch, &mut cpu_source.aggregator, clock, last);
        cpu_source.outer.retain(&cpu_source.tasks);
        self.sampler.retain_fault_events(|tid| cpu_source.tasks.threads.contains_key(&tid));
        cpu_source.aggregator.fill(batch);
        let living = cpu_source.tasks.threads.values().map(|thread| thread.record.id);
        cpu_source.aggregator.retain_threads(living);
        self.counters.fill(batch, &self.sampler, &cpu_source.tasks, last);
        batch.host.samples_kernel = self.sampler.samples_kernel();
        batch.host.has_largest_rings = self.sampler.has_largest_rings();
        batch.host.has_inner_launcher = cpu_source.inner_launcher.is_some();
        batch.host.lost_samples = cpu_source.losses.samples;
        batch.host.throttled_samples = cpu_source.losses.throttled as u64;
        batch.host.missed_nanos = cpu_source.losses.missed_nanos;
        flush.lost_records = cpu_source.losses.records;
        flush.images = cpu_source.images.take_newly_sampled();
        batch.warnings.extend(cpu_source.images.take_damage(&cpu_source.unwinder));
        self.warnings.extend(cpu_source.namer.fill(batch, &cpu_source.images));
        batch.settings.append(&mut cpu_source.tasks.settings.new);
        self.warnings.append(&mut cpu_source.privileged.warnings);
        if let Some(launcher) = &cpu_source.inner_launcher {
            self.warnings.push(format!(
                "the command started `{launcher}` itself, so its ranks are not told apart, and \
                 those on other hosts are missing. Where it does so, write \
                 `hpcrun-rs {launcher} ... ./app` or `{launcher} ... hpcrun-rs ./app`."
            ));
        }
        if self.coverage.lacks_descriptors {
            self.warnings.push(
                "some threads moved to CPUs where there were too few file descriptors to sample them. \
                 Raise `ulimit -Hn`, or have the launcher bind the ranks."
                    .into(),
            );
        }
        let is_new = |warning: &String| self.written_warnings.insert(warning.clone());
        batch.warnings.extend(self.warnings.drain(..).filter(is_new));
        cpu_source.close_unused_images();
        if last && cpu_source.tasks.threads_made == COUNT_LIMIT {
            batch.warnings.push(format!(
                "threads after a host's first {COUNT_LIMIT} are not in the profile."
            ));
        }
        if !last {
            self.ease_if_due(clock.unix_now());
        }
    }
}

fn off_cpu_context<'a>(cpu_source: &'a mut CpuSource, clock: &'a Clock) -> Context<'a> {
    let CpuSource { tasks, unwinder, images, aggregator, namer, .. } = cpu_source;
    Context { tasks, unwinder, images, aggregator, namer, clock }
}
