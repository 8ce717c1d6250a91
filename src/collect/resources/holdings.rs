//! What one rank held at its peak, by the call path that brought it in.
//!
//! A census tells what is held at one moment. A peak comes without warning, often just before the
//! process ends. So it is worked out from the latest census, less what was freed since, and the rise
//! since then goes to the paths that have faulted since.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::census::Census;
use super::painting::{Claim, Owner, Painting};
use crate::collect::aggregator::RESOLUTION;

/// A census at this share of the peak is as good as one at the peak.
const NEAR_PEAK: f64 = 0.95;
/// A change of less than this many bytes is worth no census.
const SMALL: u64 = 2 << 20;

/// The bytes of each owner, and the part of those that was touched in the middle of the run.
pub type Parts = BTreeMap<Owner, (u64, u64)>;

#[derive(Default)]
pub struct Holdings {
    pub paintings: FxHashMap<i32, Painting>,
    started: u64,
    /// The highest level, and its time.
    pub peak: (u64, u64),
    /// The bytes of mapped files at that time.
    pub files_at_peak: u64,
    /// What the latest census found, and the level then.
    counted: (Parts, u64),
    /// The highest level that there has been a census for.
    counted_peak: u64,
    /// The lowest level since the latest census, and its time.
    low: (u64, u64),
    /// Set once the parts at the peak have been worked out for good.
    at_peak: Option<Parts>,
    pub has_changed: bool,
}

fn scaled(parts: &Parts, to: u64, from: u64) -> Parts {
    let scale = |bytes: u64| (bytes as f64 * to as f64 / from.max(1) as f64) as u64;
    parts.iter().map(|(&owner, &(bytes, grown))| (owner, (scale(bytes), scale(grown)))).collect()
}

impl Holdings {
    pub fn new(started: u64) -> Self {
        Self { started, ..Self::default() }
    }

    /// Returns whether the level is a new peak. Only the last one counts however little it adds.
    pub fn note_level(&mut self, time: u64, level: u64, files: u64, is_last: bool) -> bool {
        let is_peak = level > self.peak.0 + if is_last { 0 } else { level / RESOLUTION };
        if is_peak {
            (self.peak, self.files_at_peak) = ((level, time), files);
            (self.at_peak, self.has_changed) = (None, true);
        } else if level < self.low.0 {
            self.settle();
            self.low = (level, time);
        }
        is_peak
    }

    /// The painting that a touch at `time` goes onto. One from before the peak can still change its parts.
    pub fn painting(&mut self, pid: i32, time: u64) -> &mut Painting {
        if time > self.peak.1 {
            self.settle();
        }
        self.has_changed |= self.at_peak.is_none();
        self.paintings.entry(pid).or_default()
    }

    pub fn forget(&mut self, pid: i32) {
        self.settle();
        self.paintings.remove(&pid);
    }

    fn settle(&mut self) {
        if self.at_peak.is_none() {
            self.at_peak = Some(self.parts());
        }
    }

    /// The parts at the peak. They add up to no more than that.
    pub fn parts(&self) -> Parts {
        if let Some(parts) = &self.at_peak {
            return parts.clone();
        }
        let (mut parts, mut new) =
            (scaled(&self.counted.0, self.low.0, self.counted.1), Parts::new());
        let paints = self.paintings.values().flat_map(Painting::sizes);
        for (paint, bytes) in paints.filter(|own| own.0.time > self.low.1) {
            new.entry(paint.owner).or_default().0 += bytes;
        }
        let painted = new.values().map(|own| own.0).sum::<u64>();
        // Paints overlap, so they cover less than was touched. A rise far beyond them had no faults.
        let risen = self.peak.0.saturating_sub(self.low.0.max(self.files_at_peak)).min(2 * painted);
        for (owner, (bytes, _)) in scaled(&new, risen, painted) {
            parts.entry(owner).or_default().0 += bytes;
        }
        parts
    }

    /// A census is due well above the last one, or a little above if the level `is_steady`. It is also due
    /// well below, to erase what was freed before that is used again without a fault.
    pub fn needs_census(&self, level: u64, is_steady: bool) -> bool {
        let rise = (self.counted_peak / if is_steady { 32 } else { 4 }).max(SMALL);
        let has_risen = self.peak.0 > self.counted_peak + rise && self.is_near_peak(level);
        has_risen || level + (level / 4).max(2 * SMALL) < self.counted.1
    }

