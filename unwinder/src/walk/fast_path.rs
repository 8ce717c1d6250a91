//! The walk of one sample, which tries the fast path first.
//!
//! An *ordinary* frame has unwind information that needs only the stack pointer, the frame pointer
//! and the return address. The fast path tracks just those. At the first frame that is not
//! ordinary, or that lies outside the sample's copy, it gives up, and the slow path starts again
//! from the innermost frame.

use super::budget::Searches;
use super::image::FastStep;
use super::memory::StackCopy;
use super::outcome::{DEPTH_LIMIT, Ending, Trust};
use super::process::{Process, ThreadState};
use super::slow_path::Walk;
use super::space::AddressSpace;
use super::unwinder::{Unwinder, Walker};
use crate::arch::native::{FastRegisters, SP};
use crate::{Frame, ImageAddress};

impl Unwinder {
    /// Replaces `frames` with the stack of `thread`, innermost first.
    pub fn walk(&self, process: Process, thread: ThreadState, frames: &mut Vec<Frame>) -> Walk {
        let copy = StackCopy { start: thread.general[usize::from(SP)], bytes: thread.stack };
        frames.clear();
        let walk = self.budget.run(Searches::Charged, || {
            if self.budget.may_go_on()
                && self.walk_fast(process.space, thread, copy, frames).is_some()
            {
                return Walk::Ended(Ending::Whole(Trust::Exact));
            }
            frames.clear();
            Walker { unwinder: self, process }.walk_slow(thread, copy, frames)
        });
        walk.unwrap_or_else(|obstacle| {
            frames.clear();
            frames.extend(process.space.find(thread.pc).map(|at| self.frame(at, thread.pc)));
            Walk::Postponed(obstacle)
        })
    }

    /// Returns `None` at the first frame that is not ordinary.
    fn walk_fast(
        &self,
        space: &AddressSpace,
        thread: ThreadState,
        copy: StackCopy,
        frames: &mut Vec<Frame>,
    ) -> Option<()> {
        let mut registers = FastRegisters::new(thread.pc, thread.general, space.highest_code());
        let mut address = thread.pc;
        let mut region = space.find(address)?;
        while frames.len() < DEPTH_LIMIT {
            if !(region.start..region.end).contains(&address) {
                region = space.find(address)?;
            }
            let own = address.wrapping_sub(region.bias);
            frames.push(Frame { image: region.image, address: ImageAddress(own) });
            match self.image(region.image)?.fast_step(own, &mut registers, |at| copy.word(at)) {
                FastStep::ReturnsTo(return_address) => address = return_address.wrapping_sub(1),
                FastStep::Root => return Some(()),
                FastStep::Declined => return None,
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
            let walk = unwinder.walk(Process { space: &space, memory: None }, thread, &mut frames);
            assert_eq!(frames, [Frame { image, address: ImageAddress(pc) }]);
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
