//! Decoding single instructions.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction};

use crate::arch::Target;
use crate::arch::code::Code;

const LONGEST_INSTRUCTION: u64 = 15;

pub(super) fn instruction_at(code: &mut Code, address: u64) -> Option<Instruction> {
    decode(code.bytes_at(address, LONGEST_INSTRUCTION), address)
}

pub(super) fn decode(bytes: &[u8], address: u64) -> Option<Instruction> {
    let instruction = Decoder::with_ip(64, bytes, address, DecoderOptions::NONE).decode();
    (!instruction.is_invalid()).then_some(instruction)
}

/// The destination of a call or a jump.
pub(super) fn target_of(instruction: &Instruction) -> Target {
    match instruction.flow_control() {
        FlowControl::IndirectCall | FlowControl::IndirectBranch => {
            if instruction.is_ip_rel_memory_operand() {
                Target::Slot(instruction.ip_rel_memory_address())
            } else {
                Target::Unknown
            }
        }
        _ => Target::Direct(instruction.near_branch_target()),
    }
}
