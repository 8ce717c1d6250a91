//! What a walk starts from: a thread, and the process that it belongs to.

use super::memory::LiveMemory;
use super::pieces::StackPieces;
use super::space::AddressSpace;
use crate::arch::native::GENERAL_COUNT;

/// A thread as a sample found it.
#[derive(Clone, Copy)]
pub struct ThreadState<'a> {
    /// The instruction pointer.
    pub pc: u64,
    /// The general registers, by DWARF number.
    pub general: &'a [u64; GENERAL_COUNT],
    /// The stack from the stack pointer up, as far as it was copied.
    pub stack: &'a [u8],
}

/// Where a walk finds the frames that lie past the sample's copy.
#[derive(Clone, Copy)]
pub enum OuterFrames<'a> {
    /// Nowhere yet. A walk that needs them ends as [`crate::Walk::Truncated`].
    Unread,
    /// In these pieces. What they lack is read late, and the stack is then uncertain.
    Read {
        /// The stack as it was at the sample. It is empty if the read failed.
        at_sample: &'a StackPieces,
        /// The stack as it was at an earlier sample of the thread.
        earlier: Option<&'a StackPieces>,
    },
}

impl OuterFrames<'_> {
    pub(super) fn word(self, address: u64) -> Option<u64> {
        let Self::Read { at_sample, .. } = self else { return None };
        at_sample.word(address)
    }
}

/// The process that a stack belongs to.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    /// Where its code is mapped.
    pub space: &'a AddressSpace,
    /// Its memory, where that may be read.
    pub memory: Option<&'a dyn LiveMemory>,
}
