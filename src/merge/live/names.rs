//! Naming addresses as they turn up, with each image's debug information kept open.

use hpcrun_unwinder::{DebugSearch, Symbolizer};
use rustc_hash::FxHashMap;

use crate::merge::naming::{Names, debug_search, is_users, name, open};
use crate::store::{Content, Directory, ImageRecord, NameSettings, NamedPlace};

struct Image {
    record: ImageRecord,
    symbolizer: Symbolizer,
    places: FxHashMap<u64, NamedPlace>,
}

pub struct LiveNames {
    directory: Directory,
    search: DebugSearch,
    numbers: FxHashMap<Content, usize>,
    images: Vec<Image>,
}

impl LiveNames {
    pub fn new(directory: &Directory, settings: &NameSettings) -> Self {
        let (directory, search) = (directory.clone(), debug_search(settings));
        Self { directory, search, numbers: FxHashMap::default(), images: Vec::new() }
    }

    fn lacking(&self) -> impl Iterator<Item = &ImageRecord> {
        let lacking = self.images.iter().filter(|image| image.symbolizer.image().is_none());
        lacking.map(|image| &image.record)
    }

    /// A collector saves an image that others cannot reach just after it has first used it.
    pub fn have_improved(&self) -> bool {
        let is_saved = |content| self.directory.saved_image(content).exists();
        self.lacking().filter_map(|record| record.content.as_ref()).any(is_saved)
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        let gone = |record: &ImageRecord| {
            format!("{} has no names, since that build is not here", record.path().display())
        };
        let damaged = self.images.iter().filter_map(|image| image.symbolizer.problem());
        self.lacking().map(gone).chain(damaged.map(Into::into))
    }
}

impl Names for LiveNames {
    fn place(&mut self, record: &ImageRecord, address: u64) -> Option<&NamedPlace> {
        let content = record.content.as_ref()?;
        let number = *self.numbers.entry(content.clone()).or_insert_with(|| {
            let was_saved = self.directory.saved_image(content).exists();
            let symbolizer = open(&self.directory, content, &[record], &self.search);
            // A saved copy that is unusable will not get better.
            let content = record.content.clone().filter(|_| !was_saved);
            let record = ImageRecord { content, ..record.clone() };
            self.images.push(Image { record, symbolizer, places: FxHashMap::default() });
            self.images.len() - 1
        });
        let Image { symbolizer, places, .. } = &mut self.images[number];
        Some(places.entry(address).or_insert_with(|| name(symbolizer, address, is_users(record))))
    }
}
