//! What a walk starts from: a thread, and the process that it belongs to.

use super::memory::LiveMemory;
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

/// The process that a stack belongs to.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    /// Where its code is mapped.
    pub space: &'a AddressSpace,
    /// Its memory, where that may be read.
    pub memory: Option<&'a dyn LiveMemory>,
}
