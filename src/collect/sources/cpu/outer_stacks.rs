//! The collector's end of the readers, which fetch the outer part of each stack that outgrows its
//! sample's copy, and the Python frames.

use std::os::fd::BorrowedFd;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use hpcrun_sampler::{Error, Read, Readers, Sampler, Waker};
use hpcrun_unwinder::{StackPieces, Unwinder};
use rustc_hash::FxHashMap;

use super::demand::Demand;
use super::probe::{AtSample, Readable, Readables, StackProbe};
use crate::collect::clock::Clock;
use crate::collect::tasks::Tasks;

pub struct OuterStacks {
    readers: Readers<StackProbe>,
    readables: Readables,
    pub demand: Demand,
    /// The reads whose samples have not been walked yet, by thread and the time of the sample.
    reads: FxHashMap<(i32, u64), Read<AtSample>>,
    /// Each thread's latest read that a walk has used. It stands in for one that comes late.
    pub earlier: FxHashMap<i32, StackPieces>,
}

fn keyed(read: Read<AtSample>) -> ((i32, u64), Read<AtSample>) {
    ((read.tid, read.sampled), read)
}

impl OuterStacks {
    pub fn new(unwinder: &Unwinder, period: u64) -> Result<Self, Error> {
        let readables = Readables::default();
        Ok(Self {
            readers: Readers::new(StackProbe::new(readables.clone(), unwinder.copier()))?,
            readables,
            demand: Demand::new(period),
            reads: FxHashMap::default(),
            earlier: FxHashMap::default(),
        })
    }

    pub fn waker(&self) -> BorrowedFd<'_> {
        self.readers.waker()
    }

    /// Must come before each drain. Of the older reads, it keeps those whose samples are `held`.
    pub fn collect(&mut self, drained_until: u64, is_held: impl Fn(i32, u64) -> bool) {
        self.reads.retain(|&(tid, sampled), _| sampled >= drained_until || is_held(tid, sampled));
        self.reads.extend(self.readers.take_all().map(keyed));
    }

    pub fn tools(&self) -> (StackProbe, Waker) {
        self.readers.tools()
    }

    /// Takes what was read of a thread that was stopped, and so cannot have been late.
    pub fn add(&mut self, tid: i32, sampled: u64, output: AtSample) {
        self.reads.insert((tid, sampled), Read { tid, sampled, finished: Duration::ZERO, output });
    }

    pub fn has_read(&self, tid: i32, sampled: u64) -> bool {
        !self.reads.is_empty() && self.reads.contains_key(&(tid, sampled))
    }

    /// What was read at this sample, if that was finished by the time the thread `resumed`. The times
    /// are those of the records.
    pub fn take(
        &mut self,
        tid: i32,
        cpu: u32,
        sampled: u64,
        resumed: u64,
        clock: &Clock,
    ) -> AtSample {
        if !self.has_read(tid, sampled) {
            self.reads.extend(self.readers.take(cpu).into_iter().map(keyed));
        }
        let read = self.reads.remove(&(tid, sampled));
        let on_time = read
            .filter(|read| read.finished.is_zero() || clock.of_records(read.finished) <= resumed);
        on_time.map(|read| read.output).unwrap_or_default()
    }

    /// Shows the readers the processes that are new or have mapped code.
    pub fn publish(&mut self, tasks: &mut Tasks) {
        let changed = tasks.processes.iter_mut().filter_map(|(&pid, process)| {
            (std::mem::take(&mut process.is_unpublished) && process.is_alive()).then_some(pid)
        });
        for pid in changed.collect::<Vec<_>>() {
            tasks.open_memory(pid);
            let process = &tasks.processes[&pid];
            let Some(memory) = process.memory.clone() else { continue };
            let (space, python) = (process.space.clone(), process.runtimes.python.clone());
            let readable = Arc::new(Readable { space, memory, python, mpi: process.mpi.clone() });
            // The old one is freed after the lock, since readers must not wait.
            let _old = self
                .readables
                .write()
                .unwrap_or_else(PoisonError::into_inner)
                .insert(pid, readable);
        }
    }

    /// Starts and stops reading as the demand says. Returns whether that is not finished.
    pub fn direct(&mut self, sampler: &mut Sampler, deadline: Instant) -> bool {
        let demand = &mut self.demand;
        demand.has_changed = demand.has_changed
            && !self.readers.direct(sampler, |stream, cpu| demand.is_wanted(stream, cpu), deadline);
        demand.has_changed
    }

    /// Forgets the threads and processes that `tasks` has forgotten.
    pub fn retain(&mut self, tasks: &Tasks) {
        self.earlier.retain(|tid, _| tasks.threads.contains_key(tid));
        let mut readables = self.readables.write().unwrap_or_else(PoisonError::into_inner);
        readables.retain(|pid, _| tasks.processes.contains_key(pid));
    }
}
