//! Drives the sampler and the sources: which threads to follow, when to drain the rings, and what
//! goes into each flush.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hpcrun_sampler::proc::{children_of, threads_of};
use hpcrun_sampler::{Error, Start};
use rustc_hash::FxHashSet;

use super::aggregator::Aggregator;
use super::clock::Clock;
use super::output::Flush;
use super::perf_events::PerfEvents;
use super::ranks::Slot;
use super::resources::Resources;
use super::sources::calls::CallSource;
use super::sources::cpu::CpuSource;
use super::sources::off_cpu::{Context, OffCpuSampler};
use super::sources::traced::Tracing;
use super::tasks::{State, Tasks, cpu_time};
use super::window::MeasurementWindow;
use crate::link::{BlockedThread, Link, Registration};
use crate::model::COUNT_LIMIT;
use crate::store::{Measure, Messages, Outcome, SamplerChoice};

/// The pause between drains while code is being mapped. It is short, so that files are opened
/// before they can be deleted, and breakpoints are set before `MPI_Init` returns.
pub const STARTING_PAUSE: Duration = Duration::from_millis(4);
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

enum Method {
    Perf(Box<PerfEvents>),
    Ptrace(Tracing),
}

pub struct Recorder {
    method: Method,
    /// The samples a second for each thread, at the start.
    pub frequency: u32,
    /// The wrapper gives each launch of its command a profile of its own, and ends this one at the first.
    follows_launches: bool,
    cpu_source: CpuSource,
    off_cpu: OffCpuSampler,
    resources: Resources,
    /// When the latest drain began, on the records' clock. All earlier records have been handled.
    drained_until: u64,
    warnings: Vec<String>,
    /// The warnings that are in the journal already. Each is written once.
    written_warnings: FxHashSet<String>,
}

impl Method {
    /// Also returns the rate.
    fn choose(measure: &Measure, now: u64) -> Result<(Self, u32), Error> {
        let reason = match (
            measure.sampler,
            (measure.sampler != SamplerChoice::Ptrace).then(|| PerfEvents::new(measure, now)),
        ) {
            (_, Some(Ok(events))) => return Ok((Self::Perf(events.into()), measure.frequency)),
            (SamplerChoice::Auto, Some(Err(error)))
                if error.forbids_events() && cfg!(target_arch = "x86_64") =>
            {
                error.to_string()
            }
            (_, Some(Err(error))) => return Err(error),
            (_, None) => "Leave out `--sampler ptrace` for those.".into(),
        };
        let frequency = measure.ptrace_frequency.unwrap_or(measure.frequency).max(1);
        Ok((Self::Ptrace(Tracing::new(reason, 1_000_000_000 / u64::from(frequency))), frequency))
    }

    fn perf(&mut self) -> Option<&mut PerfEvents> {
        if let Self::Perf(events) = self { Some(events) } else { None }
    }
}

impl Recorder {
    pub fn new(measure: &Measure, clock: &Clock) -> Result<Self, Error> {
        let (mut method, frequency) = Method::choose(measure, clock.unix_now())?;
        let aggregator =
            Aggregator::new(1_000_000_000 / u64::from(frequency.max(1)), clock.unix_now());
        let (mut cpu_source, mut warnings) =
            (CpuSource::new(aggregator, MeasurementWindow::new(measure))?, Vec::new());
        if method.perf().is_none() {
            (cpu_source.aggregator.has_no_gaps, cpu_source.window.starts_paused) = (true, false);
            warnings.extend(
                measure
                    .needs_perf_event()
                    .map(|option| format!("{option} was ignored, since it needs perf_event.")),
            );
        } else if let Some(mode) = measure.messages {
            let refuse = |error| warnings.push(format!("messages were not watched, since {error}"));
            cpu_source.calls = CallSource::new(mode, clock.unix_now()).map_err(refuse).ok();
            cpu_source.reads_every_call = mode == Messages::All;
        }
        Ok(Self {
            method,
            frequency,
            follows_launches: false,
            cpu_source,
            off_cpu: OffCpuSampler::new(),
            resources: Resources::new(clock),
            drained_until: clock.now(),
            warnings,
            written_warnings: FxHashSet::default(),
        })
    }

    /// How sampling was set up, for the log.
    pub fn setup(&self) -> String {
        match &self.method {
            Method::Perf(events) => events.setup(),
            Method::Ptrace(tracing) => format!("sampling by ptrace. {}", tracing.reason),
        }
    }

    /// Called when a rank has failed.
    pub fn note_failure(&mut self) {
        self.method.perf().into_iter().for_each(PerfEvents::note_failure);
    }

