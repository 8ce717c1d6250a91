//! Frames that unwind information leaves out or gets wrong. Each is recognised by its code.
//!
//! - The trampoline that a signal handler returns to is left through the registers that the kernel
//!   saved.
//! - A PLT stub has no unwind information, and returns through x30.
//! - glibc's lazy binding leaves the 16 bytes that the PLT pushed out of its unwind information.
//!   The second trampoline, used under `LD_PROFILE` or `LD_AUDIT`, does so too, and is not
//!   corrected.
//! - Before version 15, clang's information is out of step in prologues and epilogues. There it is
//!   dropped, and the machine code is followed instead.

use super::calls::LONGEST_STUB;
use super::decode::{Instruction, word_at};
use super::registers::{FP, LR, SP};
use crate::ElfFile;
use crate::arch::code::{Code, ReadCode};
use crate::cfi::Row;
use crate::rule::{Cfa, Correction, Rule, Saved};

/// `mov x8, #139` and `svc #0`: the call of `rt_sigreturn` that a signal handler returns to.
const SIGNAL_RETURN: [Option<u32>; 2] = [Some(0xd280_1168), Some(0xd400_0001)];
/// From the stack pointer there to x0: a `siginfo_t`, the head of a `ucontext_t`, a fault address.
const SIGNAL_REGISTERS: i64 = 128 + 176 + 8;
/// `stp x16, x30, [sp, #-16]!`, with which the PLT's head prepares for the loader.
const LAZY_BINDING_PUSH: u32 = 0xa9bf_7bf0;
/// `nop` or `bti c`, then `stp x8, x9, [sp, #-208]!`: how glibc's resolver begins.
const RESOLVER_STARTS: [[Option<u32>; 2]; 2] =
    [[Some(0xd503_201f), Some(0xa9b3_27e8)], [Some(0xd503_245f), Some(0xa9b3_27e8)]];
/// No prologue or epilogue is longer, in instructions.
const LONGEST_PROLOGUE: u64 = 32;

/// The correction, if any, to the `row` at `address`, or to the lack of one.
pub(crate) fn correction(elf: &ElfFile, address: u64, row: Option<&Row>) -> Option<Correction> {
    let is_stub = row.is_none() && elf.stub_section(address).is_some();
    correct(address, row, is_stub, &|address, buffer| elf.read_code(address, buffer))
}

fn correct(address: u64, row: Option<&Row>, is_stub: bool, read: ReadCode) -> Option<Correction> {
    let mut code = Code::new(read);
    // This fills the cache for all the reads below.
    code.bytes_at(address.saturating_sub(4 * LONGEST_PROLOGUE), 1);
    // A caller's address is the last byte of its call, so only an interrupted one is aligned.
    let (is_interrupted, next) = (address.is_multiple_of(4), address.checked_next_multiple_of(4)?);
    let mut is_signal_return =
        |start: u64| [0, 4].map(|at| word_at(&mut code, start.wrapping_add(at))) == SIGNAL_RETURN;
    if is_signal_return(next) || is_interrupted && is_signal_return(next.wrapping_sub(4)) {
        return Some(Correction::Known(signal_rule()));
    }
    let before = |count| (1..=count).map_while(move |back| next.checked_sub(4 * back));
    if is_stub {
        let mut words = before(LONGEST_STUB - 2).map(|at| word_at(&mut code, at));
        let pushed = if words.any(|word| word == Some(LAZY_BINDING_PUSH)) { 16 } else { 0 };
        return Some(Correction::Known(frame_rule(pushed, Saved::InRegister(LR), Vec::new())));
    }
    if let Some(rule) = row.and_then(|row| resolver_rule(address, &row.rule, &mut code)) {
        return Some(Correction::Known(rule));
    }
    // Before version 15, LLVM describes a prologue only at its end, and an epilogue not at all. A
    // row cannot hold on both sides of a change to the register that it measures from.
    let row = row.filter(|row| is_interrupted && row.rule.return_address != Saved::Lost)?;
    let Cfa::Register { number, .. } = row.rule.cfa else { return None };
    let in_row = before(LONGEST_PROLOGUE).take_while(|&at| at >= row.start);
    let instructions = in_row.map_while(|at| Instruction::at(&mut code, at));
    let mut just_run = instructions.take_while(|instruction| !instruction.changes_flow());
    just_run.any(|instruction| instruction.writes(number)).then_some(Correction::Stale)
}

/// The rows of glibc's resolver leave out what the PLT's head has pushed. They show it by a return
/// address above the frame, where no call puts one.
fn resolver_rule(address: u64, described: &Rule, code: &mut Code) -> Option<Rule> {
    let Cfa::Register { number: SP, offset } = described.cfa else { return None };
    let saves_only_arguments = described.saved.iter().all(|&(number, _)| number <= 9);
    let mut is_first =
        || RESOLVER_STARTS.contains(&[0, 4].map(|at| word_at(code, address.wrapping_add(at))));
    let (frame_size, return_address) = match (&described.return_address, offset) {
        _ if described.is_signal_return || !saves_only_arguments => return None,
        (Saved::AtCfa(8), -16) => (0, Saved::InRegister(LR)),
        (Saved::AtCfa(8), 0..) => (offset.checked_add(16)?, Saved::AtCfa(-8)),
        (Saved::InRegister(LR), 0) if is_first() => (16, Saved::InRegister(LR)),
        _ => return None,
    };
    Some(frame_rule(frame_size, return_address, Vec::new()))
}

fn frame_rule(frame_size: i64, return_address: Saved, saved: Vec<(u16, Saved)>) -> Rule {
    let cfa = Cfa::Register { number: SP, offset: frame_size };
    Rule { cfa, return_address, saved, is_signal_return: false }
}

