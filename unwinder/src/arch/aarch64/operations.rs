//! What A64 instructions compute, and their text.

use capstone::Capstone;
use capstone::arch::BuildsCapstone;
use capstone::arch::arm64::ArchMode;

use super::calls::Instructions;
use super::decode::{Instruction, Transfer};
use super::registers::{FP, SP};
use crate::arch::operation::{Architecture, Flow, Marks, Operation, Width, Work};
use crate::arch::{Disassembly, Target};

const NOP: u32 = 0xd503_201f;
/// Scalar code uses these on whole registers too, so they do not show that code is vectorised.
const REARRANGING: [&str; 20] = [
    "mov", "mvn", "fmov", "dup", "ins", "umov", "smov", "orr", "and", "eor", "bi", "bsl", "ext",
    "zip", "uzp", "trn", "tb", "rev", "sel", "last",
];

fn words(start: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, u32)> {
    let numbered = (0..).zip(bytes.as_chunks().0);
    numbered.map(move |(index, word)| (start.wrapping_add(4 * index), u32::from_le_bytes(*word)))
}

fn text_of(address: u64, word: u32) -> Option<String> {
    thread_local! {
        static DECODER: Option<Capstone> = Capstone::new().arm64().mode(ArchMode::Arm).build().ok();
    }
    DECODER.with(|decoder| {
        let decoded = decoder.as_ref()?.disasm_count(&word.to_le_bytes(), address, 1).ok()?;
        let instruction = decoded.first()?;
        Some(format!("{} {}", instruction.mnemonic()?, instruction.op_str()?).trim_end().into())
    })
}

/// Classifies an instruction that uses vector or floating-point registers, by its text.
fn work_of(text: &str, is_scalable: bool) -> (Work, Marks) {
    let (name, operands) = text.split_once(' ').unwrap_or((text, ""));
    let (registers, address) = operands.split_once(", [").unwrap_or((operands, ""));
    let (first, mut marks) = (registers.trim_start_matches('{'), Marks::empty());
    let width = match first.chars().next() {
        Some('z') if is_scalable => Width::Sve,
        Some('v' | 'q') if !first.split(',').next().is_some_and(|own| own.contains('[')) => {
            Width::Neon
        }
        // A sum across a vector.
        Some('b' | 'h' | 's' | 'd') if is_scalable => Width::Sve,
        _ => Width::Scalar,
    };
    if name.starts_with("ld") || name.starts_with("st") {
        let uses_array =
            !address.is_empty() && !address.starts_with("sp") && !address.starts_with("x29");
        marks.set(Marks::ARRAYS, uses_array);
        marks.set(Marks::GATHER, address.starts_with('z') || address.contains(", z"));
        return (if uses_array { Work::Transfer(width) } else { Work::Other }, marks);
    }
    if REARRANGING.iter().any(|stem| name.starts_with(stem)) || is_scalable && width != Width::Sve {
        return (Work::Other, marks);
    }
    marks.set(Marks::DIVISION, name.contains("div"));
    marks.set(Marks::ROOT, name.contains("sqrt"));
    marks.set(Marks::FLOATING, name.starts_with('f') && !name.starts_with("fc"));
    let bits = match width {
        Width::Scalar if first.starts_with(['s', 'h']) => 32,
        Width::Scalar => 64,
        _ => 128,
    };
    (Work::Arithmetic(width, bits), marks)
}

fn operation_of((address, word): (u64, u32)) -> Option<Operation> {
    let instruction = Instruction::of(word, address);
    let flow = match instruction {
        _ if word == NOP => Flow::Padding,
        Instruction::Jump(to) => Flow::Jump(to),
        Instruction::ConditionalJump(to) => Flow::Branch(to),
        Instruction::JumpTo(_) => Flow::Dispatch,
        Instruction::Call(to) => Flow::Call(to.map_or(Target::Unknown, Target::Direct)),
        Instruction::Return(_) => Flow::Leave,
        Instruction::Trap => Flow::Trap,
        _ => Flow::Next,
    };
    let mut operation = Operation::new(address, flow);
    operation.uses_late_register = (19..=28).any(|register| instruction.writes(register));
    operation.uses_frame =
        matches!(instruction, Instruction::Transfer(Transfer { base: FP | SP, step: 0, .. }));
    match word >> 25 & 0b1111 {
        // Matrix instructions, and groups that have no meaning yet.
        0b0000 if word >> 31 == 1 => return None,
        0b0001 | 0b0011 => return None,
        group @ (0b0010 | 0b0110 | 0b0111 | 0b1110 | 0b1111) => {
            (operation.work, operation.marks) = work_of(&text_of(address, word)?, group == 0b0010);
        }
        // `udiv` and `sdiv`.
        _ if word & 0x7fe0_f800 == 0x1ac0_0800 => operation.marks = Marks::DIVISION,
        _ => {}
    }
    Some(operation)
}

impl Disassembly for Instructions {
    fn architecture(&self) -> Architecture {
        Architecture::Aarch64
    }

    fn operations(&self, start: u64, bytes: &[u8]) -> Option<Vec<Operation>> {
        words(start, bytes).map(operation_of).collect()
    }

    fn texts(&self, start: u64, bytes: &[u8]) -> Vec<(u64, Option<String>)> {
        words(start, bytes).map(|(address, word)| (address, text_of(address, word))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_and_marks_follow_the_instruction_and_not_its_registers() {
        use Width::*;
        let (float, array, none) = (Marks::FLOATING, Marks::ARRAYS, Marks::empty());
        for (word, text, width, marks) in [
            (0x1e61_1800, "fdiv d0, d0, d1", Some(Scalar), float | Marks::DIVISION),
            (0x4fc1_1000, "fmla v0.2d, v0.2d, v1.d[0]", Some(Neon), float),
            (0x65e2_0020, "fmla z0.d, p0/m, z1.d, z2.d", Some(Sve), float),
            (0x65d8_2020, "fadda d0, p0, d0, z1.d", Some(Sve), float),
            (
                0xc5e0_c000,
                "ld1d {z0.d}, p0/z, [x0, z0.d, lsl #3]",
                Some(Sve),
                Marks::GATHER | array,
            ),
            (0x3ce3_6800, "ldr q0, [x0, x3]", Some(Neon), array),
            (0x4ea1_1c20, "mov v0.16b, v1.16b", None, none),
            (0x25e2_1c60, "whilelo p0.d, x3, x2", None, none),
            (0x9ac1_0c00, "sdiv x0, x0, x1", None, Marks::DIVISION),
        ] {
            let found = Instructions.operations(0, &u32::to_le_bytes(word)).unwrap();
            assert_eq!(text_of(0, word).unwrap(), text);
            assert_eq!((Width::of(found.iter()), Marks::of(&found)), (width, marks), "{text}");
        }
        assert!(Instructions.operations(0, &[0xff; 4]).is_none());
    }
}
