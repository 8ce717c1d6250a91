//! Findings on what the estimator has split: late ranks and threads, waiting that all share, and
//! waiting of which the evidence cannot tell which of the two it is.

use std::collections::BTreeMap;

use super::placement::slow_host;
use crate::analysis::diagnose::activity::{Activity, Site, SiteId};
use crate::analysis::diagnose::estimate::{Estimate, Holdup};
use crate::analysis::diagnose::evidence::Evidence;
use crate::analysis::diagnose::findings::{Among, Caveat, Finding, Pattern, Problem, Remedy};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::diagnose::worker_timelines::WorkerId;
use crate::classify::Detail;

/// Whether half a notable share, and a fifth of the best guess, is surely waiting for late participants.
fn is_late_sure(evidence: &Evidence, estimate: &Estimate) -> bool {
    let late = estimate.late;
    evidence.is_notable(2.0 * late.low) && 5.0 * late.low >= late.value
}

/// Whether the shared waiting is surely notable, or most of it is surely shared.
fn is_shared_sure(evidence: &Evidence, estimate: &Estimate) -> bool {
    let shared = estimate.shared_ticks();
    evidence.is_notable(shared.low) || 2.0 * shared.low >= shared.value
}

/// The parts of the late and of the shared waiting that are notable, but may well be the other kind.
pub fn undecided(evidence: &Evidence, estimate: &Estimate) -> [f64; 2] {
    let (late, shared) = (estimate.late, estimate.shared_ticks());
    let unsure =
        [(late, is_late_sure(evidence, estimate)), (shared, is_shared_sure(evidence, estimate))]
            .map(|(ticks, is_sure)| if is_sure { 0.0 } else { ticks.value - ticks.low });
    if evidence.is_notable(unsure[0] + unsure[1]) { unsure } else { [0.0; 2] }
}

/// Returns the notable holdups. Those with the same main cause are merged, and so are all that are too
/// small for a finding of their own.
fn grouped(evidence: &Evidence, estimate: &Estimate) -> Vec<Holdup> {
    let mut by_cause = BTreeMap::<Option<SiteId>, Holdup>::new();
    for holdup in estimate.holdups.iter().filter(|_| is_late_sure(evidence, estimate)) {
        by_cause.entry(holdup.causes().first().map(|cause| cause.0)).or_default().absorb(holdup);
    }
    let (mut groups, small): (Vec<_>, Vec<_>) =
        by_cause.into_values().partition(|holdup| evidence.is_notable(holdup.total()));
    let mut rest = Holdup::default();
    small.iter().for_each(|holdup| rest.absorb(holdup));
    groups.extend(evidence.is_notable(rest.total()).then_some(rest));
    groups
}

/// The late ones may only have been denied their CPUs, if they waited for one for over half as long as
/// they were late. Any thread can hold up its rank, so a rank counts with its most starved thread.
fn starvation(evidence: &Evidence, holdup: &Holdup, is_of_ranks: bool) -> Option<Caveat> {
    let (mut starved, mut explained) = (0.0, 0.0);
    for (&who, &blamed) in holdup.late.0.iter().filter(|late| *late.1 > 0.0) {
        let threads = who..=if is_of_ranks { WorkerId { thread: u32::MAX, ..who } } else { who };
        let own =
            evidence.placement.starved.0.range(threads).fold(0.0, |most, one| one.1.max(most));
        starved += own;
        explained += blamed * (own / holdup.late_for.0[&who]).min(1.0);
    }
    (2.0 * explained > holdup.late.total()).then(|| Caveat::Starved(evidence.cost(starved)))
}

/// Brief waits are compared on each host by itself.
fn other_hosts(evidence: &Evidence, estimate: &Estimate) -> Option<Caveat> {
    (estimate.is_by_host && evidence.job.spans_hosts()).then_some(Caveat::HostByHost)
}

fn late_finding(
    evidence: &Evidence,
    estimate: &Estimate,
    holdup: &Holdup,
    pattern: Pattern,
) -> Finding {
    let is_of_ranks = !matches!(pattern, Pattern::Threads { .. });
    let problem = is_of_ranks.then(|| slow_host(evidence, holdup)).flatten();
    let problem = problem.unwrap_or_else(|| Problem::Late {
        pattern,
        is_rotating: holdup.is_rotating(),
        waiting: holdup.waited.main_keys(),
        late: holdup.late.main_keys(),
        causes: evidence.places(&holdup.causes()),
        waits: evidence.places(&holdup.waited_at.ranked()),
    });
    let during = (2.0 * holdup.during_wait > holdup.total()).then_some(Caveat::DuringWait);
    let by_host = other_hosts(evidence, estimate).filter(|_| is_of_ranks && holdup.is_rotating());
    let caveats =
        starvation(evidence, holdup, is_of_ranks).into_iter().chain(during).chain(by_host);
    evidence.finding(
        problem,
        estimate.late.times(holdup.total() / estimate.late.value),
        caveats.collect(),
    )
}

