//! Puts the diagnosis together, and notes what limits it.

use std::collections::BTreeMap;

use super::activity::{Activity, Site};
use super::efficiency::Efficiency;
use super::estimate::{Estimate, Holdup};
use super::evidence::Evidence;
use super::findings::{Finding, Note};
use super::interval::Interval;
use super::io_habits::{IoHabits, io_habits};
use super::message_habits::{MessageHabits, message_habits};
use super::rules;
use super::sums::Sums;
use super::worker_timelines::Job;
use crate::analysis::query::number_set::NumberSet;
use crate::analysis::query::selected::Selected;
use crate::classify::Detail;
use crate::model::Rank;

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

/// The elapsed seconds that the run would take after a change.
pub struct Prediction {
    /// With the work spread evenly over all workers at all times.
    pub balanced: Interval,
    /// With messages that take no time.
    pub ideal_network: Interval,
}

/// All seconds but `elapsed` and those of `if_fixed` are summed over threads.
pub struct Verdict {
    pub elapsed: f64,
    pub ranks: usize,
    pub workers: usize,
    pub efficiency: Efficiency,
    /// The MPI and OpenMP parts of a job that has both.
    pub parts: Option<[Efficiency; 2]>,
    pub if_fixed: Prediction,
    /// Seconds by what they were waiting for.
    pub waiting: Vec<(&'static str, f64)>,
    /// The causes of all waiting, largest first.
    pub causes: Vec<Cause>,
    /// The serial code during which OpenMP threads idle, largest first.
    pub serial: Vec<Cause>,
    /// The findings, with the one to start with first.
    pub findings: Vec<Finding>,
    /// Empty unless a finding is about I/O.
    pub io: IoHabits,
    pub messages: Option<MessageHabits>,
    /// For each number of cores from 0, the elapsed seconds in which so many did useful work.
    pub busy_cores: Vec<f64>,
}

pub struct Diagnosis {
    /// `None` for a run that is too short, or whose ranks are not told apart.
    pub verdict: Option<Verdict>,
    pub notes: Vec<Note>,
}

fn causes<'a>(job: &Job, holdups: impl Iterator<Item = &'a Holdup>) -> Vec<Cause> {
    // A line is one cause, whatever it was doing.
    let mut lines = BTreeMap::new();
    for holdup in holdups {
        for (id, amount) in holdup.causes() {
            let site = job.site(id);
            let (_, ticks, ranks) = lines
                .entry((site.function, site.line, site.callee))
                .or_insert((site, 0.0, Sums::<Rank>::default()));
            *ticks += amount;
            let Some(who) = holdup.runners.get(&id) else { continue };
            let scale = amount / who.total();
            who.0.iter().for_each(|(who, share)| ranks.add(who.rank, share * scale));
        }
    }
    let lines = lines.into_values().filter(|line| line.1 >= LEAST_CAUSE_TICKS);
    let causes = lines.map(|(site, ticks, ranks)| Cause {
        site,
        seconds: ticks * job.tick_seconds,
        ranks: ranks.main_keys(),
    });
    let mut causes: Vec<_> = causes.collect();
    causes.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    causes
}

