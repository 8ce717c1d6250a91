//! Putting OpenMP workers under the call path that opened their region.
//!
//! A worker's stack ends in the runtime, so the rest of its path has to come from the thread that
//! opened the region. The evidence gives each of the worker's stacks votes for the places where it
//! can belong, and its exact costs are split as those votes are.

mod by_shares;
mod by_ticks;
mod paths;
mod votes;

use by_shares::OpenRegions;
use by_ticks::{Masters, TickPlacer};
pub use paths::JobPaths;
use paths::{Paths, Place};
use rustc_hash::FxHashMap;
use votes::{Votes, count, votes_for};

use super::totals::shares;
use crate::model::{
    Costs, FunctionId, LocationId, Node, NodeId, PathSums, Span, Thread, Timeline, extend_timeline,
};

/// What tells a worker's caller.
#[derive(Clone, Copy, PartialEq)]
pub enum Evidence {
    /// The timelines of a finished run.
    Ticks,
    /// The totals of one second of a running job.
    Shares,
}

/// The votes by which some costs are split. A stack without votes is split like the rest of its region.
#[derive(Default)]
struct Split {
    by_stack: Votes<NodeId>,
    by_region: Votes<Option<FunctionId>>,
}

struct Placer<'a> {
    paths: Paths<'a>,
    sums: PathSums,
}

impl Placer<'_> {
    fn split_of(&self, mut by_stack: Votes<NodeId>) -> Split {
        count(&mut by_stack);
        let region = |stack| self.paths.facts(stack).region;
        let by_region =
            by_stack.iter().map(|&((stack, place), weight)| ((region(stack), place), weight));
        let mut by_region: Votes<_> = by_region.collect();
        count(&mut by_region);
        Split { by_stack, by_region }
    }

    fn split(&mut self, costs: &mut Costs, split: &Split) {
        let Self { paths, sums } = self;
        let mut votes: (Vec<Place>, Vec<u64>) = Default::default();
        for (node, cost) in costs.iter() {
            let region = paths.facts(node).region;
            votes.extend(votes_for(&split.by_stack, paths.stack_of(node)));
            if votes.0.is_empty() {
                votes.extend(votes_for(&split.by_region, region));
            }
            match votes.0[..] {
                [] => sums
                    .add(paths.graft(node, region.map_or(Place::Idle, |_| Place::Unknown)), cost),
                [place] => sums.add(paths.graft(node, place), cost),
                _ => {
                    let parts = votes.0.iter().zip(shares(cost, &votes.1));
                    sums.add_all(parts.map(|(&place, part)| (paths.graft(node, place), part)));
                }
            }
            votes.0.clear();
            votes.1.clear();
        }
        *costs = sums.take();
    }

    /// Returns the path that `node` becomes at `tick`, and votes for its place with this `weight`.
    fn place_tick(
        &mut self,
        ticks: &mut TickPlacer,
        (node, tick): (NodeId, u32),
        weight: u64,
        votes: &mut Votes<NodeId>,
    ) -> NodeId {
        if self.paths.facts(node).worker_root.is_none() {
            return node;
        }
        let place = ticks.place(&self.paths, node, tick);
        votes.push(((self.paths.stack_of(node), place), weight));
        self.paths.graft(node, place)
    }

    fn place_by_ticks(&mut self, worker: &mut Thread, masters: &mut Masters) {
        let mut ticks = masters.for_worker(worker);
        let (mut votes, mut spans) = (Votes::default(), Vec::new());
        for span in worker.timeline.unpack() {
            for start in span.ticks() {
                let node = self.place_tick(&mut ticks, (span.node, start), 1, &mut votes);
                extend_timeline(&mut spans, Span { start, length: 1, node, ..span });
            }
        }
        worker.timeline = Timeline::new(spans);
        // A counter's samples have ticks of their own. All else is split as the time is.
        let mut counts = std::mem::take(&mut worker.counts);
        let split = self.split_of(votes);
        worker.all_costs_mut().for_each(|costs| self.split(costs, &split));
        for count in counts.iter_mut().flatten() {
            let mut votes = Votes::default();
            for burst in &mut count.bursts {
                let at = (burst.node, burst.tick as u32);
                burst.node = self.place_tick(&mut ticks, at, burst.events, &mut votes);
            }
            let split = self.split_of(votes);
            self.split(&mut count.costs, &split);
        }
        worker.counts = counts;
    }

    fn place_by_shares(&mut self, worker: &mut Thread, open: &OpenRegions) {
        let mut by_region = open.votes(&self.paths, worker);
        count(&mut by_region);
        let split = Split { by_region, ..Split::default() };
        worker.all_costs_mut().for_each(|costs| self.split(costs, &split));
    }
}

/// Each process's threads must be in the order of their creation. Returns the paths that it adds.
pub fn place_workers(
    threads: &mut [Thread],
    job: &JobPaths,
    evidence: Evidence,
) -> Vec<Node<LocationId>> {
    let mut placer = Placer { paths: Paths::new(job), sums: PathSums::default() };
    for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
        let mut processes = FxHashMap::<i32, (Masters, OpenRegions)>::default();
        for thread in rank {
            let (masters, open) = processes.entry(thread.pid).or_default();
            if thread.tid == thread.pid && evidence == Evidence::Ticks {
                masters.initial = Some(thread.timeline.clone());
            }
            let facts = |node| placer.paths.facts(node);
            let mut times = thread.costs.iter().chain(thread.waits.iter());
            let is_worker = times.any(|(node, _)| facts(node).worker_root.is_some());
            // Before it is placed, a worker's paths have only the regions that it opens itself.
            let is_master = thread.timeline.unpack().any(|span| facts(span.node).fork.is_some());
            match evidence {
                Evidence::Ticks if is_worker => placer.place_by_ticks(thread, masters),
                Evidence::Shares if is_worker => placer.place_by_shares(thread, open),
                _ => {}
            }
            match evidence {
                Evidence::Ticks if is_master => masters.add(thread),
                Evidence::Ticks => {}
                Evidence::Shares => open.add(&placer.paths, thread),
            }
        }
    }
    placer.paths.into_added()
}
