//! Finding a worker's caller while the job runs, from what its masters did in the same second.
//!
//! The timelines of a long job are thinned to less than a tick in each second, so they cannot tell.

use std::collections::{BTreeMap, BTreeSet};

use super::paths::{Paths, Place};
use super::votes::Votes;
use crate::merge::totals::shares;
use crate::model::{FunctionId, NodeId, Thread};

/// How long a process's masters had each region open, and how long none.
#[derive(Default)]
pub struct OpenRegions {
    /// For each fork, its wall time, and the part of that in which the masters computed.
    forks: BTreeMap<NodeId, [u64; 2]>,
    /// The main thread's time outside all regions. `None` until that thread has been added.
    serial: Option<u64>,
}

fn times(thread: &Thread) -> impl Iterator<Item = (NodeId, u64)> {
    thread.costs.iter().chain(thread.waits.iter())
}

impl OpenRegions {
    /// Threads come in the order of their creation, each once it has been placed.
    pub fn add(&mut self, paths: &Paths, thread: &Thread) {
        let mut serial = 0u64;
        for (node, nanos) in times(thread) {
            if paths.facts(node).fork.is_none() && paths.node(node).parent.is_some() {
                serial = serial.saturating_add(nanos);
            }
            let is_work = !paths.facts(node).is_forking && paths.stack_of(node) == node;
            for fork in paths.forks(node) {
                let [wall, work] = self.forks.entry(fork).or_default();
                *wall = wall.saturating_add(nanos);
                *work = work.saturating_add(if is_work { nanos } else { 0 });
            }
        }
        self.serial.get_or_insert(serial);
    }

    /// Where the time of `worker` belongs, by the region that it ran. `None` is the runtime itself.
    pub fn votes(&self, paths: &Paths, worker: &Thread) -> Votes<Option<FunctionId>> {
        let counted = worker.all_costs().flat_map(|costs| costs.iter());
        let regions: BTreeSet<_> =
            counted.filter_map(|(node, _)| paths.facts(node).region).collect();
        let mut votes = Votes::new();
        for region in regions {
            let opens = |(fork, _): &(&NodeId, _)| paths.opens(paths.site(**fork), region);
            let mut forks: Vec<_> = self.forks.iter().filter(opens).collect();
            // No master need have run a task.
            if forks.is_empty() {
                forks.extend(&self.forks);
            }
            let is_by_work = forks.iter().any(|(_, times)| times[1] > 0);
            votes.extend(forks.iter().map(|&(&fork, times)| {
                let place = Place::Under { fork, is_certain: forks.len() == 1 };
                ((Some(region), place), times[usize::from(is_by_work)])
            }));
        }
        // A worker in the runtime is idle while no region is open, and otherwise waits in a region.
        let is_in_runtime =
            |node| paths.facts(node).worker_root.is_some() && paths.facts(node).region.is_none();
        let in_runtime = times(worker).filter(|time| is_in_runtime(time.0));
        let in_runtime = in_runtime.fold(0u64, |sum, time| sum.saturating_add(time.1));
        let idle = in_runtime.min(self.serial.unwrap_or(0));
        let walls: Vec<_> = self.forks.values().map(|times| times[0]).collect();
        let places = self
            .forks
            .keys()
            .map(|&fork| (None, Place::Under { fork, is_certain: walls.len() == 1 }));
        votes.extend(places.zip(shares(in_runtime - idle, &walls)));
        votes.push(((None, Place::Idle), idle));
        votes
    }
}
