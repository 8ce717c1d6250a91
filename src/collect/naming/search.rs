//! Searching each image for something once, on another thread.

use hpcrun_unwinder::{AddressSpace, ElfFile, ImageId, Indexer, Pending, Unwinder};
use rustc_hash::FxHashMap;

/// What the images of a process hold, each with the image and its load bias, and whether all have been read.
pub type Found<T> = (Vec<(ImageId, u64, T)>, bool);

pub struct Search<T> {
    indexer: Indexer,
    find: fn(&ElfFile) -> Option<T>,
    results: FxHashMap<ImageId, Pending<Option<T>>>,
}

impl<T: Clone + Send + 'static> Search<T> {
    pub fn new(indexer: Indexer, find: fn(&ElfFile) -> Option<T>) -> Self {
        Self { indexer, find, results: FxHashMap::default() }
    }

    pub fn in_process(&mut self, space: &AddressSpace, unwinder: &Unwinder) -> Found<T> {
        let (mut found, mut is_complete) = (Vec::new(), true);
        for (image, bias) in space.biases() {
            let Some(elf) = unwinder.elf(image) else { continue };
            let result = self.results.entry(image).or_insert_with(|| {
                let (elf, find) = (elf.clone(), self.find);
                self.indexer.start(move || find(&elf))
            });
            match result.get() {
                Some(own) => found.extend(own.clone().map(|own| (image, bias, own))),
                None => is_complete = false,
            }
        }
        (found, is_complete)
    }

    /// All that has been found so far, in any process.
    pub fn found(&self) -> impl Iterator<Item = (ImageId, &T)> {
        self.results.iter().filter_map(|(&image, result)| Some((image, result.get()?.as_ref()?)))
    }
}
