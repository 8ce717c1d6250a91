//! What instructions do to the values that [`follow`] tracks.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};

use super::decode::instruction_at;
use super::registers::{FP, GENERAL_COUNT, SP};
use crate::arch::code::{Code, ReadCode};
use crate::arch::emulate::{self, Loads, Outcome, Value, follow};
use crate::rule::{Rule, Saved};

const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];

type Path = emulate::Path<GENERAL_COUNT>;

/// Follows the code at `address` to a return. The caller must check the frame that this gives.
pub(crate) fn rule_from_code(address: u64, read: ReadCode) -> Option<Rule> {
    let (mut code, mut info) = (Code::new(read), InstructionInfoFactory::new());
    follow(address, |path: &mut Path, loads| {
        let Some(instruction) = instruction_at(&mut code, path.address) else {
            return Outcome::DeadEnd;
        };
        path.address = instruction.next_ip();
        // A call that never returns can be a function's last instruction. The path then runs into empty
        // memory, or into the next function, and would return with the stack aligned as for a call.
        if instruction.code() == iced_x86::Code::Add_rm8_r8
            && instruction.memory_base() == Register::RAX
            && instruction.op1_register() == Register::AL
        {
            return Outcome::DeadEnd;
        }
        let exit_rule = || {
            let slot = path.registers[usize::from(SP)].filter(|&sp| !path.has_called_at(sp))?;
            loads.rule(path, slot.plus(8), Saved::AtCfa(-8), &CALLEE_SAVED)
        };
        match instruction.flow_control() {
            FlowControl::Return => return Outcome::Return(exit_rule()),
            FlowControl::IndirectBranch => return Outcome::IndirectJump(exit_rule()),
            FlowControl::ConditionalBranch => {
                return Outcome::Fork(instruction.near_branch_target());
            }
            FlowControl::Exception | FlowControl::Interrupt => return Outcome::DeadEnd,
            FlowControl::UnconditionalBranch => path.address = instruction.near_branch_target(),
            _ => execute(&instruction, path, loads, &mut info),
        }
        Outcome::Continue
    })
}

/// The DWARF number of a 64-bit general register.
fn number(register: Register) -> Option<usize> {
    const FROM_ENCODING: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| FROM_ENCODING[register.number()])
}

fn memory_operand(path: &Path, instruction: &Instruction) -> Option<Value> {
    let base = path.registers[number(instruction.memory_base())?]?;
    let displacement = instruction.memory_displacement64() as i64;
    (instruction.memory_index() == Register::None).then(|| base.plus(displacement))
}

fn pop(path: &mut Path, loads: &mut Loads) -> Option<Value> {
    let top = path.registers[usize::from(SP)];
    path.registers[usize::from(SP)] = top.map(|top| top.plus(8));
    loads.load(path, top)
}

