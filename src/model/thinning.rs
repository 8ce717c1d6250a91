//! Keeping only every so many ticks, so that a long or large run still fits.
//!
//! All threads keep the same ticks, so what they did at one moment can still be compared. The
//! collector, its checkpoints, the merge and the views all thin by the rules here.

use std::ops::Range;

use super::measurement::Points;
use super::timeline::{Burst, Span};

/// A profile keeps about this many ticks on all of its threads together.
pub const JOB_INSTANTS: u64 = 1 << 24;
/// A thread's timeline is never thinned below this many ticks, which a diagnosis needs.
pub const FEWEST_TICKS: u64 = 128;

/// A gauge keeps up to this many steps, and at least half as many.
const GAUGE_STEPS: u64 = 192;

/// Keeps the ticks `first`, `first + stride` and so on, and numbers them from 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Thinning {
    pub first: u64,
    pub stride: u64,
}

impl Thinning {
    /// Keeps the multiples of `stride`, from the last one at or before `tick`.
    pub fn from_multiple(tick: u64, stride: u64) -> Self {
        Self { first: tick - tick % stride.max(1), stride }
    }

    /// The number of the first kept tick at or after `tick`.
    pub fn thin(self, tick: u64) -> u32 {
        let since = tick.saturating_sub(self.first);
        // Most runs keep every tick, and dividing is slow.
        let number = if self.stride <= 1 { since } else { since.div_ceil(self.stride) };
        number.min(u32::MAX.into()) as u32
    }

    /// The tick that the kept one with this `number` was.
    pub fn original(self, number: u32) -> u64 {
        self.first.saturating_add(self.stride.saturating_mul(number.into()))
    }

    /// The numbers of the kept ones among `ticks`.
    pub fn kept(self, ticks: Range<u64>) -> Range<u32> {
        self.thin(ticks.start)..self.thin(ticks.end)
    }

    /// The kept part of `ticks`, in which a thread did what `span` says. `None` if nothing is kept.
    pub fn span(self, ticks: Range<u64>, span: Span) -> Option<Span> {
        let kept = self.kept(ticks);
        (!kept.is_empty()).then_some(Span { start: kept.start, length: kept.len() as u32, ..span })
    }

    /// Leaves one burst for each phase between two kept ticks. It is drawn by its events, and gets
    /// those of the others, so the sum stays exact and each path's share is right on average.
    pub fn bursts(self, mut bursts: Vec<Burst>) -> Vec<Burst> {
        if self.stride <= 1 {
            return bursts;
        }
        let key = |burst: &Burst| (burst.tick / self.stride, burst.phase);
        bursts.sort_by_key(key);
        let draw_one = |all: &[Burst]| {
            let events = all.iter().fold(0u64, |sum, burst| sum.saturating_add(burst.events));
            let seed = [all[0].tick, all[0].node.0.into(), events].map(u64::to_le_bytes);
            let mut left = xxhash_rust::xxh3::xxh3_64(seed.as_flattened()) % events.max(1);
            let drawn = all
                .iter()
                .find(|burst| left.checked_sub(burst.events).map(|less| left = less).is_none());
            Burst { events, ..*drawn.unwrap_or(&all[0]) }
        };
        bursts.chunk_by(|a, b| key(a) == key(b)).map(draw_one).collect()
    }
}

/// Thins the points of a gauge that has run for `nanos`. It keeps the first point, and of each step the highest
/// and the last, so no peak is lost and a level that lasts is right. The steps are powers of two, so it
/// makes no difference whether a part was thinned before.
pub fn thin_points(mut points: Points, nanos: u64) -> Points {
    let step = (nanos / GAUGE_STEPS).next_power_of_two();
    points.sort_by_key(|point| point.0);
    let steps = points.chunk_by(|a, b| a.0 / step == b.0 / step);
    let kept = steps
        .flat_map(|all| all.iter().rev().max_by_key(|point| point.1).into_iter().chain(all.last()));
    let mut kept: Points = points.first().into_iter().chain(kept).copied().collect();
    kept.dedup();
    kept
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeId;

    const BY_16: Thinning = Thinning { first: 0, stride: 16 };

    #[test]
    fn a_counter_keeps_all_events_of_each_phase_and_its_paths_are_drawn_fairly() {
        // No tick is a multiple of the stride, and path 1 has a quarter of the events.
        let burst = |tick: u64| {
            let (node, events) = if tick % 16 == 3 { (1, 10) } else { (0, 30) };
            Burst { tick, node: NodeId(node), phase: 1 + u32::from(tick > 64_000), events }
        };
        let bursts = (0..=64_016).filter(|tick| [3, 9].contains(&(tick % 16))).map(burst);
        let kept = BY_16.bursts(bursts.collect());
        let events =
            |is: fn(&&Burst) -> bool| kept.iter().filter(is).map(|burst| burst.events).sum::<u64>();
        assert_eq!(
            [kept.len() as u64, events(|_| true), events(|burst| burst.phase == 2)],
            [4001, 160_040, 40]
        );
        assert!((36_000..44_000).contains(&events(|burst| burst.node.0 == 1)));
    }

    #[test]
    fn a_gauge_keeps_its_peaks_and_its_lasting_levels() {
        let points = vec![(170, 2), (10, 5), (20, 9), (30, 7), (100, 1), (400, 0)];
        let kept = thin_points(points, 128 * GAUGE_STEPS);
        assert_eq!(kept, [(10, 5), (20, 9), (100, 1), (170, 2), (400, 0)]);
        assert_eq!(thin_points(kept, 256 * GAUGE_STEPS), [(10, 5), (20, 9), (170, 2), (400, 0)]);
    }
}
