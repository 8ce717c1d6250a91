//! Samples whose stacks could not be walked when they were read. They are copied, so that their
//! space in the rings can be freed.

use std::collections::VecDeque;

use hpcrun_sampler::{Cause, Stream, UserRegisters};
use hpcrun_unwinder::{AddressSpace, Obstacle};

use super::probe::AtSample;
use crate::collect::aggregator::PendingSample;

/// This holds half a second of the largest samples of two CPUs, or of typical ones of sixteen.
const BYTE_LIMIT: usize = 32 << 20;

/// Where and when a sample was taken.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub pid: i32,
    pub tid: i32,
    pub cpu: u32,
    pub stream: Stream,
    /// The time in its record.
    pub time: u64,
}

pub struct Postponed {
    pub pending: PendingSample,
    pub at: Occasion,
    pub registers: UserRegisters,
    pub stack: Vec<u8>,
    pub read: AtSample,
    /// The address space when the sample was taken. By the time of the walk, the process may have
    /// ended or called `exec`.
    pub space: AddressSpace,
    pub obstacle: Obstacle,
}

#[derive(Default)]
pub struct Backlog {
    /// Oldest first.
    waiting: VecDeque<Postponed>,
    bytes: usize,
}

impl Postponed {
    pub fn size(&self) -> usize {
        size_of::<Self>() + self.stack.len() + self.read.size()
    }
}

impl Backlog {
    pub fn has_room(&self, bytes: usize) -> bool {
        self.bytes + bytes <= BYTE_LIMIT
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    pub fn push(&mut self, sample: Postponed) {
        self.bytes += sample.size();
        self.waiting.push_back(sample);
    }

    pub fn pop(&mut self) -> Option<Postponed> {
        self.waiting.pop_front().inspect(|sample| self.bytes -= sample.size())
    }

    /// Whether trying again soon can help. It cannot if all samples wait for search credit, which
    /// only new samples earn.
    pub fn can_progress(&self) -> bool {
        self.waiting.iter().any(|sample| sample.obstacle != Obstacle::Credit)
    }

    pub fn has_touches(&self) -> bool {
        self.waiting.iter().any(|sample| matches!(sample.pending.cause, Cause::Touch { .. }))
    }

    pub fn spaces(&self) -> impl Iterator<Item = &AddressSpace> {
        self.waiting.iter().map(|sample| &sample.space)
    }
}
