//! Walking a sampled stack to its root.
//!
//! Most stacks consist of ordinary frames inside the sample's copy, and take the fast walk here.
//! Any other is walked again by `careful`. One that leaves the copy ends in a [`Seam`], and
//! [`Seams`] finds the rest in the running process.

mod call_check;
mod careful;
mod effort;
mod generated;
mod image;
mod memory;
mod parked;
mod seams;
mod space;
mod vectors;
mod witness;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::FxHashMap;

pub use careful::Seam;
use effort::Effort;
pub use effort::Obstacle;
use generated::GeneratedCode;
use image::{FastStep, Image, LazyImage};
pub use memory::LiveMemory;
use memory::Window;
pub use seams::{Pace, Seams};
pub use space::AddressSpace;
use space::Region;

use crate::arch::native::{GENERAL_COUNT, PlainRegisters, SP};
use crate::{ElfFile, Frame, ImageAddress, ImageId, Indexer};

/// The most machine frames in one stack. A deeper one keeps its innermost frames.
pub const DEPTH_LIMIT: usize = 10_000;

/// A thread as a sample found it.
#[derive(Clone, Copy)]
pub struct ThreadState<'a> {
    /// The instruction pointer.
    pub pc: u64,
    /// The general registers, by DWARF number.
    pub general: &'a [u64; GENERAL_COUNT],
    /// The stack from the stack pointer up, as far as it was copied.
    pub stack: &'a [u8],
}

/// The process that a stack belongs to.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    /// Its code.
    pub space: &'a AddressSpace,
    /// Its memory, where that may be read.
    pub memory: Option<&'a dyn LiveMemory>,
}

/// How a whole stack was obtained, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trust {
    /// From the sample alone, by the images' own unwind information.
    Exact,
    /// Partly from machine code or the running process, with every such frame checked.
    Recovered,
    /// With a caller that is possible but not shown: see [`Frame::UNCERTAIN_CALLER`].
    Uncertain,
}

/// Why a stack misses its root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Break {
    /// An address on it is in no executable mapping.
    OutsideCode,
    /// A frame has no unwind information, and its machine code did not show the way.
    NoUnwindInfo,
    /// A frame's unwind information cannot be followed.
    BadUnwindInfo,
    /// It is deeper than [`DEPTH_LIMIT`].
    TooDeep,
    /// It goes past the sample's copy, and the process may not be read.
    LiveReadForbidden,
    /// It goes past the sample's copy, and those frames were gone when they were read.
    StackGone,
    /// The walk met an [`Obstacle`] that did not go away in time.
    NoTime,
}

/// How a walk ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// At the root.
    Whole(Trust),
    /// Short of it.
    Broken(Break),
}

/// The outcome of walking one sample.
pub enum Walk {
    /// Nothing more can be learnt.
    Ended(Ending),
    /// The stack goes on past the sample's copy.
    Cut(Box<Seam>),
    /// Only the innermost frame is known so far. A later walk of the same sample can find the rest.
    Postponed(Obstacle),
}

/// The images of all processes on a host, and the walk through them.
#[derive(Default)]
pub struct Unwinder {
    /// `None` for code with no readable file.
    images: Vec<Option<LazyImage>>,
    /// Pairs of caller and callee that passed the call check.
    passed_calls: RefCell<FxHashMap<(Frame, Frame), call_check::Call>>,
    generated: GeneratedCode,
    indexer: Indexer,
    effort: Effort,
}

impl Unwinder {
    /// One that leaves the reading of tables to `indexer`.
    pub fn new(indexer: Indexer) -> Self {
        Self { indexer, ..Self::default() }
    }

