//! What x86-64 instructions compute, and their text.

use std::sync::OnceLock;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Formatter, GasFormatter, Instruction, Mnemonic, OpKind,
    Register,
};

use super::calls::Instructions;
use super::decode::target_of;
use crate::arch::operation::{Architecture, Flow, Marks, Operation, Width, Work};
use crate::arch::{Disassembly, Target};

const COPIES: [&str; 7] = ["mov", "lddqu", "maskmov", "pmaskmov", "pmov", "compress", "expand"];
/// Scalar code uses these on whole registers too, so they do not show that code is vectorised.
const REARRANGING: [&str; 17] = [
    "and",
    "xor",
    "shuf",
    "unpck",
    "perm",
    "blend",
    "insert",
    "extract",
    "pinsr",
    "pextr",
    "align",
    "broadcast",
    "ternlog",
    "slldq",
    "srldq",
    "test",
    "pack",
];

/// What a mnemonic means for an instruction that uses vector registers.
#[derive(Clone, Copy)]
enum Kind {
    Copy,
    Rearranging,
    /// Arithmetic on one number of so many bits.
    Scalar(u32),
    Packed,
}

/// Classifies a mnemonic by its name. There are over a thousand, but their names follow a few
/// rules.
fn meaning(mnemonic: Mnemonic) -> (Kind, Marks) {
    static KNOWN: [OnceLock<(Kind, Marks)>; 2048] = [const { OnceLock::new() }; 2048];
    *KNOWN[mnemonic as usize % KNOWN.len()].get_or_init(|| {
        let name = format!("{mnemonic:?}").to_lowercase();
        let name = name.strip_prefix('v').unwrap_or(&name);
        let has = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        let ends = |parts: &[&str]| {
            !name.starts_with('p') && parts.iter().any(|part| name.ends_with(part))
        };
        let mut marks = Marks::empty();
        marks.set(Marks::DIVISION, has(&["div"]));
        marks.set(Marks::ROOT, has(&["sqrt"]));
        marks.set(Marks::GATHER, has(&["gather", "scatter"]));
        let kind = if COPIES.iter().any(|stem| name.starts_with(stem)) {
            Kind::Copy
        } else if has(&REARRANGING) || ["orps", "orpd", "por", "pord", "porq"].contains(&name) {
            Kind::Rearranging
        } else if ends(&["ss", "sh"]) {
            Kind::Scalar(32)
        } else if ends(&["sd", "si"]) {
            Kind::Scalar(64)
        } else {
            Kind::Packed
        };
        let computes = matches!(kind, Kind::Scalar(_))
            || matches!(kind, Kind::Packed) && ends(&["ps", "pd", "ph"]);
        marks.set(Marks::FLOATING, computes && !has(&["comi", "cvt", "gather", "scatter"]));
        (kind, marks)
    })
}

fn flow_of(instruction: &Instruction) -> Flow {
    match (instruction.flow_control(), instruction.mnemonic()) {
        (_, Mnemonic::Nop | Mnemonic::Int3) => Flow::Padding,
        (FlowControl::Exception, _) | (_, Mnemonic::Hlt) => Flow::Trap,
        (FlowControl::Return, _) => Flow::Leave,
        (FlowControl::UnconditionalBranch, _) => Flow::Jump(instruction.near_branch_target()),
        (FlowControl::ConditionalBranch, _) => Flow::Branch(instruction.near_branch_target()),
        (FlowControl::IndirectBranch, _) if target_of(instruction) == Target::Unknown => {
            Flow::Dispatch
        }
        (FlowControl::IndirectBranch, _) => Flow::Leave,
        (_, Mnemonic::Call) => Flow::Call(target_of(instruction)),
        _ => Flow::Next,
    }
}

fn width_of(bytes: usize) -> Width {
    match bytes {
        64 => Width::Bits512,
        32 => Width::Bits256,
        16 => Width::Bits128,
        _ => Width::Scalar,
    }
}

