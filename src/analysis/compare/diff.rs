//! What changed between two runs, and whether sampling error can explain it.
//!
//! A row's number of samples is taken to follow a Poisson distribution, so the variance of its cost
//! is the cost times the weight of one sample. A change is significant if it exceeds one sample
//! plus `sqrt(2 ln(2 rows / FALSE_ALARMS))` standard deviations. That is a Gaussian tail bound,
//! with the allowed rate of false alarms divided among all rows. With several runs on a side, costs are means, and
//! a change also has to be beyond the spread between the runs, which shows the machine's noise.

use std::cmp::Reverse;

use super::join::{RowCost, join_rows};
use super::matching::{Key, Matcher};
use super::spread::Difference;
use crate::analysis::query::call_tree::{Order, Shape, calls};
use crate::analysis::query::ranking::By;
use crate::analysis::query::selected::Selected;
use crate::analysis::query::tree_sums::{inclusive, preorder};
use crate::model::{CallTree, Id, Interner, Marker, NodeId};

/// Of two runs that differ only by sampling error, at most this share has any row marked.
pub const FALSE_ALARMS: f64 = 0.05;
/// About how often a sleeping thread's stack is sampled: at first, and once the rate has eased.
const OFF_CPU_PERIOD_NANOS: [f64; 2] = [50e6, 200e6];

pub struct Change {
    pub key: Key,
    pub function: Option<String>,
    /// `own` and `total` each hold the cost before and the cost after.
    pub own: [u64; 2],
    pub total: [u64; 2],
    pub is_significant: bool,
}

/// A frame of both runs' call trees, listed before its children.
pub struct ChangedBranch {
    pub depth: usize,
    pub name: String,
    pub total: [u64; 2],
    /// The frame's width in a flame graph: the sum, over its subtree, of each node's larger own
    /// cost.
    pub room: u64,
    pub is_significant: bool,
}

/// The cost that one sample stands for.
fn sample_weight(selected: &Selected) -> f64 {
    let (profile, period) = (selected.profile, selected.profile.longest_period_nanos() as f64);
    match selected.metric().is_time() {
        true if selected.is_timed => period.max(profile.grid.tick_nanos as f64),
        true => period,
        false => selected.series[0].coverage.grain,
    }
}

/// If one run has more `[unsampled]` time than the other, the surplus may belong to any row. So
/// this moves a row's two costs as close together as that surplus allows.
fn allow_for_unsampled([before, after]: [u64; 2], unsampled: [u64; 2]) -> [f64; 2] {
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

/// `weights` has the cost of one sample in each run, and `rows` is the number of rows that are
/// tested.
fn is_significant([before, after]: [f64; 2], weights: [f64; 2], rows: usize) -> bool {
    // A row without samples in one run still had that run's chance to get some.
    let variance =
        (before * weights[0] + after * weights[1]).max(before * weights[1] + after * weights[0]);
    let beyond_rounding = (after - before).abs() - weights[0].max(weights[1]);
    beyond_rounding > (2.0 * (2.0 * rows as f64 / FALSE_ALARMS).ln() * variance).sqrt()
}

/// Returns the rows of the runs before and of those after, the largest change of own cost first.
pub fn diff(sides: [&[&Selected]; 2], by: By) -> Vec<Change> {
    let runs = sides.concat();
    let (rows, places) = (join_rows(&runs, by), [0..sides[0].len(), sides[0].len()..runs.len()]);
    let mean = |of: &dyn Fn(usize) -> u64| {
        places.clone().map(|side| side.clone().map(of).sum::<u64>() / side.len() as u64)
    };
    let (count, unsampled) = (rows.len(), mean(&|run| unsampled(runs[run])));
    let change = |(key, (function, shares)): (Key, (Option<String>, Vec<RowCost>))| {
        let (own, total, waited) = (
            mean(&|run| shares[run].amount.own),
            mean(&|run| shares[run].amount.total),
            mean(&|run| shares[run].waited),
        );
        let weights = [0, 1].map(|side| {
            let (waited, run) = (waited[side] as f64 / own[side].max(1) as f64, sides[side][0]);
            let is_eased = run.profile.run.easing.is_some();
            (sample_weight(run) + waited * OFF_CPU_PERIOD_NANOS[usize::from(is_eased)])
                / sides[side].len() as f64
        });
        let each = Vec::from_iter(shares.iter().map(|share| share.amount.own as f64));
        let is_significant = is_significant(allow_for_unsampled(own, unsampled), weights, count)
            && Difference::between(places.clone().map(|side| &each[side])).is_beyond_spread();
        Change { key, function, own, total, is_significant }
    };
    let mut changes: Vec<_> = rows.into_iter().map(change).collect();
    changes.sort_by_key(|change| Reverse(change.own[0].abs_diff(change.own[1])));
    changes
}

/// Merges the two call trees, matching whole paths by their functions' names. Siblings are sorted
/// by name.
pub fn changed_calls(runs: [&Selected; 2]) -> Vec<ChangedBranch> {
    let mut names = Interner::<String, NodeId>::default();
    let mut tree = CallTree::default();
    let mut own = [Vec::new(), Vec::new()];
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
    let (totals, weights) = (own.map(|own| inclusive(nodes, &own)), runs.map(sample_weight));
    let unsampled = runs.map(unsampled);
    let by_name =
        |siblings: &mut [usize]| siblings.sort_by_key(|&index| names.get(nodes[index].label));
    let branch = |(index, depth): (usize, usize)| {
        let total = [totals[0][index], totals[1][index]];
        let is_significant =
            is_significant(allow_for_unsampled(total, unsampled), weights, nodes.len());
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