    /// Walks that are not done by then are postponed.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.effort.deadline = Some(deadline);
    }

    /// Whether the deadline has passed.
    pub fn is_late(&self) -> bool {
        self.effort.time_left().is_zero()
    }

    /// A sample of this much CPU time has been taken, which pays for a little more searching.
    pub fn earn(&self, sampled_nanos: u64) {
        self.effort.earn(sampled_nanos);
    }

    /// Whether a walk that has met `obstacle` would now get further.
    pub fn is_past(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::Index(image) => self.file(image).is_none() || self.indexed(image).is_some(),
            Obstacle::Deadline => true,
            Obstacle::Credit => self.effort.has_credit(),
        }
    }

    /// Adds an image. Without a file, its code is read from the running process.
    pub fn add_image(&mut self, elf: Option<Arc<ElfFile>>) -> ImageId {
        self.images.push(elf.map(|elf| LazyImage { elf, indexed: OnceCell::new() }));
        ImageId(self.images.len() as u32 - 1)
    }

    /// Lets go of an image that is mapped nowhere.
    pub fn close_image(&mut self, image: ImageId) {
        self.images[image.0 as usize] = None;
    }

    /// Whether a walk has met damage in the image's unwind information.
    pub fn is_damaged(&self, image: ImageId) -> bool {
        self.indexed(image).is_some_and(Image::is_damaged)
    }

    /// The image's file, if it has one.
    pub fn elf(&self, image: ImageId) -> Option<&Arc<ElfFile>> {
        Some(&self.file(image)?.elf)
    }

    fn file(&self, image: ImageId) -> Option<&LazyImage> {
        self.images.get(image.0 as usize)?.as_ref()
    }

    fn indexed(&self, image: ImageId) -> Option<&Image> {
        Some(self.file(image)?.indexed.get()?.get()?)
    }

    /// For walks. The first to need an image waits for it until the deadline. One that has to do
    /// without it is void.
    fn image(&self, id: ImageId) -> Option<&Image> {
        let file = self.file(id)?;
        let pending = file.indexed.get_or_init(|| {
            let elf = file.elf.clone();
            let pending = self.indexer.start(|| Box::new(Image::read(elf)));
            pending.wait(self.effort.time_left());
            pending
        });
        if pending.get().is_none() {
            self.effort.meet(Obstacle::Index(id));
        }
        Some(pending.get()?)
    }

    /// Records that `image` is mapped at `addresses`, from `file_offset` on. Returns what that adds
    /// to the image's own addresses.
    pub fn map(
        &self,
        space: &mut AddressSpace,
        addresses: Range<u64>,
        file_offset: u64,
        image: ImageId,
    ) -> u64 {
        let length = addresses.end.saturating_sub(addresses.start);
        let bias = self.file(image).map_or(0, |image| {
            let first = image.elf.address_of_mapping(file_offset, length).unwrap_or(file_offset);
            addresses.start.wrapping_sub(first)
        });
        space.insert(addresses, image, bias);
        bias
    }

    fn frame(&self, region: Region, address: u64) -> Frame {
        let own = self.file(region.image).map_or(0, |_| address.wrapping_sub(region.bias));
        Frame { image: region.image, address: ImageAddress(own) }
    }

    /// Replaces `frames` with the stack of `thread`, innermost first.
    pub fn walk(&self, process: Process, thread: ThreadState, frames: &mut Vec<Frame>) -> Walk {
        let window = Window { start: thread.general[usize::from(SP)], bytes: thread.stack };
        frames.clear();
        let walk = self.effort.bounded(true, || {
            if self.effort.may_go_on()
                && self.walk_fast(process.space, thread, window, frames).is_some()
            {
                return Walk::Ended(Ending::Whole(Trust::Exact));
            }
            frames.clear();
            careful::Walker { unwinder: self, process }.through_window(thread, window, frames)
        });
        walk.unwrap_or_else(|obstacle| {
            frames.clear();
            frames.extend(process.space.find(thread.pc).map(|at| self.frame(at, thread.pc)));
            Walk::Postponed(obstacle)
        })
    }

    /// Gives up at the first frame that is not ordinary.
    fn walk_fast(
        &self,
        space: &AddressSpace,
        thread: ThreadState,
        window: Window,
        frames: &mut Vec<Frame>,
    ) -> Option<()> {
        let mut registers = PlainRegisters::new(thread.pc, thread.general, space.highest_code());
        let mut address = thread.pc;
        let mut region = space.find(address)?;
        while frames.len() < DEPTH_LIMIT {
            if !(region.start..region.end).contains(&address) {
                region = space.find(address)?;
            }
            let own = address.wrapping_sub(region.bias);
            frames.push(Frame { image: region.image, address: ImageAddress(own) });
            match self.image(region.image)?.fast_step(own, &mut registers, |at| window.word(at)) {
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
    use super::*;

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
        while unwinder.images[0].as_ref().is_some_and(|file| file.indexed.get().is_none()) {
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
