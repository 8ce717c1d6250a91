//! The stack of a thread that is inside the kernel. No sample comes from there, but the stack holds
//! still, so it can be read from outside. Few registers are known, and every frame is checked.

use super::call_check::Call;
use super::careful::{Position, Progress, Stop, Walker};
use super::memory::LiveStack;
use super::{Break, Ending, LiveMemory, Process, Trust, Unwinder};
use crate::Frame;
use crate::arch::native::{self, FP, LINK};
use crate::rule::Registers;

/// How far a search reaches from the stack pointer that it starts at.
const REACH: u64 = 16 << 10;
const BLOCK: u64 = 4 << 10;
/// Walks that one search may try.
const ATTEMPTS: usize = 96;

impl Unwinder {
    /// Replaces `frames` with the stack of a thread that sleeps at `pc`, innermost first.
    pub fn walk_asleep(
        &self,
        process: Process,
        [sp, pc]: [u64; 2],
        frames: &mut Vec<Frame>,
    ) -> Ending {
        frames.clear();
        let Some(memory) = process.memory else { return Ending::Broken(Break::LiveReadForbidden) };
        let start = Position { registers: Registers::only(pc, sp), interrupted: true };
        Walker { unwinder: self, process }.without_frame_pointer(start, memory, frames)
    }

    /// Likewise for a thread that runs in a system call, whose stack pointer was lately `near` and
    /// is not known now. Of the return addresses there, the deepest that leads to the root is the
    /// present one: a call overwrites that of the call before. Returns whether there is one.
    pub fn walk_in_system_call(
        &self,
        process: Process,
        near: u64,
        frames: &mut Vec<Frame>,
    ) -> bool {
        let (walker, Some(memory)) = (Walker { unwinder: self, process }, process.memory) else {
            return false;
        };
        let lowest = near.saturating_sub(REACH) & !(BLOCK - 1);
        let found = code_addresses(walker, memory, lowest, 2 * REACH);
        let calls = found.filter(|&(_, word)| walker.call_before(word).is_some());
        let starts = calls.flat_map(|(slot, word)| {
            let unknown = Registers::only(0, lowest);
            let rules = native::guesses(Some(slot), lowest, None, |at| memory.word(at));
            rules.into_iter().filter_map(move |rule| {
                let caller = rule.apply(&unknown, &mut |at| memory.word(at)).ok()?;
                let mut registers = caller.registers;
                registers.pc = word;
                Some(Position { registers, interrupted: false })
            })
        });
        starts.take(ATTEMPTS).any(|start| {
            frames.clear();
            let callee = walker.callee_before(start.registers.pc);
            frames.extend(callee.and_then(|at| Some(self.frame(process.space.find(at)?, at))));
            walker.without_frame_pointer(start, memory, frames) == Ending::Whole(Trust::Recovered)
        })
    }
}

/// The slots in a stretch of stack whose words point into code, with those words.
fn code_addresses<'a>(
    walker: Walker<'a>,
    memory: &'a dyn LiveMemory,
    start: u64,
    length: u64,
) -> impl Iterator<Item = (u64, u64)> + 'a {
    (start..start.saturating_add(length)).step_by(BLOCK as usize).flat_map(move |block| {
        let mut bytes = [0; BLOCK as usize];
        let count = memory.read(block, &mut bytes);
        let words = bytes[..count].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
        let words = (block..).step_by(8).zip(words.map(|word| walker.unsigned(word)));
        words.filter(|&(_, word)| walker.process.space.holds(word)).collect::<Vec<_>>()
    })
}

impl Walker<'_> {
    /// Where a frame needs a frame pointer that no callee has saved, that is found from the return
    /// address that lies beside its saved one.
    fn without_frame_pointer(
        &self,
        start: Position,
        memory: &dyn LiveMemory,
        frames: &mut Vec<Frame>,
    ) -> Ending {
        let mut stack = LiveStack::new(memory);
        let mut progress = Progress::new(start, frames, true);
        let stuck = match self.run(&mut progress, &mut |at| stack.word(at)) {
            Stop::Root => return Ending::Whole(Trust::Recovered),
            Stop::Broken(Break::BadUnwindInfo) => progress.position,
            Stop::Broken(reason) => return Ending::Broken(reason),
            Stop::Missing(_) | Stop::NeedsVectorLength => return Ending::Broken(Break::StackGone),
        };
        let is_leaf = LINK.is_some() && stuck.interrupted;
        if stuck.registers.get(FP).is_ok() || is_leaf {
            return Ending::Broken(Break::BadUnwindInfo);
        }
        let (known, mut possible) = (frames.len() - 1, Vec::new());
        let words = code_addresses(*self, memory, stuck.registers.sp(), REACH);
        let calls = words.map(|(slot, word)| (slot, self.check_call(stuck.address(), word)));
        for (slot, call) in calls.filter(|(_, call)| *call != Call::Impossible).take(ATTEMPTS) {
            let (mut guess, mut outer) = (stuck, Vec::new());
            guess.registers.set(FP, Ok(slot.wrapping_sub(8)));
            let stop =
                self.run(&mut Progress::new(guess, &mut outer, true), &mut |at| stack.word(at));
            if matches!(stop, Stop::Root) {
                possible.push(outer);
                if call == Call::Shown {
                    possible.drain(..possible.len() - 1);
                    break;
                }
            }
        }
        let Some(outer) = possible.first() else { return Ending::Broken(Break::BadUnwindInfo) };
        frames.truncate(known);
        frames.extend(outer);
        if possible.len() == 1 {
            return Ending::Whole(Trust::Recovered);
        }
        frames.insert(known + 1, Frame::UNCERTAIN_CALLER);
        Ending::Whole(Trust::Uncertain)
    }
}
