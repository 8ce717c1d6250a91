//! How evenly each row's cost is spread over the ranks or threads.

use std::cmp::Reverse;

use anyhow::ensure;
use rustc_hash::FxHashMap;

use super::amounts::Scope;
use super::ranking::{By, Row, Subject, rank_by, subjects};
use super::selected::{Selected, Split};
use crate::model::{Id, Thread};

pub struct Spread {
    pub row: Row,
    pub min: u64,
    pub mean: u64,
    pub max: u64,
    /// The rank or thread that has the minimum, as `3` or `3.1`.
    pub min_at: String,
    pub max_at: String,
}

pub struct Balance {
    pub across: Split,
    /// The number of ranks or threads that are compared.
    pub participants: usize,
    /// The rows whose maximum is furthest above their mean come first.
    pub rows: Vec<Spread>,
}

/// Without `across`, this compares ranks, or the threads if only one rank is selected.
pub fn balance(selected: &Selected, by: By, across: Option<Split>) -> anyhow::Result<Balance> {
    ensure!(
        by.scope() == Scope::Code,
        "balance compares code. For ranks, threads or hosts as rows, use `report`."
    );
    let is_one_rank = selected.threads.windows(2).all(|pair| pair[0].rank == pair[1].rank);
    let across = across.unwrap_or(if is_one_rank { Split::Thread } else { Split::Rank });
    let takes_part = |thread: &&Thread| {
        (selected.has_helpers || !thread.is_helper) && selected.metric().is_counted(thread)
    };
    let threads: Vec<_> = selected.threads.iter().copied().filter(takes_part).collect();
    let participants: Vec<_> =
        threads.chunk_by(|a, b| across == Split::Rank && a.rank == b.rank).collect();
    let subjects = subjects(selected, by);
    let mut costs_by_row = FxHashMap::<Subject, Vec<(usize, u64)>>::default();
    for (participant, threads) in participants.iter().enumerate() {
        for (node, cost) in
            threads.iter().flat_map(|thread| selected.path_costs(selected.metric(), thread))
        {
            let Some(subject) = subjects[node.index()] else { continue };
            let costs = costs_by_row.entry(subject).or_default();
            match costs.last_mut() {
                Some((last, sum)) if *last == participant => *sum += cost,
                _ => costs.push((participant, cost)),
            }
        }
    }
    let label = |participant: usize| match across {
        Split::Rank => participants[participant][0].rank.to_string(),
        Split::Thread => participants[participant][0].label(),
    };
    let spread = |row: Row| {
        let costs = costs_by_row.get(&row.subject)?;
        let absent = (0..participants.len())
            .find(|&participant| costs.get(participant).is_none_or(|own| own.0 != participant));
        let least = absent
            .map(|participant| (participant, 0))
            .or(costs.iter().copied().min_by_key(|own| own.1))?;
        let most = costs.iter().copied().min_by_key(|own| Reverse(own.1))?;
        let mean = costs.iter().map(|own| own.1).sum::<u64>() / participants.len() as u64;
        Some(Spread {
            row,
            min: least.1,
            mean,
            max: most.1,
            min_at: label(least.0),
            max_at: label(most.0),
        })
    };
    let mut rows: Vec<_> = rank_by(selected, by).into_iter().filter_map(spread).collect();
    rows.sort_by_key(|spread| Reverse(spread.max - spread.mean));
    Ok(Balance { across, participants: participants.len(), rows })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::job;

    #[test]
    fn a_rank_without_the_row_holds_its_minimum() {
        let profile =
            job(&[&[&[("main:1", 6), ("main:2", 3)]], &[&[("main:1", 2)]], &[&[("main:1", 4)]]]);
        let selected = Selection::default().apply(&profile).unwrap();
        let rows = balance(&selected, By::Line, None).unwrap().rows;
        let tick = profile.grid.tick_nanos;
        let facts = rows.iter().map(|row| {
            ([row.min, row.mean, row.max].map(|cost| cost / tick), &row.min_at[..], &row.max_at[..])
        });
        assert_eq!(facts.collect::<Vec<_>>(), [([2, 4, 6], "1", "0"), ([0, 1, 3], "1", "0")]);
    }
}
