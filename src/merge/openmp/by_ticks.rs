//! Finding a worker's caller from the timelines.
//!
//! The thread that opened a region, its master, has the rest of a worker's path at the same moment.
//! So each tick of a worker goes under the nearest tick at which some thread had that region open.
//! A task outside any region, such as `target nowait`, goes under the call that next waits for tasks.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::paths::{Paths, Place};
use crate::model::{FunctionId, NodeId, Span, Thread, Timeline};

/// If a region's caller changes more often than once in this many ticks, the caller at any one tick
/// is an estimate: right on average, but not for each sample.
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

    /// The opening that is nearest to `tick`, as its distance and its fork.
    fn nearest(&self, tick: u32) -> Option<(u32, NodeId)> {
        let next = self.seen.partition_point(|(ticks, _)| ticks.end <= tick);
        let around = &self.seen[next.saturating_sub(1)..self.seen.len().min(next + 1)];
        let distance = |ticks: &Range<u32>| {
            ticks.start.saturating_sub(tick) + (tick + 1).saturating_sub(ticks.end)
        };
        around.iter().map(|(ticks, fork)| (distance(ticks), *fork)).min()
    }
}

/// The threads of one process that open regions.
#[derive(Default)]
pub struct Masters {
    /// Each has its thread id and its timeline.
    masters: Vec<(i32, Vec<Span>)>,
    /// For each region, when each master had it open. Masters are added here as they are needed.
    openings: FxHashMap<FunctionId, Vec<Openings>>,
    /// The timeline of the process's first thread, which begins the tasks that no region holds.
    pub initial: Option<Timeline>,
    /// For each such task, when that thread was at a call that can be its caller.
    task_callers: FxHashMap<FunctionId, Openings>,
}

impl Masters {
    /// The thread must have been placed, if it is a worker too.
    pub fn add(&mut self, thread: &Thread) {
        self.masters.push((thread.tid, thread.timeline.unpack().collect()));
    }

    /// Starts to place the ticks of `worker`.
    pub fn for_worker(&mut self, worker: &Thread) -> TickPlacer<'_> {
        let creator = self.masters.iter().rposition(|master| Some(master.0) == worker.creator);
        TickPlacer { masters: self, creator: creator.unwrap_or(0), latest: None }
    }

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

    /// If no wait for tasks was sampled, the caller of the function that holds the task has to do.
    fn task_caller(&mut self, paths: &Paths, task: FunctionId, tick: u32) -> Option<Place> {
        let initial = self.initial.as_ref()?;
        let callers = self.task_callers.entry(task).or_insert_with(|| {
            let seen = |caller: &dyn Fn(NodeId) -> Option<NodeId>| {
                let (mut openings, mut known) = (Openings::default(), FxHashMap::default());
                for span in initial.unpack() {
                    let call = *known.entry(span.node).or_insert_with(|| caller(span.node));
                    call.into_iter().for_each(|call| openings.add(span.ticks(), call));
                }
                openings
            };
            let waits = Some(seen(&|node| paths.task_wait(node))).filter(|own| own.ticks > 0);
            waits.unwrap_or_else(|| seen(&|node| paths.call_of_host(node, task)))
        });
        let next = callers.seen.partition_point(|(ticks, _)| ticks.end <= tick);
        let (ticks, fork) = callers.seen.get(next).or(callers.seen.last())?;
        Some(Place::Under {
            fork: *fork,
            is_certain: callers.changes == 0 || ticks.contains(&tick),
        })
    }

    /// The fork that `creator` has open at `tick`, for a worker in the runtime, or in a task that no master has run.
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

pub struct TickPlacer<'a> {
    masters: &'a mut Masters,
    /// The position among the masters of the thread that made the worker.
    creator: usize,
    /// The fork under which the worker last ran a region.
    latest: Option<NodeId>,
}

impl TickPlacer<'_> {
    /// Where the worker's path `node` belongs at `tick`.
    pub fn place(&mut self, paths: &Paths, node: NodeId, tick: u32) -> Place {
        let Some(region) = paths.facts(node).region else {
            return self
                .open_region(paths, tick)
                .map_or(Place::Idle, |fork| Place::Under { fork, is_certain: true });
        };
        let place = self.masters.region_opener(paths, region, self.creator, tick).or_else(|| {
            let now = self.open_region(paths, tick);
            let is_certain = [tick.saturating_sub(1), tick + 1]
                .into_iter()
                .all(|tick| self.open_region(paths, tick) == now);
            now.map(|fork| Place::Under { fork, is_certain })
        });
        if let Some(Place::Under { fork, .. }) = place {
            self.latest = Some(fork);
        }
        place.or_else(|| self.masters.task_caller(paths, region, tick)).unwrap_or(Place::Unknown)
    }

    fn open_region(&self, paths: &Paths, tick: u32) -> Option<NodeId> {
        self.masters.open_region(paths, self.creator, tick, self.latest)
    }
}
