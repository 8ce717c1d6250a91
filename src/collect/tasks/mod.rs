//! The threads and processes that are alive, and the ranks they belong to.

mod activity;
pub mod cpu_time;
mod environment;
mod faults;
pub mod groups;
mod sleeps;
mod stays;
mod turns;
mod wakings;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hpcrun_sampler::TargetId;
use hpcrun_unwinder::{AddressSpace, ImageId, LiveMemory};
use rustc_hash::{FxHashMap, FxHashSet};

use self::activity::Activity;
pub use self::activity::State;
use self::cpu_time::CpuTime;
use self::environment::Settings;
pub use self::faults::FaultCounts;
use self::faults::Faults;
use self::groups::{Groups, Membership};
pub use self::sleeps::SleepSample;
pub use self::stays::CallSample;
use super::aggregator::Aggregator;
use super::clock::Clock;
use super::host::allowed_cpus;
use super::maps::Pruning;
use super::mpi::Library;
use super::naming::Runtimes;
use super::pcontrol::PcontrolSearch;
use super::ranks::Slot;
use super::window::Mode;
use crate::model::COUNT_LIMIT;
use crate::store::{Batch, ProcessRecord, RankKey, ThreadRecord};

/// The shortest time between two reads of a process's mappings from `/proc`.
const MAPS_INTERVAL: Duration = Duration::from_millis(250);

pub struct Thread {
    pub record: ThreadRecord,
    pub slot: Slot,
    pub time: CpuTime,
    pub activity: Activity,
    pub membership: Membership,
    /// The stack pointer at the thread's latest sample.
    pub stack_pointer: u64,
    pub faults: Faults,
    pub has_changed: bool,
    has_ended: bool,
}

pub struct Process {
    pub record: ProcessRecord,
    pub space: AddressSpace,
    pub pruning: Pruning,
    pub pcontrol: PcontrolSearch,
    pub runtimes: Runtimes,
    /// MPI's interface, and its libraries that have the kernel copy messages. When a stack is
    /// searched for a system call, a call into one of them counts as one.
    pub mpi_images: Vec<ImageId>,
    /// Its MPI, if messages are watched.
    pub mpi: Option<Arc<Library>>,
    /// Mappings may have been missed, so `/proc` has to be asked.
    pub needs_maps: bool,
    maps_read_at: Option<Instant>,
    pub slot: Slot,
    /// A number that changes with each `fork` and `exec`, and one that only `exec` changes.
    pub program: u32,
    pub family: u32,
    pub memory: Option<Arc<File>>,
    has_tried_memory: bool,
    /// Memory without a file that may hold a copy of a file's code, and has not been compared with it yet.
    pub possible_copy: Option<std::ops::Range<u64>>,
    has_read_settings: bool,
    /// The readers have yet to be shown its mappings or its memory.
    pub is_unpublished: bool,
    live_threads: u32,
    /// The sum of its threads' CPU time, as recorded so far.
    threads_nanos: u64,
    /// The CPU time that the process had used before the collector attached to it.
    baseline: u64,
    has_changed: bool,
}

/// What is known of a thread when it is first seen.
pub struct NewThread<'a> {
    pub target: TargetId,
    pub slot: Slot,
    pub rank: &'a RankKey,
    /// The ids of the process and thread that made it, if that was seen.
    pub parent: Option<(i32, i32)>,
    pub is_attached: bool,
    pub mode: Mode,
    /// The thread's first state, which begins at `time`.
    pub state: State,
    pub time: u64,
}

#[derive(Default)]
pub struct Tasks {
    pub threads: FxHashMap<i32, Thread>,
    pub processes: FxHashMap<i32, Process>,
    pub groups: Groups,
    /// The CPUs on which each target has run since this was last taken.
    pub used_cpus: FxHashSet<(TargetId, u32)>,
    pub threads_made: u32,
    processes_made: u32,
    programs: u32,
    /// Ended threads whose id was reused before they could be flushed.
    replaced: Vec<Thread>,
    /// The processes whose memory only their wrapper may open.
    unreadable: Vec<(Slot, i32)>,
    /// The threads that have started since the counter source last took this list.
    pub new_threads: Vec<i32>,
    pub settings: Settings,
}

