//! What each architecture has to tell about its machine code.

use std::fmt::Debug;
use std::ops::Range;

use super::code::ReadCode;
use super::target::Target;
use crate::arch::operation::{Architecture, Operation};

/// Larger functions are not searched for tail calls, and may then reach anything.
const LARGEST_SEARCHED_FUNCTION: u64 = 256 << 10;

/// What the instructions in some bytes do, and how they are written.
pub(crate) trait Disassembly {
    fn architecture(&self) -> Architecture;

    /// What each instruction does. `None` if any cannot be decoded.
    fn operations(&self, start: u64, bytes: &[u8]) -> Option<Vec<Operation>>;

    /// Each instruction's address, and its text if it can be decoded.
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

    /// The address and destination of each jump in `code`. `None` if part of it cannot be decoded.
    fn jumps_in(&self, code: Range<u64>, read: ReadCode) -> Option<Vec<(u64, Target)>>;

    /// The jumps that may leave a function. `None` if it is too large, or cannot be decoded.
    fn exits_of(&self, function: Range<u64>, read: ReadCode) -> Option<Vec<(u64, Target)>> {
        let is_small = function.end.saturating_sub(function.start) <= LARGEST_SEARCHED_FUNCTION;
        let mut jumps = is_small.then(|| self.jumps_in(function.clone(), read))??;
        jumps.retain(|jump| !matches!(jump.1, Target::Direct(to) if function.contains(&to)));
        Some(jumps)
    }

    /// Where a function can go without leaving a frame: its tail calls and its cold parts.
    fn jumps_out_of(&self, function: Range<u64>, read: ReadCode) -> Vec<Target> {
        let Some(exits) = self.exits_of(function, read) else { return vec![Target::Unknown] };
        let mut targets: Vec<_> = exits.into_iter().map(|exit| exit.1).collect();
        targets.sort_unstable();
        targets.dedup();
        targets
    }
}
