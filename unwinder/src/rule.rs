//! Unwind rules: how to get from a frame's registers to its caller's.
//!
//! A [`Rule`] has the form that DWARF gives it, whether it comes from unwind information or from
//! following machine code. It first computes the canonical frame address (CFA), which is the stack
//! pointer that the caller had before its call. The return address and the saved registers are then
//! found from there.

use gimli::{EndianSlice, EvaluationResult, LittleEndian};

use crate::registers::native::{GENERAL_COUNT, LINK, PC, SP, VECTOR_LENGTH};

/// Real expressions take a dozen operations. A damaged one could loop.
const EXPRESSION_STEPS: u32 = 256;

/// A frame's registers by DWARF number, of which only some are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Registers {
    pub pc: u64,
    /// The length of SVE vectors. No sample has it, so the slow path tries the possible values.
    pub vector_length: Option<u64>,
    values: [u64; GENERAL_COUNT],
    /// A bit for each register whose value is known.
    known: u32,
    /// A bit for each register whose stack slot could not be read. Its value is the address of that
    /// slot, so that a later read can try again.
    unread: u32,
}

impl Registers {
    pub fn new(pc: u64, general: &[u64; GENERAL_COUNT]) -> Self {
        Self { pc, vector_length: None, values: *general, known: u32::MAX, unread: 0 }
    }

    /// The registers of a thread that is seen from outside, where no others are known.
    pub fn only(pc: u64, sp: u64) -> Self {
        let mut registers = Self { known: 0, ..Self::new(pc, &[0; GENERAL_COUNT]) };
        registers.set(SP, Ok(sp));
        registers
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn get(&self, number: u16) -> Result<u64, Fault> {
        match self.values.get(usize::from(number)) {
            Some(&value) if self.known & 1 << number != 0 => Ok(value),
            Some(&slot) if self.unread & 1 << number != 0 => Err(Fault::Memory(slot)),
            None if number == PC => Ok(self.pc),
            None if Some(number) == VECTOR_LENGTH => self.vector_length.ok_or(Fault::VectorLength),
            _ => Err(Fault::Register),
        }
    }

    /// Like `get`, with another try at a slot that could not be read before.
    fn fetch(
        &self,
        number: u16,
        read: &mut impl FnMut(u64) -> Result<u64, Fault>,
    ) -> Result<u64, Fault> {
        match self.get(number) {
            Err(Fault::Memory(slot)) => read(slot),
            value => value,
        }
    }

    pub fn set(&mut self, number: u16, value: Result<u64, Fault>) {
        let (is_known, is_unread, word) = match value {
            Ok(value) => (true, false, value),
            Err(Fault::Memory(slot)) => (false, true, slot),
            Err(_) => (false, false, 0),
        };
        self.values[usize::from(number)] = word;
        self.known = self.known & !(1 << number) | u32::from(is_known) << number;
        self.unread = self.unread & !(1 << number) | u32::from(is_unread) << number;
    }
}

/// How to compute the canonical frame address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cfa {
    Register {
        number: u16,
        offset: i64,
    },
    /// `offset` past the word at `slot` bytes from the register.
    Stored {
        number: u16,
        slot: i64,
        offset: i64,
    },
    Expression(Box<[u8]>),
    /// An expression that leads to another stack, which can lie below this one.
    OnOtherStack(Box<[u8]>),
}

/// Where the caller's value of a register is.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Saved {
    Lost,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u16),
    AtExpression(Box<[u8]>),
    IsExpression(Box<[u8]>),
}

/// The way out of a frame. Registers that are not listed keep their values.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Rule {
    pub cfa: Cfa,
    pub return_address: Saved,
    pub saved: Vec<(u16, Saved)>,
    /// The caller was interrupted by a signal, so its address is no return address.
    pub is_signal_return: bool,
}

/// What replaces unwind information that the machine code shows to be missing or wrong.
#[derive(Debug, PartialEq)]
pub(crate) enum Correction {
    /// The code is the kernel's or the linker's, and the ABI fixes its frame.
    Known(Rule),
    /// The unwind information does not hold at this instruction.
    Stale,
}

/// Why a rule gave no caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The word at this address is not available.
    Memory(u64),
    /// The rule needs a register that an earlier step could not restore.
    Register,
    /// The rule needs the length of SVE vectors.
    VectorLength,
    /// A DWARF expression is damaged or not supported.
    Expression,
}

/// The caller's registers, and the slot that held its return address, with the word in it.
pub(crate) struct Caller {
    pub registers: Registers,
    pub return_slot: Option<(u64, u64)>,
}

impl Rule {
    /// Whether the caller's frame can be anywhere, and need not lie above this one.
    pub fn may_change_stack(&self) -> bool {
        self.is_signal_return || matches!(self.cfa, Cfa::OnOtherStack(_))
    }

    pub fn place_of(&self, register: u16) -> Option<&Saved> {
        self.saved.iter().find(|(number, _)| *number == register).map(|(_, place)| place)
    }

