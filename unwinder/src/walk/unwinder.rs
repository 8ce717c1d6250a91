//! The images of all processes on a host, and the state that all walks share.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::budget::{Budget, Obstacle};
use super::copier::StackCopier;
use super::fast_step::StepCache;
use super::generated::GeneratedCode;
use super::image::{Image, LazyImage};
use super::outcome::Call;
use super::process::Process;
use super::space::{AddressSpace, Region};
use super::tables::SharedTables;
use crate::{ElfFile, Frame, ImageAddress, ImageId, Indexer, Pending};

/// Walks the stacks of all processes on a host. They share its images, and what it learns of them.
#[derive(Default)]
pub struct Unwinder {
    /// `None` for code with no readable file.
    images: Vec<Option<LazyImage>>,
    /// Pairs of caller and callee that passed the call check.
    pub(super) passed_calls: RefCell<FxHashMap<(Frame, Frame), Call>>,
    shared: SharedTables,
    pub(super) fast_steps: StepCache,
    pub(super) generated: GeneratedCode,
    pub(super) indexer: Indexer,
    pub(super) budget: Budget,
}

impl Unwinder {
    /// Creates an unwinder that reads each image's tables through `indexer`.
    pub fn new(indexer: Indexer) -> Self {
        Self { indexer, ..Self::default() }
    }

    /// Walks that are not done by `deadline` are postponed.
    pub fn set_deadline(&mut self, deadline: Instant) {
        self.budget.deadline = Some(deadline);
    }

    /// The time until the deadline.
    pub fn time_left(&self) -> Duration {
        self.budget.time_left()
    }

    /// Whether the deadline has passed.
    pub fn is_late(&self) -> bool {
        self.budget.time_left().is_zero()
    }

    /// Reports a sample of this much CPU time, which adds to the credit that pays for searches.
    pub fn add_credit(&self, sampled_nanos: u64) {
        self.budget.add_credit(sampled_nanos);
    }

    /// Whether a walk that has met `obstacle` would now get further.
    pub fn is_past(&self, obstacle: Obstacle) -> bool {
        match obstacle {
            Obstacle::Index(image) => self.file(image).is_none() || self.indexed(image).is_some(),
            Obstacle::Deadline => true,
            Obstacle::Credit => self.budget.has_credit(),
        }
    }

    /// Adds an image. Without a file, its code is read from the running process.
    pub fn add_image(&mut self, elf: Option<Arc<ElfFile>>) -> ImageId {
        let id = ImageId(self.images.len() as u32);
        if elf.is_none() {
            self.shared.note_without_file(id);
        }
        self.images.push(elf.map(|elf| LazyImage { elf, indexed: OnceCell::new() }));
        id
    }

    /// Frees an image that is no longer mapped in any process.
    pub fn close_image(&mut self, image: ImageId) {
        self.images[image.0 as usize] = None;
        self.shared.set(image, None);
    }

    /// Whether a walk has met damage in the image's unwind information.
    pub fn is_damaged(&self, image: ImageId) -> bool {
        self.indexed(image).is_some_and(Image::is_damaged)
    }

    /// The image's file, if it has one.
    pub fn elf(&self, image: ImageId) -> Option<&Arc<ElfFile>> {
        Some(&self.file(image)?.elf)
    }

    pub(super) fn file(&self, image: ImageId) -> Option<&LazyImage> {
        self.images.get(image.0 as usize)?.as_ref()
    }

    fn indexed(&self, image: ImageId) -> Option<&Image> {
        Some(self.file(image)?.indexed.get()?.get()?)
    }

    fn start_index(&self, id: ImageId, file: &LazyImage) -> Pending<Box<Image>> {
        let (elf, shared) = (file.elf.clone(), self.shared.clone());
        self.indexer.start(move || {
            let image = Box::new(Image::read(elf));
            shared.set(id, Some(&image.tables));
            image
        })
    }

    /// Has the image's tables read now, and not when a walk first needs them.
    pub fn index_ahead(&self, id: ImageId) {
        self.file(id).map(|file| file.indexed.get_or_init(|| self.start_index(id, file)));
    }

    /// A copier that knows every image that this unwinder has indexed, now or later.
    pub fn copier(&self) -> StackCopier {
        StackCopier::new(self.shared.clone())
    }

    /// The image with its tables read. The first walk to need it waits until the deadline. A walk
    /// that has to do without it is postponed.
    pub(super) fn image(&self, id: ImageId) -> Option<&Image> {
        let file = self.file(id)?;
        let pending = file.indexed.get_or_init(|| {
            let pending = self.start_index(id, file);
            pending.wait(self.budget.time_left());
            pending
        });
        if pending.get().is_none() {
            self.budget.postpone(Obstacle::Index(id));
        }
        Some(pending.get()?)
    }

    /// Records that `image` is mapped at `addresses`, from `file_offset` on. Returns the load bias:
    /// what the mapping adds to the image's own addresses.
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
        let replaced = space.insert(addresses, image, bias);
        if self.file(image).is_none() {
            self.note_covered(space, replaced);
        }
        bias
    }

    pub(super) fn frame(&self, region: Region, address: u64) -> Frame {
        Frame { image: region.image, address: ImageAddress(address.wrapping_sub(region.bias)) }
    }
}

/// An unwinder at work on one process.
#[derive(Clone, Copy)]
pub(super) struct Walker<'a> {
    pub unwinder: &'a Unwinder,
    pub process: Process<'a>,
}
