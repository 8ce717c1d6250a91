//! Which image is mapped where in one process.
//!
//! The regions are kept sorted, in blocks that are shared between clones. So a fork copies nothing,
//! and a new mapping copies only one block.

use std::ops::Range;
use std::sync::Arc;

use crate::ImageId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Region {
    pub start: u64,
    pub end: u64,
    pub image: ImageId,
    /// The load bias: a run-time address minus this is the image's own address.
    pub bias: u64,
}

impl Region {
    pub fn holds(&self, address: u64) -> bool {
        (self.start..self.end).contains(&address)
    }
}

/// A file's code that memory without a file has replaced: see `moved_text`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Covered {
    pub region: Region,
    pub tries_left: u32,
}

/// A block is split at this many regions, so that adding one moves few others. Tests split sooner.
const BLOCK_LIMIT: usize = if cfg!(test) { 4 } else { 256 };

/// The executable mappings of a process. A clone, as at fork, shares each block until it changes.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    /// The regions in ascending order. No block is empty.
    blocks: Arc<Vec<Arc<Vec<Region>>>>,
    regions: usize,
    pub(super) covered: Arc<Vec<Covered>>,
}

fn end_of(block: &[Region]) -> u64 {
    block.last().map_or(0, |region| region.end)
}

impl AddressSpace {
    /// Adds a region. The kernel reports no unmapping, so whatever it overlaps is gone. Returns
    /// those parts.
    pub(super) fn insert(
        &mut self,
        addresses: Range<u64>,
        image: ImageId,
        bias: u64,
    ) -> Vec<Region> {
        let Range { start, end } = addresses;
        if start >= end {
            return Vec::new();
        }
        let blocks = Arc::make_mut(&mut self.blocks);
        blocks.extend(blocks.is_empty().then(Arc::default));
        let index = blocks.partition_point(|block| end_of(block) <= start).min(blocks.len() - 1);
        let reached = blocks[index + 1..].partition_point(|block| block[0].start < end);
        let later: Vec<_> = blocks.drain(index + 1..index + 1 + reached).collect();
        let regions = Arc::make_mut(&mut blocks[index]);
        later.iter().for_each(|block| regions.extend_from_slice(block));

        let first = regions.partition_point(|region| region.end <= start);
        let last = regions.partition_point(|region| region.start < end);
        let overlapped = &regions[first..last];
        let before = overlapped.first().filter(|region| region.start < start);
        let after = overlapped.last().filter(|region| region.end > end);
        let replacement = [
            before.map(|region| Region { end: start, ..*region }),
            Some(Region { start, end, image, bias }),
            after.map(|region| Region { start: end, ..*region }),
        ];
        self.regions = self.regions + replacement.iter().flatten().count() - overlapped.len();
        let replaced = regions.splice(first..last, replacement.into_iter().flatten());
        let replaced = replaced
            .map(|own| Region { start: own.start.max(start), end: own.end.min(end), ..own })
            .collect();
        if regions.len() >= BLOCK_LIMIT {
            let upper = Arc::new(regions.split_off(regions.len() / 2));
            blocks.insert(index + 1, upper);
        }
        replaced
    }

    /// Forgets the regions that touch none of the `mapped` addresses, which are in ascending order.
    pub fn keep_only(&mut self, mapped: &[Range<u64>]) {
        let is_mapped = |region: &Region| {
            let next = mapped.get(mapped.partition_point(|range| range.end <= region.start));
            next.is_some_and(|range| range.start < region.end)
        };
        let kept: Vec<_> = self.all().filter(is_mapped).collect();
        let blocks = kept.chunks(BLOCK_LIMIT / 2).map(|block| Arc::new(block.to_vec()));
        (self.blocks, self.regions) = (Arc::new(blocks.collect()), kept.len());
    }

    pub(super) fn find(&self, address: u64) -> Option<Region> {
        // A scan tries each word of a stack, and most of those are small numbers.
        if address < self.blocks.first()?[0].start {
            return None;
        }
        let block =
            self.blocks.get(self.blocks.partition_point(|block| end_of(block) <= address))?;
        let index = block.partition_point(|region| region.end <= address);
        Some(block[index]).filter(|region| region.start <= address)
    }

    /// Whether there is code at `address`.
    pub fn holds(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    /// The last address that has code.
    pub(super) fn highest_code(&self) -> u64 {
        self.blocks.last().map_or(0, |block| end_of(block) - 1)
    }

    /// Whether a file had its code at any of `addresses`, and may have been moved.
    pub fn had_file_at(&self, addresses: &Range<u64>) -> bool {
        self.covered
            .iter()
            .any(|own| own.region.start < addresses.end && addresses.start < own.region.end)
    }

    /// The number of regions.
    pub fn regions(&self) -> usize {
        self.regions
    }

    fn all(&self) -> impl Iterator<Item = Region> {
        self.blocks.iter().flat_map(|block| block.iter().copied())
    }

    /// The images that are mapped, each with its load bias, some more than once.
    pub fn biases(&self) -> impl Iterator<Item = (ImageId, u64)> {
        self.all().map(|region| (region.image, region.bias))
    }

    /// The images that are mapped, some more than once.
    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.all().map(|region| region.image)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_latest_mapping_of_an_address_wins_and_a_fork_is_untouched(
            mappings in prop::collection::vec((0..80u64, prop_oneof![0..4u64, 0..20u64]), 1..40),
        ) {
            let (mut space, mut expected) = (AddressSpace::default(), [None; 100]);
            for (image, (start, length)) in (0..).map(ImageId).zip(mappings) {
                let (forked, at_fork) = (space.clone(), expected);
                space.insert(start..start + length, image, 0);
                expected[start as usize..(start + length) as usize].fill(Some(image));
                for address in 0..100 {
                    let image_in = |space: &AddressSpace| space.find(address).map(|r| r.image);
                    prop_assert_eq!(image_in(&space), expected[address as usize]);
                    prop_assert_eq!(image_in(&forked), at_fork[address as usize]);
                }
                prop_assert_eq!(space.regions(), space.images().count());
            }
        }
    }

    #[test]
    fn only_what_is_no_longer_mapped_is_forgotten() {
        let mut space = AddressSpace::default();
        (0..20).for_each(|at| _ = space.insert(10 * at..10 * at + 5, ImageId(at as u32), 0));
        space.keep_only(&[5..10, 34..51, 192..193]);
        assert_eq!(space.images().map(|image| image.0).collect::<Vec<_>>(), [3, 4, 5, 19]);
        assert!(space.holds(30) && !space.holds(20) && space.regions() == 4);
    }
}