    pub fn apply(
        &self,
        registers: &Registers,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<Caller, Fault> {
        let read = &mut |address| read(address).ok_or(Fault::Memory(address));
        let cfa = match self.cfa {
            Cfa::Register { number, offset } => {
                registers.fetch(number, read)?.wrapping_add_signed(offset)
            }
            Cfa::Stored { number, slot, offset } => {
                let slot = registers.fetch(number, read)?.wrapping_add_signed(slot);
                read(slot)?.wrapping_add_signed(offset)
            }
            Cfa::Expression(ref code) | Cfa::OnOtherStack(ref code) => {
                evaluate(code, None, registers, read)?
            }
        };
        let mut restore = |number: Option<u16>, saved: &Saved| {
            // `Fault::Memory` would make the missing word pass for the register's own slot.
            let mut compute = |code| match evaluate(code, Some(cfa), registers, read) {
                Err(Fault::Memory(_)) if number.is_some() => Err(Fault::Register),
                result => result,
            };
            let slot = match saved {
                Saved::Lost => return Err(Fault::Register),
                Saved::IsCfa(offset) => return Ok((cfa.wrapping_add_signed(*offset), None)),
                Saved::InRegister(other) => return Ok((registers.fetch(*other, read)?, None)),
                Saved::IsExpression(code) => return Ok((compute(code)?, None)),
                Saved::AtCfa(offset) => cfa.wrapping_add_signed(*offset),
                Saved::AtExpression(code) => compute(code)?,
            };
            // Compilers do not describe pops: a slot below the stack pointer is restored already.
            match number.filter(|_| slot < registers.sp()) {
                Some(number) => Ok((registers.get(number)?, None)),
                None => Ok((read(slot)?, Some(slot))),
            }
        };
        let (pc, slot) = restore(None, &self.return_address)?;
        let mut caller = Registers { pc, ..*registers };
        caller.set(SP, Ok(cfa));
        // The call has overwritten the caller's link register.
        LINK.inspect(|&link| caller.set(link, Err(Fault::Register)));
        for (number, saved) in &self.saved {
            caller.set(*number, restore(Some(*number), saved).map(|(value, _)| value));
        }
        Ok(Caller { registers: caller, return_slot: slot.map(|slot| (slot, pc)) })
    }
}

fn evaluate(
    code: &[u8],
    cfa: Option<u64>,
    registers: &Registers,
    read: &mut impl FnMut(u64) -> Result<u64, Fault>,
) -> Result<u64, Fault> {
    let encoding = gimli::Encoding { format: gimli::Format::Dwarf32, version: 4, address_size: 8 };
    let mut evaluation =
        gimli::Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| Fault::Expression)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let value = read(address)? & (u64::MAX >> (64 - 8 * u32::from(size)));
                evaluation.resume_with_memory(gimli::Value::Generic(value))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = registers.fetch(register.0, read)?;
                evaluation.resume_with_register(gimli::Value::Generic(value))
            }
            _ => return Err(Fault::Expression),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: gimli::Location::Address { address }, .. }] => Ok(*address),
        _ => Err(Fault::Expression),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registers::native::FP;

    fn registers(sp: u64, fp: u64) -> Registers {
        let mut general = [0; GENERAL_COUNT];
        (general[usize::from(SP)], general[usize::from(FP)]) = (sp, fp);
        Registers::new(0x400, &general)
    }

    fn rule(cfa: Cfa, saved: Vec<(u16, Saved)>) -> Rule {
        Rule { cfa, return_address: Saved::AtCfa(-8), saved, is_signal_return: false }
    }

    #[test]
    fn a_realigned_frame_is_left_through_its_expression() {
        // DW_OP_bregN -8; DW_OP_deref
        let rule = rule(Cfa::Expression([0x70 + FP as u8, 0x78, 0x06].into()), Vec::new());
        let mut read = |address| match address {
            0x1ff8 => Some(0x3000),
            0x2ff8 => Some(0xc0de),
            _ => None,
        };
        let caller = rule.apply(&registers(0x1000, 0x2000), &mut read).unwrap();
        assert_eq!((caller.registers.pc, caller.registers.sp()), (0xc0de, 0x3000));
        assert_eq!(caller.return_slot, Some((0x2ff8, 0xc0de)));
    }

    #[test]
    fn the_expression_of_a_plt_can_ask_where_the_thread_is() {
        // DW_OP_bregx PC 8
        let rule = rule(Cfa::Expression([0x92, PC as u8, 8].into()), Vec::new());
        let caller = rule.apply(&registers(0x100, 0), &mut |_| Some(5)).unwrap();
        assert_eq!(caller.registers.sp(), 0x408);
    }

    #[test]
    fn a_register_already_popped_keeps_its_value() {
        let rule = rule(Cfa::Register { number: SP, offset: 8 }, vec![(FP, Saved::AtCfa(-16))]);
        let caller = rule.apply(&registers(0x1000, 77), &mut |_| Some(5)).unwrap();
        assert_eq!(caller.registers.get(FP), Ok(77));
    }

    #[test]
    fn a_register_saved_out_of_reach_is_read_when_a_caller_needs_it() {
        let mut in_reach = |address| (address == 0x1008).then_some(0xc0de);
        let mut large = rule(Cfa::Register { number: SP, offset: 0x8000 }, vec![]);
        (large.return_address, large.saved) = (Saved::AtCfa(-0x7ff8), vec![(FP, Saved::AtCfa(-8))]);
        let caller = large.apply(&registers(0x1000, 77), &mut in_reach).unwrap().registers;
        let outer = rule(Cfa::Register { number: FP, offset: 16 }, Vec::new());
        assert_eq!(outer.apply(&caller, &mut in_reach).err(), Some(Fault::Memory(0x8ff8)));
        let mut live = |address| Some(if address == 0x8ff8 { 0xa000 } else { address });
        assert_eq!(outer.apply(&caller, &mut live).unwrap().registers.pc, 0xa008);
    }

    #[test]
    fn an_expression_that_loops_is_a_fault() {
        // DW_OP_skip -3
        let rule = rule(Cfa::Expression([0x2f, 0xfd, 0xff].into()), Vec::new());
        assert_eq!(rule.apply(&registers(0, 0), &mut |_| None).err(), Some(Fault::Expression));
    }
}
