//! Which image lies where in one process.

use std::ops::Range;
use std::rc::Rc;

use crate::ImageId;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Region {
    pub start: u64,
    pub end: u64,
    pub image: ImageId,
    /// A run-time address less this is the image's own address.
    pub bias: u64,
}

/// The executable mappings of a process. A clone, as at fork, shares them until one changes.
#[derive(Clone, Debug, Default)]
pub struct AddressSpace {
    regions: Rc<Vec<Region>>,
}

impl AddressSpace {
    /// Adds a region. The kernel reports no unmapping, so whatever it overlaps is gone.
    pub(super) fn insert(&mut self, addresses: Range<u64>, image: ImageId, bias: u64) {
        let Range { start, end } = addresses;
        if start >= end {
            return;
        }
        let regions = Rc::make_mut(&mut self.regions);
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
        regions.splice(first..last, replacement.into_iter().flatten());
    }

    pub(super) fn find(&self, address: u64) -> Option<Region> {
        let index = self.regions.partition_point(|region| region.end <= address);
        self.regions.get(index).copied().filter(|region| region.start <= address)
    }

    /// Whether there is code at `address`.
    pub fn holds(&self, address: u64) -> bool {
        self.find(address).is_some()
    }

    /// The last address that has code.
    pub(super) fn highest_code(&self) -> u64 {
        self.regions.last().map_or(0, |region| region.end - 1)
    }

    /// The images that are mapped, some more than once.
    pub fn images(&self) -> impl Iterator<Item = ImageId> {
        self.regions.iter().map(|region| region.image)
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
            mappings in prop::collection::vec((0..60u64, 0..30u64), 1..12),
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
            }
        }
    }
}
