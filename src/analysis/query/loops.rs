//! The cost of each loop, and the vector width that it runs at.
//!
//! A loop's costs are the sums over its nodes in the tree of loops, and its width is the one that has
//! most of its cost.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::amounts::{Amount, Amounts};
use super::nests::Nests;
use super::selected::Selected;
use super::tree_sums::{inclusive, sum_by};
use crate::model::{Extent, Id, LoopId, Marks, Width};

/// A loop shows the marks (such as `div` or `call`) of those copies that have at least one part in
/// this many of its cost.
const LEAST_MARKED_PART: u64 = 50;

/// What is known of a loop beside its cost.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LoopFacts {
    /// The loop's own cost by vector width, largest first. A loop without own cost uses its total
    /// cost.
    pub widths: Vec<(Width, u64)>,
    pub marks: Marks,
    /// The enclosing loop on this loop's heaviest path. It may be in a caller.
    pub parent: Option<LoopId>,
    /// The number of enclosing loops on that path.
    pub depth: usize,
    pub is_innermost: bool,
}

impl LoopFacts {
    pub fn width(&self) -> Width {
        self.widths.first().map_or(Width::Unknown, |most| most.0)
    }
}

impl Nests {
    /// Returns two costs for each node of the tree: its own, and its own plus that of the code that
    /// it calls outside any deeper loop.
    fn costs(&self, by_path: &[u64]) -> [Vec<u64>; 2] {
        let mut costs = [(); 2].map(|()| vec![0; self.tree.values().len()]);
        for (&(path, is_own), &cost) in
            self.of_nodes.iter().zip(by_path).filter_map(|(at, cost)| Some((at.as_ref()?, cost)))
        {
            costs[0][path.index()] += if is_own { cost } else { 0 };
            costs[1][path.index()] += cost;
        }
        costs
    }
}

/// Each loop that has any cost in the main series or in those `beside` it.
pub fn loop_amounts(selected: &Selected, beside: &[usize]) -> Vec<(LoopId, Amounts)> {
    let (nests, loops) = (selected.nests(), selected.loops());
    let nodes = nests.tree.values();
    let sums = selected.series.iter().map(|series| {
        let [own, all] = nests.costs(&series.by_path);
        let mut amounts = vec![Amount::default(); loops.len()];
        nodes.iter().zip(own).for_each(|(node, own)| amounts[node.label.of.index()].own += own);
        for (id, sum) in sum_by(nodes, &all, |index| Some(nodes[index].label.of)) {
            amounts[id.index()].total = sum.total;
        }
        amounts
    });
    let sums: Vec<_> = sums.collect();
    let has_cost = |&index: &usize| {
        let mut shown = [0].iter().chain(beside).map(|&series| sums[series][index]);
        shown.any(|amount| {
            amount.own > 0 || amount.total > 0 && loops[index].extent != Extent::NotDecoded
        })
    };
    let amounts =
        |index| (LoopId::from_index(index), selected.amounts(|series| sums[series][index]));
    (0..loops.len()).filter(has_cost).map(amounts).collect()
}

/// The facts of each of the profile's loops. The copies are weighted by the series with this index.
pub fn loop_facts(selected: &Selected, series: usize) -> Vec<LoopFacts> {
    let nests = selected.nests();
    let (nodes, [own, all]) = (nests.tree.values(), nests.costs(&selected.series[series].by_path));
    let totals = inclusive(nodes, &all);
    let mut copies = vec![Vec::new(); nests.loops.len()];
    nodes.iter().enumerate().for_each(|(index, node)| copies[node.label.of.index()].push(index));
    let facts = nests
        .has_inner
        .iter()
        .map(|&has_inner| LoopFacts { is_innermost: !has_inner, ..LoopFacts::default() });
    let mut facts: Vec<_> = facts.collect();
    let is_loop = |id: &LoopId| nests.loops[id.index()].extent != Extent::NotDecoded;
    for (facts, copies) in facts.iter_mut().zip(copies) {
        let sum = |costs: &[u64]| copies.iter().map(|&copy| costs[copy]).sum::<u64>();
        let (weights, whole) = (if sum(&own) > 0 { &own } else { &totals }, sum(&totals));
        let mut widths = BTreeMap::<Width, u64>::new();
        let mut marked = FxHashMap::<Marks, u64>::default();
        for &copy in &copies {
            *widths.entry(nodes[copy].label.width).or_default() += weights[copy];
            *marked.entry(nodes[copy].label.marks).or_default() += totals[copy];
        }
        facts.widths = widths.into_iter().collect();
        facts.widths.sort_by_key(|&(width, cost)| Reverse((cost, width)));
        facts.marks = marked
            .into_iter()
            .filter(|part| part.1 >= whole / LEAST_MARKED_PART)
            .map(|part| part.0)
            .collect();
        let heaviest =
            copies.iter().min_by_key(|&&copy| Reverse(totals[copy])).map(|&copy| nodes[copy]);
        let around =
            std::iter::successors(heaviest, |inner| inner.parent.map(|outer| nodes[outer.index()]));
        let mut around = around.skip(1).map(|outer| outer.label.of).filter(is_loop).peekable();
        (facts.parent, facts.depth) = (around.peek().copied(), around.count());
    }
    facts
}

impl Selected<'_> {
    /// The bits of the widest vectors that all hosts have.
    pub fn widest_vectors(&self) -> Option<u32> {
        self.profile.hosts.iter().map(|host| host.cpu.vector_bits).filter(|&bits| bits > 0).min()
    }

    /// The bits of a vector: 0 for scalar code, and `None` if unknown.
    pub fn vector_bits(&self, width: Width) -> Option<u32> {
        match width {
            Width::Unknown => None,
            Width::Scalar => Some(0),
            Width::Bits128 | Width::Neon => Some(128),
            Width::Bits256 => Some(256),
            Width::Bits512 => Some(512),
            Width::Sve => self.widest_vectors(),
        }
    }
}
