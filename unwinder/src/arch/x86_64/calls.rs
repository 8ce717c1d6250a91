//! Where calls and jumps lead.

use std::ops::Range;

use iced_x86::{FlowControl, Mnemonic};

use super::decode::{decode, instruction_at, target_of};
use crate::arch::code::{Code, ReadCode};
use crate::arch::{InstructionSet, Target};

/// The mnemonic of a system call.
pub(crate) const SYSTEM_CALL: &str = "syscall";

#[derive(Debug)]
pub(crate) struct Instructions;

impl InstructionSet for Instructions {
    fn call_before(&self, return_address: u64, read: ReadCode) -> Option<Target> {
        // Instructions vary in length, so each length of a call is tried. The encodings that chance
        // is least likely to produce come first: a direct call can end like `call *%rax`.
        [5, 6, 2, 3, 4, 7].into_iter().find_map(|length| {
            let start = return_address.checked_sub(length as u64)?;
            let mut bytes = [0; 7];
            let count = read(start, &mut bytes[..length]);
            let call = decode(&bytes[..count], start)
                .filter(|call| call.mnemonic() == Mnemonic::Call && call.len() == length)?;
            match target_of(&call) {
                Target::Direct(address) if read(address, &mut [0]) == 0 => None,
                target => Some(target),
            }
        })
    }

    fn stub_target(&self, address: u64, read: ReadCode) -> Option<Target> {
        stub_slot(address, read).map(Target::Slot)
    }

    fn stub_slots_around(&self, address: u64, start: u64, read: ReadCode) -> Vec<u64> {
        let slot = |stub_size| stub_slot(address - (address - start) % stub_size, read);
        [8, 16].into_iter().filter_map(slot).collect()
    }

    fn jumps_in(&self, addresses: Range<u64>, read: ReadCode) -> Option<Vec<(u64, Target)>> {
        let (mut code, mut address, mut targets) = (Code::new(read), addresses.start, Vec::new());
        while address < addresses.end {
            let instruction = instruction_at(&mut code, address)?;
            address = instruction.next_ip();
            if let FlowControl::UnconditionalBranch
            | FlowControl::ConditionalBranch
            | FlowControl::IndirectBranch = instruction.flow_control()
            {
                targets.push((instruction.ip(), target_of(&instruction)));
            }
        }
        Some(targets)
    }
}

/// The GOT slot that the code at `address` jumps through, if it is a PLT stub.
fn stub_slot(mut address: u64, read: ReadCode) -> Option<u64> {
    let mut code = Code::new(read);
    // Stubs may start with `endbr64`, and mold's load an index.
    for _ in 0..3 {
        let instruction = instruction_at(&mut code, address)?;
        match (instruction.mnemonic(), target_of(&instruction)) {
            (Mnemonic::Jmp, Target::Slot(slot)) => return Some(slot),
            (Mnemonic::Endbr64 | Mnemonic::Mov, _) => address = instruction.next_ip(),
            _ => return None,
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::code::loaded_at;

    #[test]
    fn each_form_of_call_is_recognised_from_its_end() {
        let before = |call: &[u8]| {
            let code = [&[0x90; 8], call, &[0x90; 8]].concat();
            Instructions.call_before(0x108 + call.len() as u64, &loaded_at(0x100, &code))
        };
        assert_eq!(before(&[0xe8, 2, 0, 0, 0]), Some(Target::Direct(0x10f)));
        assert_eq!(before(&[0xff, 0x15, 0x10, 0, 0, 0]), Some(Target::Slot(0x11e)));
        assert_eq!(before(&[0xff, 0xd0]), Some(Target::Unknown));
        assert_eq!(before(&[0x41, 0xff, 0x54, 0x24, 0x08]), Some(Target::Unknown));
        assert_eq!(before(&[0xe8, 0, 0, 0, 0x40]), None, "it leads out of the code");
        assert_eq!(before(&[0x48, 0x89, 0xc3]), None);
    }

    #[test]
    fn a_stub_gives_its_slot() {
        let stub = [0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25, 0x05, 0x10, 0, 0];
        assert_eq!(stub_slot(0x100, &loaded_at(0x100, &stub)), Some(0x1110));
        assert_eq!(stub_slot(0x100, &loaded_at(0x100, &[0x55, 0xc3])), None);
    }

    #[test]
    fn only_jumps_that_leave_the_function_count() {
        // je +0; jmp +0x40
        let code = [0x74, 0x00, 0xeb, 0x40];
        let jumps = Instructions.jumps_out_of(0x100..0x104, &loaded_at(0x100, &code));
        assert_eq!(jumps, [Target::Direct(0x144)]);
    }
}
