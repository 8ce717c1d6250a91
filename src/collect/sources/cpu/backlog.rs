//! Samples whose stacks could not be walked when they were read. They are copied, so that their
//! space in the rings can be freed.

use std::collections::VecDeque;

use hpcrun_sampler::UserRegisters;
use hpcrun_unwinder::{AddressSpace, Frame, Obstacle};

use crate::collect::aggregator::PendingSample;

/// This holds half a second of the largest samples of two CPUs, or of typical ones of sixteen.
const BYTE_LIMIT: usize = 32 << 20;

pub struct Postponed {
    pub pending: PendingSample,
    pub pid: i32,
    pub tid: i32,
    pub registers: UserRegisters,
    pub stack: Vec<u8>,
    /// The address space when the sample was taken. By the time of the walk, the process may have
    /// ended or called `exec`.
    pub space: AddressSpace,
    /// The only frame that the sample keeps if its time runs out.
    pub innermost: Option<Frame>,
    pub obstacle: Obstacle,
}

#[derive(Default)]
pub struct Backlog {
    /// Oldest first.
    waiting: VecDeque<Postponed>,
    bytes: usize,
}

fn size(stack: &[u8]) -> usize {
    size_of::<Postponed>() + stack.len()
}

impl Backlog {
    pub fn has_room(&self, stack: &[u8]) -> bool {
        self.bytes + size(stack) <= BYTE_LIMIT
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn push(&mut self, sample: Postponed) {
        self.bytes += size(&sample.stack);
        self.waiting.push_back(sample);
    }

    pub fn pop(&mut self) -> Option<Postponed> {
        self.waiting.pop_front().inspect(|sample| self.bytes -= size(&sample.stack))
    }

    /// Whether trying again soon can help. It cannot if all samples wait for search credit, which
    /// only new samples earn.
    pub fn can_progress(&self) -> bool {
        self.waiting.iter().any(|sample| sample.obstacle != Obstacle::Credit)
    }

    pub fn spaces(&self) -> impl Iterator<Item = &AddressSpace> {
        self.waiting.iter().map(|sample| &sample.space)
    }
}
