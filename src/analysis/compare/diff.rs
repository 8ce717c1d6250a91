//! What changed between two runs, and whether sampling error can explain it.

use std::cmp::Reverse;

use super::{Key, Matcher, Share, joined};
use crate::analysis::{By, Order, Selected, Shape, calls, inclusive, preorder};
use crate::model::{CallTree, Id, Interner, Marker, NodeId};

/// Of two runs that differ only by sampling error, at most this share has any row marked.
pub const FALSE_ALARMS: f64 = 0.05;
/// A sleeping thread's stack is looked at about this seldom, and once the rate has been eased.
const NANOS_BETWEEN_LOOKS: [f64; 2] = [50e6, 200e6];

pub struct Change {
    pub key: Key,
    pub function: Option<String>,
    /// These two are before and after.
    pub own: [u64; 2],
    pub total: [u64; 2],
    pub is_significant: bool,
}

/// A frame of both runs' call trees, listed before its children.
pub struct ChangedBranch {
    pub depth: usize,
    pub name: String,
    pub total: [u64; 2],
    /// Enough for it in either run.
    pub room: u64,
    pub is_significant: bool,
}

/// What one sample stands for.
fn grain(selected: &Selected) -> f64 {
    let (profile, period) = (selected.profile, selected.profile.longest_period_nanos() as f64);
    match selected.metric().is_time() {
        true if selected.is_timed => period.max(profile.grid.tick_nanos as f64),
        true => period,
        false => selected.series[0].coverage.grain,
    }
}

/// Any row may lack what one run has more than the other in `[unsampled]`.
fn closest([before, after]: [u64; 2], unsampled: [u64; 2]) -> [f64; 2] {
    let raised =
        |own: u64, other: u64, hidden: u64| own.saturating_add(hidden).min(other.max(own)) as f64;
    [
        raised(before, after, unsampled[0].saturating_sub(unsampled[1])),
        raised(after, before, unsampled[1].saturating_sub(unsampled[0])),
    ]
}

fn unsampled(selected: &Selected) -> u64 {
    let nodes = selected.nodes.iter().zip(selected.own());
    nodes
        .filter(|(node, _)| selected.code.function_at(node.label).is(Marker::Unsampled))
        .map(|(_, own)| own)
        .sum()
}

/// Counts of samples vary no more than Poisson's do. The bar rises with the number of `rows`.
pub(super) fn is_significant([before, after]: [f64; 2], grains: [f64; 2], rows: usize) -> bool {
    // A row without samples in one run still had that run's chance to get some.
    let variance =
        (before * grains[0] + after * grains[1]).max(before * grains[1] + after * grains[0]);
    let beyond_rounding = (after - before).abs() - grains[0].max(grains[1]);
    beyond_rounding > (2.0 * (2.0 * rows as f64 / FALSE_ALARMS).ln() * variance).sqrt()
}

/// The largest change of own cost first.
pub fn diff(runs: [&Selected; 2], by: By) -> Vec<Change> {
    let rows = joined(&runs, by);
    let (count, unsampled) = (rows.len(), runs.map(unsampled));
    let change = |(key, (function, shares)): (Key, (Option<String>, Vec<Share>))| {
        let own = [0, 1].map(|run| shares[run].amount.own);
        let grains = [0, 1].map(|run| {
            let waited = shares[run].waited as f64 / own[run].max(1) as f64;
            let is_eased = runs[run].profile.run.easing.is_some();
            grain(runs[run]) + waited * NANOS_BETWEEN_LOOKS[usize::from(is_eased)]
        });
        let (total, is_significant) = (
            [0, 1].map(|run| shares[run].amount.total),
            is_significant(closest(own, unsampled), grains, count),
        );
        Change { key, function, own, total, is_significant }
    };
    let mut changes: Vec<_> = rows.into_iter().map(change).collect();
    changes.sort_by_key(|change| Reverse(change.own[0].abs_diff(change.own[1])));
    changes
}

/// Siblings are in the order of their names.
pub fn changed_calls(runs: [&Selected; 2]) -> Vec<ChangedBranch> {
    let (mut names, mut tree, mut own) =
        (Interner::<String, NodeId>::default(), CallTree::default(), [Vec::new(), Vec::new()]);
    for (selected, own) in runs.iter().zip(&mut own) {
        let (mut matcher, mut path) = (Matcher::new(selected.code, runs[1].code), Vec::new());
        for branch in calls(selected, Shape::default(), Order::Name) {
            let Some(function) = branch.label.function() else { continue };
            path.truncate(branch.depth);
            let node = tree.child(path.last().copied(), names.id(matcher.function(function)));
            path.push(node);
            own.resize(own.len().max(node.index() + 1), 0);
            own[node.index()] += branch.own;
        }
    }
    let nodes = tree.values();
    own.iter_mut().for_each(|own| own.resize(nodes.len(), 0));
    let room =
        inclusive(nodes, &own[0].iter().zip(&own[1]).map(|(&a, &b)| a.max(b)).collect::<Vec<_>>());
    let (totals, grains) = (own.map(|own| inclusive(nodes, &own)), runs.map(grain));
    let unsampled = runs.map(unsampled);
    let by_name =
        |siblings: &mut [usize]| siblings.sort_by_key(|&index| names.get(nodes[index].label));
    let branch = |(index, depth): (usize, usize)| {
        let total = [totals[0][index], totals[1][index]];
        let is_significant = is_significant(closest(total, unsampled), grains, nodes.len());
        ChangedBranch {
            depth,
            name: names.get(nodes[index].label).clone(),
            total,
            room: room[index],
            is_significant,
        }
    };
    preorder(nodes, &room, by_name).into_iter().map(branch).collect()
}
