//! Code that a program has moved onto huge pages.
//!
//! libhugetlbfs and its like copy a file's code, and map the copy at the same address. The kernel
//! reports memory without a file there. If that has the file's bytes, it still is the file's code.

use std::ops::Range;
use std::sync::Arc;

use super::memory::{BLOCK, LiveMemory};
use super::space::{AddressSpace, Covered, Region};
use super::unwinder::Unwinder;

/// A process has a few moved segments. The rest are libraries that were unloaded.
const MOST_COVERED: usize = 16;
/// A copy is mapped, filled and then protected, and each of those steps can be reported.
const TRIES: u32 = 4;

impl Unwinder {
    /// Remembers those of the regions `replaced` by memory without a file that had one.
    pub(super) fn note_covered(&self, space: &mut AddressSpace, replaced: Vec<Region>) {
        for region in replaced.into_iter().filter(|region| self.file(region.image).is_some()) {
            let covered = Arc::make_mut(&mut space.covered);
            covered.drain(..covered.len().saturating_sub(MOST_COVERED - 1));
            covered.push(Covered { region, tries_left: TRIES });
        }
    }

    /// Gives back to its file the code that is still the same at `addresses`, which have just been
    /// mapped without one.
    pub fn restore_moved_text(
        &self,
        space: &mut AddressSpace,
        addresses: Range<u64>,
        memory: &dyn LiveMemory,
    ) {
        let mut restored = Vec::new();
        Arc::make_mut(&mut space.covered).retain_mut(|Covered { region, tries_left }| {
            let part = Region {
                start: region.start.max(addresses.start),
                end: region.end.min(addresses.end),
                ..*region
            };
            if part.start < part.end {
                *tries_left -= 1;
                restored.extend(self.has_bytes_of_file(part, memory).then_some(part));
            }
            *tries_left > 0 && restored.last() != Some(region)
        });
        restored
            .into_iter()
            .for_each(|own| _ = space.insert(own.start..own.end, own.image, own.bias));
    }

    /// Compares the start, the middle and the end of the code in `region`.
    fn has_bytes_of_file(&self, region: Region, memory: &dyn LiveMemory) -> bool {
        let own = region.start.wrapping_sub(region.bias)..region.end.wrapping_sub(region.bias);
        let Some((elf, code)) =
            self.elf(region.image).and_then(|elf| Some((elf, elf.code_within(own)?)))
        else {
            return false;
        };
        let length = BLOCK.min(code.end - code.start);
        let last = code.end - length;
        [code.start, code.start.midpoint(last), last].into_iter().all(|address| {
            let [mut stored, mut live] = [(); 2].map(|()| vec![0; length as usize]);
            elf.read_code(address, &mut stored) == stored.len()
                && memory.fill(address.wrapping_add(region.bias), &mut live)
                && stored == live
        })
    }
}
