//! Frames that unwind information leaves out.

use super::registers::{FP, SP};
use crate::ElfFile;
use crate::cfi::Row;
use crate::rule::{Cfa, Correction, Rule, Saved};

/// Nothing needs correcting: on x86-64, compilers, linkers and libc describe every instruction.
pub(crate) fn correction(_: &ElfFile, _address: u64, _: Option<&Row>) -> Option<Correction> {
    None
}

/// The possible rules for an unknown frame whose return address is in `slot`.
pub(crate) fn guesses(
    slot: Option<u64>,
    sp: u64,
    fp: Option<u64>,
    _read: impl Fn(u64) -> Option<u64>,
) -> Vec<Rule> {
    let rule = |slot: u64| {
        let keeps_frame_pointer = fp == Some(slot.wrapping_sub(8));
        Rule {
            cfa: Cfa::Register { number: SP, offset: (slot - sp + 8) as i64 },
            return_address: Saved::AtCfa(-8),
            saved: keeps_frame_pointer.then_some((FP, Saved::AtCfa(-16))).into_iter().collect(),
            is_signal_return: false,
        }
    };
    slot.map(rule).into_iter().collect()
}
