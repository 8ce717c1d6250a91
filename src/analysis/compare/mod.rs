//! Several runs side by side: before and after a change, and at several sizes.

mod caveats;
mod diff;
mod matching;
mod scaling;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use caveats::caveats;
pub use diff::{Change, ChangedBranch, FALSE_ALARMS, changed_calls, diff};
pub use matching::Key;
use matching::Matcher;
pub use scaling::{Growth, Load, Scaling, Step, growth, scaling};

use super::{Amount, By, Metric, Selected, rank_by};

/// A run, by the name that the user knows it by.
pub struct Named<'a> {
    pub name: String,
    pub selected: Selected<'a>,
}

/// One row in one run.
#[derive(Clone, Copy, Default)]
struct Share {
    amount: Amount,
    /// The part of its own wall time that is off the CPU.
    waited: u64,
}

/// The rows of all `runs`, named as the last one names them, each with the function that it is in.
fn joined(runs: &[&Selected], by: By) -> BTreeMap<Key, (Option<String>, Vec<Share>)> {
    let mut rows = BTreeMap::<Key, (Option<String>, Vec<Share>)>::new();
    for (position, selected) in runs.iter().enumerate() {
        let mut matcher = Matcher::new(selected.code, runs[runs.len() - 1].code);
        let cpu = selected.series.iter().position(|series| series.metric == Metric::Cpu);
        for row in rank_by(selected, by) {
            let (function, shares) = rows.entry(matcher.key(selected, by, &row)).or_default();
            shares.resize(runs.len(), Share::default());
            // Of the instances of a template, the heaviest comes first.
            if shares[position].amount.total == 0 {
                *function = row.function.map(|id| matcher.function(id));
            }
            let on_cpu =
                cpu.and_then(|cpu| row.amounts[cpu]).filter(|_| selected.metric() == Metric::Wall);
            let Share { amount, waited } = &mut shares[position];
            (amount.own, amount.total) = (amount.own + row.own, amount.total + row.total);
            *waited += on_cpu.map_or(0, |on_cpu| row.own.saturating_sub(on_cpu.own));
        }
    }
    rows.retain(|_, (_, shares)| shares.iter().any(|share| share.amount.own > 0));
    rows
}
