//! Adding up the memory of processes, so that what they share counts once.
//!
//! The exact answer takes a walk of each process's page tables, which is too slow to repeat. But it lies
//! between two bounds: that they share all that they can, and nothing. The host's own counts have each
//! page once, so their rise since the job began tells where between those it is.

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
}

impl Resident {
    pub fn total(self) -> u64 {
        self.anonymous + self.files + self.segments
    }
}

/// The least and the most that some processes hold: of anonymous memory, and of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Bounds(pub [(u64, u64); 2]);

impl Bounds {
    pub fn of(all: impl Iterator<Item = Resident>) -> Self {
        let (mut families, mut anonymous, mut mapped) =
            (FxHashMap::<u32, u64>::default(), 0, (0, 0));
        for own in all {
            let largest = families.entry(own.family).or_default();
            *largest = own.anonymous.max(*largest);
            anonymous += own.anonymous;
            mapped =
                ((own.files + own.segments).max(mapped.0), mapped.1 + own.files + own.segments);
        }
        Self([(families.values().sum(), anonymous), mapped])
    }

    /// The bytes that may or may not be shared.
    pub fn doubt(self) -> u64 {
        self.0.iter().map(|(least, most)| most - least).sum()
    }

    /// How far from the least to the most the truth is, if the host's counts have `risen` so much.
    pub fn positions(self, risen: [u64; 2]) -> [f64; 2] {
        [0, 1].map(|kind| {
            let (least, most) = self.0[kind];
            (risen[kind].clamp(least, most) - least) as f64 / (most - least).max(1) as f64
        })
    }

    pub fn at(self, positions: [f64; 2]) -> u64 {
        let between = |((least, most), position): ((u64, u64), f64)| {
            least + ((most - least) as f64 * position) as u64
        };
        self.0.into_iter().zip(positions).map(between).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn level(all: &[(u64, u64, u32)], risen: [u64; 2]) -> u64 {
        let own =
            |&(anonymous, segments, family)| Resident { anonymous, files: 0, segments, family };
        let bounds = Bounds::of(all.iter().map(own));
        bounds.at(bounds.positions(risen))
    }

    #[test]
    fn shared_segments_and_forked_pages_count_once() {
        let (ranks, forked) = ([(100, 400, 0), (100, 400, 1)], [(100, 0, 0), (100, 0, 0)]);
        assert_eq!(level(&ranks, [200, 400]), 600, "one segment");
        assert_eq!(level(&ranks, [200, 800]), 1000, "a segment each");
        assert_eq!(level(&forked, [125, 0]), 125, "a quarter was copied");
        assert_eq!(level(&ranks[..1], [9000, 0]), 500, "other programs change nothing");
    }
}
