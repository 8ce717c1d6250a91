//! How rows' shares change over time.

use rustc_hash::FxHashMap;

use super::ranking::{By, Row, subjects};
use super::selected::Selected;
use crate::model::Id;

const PERIODS: u32 = 10;

/// Each row's share of the main metric in each period, or `None` for a period without any cost. The
/// periods are a live profile's last ticks, or else equal parts of the run.
pub fn trends(selected: &Selected, by: By, rows: &[Row]) -> Vec<Vec<Option<f64>>> {
    let positions: FxHashMap<_, _> = (0..).zip(rows).map(|(at, row)| (row.subject, at)).collect();
    let (in_no_row, out_of_focus) = (rows.len(), rows.len() + 1);
    let slots =
        subjects(selected, by).into_iter().zip(&selected.placed).map(|(subject, placed)| {
            let other = if placed.is_some() { in_no_row } else { out_of_focus };
            subject.and_then(|subject| positions.get(&subject).copied()).unwrap_or(other)
        });
    let slots: Vec<_> = slots.collect();
    let ticks = selected.profile.grid.ticks;
    let edge = |period: u32| match selected.profile.is_live {
        true => (ticks + period).saturating_sub(PERIODS),
        false => (u64::from(ticks) * u64::from(period) / u64::from(PERIODS)) as u32,
    };
    let mut sums = vec![vec![0; rows.len() + 2]; PERIODS as usize];
    for thread in selected.pooled(selected.metric(), true) {
        for (period, sums) in (0..).zip(&mut sums) {
            let ticks = Some(edge(period)..edge(period + 1));
            selected.visit_costs(selected.metric(), thread, ticks, |node, cost| {
                sums[slots[node.index()]] += cost
            });
        }
    }
    let totals: Vec<u64> = sums.iter().map(|sums| sums[..out_of_focus].iter().sum()).collect();
    let trend = |row: usize| {
        let share = |(sums, &total): (&Vec<u64>, &u64)| {
            (total > 0).then(|| sums[row] as f64 / total as f64)
        };
        sums.iter().zip(&totals).map(share).collect()
    };
    (0..rows.len()).map(trend).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::job;
    use crate::analysis::{Selection, rank_by};

    #[test]
    fn a_change_of_phase_shows_in_both_rows() {
        let profile = job(&[&[&[("main:1", 35), ("main:2", 55), ("main:3 [blocked]", 10)]]]);
        let selected = Selection::default().apply(&profile).unwrap();
        let trends = trends(&selected, By::Line, &rank_by(&selected, By::Line));
        let rising = [0.0, 0.0, 0.0, 0.5, 1.0, 1.0, 1.0, 1.0, 1.0];
        assert_eq!(trends[0][..9], rising.map(Some));
        assert_eq!(trends[1][..9], rising.map(|share| Some(1.0 - share)));
        assert_eq!(trends[0][9], None);
    }
}
