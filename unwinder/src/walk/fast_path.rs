//! The walk of one sample, which tries the fast path first.
//!
//! The fast path follows only ordinary frames: see `fast_step`. At the first frame that is not
//! ordinary, or whose words are missing, it gives up, and the slow path starts again from the
//! innermost frame.

use super::budget::Searches;
use super::fast_step::{FastRegisters, FastStep};
use super::memory::StackCopy;
use super::outcome::{DEPTH_LIMIT, Ending, Trust};
use super::process::{OuterFrames, Process, ThreadState};
use super::slow_path::Walk;
use super::space::AddressSpace;
use super::unwinder::{Unwinder, Walker};
use crate::arch::native::{SP, without_signature};
use crate::{Frame, ImageAddress, StackFrame};

impl Unwinder {
    /// Replaces `frames` with the stack of `thread`, innermost first.
    pub fn walk(
        &self,
        process: Process,
        thread: ThreadState,
        outer: OuterFrames,
        frames: &mut Vec<StackFrame>,
    ) -> Walk {
        let copy = StackCopy { start: thread.general[usize::from(SP)], bytes: thread.stack };
        let read = |address| copy.word(address).or_else(|| outer.word(address));
        frames.clear();
        let walk = self.budget.run(Searches::Charged, || {
            if self.budget.may_go_on()
                && self.walk_fast(process.space, thread, read, frames).is_some()
            {
                return Walk::Ended(Ending::Whole(Trust::Exact));
            }
            frames.clear();
            Walker { unwinder: self, process }.walk_slow(thread, read, outer, frames)
        });
        match (walk, outer) {
            (Ok(Walk::Ended(Ending::Whole(Trust::Exact))), OuterFrames::Read { at_sample, .. })
                if at_sample.were_used() =>
            {
                Walk::Ended(Ending::Whole(Trust::Recovered))
            }
            (Ok(walk), _) => walk,
            (Err(obstacle), _) => {
                frames.clear();
                frames.extend(self.innermost_frame(process.space, thread));
                Walk::Postponed(obstacle)
            }
        }
    }

    /// The frame that `thread` runs, if that is in code.
    pub fn innermost_frame(&self, space: &AddressSpace, thread: ThreadState) -> Option<StackFrame> {
        let sp = thread.general[usize::from(SP)];
        Some(StackFrame { code: self.frame_at(space, thread.pc)?, sp })
    }

    /// The frame of the instruction at `address`, if that is in code.
    pub(super) fn frame_at(&self, space: &AddressSpace, address: u64) -> Option<Frame> {
        Some(self.frame(space.find(address)?, address))
    }

    #[cold]
    fn find_fast_step(&self, frame: Frame) -> Option<FastStep> {
        Some(self.image(frame.image)?.fast_step(frame.address.0))
    }

    /// Returns `None` at the first frame that is not ordinary.
    fn walk_fast(
        &self,
        space: &AddressSpace,
        thread: ThreadState,
        read: impl Fn(u64) -> Option<u64> + Copy,
        frames: &mut Vec<StackFrame>,
    ) -> Option<()> {
        let (mut registers, highest_code) = (FastRegisters::new(thread), space.highest_code());
        let mut address = thread.pc;
        let mut region = space.find(address)?;
        // Stacks mostly go back and forth between two images, such as the program and libc.
        let mut other = region;
        while frames.len() < DEPTH_LIMIT {
            if !region.holds(address) {
                (region, other) =
                    (if other.holds(address) { other } else { space.find(address)? }, region);
            }
            let own = address.wrapping_sub(region.bias);
            let frame = Frame { image: region.image, address: ImageAddress(own) };
            frames.push(StackFrame { code: frame, sp: registers.sp });
            match self.fast_steps.get_or(frame, || self.find_fast_step(frame))? {
                FastStep::Follow(rule) => {
                    let return_address = rule.follow(&mut registers, read)?;
                    address = without_signature(return_address, highest_code).wrapping_sub(1);
                }
                FastStep::Root => return Some(()),
                FastStep::Decline => return None,
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;
    use std::time::Instant;

    use super::*;
    use crate::arch::native::GENERAL_COUNT;
    use crate::{ElfFile, Indexer, Obstacle};

    #[test]
    fn a_walk_does_not_wait_for_an_index_and_succeeds_once_that_is_there() {
        let (indexer, (go, wait)) = (Indexer::spawn(), std::sync::mpsc::channel::<()>());
        indexer.start(move || wait.recv());
        let (mut unwinder, mut space) = (Unwinder::new(indexer), AddressSpace::default());
        let elf = ElfFile::open(&std::env::current_exe().unwrap()).unwrap();
        let pc = elf.section_addresses(".text").unwrap().start;
        let image = unwinder.add_image(Some(Arc::new(elf)));
        space.insert(0..u64::MAX, image, 0);
        let walk = |unwinder: &mut Unwinder, patience| {
            unwinder.set_deadline(Instant::now() + std::time::Duration::from_millis(patience));
            let thread = ThreadState { pc, general: &[0; GENERAL_COUNT], stack: &[] };
            let mut frames = Vec::new();
            let process = Process { space: &space, memory: None };
            let walk = unwinder.walk(process, thread, OuterFrames::Unread, &mut frames);
            assert_eq!(
                frames,
                [StackFrame { code: Frame { image, address: ImageAddress(pc) }, sp: 0 }]
            );
            if let Walk::Postponed(obstacle) = walk { Some(obstacle) } else { None }
        };
        assert_eq!(walk(&mut unwinder, 0), Some(Obstacle::Deadline));
        while unwinder.file(image).is_some_and(|file| file.indexed.get().is_none()) {
            walk(&mut unwinder, 10);
        }
        assert_eq!(walk(&mut unwinder, 100_000), Some(Obstacle::Index(image)));
        drop(go);
        while !unwinder.is_past(Obstacle::Index(image)) {
            std::thread::yield_now();
        }
        assert_eq!(walk(&mut unwinder, 100_000), None);
    }
}
