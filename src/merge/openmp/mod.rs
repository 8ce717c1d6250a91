//! Putting OpenMP workers under the call path that opened their region.
//!
//! A worker's stack ends in the runtime. The thread that opened the region has the rest of the
//! path, at the same moment. So each tick of a worker goes under the nearest tick at which some
//! thread had that very region open, and its exact costs are split as its ticks are.

mod by_shares;
mod paths;

use std::ops::Range;

pub use by_shares::{OpenRegions, Placer};
pub use paths::Known;
use paths::{Paths, Place};
use rustc_hash::FxHashMap;

use super::totals::shares;
use crate::model::{
    Costs, FunctionId, LocationId, Node, NodeId, PathSums, Span, Thread, extend_timeline,
};

/// If a region's caller changes more often than once in this many ticks, each is only a fair draw.
const TICKS_PER_CHANGE: usize = 4;

/// When one thread had a region open, ascending, and under which path.
#[derive(Default)]
struct Openings {
    seen: Vec<(Range<u32>, NodeId)>,
    changes: usize,
    ticks: usize,
}

impl Openings {
    fn add(&mut self, ticks: Range<u32>, fork: NodeId) {
        self.ticks += ticks.len();
        match self.seen.last_mut() {
            Some((last, same)) if *same == fork && last.end >= ticks.start => last.end = ticks.end,
            last => {
                self.changes += usize::from(last.is_some_and(|last| last.1 != fork));
                self.seen.push((ticks, fork));
            }
        }
    }

    /// With its distance from `tick`.
    fn nearest(&self, tick: u32) -> Option<(u32, NodeId)> {
        let next = self.seen.partition_point(|(ticks, _)| ticks.end <= tick);
        let around = &self.seen[next.saturating_sub(1)..self.seen.len().min(next + 1)];
        let distance = |ticks: &Range<u32>| {
            ticks.start.saturating_sub(tick) + (tick + 1).saturating_sub(ticks.end)
        };
        around.iter().map(|(ticks, fork)| (distance(ticks), *fork)).min()
    }
}

/// The threads of one process that open regions, with their timelines once placed.
#[derive(Default)]
struct Team {
    masters: Vec<(i32, Vec<Span>)>,
    /// For each region, and each of the first masters.
    openings: FxHashMap<FunctionId, Vec<Openings>>,
}

impl Team {
    fn region_opener(
        &mut self,
        paths: &Paths,
        region: FunctionId,
        creator: usize,
        tick: u32,
    ) -> Option<Place> {
        let all = self.openings.entry(region).or_default();
        for (_, timeline) in &self.masters[all.len()..] {
            let mut openings = Openings::default();
            for span in timeline {
                let fork =
                    paths.forks(span.node).find(|&fork| paths.opens(paths.site(fork), region));
                fork.into_iter().for_each(|fork| openings.add(span.ticks(), fork));
            }
            all.push(openings);
        }
        let found =
            all.iter().enumerate().filter_map(|(master, own)| Some((own.nearest(tick)?, master)));
        let key = |&((distance, _), master): &((u32, NodeId), usize)| (distance, master != creator);
        let ((distance, fork), master) = found.clone().min_by_key(key)?;
        let has_rival = master != creator
            && found.into_iter().any(|(other, _)| other.0 == distance && other.1 != fork);
        let is_steady = all[master].changes * TICKS_PER_CHANGE <= all[master].ticks;
        Some(Place::Under { fork, is_certain: is_steady && !has_rival })
    }

    /// For a worker in the runtime, or in a task that no master has run.
    fn open_region(
        &self,
        paths: &Paths,
        creator: usize,
        tick: u32,
        latest: Option<NodeId>,
    ) -> Option<NodeId> {
        let timeline = &self.masters.get(creator)?.1;
        let span = timeline.get(timeline.partition_point(|span| span.ticks().end <= tick))?;
        let forks = || paths.forks(span.node).filter(|_| span.start <= tick);
        let own = || if creator == 0 { forks().last() } else { forks().next() };
        latest.filter(|&latest| forks().any(|fork| fork == latest)).or_else(own)
    }
}

struct Worker<'a, 'b> {
    paths: &'a mut Paths<'b>,
    team: &'a mut Team,
    /// Its position among the masters.
    creator: usize,
    latest: Option<NodeId>,
    sums: &'a mut PathSums,
}

/// How much of something belongs in a place.
type Votes<K> = Vec<((K, Place), u64)>;

/// Sorts them, and adds up those that are alike.
fn count<K: Ord>(votes: &mut Votes<K>) {
    votes.sort_unstable();
    votes.dedup_by(|later, first| {
        first.1 = first.1.saturating_add(if later.0 == first.0 { later.1 } else { 0 });
        later.0 == first.0
    });
}

