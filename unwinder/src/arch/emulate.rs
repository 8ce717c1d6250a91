//! A rule for code that has no unwind information, found by following it to its return.
//!
//! Hand-written kernels keep the old stack pointer wherever they like, but each must restore it
//! before it returns. So the code is run symbolically from the sampled instruction, with each value
//! tracked as "what a register or a word of memory holds now, plus a constant". Any one path to a
//! return then shows where the return address and the saved registers are.
//!
//! Paths are tried depth first, and no instruction is run twice, so loops end. If no path returns,
//! one that ends in an indirect jump is taken for a tail call.

use rustc_hash::FxHashSet;

use crate::rule::{Cfa, Rule, Saved};

/// OpenBLAS's longest way out is a few thousand instructions.
const INSTRUCTION_LIMIT: usize = 50_000;
/// At most this many untried branches are remembered.
const BRANCH_LIMIT: usize = 256;

/// What a value is based on, as it is at the sampled instruction.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    Zero,
    Register(u16),
    /// The word at an address, which is given by its index in [`Loads`].
    Word(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Value {
    origin: Origin,
    offset: i64,
}

impl Value {
    pub fn constant(offset: i64) -> Self {
        Self { origin: Origin::Zero, offset }
    }

    pub fn as_constant(self) -> Option<i64> {
        (self.origin == Origin::Zero).then_some(self.offset)
    }

    pub fn plus(self, more: i64) -> Self {
        Self { offset: self.offset.wrapping_add(more), ..self }
    }
}

/// One way through the code, with `N` registers by DWARF number.
#[derive(Clone)]
pub(super) struct Path<const N: usize> {
    pub address: u64,
    pub registers: [Option<Value>; N],
    stores: Vec<(Value, Option<Value>)>,
    /// The stack pointers at which it has made calls.
    calls: Vec<Value>,
}

impl<const N: usize> Path<N> {
    pub fn store(&mut self, address: Option<Value>, value: Option<Value>) {
        if let Some(address) = address {
            self.stores.retain(|(stored_at, _)| *stored_at != address);
            self.stores.push((address, value));
        }
    }

    /// Whether it has made a call with this stack pointer.
    pub fn has_called_at(&self, sp: Value) -> bool {
        self.calls.contains(&sp)
    }

    /// Forgets the registers that a callee may change.
    pub fn call(&mut self, stack_pointer: u16, callee_saved: &[u16]) {
        let sp = self.registers[usize::from(stack_pointer)];
        self.calls.extend(sp.filter(|sp| !self.calls.contains(sp)));
        for (number, value) in (0..).zip(&mut self.registers) {
            *value = value.filter(|_| number == stack_pointer || callee_saved.contains(&number));
        }
    }
}

/// The addresses of the words that any path has read without having written them.
#[derive(Default)]
pub(super) struct Loads(Vec<Value>);

impl Loads {
    pub fn load<const N: usize>(&mut self, path: &Path<N>, at: Option<Value>) -> Option<Value> {
        let address = at?;
        if let Some((_, value)) = path.stores.iter().find(|(stored_at, _)| *stored_at == address) {
            return *value;
        }
        self.0.push(address);
        Some(Value { origin: Origin::Word(self.0.len() - 1), offset: 0 })
    }

    /// Where `value` is at the sampled instruction, if the canonical frame address is `frame`.
    pub fn place(&self, value: Option<Value>, frame: Value) -> Saved {
        match value {
            Some(Value { origin: Origin::Register(now), offset: 0 }) => Saved::InRegister(now),
            Some(Value { origin: Origin::Word(load), offset: 0 })
                if self.0[load].origin == frame.origin =>
            {
                Saved::AtCfa(self.0[load].offset.wrapping_sub(frame.offset))
            }
            _ => Saved::Lost,
        }
    }

    /// The rule for a path that leaves its caller with the stack pointer `frame`.
    pub fn rule<const N: usize>(
        &self,
        path: &Path<N>,
        frame: Value,
        return_address: Saved,
        callee_saved: &[u16],
    ) -> Option<Rule> {
        let cfa = match frame.origin {
            Origin::Zero => return None,
            Origin::Register(number) => Cfa::Register { number, offset: frame.offset },
            Origin::Word(load) => {
                let Value { origin: Origin::Register(number), offset: slot } = self.0[load] else {
                    return None;
                };
                Cfa::Stored { number, slot, offset: frame.offset }
            }
        };
        let place = |&number| (number, self.place(path.registers[usize::from(number)], frame));
        let saved = callee_saved.iter().map(place);
        let saved = saved.filter(|(number, place)| *place != Saved::InRegister(*number)).collect();
        let rule = Rule { cfa, return_address, saved, is_signal_return: false };
        (rule.return_address != Saved::Lost).then_some(rule)
    }
}

/// Where a path goes after an instruction.
pub(super) enum Outcome {
    /// The path goes on at its new address.
    Continue,
    /// The path goes on either at its new address or at this one.
    Fork(u64),
    Return(Option<Rule>),
    /// The path jumps through a pointer. The rule holds if that is a tail call.
    IndirectJump(Option<Rule>),
    DeadEnd,
}

/// Follows the code at `address` to a return. `step` runs one instruction of a path.
pub(super) fn follow<const N: usize>(
    address: u64,
    mut step: impl FnMut(&mut Path<N>, &mut Loads) -> Outcome,
) -> Option<Rule> {
    let start = |number| Some(Value { origin: Origin::Register(number as u16), offset: 0 });
    let registers = std::array::from_fn(start);
    let mut untried = vec![Path { address, registers, stores: vec![], calls: vec![] }];
    let (mut loads, mut seen, mut by_tail_call) = (Loads::default(), FxHashSet::default(), None);
    while let Some(mut path) = untried.pop() {
        while seen.len() < INSTRUCTION_LIMIT && seen.insert(path.address) {
            match step(&mut path, &mut loads) {
                Outcome::Continue => {}
                Outcome::Fork(target) => {
                    if untried.len() == BRANCH_LIMIT {
                        untried.remove(0);
                    }
                    // The return is usually at the end, so the later address is tried first.
                    untried.push(Path { address: path.address.min(target), ..path.clone() });
                    path.address = path.address.max(target);
                }
                Outcome::Return(Some(rule)) => return Some(rule),
                Outcome::IndirectJump(rule) => {
                    by_tail_call = by_tail_call.or(rule);
                    break;
                }
                Outcome::Return(None) | Outcome::DeadEnd => break,
            }
        }
    }
    by_tail_call
}
