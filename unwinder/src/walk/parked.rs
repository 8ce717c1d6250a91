//! The stack of a thread that is inside the kernel. No sample comes from there, but the stack holds
//! still, so it can be read from outside. Few registers are known, and every frame is checked.

use super::call_check::Call;
use super::careful::{Position, Progress, Stop, Walker};
use super::memory::{BLOCK, LiveStack, Remembered};
use super::{Break, Ending, LiveMemory, Obstacle, Process, Trust, Unwinder};
use crate::arch::native::{self, FP, LINK};
use crate::rule::Registers;
use crate::{Frame, ImageId};

/// How far a search reaches from the stack pointer that it starts at.
const REACH: u64 = 16 << 10;

/// Up to this many are only libc starting the thread.
const START_UP_FRAMES: usize = 3;
/// Return addresses that a search for a frame pointer walks on from.
const ATTEMPTS: usize = 48;

impl Unwinder {
    /// Replaces `frames` with the stack of a thread that sleeps at `pc`, innermost first.
    /// `None` if that cannot be finished now.
    pub fn walk_asleep(
        &self,
        process: Process,
        [sp, pc]: [u64; 2],
        frames: &mut Vec<Frame>,
    ) -> Option<Ending> {
        frames.clear();
        let Some(memory) = process.memory else {
            return Some(Ending::Broken(Break::LiveReadForbidden));
        };
        let (walker, start) =
            (Walker { unwinder: self, process }, Position::new(Registers::only(pc, sp), true));
        self.effort.bounded(false, || walker.without_frame_pointer(start, memory, frames)).ok()
    }

    /// Likewise for a thread that runs in a system call, whose stack pointer was lately `near` and
    /// is not known now. Of the return addresses there, the deepest that leads to the root is the
    /// present one: a call overwrites that of the call before. But the thread may be between
    /// system calls, where that address is left from any call. So the callee has to make system calls
    /// or be in one of the `mpi_images`, and not serve a clock, which is read without the kernel.
    /// Returns whether there is one.
    pub fn walk_in_system_call(
        &self,
        process: Process,
        start: (u64, &[ImageId]),
        frames: &mut Vec<Frame>,
    ) -> bool {
        self.effort.bounded(false, || self.find_system_call(process, start, frames)) == Ok(true)
    }

    fn find_system_call(
        &self,
        process: Process,
        (near, mpi_images): (u64, &[ImageId]),
        frames: &mut Vec<Frame>,
    ) -> bool {
        let Some(memory) = process.memory else { return false };
        let lowest = near.saturating_sub(REACH);
        let copy = Remembered::new(memory);
        let walker = Walker { unwinder: self, process: Process { memory: Some(&copy), ..process } };
        let found: Vec<_> = code_addresses(walker, &copy, lowest, 2 * REACH).collect();
        let mut live = Vec::<Link>::new();
        for &(slot, word) in
            found.iter().rev().filter(|(_, word)| walker.call_before(*word).is_some())
        {
            let caller = walker.caller_among(&live, (slot, word), lowest, &copy);
            live.extend(caller.map(|caller| Link { slot, word, caller }));
        }
        let frame = |address: u64| Some(self.frame(process.space.find(address)?, address));
        let is_clock = |at: &Frame| {
            self.image(at.image).is_some_and(|image| {
                image.is_clock(at.address.0, &self.indexer, &self.effort).unwrap_or_else(|| {
                    self.effort.meet(Obstacle::Index(at.image));
                    true
                })
            })
        };
        let enters_kernel = |at: &Frame| {
            mpi_images.contains(&at.image)
                || self.image(at.image).is_some_and(|image| image.enters_kernel(at.address.0))
        };
        let calls: Vec<_> = live
            .iter()
            .filter_map(|link| Some((link, frame(walker.callee_before(link.word)?)?)))
            .take_while(|(_, callee)| !is_clock(callee))
            .collect();
        frames.clear();
        if let Some((link, callee)) = calls.into_iter().rfind(|(_, callee)| enters_kernel(callee)) {
            let links =
                std::iter::successors(Some(link), |link| link.caller.map(|index| &live[index]));
            frames.push(callee);
            frames.extend(links.filter_map(|link| frame(link.word - 1)));
        }
        frames.len() > START_UP_FRAMES
    }
}

/// A return address that leads to the root.
struct Link {
    slot: u64,
    word: u64,
    /// By position. The root has none.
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
            let words = (block..).step_by(8).zip(words.map(|word| walker.unsigned(word)));
            words
                .filter(|&(slot, word)| slot >= start && walker.process.space.holds(word))
                .collect::<Vec<_>>()
        },
    )
}

impl Walker<'_> {
    /// Which of the `live` links the frame that `word` returns to is called from. `Some(None)` if
    /// that frame is the root.
    fn caller_among(
        &self,
        live: &[Link],
        (slot, word): (u64, u64),
        lowest: u64,
        memory: &dyn LiveMemory,
    ) -> Option<Option<usize>> {
        let (mut read, mut frames) = (|at| memory.word(at), Vec::new());
        let rules = native::guesses(Some(slot), lowest, None, read);
        rules.iter().find_map(|rule| {
            let mut registers = rule.apply(&Registers::only(0, lowest), &mut read).ok()?.registers;
            registers.pc = word;
            let mut step = |registers| {
                let mut progress =
                    Progress::new(Position::new(registers, false), &mut frames, false);
                self.step(&mut progress, &mut read)
                    .map(|()| progress.slots.first().map(|found| found.0))
            };
            let (found, least) = match step(registers) {
                Err(Stop::Root) => return live.is_empty().then_some(None),
                Ok(found) => (found?, Call::Possible),
                // It may need its frame pointer, which lies beside the latest link if it is live.
                Err(_) => {
                    let pointer = live.last()?.slot - 8;
                    registers.set(FP, Ok(pointer));
                    let found = step(registers).ok()??;
                    // `main` is called by pointer, over the remains of the loader's frames.
                    let elf = self
                        .process
                        .space
                        .find(word - 1)
                        .and_then(|at| self.unwinder.elf(at.image));
                    let is_likely = memory.word(slot - 8) == Some(pointer) || elf?.is_program();
                    (found, if is_likely { Call::Possible } else { Call::Shown })
                }
            };
            let index = live.iter().rposition(|link| link.slot == found)?;
            (self.check_call(word - 1, live[index].word) >= least).then_some(Some(index))
        })
    }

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
