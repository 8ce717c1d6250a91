//! Ratios between metrics, such as instructions per cycle. A ratio is offered if both of its parts
//! were counted, and is withheld from rows that have too few samples of either.

use super::amounts::{Amount, Scope};
use super::metrics::{Metric, Role};
use super::selected::Selected;

/// A ratio from fewer samples of either part would be off by a quarter or more.
const LEAST_SAMPLES: f64 = 30.0;
/// Both parts of a ratio must have been counted on nearly the same threads.
const COVERAGE_GAP: f64 = 0.01;

#[derive(Debug)]
pub struct Ratio {
    pub key: String,
    pub heading: String,
    pub is_share: bool,
    /// The numerator and the denominator. Each is the index of a series, and the least amount that
    /// a row needs in that series.
    pub parts: [(usize, f64); 2],
    pub factor: f64,
}

impl Ratio {
    /// The ratio for one row, or `None` if the row has too little of either part.
    pub fn of(&self, amounts: &[Option<Amount>], pick: fn(Amount) -> u64) -> Option<f64> {
        let [above, below] = self.parts.map(|(series, least)| {
            amounts[series].map(|amount| pick(amount) as f64).filter(|&value| value >= least)
        });
        Some(self.factor * above? / below.filter(|&below| below > 0.0)?)
    }
}

impl Selected<'_> {
    /// The ratios whose parts were both measured.
    pub fn ratios(&self, scope: Scope) -> Vec<Ratio> {
        let counter = |index: usize| self.series[index].metric.counter(self.profile);
        let usable = || (0..self.series.len()).filter(|&index| self.has_values(index, scope));
        let role =
            |index| counter(index).filter(|c| !c.skips_cores).and_then(|c| Role::of(&c.canonical));
        let find = |wanted| usable().find(|&index| role(index) == Some(wanted));
        let cpu = usable().find(|&index| self.series[index].metric == Metric::Cpu);
        let is_exact = scope == Scope::Threads && self.has_whole_threads;
        let ratio = |above: usize| {
            let name = counter(above)?.canonical.trim_start_matches("PAPI_");
            let (key, heading, below, factor) = match role(above)? {
                Role::Cycles | Role::Branches => return None,
                Role::Instructions => ("ipc".into(), "IPC".into(), find(Role::Cycles)?, 1.0),
                Role::BranchMisses if find(Role::Branches).is_some() => {
                    ("branch_miss_rate".into(), "Br miss".into(), find(Role::Branches)?, 1.0)
                }
                Role::Misses | Role::BranchMisses => {
                    let key = format!("{}_mpki", name.to_lowercase().replace('-', "_"));
                    (key, format!("{name}/ki"), find(Role::Instructions)?, 1000.0)
                }
                // Operations per nanosecond are GFLOP/s.
                Role::Flops("") => ("gflops".into(), "GFLOP/s".into(), cpu?, 1.0),
                Role::Flops(precision) => {
                    let key = format!("{}_gflops", precision.to_lowercase());
                    (key, format!("{precision} GFLOP/s"), cpu?, 1.0)
                }
            };
            let coverages = [above, below].map(|index| self.series[index].coverage);
            let [one, other] = coverages.map(|coverage| coverage.counted_nanos as f64);
            let least = |index: usize| {
                (
                    index,
                    if is_exact { 0.0 } else { LEAST_SAMPLES * self.series[index].coverage.grain },
                )
            };
            ((one - other).abs() <= COVERAGE_GAP * one).then(|| Ratio {
                is_share: key == "branch_miss_rate",
                key,
                heading,
                parts: [above, below].map(least),
                factor,
            })
        };
        let mut ratios = Vec::<Ratio>::new();
        for ratio in usable().filter_map(ratio) {
            if ratios.iter().all(|known| known.key != ratio.key) {
                ratios.push(ratio);
            }
        }
        ratios
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{add_counter, profile};
    use crate::analysis::{By, Selection, rank_by};
    use crate::model::Profile;

    fn counted(counters: &[(&str, [u64; 2])]) -> Profile {
        let mut profile = profile(&[("main hot", 2_000_000), ("main cold", 1000)]);
        profile.threads[0].stacks.exact = 1000;
        counters.iter().for_each(|(name, costs)| add_counter(&mut profile, name, costs, 1000));
        profile
    }

    fn ratios(profile: &Profile, by: By, row: usize) -> Vec<(String, Option<f64>)> {
        let selected = Selection::default().apply(profile).unwrap();
        let amounts = &rank_by(&selected, by)[row].amounts;
        let value = |ratio: Ratio| (ratio.key.clone(), ratio.of(amounts, |amount| amount.own));
        selected.ratios(by.scope()).into_iter().map(value).collect()
    }

    #[test]
    fn each_ratio_appears_with_its_parts() {
        let profile = counted(&[
            ("cycles", [4_000_000, 0]),
            ("PAPI_TOT_INS", [6_000_000, 0]),
            ("PAPI_L2_TCM", [30_000, 0]),
            ("branches", [1_000_000, 0]),
            ("PAPI_BR_MSP", [20_000, 0]),
            ("PAPI_DP_OPS", [5_000_000, 0]),
        ]);
        let expected =
            [("ipc", 1.5), ("l2_tcm_mpki", 5.0), ("branch_miss_rate", 0.02), ("dp_gflops", 2.5)];
        assert_eq!(
            ratios(&profile, By::Function, 0),
            expected.map(|(key, value)| (key.into(), Some(value)))
        );
        assert_eq!(ratios(&counted(&[("PAPI_L2_TCM", [1, 1])]), By::Function, 0), []);
    }

    #[test]
    fn a_ratio_from_few_samples_is_withheld_but_not_one_from_totals() {
        let mut profile =
            counted(&[("cycles", [990_000, 10_000]), ("instructions", [1_990_000, 10_000])]);
        assert_eq!(ratios(&profile, By::Function, 1), [("ipc".into(), None)]);
        profile.counters[0].is_sampled = false;
        assert_eq!(ratios(&profile, By::Function, 0), []);
        assert_eq!(ratios(&profile, By::Rank, 0), [("ipc".into(), Some(2.0))]);
    }

    #[test]
    fn parts_that_were_counted_on_different_threads_give_no_ratio() {
        let mut profile = counted(&[("cycles", [900, 100]), ("instructions", [1900, 100])]);
        assert_eq!(ratios(&profile, By::Function, 0), [("ipc".into(), Some(1900.0 / 900.0))]);
        let mut lacking = profile.threads[0].clone();
        lacking.counts[0] = None;
        profile.threads.push(lacking);
        assert_eq!(ratios(&profile, By::Function, 0), []);
    }
}
