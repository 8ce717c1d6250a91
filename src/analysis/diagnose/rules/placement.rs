//! Findings on where the workers ran: CPUs that others took, crowded CPUs, idle cores and a slow host.

use crate::analysis::diagnose::activity::{Activity, SiteId};
use crate::analysis::diagnose::estimate::Holdup;
use crate::analysis::diagnose::evidence::{Evidence, NOTABLE_SHARE};
use crate::analysis::diagnose::findings::{Crowd, Finding, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::diagnose::placement::by_host;
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::diagnose::worker_timelines::RankTimelines;
use crate::model::Id;

/// Each rank of a slow host works at least this many times as long as the mean of the other ranks.
const SLOWER: f64 = 1.12;
/// No line's share of the work on a slow host differs from its usual share by this much.
const LINE_DIFFERENCE: f64 = 0.05;

/// A worker that waits for a CPU may only have had others to wait for. Or it may keep all of them
/// waiting. So the gain is between nothing and that waiting too.
fn for_cpus(evidence: &Evidence, problem: Problem, ticks: f64) -> Finding {
    let waiting = &evidence.waiting;
    let waits = [&waiting.ranks, &waiting.threads].map(|own| own.late.value + own.shared.total());
    let waits = waits[0] + waits[1];
    let range =
        Interval::new(ticks, ticks - waits, ticks + waits.min(ticks * (evidence.workers - 1.0)));
    let gain = evidence.gain(range.within(0.0, evidence.capacity()));
    Finding { problem, cost: evidence.cost(ticks), gain, caveats: Vec::new() }
}

pub fn starved(evidence: &Evidence) -> Option<Finding> {
    let ticks = evidence.placement.starved.total();
    (ticks >= NOTABLE_SHARE * evidence.capacity())
        .then(|| for_cpus(evidence, Problem::Starved, ticks))
}

pub fn crowded_cpus(evidence: &Evidence) -> Vec<Finding> {
    let placement = &evidence.placement;
    let kinds = [
        (&placement.badly_bound, Problem::Binding as fn(_) -> _),
        (&placement.oversubscribed, Problem::Oversubscription),
    ];
    let findings = kinds.into_iter().filter_map(|(crowds, problem)| {
        let ticks: f64 = crowds.iter().map(|crowd| crowd.0).sum();
        let (_, worst) = crowds.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let problem = problem(Crowd { groups: crowds.len(), ..worst.clone() });
        (ticks >= NOTABLE_SHARE * evidence.capacity()).then(|| for_cpus(evidence, problem, ticks))
    });
    findings.collect()
}

/// If half the cores or more have no worker: how many have one, how many there are, and whether they
/// were set aside for the job, which then spans hosts or has its own CPU set.
pub fn unused_cores(evidence: &Evidence) -> Option<(usize, usize, bool)> {
    let (selected, hosts) = (evidence.job.selected, by_host(evidence.job));
    let (mut cores, mut used, mut are_allotted) = (0, 0, hosts.len() > 1);
    for (host, ranks) in &hosts {
        let host = &selected.profile.hosts[host.index()];
        cores += host.cores as usize;
        used += ranks.iter().map(|rank| rank.workers.len()).sum::<usize>().min(host.cores as usize);
        are_allotted |= host.has_other_cores;
    }
    let is_whole =
        selected.threads.len() == selected.profile.threads.len() && !evidence.job.has_coordinators;
    (is_whole && used > 1 && 2 * used <= cores).then_some((used, cores, are_allotted))
}

/// On a workstation, unused cores are only worth a note. How well more would be used is unknown.
pub fn idle_cores(evidence: &Evidence) -> Vec<Finding> {
    let finding = |(used, cores, _): (usize, usize, bool)| {
        let most =
            evidence.elapsed * evidence.job.tick_seconds * (1.0 - used as f64 / cores as f64);
        Finding {
            problem: Problem::IdleCores { used, cores },
            cost: evidence.cost((cores - used) as f64 * evidence.elapsed),
            gain: Interval::new(most / 2.0, 0.0, most),
            caveats: Vec::new(),
        }
    };
    unused_cores(evidence).filter(|cores| cores.2).map(finding).into_iter().collect()
}

/// The problem behind `holdup`, if that is a host whose ranks are all slower, on all lines alike. More
/// work would look the same, but is seldom spread so evenly over a host's ranks and lines.
pub fn slow_host(evidence: &Evidence, holdup: &Holdup) -> Option<Problem> {
    let (job, hosts) = (evidence.job, by_host(evidence.job));
    let work = |rank: &RankTimelines| rank.workers.iter().map(|worker| worker.useful).sum::<f64>();
    let least = |ranks: &[&RankTimelines]| {
        ranks.iter().map(|rank| work(rank)).fold(f64::INFINITY, f64::min)
    };
    let (&host, own) = hosts.iter().max_by(|a, b| least(a.1).total_cmp(&least(b.1)))?;
    let others: Vec<_> = job.ranks.iter().filter(|rank| rank.host != host).collect();
    let most = others.iter().map(|rank| work(rank)).fold(0.0, f64::max);
    let usual = others.iter().map(|rank| work(rank)).sum::<f64>() / others.len() as f64;
    let late = holdup.late.0.iter().filter(|(who, _)| own.iter().any(|rank| rank.rank == who.rank));
    let is_for_it = 2.0 * late.map(|late| late.1).sum::<f64>() > holdup.late.total();
    if own.len() < 2 || others.len() < 2 || least(own) < most.max(SLOWER * usual) || !is_for_it {
        return None;
    }
    let lines = |ranks: &[&RankTimelines]| {
        let (mut lines, each) = (Sums::<SiteId>::default(), 1.0 / ranks.len() as f64);
        let states = ranks.iter().flat_map(|rank| &rank.workers).flat_map(|worker| &worker.states);
        states
            .filter(|state| state.activity == Activity::Work)
            .for_each(|state| lines.add(state.site, each));
        lines
    };
    let (slow_lines, usual_lines) = (lines(own), lines(&others));
    let (slow_total, usual_total) = (slow_lines.total(), usual_lines.total());
    let is_alike = |(site, ticks): (&SiteId, &f64)| {
        (ticks / slow_total - usual_lines.0.get(site).unwrap_or(&0.0) / usual_total).abs()
            < LINE_DIFFERENCE
    };
    slow_lines.0.iter().all(is_alike).then(|| Problem::SlowHost {
        host,
        ranks: own.iter().map(|rank| rank.rank).collect(),
        percent_longer: 100.0 * (slow_total / usual_total - 1.0),
    })
}
