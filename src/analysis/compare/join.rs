//! Lines up the rows of several runs' tables.

use std::collections::BTreeMap;

use super::matching::{Key, Matcher};
use crate::analysis::query::amounts::Amount;
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::ranking::{By, rank_by};
use crate::analysis::query::selected::Selected;

/// One row in one run.
#[derive(Clone, Copy, Default)]
pub struct RowCost {
    pub amount: Amount,
    /// The part of the row's own wall time that was spent off the CPU.
    pub waited: u64,
}

/// For each row of any run, the function that holds it and its cost in each run. Rows are named as
/// in the last run.
pub fn join_rows(runs: &[&Selected], by: By) -> BTreeMap<Key, (Option<String>, Vec<RowCost>)> {
    let mut rows = BTreeMap::<Key, (Option<String>, Vec<RowCost>)>::new();
    for (position, selected) in runs.iter().enumerate() {
        let mut matcher = Matcher::new(selected.code, runs[runs.len() - 1].code);
        let cpu = selected.series.iter().position(|series| series.metric == Metric::Cpu);
        for row in rank_by(selected, by) {
            let (function, shares) = rows.entry(matcher.key(selected, by, &row)).or_default();
            shares.resize(runs.len(), RowCost::default());
            // The instances of a template share a line. The heaviest comes first, and gives the
            // name.
            if shares[position].amount.total == 0 {
                *function = row.function.map(|id| matcher.function(id));
            }
            let on_cpu =
                cpu.and_then(|cpu| row.amounts[cpu]).filter(|_| selected.metric() == Metric::Wall);
            let RowCost { amount, waited } = &mut shares[position];
            (amount.own, amount.total) = (amount.own + row.own, amount.total + row.total);
            *waited += on_cpu.map_or(0, |on_cpu| row.own.saturating_sub(on_cpu.own));
        }
    }
    rows.retain(|_, (_, shares)| shares.iter().any(|share| share.amount.own > 0));
    rows
}
