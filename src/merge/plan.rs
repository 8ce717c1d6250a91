//! The bulk of a merge, cut into one part for each journal, which any thread or rank can work out.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::code::Markers;
use super::openmp::{self, Known};
use super::ranks::Numbering;
use super::timeline::Thinning;
use super::{HostJournal, threads};
use crate::model::{
    CallTree, Code, Costs, Counter, HostId, Id, LocationId, Node, NodeId, PathSums, Span, Thread,
};

/// With fewer threads, a query adds them up in no time.
const WORTH_POOLING: usize = 64;

/// What all parts need to know of the whole job.
#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub counters: Vec<Counter>,
    pub numbering: Numbering,
    pub thinning: Thinning,
    pub code: Code,
    pub tree: CallTree<LocationId>,
    pub markers: Markers,
}

/// What one part needs beside that.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    /// The journal's position among the directory's.
    pub file: usize,
    pub host: HostId,
    /// Where each of its paths is in the plan's tree. `None` for one that was lost to damage.
    pub paths: Vec<Option<NodeId>>,
}

#[derive(Serialize, Deserialize)]
pub struct Part {
    file: usize,
    threads: Vec<Thread>,
    /// The paths that placing OpenMP workers has made. Their ids follow those of the plan's tree.
    grafts: Vec<Node<LocationId>>,
}

impl Plan {
    /// Each journal is dropped as soon as its part is done.
    pub fn parts(
        &self,
        work: Vec<(HostJournal, Assignment)>,
        note_done: impl Fn() + Sync,
    ) -> Vec<Part> {
        let known = Known::of(&self.code, &self.tree);
        let parts = work.into_par_iter().map(|(journal, assignment)| {
            let mut threads = threads::threads_of(&journal, &assignment, self);
            let grafts = known.as_ref().map(|known| openmp::place_workers(&mut threads, known));
            note_done();
            Part { file: assignment.file, threads, grafts: grafts.unwrap_or_default() }
        });
        parts.collect()
    }

    /// By rank, then number. The result does not depend on who made which part.
    pub fn join(&mut self, mut parts: Vec<Part>) -> Vec<Thread> {
        parts.sort_by_key(|part| part.file);
        let shared = self.tree.values().len();
        let moved = |ids: &[NodeId], node: NodeId| {
            node.index().checked_sub(shared).map_or(node, |graft| ids[graft])
        };
        let ids = parts.iter_mut().map(|part| {
            let mut ids = Vec::new();
            for Node { parent, label } in std::mem::take(&mut part.grafts) {
                ids.push(self.tree.child(parent.map(|parent| moved(&ids, parent)), label));
            }
            ids
        });
        let ids: Vec<_> = ids.collect();
        parts.par_iter_mut().zip(ids).filter(|(_, ids)| !ids.is_empty()).for_each(|(part, ids)| {
            let mut sums = PathSums::default();
            let mut renumber = |costs: &mut Costs| {
                if costs.end() > shared {
                    sums.add_all(costs.iter().map(|(node, cost)| (moved(&ids, node), cost)));
                    *costs = sums.take();
                }
            };
            for thread in &mut part.threads {
                [&mut thread.costs, &mut thread.waits].into_iter().for_each(&mut renumber);
                if thread.timeline.end > shared {
                    let spans = thread
                        .timeline
                        .unpack()
                        .map(|span| Span { node: moved(&ids, span.node), ..span });
                    thread.timeline = spans.collect::<Vec<_>>()[..].into();
                }
                for count in thread.counts.iter_mut().flatten() {
                    renumber(&mut count.costs);
                    count.bursts.iter_mut().for_each(|burst| burst.node = moved(&ids, burst.node));
                }
            }
        });
        let mut threads: Vec<_> = parts.into_iter().flat_map(|part| part.threads).collect();
        threads.sort_by_cached_key(|thread| thread.rank);
        for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
            (0..).zip(rank).for_each(|(number, thread)| thread.number = number);
        }
        threads
    }
}

/// The time of all workers as one thread, and of all helpers as another.
pub fn pooled(threads: &[Thread]) -> Vec<Thread> {
    let sum = |is_helper: bool, part: fn(&Thread) -> &Costs| {
        let sums =
            threads.par_chunks(threads.len().div_ceil(rayon::current_num_threads())).map(|some| {
                let mut sums = PathSums::default();
                some.iter()
                    .filter(|thread| thread.is_helper == is_helper)
                    .for_each(|thread| sums.add_all(part(thread).iter()));
                sums.take()
            });
        sums.reduce(Costs::default, |one, other| one.iter().chain(other.iter()).collect())
    };
    let pool = |is_helper| Thread {
        is_helper,
        costs: sum(is_helper, |thread| &thread.costs),
        waits: sum(is_helper, |thread| &thread.waits),
        ..Thread::default()
    };
    let nanos = threads.iter().try_fold(0u64, |sum, thread| {
        sum.checked_add(thread.costs.total())?.checked_add(thread.waits.total())
    });
    if threads.len() < WORTH_POOLING || nanos.is_none() {
        Vec::new()
    } else {
        [false, true].map(pool).into()
    }
}
