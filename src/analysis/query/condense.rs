//! Shrinks a selection to a bounded size for the HTML page, which works out every narrower
//! selection from the result. Totals stay exact.
//!
//! There are three steps. Neighbouring ranks or threads are merged into lanes, in groups that
//! double until the lanes and their costs fit. Then only every `stride`th tick of the timeline is
//! kept. Last, the counters' samples are summed over spans that grow fourfold until they fit.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::amounts::Scope;
use super::category::{Category, State};
use super::metrics::Metric;
use super::selected::Selected;
use crate::model::{Id, LoopCopy, Node, NodeId, Thread};

#[derive(Clone, Copy)]
pub struct Limits {
    pub lanes: usize,
    /// `costs`, `cells` and `bursts` are limits for all lanes together.
    pub costs: usize,
    pub cells: u64,
    pub bursts: usize,
}

/// One of the profile's paths: where it is shown, and what kind of time it is.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub node: NodeId,
    /// The leaf of its caller.
    pub parent: Option<u32>,
    pub category: Category,
    pub is_on_cpu: bool,
    /// The node in `nests` of the innermost loop around it, and whether the cost is that loop's
    /// own.
    pub nest: Option<(NodeId, bool)>,
}

/// One thread, or several that are shown as one.
pub struct Lane<'a> {
    pub threads: Vec<&'a Thread>,
    /// Lists of a leaf and its cost. The first list is wall time, and one follows for each counter.
    pub costs: Vec<Vec<(u32, u64)>>,
    pub first_tick: u32,
    /// The leaf at each thinned tick from `first_tick` on. The lane's threads fill the cells in
    /// turn.
    pub cells: Vec<Option<u32>>,
    /// For each of the counters: a thinned tick, a leaf, and events.
    pub bursts: Vec<Vec<(u32, u32, u64)>>,
}

pub struct Condensed<'a> {
    pub leaves: Vec<Leaf>,
    pub nests: Vec<Node<LoopCopy>>,
    /// The indices of the series that are counters with call paths, and of memory.
    pub counters: Vec<usize>,
    pub lanes: Vec<Lane<'a>>,
    /// How many ranks, and how many threads of each, share a lane.
    pub grouping: [u32; 2],
    /// One thinned tick stands for this many of the profile's.
    pub stride: u32,
    /// The counters' samples are summed over this many thinned ticks.
    pub burst_ticks: u32,
}

fn grouped<'a>(threads: &[&'a Thread], [ranks, numbers]: [u32; 2]) -> Vec<Vec<&'a Thread>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for &thread in threads {
        groups
            .entry((thread.rank.0 / ranks, thread.number / numbers, thread.is_helper))
            .or_default()
            .push(thread);
    }
    groups.into_values().collect()
}

fn sorted<K: Ord, V>(sums: FxHashMap<K, V>) -> Vec<(K, V)> {
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    sums
}

/// The selected ticks from the start of the first of these threads to the end of the last.
fn lifetime(selected: &Selected, threads: &[&Thread]) -> std::ops::Range<u32> {
    let (window, spans) = (&selected.window.ticks, threads.iter().map(|thread| &thread.timeline));
    let start = spans.clone().filter_map(|spans| Some(spans.first()?.start)).min().unwrap_or(0);
    let end = spans.filter_map(|spans| Some(spans.last()?.ticks().end)).max().unwrap_or(0);
    start.max(window.start)..end.min(window.end)
}

/// Gives the lanes about `limit` cells in all, and returns the stride that this takes.
fn fill_cells(selected: &Selected, lanes: &mut [Lane], leaf_of: &[Option<u32>], limit: u64) -> u32 {
    let cells: u64 = lanes.iter().map(|lane| lifetime(selected, &lane.threads).len() as u64).sum();
    let stride = cells.div_ceil(limit).max(1) as u32;
    for lane in lanes {
        let lifetime = lifetime(selected, &lane.threads);
        lane.first_tick = lifetime.start.div_ceil(stride);
        lane.cells =
            vec![None; lifetime.end.div_ceil(stride).saturating_sub(lane.first_tick) as usize];
        for (position, thread) in lane.threads.iter().enumerate() {
            for (tick, node) in selected.paths_by_tick(thread, stride) {
                let at = (tick / stride - lane.first_tick) as usize;
                if at % lane.threads.len() == position {
                    lane.cells[at] = leaf_of[node.index()];
                }
            }
        }
    }
    stride
}

/// Returns the leaves, and for each of the profile's paths its leaf, if it is in focus.
fn leaves(selected: &Selected, nests: &[Option<(NodeId, bool)>]) -> (Vec<Leaf>, Vec<Option<u32>>) {
    let (mut leaves, mut leaf_of) = (Vec::new(), Vec::<Option<u32>>::new());
    for (index, placed) in selected.placed.iter().enumerate() {
        let class = selected.classes[index];
        let leaf = placed.as_ref().map(|placed| Leaf {
            node: placed.node,
            parent: selected.profile.nodes[index].parent.and_then(|above| leaf_of[above.index()]),
            category: class.category(),
            is_on_cpu: class.state == State::Running,
            nest: nests[index],
        });
        leaf_of.push(leaf.map(|_| leaves.len() as u32));
        leaves.extend(leaf);
    }
    (leaves, leaf_of)
}

