//! Driving the sampler: which threads to follow, when to drain, and what to flush.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use hpcrun_sampler::{
    CounterPlan, CpuCoverage, EASING, Error, Machine, Sampler, Start, TargetId, cpu_coverage,
};
use hpcrun_unwinder::{Obstacle, Pace};
use nix::sched::sched_getaffinity;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use rustc_hash::FxHashSet;

use super::activity::State;
use super::clock::Clock;
use super::counting::Counting;
use super::easing;
use super::gate::Gate;
use super::lookout::{Lookout, Scene};
use super::observer::Observer;
use super::output::Flush;
use super::ranks::Slot;
use super::tally::Tally;
use super::tasks::Tasks;
use crate::link::{Registration, Sleeper};
use crate::model::COUNT_LIMIT;
use crate::store::Measure;

/// While code is being mapped, files are opened soon, before they can be deleted, and breakpoints
/// are set before `MPI_Init` returns.
pub const STARTING_PAUSE: Duration = Duration::from_millis(4);
const SEAM_PAUSE: Duration = Duration::from_millis(20);
const HURRIED_PAUSE: Duration = Duration::from_millis(2);
/// Each part of a drain that walks stacks gets this long. All together stay within the life of a ring.
const WALKING_TIME: Duration = Duration::from_millis(15);
/// A sample waits this long for its walk, so that it is in the journal within a second.
const LONGEST_POSTPONEMENT: u64 = 400_000_000;
/// At the end no ring has to be drained, and the last samples can wait for a large library's index.
const LAST_WALKING_TIME: Duration = Duration::from_secs(1);
/// Passes over a process's threads when attaching, for those that are made meanwhile.
const ATTACH_PASSES: u32 = 4;
/// Beyond this many wake-ups in one flush, new threads wait for the timer.
const BIRTH_LIMIT: u32 = 200;
/// The quickest `MPI_Init` takes about this long.
const LATE_BREAKPOINT: u64 = 50_000_000;

