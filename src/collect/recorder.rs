//! Turning the kernel's records into threads, address spaces and counted stacks.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use hpcrun_sampler::{
    Body, CounterPlan, CpuCoverage, Error, Machine, Mapping, Record, Sample, Sampler, Start,
    TargetId, cpu_coverage,
};
use hpcrun_unwinder::{Frame, Pace, Seams, ThreadState, Unwinder, Walk};
use nix::sched::sched_getaffinity;
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::Pid;
use rustc_hash::{FxHashMap, FxHashSet};

use super::clock::Clock;
use super::counting::Counting;
use super::images::{Images, Interval};
use super::maps::for_each_mapping;
use super::ranks::Slot;
use super::tally::{Taken, Tally};
use super::tasks::{Lineage, Tasks};
use super::writer::Flush;
use crate::link::Registration;
use crate::store::{Measure, RankKey};

/// While code is being mapped, files are opened soon, before they can be deleted.
pub const STARTING_PAUSE: Duration = Duration::from_millis(10);
const SEAM_PAUSE: Duration = Duration::from_millis(20);
const HURRIED_PAUSE: Duration = Duration::from_millis(2);
/// Passes over a process's threads when attaching, for those that are made meanwhile.
const ATTACH_PASSES: u32 = 4;
/// As the kernel names them: cut to 15 bytes, and up to the first dot.
const LAUNCHERS: [&str; 8] =
    ["mpiexec", "mpirun", "orterun", "prterun", "srun", "aprun", "jsrun", "ibrun"];

pub struct Recorder {
    sampler: Sampler,
    counting: Counting,
    state: State,
}

struct State {
    tasks: Tasks,
    targets: FxHashMap<TargetId, (Slot, RankKey)>,
    unwinder: Unwinder,
    images: Images,
    seams: Seams<Taken>,
    tally: Tally,
    frames: Vec<Frame>,

    lost: u64,
    throttled_nanos: u64,
    throttled_since: FxHashMap<u32, u64>,
    has_mapped: bool,
    inner_launcher: Option<&'static str>,
    has_warned_of_launcher: bool,
}

impl Recorder {
    pub fn new(measure: &Measure) -> Result<Self, Error> {
        let machine = Machine::read()?;
        let plan = CounterPlan::tolerant(&machine, &measure.events, measure.frequency);
        let sampler = Sampler::new(machine, measure.frequency, plan)?;
        let state = State {
            tasks: Tasks::default(),
            targets: FxHashMap::default(),
            unwinder: Unwinder::default(),
            images: Images::default(),
            seams: Seams::default(),
            tally: Tally::new(sampler.period_nanos()),
            frames: Vec::new(),

            lost: 0,
            throttled_nanos: 0,
            throttled_since: FxHashMap::default(),
            has_mapped: false,
            inner_launcher: None,
            has_warned_of_launcher: false,
        };
        Ok(Self { sampler, counting: Counting::default(), state })
    }

    pub fn tasks(&mut self) -> &mut Tasks {
        &mut self.state.tasks
    }

    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sampler.wakers()
    }

    pub fn follow(&mut self, slot: Slot, rank: &Registration) -> Result<(), Error> {
        if rank.is_attached {
            return self.attach(slot, rank);
        }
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
        let bound = match cpu_coverage(cpus, expected, self.sampler.plan().descriptors(cpus), limit)
        {
            CpuCoverage::All => None,
            CpuCoverage::Bound => sched_getaffinity(Pid::from_raw(tid)).ok(),
        };
        let on_cpu = |cpu| bound.is_none_or(|bound| bound.is_set(cpu as usize).unwrap_or(true));
        let target = self.sampler.follow(tid, start, on_cpu)?;
        self.state.targets.insert(target, (slot, rank.key.clone()));
        Ok(target)
    }

    fn attach(&mut self, slot: Slot, rank: &Registration) -> Result<(), Error> {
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
                let rank = &rank.key;
                let lineage = Lineage { target, slot, rank, parent: None, is_attached: true };
                self.state.tasks.start(pid, tid, lineage);
            }
        }
        self.state.tasks.processes.get(&pid).map(drop).ok_or(Error::NoSuchProcess(pid))
    }

    /// Handles the waiting records. Returns how soon to come back, if there is any hurry.
    pub fn drain(&mut self, clock: &Clock) -> Option<Duration> {
        let state = &mut self.state;
        let ended = self.sampler.take_ended();
        self.sampler.drain(|record| state.handle(record, clock));
        self.counting.note_ended(ended, &state.tasks);
        let Tasks { processes, threads, .. } = &state.tasks;
        let pace = state.seams.read(
            &state.unwinder,
            |pid| processes.get(&pid).filter(|process| process.is_alive()).map(|p| p.for_walk()),
            |tid| threads.get(&tid).is_some_and(|thread| thread.time.is_running()),
        );
        let for_seams = match pace {
            Pace::Idle => None,
            Pace::Steady => Some(SEAM_PAUSE),
            Pace::Hurried => Some(HURRIED_PAUSE),
        };
        let for_files = std::mem::take(&mut state.has_mapped).then_some(STARTING_PAUSE);
        for_seams.into_iter().chain(for_files).min()
    }

    pub fn fill(&mut self, flush: &mut Flush, clock: &Clock, last: bool) {
        let (state, batch, period) =
            (&mut self.state, &mut flush.batch, self.sampler.period_nanos());
        state.seams.settle(last, |taken, frames, ending| {
            frames.iter().for_each(|frame| state.images.mark_sampled(frame.image));
            state.tally.add(&taken, frames, ending);
        });
        state.tally.fill(batch);
        state.tasks.fill(batch, period, || clock.now());
        self.counting.fill(batch, &self.sampler, last);
        batch.host.samples_kernel = self.sampler.samples_kernel();
        batch.host.lost_samples = state.lost;
        batch.host.throttled_samples = state.throttled_nanos / period;
        flush.images = state.images.take_newly_sampled();
        batch.warnings.extend(state.images.take_damage(&state.unwinder));
        let mapped = state.tasks.processes.values().flat_map(|process| process.space.images());
        state.images.close_unused(&mut state.unwinder, mapped);
        if let Some(launcher) = state.inner_launcher
            && !std::mem::replace(&mut state.has_warned_of_launcher, true)
        {
            batch.warnings.push(format!(
                "the command started `{launcher}` itself, so its ranks are not told apart, and \
                 those on other hosts are missing. Where it does so, write \
                 `hpcrun-rs {launcher} ... ./app` or `{launcher} ... hpcrun-rs ./app`."
            ));
        }
    }
}

