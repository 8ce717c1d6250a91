//! Everything that depends on the instruction set.
//!
//! Names are found for an image of either kind, through [`InstructionSet`]. Stacks are walked only
//! on the machine that made them, through [`native`], whose items both modules define.

#[cfg_attr(not(target_arch = "aarch64"), allow(unused, reason = "only names need it there"))]
mod aarch64;
mod emulate;
#[cfg_attr(not(target_arch = "x86_64"), allow(unused, reason = "only names need it there"))]
mod x86_64;

use std::fmt::Debug;
use std::ops::Range;

use object::elf::{EM_AARCH64, EM_X86_64, Machine};

use crate::loops::{Architecture, Operation};
use crate::rule::Rule;

/// The registers and frames of this machine.
pub(crate) mod native {
    #[cfg(target_arch = "aarch64")]
    pub(crate) use super::aarch64::*;
    #[cfg(target_arch = "x86_64")]
    pub(crate) use super::x86_64::*;
}

/// Larger functions are not searched for tail calls, and may then reach anything.
const LARGEST_SEARCHED_FUNCTION: u64 = 256 << 10;

/// Fills a buffer with the code at an address, and returns how many bytes there were.
pub(crate) type ReadCode<'a> = &'a dyn Fn(u64, &mut [u8]) -> usize;

/// The destination of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Target {
    Direct(u64),
    /// Whatever the word at this address holds, as in the GOT.
    Slot(u64),
    /// Computed at run time.
    Unknown,
}

/// Where the machine code knows better than the unwind information.
#[derive(Debug, PartialEq)]
pub(crate) enum Correction {
    /// It is code of the kernel's or the linker's, whose frame the ABI fixes.
    Known(Rule),
    /// The information does not hold at this instruction.
    Stale,
}

/// What the instructions in some bytes do, and how they are written.
pub(crate) trait Disassembly {
    fn architecture(&self) -> Architecture;

    /// `None` if any cannot be decoded.
    fn operations(&self, start: u64, bytes: &[u8]) -> Option<Vec<Operation>>;

    /// Each one's address, and its text if it can be decoded.
    fn texts(&self, start: u64, bytes: &[u8]) -> Vec<(u64, Option<String>)>;
}

/// Where calls and jumps lead.
pub(crate) trait InstructionSet: Disassembly + Debug + Sync {
    /// The call that would return to `return_address`, if the bytes before it are one.
    fn call_before(&self, return_address: u64, read: ReadCode) -> Option<Target>;

    /// Where the code at `address` leads, if it is a PLT stub or a linker's veneer.
    fn stub_target(&self, address: u64, read: ReadCode) -> Option<Target>;

    /// The GOT slots of the stubs that `address` may lie in, in the section that begins at `start`.
    fn stub_slots_around(&self, address: u64, start: u64, read: ReadCode) -> Vec<u64>;

    /// The destinations of all jumps in `code`. `None` if part of it cannot be decoded.
    fn jumps_in(&self, code: Range<u64>, read: ReadCode) -> Option<Vec<Target>>;

    /// Where a function can go without leaving a frame: its tail calls and its cold parts.
    fn jumps_out_of(&self, function: Range<u64>, read: ReadCode) -> Vec<Target> {
        let is_small = function.end.saturating_sub(function.start) <= LARGEST_SEARCHED_FUNCTION;
        let jumps = is_small.then(|| self.jumps_in(function.clone(), read)).flatten();
        let mut targets = jumps.unwrap_or(vec![Target::Unknown]);
        targets.retain(|target| !matches!(target, Target::Direct(to) if function.contains(to)));
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}

/// The instruction set that an ELF header names.
pub(crate) fn of_machine(machine: Machine) -> Option<&'static dyn InstructionSet> {
    match machine {
        EM_X86_64 => Some(&x86_64::Instructions),
        EM_AARCH64 => Some(&aarch64::Instructions),
        _ => None,
    }
}

pub(crate) fn of(architecture: Architecture) -> &'static dyn InstructionSet {
    match architecture {
        Architecture::X86_64 => &x86_64::Instructions,
        Architecture::Aarch64 => &aarch64::Instructions,
    }
}

/// Code at any address, read a block at a time.
struct Code<'a> {
    read: ReadCode<'a>,
    start: u64,
    block: Vec<u8>,
}

impl<'a> Code<'a> {
    const BLOCK: usize = 2048;

    fn new(read: ReadCode<'a>) -> Self {
        Self { read, start: 0, block: Vec::new() }
    }

    /// The bytes from `address` on: at least `wanted`, unless the code ends before.
    fn bytes_at(&mut self, address: u64, wanted: u64) -> &[u8] {
        let offset = address.wrapping_sub(self.start);
        if offset.saturating_add(wanted) > self.block.len() as u64 {
            self.start = address;
            self.block.resize(Self::BLOCK, 0);
            let count = (self.read)(address, &mut self.block);
            self.block.truncate(count);
        }
        &self.block[address.wrapping_sub(self.start) as usize..]
    }
}

/// Serves `code` as if it were loaded at `base`.
#[cfg(test)]
fn loaded_at(base: u64, code: &[u8]) -> impl Fn(u64, &mut [u8]) -> usize + use<> {
    let code = code.to_vec();
    move |address, buffer| {
        let rest = code.get(address.wrapping_sub(base) as usize..).unwrap_or_default();
        let count = rest.len().min(buffer.len());
        buffer[..count].copy_from_slice(&rest[..count]);
        count
    }
}
