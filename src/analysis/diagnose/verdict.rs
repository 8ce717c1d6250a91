//! Puts the diagnosis together, and notes what limits it.

use std::collections::BTreeMap;

use super::blame::Delay;
use super::efficiency::Efficiency;
use super::findings::{Finding, Findings, Note};
use super::rules::machine_code;
use super::sums::Sums;
use super::waiting::Waiting;
use super::worker_timelines::{Activity, Job, Site, SiteId};
use crate::analysis::query::number_set::NumberSet;
use crate::analysis::query::selected::Selected;
use crate::classify::Detail;
use crate::model::{Id, Rank};

/// With fewer ticks outside MPI's start, a share is uncertain by more than 5 points.
const LEAST_TICKS: usize = 100;
/// The ranks count as measured together if each was measured for this share of the time.
const LEAST_OVERLAP: f64 = 0.9;
/// A cause with fewer ticks is only a stray sample or two.
const LEAST_CAUSE_TICKS: f64 = 3.0;

/// A place in the code, and the waiting that it caused.
pub struct Cause {
    pub site: Site,
    pub seconds: f64,
    /// The ranks that run this code.
    pub ranks: Vec<Rank>,
}

/// All seconds but `elapsed` are summed over threads.
pub struct Verdict {
    pub elapsed: f64,
    pub ranks: usize,
    pub workers: usize,
    pub efficiency: Efficiency,
    /// The MPI and OpenMP parts of a job that has both.
    pub parts: Option<[Efficiency; 2]>,
    /// Seconds by what they were waiting for.
    pub waiting: Vec<(&'static str, f64)>,
    /// The causes of all waiting, largest first.
    pub causes: Vec<Cause>,
    /// The serial code during which OpenMP threads idle, largest first.
    pub serial: Vec<Cause>,
    /// The findings about waiting, then those about machine code. Each group has its largest first.
    pub findings: Vec<Finding>,
    /// For each number of cores from 0, the elapsed seconds in which so many did useful work.
    pub busy_cores: Vec<f64>,
}

pub struct Diagnosis {
    /// `None` for a run that is too short, or whose ranks are not told apart.
    pub verdict: Option<Verdict>,
    pub notes: Vec<Note>,
}

fn causes<'a>(job: &Job, delays: impl Iterator<Item = &'a Delay>) -> Vec<Cause> {
    let mut ticks = Sums::<SiteId>::default();
    let mut runners = BTreeMap::<SiteId, Sums<Rank>>::new();
    for delay in delays {
        for (site, amount) in delay.causes() {
            ticks.add(site, amount);
            let Some(who) = delay.runners.get(&site) else { continue };
            let (ranks, scale) = (runners.entry(site).or_default(), amount / who.total());
            who.0.iter().for_each(|(who, share)| ranks.add(who.rank, share * scale));
        }
    }
    let cause = |(site, ticks): (SiteId, f64)| Cause {
        site: job.site(site),
        seconds: ticks * job.tick_seconds,
        ranks: runners.get(&site).map(Sums::main_keys).unwrap_or_default(),
    };
    ticks.ranked().into_iter().filter(|cause| cause.1 >= LEAST_CAUSE_TICKS).map(cause).collect()
}

/// Notes on missing ranks, an unfinished run, and clocks that are too far apart.
fn caveats(job: &Job) -> Vec<Note> {
    let (run, hosts) = (&job.selected.profile.run, &job.selected.profile.hosts);
    let mut notes = Vec::new();
    if !run.missing_ranks.is_empty() {
        notes.push(Note::MissingRanks(run.missing_ranks.clone()));
    } else if !run.finished {
        notes.push(Note::Unfinished);
    }
    let errors = job.ranks.iter().map(|rank| hosts[rank.host.index()].clock_error_nanos);
    let error = errors.into_iter().try_fold(0, |most, error| Some(error?.max(most)));
    if job.ranks.iter().any(|rank| rank.host != job.ranks[0].host) {
        match error.map(|nanos| 2.0 * nanos as f64 / 1e9) {
            None => notes.push(Note::UnsynchronisedClocks),
            Some(seconds) if seconds > 2.0 * job.tick_seconds => {
                notes.push(Note::ClocksApart { seconds })
            }
            Some(_) => {}
        }
    }
    notes
}

/// Counts the measured ticks, except those at which MPI starts or ends and nobody works.
fn usable_ticks(job: &Job, present: &[u32], working: &[u32]) -> usize {
    let starting = job.count_by_tick(|state| {
        matches!(state.activity, Activity::Starting | Activity::Mpi(Detail::StartUp))
    });
    let is_usable = |&tick: &usize| present[tick] > 0 && (starting[tick] == 0 || working[tick] > 0);
    (0..job.ticks).filter(is_usable).count()
}

