//! Keeps the perf events in line with the job: its threads, their CPUs, their breakpoints and the rate.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hpcrun_sampler::{
    CounterPlan, CpuCoverage, EASING, Error, Machine, Sampler, Start, Stream, TargetId,
    cpu_coverage,
};

use super::breakpoints::Breakpoints;
use super::clock::Clock;
use super::coverage::{self, Coverage};
use super::easing::Easing;
use super::ranks::Slot;
use super::resources::Resources;
use super::sources::counters::CounterSource;
use super::sources::cpu::CpuSource;
use crate::link::Registration;
use crate::store::{Batch, Measure};

/// Each kind of change to the events gets this long between two drains.
const CHANGING_TIME: Duration = Duration::from_millis(3);
/// While breakpoints for messages are being looked for, the next drain is due within so many nanoseconds.
const SEARCHING_PAUSE: u64 = 1_000_000;
/// New threads wake the collector at most this many times between flushes. Further ones wait for
/// the timer.
const NEW_THREAD_WAKE_UPS: u32 = 200;

pub struct PerfEvents {
    pub sampler: Sampler,
    counters: CounterSource,
    coverage: Coverage,
    breakpoints: Breakpoints,
    pub warnings: Vec<String>,
    /// The number of drains since the last flush that found new threads.
    new_thread_wake_ups: u32,
    easing: Easing,
    /// When the rate was eased, and whether the switch has been repeated to catch the threads that
    /// were starting at that moment.
    eased: Option<(u64, bool)>,
}

impl PerfEvents {
    pub fn new(measure: &Measure, now: u64) -> Result<Self, Error> {
        let machine = Machine::read()?;
        let plan = CounterPlan::tolerant(&machine, &measure.events, measure.frequency);
        let mut sampler = Sampler::new(machine, measure.frequency, plan)?;
        if measure.ease_after_nanos.is_none() {
            sampler.forgo_easing();
        }
        Ok(Self {
            coverage: Coverage::new(sampler.cpus()),
            sampler,
            counters: CounterSource::default(),
            breakpoints: Breakpoints::default(),
            warnings: Vec::new(),
            new_thread_wake_ups: 0,
            easing: Easing::new(now, measure.ease_after_nanos.unwrap_or(0)),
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

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.wakers(self.new_thread_wake_ups < NEW_THREAD_WAKE_UPS)
    }

    /// Starts and stops the readers, as far as there is time. Returns whether that is not finished.
    pub fn direct_readers(&mut self, source: &mut CpuSource) -> bool {
        source.outer.direct(&mut self.sampler, Instant::now() + CHANGING_TIME)
    }

    /// `expected` is how many threads on this host will need events of their own.
    pub fn follow_thread(
        &mut self,
        source: &mut CpuSource,
        (slot, rank): (Slot, &Registration),
        tid: i32,
        start: Start,
        expected: usize,
    ) -> Result<TargetId, Error> {
        let limit = hpcrun_sampler::descriptor_limit();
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
        let counts = source.window.mode(slot).is_measuring;
        let (target, own) = self.sampler.follow(tid, start, counts, &cpus)?;
        self.coverage.follow(&mut source.tasks, target, cpus, rank.is_attached);
        source.outer.demand.has_changed = true;
        self.counters.follow(tid, own);
        source.targets.insert(target, (slot, rank.key.clone()));
        Ok(target)
    }

    /// Returns when the next window is due to open or close.
    pub fn update_calls(&mut self, source: &mut CpuSource, clock: &Clock) -> u64 {
        let CpuSource { calls: Some(calls), tasks, aggregator, outer, .. } = source else {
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
            true => due.min(now + SEARCHING_PAUSE),
            false => due,
        }
    }

    /// Keeps the events for the page faults that tell who holds memory.
    pub fn watch_touches(
        &mut self,
        resources: &mut Resources,
        source: &mut CpuSource,
        clock: &Clock,
    ) {
        if resources.watch_touches(&source.tasks, &mut self.sampler, clock) {
            source.outer.demand.has_changed = true;
            self.direct_readers(source);
        }
        resources.renew_touches(&source.tasks, &mut self.sampler);
    }

    /// Samples the next page fault of each of these threads, on its CPU. A new event gets its reader first, since its
    /// first sample can stand for much time.
    pub fn sample_faults(&mut self, requests: &[(TargetId, i32, u32)], source: &mut CpuSource) {
        if requests.iter().filter(|own| self.sampler.open_fault_event(own.0, own.1, own.2)).count()
            > 0
        {
            source.outer.demand.has_changed = true;
            self.direct_readers(source);
        }
        requests.iter().for_each(|own| self.sampler.sample_next_fault(own.1));
    }

    /// Brings the events, the readers, the breakpoints and the counters in line with what the drain
    /// has shown, as far as there is time. Returns whether more of that is due soon.
    pub fn update(&mut self, source: &mut CpuSource, clock: &Clock) -> bool {
        let Self { sampler, coverage, .. } = self;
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

    pub fn is_eased(&self) -> bool {
        self.eased.is_some()
    }

    /// Must be called right after a flush, when each thread's CPU time has just been read.
    pub fn ease_if_due(&mut self, source: &mut CpuSource, now: u64) {
        let CpuSource { tasks, aggregator, .. } = source;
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

    /// Comes after the threads that have ended are forgotten.
    pub fn fill(&mut self, batch: &mut Batch, source: &CpuSource, last: bool) {
        self.new_thread_wake_ups = 0;
        self.sampler.retain_fault_events(|tid| source.tasks.threads.contains_key(&tid));
        self.counters.fill(batch, &self.sampler, &source.tasks, last);
        batch.host.eased = self.eased.map(|(time, _)| (time, self.sampler.period_nanos()));
        batch.host.samples_kernel = self.sampler.samples_kernel();
        batch.host.has_largest_rings = self.sampler.has_largest_rings();
        if self.coverage.lacks_descriptors {
            self.warnings.push(
                "some threads moved to CPUs where there were too few file descriptors to sample them. \
                 Raise `ulimit -Hn`, or have the launcher bind the ranks."
                    .into(),
            );
        }
    }
}
