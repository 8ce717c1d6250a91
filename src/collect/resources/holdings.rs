//! What one rank held at its peak, by the call path that brought it in.
//!
//! A census tells what is held at one moment. A peak comes without warning, often just before the
//! process ends. So it is worked out from the latest census. What has not been painted over since is taken
//! to be still there, and the rest of the level goes to the paint that is newer.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::census::Census;
use super::painting::{Claim, Owner, Painting};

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
    /// The bytes that the latest census found no paint for.
    unexplained: u64,
    /// The part of those that had paint before `realloc` moved it, which takes no faults.
    moved: Parts,
    /// The largest fall since the latest census.
    fallen: u64,
    /// The highest level that there has been a census for, and the same while the level was steady.
    counted_peaks: [u64; 2],
    /// The bottom of the latest fall, or else the level at the latest census, with its time.
    low: (u64, u64),
    /// The highest level since the latest census.
    high: u64,
    /// Set once the parts at the peak have been worked out for good.
    at_peak: Option<Parts>,
    pub has_changed: bool,
}

fn scaled(parts: &Parts, to: u64, from: u64) -> Parts {
    let scale = |bytes: u64| (bytes as f64 * to as f64 / from.max(1) as f64) as u64;
    parts.iter().map(|(&owner, &(bytes, grown))| (owner, (scale(bytes), scale(grown)))).collect()
}

fn total(parts: &Parts) -> u64 {
    parts.values().map(|own| own.0).sum()
}

impl Holdings {
    pub fn new(started: u64) -> Self {
        Self { started, ..Self::default() }
    }

    pub fn note_peak(&mut self, time: u64, level: u64, files: u64) {
        (self.peak, self.files_at_peak, self.high) = ((level, time), files, level);
        (self.at_peak, self.has_changed) = (None, true);
    }

    pub fn note_level(&mut self, time: u64, level: u64) {
        if level < self.low.0 || self.has_fallen(level) && self.low.1 < self.peak.1 {
            self.settle();
            self.low = (level, time);
        }
        self.high = level.max(self.high);
        self.fallen = self.fallen.max(self.high - level);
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
        self.parts_at(self.peak)
    }

    fn parts_at(&self, (level, time): (u64, u64)) -> Parts {
        let run = time.saturating_sub(self.started);
        let middle = self.started + run / 4..time - run / 8;
        // These are the counted paint, the new paint from before the latest fall, and that from after it.
        let mut ages = [(); 3].map(|()| Parts::new());
        for (paint, bytes) in self.paintings.values().flat_map(Painting::sizes) {
            let age =
                if paint.weight.is_some() { 0 } else { 1 + usize::from(paint.time > self.low.1) };
            let bytes = (bytes as f32 * paint.weight.unwrap_or(1.0)) as u64;
            let (held, grown) = ages[age].entry(paint.owner).or_default();
            *held += bytes;
            *grown += if middle.contains(&paint.time) { bytes } else { 0 };
        }
        let (mut parts, mut below) = (
            scaled(&self.moved, self.low.0.min(self.unexplained), self.unexplained),
            self.unexplained.max(self.files_at_peak),
        );
        // New paints overlap, and so cover less than was touched. A rise far beyond them had no faults.
        for (own, (top, slack)) in ages.iter().zip([(self.low.0, 1), (self.low.0, 2), (level, 2)]) {
            let painted = total(own);
            let bytes = top.min(level).saturating_sub(below).min(slack * painted);
            below += bytes;
            for (owner, (held, grown)) in scaled(own, bytes, painted) {
                let sums = parts.entry(owner).or_default();
                *sums = (sums.0 + held, sums.1 + grown);
            }
        }
        parts
    }

    pub fn has_fallen(&self, level: u64) -> bool {
        level + (level / 4).max(2 * SMALL) < self.high
    }

    /// A census is due well above the last one, or a little above if the level `is_steady`. It is also due
    /// after a fall, to erase what was freed before that is used again without a fault.
    pub fn needs_census(&self, level: u64, is_steady: bool) -> bool {
        let counted = self.counted_peaks[usize::from(is_steady)];
        let rise =
            if is_steady { (counted / 32).max(SMALL) } else { (counted / 2).max(16 * SMALL) };
        self.peak.0 > counted + rise && self.is_near_peak(level) || self.has_fallen(level)
    }

    fn is_near_peak(&self, level: u64) -> bool {
        level as f64 >= NEAR_PEAK * self.peak.0 as f64
    }