pub struct Recorder {
    sampler: Sampler,
    counting: Counting,
    observer: Observer,
    lookout: Lookout,
    warnings: Vec<String>,
    /// Those that are in the journal already.
    given: FxHashSet<String>,
    has_warned_of_launcher: bool,
    /// Drains since the last flush that found new threads.
    births: u32,
    age: easing::Age,
    ease_after: u64,
    /// When the rate was eased, and whether that has been repeated for threads that were starting.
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
        let tally = Tally::new(sampler.period_nanos(), clock.unix_now());
        let observer = Observer::new(tally, Gate::new(measure));
        let (counting, lookout, warnings, given) = Default::default();
        Ok(Self {
            sampler,
            counting,
            observer,
            lookout,
            warnings,
            given,
            has_warned_of_launcher: false,
            births: 0,
            age: easing::Age::at(clock.unix_now()),
            ease_after: measure.ease_after_nanos.unwrap_or(0),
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

    /// A rank has failed, and we may be the reason.
    pub fn note_failure(&mut self) {
        self.warnings.extend(self.sampler.takes_from_job().then(|| {
            "`ulimit -l` is too small for both the profiler and io_uring. If the job failed with \
             \"Cannot allocate memory\", raise it."
                .into()
        }));
    }

    pub fn tasks(&mut self) -> &mut Tasks {
        &mut self.observer.tasks
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.wakers(self.births < BIRTH_LIMIT)
    }

    pub fn follow(&mut self, slot: Slot, rank: &Registration, clock: &Clock) -> Result<(), Error> {
        self.observer.gate.start(clock.unix_now());
        if rank.is_attached {
            return self.attach(slot, rank, clock);
        }
        rank.privilege
            .iter()
            .for_each(|(name, reason)| self.observer.privileged.note(name, reason));
        let start = (rank.pid, Start::AtExec);
        self.follow_thread(slot, rank, start, rank.local_size.unwrap_or(1) as usize).map(drop)
    }

    /// `expected` is how many threads on this host will need events of their own.
    fn follow_thread(
        &mut self,
        slot: Slot,
        rank: &Registration,
        (tid, start): (i32, Start),
        expected: usize,
    ) -> Result<TargetId, Error> {
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let cpus = self.sampler.cpus().len();
        let coverage =
            |clocks| cpu_coverage(clocks, expected, self.sampler.plan().descriptors(cpus), limit);
        let bound = match coverage(cpus) {
            CpuCoverage::All => None,
            CpuCoverage::Bound => sched_getaffinity(Pid::from_raw(tid)).ok(),
        };
        let on_cpu = |cpu| bound.is_none_or(|bound| bound.is_set(cpu as usize).unwrap_or(true));
        if coverage(2 * self.sampler.cpus().iter().filter(|&&cpu| on_cpu(cpu)).count())
            != CpuCoverage::All
        {
            self.sampler.forgo_easing();
        }
        let counts = self.observer.gate.mode(slot).is_measuring;
        let (target, own) = self.sampler.follow(tid, (start, counts), on_cpu)?;
        self.counting.follow(tid, own);
        self.observer.targets.insert(target, (slot, rank.key.clone()));
        Ok(target)
    }

    fn attach(&mut self, slot: Slot, rank: &Registration, clock: &Clock) -> Result<(), Error> {
        let (pid, mut seen) = (rank.pid, FxHashSet::default());
        for _ in 0..ATTACH_PASSES {
            let listed = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten();
            let tids = listed.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
            let new: Vec<i32> = tids.filter(|tid| seen.insert(*tid)).collect();
            for tid in new {
                let target = match self.follow_thread(slot, rank, (tid, Start::Now), seen.len()) {
                    Err(Error::NoSuchProcess(_)) => continue,
                    followed => followed?,
                };
                // If it runs, its first record says so.
                self.observer.start((pid, tid), target, None, (State::Blocked, clock.unix_now()));
            }
        }
        self.observer.catch_up_on_maps(pid, clock);
        self.tasks().processes.get(&pid).map(drop).ok_or(Error::NoSuchProcess(pid))
    }

    /// Handles the waiting records. Returns how soon to come back.
    pub fn drain(&mut self, clock: &Clock) -> Duration {
        let (observer, before) = (&mut self.observer, clock.unix_now());
        observer.images.start_drain();
        observer.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        observer.work_off_backlog(0);
        observer.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.sampler.drain(|record| observer.handle(record, clock));
        self.births += u32::from(!observer.tasks.born.is_empty());
        self.counting.adopt(&mut observer.tasks, &self.sampler);
        observer.pass_edges(before);
        let is_reading_symbols = self.control(clock);
        let Observer { tasks: Tasks { processes, threads, .. }, seams, unwinder, .. } =
            &mut self.observer;
        unwinder.set_deadline(Instant::now() + WALKING_TIME);
        let pace = seams.read(
            unwinder,
            |pid| processes.get(&pid).filter(|process| process.is_alive()).map(|p| p.for_walk()),
            |tid| threads.get(&tid).is_some_and(|thread| thread.time.is_running()),
        );
        unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.lookout.look(&mut scene(&mut self.observer, clock));
        let for_seams = match pace {
            Pace::Idle => Duration::MAX,
            Pace::Steady => SEAM_PAUSE,
            Pace::Hurried => HURRIED_PAUSE,
        };
        let has_work = std::mem::take(&mut self.observer.has_mapped_file)
            || is_reading_symbols
            || self.observer.backlog.obstacles().any(|obstacle| obstacle != Obstacle::Credit);
        let due = self.lookout.next_round.min(self.observer.gate.next_edge().unwrap_or(u64::MAX));
        let until_due = Duration::from_nanos(due.saturating_sub(clock.unix_now()));
        for_seams.min(until_due).min(if has_work { STARTING_PAUSE } else { Duration::MAX })
    }

    /// The drain after the job has ended.
    pub fn drain_last(&mut self, clock: &Clock) {
        self.drain(clock);
        let Observer { unwinder, .. } = &mut self.observer;
        unwinder.set_deadline(Instant::now() + LAST_WALKING_TIME);
        while self.observer.backlog.obstacles().any(|obstacle| obstacle != Obstacle::Credit)
            && !self.observer.unwinder.is_late()
        {
            std::thread::sleep(HURRIED_PAUSE);
            self.observer.work_off_backlog(0);
        }
    }

    /// Sets the breakpoints that are due, and starts and stops the counters. Returns whether
    /// some process's symbols are still being read.
    fn control(&mut self, clock: &Clock) -> bool {
        let Observer { tasks, pcontrol, gate, .. } = &mut self.observer;
        let (mut due, mut is_reading) = (Vec::new(), false);
        for (&pid, process) in tasks.processes.iter_mut().filter(|(_, own)| own.watch.has_unread())
        {
            due.extend(
                pcontrol.catch_up(&mut process.watch, gate.starts_paused).map(|since| (pid, since)),
            );
            is_reading |= process.watch.has_unread();
        }
        for (pid, since) in due {
            let Tasks { processes, threads, .. } = &self.observer.tasks;
            let entries =
                processes.get(&pid).into_iter().flat_map(|process| &process.watch.entries);
            let own =
                threads.values().map(|thread| &thread.record).filter(|thread| thread.pid == pid);
            let mut wanted =
                entries.flat_map(|&entry| own.clone().map(move |thread| (thread, entry)));
            let set = wanted.try_for_each(|(thread, entry)| {
                self.sampler.watch(TargetId(thread.target), thread.tid, entry)
            });
            if let Err(error) = set {
                self.warnings.push(format!("the whole run was measured, since {error}"));
                self.observer.gate.starts_paused = false;
                self.observer.switch_modes(clock.unix_now());
            } else if clock.unix_now().saturating_sub(since) > LATE_BREAKPOINT {
                self.warnings.push("MPI_Pcontrol was watched late, so a call right after MPI_Init may have been missed. --start-paused needs no such call.".into());
            }
        }
        if std::mem::take(&mut self.observer.has_switched_mode) {
            self.counting.switch(&self.observer.tasks);
            for (&target, &(slot, _)) in &self.observer.targets {
                self.sampler.set_counting(target, self.observer.gate.mode(slot).is_measuring);
            }
        }
        is_reading
    }

    /// The threads whose wrappers have to say where they sleep.
    pub fn take_questions(&mut self) -> impl Iterator<Item = (Slot, Vec<(i32, i32)>)> {
        self.lookout.questions.drain()
    }

    pub fn hear_answer(&mut self, asked: u64, sleepers: Vec<Sleeper>, clock: &Clock) {
        self.observer.unwinder.set_deadline(Instant::now() + WALKING_TIME);
        self.lookout.hear(asked, sleepers, &mut scene(&mut self.observer, clock));
    }

    pub fn is_eased(&self) -> bool {
        self.eased.is_some()
    }

    /// Only right after a flush, when each thread's clock has just been read.
    fn ease_if_due(&mut self, now: u64) {
        let Observer { tasks, tally, .. } = &mut self.observer;
        let age = self.age.advance(now, tally.samples);
        let is_due =
            easing::is_due([age, self.ease_after], tally.period, tally.samples, tasks.threads_made);
        if let Some((_, is_repeated @ false)) = &mut self.eased {
            self.sampler.ease();
            *is_repeated = true;
        } else if is_due && self.sampler.may_ease() {
            self.sampler.ease();
            tasks.threads.values_mut().for_each(|thread| thread.time.change_clock(tally.period));
            tally.timeline.thin_to(EASING);
            (tally.period, self.eased) = (self.sampler.period_nanos(), Some((now, false)));
        }
    }

    /// `share` is this host's part of the job.
    pub fn fill(&mut self, flush: &mut Flush, clock: &Clock, share: f64, last: bool) {
        (self.observer.tally.timeline.share, self.observer.tally.paths.share) = (share, share);
        let oldest = clock.unix_now().saturating_sub(LONGEST_POSTPONEMENT);
        self.observer.work_off_backlog(if last { u64::MAX } else { oldest });
        flush.batch.host.eased = self.eased.map(|(time, _)| (time, self.sampler.period_nanos()));
        let (observer, batch) = (&mut self.observer, &mut flush.batch);
        self.births = 0;
        observer.seams.settle(last, |taken, frames, ending| {
            frames.iter().for_each(|frame| observer.images.mark_sampled(frame.image));
            observer.tally.add(&taken, frames, ending);
        });
        observer.tasks.fill(batch, &mut observer.tally, clock, last);
        observer.tally.fill(batch);
        observer.tally.keep(observer.tasks.threads.values().map(|thread| thread.record.id));
        self.counting.fill(batch, &self.sampler, &observer.tasks, last);
        batch.host.samples_kernel = self.sampler.samples_kernel();
        batch.host.has_inner_launcher = observer.inner_launcher.is_some();
        batch.host.lost_samples = observer.losses.samples;
        batch.host.throttled_samples = observer.losses.throttled as u64;
        batch.host.missed_nanos = observer.losses.missed_nanos;
        flush.lost_records = observer.losses.records;
        flush.images = observer.images.take_newly_sampled();
        batch.warnings.extend(observer.images.take_damage(&observer.unwinder));
        batch.settings.append(&mut observer.tasks.settings.new);
        self.warnings.append(&mut observer.privileged.warnings);
        let is_new = |warning: &String| self.given.insert(warning.clone());
        batch.warnings.extend(self.warnings.drain(..).filter(is_new));
        let spaces = observer.tasks.processes.values().map(|process| &process.space);
        let mapped = spaces.chain(observer.backlog.spaces()).flat_map(|space| space.images());
        observer.images.close_unused(&mut observer.unwinder, mapped);
        if let Some(launcher) = observer.inner_launcher
            && !std::mem::replace(&mut self.has_warned_of_launcher, true)
        {
            batch.warnings.push(format!(
                "the command started `{launcher}` itself, so its ranks are not told apart, and \
                 those on other hosts are missing. Where it does so, write \
                 `hpcrun-rs {launcher} ... ./app` or `{launcher} ... hpcrun-rs ./app`."
            ));
        }
        if last && observer.tasks.threads_made == COUNT_LIMIT {
            batch.warnings.push(format!(
                "threads after a host's first {COUNT_LIMIT} are not in the profile."
            ));
        }
        if !last {
            self.ease_if_due(clock.unix_now());
        }
    }
}

fn scene<'a>(observer: &'a mut Observer, clock: &'a Clock) -> Scene<'a> {
    let Observer { tasks, unwinder, images, tally, .. } = observer;
    Scene { tasks, unwinder, images, tally, clock }
}