/// Notes on missing ranks, an unfinished run, and clocks that are too far apart.
fn limits(job: &Job) -> Vec<Note> {
    let (run, mut notes) = (&job.selected.profile.run, Vec::new());
    if !run.missing_ranks.is_empty() {
        notes.push(Note::MissingRanks(run.missing_ranks.clone()));
    } else if !run.finished {
        notes.push(Note::Unfinished);
    }
    match job.clocks_apart().map(|nanos| nanos as f64 / 1e9) {
        None => notes.push(Note::UnsynchronisedClocks),
        Some(seconds) if seconds > 2.0 * job.tick_seconds => {
            notes.push(Note::ClocksApart { seconds })
        }
        Some(_) => {}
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

/// Notes on what the findings leave out.
fn remarks(evidence: &Evidence) -> impl Iterator<Item = Note> {
    let job = evidence.job;
    let idle = rules::unused_cores(evidence).filter(|cores| !cores.2);
    let unknown = job.count_by_tick(|state| state.activity == Activity::Unknown);
    let unknown = unknown.into_iter().map(f64::from).sum();
    let is_alone = evidence.workers == 1.0 && job.selected.profile.run.ranks.len() <= 1;
    let notes = [
        idle.map(|(used, cores, _)| Note::IdleCores { used, cores }),
        evidence.is_notable(unknown).then(|| Note::SleepWithoutStack(evidence.cost(unknown))),
        is_alone.then_some(Note::OneWorker),
    ];
    notes.into_iter().flatten()
}

/// The seconds of each kind of waiting, under its key in the JSON output.
fn by_kind(evidence: &Evidence) -> Vec<(&'static str, f64)> {
    let waiting = &evidence.waiting;
    let split = |estimate: &Estimate| {
        let [late, shared] = rules::undecided(evidence, estimate);
        [estimate.late.value - late, estimate.shared.total() - shared, late + shared]
    };
    let (ranks, threads) = (split(&waiting.ranks), split(&waiting.threads));
    let kinds = [
        ("late_ranks", ranks[0]),
        ("communication", ranks[1]),
        ("start_up", waiting.starting),
        ("late_threads", threads[0]),
        ("serial", waiting.serial.total()),
        ("locks", waiting.locks.total() + waiting.behind_locks),
        ("openmp_overhead", threads[1]),
        ("undecided", ranks[2] + threads[2]),
    ];
    kinds.map(|(kind, ticks)| (kind, evidence.cost(ticks).seconds)).into()
}

fn prediction(evidence: &Evidence) -> Prediction {
    let waiting = &evidence.waiting;
    let without =
        |ticks| evidence.gain(ticks).rest_of(evidence.elapsed * evidence.job.tick_seconds);
    let serial = evidence
        .counted(waiting.serial.total(), evidence.workers / evidence.job.ranks.len() as f64);
    Prediction {
        balanced: without(
            (waiting.ranks.late + waiting.threads.late + serial).times(evidence.uncrowded),
        ),
        ideal_network: without(waiting.ranks.shared_ticks().times(evidence.uncrowded)),
    }
}

/// The efficiency of the whole job, and that of its two parts if it is hybrid.
fn efficiencies(evidence: &Evidence) -> (Efficiency, Option<[Efficiency; 2]>) {
    let Evidence { job, elapsed, waiting, workers, .. } = evidence;
    let ideal = elapsed - waiting.ranks.shared.total() / workers;
    let mpi = Efficiency::of(waiting.outside_mpi.iter().copied(), ideal, *elapsed);
    let useful = job.workers().map(|worker| worker.useful);
    let whole = Efficiency::of(useful, ideal - waiting.threads.shared.total() / workers, *elapsed);
    let is_hybrid = job.ranks.len() > 1 && job.ranks.iter().any(|rank| rank.has_regions());
    (whole, is_hybrid.then(|| [mpi, Efficiency::of_threads(job, whole, mpi)]))
}

/// Returns `None`, with the reason in `notes`, if the run cannot be judged.
fn verdict(job: &Job, notes: &mut Vec<Note>) -> Option<Verdict> {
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
    let is_partial = is_staggered
        || job.has_coordinators
        || job.lacks_threads()
        || !run.missing_ranks.is_empty()
        || job.selected.threads.chunk_by(|a, b| a.rank == b.rank).count() < run.ranks.len();
    let evidence = Evidence::gather(job, elapsed, is_partial);
    notes.extend(remarks(&evidence));
    let (efficiency, parts) = efficiencies(&evidence);
    let findings = rules::apply(&evidence);
    let has_io = findings.iter().any(|finding| finding.problem.is_io());
    Some(Verdict {
        elapsed: elapsed * job.tick_seconds,
        ranks: job.ranks.len(),
        workers,
        efficiency,
        parts,
        if_fixed: prediction(&evidence),
        waiting: by_kind(&evidence),
        causes: causes(job, evidence.waiting.holdups()),
        serial: causes(job, [&evidence.waiting.serial].into_iter()),
        findings,
        io: if has_io { io_habits(job.selected) } else { IoHabits::default() },
        messages: message_habits(&evidence),
        busy_cores,
    })
}

/// `coordinators` are ranks that only hand out work. They are left out.
pub fn diagnose(selected: &Selected, coordinators: Option<&NumberSet>) -> Diagnosis {
    let job = Job::new(selected, coordinators);
    let mut notes = limits(&job);
    Diagnosis { verdict: verdict(&job, &mut notes), notes }
}
