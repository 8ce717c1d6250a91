//! A rule for code that has no unwind information, found by following it to its `ret`.
//!
//! Hand-written kernels keep the old stack pointer wherever they like, but each must restore it
//! before it returns. Tracking values as "what a register holds now, plus a constant" along any one
//! path to a `ret` shows where the return address and the saved registers are.

use iced_x86::{
    FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use rustc_hash::FxHashSet;

use super::{Code, FP, ReadCode, SP};
use crate::rule::{Cfa, Rule, Saved};

/// OpenBLAS's longest way out is a few thousand instructions.
const INSTRUCTION_LIMIT: usize = 50_000;
/// Untried branches that are remembered.
const BRANCH_LIMIT: usize = 256;
const CALLEE_SAVED: [u16; 6] = [3, FP, 12, 13, 14, 15];

/// Something that exists at the sampled instruction.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Register(u16),
    /// The word at an address, which is given by its index in `loads`.
    Word(usize),
}

#[derive(Clone, Copy, PartialEq)]
struct Value {
    origin: Origin,
    offset: i64,
}

impl Value {
    fn plus(self, more: i64) -> Self {
        Self { offset: self.offset.wrapping_add(more), ..self }
    }
}

#[derive(Clone)]
struct Path {
    address: u64,
    registers: [Option<Value>; 16],
    stores: Vec<(Value, Option<Value>)>,
}

/// Follows the code at `address` to a return. The caller must check the frame that this gives.
pub(crate) fn rule_from_code(address: u64, read: ReadCode) -> Option<Rule> {
    let start = |number| Some(Value { origin: Origin::Register(number as u16), offset: 0 });
    let mut untried = vec![Path { address, registers: std::array::from_fn(start), stores: vec![] }];
    let mut emulator = Emulator { loads: Vec::new(), info: InstructionInfoFactory::new() };
    let (mut code, mut seen) = (Code::new(read), FxHashSet::default());
    let mut by_tail_call = None;
    while let Some(mut path) = untried.pop() {
        while seen.len() < INSTRUCTION_LIMIT
            && seen.insert(path.address)
            && let Some(instruction) = code.instruction_at(path.address)
        {
            path.address = instruction.next_ip();
            match instruction.flow_control() {
                FlowControl::Return => match emulator.rule_at_return(&path) {
                    Some(rule) => return Some(rule),
                    None => break,
                },
                FlowControl::IndirectBranch => {
                    by_tail_call = by_tail_call.or_else(|| emulator.rule_at_return(&path));
                    break;
                }
                FlowControl::UnconditionalBranch => path.address = instruction.near_branch_target(),
                FlowControl::ConditionalBranch => {
                    // The return is usually at the end, so the later address is tried first.
                    let (next, target) = (path.address, instruction.near_branch_target());
                    if untried.len() == BRANCH_LIMIT {
                        untried.remove(0);
                    }
                    untried.push(Path { address: next.min(target), ..path.clone() });
                    path.address = next.max(target);
                }
                FlowControl::Exception | FlowControl::Interrupt => break,
                _ => emulator.execute(&instruction, &mut path),
            }
        }
    }
    by_tail_call
}

struct Emulator {
    loads: Vec<Value>,
    info: InstructionInfoFactory,
}

/// The DWARF number of a 64-bit general register.
fn number(register: Register) -> Option<usize> {
    const FROM_ENCODING: [usize; 16] = [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15];
    register.is_gpr64().then(|| FROM_ENCODING[register.number()])
}

impl Path {
    fn memory_operand(&self, instruction: &Instruction) -> Option<Value> {
        let base = self.registers[number(instruction.memory_base())?]?;
        let displacement = instruction.memory_displacement64() as i64;
        (instruction.memory_index() == Register::None).then(|| base.plus(displacement))
    }

    fn store(&mut self, address: Option<Value>, value: Option<Value>) {
        if let Some(address) = address {
            self.stores.retain(|(stored_at, _)| *stored_at != address);
            self.stores.push((address, value));
        }
    }
}