pub fn late_ranks(evidence: &Evidence) -> Vec<Finding> {
    let estimate = &evidence.waiting.ranks;
    let finding = |holdup: &Holdup| {
        let waits = holdup.waited_at.ranked();
        let is_between_two = |site: Site| site.activity == Activity::Mpi(Detail::PointToPoint);
        let pattern = match () {
            () if evidence.is_mostly(&holdup.causes(), |site| site.activity == Activity::Io) => {
                Pattern::SerialIo
            }
            () if holdup.is_rotating() => Pattern::Rotating,
            () if evidence.is_mostly(&waits, |site| site.is_sending) => Pattern::Receiver,
            () if evidence.is_mostly(&waits, |site| is_between_two(site) && !site.is_sending) => {
                Pattern::Sender
            }
            () => Pattern::Imbalance,
        };
        late_finding(evidence, estimate, holdup, pattern)
    };
    grouped(evidence, estimate).iter().map(finding).collect()
}

fn is_in_openmp(evidence: &Evidence, waits: &[(SiteId, f64)]) -> bool {
    evidence.is_mostly(waits, |site| matches!(site.activity, Activity::OpenMp(_)))
}

pub fn late_threads(evidence: &Evidence) -> Vec<Finding> {
    let estimate = &evidence.waiting.threads;
    let finding = |holdup: &Holdup| {
        let is_openmp = is_in_openmp(evidence, &holdup.waited_at.ranked());
        late_finding(evidence, estimate, holdup, Pattern::Threads { is_openmp })
    };
    grouped(evidence, estimate).iter().map(finding).collect()
}

/// The run that would tell late participants from shared waiting.
fn remedy(evidence: &Evidence, among: Among) -> Remedy {
    let (job, profile) = (evidence.job, evidence.job.selected.profile);
    let period = 1_000_000_000 / u64::from(profile.run.frequency.max(1));
    let has_times = job.workers().any(|own| own.states.iter().any(|state| state.delay.is_some()));
    match among {
        Among::Ranks if evidence.is_partial => Remedy::AllRanks,
        _ if job.lacks_threads() => Remedy::AllRanks,
        _ if !has_times => Remedy::NewRecording,
        Among::Ranks if job.clocks_apart().is_none_or(|apart| apart > profile.grid.tick_nanos) => {
            Remedy::OneHost
        }
        _ if profile.grid.tick_nanos > period * 3 / 2 => Remedy::ShorterWindow,
        _ => Remedy::HigherRate,
    }
}

/// Waiting for which nobody was late, and waiting that may be either.
pub fn shared_waiting(evidence: &Evidence) -> Vec<Finding> {
    // On crowded CPUs the threads take turns, which alone makes all of them wait at once.
    if evidence.uncrowded < 1.0 {
        return Vec::new();
    }
    let (waiting, starved) = (&evidence.waiting, evidence.placement.starved.total());
    let mut findings = Vec::new();
    for (estimate, is_of_ranks) in [(&waiting.ranks, true), (&waiting.threads, false)] {
        let mut sites = estimate.shared.clone();
        let among = match () {
            () if is_of_ranks => Among::Ranks,
            () => Among::Threads { is_openmp: is_in_openmp(evidence, &sites.ranked()) },
        };
        let caveats = |ticks: f64| {
            let starved = (2.0 * starved > ticks).then(|| Caveat::Starved(evidence.cost(starved)));
            starved
                .into_iter()
                .chain(other_hosts(evidence, estimate).filter(|_| is_of_ranks))
                .collect()
        };
        let (shared, [unsure_late, unsure_shared]) =
            (estimate.shared_ticks(), undecided(evidence, estimate));
        if is_shared_sure(evidence, estimate) && evidence.is_notable(shared.value) {
            let problem = Problem::Shared { among, waits: evidence.places(&sites.ranked()) };
            findings.push(evidence.finding(problem, shared, caveats(shared.value)));
        }
        if let unsure @ 1.0.. = unsure_late + unsure_shared {
            estimate
                .holdups
                .iter()
                .filter(|_| unsure_late > 0.0)
                .for_each(|own| sites.absorb(&own.waited_at));
            let (waits, remedy) = (evidence.places(&sites.ranked()), remedy(evidence, among));
            let ticks = Interval::new(unsure, 0.0, estimate.late.width());
            findings.push(evidence.finding(
                Problem::Undecided { among, waits, remedy },
                ticks,
                caveats(unsure),
            ));
        }
    }
    findings
}
