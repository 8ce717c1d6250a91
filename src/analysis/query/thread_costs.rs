//! One thread's costs in the shapes that the exports need: by category, or as samples in time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::category::{Category, State};
use super::metrics::{Metric, Series};
use super::selected::Selected;
use crate::model::{Id, NodeId, Thinning, Thread};

/// A shown path at one tick, and how much of a metric that stands for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TimedSample {
    pub tick: u32,
    pub node: NodeId,
    pub amount: f64,
}

impl Selected<'_> {
    /// The series that were measured on any selected thread, the main one first.
    pub fn measured(&self) -> impl Iterator<Item = &Series> + Clone {
        self.series.iter().filter(|series| series.coverage.counted_threads > 0)
    }

    /// A thread's costs, summed by shown node and category.
    pub fn costs_by_category(
        &self,
        metric: Metric,
        thread: &Thread,
    ) -> BTreeMap<(NodeId, Category), u64> {
        let mut sums = BTreeMap::new();
        self.visit_costs(metric, thread, self.ticks(), |node, cost| {
            if let Some(placed) = self.placed[node.index()] {
                *sums.entry((placed.node, self.classes[node.index()].category())).or_default() +=
                    cost;
            }
        });
        sums
    }

    /// The profile's path at each selected tick that is a multiple of `stride`.
    pub(in crate::analysis) fn paths_by_tick<'a>(
        &'a self,
        thread: &'a Thread,
        stride: u32,
    ) -> impl Iterator<Item = (u32, NodeId)> {
        let thinning = Thinning::from_multiple(0, stride.into());
        self.window.spans(thread).flat_map(move |span| {
            let kept = thinning.kept(span.start.into()..span.ticks().end.into());
            kept.map(move |number| (number * stride, self.charged(span.node, span.in_kernel)))
        })
    }

    /// A thread's samples in order of time. CPU and wall time are sampled at every `stride`th tick,
    /// and a counter keeps its own samples.
    pub fn samples(&self, metric: Metric, thread: &Thread, stride: u32) -> Vec<TimedSample> {
        let mut samples = Vec::new();
        let mut add = |tick, node: NodeId, amount: u64| {
            let placed =
                self.placed[node.index()].filter(|_| amount > 0 && self.shows(metric, thread));
            samples.extend(placed.map(|placed| TimedSample {
                tick,
                node: placed.node,
                amount: amount as f64,
            }));
        };
        if !metric.is_time() {
            self.bursts(metric, thread, self.window.ticks.clone())
                .for_each(|burst| add(burst.tick as u32, burst.node, burst.events));
        } else {
            let counts = |node: NodeId| {
                metric == Metric::Wall || self.classes[node.index()].state == State::Running
            };
            let nanos = self.profile.grid.tick_nanos.saturating_mul(stride.into());
            self.paths_by_tick(thread, stride)
                .filter(|at| counts(at.1))
                .for_each(|(tick, node)| add(tick, node, nanos));
        }
        samples.sort_by_key(|sample| sample.tick);
        samples
    }

    /// Like `samples`, but scaled so that each node's amounts add up to its exact total. A node
    /// that has a cost but no sample gets one at the last tick.
    pub fn scaled_samples(&self, metric: Metric, thread: &Thread, stride: u32) -> Vec<TimedSample> {
        let mut samples = self.samples(metric, thread, stride);
        let mut totals = BTreeMap::<NodeId, u64>::new();
        let mut seen = FxHashMap::<NodeId, f64>::default();
        self.costs(metric, thread)
            .for_each(|(node, cost)| *totals.entry(node).or_default() += cost);
        samples.iter().for_each(|sample| *seen.entry(sample.node).or_default() += sample.amount);
        for sample in &mut samples {
            sample.amount *=
                totals.get(&sample.node).map_or(0.0, |&total| total as f64) / seen[&sample.node];
        }
        let tick = samples.last().map_or(self.window.ticks.start, |last| last.tick);
        let unseen = totals.into_iter().filter(|(node, _)| !seen.contains_key(node));
        samples.extend(unseen.map(|(node, total)| TimedSample {
            tick,
            node,
            amount: total as f64,
        }));
        samples
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::job;

    #[test]
    fn thinning_keeps_each_paths_total() {
        let profile = job(&[&[&[("main:1", 5), ("main:2", 2), ("main:3 [blocked]", 9)]]]);
        let selected = Selection::default().apply(&profile).unwrap();
        let tick = profile.grid.tick_nanos as f64;
        let samples = selected.scaled_samples(Metric::Cpu, &profile.threads[0], 4);
        let shape: Vec<_> =
            samples.iter().map(|sample| (sample.tick, sample.amount / tick)).collect();
        assert_eq!(shape, [(0, 2.5), (4, 2.5), (4, 2.0)]);
    }
}
