//! The bulk of a merge, cut into one part for each journal, which any thread or rank can work out.

use rayon::prelude::*;

use super::code::{JournalIds, Markers};
use super::openmp::{self, Evidence, JobPaths};
use super::ranks::Numbering;
use super::threads::{Interval, threads_of};
use crate::model::{
    CallTree, Code, Counter, HostId, Id, LocationId, Node, NodeId, PathSums, Span, Thinning,
    Thread, Timeline,
};
use crate::store::Journal;

/// What all parts need to know of the whole job, beside its code and call tree.
#[derive(Default)]
pub struct Plan {
    pub counters: Vec<Counter>,
    pub numbering: Numbering,
    pub markers: Markers,
}

/// What one part needs beside the plan.
pub struct Assignment {
    /// The journal's position among the directory's.
    pub file: u32,
    pub host: HostId,
    pub thinning: Thinning,
    pub ids: JournalIds,
}

#[derive(Default)]
pub struct Part {
    pub file: u32,
    pub threads: Vec<Thread>,
    /// The journal's id of each thread.
    pub thread_ids: Vec<u32>,
    /// The paths that placing OpenMP workers has made. Their ids follow those of the job's tree.
    pub grafts: Vec<Node<LocationId>>,
    /// A snapshot moves the costs and waits of all threads here.
    pub block: Vec<(NodeId, u64)>,
}

impl Plan {
    /// `openmp` is `None` for a job without OpenMP workers.
    pub fn part(&self, interval: Interval, openmp: Option<&JobPaths>) -> Part {
        let evidence = if interval.reported.is_some() { Evidence::Shares } else { Evidence::Ticks };
        let threads = threads_of(interval, &self.counters, self.markers).into_iter();
        let ranked = threads.map(|(record, thread)| {
            (record.id, Thread { rank: self.numbering.rank(&record.rank), ..thread })
        });
        let (thread_ids, mut threads): (_, Vec<_>) = ranked.unzip();
        let grafts = openmp.map(|paths| openmp::place_workers(&mut threads, paths, evidence));
        Part { threads, thread_ids, grafts: grafts.unwrap_or_default(), ..Part::default() }
    }

    /// The parts of whole journals. Each journal is dropped as soon as its part is done.
    pub fn parts(
        &self,
        work: Vec<(Journal, Assignment)>,
        code: &Code,
        tree: &CallTree<LocationId>,
        note_done: impl Fn() + Sync,
    ) -> Vec<Part> {
        let openmp = JobPaths::of(code, tree);
        let parts =
            work.into_par_iter().map(|(journal, Assignment { file, host, thinning, ids })| {
                let (journal, ids) = (&journal, &ids);
                let whole =
                    Interval { journal, sums: &journal.sums, ids, thinning, reported: None };
                let mut part = self.part(whole, openmp.as_ref());
                for (thread, id) in part.threads.iter_mut().zip(&part.thread_ids) {
                    let record = &journal.threads[id];
                    (thread.host, thread.name, thread.cpus) =
                        (host, record.name.clone(), record.cpus.clone());
                }
                note_done();
                Part { file, ..part }
            });
        parts.collect()
    }
}

/// Adds the grafts of the `parts` to the `tree`, in order, and gives their threads the ids in it.
pub fn add_grafts(tree: &mut CallTree<LocationId>, parts: Vec<&mut Part>) {
    let shared = tree.values().len();
    let moved = |ids: &[NodeId], node: NodeId| {
        node.index().checked_sub(shared).map_or(node, |graft| ids[graft])
    };
    let with_ids = parts.into_iter().filter(|part| !part.grafts.is_empty()).map(|part| {
        let mut ids = Vec::new();
        for Node { parent, label } in std::mem::take(&mut part.grafts) {
            ids.push(tree.child(parent.map(|parent| moved(&ids, parent)), label));
        }
        (part, ids)
    });
    with_ids.collect::<Vec<_>>().into_par_iter().for_each(|(part, ids)| {
        part.block.iter_mut().for_each(|cost| cost.0 = moved(&ids, cost.0));
        let mut sums = PathSums::default();
        for thread in &mut part.threads {
            for costs in thread.all_costs_mut().filter(|costs| costs.end() > shared) {
                sums.add_all(costs.iter().map(|(node, cost)| (moved(&ids, node), cost)));
                *costs = sums.take();
            }
            if thread.timeline.outline.paths as usize > shared {
                let renumbered = |span: Span| Span { node: moved(&ids, span.node), ..span };
                thread.timeline = Timeline::new(thread.timeline.unpack().map(renumbered).collect());
            }
            let bursts = thread.counts.iter_mut().flatten().flat_map(|count| &mut count.bursts);
            bursts.for_each(|burst| burst.node = moved(&ids, burst.node));
        }
    });
}

/// Numbers each rank's threads from 0. They must be sorted by rank.
pub fn number_threads(threads: &mut [Thread]) {
    for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
        (0..).zip(rank).for_each(|(number, thread)| thread.number = number);
    }
}
