//! Where a goroutine's frame is while Go's runtime runs on the thread's own stack.

use std::ops::Range;

use gimli::{DW_OP_breg0, DW_OP_breg7, DW_OP_deref, DW_OP_minus, DW_OP_plus_uconst};
use iced_x86::{Mnemonic, Register};

use super::decode::instruction_at;
use super::registers::SP;
use crate::arch::code::{Code, ReadCode};
use crate::rule::Cfa;

/// Only a number below 64 is a single byte in an expression.
fn small(number: u64) -> Option<u8> {
    (number < 64).then_some(number as u8)
}

/// An expression for the CFA of Go's `asmcgocall`, to which a C function will return at `address`.
/// `stated` is the CFA as it was on the goroutine's stack.
///
/// That stack can move during the call, so the runtime notes the goroutine, and the distance from the top
/// of its stack. Where it keeps those differs between versions, and the code that fetches them tells.
pub(crate) fn frame_of_c_call(mut address: u64, stated: &Cfa, read: ReadCode) -> Option<Box<[u8]>> {
    const STACK_TOP_FIELD: u8 = 8;
    const MOST_INSTRUCTIONS: usize = 6;
    let &Cfa::Register { number: SP, offset } = stated else { return None };
    let (mut code, mut goroutine) = (Code::new(read), None);
    for _ in 0..MOST_INSTRUCTIONS {
        let instruction = instruction_at(&mut code, address)?;
        address = instruction.next_ip();
        let slot = small(instruction.memory_displacement64());
        match (instruction.mnemonic(), instruction.op0_register(), instruction.memory_base()) {
            (Mnemonic::Mov, Register::RDI, Register::RSP) => goroutine = slot,
            (Mnemonic::Sub, Register::RSI, Register::RSP) => {
                let (sp, load, add) = (DW_OP_breg7.0, DW_OP_deref.0, DW_OP_plus_uconst.0);
                let top = [sp, goroutine?, load, add, STACK_TOP_FIELD, load];
                let rest = [sp, slot?, load, DW_OP_minus.0, add, small(offset as u64)?];
                return Some([top, rest].concat().into());
            }
            (Mnemonic::Call, ..) => return None,
            _ => {}
        }
    }
    None
}

/// An expression for the CFA at `address`, if `function` has its own stack pointer in r12 there.
pub(crate) fn frame_in_register(
    function: Range<u64>,
    address: u64,
    stated: &Cfa,
    read: ReadCode,
) -> Option<Box<[u8]>> {
    const R12: u8 = 12;
    let &Cfa::Register { number: SP, offset } = stated else { return None };
    let (mut code, mut at, mut is_saved) = (Code::new(read), function.start, false);
    while let Some(instruction) =
        instruction_at(&mut code, at).filter(|own| own.next_ip() <= address)
    {
        match (instruction.mnemonic(), instruction.op0_register(), instruction.op1_register()) {
            (Mnemonic::Mov, Register::R12, Register::RSP) => is_saved = true,
            (Mnemonic::Mov, Register::RSP, Register::R12) => is_saved = false,
            _ => {}
        }
        at = instruction.next_ip();
    }
    is_saved.then_some(
        [
            DW_OP_breg0.0 + R12,
            0,
            DW_OP_plus_uconst.0,
            u8::try_from(offset).ok().filter(|&own| own < 128)?,
        ]
        .into(),
    )
}