    /// Paint that has lost its mapping though the level never fell, while as much has come without paint, has been moved.
    fn follow_moves(&mut self, all: &[(i32, Vec<Claim>, Census)], unexplained: u64) {
        let mut gone = Parts::new();
        for Claim { painted, paint, .. } in
            all.iter().flat_map(|own| &own.1).filter(|own| !own.is_mapped)
        {
            gone.entry(paint.owner).or_default().0 +=
                ((painted.end - painted.start) as f32 * paint.weight.unwrap_or(1.0)) as u64;
        }
        let (room, lost) = (unexplained.saturating_sub(self.files_at_peak), total(&gone));
        let new = lost
            .saturating_sub(std::mem::take(&mut self.fallen))
            .min(unexplained.saturating_sub(self.unexplained));
        for (owner, (bytes, _)) in scaled(&gone, new, lost).into_iter().filter(|_| new > SMALL) {
            self.moved.entry(owner).or_default().0 += bytes;
        }
        let moved = total(&self.moved);
        (self.moved, self.unexplained) = (scaled(&self.moved, moved.min(room), moved), unexplained);
    }

    /// Takes the census of each process that was begun at this `level` and `time`.
    pub fn note_census(
        &mut self,
        (level, time): (u64, u64),
        is_steady: bool,
        all: &[(i32, Vec<Claim>, Census)],
    ) {
        // The rank may have freed memory since, and then the census says nothing of a peak in between.
        let (began, level) = (level, level.min(all.iter().map(|own| own.2.least).sum()));
        let has_held = level as f64 >= NEAR_PEAK * began as f64;
        let is_latest_peak = has_held && self.peak.1 > time && self.at_peak.is_none();
        if !is_latest_peak {
            self.settle();
        }
        for (pid, claims, census) in all {
            let Some(painting) = self.paintings.get_mut(pid) else { continue };
            claims
                .iter()
                .zip(&census.resident)
                .for_each(|(claim, &bytes)| painting.weigh(claim, bytes));
            census.empty.iter().for_each(|empty| painting.erase(empty.clone(), time));
        }
        let unexplained = level.saturating_sub(all.iter().flat_map(|own| &own.2.resident).sum());
        self.follow_moves(all, unexplained);
        (self.low, self.high) = ((level, time), level);
        if !is_latest_peak && self.is_near_peak(level) {
            self.at_peak = Some(scaled(&self.parts_at((level, time)), self.peak.0, level));
        }
        if is_latest_peak || self.is_near_peak(level) {
            self.counted_peaks[..=usize::from(is_steady)].fill(if is_latest_peak {
                level
            } else {
                self.peak.0
            });
            self.has_changed = true;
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
                let paint = Paint {
                    owner: (0, NodeId(path)),
                    address: at * MB,
                    time: self.time,
                    span: MB,
                    reach: [8 * MB; 2],
                    weight: None,
                    is_unread: false,
                };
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
            let level = self.resident.len() as u64 * MB;
            if level > self.holdings.peak.0 {
                self.holdings.note_peak(self.time, level, 0);
            }
            self.holdings.note_level(self.time, level);
        }

        fn count(&mut self) {
            let (level, mut claims) =
                (self.resident.len() as u64 * MB, self.holdings.paintings[&1].claims());
            claims
                .iter_mut()
                .for_each(|own| own.is_mapped = self.resident.contains(&(own.paint.address / MB)));
            assert!(self.holdings.needs_census(level, true));
            let share = |window: Range<u64>| {
                Ok(self.resident.contains(&((window.start + window.end) / 2 / MB)).into())
            };
            let census = Census { least: level, ..census::count(&claims, share).unwrap() };
            self.holdings.note_census((level, self.time), true, &[(1, claims, census)]);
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
    fn a_leak_that_takes_over_the_addresses_of_a_temporary_gets_them() {
        let mut process = Process::default();
        for round in 0..20 {
            let top = 1000 - 10 * round;
            process.fill(top - 40..top, 1);
            if round == 14 {
                process.count();
            }
            process.free(top - 40..top);
            process.fill(top - 10..top, 2);
        }
        assert_eq!(process.held(), [40, 190, 0]);
    }

    #[test]
    fn a_census_that_is_overtaken_by_a_peak_and_its_freeing_leaves_that_peak_alone() {
        let mut process = Process::default();
        process.fill(100..200, 1);
        let (began, claims) = ((100 * MB, process.time), process.holdings.paintings[&1].claims());
        process.fill(200..220, 1);
        let census = census::count(&claims, |_| Ok(0.0)).unwrap();
        process.holdings.note_census(began, false, &[(1, claims, census)]);
        assert_eq!(process.held(), [120, 0, 0]);
    }

    #[test]
    fn memory_that_is_moved_keeps_its_owner() {
        let mut process = Process::default();
        process.fill(100..200, 1);
        process.count();
        process.resident = (400..500).collect();
        process.fill(600..650, 2);
        process.count();
        assert_eq!(process.held(), [100, 50, 0]);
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
