//! Findings on where the workers ran: crowded CPUs, idle cores and a slow host.

use std::collections::{BTreeMap, BTreeSet};

use crate::analysis::diagnose::blame::{Blame, Delay};
use crate::analysis::diagnose::findings::{Crowd, Findings, Note, Problem};
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::diagnose::worker_timelines::{
    Activity, RankTimelines, SiteId, WorkerId, WorkerTimeline,
};
use crate::analysis::query::category::State;
use crate::analysis::query::metrics::Metric;
use crate::model::{Cpus, HostId, Id, NodeId};

/// Each rank of a slow host works at least this many times as long as the mean of the other ranks.
const SLOWER: f64 = 1.12;
/// No line's share of the work on a slow host differs from its usual share by half of this.
const NOTABLE_LINE: f64 = 0.1;

/// A worker's ticks on a CPU, and its ticks of waiting for one.
struct Demand<'a> {
    worker: &'a WorkerTimeline<'a>,
    running: f64,
    runnable: f64,
}

/// Ticks that workers waited for a CPU.
#[derive(Default)]
pub struct Crowding {
    /// The waiting that the job's own placement causes.
    pub own: f64,
    /// The rest, which is probably due to other programs.
    pub unexplained: Sums<WorkerId>,
}

impl<'a> Findings<'a> {
    fn by_host(&self) -> BTreeMap<HostId, Vec<&'a RankTimelines<'a>>> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        self.job.ranks.iter().for_each(|rank| hosts.entry(rank.host).or_default().push(rank));
        hosts
    }

    fn demand(&self, worker: &'a WorkerTimeline<'a>) -> Demand<'a> {
        let selected = self.job.selected;
        let mut demand = Demand { worker, running: 0.0, runnable: 0.0 };
        let ticks = |nanos: u64| nanos as f64 / 1e9 / self.job.tick_seconds;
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

    /// Finds workers that compete for CPUs. Each host's CPU sets are examined from the smallest up.
    /// A set is crowded if more workers are confined to it than it has CPUs, and they want more
    /// time than those CPUs have. The binding is at fault if the host has cores to spare or enough
    /// for all workers; otherwise the host is oversubscribed.
    pub fn crowded_cpus(&mut self, elapsed: f64) -> Crowding {
        let mut crowding = Crowding::default();
        let (mut badly_bound, mut oversubscribed) = (Vec::new(), Vec::new());
        for (host, ranks) in self.by_host() {
            let cores = self.job.selected.profile.hosts[host.index()].cores as usize;
            let mut rest: Vec<_> = ranks
                .iter()
                .flat_map(|rank| &rank.workers)
                .map(|worker| self.demand(worker))
                .collect();
            let bound = |demand: &Demand<'a>| {
                demand
                    .worker
                    .threads
                    .iter()
                    .map(|thread| &thread.cpus)
                    .find(|cpus| cpus.count() > 0)
            };
            let workers = rest.len();
            let mut sets = rest.iter().filter_map(bound).collect::<Vec<&Cpus>>();
            sets.sort_by_key(|cpus| (cpus.count(), *cpus));
            sets.dedup();
            let usable: BTreeSet<_> = sets.iter().flat_map(|cpus| cpus.iter()).collect();
            let is_binding = workers.min(cores) > usable.len() || workers <= cores;
            // If each worker has its own set and no sets overlap, none is crowded.
            let are_apart = sets.len() == workers
                && sets.iter().map(|cpus| cpus.count()).sum::<usize>() == usable.len();
            for cpus in sets.into_iter().filter(|_| !are_apart) {
                let is_inside =
                    |demand: &Demand<'a>| bound(demand).is_some_and(|own| own.is_within(cpus));
                let wanted: f64 = rest
                    .iter()
                    .filter(|one| is_inside(one))
                    .map(|one| one.running + one.runnable)
                    .sum();
                let count = rest.iter().filter(|one| is_inside(one)).count();
                if count <= cpus.count() || wanted <= cpus.count() as f64 * elapsed {
                    continue;
                }
                let crowd: Vec<_> = rest.extract_if(.., |one| is_inside(one)).collect();
                let ticks: f64 = crowd.iter().map(|one| one.runnable).sum();
                let workers = crowd.iter().map(|one| one.worker.id()).collect();
                let list = if is_binding { &mut badly_bound } else { &mut oversubscribed };
                list.push((ticks, Crowd { host, cpus: cpus.clone(), workers, groups: 1 }));
            }
            for Demand { worker, runnable, .. } in rest {
                crowding.unexplained.add(worker.id(), runnable);
            }
        }
        crowding.own = self.worst_crowd(badly_bound, Problem::Binding)
            + self.worst_crowd(oversubscribed, Problem::Oversubscription);
        crowding
    }

    /// Adds a finding if the crowds' ticks together are notable. Returns the ticks that it covers.
    fn worst_crowd(&mut self, crowds: Vec<(f64, Crowd)>, problem: fn(Crowd) -> Problem) -> f64 {
        let (ticks, groups) = (crowds.iter().map(|crowd| crowd.0).sum(), crowds.len());
        let worst = crowds.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
        let Some((_, worst)) = worst.filter(|_| self.is_notable(ticks)) else { return 0.0 };
        self.add(problem(Crowd { groups, ..worst }), ticks, None);
        ticks
    }

    /// Checks whether half the cores or more have no worker. That is a finding if the cores were
    /// set aside for the job, which then spans hosts or has its own CPU set. On a workstation it is
    /// only a note, which is returned.
    pub fn idle_cores(&mut self, elapsed: f64) -> Option<Note> {
        let (profile, hosts) = (self.job.selected.profile, self.by_host());
        let (mut cores, mut used, mut are_allotted) = (0, 0, hosts.len() > 1);
        for (host, ranks) in &hosts {
            let host = &profile.hosts[host.index()];
            cores += host.cores as usize;
            used +=
                ranks.iter().map(|rank| rank.workers.len()).sum::<usize>().min(host.cores as usize);
            are_allotted |= host.has_other_cores;
        }
        if used == 1 || 2 * used > cores {
            return None;
        }
        if !are_allotted {
            return Some(Note::IdleCores { used, cores });
        }
        self.add(Problem::IdleCores { used, cores }, (cores - used) as f64 * elapsed, None);
        None
    }

    /// Finds a host whose ranks are all slower, on all lines alike, and removes the delays that
    /// they cause from `blame`. More work would look the same, but is seldom spread so evenly over
    /// a host's ranks and lines.
    pub fn slow_host(&mut self, blame: &mut Blame) {
        let hosts = self.by_host();
        let work =
            |rank: &RankTimelines| rank.workers.iter().map(|worker| worker.work).sum::<f64>();
        let least = |ranks: &[&RankTimelines]| {
            ranks.iter().map(|rank| work(rank)).fold(f64::INFINITY, f64::min)
        };
        let Some((&slow, own)) = hosts.iter().max_by(|a, b| least(a.1).total_cmp(&least(b.1)))
        else {
            return;
        };
        let others: Vec<_> = self.job.ranks.iter().filter(|rank| rank.host != slow).collect();
        let most = others.iter().map(|rank| work(rank)).fold(0.0, f64::max);
        let usual = others.iter().map(|rank| work(rank)).sum::<f64>() / others.len() as f64;
        if own.len() < 2 || others.len() < 2 || least(own) < most.max(SLOWER * usual) {
            return;
        }
        let lines = |ranks: &[&RankTimelines]| {
            let (mut lines, each) = (Sums::<SiteId>::default(), 1.0 / ranks.len() as f64);
            let states =
                ranks.iter().flat_map(|rank| &rank.workers).flat_map(|worker| &worker.states);
            states
                .filter(|state| state.activity == Activity::Work)
                .for_each(|state| lines.add(state.site, each));
            lines
        };
        let (slow_lines, usual_lines) = (lines(own), lines(&others));
        let (slow_total, usual_total) = (slow_lines.total(), usual_lines.total());
        let is_alike = |(site, ticks): (&SiteId, &f64)| {
            (ticks / slow_total - usual_lines.0.get(site).unwrap_or(&0.0) / usual_total).abs()
                < NOTABLE_LINE / 2.0
        };
        let is_for_it = |delay: &Delay| {
            let late =
                delay.late.0.iter().filter(|(who, _)| own.iter().any(|rank| rank.rank == who.rank));
            2.0 * late.map(|late| late.1).sum::<f64>() > delay.total()
        };
        let ticks: f64 =
            blame.delays.values().filter(|delay| is_for_it(delay)).map(|delay| delay.total()).sum();
        if slow_lines.0.iter().all(is_alike) && self.is_notable(ticks) {
            blame.delays.retain(|_, delay| !is_for_it(delay));
            let ranks = own.iter().map(|rank| rank.rank).collect();
            let percent_longer = 100.0 * (slow_total / usual_total - 1.0);
            self.add(Problem::SlowHost { host: slow, ranks, percent_longer }, ticks, None);
        }
    }
}