/// Applies all rules. Their order matters: crowded CPUs discount the later findings, and a slow
/// host takes its delays out of `waiting`. `elapsed` is in ticks.
fn apply_rules(
    job: &Job,
    waiting: &mut Waiting,
    elapsed: f64,
    has_coordinators: bool,
    is_staggered: bool,
    notes: &mut Vec<Note>,
) -> Vec<Finding> {
    let (selected, run) = (job.selected, &job.selected.profile.run);
    let is_partial = is_staggered
        || has_coordinators
        || !run.missing_ranks.is_empty()
        || selected.threads.chunk_by(|a, b| a.rank == b.rank).count() < run.ranks.len();
    let mut findings = Findings {
        job,
        capacity: elapsed * job.workers().count() as f64,
        discount: 1.0,
        starved: Sums::default(),
        is_partial,
        list: Vec::new(),
    };
    let crowding = findings.crowded_cpus(elapsed);
    if selected.threads.len() == selected.profile.threads.len() && !has_coordinators {
        notes.extend(findings.idle_cores(elapsed));
    }
    if findings.is_notable(crowding.unexplained.total()) {
        notes.push(Note::Starved(findings.cost(crowding.unexplained.total())));
    }
    let unknown = job.count_by_tick(|state| state.activity == Activity::Unknown);
    let unknown = unknown.into_iter().map(f64::from).sum();
    if findings.is_notable(unknown) {
        notes.push(Note::SleepWithoutStack(findings.cost(unknown)));
    }
    findings.discount = 1.0 - crowding.own / findings.capacity;
    findings.starved = crowding.unexplained;
    findings.slow_host(&mut waiting.mpi);
    findings.add_waiting(waiting);
    findings.list.sort_by(|a, b| b.cost.seconds.total_cmp(&a.cost.seconds));
    findings.list.extend(machine_code::findings(selected));
    findings.list
}

/// Returns `None`, with the reason in `notes`, if the run cannot be judged.
fn verdict(job: &Job, has_coordinators: bool, notes: &mut Vec<Note>) -> Option<Verdict> {
    let run = &job.selected.profile.run;
    if run.has_inner_launcher {
        notes.push(Note::InnerLauncher);
        return None;
    }
    let present = job.count_by_tick(|state| state.activity != Activity::Absent);
    let working = job.count_by_tick(|state| state.activity == Activity::Work && state.is_on_cpu);
    let usable = usable_ticks(job, &present, &working);
    if usable < LEAST_TICKS {
        notes.push(Note::TooShort {
            measured_seconds: usable as f64 * job.tick_seconds,
            needed_seconds: LEAST_TICKS as f64 * job.tick_seconds,
        });
        return None;
    }
    let measured: Vec<_> = job.ranks.iter().map(|rank| rank.measured_ticks() as f64).collect();
    let elapsed = measured.iter().copied().fold(0.0, f64::max);
    let any_measured = present.iter().filter(|&&workers| workers > 0).count() as f64;
    let is_staggered = (run.paused_nanos > 0 || job.selected.is_timed)
        && measured.iter().any(|&own| own < LEAST_OVERLAP * any_measured);
    if is_staggered {
        notes.push(Note::StaggeredRanks);
    }
    let workers = job.workers().count();
    let mut busy_cores = vec![0.0; workers + 1];
    for tick in (0..job.ticks).filter(|&tick| present[tick] > 0) {
        busy_cores[working[tick] as usize] += job.tick_seconds;
    }
    let mut waiting = Waiting::of(job);
    let efficiency =
        Efficiency::of(job.workers().map(|worker| worker.work / 1e9), elapsed * job.tick_seconds);
    let mpi = Efficiency::of(waiting.outside_mpi.iter().copied(), elapsed);
    let is_hybrid = job.ranks.len() > 1 && job.ranks.iter().any(|rank| rank.uses_openmp());
    let verdict = Verdict {
        elapsed: elapsed * job.tick_seconds,
        ranks: job.ranks.len(),
        workers,
        efficiency,
        parts: is_hybrid.then(|| [mpi, Efficiency::of_threads(job, efficiency, mpi)]),
        waiting: waiting.by_kind().map(|(kind, ticks)| (kind, ticks * job.tick_seconds)).into(),
        causes: causes(job, waiting.delays()),
        serial: causes(job, [&waiting.serial].into_iter()),
        busy_cores,
        // This comes last, because the rules change `waiting`.
        findings: apply_rules(job, &mut waiting, elapsed, has_coordinators, is_staggered, notes),
    };
    if workers == 1 && run.ranks.len() <= 1 {
        notes.push(Note::OneWorker);
    }
    Some(verdict)
}

/// `coordinators` are ranks that only hand out work. They are left out.
pub fn diagnose(selected: &Selected, coordinators: Option<&NumberSet>) -> Diagnosis {
    let job = Job::new(selected, |rank| coordinators.is_none_or(|set| !set.contains(rank.0)));
    let mut notes = caveats(&job);
    Diagnosis { verdict: verdict(&job, coordinators.is_some(), &mut notes), notes }
}
