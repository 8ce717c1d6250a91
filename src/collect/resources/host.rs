//! The limit on the job's memory on this host, and the kills for lack of it.

use std::path::PathBuf;

use procfs::{Current, Meminfo};
use rustc_hash::FxHashMap;

use super::cgroup::{Cgroup, kills_in};
use crate::collect::aggregator::Measurements;
use crate::model::{Exit, Quantity};

#[derive(Default)]
pub struct Host {
    /// The kills in each file that came before the job, or that a rank has been found for.
    known_kills: FxHashMap<PathBuf, u64>,
}

impl Host {
    /// Called for each rank. The first one's control group stands for the job's.
    pub fn note_rank(&mut self, cgroup: &Cgroup, now: u64, gauges: &mut Measurements) {
        let total = || Meminfo::current().ok().map(|own| (own.mem_total, "host"));
        if self.known_kills.is_empty()
            && let Some((bytes, kind)) =
                cgroup.limit.map(|own| (own, "cgroup")).into_iter().chain(total()).min()
        {
            let id = gauges.labelled_id(Quantity::MemoryLimit, &[("of", kind)]);
            gauges.set(id, None, now, bytes);
        }
        self.known_kills
            .entry(cgroup.kills.clone())
            .or_insert_with(|| kills_in(&cgroup.kills).unwrap_or(u64::MAX));
    }

    /// Whether a rank that has just ended was killed for lack of memory. A script passes on the status of
    /// the program that was.
    pub fn has_killed(&mut self, cgroup: &Cgroup, exit: Exit) -> bool {
        let Some(known) = self.known_kills.get_mut(&cgroup.kills) else { return false };
        let is_new =
            exit.status() == Exit::KILLED.status() && kills_in(&cgroup.kills) > Some(*known);
        *known += u64::from(is_new);
        is_new
    }
}