pub fn condense<'a>(selected: &Selected<'a>, limits: Limits) -> Condensed<'a> {
    let nests = selected.nests();
    let (leaves, leaf_of) = leaves(selected, &nests.of_nodes);
    let has_paths = |&index: &usize| {
        let series = &selected.series[index];
        !series.metric.is_time()
            && series.coverage.counted_threads > 0
            && selected.has_values(index, Scope::Code)
    };
    let counters: Vec<_> = (0..selected.series.len()).filter(has_paths).collect();
    let metrics = || counters.iter().map(|&index| selected.series[index].metric);

    let lane = |threads: Vec<&'a Thread>| {
        let costs = [Metric::Wall].into_iter().chain(metrics()).map(|metric| {
            let mut sums = FxHashMap::<u32, u64>::default();
            for thread in &threads {
                selected.visit_all_costs(metric, thread, selected.ticks(), |node, cost| {
                    leaf_of[node.index()].inspect(|&leaf| *sums.entry(leaf).or_default() += cost);
                });
            }
            sorted(sums)
        });
        Lane {
            costs: costs.collect(),
            threads,
            first_tick: 0,
            cells: Vec::new(),
            bursts: Vec::new(),
        }
    };
    let highest =
        |number: fn(&&Thread) -> u32| selected.threads.iter().map(number).max().unwrap_or(0);
    let highest = [highest(|thread| thread.rank.0), highest(|thread| thread.number)];
    let mut grouping = [1; 2];
    let mut lanes = loop {
        let groups = grouped(&selected.threads, grouping);
        let coarser = [1, 0].into_iter().filter(|&by| grouping[by] <= highest[by]);
        let coarser = coarser.max_by_key(|&by| highest[by] / grouping[by]);
        if groups.len() <= limits.lanes || coarser.is_none() {
            let lanes: Vec<_> = groups.into_iter().map(lane).collect();
            if coarser.is_none()
                || lanes.iter().flat_map(|lane| &lane.costs).map(Vec::len).sum::<usize>()
                    <= limits.costs
            {
                break lanes;
            }
        }
        coarser.inspect(|&by| grouping[by] = grouping[by].saturating_mul(2));
    };

    let stride = fill_cells(selected, &mut lanes, &leaf_of, limits.cells);
    let mut burst_ticks = 1;
    loop {
        for lane in &mut lanes {
            let bursts = metrics().map(|metric| {
                let mut sums = FxHashMap::<_, u64>::default();
                for burst in lane.threads.iter().flat_map(|thread| {
                    selected.bursts(metric, thread, selected.window.ticks.clone())
                }) {
                    let tick = burst.tick as u32 / stride / burst_ticks * burst_ticks;
                    leaf_of[burst.node.index()]
                        .inspect(|&leaf| *sums.entry((tick, leaf)).or_default() += burst.events);
                }
                sorted(sums)
                    .into_iter()
                    .map(|((tick, leaf), events)| (tick, leaf, events))
                    .collect()
            });
            lane.bursts = bursts.collect();
        }
        let count: usize = lanes.iter().flat_map(|lane| &lane.bursts).map(Vec::len).sum();
        if count <= limits.bursts || burst_ticks > selected.profile.grid.ticks / stride {
            break;
        }
        burst_ticks *= 4;
    }
    Condensed {
        leaves,
        nests: nests.tree.values().to_vec(),
        counters,
        lanes,
        grouping,
        stride,
        burst_ticks,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::{Script, job};

    #[test]
    fn past_the_limits_ranks_share_lanes_and_ticks_are_thinned_but_totals_stay() {
        let (even, odd): (&[Script], &[Script]) =
            (&[&[("main:1", 701)]], &[&[("main:1", 300), ("main:2 [blocked]", 401)]]);
        let profile = job(&[even, odd].repeat(5));
        let selected = Selection::default().apply(&profile).unwrap();
        let roomy = Limits { lanes: 10, costs: 15, cells: 7010, bursts: 0 };
        for (limits, expected) in [
            (roomy, (10, 1, 1)),
            (Limits { lanes: 4, ..roomy }, (3, 4, 1)),
            (Limits { costs: 14, cells: 500, ..roomy }, (5, 2, 8)),
        ] {
            let Condensed { lanes, grouping, stride, leaves, .. } = condense(&selected, limits);
            assert_eq!((lanes.len(), grouping[0], stride), expected);
            let is_blocked = |leaf: u32| !leaves[leaf as usize].is_on_cpu;
            let costs =
                lanes.iter().flat_map(|lane| &lane.costs[0]).filter(|cost| is_blocked(cost.0));
            assert_eq!(costs.map(|cost| cost.1).sum::<u64>(), 5 * 401 * profile.grid.tick_nanos);
            let ticks = |lane: &Lane| {
                lane.cells.iter().flatten().filter(|&&leaf| is_blocked(leaf)).count()
                    * lane.threads.len()
            };
            let seen = lanes.iter().map(ticks).sum::<usize>() * stride as usize;
            assert!(seen.abs_diff(5 * 401) <= 10 * stride as usize, "{seen}");
        }
    }
}
