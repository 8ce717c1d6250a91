//! How to get from one frame to its caller's, and applying that to registers.

use gimli::{EndianSlice, EvaluationResult, LittleEndian};

use crate::x86_64::{PC, REGISTER_COUNT, SP};

/// Real expressions take a dozen operations. A damaged one could loop.
const EXPRESSION_STEPS: u32 = 256;

/// A frame's registers by DWARF number, of which only some are known.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Registers {
    values: [u64; REGISTER_COUNT],
    known: u32,
}

impl Registers {
    pub fn new(pc: u64, general: &[u64; REGISTER_COUNT - 1]) -> Self {
        let mut values = [pc; REGISTER_COUNT];
        values[..general.len()].copy_from_slice(general);
        Self { values, known: u32::MAX }
    }

    pub fn pc(&self) -> u64 {
        self.values[usize::from(PC)]
    }

    pub fn sp(&self) -> u64 {
        self.values[usize::from(SP)]
    }

    pub fn get(&self, number: u16) -> Option<u64> {
        self.values.get(usize::from(number)).copied().filter(|_| self.known & (1 << number) != 0)
    }

    fn set(&mut self, number: u16, value: Option<u64>) {
        self.values[usize::from(number)] = value.unwrap_or(0);
        self.known = self.known & !(1 << number) | u32::from(value.is_some()) << number;
    }
}

/// Where the canonical frame address is: the caller's stack pointer before the call.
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
    /// The frame above was interrupted: its address is an instruction, not a return address.
    pub is_signal_return: bool,
}

/// Why a rule gave no caller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    /// The word at this address is not available.
    Memory(u64),
    /// It needs a register that an earlier step could not restore.
    Register,
    Expression,
}

/// The caller's registers, and where its return address was found.
pub(crate) struct Caller {
    pub registers: Registers,
    pub return_slot: Option<u64>,
}

impl Rule {
    pub fn apply(
        &self,
        registers: &Registers,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<Caller, Fault> {
        let mut read = |address| read(address).ok_or(Fault::Memory(address));
        let register = |number| registers.get(number).ok_or(Fault::Register);
        let cfa = match self.cfa {
            Cfa::Register { number, offset } => register(number)?.wrapping_add_signed(offset),
            Cfa::Stored { number, slot, offset } => {
                read(register(number)?.wrapping_add_signed(slot))?.wrapping_add_signed(offset)
            }
            Cfa::Expression(ref code) => evaluate(code, None, registers, &mut read)?,
        };
        let mut restore = |number, saved: &Saved| {
            let slot = match saved {
                Saved::Lost => return Err(Fault::Register),
                Saved::IsCfa(offset) => return Ok((cfa.wrapping_add_signed(*offset), None)),
                Saved::InRegister(other) => return Ok((register(*other)?, None)),
                Saved::IsExpression(code) => {
                    return Ok((evaluate(code, Some(cfa), registers, &mut read)?, None));
                }
                Saved::AtCfa(offset) => cfa.wrapping_add_signed(*offset),
                Saved::AtExpression(code) => evaluate(code, Some(cfa), registers, &mut read)?,
            };
            // Compilers do not describe pops: a slot below the stack pointer is restored already.
            if number != PC && slot < registers.sp() {
                return Ok((register(number)?, None));
            }
            Ok((read(slot)?, Some(slot)))
        };
        let (return_address, return_slot) = restore(PC, &self.return_address)?;
        let mut caller = *registers;
        caller.set(SP, Some(cfa));
        for (number, saved) in &self.saved {
            caller.set(*number, restore(*number, saved).ok().map(|(value, _)| value));
        }
        caller.set(PC, Some(return_address));
        Ok(Caller { registers: caller, return_slot })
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
                let value = registers.get(register.0).ok_or(Fault::Register)?;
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
    use crate::x86_64::FP;

    fn registers(sp: u64, fp: u64) -> Registers {
        let mut general = [0; 16];
        (general[usize::from(SP)], general[usize::from(FP)]) = (sp, fp);
        Registers::new(0x400, &general)
    }

    fn rule(cfa: Cfa, saved: Vec<(u16, Saved)>) -> Rule {
        Rule { cfa, return_address: Saved::AtCfa(-8), saved, is_signal_return: false }
    }

    #[test]
    fn a_realigned_frame_is_left_through_its_expression() {
        // DW_OP_breg6 -8; DW_OP_deref
        let rule = rule(Cfa::Expression([0x76, 0x78, 0x06].into()), Vec::new());
        let mut read = |address| match address {
            0x1ff8 => Some(0x3000),
            0x2ff8 => Some(0xc0de),
            _ => None,
        };
        let caller = rule.apply(&registers(0x1000, 0x2000), &mut read).unwrap();
        assert_eq!((caller.registers.pc(), caller.registers.sp()), (0xc0de, 0x3000));
        assert_eq!(caller.return_slot, Some(0x2ff8));
    }

    #[test]
    fn a_register_already_popped_keeps_its_value() {
        let rule = rule(Cfa::Register { number: SP, offset: 8 }, vec![(FP, Saved::AtCfa(-16))]);
        let caller = rule.apply(&registers(0x1000, 77), &mut |_| Some(5)).unwrap();
        assert_eq!(caller.registers.get(FP), Some(77));
    }

    #[test]
    fn an_expression_that_loops_is_a_fault() {
        // DW_OP_skip -3
        let rule = rule(Cfa::Expression([0x2f, 0xfd, 0xff].into()), Vec::new());
        assert_eq!(rule.apply(&registers(0, 0), &mut |_| None).err(), Some(Fault::Expression));
    }
}
