//! Samples whose stacks could not be walked when they were read, copied so that the rings move on.

use std::collections::VecDeque;

use hpcrun_sampler::UserRegisters;
use hpcrun_unwinder::{AddressSpace, Frame, Obstacle};

use super::tally::Taken;

/// This holds half a second of the largest samples of two CPUs, or of typical ones of sixteen.
const BYTE_LIMIT: usize = 32 << 20;

pub struct Postponed {
    pub taken: Taken,
    /// The process and the thread.
    pub ids: (i32, i32),
    pub registers: UserRegisters,
    pub stack: Vec<u8>,
    /// As it was then: the process can end, or become another program.
    pub space: AddressSpace,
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

    pub fn obstacles(&self) -> impl Iterator<Item = Obstacle> {
        self.waiting.iter().map(|sample| sample.obstacle)
    }

    pub fn spaces(&self) -> impl Iterator<Item = &AddressSpace> {
        self.waiting.iter().map(|sample| &sample.space)
    }
}