/// The kernel has saved x0 to x30, the stack pointer and the program counter, in this order.
fn signal_rule() -> Rule {
    let slot = |index| Saved::AtCfa(SIGNAL_REGISTERS + 8 * i64::from(index));
    let saved = (0..=SP).map(|number| (number, slot(number))).collect();
    Rule { is_signal_return: true, ..frame_rule(0, slot(SP + 1), saved) }
}

/// The possible rules for an unknown frame whose return address is in `slot`, or else still in x30.
/// Neither tells where the frame ends, so there is one for each likely size.
pub(crate) fn guesses(
    slot: Option<u64>,
    sp: u64,
    fp: Option<u64>,
    read: impl Fn(u64) -> Option<u64>,
) -> Vec<Rule> {
    const ARGUMENT_BYTES: u64 = 128;
    const SMALL_FRAME_BYTES: u64 = 512;
    let record = slot.map(|slot| slot.wrapping_sub(8));
    let least = slot.map_or(sp, |slot| slot.wrapping_add(16) & !15);
    // A caller that keeps a frame pointer mostly has only outgoing arguments below it.
    let callers_fp = record.map_or(fp, read).unwrap_or(0);
    let by_pointer = (0..=ARGUMENT_BYTES).step_by(16).map(|below| callers_fp.wrapping_sub(below));
    let by_trial = (0..=SMALL_FRAME_BYTES).step_by(16).map(|size| least.wrapping_add(size));
    let rule = |end: u64| {
        let at = |slot: u64| Saved::AtCfa(slot.wrapping_sub(end) as i64);
        let saved = record.map(|record| (FP, at(record))).into_iter().collect();
        frame_rule(end.wrapping_sub(sp) as i64, slot.map_or(Saved::InRegister(LR), at), saved)
    };
    by_pointer.chain(by_trial).filter(|&end| end >= least).map(rule).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::arch::code::assembled;

    #[test]
    fn the_signal_trampoline_is_known_from_its_code() {
        let code = assembled(0x100, &[0xd503_201f, 0xd280_1168, 0xd400_0001, 0xd503_201f]);
        let known = (0x100..0x110).filter(|&at| correct(at, None, false, &code).is_some());
        assert_eq!(known.collect::<Vec<_>>(), [0x101, 0x102, 0x103, 0x104, 0x108]);
    }

    #[test]
    fn only_the_head_of_the_plt_has_a_frame() {
        let stub = [
            0x9000_0110, // adrp x16, 0x20000
            0xf940_0611, // ldr x17, [x16, #8]
            0x9100_2210, // add x16, x16, #8
            0xd61f_0220, // br x17
        ];
        let nop = 0xd503_201f;
        let plt = assembled(0, &[&[LAZY_BINDING_PUSH], &stub[..], &[nop; 3], &stub].concat());
        for (index, size) in [(0, 0), (1, 16), (4, 16), (8, 0), (11, 0)] {
            let expected = Correction::Known(frame_rule(size, Saved::InRegister(LR), Vec::new()));
            assert_eq!(correct(4 * index, None, true, &plt), Some(expected), "{index}");
        }
    }

    #[test]
    fn the_resolver_owns_what_the_plt_has_pushed() {
        let resolver = [
            0xd503_245f, // bti c
            0xa9b3_27e8, // stp x8, x9, [sp, #-208]!
            0xa8cd_27e8, // ldp x8, x9, [sp], #208
            0xa8c1_7bf1, // ldp x17, x30, [sp], #16
            0xd61f_0200, // br x16
        ];
        let in_link = |size| frame_rule(size, Saved::InRegister(LR), Vec::new());
        let stored = |size, slot| frame_rule(size, Saved::AtCfa(slot), Vec::new());
        for (start, described, truth) in [
            (0, in_link(0), Some(in_link(16))),
            (4, stored(0, 8), Some(stored(16, -8))),
            (8, stored(208, 8), Some(stored(224, -8))),
            (12, stored(0, 8), Some(stored(16, -8))),
            (16, stored(-16, 8), Some(in_link(0))),
            // Rows that are right, or of other code, stay as they are.
            (8, stored(224, -8), None),
            (16, in_link(0), None),
            (8, frame_rule(16, Saved::AtCfa(8), vec![(FP, Saved::AtCfa(0))]), None),
        ] {
            let row = Row { start, rule: described };
            let found = correct(start, Some(&row), false, &assembled(0, &resolver));
            assert_eq!(found, truth.map(Correction::Known), "{start}");
        }
    }

    #[test]
    fn a_row_is_stale_once_its_register_has_changed() {
        let function = [
            0xd100_c3ff, // sub sp, sp, #48
            0xa902_7bfd, // stp x29, x30, [sp, #32]
            0x9100_83fd, // add x29, sp, #32
            0xb400_0080, // cbz x0, .+16
            0xa942_7bfd, // ldp x29, x30, [sp, #32]
            0x9100_c3ff, // add sp, sp, #48
            0xd65f_03c0, // ret
            0x9400_0040, // bl .+0x100
        ];
        let is_stale = |index: &u64| {
            let (start, number) = if *index < 3 { (0, SP) } else { (12, FP) };
            let cfa = Cfa::Register { number, offset: 0 };
            let rule = Rule { cfa, ..frame_rule(0, Saved::InRegister(LR), Vec::new()) };
            let row = Row { start, rule };
            correct(4 * index, Some(&row), false, &assembled(0, &function)).is_some()
        };
        assert_eq!((0..8).filter(is_stale).collect::<Vec<_>>(), [1, 2, 5, 6]);
    }
}