fn execute(
    instruction: &Instruction,
    path: &mut Path,
    loads: &mut Loads,
    info: &mut InstructionInfoFactory,
) {
    let (sp, fp) = (usize::from(SP), usize::from(FP));
    let register = |operand| {
        let is_register =
            operand < instruction.op_count() && instruction.op_kind(operand) == OpKind::Register;
        is_register.then(|| number(instruction.op_register(operand))).flatten()
    };
    let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
    let memory = memory_operand(path, instruction);
    match (instruction.mnemonic(), register(0), register(1), constant) {
        (Mnemonic::Push | Mnemonic::Pushfq, source, ..) => {
            let value = source.and_then(|source| path.registers[source]);
            path.registers[sp] = path.registers[sp].map(|top| top.plus(-8));
            path.store(path.registers[sp], value);
        }
        (Mnemonic::Pop | Mnemonic::Popfq, target, ..) => {
            let value = pop(path, loads);
            target.inspect(|&target| path.registers[target] = value);
        }
        (Mnemonic::Leave, ..) => {
            path.registers[sp] = path.registers[fp];
            path.registers[fp] = pop(path, loads);
        }
        (Mnemonic::Mov, Some(target), Some(source), _) => {
            path.registers[target] = path.registers[source];
        }
        (Mnemonic::Mov, Some(target), None, None) => {
            path.registers[target] = loads.load(path, memory);
        }
        (Mnemonic::Mov, None, Some(source), _) => path.store(memory, path.registers[source]),
        (Mnemonic::Lea, Some(target), ..) => path.registers[target] = memory,
        (Mnemonic::Add, Some(target), _, Some(more)) => {
            path.registers[target] = path.registers[target].map(|value| value.plus(more));
        }
        (Mnemonic::Sub, Some(target), _, Some(less)) => {
            let more = less.wrapping_neg();
            path.registers[target] = path.registers[target].map(|value| value.plus(more));
        }
        (Mnemonic::Call, ..) => path.call(SP, &CALLEE_SAVED),
        _ => {
            for used in info.info(instruction).used_registers() {
                if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                    && let Some(written) = number(used.register().full_register())
                {
                    path.registers[written] = None;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::arch::code::loaded_at;
    use crate::rule::Cfa;

    const RBX: u16 = 3;

    #[test]
    fn a_call_that_never_returns_is_not_followed_into_what_lies_behind_it() {
        // jne to the call; add $0x18,%rsp; ret; call *%rax
        let function = [0x75, 0x05, 0x48, 0x83, 0xc4, 0x18, 0xc3, 0xff, 0xd0];
        for behind in [&[0x90, 0x55, 0x5d, 0xc3][..], &[0; 200_000]] {
            let rule = rule_from_code(0, &loaded_at(0, &[&function, behind].concat())).unwrap();
            assert_eq!(rule.cfa, Cfa::Register { number: SP, offset: 0x20 });
        }
    }

    /// The shape of OpenBLAS's `dgemm` kernels.
    const KERNEL: &[u8] = &[
        0x53, // 0: push %rbx
        0x55, // 1: push %rbp
        0x48, 0x89, 0xe3, // 2: mov %rsp,%rbx
        0x48, 0x81, 0xec, 0x00, 0x70, 0x00, 0x00, // 5: sub $0x7000,%rsp
        0x48, 0x83, 0xe4, 0xc0, // 12: and $-64,%rsp
        0x48, 0xff, 0xcd, // 16: dec %rbp
        0x75, 0xfb, // 19: jne 16
        0x48, 0x89, 0xdc, // 21: mov %rbx,%rsp
        0x5d, // 24: pop %rbp
        0x5b, // 25: pop %rbx
        0xc3, // 26: ret
    ];

    #[test]
    fn a_stack_pointer_kept_in_another_register_is_found() {
        let rule = rule_from_code(16, &loaded_at(0, KERNEL)).unwrap();
        assert_eq!(rule.cfa, Cfa::Register { number: RBX, offset: 24 });
        assert_eq!(rule.saved, [(RBX, Saved::AtCfa(-16)), (FP, Saved::AtCfa(-24))]);
    }

    #[test]
    fn a_prologue_that_has_not_run_saves_nothing() {
        let rule = rule_from_code(0, &loaded_at(0, KERNEL)).unwrap();
        assert_eq!((rule.cfa, rule.saved), (Cfa::Register { number: SP, offset: 8 }, vec![]));
    }

    #[test]
    fn a_stack_pointer_kept_in_memory_is_found() {
        // mov 16(%rsp),%rsp; ret
        let rule = rule_from_code(0, &loaded_at(0, &[0x48, 0x8b, 0x64, 0x24, 0x10, 0xc3]));
        assert_eq!(rule.unwrap().cfa, Cfa::Stored { number: SP, slot: 16, offset: 8 });
    }

    #[test]
    fn an_endless_loop_has_no_rule() {
        assert_eq!(rule_from_code(0, &loaded_at(0, &[0xeb, 0xfe])), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn bytes_without_a_way_out_give_no_rule(code in prop::collection::vec(any::<u8>(), 0..200)) {
            let is_way_out = |byte: &u8| matches!(byte, 0xc2 | 0xc3 | 0xca | 0xcb | 0xcf | 0xff | 0x0f);
            let rule = rule_from_code(0, &loaded_at(0, &code));
            prop_assert!(rule.is_none() || code.iter().any(is_way_out));
            let closed: Vec<u8> = code.into_iter().filter(|byte| !is_way_out(byte)).collect();
            prop_assert_eq!(rule_from_code(0, &loaded_at(0, &closed)), None);
        }
    }
}