/// `None` if the thread is gone.
pub fn name_of(pid: i32, tid: i32) -> Option<String> {
    let name = fs::read(format!("/proc/{pid}/task/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(name.trim_ascii_end()).into())
}

impl Process {
    pub fn for_walk(&self) -> hpcrun_unwinder::Process<'_> {
        let memory = self.memory.as_deref().map(|file| file as &dyn LiveMemory);
        hpcrun_unwinder::Process { space: &self.space, memory }
    }

    pub fn for_naming(&mut self) -> (&mut Runtimes, hpcrun_unwinder::Process<'_>) {
        let memory = self.memory.as_deref().map(|file| file as &dyn LiveMemory);
        (&mut self.runtimes, hpcrun_unwinder::Process { space: &self.space, memory })
    }

    /// Waits for the process's memory, if that cannot be read yet.
    pub fn restore_moved_text(&mut self, unwinder: &hpcrun_unwinder::Unwinder) {
        if let Some(memory) = &self.memory
            && let Some(addresses) = self.possible_copy.take()
        {
            unwinder.restore_moved_text(&mut self.space, addresses, &**memory);
            self.is_unpublished = true;
        }
    }

    pub fn is_alive(&self) -> bool {
        self.live_threads > 0
    }

    /// Whether to read the mappings from `/proc` now. Reading them takes long enough to lose more
    /// records, so it is not done often.
    pub fn take_need_for_maps(&mut self) -> bool {
        let is_due =
            self.needs_maps && self.maps_read_at.is_none_or(|then| then.elapsed() > MAPS_INTERVAL);
        if is_due {
            (self.needs_maps, self.maps_read_at) = (false, Some(Instant::now()));
        }
        is_due
    }

    /// A thread of the process has run unseen. It may have mapped code, or called `exec`.
    pub fn note_unseen_time(&mut self) {
        (self.needs_maps, self.maps_read_at) = (true, None);
        (self.has_tried_memory, self.has_read_settings) = (false, false);
    }

    fn exec(&mut self, program: u32) {
        (self.program, self.family) = (program, program);
        self.space = AddressSpace::default();
        (self.mpi_images, self.mpi) = (Vec::new(), None);
        self.needs_maps = false;
        self.memory = None;
        (self.has_tried_memory, self.has_read_settings) = (false, false);
        self.pcontrol = PcontrolSearch::default();
        self.pruning = Pruning::default();
        self.runtimes.exec();
        self.is_unpublished = true;
    }
}

impl Tasks {
    /// Does nothing for a thread that is known and alive, or that a journal has no room for.
    pub fn start(&mut self, pid: i32, tid: i32, new: NewThread) {
        if self.threads.get(&tid).is_some_and(|thread| !thread.has_ended)
            || self.threads_made == COUNT_LIMIT
        {
            return;
        }
        let NewThread { target, slot, rank, parent, is_attached, mode, state, time } = new;
        let is_new_process = parent.is_some() && pid == tid;
        if is_new_process || !self.processes.contains_key(&pid) {
            let forked = parent.and_then(|(parent, _)| self.processes.get(&parent));
            let process = Process {
                record: ProcessRecord {
                    id: self.processes_made,
                    loads_mpi: false,
                    cpu_correction: 0,
                },
                space: forked.map(|parent| parent.space.clone()).unwrap_or_default(),
                pruning: Pruning::default(),
                pcontrol: forked.map(|parent| parent.pcontrol.clone()).unwrap_or_default(),
                runtimes: match forked {
                    Some(parent) => parent.runtimes.forked(pid, time),
                    None => Runtimes::new(pid, if is_attached { 0 } else { time }),
                },
                mpi_images: forked.map(|parent| parent.mpi_images.clone()).unwrap_or_default(),
                mpi: None,
                needs_maps: forked.is_none_or(|parent| parent.needs_maps),
                maps_read_at: None,
                slot,
                program: self.programs,
                family: forked.map_or(self.programs, |parent| parent.family),
                memory: None,
                has_tried_memory: false,
                possible_copy: None,
                has_read_settings: false,
                is_unpublished: true,
                live_threads: 0,
                threads_nanos: 0,
                baseline: is_attached.then(|| cpu_time::of_process(pid)).flatten().unwrap_or(0),
                has_changed: true,
            };
            self.processes.insert(pid, process);
            self.processes_made += 1;
            self.programs = self.programs.wrapping_add(1);
        }
        let Some(process) = self.processes.get_mut(&pid) else { return };
        process.live_threads += 1;
        let creator =
            parent.and_then(|(_, tid)| Some((tid, &mut self.threads.get_mut(&tid)?.membership)));
        let membership = self.groups.inherit(target, creator, time);
        let creator = parent.and_then(|(_, parent)| self.threads.get(&parent));
        let name = match creator {
            Some(parent) => parent.record.name.clone(),
            None => name_of(pid, tid).unwrap_or_default(),
        };
        let record = ThreadRecord {
            id: self.threads_made,
            rank: rank.clone(),
            process: process.record.id,
            target: target.0,
            pid,
            tid,
            name,
            creator: creator.map(|creator| creator.record.id),
            ..ThreadRecord::default()
        };
        let (ran, waited) =
            is_attached.then(|| cpu_time::of_thread(pid, tid)).flatten().unwrap_or_default();
        let mut activity = Activity::new(record.id, state, mode, time);
        activity.wakings.queued = waited;
        let thread = Thread {
            activity,
            membership,
            record,
            slot,
            time: CpuTime::starting_from(ran),
            stack_pointer: 0,
            faults: Faults::default(),
            has_changed: true,
            has_ended: false,
        };
        self.replaced.extend(self.threads.insert(tid, thread));
        self.threads_made += 1;
        self.new_threads.push(tid);
    }

    /// A number that changes with each new thread and each `exec`.
    pub fn changes(&self) -> u32 {
        self.threads_made.wrapping_add(self.programs)
    }

    pub fn rename(&mut self, tid: i32, name: &[u8]) {
        if let Some(thread) = self.threads.get_mut(&tid) {
            (thread.record.name, thread.has_changed) = (String::from_utf8_lossy(name).into(), true);
        }
    }

    pub fn exec(&mut self, pid: i32) {
        self.processes.entry(pid).and_modify(|process| process.exec(self.programs));
        self.programs = self.programs.wrapping_add(1);
    }

    /// The thread stays known until the next flush, since a last record can follow its exit.
    pub fn end(&mut self, tid: i32, time: u64) {
        let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.has_ended) else {
            return;
        };
        thread.time.switch_out(time);
        (thread.has_ended, thread.has_changed) = (true, true);
        if let Some(process) = self.processes.get_mut(&thread.record.pid) {
            process.live_threads = process.live_threads.saturating_sub(1);
            process.memory.take_if(|_| process.live_threads == 0);
        }
    }

    /// The name of a thread that is alive, other than the daemon of a lone Open MPI process.
    pub fn survivor(&self) -> Option<&str> {
        let alive = self.threads.values().filter(|thread| !thread.has_ended);
        alive
            .map(|thread| thread.record.name.as_str())
            .filter(|name| !["orted", "prte"].contains(name))
            .min()
    }

    pub fn has_ended(&self, tid: i32) -> bool {
        self.threads.get(&tid).is_some_and(|thread| thread.has_ended)
    }

    /// The processes that have lost more threads since the last flush than they have now.
    pub fn churning_processes(&self) -> FxHashSet<i32> {
        let mut surplus = FxHashMap::<i32, i64>::default();
        for thread in self.threads.values() {
            *surplus.entry(thread.record.pid).or_default() += if thread.has_ended { 1 } else { -1 };
        }
        surplus.into_iter().filter_map(|(pid, ended)| (ended > 0).then_some(pid)).collect()
    }

    /// Called at each sample. At a process's first, reads its settings and opens its memory.
    pub fn note_sampled(&mut self, pid: i32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if !std::mem::replace(&mut process.has_read_settings, true) {
            self.settings.read(pid);
            self.open_memory(pid);
        }
    }

    /// On the first call for a process, opens its memory. If that is forbidden, its wrapper will be
    /// asked to open it.
    pub fn open_memory(&mut self, pid: i32) {
        let Some(process) = self.processes.get_mut(&pid) else { return };
        if !std::mem::replace(&mut process.has_tried_memory, true) {
            match File::open(format!("/proc/{pid}/mem")) {
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.unreadable.push((process.slot, pid));
                }
                opened => process.memory = opened.ok().map(Arc::new),
            }
        }
    }

    pub fn take_unreadable(&mut self) -> Vec<(Slot, i32)> {
        std::mem::take(&mut self.unreadable)
    }

    pub fn set_memory(&mut self, pid: i32, memory: File) {
        if let Some(process) = self.processes.get_mut(&pid).filter(|process| process.is_alive()) {
            (process.memory, process.is_unpublished) = (Some(memory.into()), true);
        }
    }

    /// After lost records, any thread may have run or ended, and any process mapped code.
    pub fn mark_all_stale(&mut self) {
        for thread in self.threads.values_mut() {
            thread.has_changed = true;
            thread.faults.end_request();
        }
        self.processes.values_mut().for_each(|process| process.needs_maps = true);
    }

    /// Reads the CPU time of the threads and processes that have run, adds their records to
    /// `batch`, and forgets those that have ended.
    pub fn fill(
        &mut self,
        batch: &mut Batch,
        aggregator: &mut Aggregator,
        clock: &Clock,
        last: bool,
    ) {
        let (period, now) = (aggregator.period, clock.unix_now());
        let mut gone = Vec::new();
        for thread in self.threads.values_mut().chain(&mut self.replaced) {
            if last {
                thread.activity.enter(State::Ended, now, aggregator);
            }
            thread.activity.catch_up(now, aggregator);
            if !std::mem::take(&mut thread.has_changed) && !thread.time.is_running() {
                continue;
            }
            let ThreadRecord { pid, tid, .. } = thread.record;
            let mut counts = None;
            if !thread.has_ended {
                let count = cpu_time::of_thread(pid, tid);
                if count.is_some() || Path::new(&format!("/proc/{pid}/task/{tid}")).exists() {
                    thread.time.update(clock.now(), count.map(|(ran, _)| ran));
                    counts = count.map(|(_, waited)| (thread.time.nanos(), waited));
                    thread.record.cpus = allowed_cpus(tid);
                } else {
                    gone.push(tid);
                    thread.activity.enter(State::Ended, 0, aggregator);
                }
            }
            thread.activity.account_wake_ups(counts, aggregator);
            let process = self.processes.get_mut(&pid);
            if let Some(process) = process.filter(|p| p.record.id == thread.record.process) {
                process.threads_nanos += thread.time.nanos();
                process.threads_nanos -= thread.record.cpu_nanos;
                process.has_changed = true;
            }
            thread.record.cpu_nanos = thread.time.nanos();
            thread.record.measured_nanos = thread.activity.measured_nanos();
            thread.record.paused_nanos = thread.activity.paused_nanos;
            thread.record.leftover_nanos = thread.time.leftover(period);
            batch.threads.push(thread.record.clone());
        }
        for (&pid, process) in self.processes.iter_mut().filter(|(_, p)| p.has_changed) {
            if let Some(clock) = process.is_alive().then(|| cpu_time::of_process(pid)).flatten() {
                let clock = clock.saturating_sub(process.baseline);
                process.record.cpu_correction = clock.wrapping_sub(process.threads_nanos) as i64;
            }
            process.has_changed = false;
            batch.processes.push(process.record.clone());
        }
        self.replaced.clear();
        self.threads.retain(|_, thread| !thread.has_ended);
        self.processes.retain(|_, process| process.is_alive());
        // The exit records of these threads were lost or are still in a ring, so their last run is
        // not counted.
        gone.into_iter().for_each(|tid| self.end(tid, 0));
    }
}
