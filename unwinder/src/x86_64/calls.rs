//! Where calls and jumps lead.

use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic};

use super::{Code, ReadCode, decode};

/// Larger functions are not searched for tail calls, and may then reach anything.
const LARGEST_SEARCHED_FUNCTION: u64 = 256 << 10;

/// The destination of a call or a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Direct(u64),
    /// Whatever the word at this address holds, as in the GOT.
    Slot(u64),
    /// Computed at run time.
    Unknown,
}

fn target_of(instruction: &Instruction) -> Target {
    match instruction.flow_control() {
        FlowControl::IndirectCall | FlowControl::IndirectBranch => {
            if instruction.is_ip_rel_memory_operand() {
                Target::Slot(instruction.ip_rel_memory_address())
            } else {
                Target::Unknown
            }
        }
        _ => Target::Direct(instruction.near_branch_target()),
    }
}

/// The call that would return to `return_address`, if the bytes before it are one.
pub(crate) fn call_before(return_address: u64, read: ReadCode) -> Option<Target> {
    // The longer, more telling encodings first: a direct call can end in bytes like `call *%rax`.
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

/// The GOT slot that the code at `address` jumps through, if it is a PLT stub.
pub(crate) fn stub_slot(mut address: u64, read: ReadCode) -> Option<u64> {
    let mut code = Code::new(read);
    // Stubs may start with `endbr64`, and mold's load an index.
    for _ in 0..3 {
        let instruction = code.instruction_at(address)?;
        match (instruction.mnemonic(), target_of(&instruction)) {
            (Mnemonic::Jmp, Target::Slot(slot)) => return Some(slot),
            (Mnemonic::Endbr64 | Mnemonic::Mov, _) => address = instruction.next_ip(),
            _ => return None,
        }
    }
    None
}

/// Where a function can go without leaving a frame: its tail calls and its cold parts.
pub(crate) fn jumps_out_of(function: Range<u64>, read: ReadCode) -> Vec<Target> {
    if function.end.saturating_sub(function.start) > LARGEST_SEARCHED_FUNCTION {
        return vec![Target::Unknown];
    }
    let (mut code, mut address, mut targets) = (Code::new(read), function.start, Vec::new());
    while address < function.end {
        let Some(instruction) = code.instruction_at(address) else {
            return vec![Target::Unknown];
        };
        address = instruction.next_ip();
        if let FlowControl::UnconditionalBranch
        | FlowControl::ConditionalBranch
        | FlowControl::IndirectBranch = instruction.flow_control()
        {
            targets.push(target_of(&instruction));
        }
    }
    targets.retain(|target| !matches!(target, Target::Direct(to) if function.contains(to)));
    targets.sort_unstable();
    targets.dedup();
    targets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::x86_64::loaded_at;

    #[test]
    fn each_form_of_call_is_recognised_from_its_end() {
        let before = |call: &[u8]| {
            let code = [&[0x90; 8], call, &[0x90; 8]].concat();
            call_before(0x108 + call.len() as u64, &loaded_at(0x100, &code))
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
        assert_eq!(jumps_out_of(0x100..0x104, &loaded_at(0x100, &code)), [Target::Direct(0x144)]);
    }
}
