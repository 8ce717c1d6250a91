//! Where calls and jumps lead.

use std::ops::Range;

use super::decode::{Instruction, Transfer};
use crate::arch::code::{Code, ReadCode};
use crate::arch::{InstructionSet, Target};

/// The mnemonic of a system call.
pub(crate) const SYSTEM_CALL: &str = "svc";
/// Instructions in a PLT stub that has both `bti` and `autia1716`.
pub(super) const LONGEST_STUB: u64 = 6;

#[derive(Debug)]
pub(crate) struct Instructions;

impl InstructionSet for Instructions {
    fn call_before(&self, return_address: u64, read: ReadCode) -> Option<Target> {
        let only_the_call = |address, buffer: &mut [u8]| read(address, &mut buffer[..4]);
        match Instruction::at(&mut Code::new(&only_the_call), return_address.checked_sub(4)?)? {
            Instruction::Call(Some(to)) => (read(to, &mut [0]) > 0).then_some(Target::Direct(to)),
            Instruction::Call(None) => Some(Target::Unknown),
            _ => None,
        }
    }

    /// Runs the stub, tracking only x16 and x17: the ABI leaves those to the linker, so its stubs
    /// use no others.
    fn stub_target(&self, start: u64, read: ReadCode) -> Option<Target> {
        let (mut code, mut held) = (Code::new(read), [Target::Unknown; 2]);
        let index = |register: u16| matches!(register, 16 | 17).then(|| usize::from(register - 16));
        for address in (start..u64::MAX).step_by(4).take(LONGEST_STUB as usize) {
            let number = |register| match held[index(register)?] {
                Target::Direct(number) => Some(number),
                _ => None,
            };
            let (to, value) = match Instruction::at(&mut code, address)? {
                Instruction::Other => continue,
                Instruction::JumpTo(register) => {
                    return Some(held[index(register)?]).filter(|&to| to != Target::Unknown);
                }
                Instruction::Add { to, from, amount } => {
                    (to, Target::Direct(from.map_or(Some(0), number)?.wrapping_add_signed(amount)))
                }
                Instruction::AddRegister { to, from, other, subtracts: false } => {
                    (to, Target::Direct(number(from)?.wrapping_add(number(other)?)))
                }
                Instruction::LoadLiteral { to, address } => {
                    let bytes = code.bytes_at(address, 8).first_chunk()?;
                    (to, Target::Direct(u64::from_le_bytes(*bytes)))
                }
                Instruction::Transfer(Transfer {
                    is_load: true,
                    registers: [Some(to), None],
                    base,
                    offset,
                    ..
                }) => (to, Target::Slot(number(base)?.wrapping_add_signed(offset))),
                _ => return None,
            };
            held[index(to)?] = value;
        }
        None
    }

    /// Stubs are of 16 or 24 bytes, and only one that is decoded from its start leads anywhere.
    fn stub_slots_around(&self, address: u64, start: u64, read: ReadCode) -> Vec<u64> {
        let starts = (start..=address & !3).rev().step_by(4).take(LONGEST_STUB as usize);
        match starts.into_iter().find_map(|start| self.stub_target(start, read)) {
            Some(Target::Slot(slot)) => vec![slot],
            _ => Vec::new(),
        }
    }

    fn jumps_in(&self, addresses: Range<u64>, read: ReadCode) -> Option<Vec<(u64, Target)>> {
        let (mut code, mut targets) = (Code::new(read), Vec::new());
        for address in addresses.step_by(4) {
            match Instruction::at(&mut code, address)? {
                Instruction::Jump(to) | Instruction::ConditionalJump(to) => {
                    targets.push((address, Target::Direct(to)));
                }
                Instruction::JumpTo(_) => targets.push((address, Target::Unknown)),
                _ => {}
            }
        }
        Some(targets)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::code::assembled;

    #[test]
    fn each_form_of_call_is_recognised_from_its_end() {
        let before = |call| Instructions.call_before(0x104, &assembled(0x100, &[call, 0, 0]));
        assert_eq!(before(0x9400_0002), Some(Target::Direct(0x108)), "bl");
        assert_eq!(before(0xd63f_0060), Some(Target::Unknown), "blr");
        assert_eq!(before(0xd73f_0864), Some(Target::Unknown), "blraa");
        assert_eq!(before(0x9400_1000), None, "it leads out of the code");
        assert_eq!(before(0x1400_0002), None, "b");
        let misaligned = Instructions.call_before(0x105, &assembled(0x101, &[0xd63f_0060]));
        assert_eq!(misaligned, None);
    }

    #[test]
    fn every_instruction_of_a_guarded_stub_gives_its_slot() {
        let stub = |load| {
            [
                0xd503_245f, // bti c
                0x9000_0110, // adrp x16, 0x20000
                load,
                0x9100_2210, // add x16, x16, #8
                0xd503_219f, // autia1716
                0xd61f_0220, // br x17
            ]
        };
        // ldr x17, [x16, #8] and ldr x17, [x16, #16]
        let plt = assembled(0x100, &[stub(0xf940_0611), stub(0xf940_0a11)].concat());
        for (addresses, slot) in [(0x100..0x118, 0x2_0008), (0x118..0x130, 0x2_0010)] {
            for address in addresses {
                assert_eq!(Instructions.stub_slots_around(address, 0x100, &plt), [slot]);
            }
        }
    }

    #[test]
    fn a_veneer_gives_its_far_target() {
        let target = |words: &[u32]| Instructions.stub_target(0x100, &assembled(0x100, words));
        let by_page = [
            0x9008_0010, // adrp x16, 0x10000000
            0x9101_0210, // add x16, x16, #0x40
            0xd61f_0200, // br x16
        ];
        assert_eq!(target(&by_page), Some(Target::Direct(0x1000_0040)));
        let by_distance = [
            0x5800_0090, // ldr x16, .+16
            0x1000_0011, // adr x17, .
            0x8b11_0210, // add x16, x16, x17
            0xd61f_0200, // br x16
            0,
            2,
        ];
        assert_eq!(target(&by_distance), Some(Target::Direct(0x2_0000_0104)));
        assert_eq!(target(&[0xaa01_03f0, 0xd61f_0200]), None, "mov x16, x1; br x16");
    }

    #[test]
    fn only_jumps_that_leave_the_function_count() {
        let code = [
            0xb400_0040, // cbz x0, .+8
            0x9400_0020, // bl .+0x80
            0x1400_0010, // b .+0x40
        ];
        let jumps = Instructions.jumps_out_of(0x100..0x10c, &assembled(0x100, &code));
        assert_eq!(jumps, [Target::Direct(0x148)]);
    }
}