fn operation_of(instruction: &Instruction, has_frame_pointer: bool) -> Operation {
    let mut operation = Operation::new(instruction.ip(), flow_of(instruction));
    let (mut vector_bytes, mut has_memory) = (0, false);
    for operand in 0..instruction.op_count() {
        has_memory |= instruction.op_kind(operand) == OpKind::Memory;
        let register = instruction.op_register(operand);
        if register.is_vector_register() {
            vector_bytes = register.size().max(vector_bytes);
        }
        operation.uses_late_register |= (Register::R12..=Register::R15).contains(&register);
    }
    has_memory &= !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    let (base, is_indexed) =
        (instruction.memory_base(), instruction.memory_index() != Register::None);
    operation.uses_frame = has_memory && has_frame_pointer && base == Register::RBP;
    let is_fixed =
        operation.uses_frame || matches!(base, Register::RSP | Register::RIP | Register::None);
    let uses_array = has_memory && (is_indexed || !is_fixed);
    operation.marks.set(Marks::ARRAYS, uses_array);
    if vector_bytes > 0 {
        let (kind, marks) = meaning(instruction.mnemonic());
        operation.marks |= marks;
        operation.work = match kind {
            Kind::Copy if uses_array => Work::Transfer(width_of(instruction.memory_size().size())),
            Kind::Copy | Kind::Rearranging => Work::Other,
            Kind::Scalar(bits) => Work::Arithmetic(Width::Scalar, bits),
            Kind::Packed => Work::Arithmetic(width_of(vector_bytes), 8 * vector_bytes as u32),
        };
    } else {
        use Mnemonic::*;
        operation.marks |= match instruction.mnemonic() {
            Div | Idiv => Marks::DIVISION,
            Fdiv | Fdivp | Fdivr | Fdivrp => Marks::DIVISION | Marks::FLOATING,
            Fsqrt => Marks::ROOT | Marks::FLOATING,
            Fadd | Faddp | Fsub | Fsubp | Fsubr | Fsubrp | Fmul | Fmulp => Marks::FLOATING,
            _ => Marks::empty(),
        };
    }
    operation
}

impl Disassembly for Instructions {
    fn architecture(&self) -> Architecture {
        Architecture::X86_64
    }

    fn operations(&self, start: u64, bytes: &[u8]) -> Option<Vec<Operation>> {
        let (mut operations, mut has_frame_pointer) = (Vec::with_capacity(bytes.len() / 4), false);
        for instruction in Decoder::with_ip(64, bytes, start, DecoderOptions::NONE) {
            if instruction.is_invalid() {
                return None;
            }
            has_frame_pointer |= operations.len() < 4
                && (instruction.op0_register(), instruction.op1_register())
                    == (Register::RBP, Register::RSP);
            operations.push(operation_of(&instruction, has_frame_pointer));
        }
        Some(operations)
    }

    fn texts(&self, start: u64, bytes: &[u8]) -> Vec<(u64, Option<String>)> {
        let mut formatter = GasFormatter::new();
        let options = formatter.options_mut();
        options.set_uppercase_hex(false);
        options.set_branch_leading_zeros(false);
        options.set_rip_relative_addresses(true);
        let text = |instruction: Instruction| {
            let mut text = String::new();
            formatter.format(&instruction, &mut text);
            (instruction.ip(), (!instruction.is_invalid()).then_some(text))
        };
        Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter().map(text).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widths_and_marks_follow_the_instruction_and_not_its_registers() {
        use Width::*;
        let (float, array, none) = (Marks::FLOATING, Marks::ARRAYS, Marks::empty());
        for (bytes, text, width, marks) in [
            ("f20f58c1", "addsd %xmm1,%xmm0", Some(Scalar), float),
            ("660f5807", "addpd (%rdi),%xmm0", Some(Bits128), float | array),
            ("c5fd5ec1", "vdivpd %ymm1,%ymm0,%ymm0", Some(Bits256), float | Marks::DIVISION),
            ("62f1fd4851c0", "vsqrtpd %zmm0,%zmm0", Some(Bits512), float | Marks::ROOT),
            ("c4e27d39c1", "vpminsd %ymm1,%ymm0,%ymm0", Some(Bits256), none),
            (
                "c4e2ed9204cf",
                "vgatherdpd %ymm2,(%rdi,%xmm1,8),%ymm0",
                Some(Bits256),
                Marks::GATHER | array,
            ),
            ("c5fc1107", "vmovups %ymm0,(%rdi)", Some(Bits256), array),
            ("0f290424", "movaps %xmm0,(%rsp)", None, none),
            ("660f57c1", "xorpd %xmm1,%xmm0", None, none),
            ("48f7f9", "idiv %rcx", None, Marks::DIVISION),
        ] {
            let bytes = hex::decode(bytes).unwrap();
            let found = Instructions.operations(0, &bytes).unwrap();
            assert_eq!(Instructions.texts(0, &bytes), [(0, Some(text.into()))]);
            assert_eq!((Width::of(found.iter()), Marks::of(&found)), (width, marks), "{text}");
        }
        assert!(Instructions.operations(0, &[0x90, 0x06]).is_none());
    }
}