fn votes_for<K: Ord>(votes: &Votes<K>, key: K) -> impl Iterator<Item = (Place, u64)> {
    let own = votes[votes.partition_point(|vote| vote.0.0 < key)..].iter();
    own.take_while(move |vote| vote.0.0 == key)
        .filter(|vote| vote.1 > 0)
        .map(|vote| (vote.0.1, vote.1))
}

impl Worker<'_, '_> {
    fn place(&mut self, node: NodeId, tick: u32) -> Place {
        let Some(region) = self.paths.facts(node).region else {
            return self
                .open_region(tick)
                .map_or(Place::Idle, |fork| Place::Under { fork, is_certain: true });
        };
        let place = self.team.region_opener(self.paths, region, self.creator, tick).or_else(|| {
            let now = self.open_region(tick);
            let is_certain = [tick.saturating_sub(1), tick + 1]
                .into_iter()
                .all(|tick| self.open_region(tick) == now);
            now.map(|fork| Place::Under { fork, is_certain })
        });
        if let Some(Place::Under { fork, .. }) = place {
            self.latest = Some(fork);
        }
        place.unwrap_or(Place::Unknown)
    }

    fn open_region(&self, tick: u32) -> Option<NodeId> {
        self.team.open_region(self.paths, self.creator, tick, self.latest)
    }

    fn relabel(
        &mut self,
        node: NodeId,
        tick: u32,
        weight: u64,
        votes: &mut Votes<NodeId>,
    ) -> NodeId {
        if self.paths.facts(node).worker_root.is_none() {
            return node;
        }
        let place = self.place(node, tick);
        votes.push(((self.paths.stack_of(node), place), weight));
        self.paths.graft(node, place)
    }

    /// A stack that is at no tick is split like the rest of its region.
    fn split<const N: usize>(&mut self, all: [&mut Costs; N], mut by_stack: Votes<NodeId>) {
        count(&mut by_stack);
        let by_region = by_stack
            .iter()
            .map(|&((stack, place), weight)| ((self.paths.facts(stack).region, place), weight));
        let mut by_region: Votes<_> = by_region.collect();
        count(&mut by_region);
        let mut split: (Vec<Place>, Vec<u64>) = Default::default();
        for costs in all {
            for (node, cost) in costs.iter() {
                let region = self.paths.facts(node).region;
                split.extend(votes_for(&by_stack, self.paths.stack_of(node)));
                if split.0.is_empty() {
                    split.extend(votes_for(&by_region, region));
                }
                match split.0[..] {
                    [] => self.sums.add(
                        self.paths.graft(node, region.map_or(Place::Idle, |_| Place::Unknown)),
                        cost,
                    ),
                    [place] => self.sums.add(self.paths.graft(node, place), cost),
                    _ => {
                        let parts = split.0.iter().zip(shares(cost, &split.1));
                        self.sums.add_all(
                            parts.map(|(&place, part)| (self.paths.graft(node, place), part)),
                        );
                    }
                }
                split.0.clear();
                split.1.clear();
            }
            *costs = self.sums.take();
        }
    }

    fn place_all(&mut self, thread: &mut Thread) {
        let (mut votes, mut timeline) = (Votes::default(), Vec::new());
        for span in thread.timeline.unpack() {
            for start in span.ticks() {
                let node = self.relabel(span.node, start, 1, &mut votes);
                extend_timeline(&mut timeline, Span { start, length: 1, node, ..span });
            }
        }
        thread.timeline = timeline[..].into();
        self.split([&mut thread.costs, &mut thread.waits], votes);
        for count in thread.counts.iter_mut().flatten() {
            let mut votes = Votes::default();
            for burst in &mut count.bursts {
                burst.node = self.relabel(burst.node, burst.tick, burst.events, &mut votes);
            }
            self.split([&mut count.costs], votes);
        }
    }
}

/// Each process's threads must be in the order of their creation. Returns the paths that it adds.
pub fn place_workers(threads: &mut [Thread], known: &Known) -> Vec<Node<LocationId>> {
    let (mut paths, mut sums) = (Paths::new(known), PathSums::default());
    for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
        let mut teams = FxHashMap::<i32, Team>::default();
        for thread in rank {
            let team = teams.entry(thread.pid).or_default();
            let mut nodes = thread.costs.iter().chain(thread.waits.iter()).map(|cost| cost.0);
            let is_worker = nodes.any(|node| paths.facts(node).worker_root.is_some());
            // Before it is placed, a worker's paths have only the regions that it opens itself.
            let is_master =
                thread.timeline.unpack().any(|span| paths.facts(span.node).fork.is_some());
            if is_worker {
                let creator =
                    team.masters.iter().rposition(|master| Some(master.0) == thread.creator);
                Worker {
                    paths: &mut paths,
                    team,
                    creator: creator.unwrap_or(0),
                    latest: None,
                    sums: &mut sums,
                }
                .place_all(thread);
            }
            if is_master {
                team.masters.push((thread.tid, thread.timeline.unpack().collect()));
            }
        }
    }
    paths.into_added()
}
