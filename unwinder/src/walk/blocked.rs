//! The stack of a thread that is inside the kernel: asleep, or running in a system call.
//!
//! Without privilege such a thread gives no samples, but its user stack does not change, so it can
//! be read from outside. Few registers are known, so every frame has to pass the call check.
//!
//! For a sleeping thread, the kernel tells the stack pointer and the program counter, and the slow
//! path starts from those. If a frame needs a frame pointer that no callee has saved, the stack is
//! searched for that frame's return address, since the frame pointer points just below it.
//!
//! For a running thread, not even the stack pointer is known. The stack around a recent one holds
//! the live return addresses among many stale ones. They are visited from the root inwards, and one
//! is kept if a step from its frame arrives at one that was kept before. The innermost of these
//! belongs to the present call, since each call overwrites the return address of the call before.

use super::budget::{Obstacle, Searches};
use super::memory::{BLOCK, CachedMemory, LiveMemory, LiveStack};
use super::outcome::{Break, Call, Ending, Trust};
use super::process::Process;
use super::slow_path::{Cursor, Progress, Stop};
use super::unwinder::{Unwinder, Walker};
use crate::arch::native::{self, FP, LINK};
use crate::rule::Registers;
use crate::{Frame, ImageId, StackFrame};

/// How many bytes a search reaches from the stack pointer that it starts at.
const REACH: u64 = 16 << 10;

/// A stack with no more frames than this shows only libc starting the thread.
const START_UP_FRAMES: usize = 3;
/// A search for a frame pointer walks on from at most this many return addresses.
const ATTEMPTS: usize = 48;

impl Unwinder {
    /// Replaces `frames` with the stack of a thread that sleeps at `pc`, innermost first.
    /// `None` if that cannot be finished now.
    pub fn walk_asleep(
        &self,
        process: Process,
        sp: u64,
        pc: u64,
        frames: &mut Vec<StackFrame>,
    ) -> Option<Ending> {
        frames.clear();
        let Some(memory) = process.memory else {
            return Some(Ending::Broken(Break::LiveReadForbidden));
        };
        let walker = Walker { unwinder: self, process };
        let start = Cursor::new(Registers::only(pc, sp), true);
        self.budget.run(Searches::Free, || walker.without_frame_pointer(start, memory, frames)).ok()
    }

    /// Replaces `frames` with the stack of a thread that runs in a system call, and whose stack
    /// pointer was lately `near`. Returns whether a stack was found.
    ///
    /// The thread may in fact be between system calls, and then the innermost return address is
    /// left over from any call. So the callee has to make system calls or be in one of the
    /// `mpi_images`. Where a pointer hides the callee, the caller has to be in one of those. It must
    /// not be called by a function that reads the time, which needs no kernel.
    pub fn walk_in_system_call(
        &self,
        process: Process,
        near: u64,
        mpi_images: &[ImageId],
        frames: &mut Vec<StackFrame>,
    ) -> bool {
        self.budget.run(Searches::Free, || self.find_system_call(process, near, mpi_images, frames))
            == Ok(true)
    }

    fn find_system_call(
        &self,
        process: Process,
        near: u64,
        mpi_images: &[ImageId],
        frames: &mut Vec<StackFrame>,
    ) -> bool {
        let Some(memory) = process.memory else { return false };
        let lowest = near.saturating_sub(REACH);
        let copy = CachedMemory::new(memory);
        let walker = Walker { unwinder: self, process: Process { memory: Some(&copy), ..process } };
        let found: Vec<_> = code_addresses(walker, &copy, lowest, 2 * REACH).collect();
        let mut live = Vec::<LiveCall>::new();
        for &(slot, word) in
            found.iter().rev().filter(|(_, word)| walker.call_before(*word).is_some())
        {
            let caller = walker.caller_among(&live, slot, word, lowest, &copy);
            live.extend(caller.map(|caller| LiveCall { slot, word, caller }));
        }
        let frame = |address| self.frame_at(process.space, address);
        let is_clock = |at: &Frame| {
            self.image(at.image).is_some_and(|image| {
                image.is_clock(at.address.0, &self.indexer, &self.budget).unwrap_or_else(|| {
                    self.budget.postpone(Obstacle::Index(at.image));
                    true
                })
            })
        };
        let is_mpis = |at: Frame| mpi_images.contains(&at.image);
        let enters_kernel = |&(call, callee): &(&LiveCall, Option<Frame>)| match callee {
            Some(at) => {
                is_mpis(at)
                    || self.image(at.image).is_some_and(|own| own.enters_kernel(at.address.0))
            }
            None => frame(call.word - 1).is_some_and(is_mpis),
        };
        let calls: Vec<_> = live
            .iter()
            .map(|call| (call, walker.callee_before(call.word).and_then(frame)))
            .take_while(|(_, callee)| !callee.as_ref().is_some_and(is_clock))
            .collect();
        frames.clear();
        if let Some((call, callee)) = calls.into_iter().rfind(enters_kernel) {
            let chain =
                std::iter::successors(Some(call), |call| call.caller.map(|index| &live[index]));
            let caller = |call: &LiveCall| {
                Some(StackFrame { code: frame(call.word - 1)?, sp: call.slot + 8 })
            };
            frames.extend(callee.map(|code| StackFrame { code, sp: call.slot }));
            frames.extend(chain.filter_map(caller));
        }
        frames.len() > START_UP_FRAMES
    }
}