impl Emulator {
    fn load(&mut self, path: &Path, address: Option<Value>) -> Option<Value> {
        let address = address?;
        if let Some((_, value)) = path.stores.iter().find(|(stored_at, _)| *stored_at == address) {
            return *value;
        }
        self.loads.push(address);
        Some(Value { origin: Origin::Word(self.loads.len() - 1), offset: 0 })
    }

    fn pop(&mut self, path: &mut Path) -> Option<Value> {
        let top = path.registers[usize::from(SP)];
        path.registers[usize::from(SP)] = top.map(|top| top.plus(8));
        self.load(path, top)
    }

    fn execute(&mut self, instruction: &Instruction, path: &mut Path) {
        let (sp, fp) = (usize::from(SP), usize::from(FP));
        let register = |operand| {
            let is_register = operand < instruction.op_count()
                && instruction.op_kind(operand) == OpKind::Register;
            is_register.then(|| number(instruction.op_register(operand))).flatten()
        };
        let constant = instruction.try_immediate(1).ok().map(|constant| constant as i64);
        let memory = path.memory_operand(instruction);
        match (instruction.mnemonic(), register(0), register(1), constant) {
            (Mnemonic::Push | Mnemonic::Pushfq, source, ..) => {
                let value = source.and_then(|source| path.registers[source]);
                path.registers[sp] = path.registers[sp].map(|top| top.plus(-8));
                path.store(path.registers[sp], value);
            }
            (Mnemonic::Pop | Mnemonic::Popfq, target, ..) => {
                let value = self.pop(path);
                target.inspect(|&target| path.registers[target] = value);
            }
            (Mnemonic::Leave, ..) => {
                path.registers[sp] = path.registers[fp];
                path.registers[fp] = self.pop(path);
            }
            (Mnemonic::Mov, Some(target), Some(source), _) => {
                path.registers[target] = path.registers[source];
            }
            (Mnemonic::Mov, Some(target), None, None) => {
                path.registers[target] = self.load(path, memory);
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
            (Mnemonic::Call, ..) => {
                let kept = |number: &u16| *number == SP || CALLEE_SAVED.contains(number);
                (0..16).filter(|n| !kept(n)).for_each(|n| path.registers[usize::from(n)] = None);
            }
            _ => {
                for used in self.info.info(instruction).used_registers() {
                    if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead)
                        && let Some(written) = number(used.register().full_register())
                    {
                        path.registers[written] = None;
                    }
                }
            }
        }
    }

    fn rule_at_return(&self, path: &Path) -> Option<Rule> {
        let frame = path.registers[usize::from(SP)]?.plus(8);
        let cfa = match frame.origin {
            Origin::Register(number) => Cfa::Register { number, offset: frame.offset },
            Origin::Word(load) => {
                let Value { origin: Origin::Register(number), offset: slot } = self.loads[load]
                else {
                    return None;
                };
                Cfa::Stored { number, slot, offset: frame.offset }
            }
        };
        let place = |register: u16| match path.registers[usize::from(register)] {
            Some(Value { origin: Origin::Register(now), offset: 0 }) => Saved::InRegister(now),
            Some(Value { origin: Origin::Word(load), offset: 0 })
                if self.loads[load].origin == frame.origin =>
            {
                Saved::AtCfa(self.loads[load].offset.wrapping_sub(frame.offset))
            }
            _ => Saved::Lost,
        };
        let saved = CALLEE_SAVED.into_iter().map(|register| (register, place(register)));
        let saved = saved.filter(|(register, place)| *place != Saved::InRegister(*register));
        let return_address = Saved::AtCfa(-8);
        Some(Rule { cfa, return_address, saved: saved.collect(), is_signal_return: false })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::x86_64::loaded_at;

    const RBX: u16 = 3;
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
            let way_out = |byte: &u8| matches!(byte, 0xc2 | 0xc3 | 0xca | 0xcb | 0xcf | 0xff | 0x0f);
            let rule = rule_from_code(0, &loaded_at(0, &code));
            prop_assert!(rule.is_none() || code.iter().any(way_out));
            let closed: Vec<u8> = code.into_iter().filter(|byte| !way_out(byte)).collect();
            prop_assert_eq!(rule_from_code(0, &loaded_at(0, &closed)), None);
        }
    }
}
