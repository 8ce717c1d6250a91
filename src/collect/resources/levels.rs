//! Adding up the memory of processes, so that what they share counts once.
//!
//! The truth lies between two bounds: that they share all that they can, and nothing. Usually those are close.
//! Where they are not, `sharing` measures each process's proportional share now and then.

use rustc_hash::FxHashMap;

/// What one process has resident, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resident {
    pub anonymous: u64,
    /// Mapped files, among them the program and its libraries.
    pub files: u64,
    /// Shared segments.
    pub segments: u64,
    /// Processes share anonymous memory only within a family: after a `fork`, and until an `exec`.
    pub family: u32,
    /// Its proportional share when that was last measured, and its anonymous bytes then.
    pub share: Option<(u64, u64)>,
}

/// Programs and libraries take up to so many bytes, and the ranks of a host have the same.
const CODE_BYTES: u64 = 256 << 20;

impl Resident {
    pub fn total(self) -> u64 {
        self.anonymous + self.files + self.segments
    }
}

/// The anonymous bytes of each family's largest process.
fn least_anonymous(all: &[Resident]) -> u64 {
    let mut families = FxHashMap::<u32, u64>::default();
    for own in all {
        let largest = families.entry(own.family).or_default();
        *largest = own.anonymous.max(*largest);
    }
    families.values().sum()
}

/// What these processes hold together. What has not been measured is taken to be shared, if it can be.
pub fn level_of(all: &[Resident]) -> u64 {
    let least =
        least_anonymous(all) + all.iter().map(|own| own.files + own.segments).max().unwrap_or(0);
    let shares = all.iter().filter_map(|own| {
        own.share.map(|(share, then)| (share + own.anonymous).saturating_sub(then))
    });
    shares.sum::<u64>().clamp(least, all.iter().map(|own| own.total()).sum())
}

/// The bytes that these processes may or may not share, apart from their code.
pub fn doubt_of(all: &[Resident]) -> u64 {
    let mapped = || all.iter().map(|own| own.segments + own.files.saturating_sub(CODE_BYTES));
    let anonymous: u64 = all.iter().map(|own| own.anonymous).sum();
    anonymous - least_anonymous(all) + mapped().sum::<u64>() - mapped().max().unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(all: [(u64, u64, u32); 2], share: Option<(u64, u64)>) -> u64 {
        level_of(&all.map(|(anonymous, segments, family)| Resident {
            anonymous,
            files: 0,
            segments,
            family,
            share,
        }))
    }

    #[test]
    fn shared_segments_and_forked_pages_count_once() {
        let (ranks, forked) = ([(100, 400, 0), (100, 400, 1)], [(100, 0, 0), (100, 0, 0)]);
        assert_eq!([level(ranks, None), level(forked, None)], [600, 100]);
        assert_eq!(level(ranks, Some((300, 100))), 600, "one segment");
        assert_eq!(
            level(ranks, Some((450, 50))),
            1000,
            "a segment each, and more of their own since"
        );
        assert_eq!(level(forked, Some((60, 100))), 120, "a fifth was copied");
    }
}