    fn is_near_peak(&self, level: u64) -> bool {
        level as f64 >= NEAR_PEAK * self.peak.0 as f64
    }

    /// Takes the census of each process that was begun at this `level` and `time`.
    pub fn note_census(&mut self, (level, time): (u64, u64), all: &[(i32, Vec<Claim>, Census)]) {
        let is_latest_peak = self.peak.1 > time && self.at_peak.is_none();
        if !is_latest_peak {
            self.settle();
        }
        let (run, mut parts) = (time.saturating_sub(self.started), Parts::new());
        let middle = self.started + run / 4..time - run / 8;
        for (pid, claims, census) in all {
            for (Claim { paint, .. }, &bytes) in claims.iter().zip(&census.resident) {
                let (held, grown) = parts.entry(paint.owner).or_default();
                *held += bytes;
                *grown += if middle.contains(&paint.time) { bytes } else { 0 };
            }
            if let Some(painting) = self.paintings.get_mut(pid) {
                census.empty.iter().for_each(|empty| painting.erase(empty.clone(), time));
            }
        }
        let total = parts.values().map(|own| own.0).sum::<u64>();
        (self.counted, self.low) =
            ((scaled(&parts, total.min(level), total), level), (level, time));
        if is_latest_peak || self.is_near_peak(level) {
            (self.counted_peak, self.has_changed) = (level.max(self.counted_peak), true);
        }
        if !is_latest_peak && self.is_near_peak(level) {
            (self.at_peak, self.counted_peak) =
                (Some(scaled(&self.counted.0, self.peak.0, level)), self.peak.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use super::super::census;
    use super::super::painting::Paint;
    use super::*;
    use crate::model::NodeId;

    const MB: u64 = 1 << 20;

    /// A process whose megabytes each give one sample.
    #[derive(Default)]
    struct Process {
        holdings: Holdings,
        resident: BTreeSet<u64>,
        time: u64,
    }

    impl Process {
        /// Path 0 makes no faults.
        fn fill(&mut self, megabytes: Range<u64>, path: u32) {
            for at in megabytes.inspect(|&at| _ = self.resident.insert(at)).filter(|_| path > 0) {
                self.time += 1;
                let paint = Paint { owner: (0, NodeId(path)), time: self.time, span: MB };
                self.holdings.painting(1, self.time).paint(at * MB..(at + 1) * MB, paint);
            }
            self.poll();
        }

        fn free(&mut self, megabytes: Range<u64>) {
            self.resident.retain(|at| !megabytes.contains(at));
            self.poll();
        }

        fn poll(&mut self) {
            self.time += 1;
            self.holdings.note_level(self.time, self.resident.len() as u64 * MB, 0, false);
        }

        fn count(&mut self) {
            let (level, claims) =
                (self.resident.len() as u64 * MB, self.holdings.paintings[&1].claims());
            assert!(self.holdings.needs_census(level, true));
            let share = |window: Range<u64>| {
                Ok(self.resident.contains(&((window.start + window.end) / 2 / MB)).into())
            };
            let census = census::count(&claims, share).unwrap();
            self.holdings.note_census((level, self.time), &[(1, claims, census)]);
        }

        fn held(&self) -> [u64; 3] {
            let parts = self.holdings.parts();
            [1, 2, 3]
                .map(|path| (parts.get(&(0, NodeId(path))).map_or(0, |own| own.0) + MB / 2) / MB)
        }
    }

    #[test]
    fn the_rise_after_a_census_goes_to_those_who_faulted_since() {
        let mut process = Process::default();
        process.fill(100..200, 1);
        assert_eq!(process.held(), [100, 0, 0]);
        process.count();
        process.fill(200..230, 2);
        process.free(100..230);
        process.fill(100..150, 3);
        assert_eq!(process.held(), [100, 30, 0], "the peak is past");
    }

    #[test]
    fn what_was_freed_does_not_count_even_if_no_fault_brings_it_back() {
        let mut process = Process::default();
        process.fill(100..120, 1);
        process.fill(200..300, 2);
        process.count();
        process.free(200..300);
        process.count();
        process.fill(200..300, 0);
        process.fill(400..450, 3);
        assert_eq!((process.held()[0], process.held()[1]), (20, 0));
        process.count();
        assert_eq!(process.held(), [20, 0, 50]);
    }
}
