//! What a reader does at a sample: it copies the frames that lie past the sample's copy, and
//! reads the Python frames and MPI's handles.

use std::fs::File;
use std::sync::{Arc, RwLock};

use hpcrun_sampler::{Cause, Probe, Sample, Waker};
use hpcrun_unwinder::{
    AddressSpace, LiveMemory, Python, PythonReader, PythonStack, StackCopier, StackPieces,
    ThreadState,
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::collect::mpi::{Fact, Library};

/// Addresses that agree above this many bits are taken for the same unknown code.
const CODE_BITS: u32 = 20;
const REPORTED_LIMIT: usize = 1024;
/// Further up, a stack can hold variables that other threads write to.
const COMPARED_BYTES: usize = 256;

/// A process as the last drain left it.
pub struct Readable {
    pub space: AddressSpace,
    pub memory: Arc<File>,
    pub python: Option<Arc<Python>>,
    pub mpi: Option<Arc<Library>>,
}

/// What was read of a thread while it stood at its sample.
#[derive(Default)]
pub struct AtSample {
    /// The stack past the sample's copy.
    pub pieces: StackPieces,
    pub python: Option<PythonStack>,
    /// What the handles of a call of MPI stand for.
    pub facts: Vec<Fact>,
}

impl AtSample {
    pub fn size(&self) -> usize {
        self.pieces.size()
            + self.python.as_ref().map_or(0, PythonStack::size)
            + size_of_val(&*self.facts)
    }
}

/// The processes that the readers can read, by id.
pub type Readables = Arc<RwLock<FxHashMap<i32, Arc<Readable>>>>;

#[derive(Clone)]
pub struct StackProbe {
    processes: Readables,
    copier: StackCopier,
    python: PythonReader,
    /// What the collector has been woken for: a process, and some code in it if the process is known.
    /// Some of it stays unknown, such as an address on a damaged stack.
    reported: FxHashSet<(i32, Option<(u64, bool)>)>,
}

impl StackProbe {
    pub fn new(processes: Readables, copier: StackCopier) -> Self {
        Self { processes, copier, python: PythonReader::default(), reported: FxHashSet::default() }
    }

    /// Wakes the collector, so that the next sample finds what this one lacked.
    fn report(&mut self, pid: i32, code: Option<(u64, bool)>, waker: &Waker) {
        if self.reported.len() == REPORTED_LIMIT {
            self.reported.clear();
        }
        if self.reported.insert((pid, code)) {
            waker.wake();
        }
    }
}

/// One thread in a thousand runs a little further before the reader gets its CPU, and may be on another Python
/// line by then. The top of its stack shows that.
fn has_not_moved(memory: &File, sp: u64, sampled: &[u8]) -> bool {
    let (mut live, length) = ([0; COMPARED_BYTES], sampled.len().min(COMPARED_BYTES));
    memory.fill(sp, &mut live[..length]) && live[..length] == sampled[..length]
}

impl Probe for StackProbe {
    type Output = AtSample;

    fn read(&mut self, pid: i32, tid: i32, sample: &Sample, waker: &Waker) -> Option<AtSample> {
        let Some(process) = self.processes.read().ok()?.get(&pid).cloned() else {
            self.report(pid, None, waker);
            return None;
        };
        let registers = sample.registers.as_ref()?;
        let thread =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        let mpi = process.mpi.as_ref().filter(|_| sample.cause == Cause::Call);
        let facts = mpi.map(|own| own.facts_at(registers, sample.stack, &*process.memory));
        let facts = facts.unwrap_or_default();
        let copied = self.copier.copy(&process.space, &*process.memory, tid, thread);
        if let Some(address) = copied.unknown_code {
            self.report(pid, Some((address >> CODE_BITS, process.space.holds(address))), waker);
        }
        let stack = registers.stack_pointer()..copied.stack_end;
        let python = process
            .python
            .as_ref()
            .and_then(|own| self.python.read(own, &*process.memory, tid, stack));
        let python = python
            .filter(|_| has_not_moved(&process.memory, registers.stack_pointer(), sample.stack));
        (copied.pieces.is_some() || python.is_some() || !facts.is_empty()).then(|| AtSample {
            pieces: copied.pieces.unwrap_or_default(),
            python,
            facts,
        })
    }

    fn size(read: &AtSample) -> usize {
        read.size()
    }
}