/// A return address that leads to the root.
struct LiveCall {
    slot: u64,
    word: u64,
    /// The caller's index among the live calls. The root has none.
    caller: Option<usize>,
}

/// The slots in a stretch of stack whose words point into code, with those words.
fn code_addresses<'a>(
    walker: Walker<'a>,
    memory: &'a dyn LiveMemory,
    start: u64,
    length: u64,
) -> impl Iterator<Item = (u64, u64)> + 'a {
    (start / BLOCK * BLOCK..start.saturating_add(length)).step_by(BLOCK as usize).flat_map(
        move |block| {
            let mut bytes = [0; BLOCK as usize];
            let count = memory.read(block, &mut bytes);
            let words = bytes[..count].as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
            let words = (block..).step_by(8).zip(words.map(|word| walker.without_signature(word)));
            words
                .filter(|&(slot, word)| slot >= start && walker.process.space.holds(word))
                .collect::<Vec<_>>()
        },
    )
}

impl Walker<'_> {
    /// The index of the `live` call that made the frame which `word`, found in `slot`, returns to.
    /// `Some(None)` if that frame is the root.
    fn caller_among(
        &self,
        live: &[LiveCall],
        slot: u64,
        word: u64,
        lowest: u64,
        memory: &dyn LiveMemory,
    ) -> Option<Option<usize>> {
        let mut read = |at| memory.word(at);
        let mut frames = Vec::new();
        let rules = native::guesses(Some(slot), lowest, None, read);
        rules.iter().find_map(|rule| {
            let mut registers = rule.apply(&Registers::only(0, lowest), &mut read).ok()?.registers;
            registers.pc = word;
            let mut step = |registers| {
                let mut progress = Progress::new(Cursor::new(registers, false), &mut frames, false);
                self.step(&mut progress, &mut read).map(|()| progress.return_slot)
            };
            let (found, required) = match step(registers) {
                Err(Stop::Root) => return live.is_empty().then_some(None),
                Ok(found) => (found?, Call::Possible),
                // The frame may need its frame pointer. If the frame is live, that points just
                // below the return slot of the latest live call.
                Err(_) => {
                    let pointer = live.last()?.slot - 8;
                    registers.set(FP, Ok(pointer));
                    let found = step(registers).ok()??;
                    // A program's own frames get the benefit of the doubt, since `main` is called
                    // indirectly, over the remains of the loader's frames.
                    let elf = self
                        .process
                        .space
                        .find(word - 1)
                        .and_then(|at| self.unwinder.elf(at.image));
                    let is_likely = memory.word(slot - 8) == Some(pointer) || elf?.is_program();
                    (found, if is_likely { Call::Possible } else { Call::Proven })
                }
            };
            let index = live.iter().rposition(|call| call.slot == found)?;
            (self.check_call(word - 1, live[index].word) >= required).then_some(Some(index))
        })
    }

    /// Walks from `start`, whose frame pointer is unknown. If a frame needs it, each plausible
    /// return address on the stack gives a value to try.
    fn without_frame_pointer(
        &self,
        start: Cursor,
        memory: &dyn LiveMemory,
        frames: &mut Vec<StackFrame>,
    ) -> Ending {
        let mut stack = LiveStack::new(memory);
        let mut progress = Progress::new(start, frames, true).anchored();
        let stuck = match self.run(&mut progress, &mut |at| stack.word(at)) {
            Stop::Root | Stop::Planted => return Ending::Whole(Trust::Recovered),
            Stop::Broken(Break::BadUnwindInfo) => progress.cursor,
            Stop::Broken(reason) => return Ending::Broken(reason),
            Stop::Missing | Stop::NeedsVectorLength => return Ending::Broken(Break::StackGone),
        };
        let is_leaf = LINK.is_some() && stuck.interrupted;
        if stuck.registers.get(FP).is_ok() || is_leaf {
            return Ending::Broken(Break::BadUnwindInfo);
        }
        let known = frames.len() - 1;
        let (mut possible, mut on_fiber) = (Vec::new(), None);
        let words = code_addresses(*self, memory, stuck.registers.sp(), REACH);
        let calls = words.map(|(slot, word)| (slot, self.check_call(stuck.address(), word)));
        for (slot, call) in calls.filter(|(_, call)| *call != Call::Impossible).take(ATTEMPTS) {
            let (mut guess, mut outer) = (stuck, Vec::new());
            guess.registers.set(FP, Ok(slot.wrapping_sub(8)));
            let progress = Progress::new(guess, &mut outer, true);
            let mut progress = if call == Call::Proven { progress.anchored() } else { progress };
            let stop = self.run(&mut progress, &mut |at| stack.word(at));
            if matches!(stop, Stop::Planted) {
                on_fiber.get_or_insert(outer);
            } else if matches!(stop, Stop::Root) {
                possible.push(outer);
                if call == Call::Proven {
                    possible.drain(..possible.len() - 1);
                    break;
                }
            }
        }
        // A stale frame can seem to be the first of a fiber, so that is a last resort, and uncertain.
        let Some(outer) = possible.first().or(on_fiber.as_ref()) else {
            return Ending::Broken(Break::BadUnwindInfo);
        };
        frames.truncate(known);
        frames.extend(outer);
        if possible.len() == 1 {
            return Ending::Whole(Trust::Recovered);
        }
        frames.insert(known + 1, StackFrame::UNCERTAIN_CALLER);
        Ending::Whole(Trust::Uncertain)
    }
}