impl State {
    fn handle(&mut self, record: Record, clock: &Clock) {
        let Record { time, cpu, pid, tid, target, body } = record;
        match body {
            Body::Lost(count) => {
                self.lost += count;
                return self.tasks.distrust_all();
            }
            Body::Throttle => return self.throttled_since.extend([(cpu, time)]),
            Body::Unthrottle => {
                let since = self.throttled_since.remove(&cpu).unwrap_or(time);
                return self.throttled_nanos += time.saturating_sub(since);
            }
            _ => {}
        }
        let Some(target) = target else { return };
        // A thread that calls `exec` takes over the id of its process's main thread.
        let takes_over = matches!(body, Body::Exec(_)) && self.tasks.has_ended(tid);
        let is_leaving = matches!(body, Body::Exit | Body::SwitchOut { .. });
        if matches!(body, Body::Exit | Body::SwitchOut { is_preempted: false }) {
            self.seams.moved_on(tid);
        }
        if takes_over || !is_leaving && !self.tasks.threads.contains_key(&tid) {
            self.start(pid, tid, target, None);
        }
        let thread = self.tasks.threads.get_mut(&tid);
        // Attaching can follow a thread twice.
        let Some(thread) = thread.filter(|thread| thread.record.target == target.0) else { return };
        thread.has_changed = true;
        // A thread that is followed in mid-run has no record of getting the CPU.
        if matches!(body, Body::SwitchIn) || !is_leaving && !thread.time.is_running() {
            thread.time.switch_in(cpu, time);
        }
        match body {
            Body::Sample(sample) => {
                let id = thread.record.id;
                self.sample(pid, (tid, id), &sample, clock);
            }
            Body::Map(mapping) => self.map(pid, &mapping, (clock.to_unix(time), clock.unix_now())),
            Body::Fork { pid: new, tid: child } => self.start(new, child, target, Some((pid, tid))),
            Body::Exec(name) => {
                thread.record.name = String::from_utf8_lossy(name).into();
                let stem = thread.record.name.split('.').next();
                let launcher = LAUNCHERS.into_iter().find(|&launcher| Some(launcher) == stem);
                self.inner_launcher = self.inner_launcher.or(launcher);
                self.tasks.processes.entry(pid).and_modify(|process| process.exec());
            }
            Body::Rename { tid, name } => {
                self.tasks.threads.entry(tid).and_modify(|named| {
                    (named.record.name, named.has_changed) =
                        (String::from_utf8_lossy(name).into(), true);
                });
            }
            Body::Exit => self.tasks.end(tid, time),
            Body::SwitchOut { .. } => thread.time.switch_out(time),
            Body::SwitchIn | Body::Lost(_) | Body::Throttle | Body::Unthrottle => {}
        }
    }

    fn start(&mut self, pid: i32, tid: i32, target: TargetId, parent: Option<(i32, i32)>) {
        if let Some(&(slot, ref rank)) = self.targets.get(&target) {
            self.tasks.start(pid, tid, Lineage { target, slot, rank, parent, is_attached: false });
        }
    }

    fn map(&mut self, pid: i32, mapping: &Mapping, since: Interval) {
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        let image = self.images.resolve(&mut self.unwinder, pid, mapping, since);
        let addresses = mapping.start..mapping.start.saturating_add(mapping.length);
        self.unwinder.map(&mut process.space, addresses, mapping.file_offset, image);
        let name = mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        process.record.loads_mpi |= name.starts_with(b"libmpi");
        self.has_mapped = true;
    }

    fn sample(&mut self, pid: i32, (tid, thread): (i32, u32), sample: &Sample, clock: &Clock) {
        let taken =
            Taken { thread, cause: sample.cause, kernel: sample.kernel_addresses().collect() };
        let process = self.tasks.processes.get_mut(&pid);
        if process.is_some_and(|process| process.take_need_for_maps()) {
            let now = clock.unix_now();
            for_each_mapping(pid, |mapping| self.map(pid, &mapping, (now, now)));
        }
        self.tasks.open_memory(pid);
        let found = self.tasks.processes.get(&pid).zip(sample.registers.as_ref());
        // During `exec`, the user registers are still those of the program before.
        let Some((process, registers)) = found.filter(|(process, registers)| {
            taken.kernel.is_empty() || process.space.holds(registers.pc)
        }) else {
            return self.tally.add_stackless(&taken);
        };
        let state =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        let walk = self.unwinder.walk(process.for_walk(), state, &mut self.frames);
        self.frames.iter().for_each(|frame| self.images.mark_sampled(frame.image));
        match walk {
            Walk::Ended(ending) => {
                self.seams.moved_on(tid);
                self.tally.add(&taken, &self.frames, ending);
            }
            Walk::Cut(seam) => {
                self.seams.defer(pid, tid, seam, &self.frames, taken);
            }
        }
    }
}
