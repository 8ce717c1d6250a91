//! From the calls in some windows to those of the whole run, for one entry point of one process.
//!
//! The calls in a gap between two windows are taken to come at the mean of those windows' rates. How much the
//! rates differ from one window to the next gives the sampling error. All times are in nanoseconds.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::NodeId;

/// A thread and a call path.
pub type Site = (u32, NodeId);

/// What the messages that are counted together have in common. `None` could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Kind {
    pub site: Site,
    /// The lowest power of two that is no less than their bytes, or 0.
    pub size: Option<u64>,
    pub to: Option<u32>,
}

/// Calls, and their bytes.
pub type Amounts<T> = [T; 2];

/// The calls of one window.
#[derive(Default)]
pub struct Seen {
    pub time: Range<u64>,
    pub sums: FxHashMap<Kind, Amounts<u64>>,
    /// How long the program would have taken for them without the breakpoints.
    pub undisturbed: f64,
    /// By which share that may be wrong.
    pub doubt: f64,
    /// The breakpoints took most of the time, so that the true rate may be far higher.
    pub is_saturated: bool,
}

/// What a site's figures gain in uncertainty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Uncertainty {
    /// By how much the interval reaches further each way.
    pub margin: Amounts<u64>,
    /// The calls that were really seen.
    pub seen: u64,
    /// The estimated calls that are only a lower bound.
    pub saturated: u64,
}

/// What a window adds to the totals.
#[derive(Default)]
pub struct Gain {
    pub sums: FxHashMap<Kind, Amounts<u64>>,
    pub sites: FxHashMap<Site, Uncertainty>,
}

#[derive(Clone, Copy, Default)]
struct Errors {
    variance: Amounts<f64>,
    bias: Amounts<f64>,
    told: Amounts<u64>,
}

pub struct Series {
    previous: Seen,
    errors: FxHashMap<Site, Errors>,
    /// The fraction of a call that rounding has left over.
    rest: f64,
}

impl Series {
    pub fn new(start: u64) -> Self {
        let previous = Seen { time: start..start, ..Seen::default() };
        Self { previous, errors: FxHashMap::default(), rest: 0.5 }
    }

    /// The time up to which the calls are accounted for.
    pub fn until(&self) -> u64 {
        self.previous.time.end
    }

    /// Takes the next window. The gap before it gets calls only if it `is_bridged`.
    pub fn add(&mut self, seen: Seen, is_bridged: bool) -> Gain {
        let gap =
            if is_bridged { seen.time.start.saturating_sub(self.until()) as f64 } else { 0.0 };
        let mut gain = Gain { sums: seen.sums.clone(), sites: FxHashMap::default() };
        for (kind, sums) in &seen.sums {
            gain.sites.entry(kind.site).or_default().seen += sums[0];
        }
        // For each site, by how much the window after the gap would give it more than the one before.
        let mut steps = FxHashMap::<Site, Amounts<f64>>::default();
        for (window, sign) in
            [(&self.previous, -1.0), (&seen, 1.0)].into_iter().filter(|_| gap > 0.0)
        {
            for (&kind, sums) in &window.sums {
                let whole = sums.map(|own| own as f64 * gap / window.undisturbed.max(1.0));
                self.rest += whole[0] / 2.0;
                let calls = self.rest.floor();
                self.rest -= calls;
                let (total, mean) =
                    (gain.sums.entry(kind).or_default(), sums[1] as f64 / sums[0] as f64);
                *total = [total[0] + calls as u64, total[1].saturating_add((calls * mean) as u64)];
                let (step, errors) = (
                    steps.entry(kind.site).or_default(),
                    self.errors.entry(kind.site).or_default(),
                );
                for part in 0..2 {
                    step[part] += sign * whole[part];
                    errors.bias[part] += window.doubt * whole[part] / 2.0;
                }
                gain.sites.entry(kind.site).or_default().saturated +=
                    if window.is_saturated { calls as u64 } else { 0 };
            }
        }
        for (site, step) in steps {
            let (errors, gained) =
                (self.errors.entry(site).or_default(), gain.sites.entry(site).or_default());
            for (part, step) in step.into_iter().enumerate() {
                errors.variance[part] += step * step / 2.0;
                let margin = (2.0 * errors.variance[part].sqrt() + errors.bias[part]).ceil() as u64;
                gained.margin[part] = margin - std::mem::replace(&mut errors.told[part], margin);
            }
        }
        self.previous = seen;
        gain
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: Kind = Kind { site: (0, NodeId(1)), size: Some(8), to: None };

    /// The calls, the bytes and the margin of calls, from windows of 10 in every 100 with so many `calls`.
    fn totals(calls: impl Iterator<Item = u64>, undisturbed: f64, is_bridged: bool) -> [u64; 3] {
        let (mut series, mut totals) = (Series::new(0), [0; 3]);
        for (start, calls) in (0..).step_by(100).zip(calls) {
            let sums = (calls > 0).then_some((KIND, [calls, 8 * calls])).into_iter().collect();
            let gain = series.add(
                Seen { time: start..start + 10, sums, undisturbed, ..Seen::default() },
                is_bridged,
            );
            let [calls, bytes] = gain.sums.get(&KIND).copied().unwrap_or_default();
            let margin = gain.sites.get(&KIND.site).map_or(0, |own| own.margin[0]);
            totals = [totals[0] + calls, totals[1] + bytes, totals[2] + margin];
        }
        totals
    }

    #[test]
    fn a_steady_rate_fills_the_gaps_without_the_time_that_the_breakpoints_took() {
        assert_eq!(totals([5; 11].into_iter(), 10.0, true), [505, 4040, 0]);
        assert_eq!(totals([5; 11].into_iter(), 5.0, true), [955, 7640, 0]);
        assert_eq!(totals([5; 11].into_iter(), 5.0, false), [55, 440, 0]);
    }

    #[test]
    fn the_margin_covers_the_truth_for_calls_that_come_at_random() {
        // Each tenth of the time has 20 calls with a chance of one in four.
        let has_calls = |run: u64, tenth: u64| {
            xxhash_rust::xxh3::xxh3_64(&(run << 32 | tenth).to_le_bytes()).is_multiple_of(4)
        };
        let is_covered = |&run: &u64| {
            let truth = 20 * (0..991).filter(|&tenth| has_calls(run, tenth)).count() as u64;
            let [calls, _, margin] =
                totals((0..100).map(|own| 20 * u64::from(has_calls(run, 10 * own))), 10.0, true);
            assert!(margin < truth / 2, "{margin} for {truth}");
            calls.abs_diff(truth) <= margin
        };
        assert!((0..200).filter(is_covered).count() >= 180);
    }
}
