//! Where the workers ran: which of them waited for a CPU, and behind whom.

use std::collections::{BTreeMap, BTreeSet};

use super::findings::Crowd;
use super::sums::Sums;
use super::worker_timelines::{Job, RankTimelines, WorkerId, WorkerTimeline};
use crate::analysis::query::category::State;
use crate::analysis::query::metrics::Metric;
use crate::model::{Cpus, HostId, Id, NodeId};

/// A worker's ticks on a CPU, and its ticks of waiting for one.
struct Demand<'a> {
    worker: &'a WorkerTimeline<'a>,
    running: f64,
    runnable: f64,
}

/// Ticks that workers waited for a CPU.
#[derive(Default)]
pub struct Placement {
    /// Those that wait behind each other, though their host has cores to spare.
    pub badly_bound: Vec<(f64, Crowd)>,
    /// Those that wait behind each other, because their host has too few cores.
    pub oversubscribed: Vec<(f64, Crowd)>,
    /// The waiting that the job's own threads do not explain.
    pub starved: Sums<WorkerId>,
}

pub fn by_host<'a>(job: &'a Job) -> BTreeMap<HostId, Vec<&'a RankTimelines<'a>>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    job.ranks.iter().for_each(|rank| hosts.entry(rank.host).or_default().push(rank));
    hosts
}

impl<'a> Demand<'a> {
    fn of(job: &Job, worker: &'a WorkerTimeline<'a>) -> Self {
        let selected = job.selected;
        let mut demand = Self { worker, running: 0.0, runnable: 0.0 };
        let ticks = |nanos: u64| nanos as f64 / 1e9 / job.tick_seconds;
        for thread in &worker.threads {
            let running = if selected.is_timed { 0 } else { thread.costs.total() };
            let (mut running, mut runnable) = (running, 0);
            let mut add = |node: NodeId, nanos| match selected.classes[node.index()].state {
                State::Running => running += nanos,
                State::Runnable => runnable += nanos,
                State::Blocked => {}
            };
            match selected.ticks() {
                None => thread.waits.iter().for_each(|(node, nanos)| add(node, nanos)),
                part => selected.visit_costs(Metric::Wall, thread, part, add),
            }
            demand.running += ticks(running);
            demand.runnable += ticks(runnable);
        }
        demand
    }

    fn cpus(&self) -> Option<&'a Cpus> {
        self.worker.threads.iter().map(|thread| &thread.cpus).find(|cpus| cpus.count() > 0)
    }
}

impl Placement {
    /// `elapsed` is in ticks.
    pub fn of(job: &Job, elapsed: f64) -> Self {
        let mut placement = Self::default();
        for (host, ranks) in by_host(job) {
            let workers = ranks.iter().flat_map(|rank| &rank.workers);
            let described = &job.selected.profile.hosts[host.index()];
            let measured = elapsed / f64::from(job.selected.profile.grid.ticks.max(1));
            let ours = described.collector_cpu_nanos as f64 / 1e9 / job.tick_seconds * measured;
            let demands = workers.map(|worker| Demand::of(job, worker)).collect();
            let rest = placement.add_crowds(host, described.cores as usize, demands, elapsed);
            // Waiting behind our own collector is not the doing of other programs.
            let runnable: f64 = rest.iter().map(|one| one.runnable).sum();
            let share = 1.0 - (ours / runnable.max(1.0)).min(1.0);
            rest.iter()
                .for_each(|one| placement.starved.add(one.worker.id(), share * one.runnable));
        }
        placement
    }

    /// The host's CPU sets are examined from the smallest up. A set is crowded if more workers are
    /// confined to it than it has CPUs, and they want more time than those CPUs have. Returns the workers that
    /// are in no crowd.
    fn add_crowds<'a>(
        &mut self,
        host: HostId,
        cores: usize,
        mut rest: Vec<Demand<'a>>,
        elapsed: f64,
    ) -> Vec<Demand<'a>> {
        let workers = rest.len();
        let mut sets: Vec<_> = rest.iter().filter_map(Demand::cpus).collect();
        sets.sort_by_key(|cpus| (cpus.count(), *cpus));
        sets.dedup();
        let usable: BTreeSet<_> = sets.iter().flat_map(|cpus| cpus.iter()).collect();
        let is_binding = workers.min(cores) > usable.len() || workers <= cores;
        // If each worker has its own set and no sets overlap, none is crowded.
        let are_apart = sets.len() == workers
            && sets.iter().map(|cpus| cpus.count()).sum::<usize>() == usable.len();
        for cpus in sets.into_iter().filter(|_| !are_apart) {
            let is_inside = |demand: &Demand| demand.cpus().is_some_and(|own| own.is_within(cpus));
            let inside = || rest.iter().filter(|one| is_inside(one));
            let wanted: f64 = inside().map(|one| one.running + one.runnable).sum();
            if inside().count() <= cpus.count() || wanted <= cpus.count() as f64 * elapsed {
                continue;
            }
            let crowd: Vec<_> = rest.extract_if(.., |one| is_inside(one)).collect();
            let ticks: f64 = crowd.iter().map(|one| one.runnable).sum();
            let workers = crowd.iter().map(|one| one.worker.id()).collect();
            let list = if is_binding { &mut self.badly_bound } else { &mut self.oversubscribed };
            list.push((ticks, Crowd { host, cpus: cpus.clone(), workers, groups: 1 }));
        }
        rest
    }
}