    pub fn tasks(&mut self) -> &mut Tasks {
        &mut self.cpu_source.tasks
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let rings =
            if let Method::Perf(events) = &self.method { Some(events.wakers()) } else { None };
        rings.into_iter().flatten().chain([self.cpu_source.outer.waker()])
    }

    /// Returns the link on which the rank's wrapper has to stop its threads, if it has to.
    pub fn follow(
        &mut self,
        slot: Slot,
        rank: &Registration,
        clock: &Clock,
    ) -> Result<Option<Link>, Error> {
        let source = &mut self.cpu_source;
        self.follows_launches |= rank.follows_launches;
        source.window.start(clock.unix_now());
        self.resources.follow(slot, rank, clock.unix_now(), &mut source.aggregator.measurements);
        rank.privilege.iter().for_each(|(name, reason)| source.privileged.note(name, reason));
        match &mut self.method {
            Method::Ptrace(tracing) => return tracing.follow(slot, rank, source, clock).map(Some),
            Method::Perf(_) if rank.is_attached => {
                return self.attach(slot, rank, clock).map(|()| None);
            }
            Method::Perf(events) => {
                let expected = rank.local_size.unwrap_or(1) as usize;
                events.follow_thread(source, (slot, rank), rank.pid, Start::AtExec, expected)?
            }
        };
        // The rank is still held, so its first sample can be read.
        while self.method.perf().is_some_and(|events| events.direct_readers(&mut self.cpu_source)) {
            self.keep_draining(clock);
        }
        Ok(None)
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

    fn attach(&mut self, slot: Slot, rank: &Registration, clock: &Clock) -> Result<(), Error> {
        let (mut pending, mut seen) = (vec![rank.pid], FxHashSet::default());
        while let Some(pid) = pending.pop() {
            for _ in 0..ATTACH_PASSES {
                let new: Vec<_> = threads_of(pid).filter(|tid| seen.insert(*tid)).collect();
                for tid in new {
                    let Some(events) = self.method.perf() else { break };
                    // A child that starts after this inherits the events.
                    let earlier =
                        if rank.takes_children { children_of(pid, tid) } else { Vec::new() };
                    let target = match events.follow_thread(
                        &mut self.cpu_source,
                        (slot, rank),
                        tid,
                        Start::Now,
                        seen.len(),
                    ) {
                        Err(Error::NoSuchProcess(_)) => continue,
                        followed => followed?,
                    };
                    pending.extend(earlier);
                    // If the thread is running, its first record corrects this state.
                    self.cpu_source.start_thread(
                        pid,
                        tid,
                        target,
                        None,
                        State::Blocked,
                        clock.unix_now(),
                    );
                    self.keep_draining(clock);
                }
            }
            self.cpu_source.catch_up_on_maps(pid, clock);
        }
        self.tasks().processes.get(&rank.pid).map(drop).ok_or(Error::NoSuchProcess(rank.pid))
    }

    /// Whether the wrapper has to be told that its command has started a launcher.
    pub fn take_launcher_news(&mut self) -> bool {
        self.cpu_source.inner_launcher.take_if(|_| self.follows_launches).is_some()
    }

    /// Handles the records that have come. Returns how soon the next drain is due.
    pub fn drain(&mut self, clock: &Clock) -> Duration {
        let (source, drain_start) = (&mut self.cpu_source, clock.now());
        source.start_drain(std::mem::replace(&mut self.drained_until, drain_start));
        source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        source.retry_backlog(0, clock);
        source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        match &mut self.method {
            Method::Perf(events) => events.sampler.drain(|record| source.handle(record, clock)),
            Method::Ptrace(tracing) => tracing.drain(source, clock),
        }
        source.advance_window(clock.to_unix(drain_start));
        let is_changing = match self.method.perf() {
            Some(events) => events.update(source, clock),
            None => {
                let is_searching = source.examine_mappings();
                source.outer.publish(&mut source.tasks);
                source.tasks.new_threads.clear();
                source.tasks.used_cpus.clear();
                is_searching
            }
        };
        source.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.off_cpu.sample_if_due(&mut off_cpu_context(source, clock));
        let faults = std::mem::take(&mut self.off_cpu.fault_requests);
        self.method.perf().into_iter().for_each(|events| events.sample_faults(&faults, source));
        self.update_resources(clock);
        let source = &mut self.cpu_source;
        let calls_due =
            self.method.perf().map_or(u64::MAX, |events| events.update_calls(source, clock));
        let has_work = std::mem::take(&mut source.has_mapped_file)
            || is_changing
            || drain_start < source.namer.hurry_until
            || source.backlog.can_progress();
        let due = self.off_cpu.next_round.min(source.window.next_edge().unwrap_or(u64::MAX));
        let due = due.min(self.resources.next_drain).min(calls_due);
        let pause = Duration::from_nanos(due.saturating_sub(clock.unix_now()));
        let pause = if has_work { pause.min(STARTING_PAUSE) } else { pause };
        match self.method.perf() {
            Some(events) if events.sampler.has_changes() => Duration::ZERO,
            Some(events) => pause.min(events.sampler.longest_pause()),
            None => pause,
        }
    }

    fn update_resources(&mut self, clock: &Clock) {
        let CpuSource { tasks, aggregator, backlog, .. } = &mut self.cpu_source;
        if !self.resources.is_due(tasks, aggregator, clock.unix_now()) {
            return;
        }
        let before = cpu_time::of_this_thread();
        self.resources.update(tasks, aggregator, backlog.has_touches(), clock);
        if let Some(events) = self.method.perf() {
            events.watch_touches(&mut self.resources, &mut self.cpu_source, clock);
        }
        self.resources.spent_nanos += cpu_time::of_this_thread().saturating_sub(before);
    }

    /// The drain after the job has ended.
    pub fn drain_last(&mut self, clock: &Clock) {
        if let Method::Ptrace(tracing) = &self.method {
            tracing.await_end();
        }
        self.drain(clock);
        self.cpu_source.unwinder.set_deadline(Instant::now() + LAST_WALKING_TIME);
        self.cpu_source.release_all(u64::MAX, self.drained_until, clock);
        while self.cpu_source.backlog.can_progress() && !self.cpu_source.unwinder.is_late() {
            std::thread::sleep(STARTING_PAUSE);
            self.cpu_source.retry_backlog(0, clock);
        }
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
        matches!(&self.method, Method::Perf(events) if events.is_eased())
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
        let (cpu_source, batch) = (&mut self.cpu_source, &mut flush.batch);
        let CpuSource { tasks, aggregator, calls, .. } = cpu_source;
        if let Some((calls, events)) = calls.as_mut().zip(self.method.perf()) {
            let now = clock.unix_now();
            calls.take_paths(tasks, aggregator, now);
            calls.fill(tasks, &mut events.sampler, (now, last), &mut aggregator.measurements);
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
        cpu_source.aggregator.fill(batch);
        let living = cpu_source.tasks.threads.values().map(|thread| thread.record.id);
        cpu_source.aggregator.retain_threads(living);
        match &mut self.method {
            Method::Perf(events) => {
                events.fill(batch, cpu_source, last);
                self.warnings.append(&mut events.warnings);
            }
            Method::Ptrace(tracing) => {
                (batch.host.samples_kernel, batch.host.ptrace_reason) =
                    (true, tracing.reason.clone())
            }
        }
        batch.host.has_inner_launcher =
            cpu_source.inner_launcher.is_some() && !self.follows_launches;
        batch.host.lost_samples = cpu_source.losses.samples;
        batch.host.throttled_samples = cpu_source.losses.throttled as u64;
        batch.host.missed_nanos = cpu_source.losses.missed_nanos;
        flush.lost_records = cpu_source.losses.records;
        flush.images = cpu_source.images.take_newly_sampled();
        batch.warnings.extend(cpu_source.images.take_damage(&cpu_source.unwinder));
        self.warnings.extend(cpu_source.namer.fill(batch, &cpu_source.images));
        batch.settings.append(&mut cpu_source.tasks.settings.new);
        self.warnings.append(&mut cpu_source.privileged.warnings);
        if let Some(launcher) =
            cpu_source.inner_launcher.as_ref().filter(|_| !self.follows_launches)
        {
            self.warnings.push(format!(
                "the command started `{launcher}` itself, so its ranks are not told apart, and \
                 those on other hosts are missing. Where it does so, write \
                 `hpcrun-rs {launcher} ... ./app` or `{launcher} ... hpcrun-rs ./app`."
            ));
        }
        let is_new = |warning: &String| self.written_warnings.insert(warning.clone());
        batch.warnings.extend(self.warnings.drain(..).filter(is_new));
        cpu_source.close_unused_images();
        if last && cpu_source.tasks.threads_made == COUNT_LIMIT {
            batch.warnings.push(format!(
                "threads after a host's first {COUNT_LIMIT} are not in the profile."
            ));
        }
        if let Some(events) = self.method.perf().filter(|_| !last) {
            events.ease_if_due(cpu_source, clock.unix_now());
        }
    }
}

fn off_cpu_context<'a>(cpu_source: &'a mut CpuSource, clock: &'a Clock) -> Context<'a> {
    let CpuSource { tasks, unwinder, images, aggregator, namer, .. } = cpu_source;
    Context { tasks, unwinder, images, aggregator, namer, clock }
}
