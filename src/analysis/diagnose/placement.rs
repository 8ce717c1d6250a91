//! Findings on where the workers ran: crowded CPUs, idle cores and a slow host.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::{Blame, Sums, Who};
use super::findings::{Writer, listed};
use super::lanes::{Doing, Lane, RankLanes, SiteId};
use crate::analysis::Metric;
use crate::analysis::category::State;
use crate::model::{Cpus, HostId, Id, NodeId};

/// A slow host's ranks each take this much longer than the usual rank, on every line of note.
const SLOWER: f64 = 1.12;
const NOTABLE_LINE: f64 = 0.1;
const NAMED_THREADS: usize = 4;

/// A lane's ticks on a CPU, and waiting for one.
struct Demand<'a> {
    lane: &'a Lane<'a>,
    running: f64,
    runnable: f64,
}

/// Ticks that workers waited for a CPU.
#[derive(Default)]
pub struct Crowding {
    /// Because of the job's own placement.
    pub own: f64,
    /// For no reason that the job shows.
    pub unexplained: Sums<Who>,
}

impl<'a> Writer<'a> {
    fn by_host(&self) -> BTreeMap<HostId, Vec<&'a RankLanes<'a>>> {
        let mut hosts = BTreeMap::<_, Vec<_>>::new();
        self.job.ranks.iter().for_each(|rank| hosts.entry(rank.host).or_default().push(rank));
        hosts
    }

