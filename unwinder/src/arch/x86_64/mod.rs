//! x86-64, where a call leaves its return address on the stack.

mod calls;
mod emulate;
mod operations;
mod plain;

use iced_x86::{Decoder, DecoderOptions, Instruction};

pub(crate) use calls::Instructions;
pub(crate) use emulate::rule_from_code;
pub(crate) use plain::{FastRegisters, FastRow, FastStepper};

use super::{Code, Correction};
use crate::ElfFile;
use crate::cfi::Row;
use crate::rule::{Cfa, Rule, Saved};

/// DWARF register numbers.
pub(crate) const FP: u16 = 6;
pub(crate) const SP: u16 = 7;
pub(crate) const PC: u16 = 16;
pub(crate) const LINK: Option<u16> = None;
pub(crate) const VECTOR_LENGTH: Option<u16> = None;
pub(crate) const GENERAL_COUNT: usize = 16;

pub(crate) const SYSTEM_CALL: &str = "syscall";
const LONGEST_INSTRUCTION: u64 = 15;

/// Return addresses are stored as they are.
pub(crate) fn without_signature(return_address: u64, _highest_code: u64) -> u64 {
    return_address
}

/// No frame's size depends on one.
pub(crate) fn vector_lengths() -> &'static [u64] {
    &[]
}

/// Compilers, linkers and libc describe every instruction here.
pub(crate) fn correction(_: &ElfFile, _address: u64, _: Option<&Row>) -> Option<Correction> {
    None
}

/// The ways out of an unknown frame whose return address is in `slot`.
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

fn instruction_at(code: &mut Code, address: u64) -> Option<Instruction> {
    decode(code.bytes_at(address, LONGEST_INSTRUCTION), address)
}

fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}
