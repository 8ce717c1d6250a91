//! Findings on time that is simply counted: serial code, locks, I/O, GPUs, sleep and MPI's start.

use crate::analysis::diagnose::activity::{Activity, Site};
use crate::analysis::diagnose::evidence::{Evidence, NOTABLE_SHARE};
use crate::analysis::diagnose::findings::{Caveat, Finding, Places, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::classify::Detail;

/// Sleep needs this larger share of the workers' time, because programs often sleep on purpose.
const NOTABLE_SLEEP: f64 = 0.2;
/// Every job has a start, so it is a finding only where it is long in itself.
const LONG_START_SECONDS: f64 = 5.0;

pub fn serial_code(evidence: &Evidence) -> Vec<Finding> {
    let serial = &evidence.waiting.serial;
    let threads = evidence.workers / evidence.job.ranks.len() as f64;
    let finding = || {
        let problem = Problem::Serial(evidence.places(&serial.causes()));
        evidence.finding(problem, evidence.counted(serial.total(), threads), Vec::new())
    };
    evidence.is_notable(serial.total()).then(finding).into_iter().collect()
}

pub fn contended_locks(evidence: &Evidence) -> Vec<Finding> {
    let locks = &evidence.waiting.locks;
    let ticks = locks.total() + evidence.waiting.behind_locks;
    let finding = || {
        let (causes, waits) =
            (evidence.places(&locks.causes()), evidence.places(&locks.waited_at.ranked()));
        let is_gil = |site: Site| site.activity == Activity::Threads(Detail::Gil);
        let problem = match evidence.is_mostly(&locks.waited_at.ranked(), is_gil) {
            true => Problem::Gil(if causes.is_empty() { waits } else { causes }),
            false => Problem::Lock { causes, waits },
        };
        evidence.finding(problem, evidence.counted(ticks, 1.0), Vec::new())
    };
    evidence.is_notable(ticks).then(finding).into_iter().collect()
}

/// Picks activities. It is also told whether the worker is its rank's only one.
type Filter = fn(Activity, bool) -> bool;

/// What a lone worker waits for is no other worker.
fn is_blocked(activity: Activity, is_alone: bool) -> bool {
    activity == Activity::Blocked || is_alone && matches!(activity, Activity::Threads(_))
}

/// Waiting for files, GPUs and anything else outside the job. A site that is the cause of one of the
/// `others` gets no second finding, unless it takes far longer than the waiting that it causes.
pub fn outside_waits(evidence: &Evidence, others: &[Finding]) -> Vec<Finding> {
    type Kind = fn(Places) -> Problem;
    let kinds: [(Kind, Filter, _); 3] = [
        (Problem::Io, |activity, _| activity == Activity::Io, NOTABLE_SHARE),
        (Problem::Gpu, |activity, _| activity == Activity::Gpu, NOTABLE_SHARE),
        (Problem::Blocked, is_blocked, NOTABLE_SLEEP),
    ];
    let findings = kinds.into_iter().filter_map(|(problem, holds, share)| {
        let (job, least) = (evidence.job, share * evidence.capacity());
        let sums = (job.most_time_in(holds) >= least).then(|| job.time_in(holds));
        let sums = sums.filter(|sums| sums.total() >= least)?;
        let places = evidence.places(&sums.ranked());
        let is_told = |other: &Finding| {
            other.problem.main_cause() == Some(places[0].0)
                && 2.0 * other.cost.seconds >= evidence.cost(sums.total()).seconds
        };
        let is_new = !others.iter().any(is_told);
        is_new.then(|| {
            evidence.finding(
                problem(places),
                evidence.counted(sums.total(), 1.0),
                vec![Caveat::IfAllGone],
            )
        })
    });
    findings.collect()
}

pub fn slow_start(evidence: &Evidence) -> Vec<Finding> {
    let ticks = Interval::exact(evidence.waiting.starting);
    let is_slow =
        evidence.is_notable(ticks.value) && evidence.gain(ticks).value >= LONG_START_SECONDS;
    is_slow
        .then(|| evidence.finding(Problem::SlowStart, ticks, vec![Caveat::IfAllGone]))
        .into_iter()
        .collect()
}