    fn demand(&self, lane: &'a Lane<'a>) -> Demand<'a> {
        let (selected, mut demand) =
            (self.job.selected, Demand { lane, running: 0.0, runnable: 0.0 });
        let ticks = |nanos: u64| nanos as f64 / 1e9 / self.job.tick_seconds;
        for thread in &lane.threads {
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

    pub fn crowded_cpus(&mut self, elapsed: f64) -> Crowding {
        let mut crowding = Crowding::default();
        // Those that are bound too tightly, and those that are too many: each case's ticks and words.
        let mut kinds: [Vec<(f64, String)>; 2] = Default::default();
        for (host, ranks) in self.by_host() {
            let host = &self.job.selected.profile.hosts[host.index()];
            let mut rest: Vec<_> =
                ranks.iter().flat_map(|rank| &rank.lanes).map(|lane| self.demand(lane)).collect();
            let bound = |demand: &Demand<'a>| {
                demand.lane.threads.iter().map(|thread| &thread.cpus).find(|cpus| cpus.count() > 0)
            };
            let (workers, mut sets) =
                (rest.len(), rest.iter().filter_map(bound).collect::<Vec<&Cpus>>());
            sets.sort_by_key(|cpus| (cpus.count(), *cpus));
            sets.dedup();
            let usable: BTreeSet<_> = sets.iter().flat_map(|cpus| cpus.iter()).collect();
            let is_binding =
                workers.min(host.cores as usize) > usable.len() || workers <= host.cores as usize;
            // With as many sets as workers, each has its own.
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
                let text = if is_binding {
                    let names =
                        crowd.iter().take(NAMED_THREADS).map(|one| one.lane.threads[0].label());
                    let more = if count > NAMED_THREADS { ", …" } else { "" };
                    let names = names.collect::<Vec<_>>().join(", ");
                    format!(
                        "{count} threads ({names}{more}) are bound to {} of {}, which has {} cores",
                        listed("CPU", cpus.iter()),
                        host.name,
                        host.cores
                    )
                } else {
                    format!("{count} threads share {} of {}", listed("CPU", cpus.iter()), host.name)
                };
                kinds[usize::from(!is_binding)].push((ticks, text));
            }
            for Demand { lane, runnable, .. } in rest {
                crowding.unexplained.add((lane.threads[0].rank, lane.threads[0].number), runnable);
            }
        }
        let words = [
            (
                "binding",
                "Bad binding",
                "Check the launcher's binding, OMP_PLACES and OMP_PROC_BIND.",
            ),
            (
                "oversubscription",
                "More threads than cores",
                "Use fewer ranks, or set OMP_NUM_THREADS.",
            ),
        ];
        for (all, (kind, title, advice)) in kinds.into_iter().zip(words) {
            let (ticks, cases) = (all.iter().map(|case| case.0).sum(), all.len());
            let worst = all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
            if let Some((_, case)) = worst.filter(|_| self.is_notable(ticks)) {
                let others = if cases > 1 {
                    format!(", the worst of {cases} such groups")
                } else {
                    String::new()
                };
                self.add(
                    kind,
                    ticks,
                    &[],
                    format!(
                        "{title}: {case}{others}. They wait {} for a CPU. {advice}",
                        self.amount(ticks)
                    ),
                );
                crowding.own += ticks;
            }
        }
        crowding
    }

    /// A finding where the cores were set aside for the job. On a workstation it is a remark.
    pub fn idle_cores(&mut self, elapsed: f64) -> Option<String> {
        let (profile, hosts) = (self.job.selected.profile, self.by_host());
        let (mut cores, mut used, mut are_allotted) = (0, 0, hosts.len() > 1);
        for (host, ranks) in &hosts {
            let host = &profile.hosts[host.index()];
            cores += host.cores as usize;
            used +=
                ranks.iter().map(|rank| rank.lanes.len()).sum::<usize>().min(host.cores as usize);
            are_allotted |= host.has_other_cores;
        }
        if used == 1 || 2 * used > cores {
            return None;
        }
        let text = format!(
            "Idle cores: the job has workers for {used} of the {cores} cores that it may use."
        );
        if !are_allotted {
            return Some(text);
        }
        self.add(
            "idle_cores",
            (cores - used) as f64 * elapsed,
            &[],
            text + " Use more ranks or threads, or ask for fewer cores.",
        );
        None
    }

    /// Takes over the waiting for such a host. More work would look the same, but would seldom be
    /// spread so evenly over its ranks and lines.
    pub fn slow_host(&mut self, blame: &mut Blame) {
        let hosts = self.by_host();
        let work = |rank: &RankLanes| rank.lanes.iter().map(|lane| lane.work).sum::<f64>();
        let least = |ranks: &[&RankLanes]| {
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
        let lines = |ranks: &[&RankLanes]| {
            let (mut lines, each) = (Sums::<SiteId>::default(), 1.0 / ranks.len() as f64);
            let cells = ranks.iter().flat_map(|rank| &rank.lanes).flat_map(|lane| &lane.cells);
            cells
                .filter(|cell| cell.doing == Doing::Work)
                .for_each(|cell| lines.add(cell.site, each));
            lines
        };
        let (slow_lines, usual_lines) = (lines(own), lines(&others));
        let (slow_total, usual_total) = (slow_lines.total(), usual_lines.total());
        let is_alike = |(site, ticks): (&SiteId, &f64)| {
            (ticks / slow_total - usual_lines.0.get(site).unwrap_or(&0.0) / usual_total).abs()
                < NOTABLE_LINE / 2.0
        };
        let is_for_it = |delay: &super::blame::Delay| {
            let late =
                delay.late.0.iter().filter(|(who, _)| own.iter().any(|rank| rank.rank == who.0));
            2.0 * late.map(|late| late.1).sum::<f64>() > delay.total()
        };
        let ticks: f64 =
            blame.delays.values().filter(|delay| is_for_it(delay)).map(|delay| delay.total()).sum();
        if slow_lines.0.iter().all(is_alike) && self.is_notable(ticks) {
            blame.delays.retain(|_, delay| !is_for_it(delay));
            let (name, ranks) = (
                &self.job.selected.profile.hosts[slow.index()].name,
                listed("rank", own.iter().map(|rank| rank.rank.0)),
            );
            let text = format!(
                "Slow host: on {name}, {ranks} take {:.0}% longer than the others, on all lines alike, and those wait {}. Unless they have more work, run without that host.",
                100.0 * (slow_total / usual_total - 1.0),
                self.amount(ticks)
            );
            self.add("slow_host", ticks, &[], text);
        }
    }
}
