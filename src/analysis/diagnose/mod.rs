//! Why the job is slow: its efficiency, who waits, and the code that they wait for.

mod blame;
mod compiled;
mod efficiency;
mod findings;
mod lanes;
mod placement;
mod waiting;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use blame::{Sums, Who};
pub use efficiency::Efficiency;
pub use findings::Finding;
use findings::{Writer, listed};
pub use lanes::Site;
use lanes::{Doing, Job, SiteId};
use waiting::Waiting;

use super::{NumberSet, Selected};
use crate::model::{Rank, Remark};

/// With fewer ticks outside MPI's start, a share is uncertain by more than 5 points.
const LEAST_TICKS: usize = 100;
/// Ranks that were each measured for this share of the time were measured together.
const TOGETHER: f64 = 0.9;
/// A cause with fewer is a stray sample or two.
const LEAST_CAUSE_TICKS: f64 = 3.0;

pub struct Cause {
    pub site: Site,
    pub seconds: f64,
    /// Those that run it.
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
    /// Largest first, as are the next two. Findings about waiting are before those about code.
    pub causes: Vec<Cause>,
    pub serial: Vec<Cause>,
    pub findings: Vec<Finding>,
    /// For each number of cores from 0, the elapsed seconds in which so many did useful work.
    pub busy_cores: Vec<f64>,
}

pub struct Diagnosis {
    /// `None` for a run that is too short, or whose ranks are not told apart.
    pub verdict: Option<Verdict>,
    /// What weakens the results, or explains them.
    pub notes: Vec<String>,
}

fn causes<'a>(job: &Job, delays: impl Iterator<Item = &'a blame::Delay>) -> Vec<Cause> {
    let (mut ticks, mut runners) =
        (Sums::<SiteId>::default(), BTreeMap::<SiteId, Sums<Rank>>::new());
    for delay in delays {
        for (site, amount) in delay.causes() {
            ticks.add(site, amount);
            let Some(who): Option<&Sums<Who>> = delay.runners.get(&site) else { continue };
            let (ranks, scale) = (runners.entry(site).or_default(), amount / who.total());
            who.0.iter().for_each(|(who, share)| ranks.add(who.0, share * scale));
        }
    }
    let cause = |(site, ticks): (SiteId, f64)| Cause {
        site: job.site(site),
        seconds: ticks * job.tick_seconds,
        ranks: runners.get(&site).map(Sums::leaders).unwrap_or_default(),
    };
    ticks.ranked().into_iter().filter(|cause| cause.1 >= LEAST_CAUSE_TICKS).map(cause).collect()
}

fn doubts(job: &Job) -> Vec<String> {
    let (run, hosts) = (&job.selected.profile.run, &job.selected.profile.hosts);
    let mut notes = Vec::new();
    if !run.missing_ranks.is_empty() {
        let missing = listed("rank", run.missing_ranks.iter().map(|rank| rank.0));
        notes.push(format!(
            "The profile lacks {missing}. The efficiencies are of the others, and waiting for a missing rank passes for communication or is charged to another."
        ));
    } else if !run.finished {
        notes.push("The run did not finish, so this is about the part that was recorded.".into());
    }
    let errors =
        job.ranks.iter().map(|rank| hosts[crate::model::Id::index(rank.host)].clock_error_nanos);
    let error = errors.into_iter().try_fold(0, |most, error| Some(error?.max(most)));
    if job.ranks.iter().any(|rank| rank.host != job.ranks[0].host) {
        let harm =
            "may pass for another kind, or be charged to the wrong line. The efficiencies hold.";
        match error.map(|nanos| 2.0 * nanos as f64 / 1e9) {
            None => {
                notes.push(format!("The hosts' clocks are not synchronised, so any wait {harm}"))
            }
            Some(apart) if apart > 2.0 * job.tick_seconds => notes.push(format!(
                "The hosts' clocks may be {:.0} ms apart, so a wait that is not much longer {harm}",
                1e3 * apart
            )),
            Some(_) => {}
        }
    }
    notes
}

/// The ranks, the workers and the elapsed seconds of the part of a run that is selected and measured.
pub fn extent(selected: &Selected) -> (usize, usize, f64) {
    let (job, run) = (Job::new(selected, |_| true), &selected.profile.run);
    let seconds = match selected.is_timed || run.paused_nanos > 0 {
        true => {
            job.ranks.iter().map(|rank| rank.presence()).max().unwrap_or(0) as f64
                * job.tick_seconds
        }
        false => run.wall_nanos as f64 / 1e9,
    };
    (job.ranks.len(), job.lanes().count(), seconds)
}

/// `coordinators` are ranks that do none of the work by design.
pub fn diagnose(selected: &Selected, coordinators: Option<&NumberSet>) -> Diagnosis {
    let job = &Job::new(selected, |rank| coordinators.is_none_or(|set| !set.contains(rank.0)));
    let mut notes = doubts(job);
    if selected.profile.run.has_inner_launcher {
        notes.push("The command started a launcher itself, so its ranks are not told apart, and there is no verdict. Put hpcrun-rs right before the launcher.".into());
        return Diagnosis { verdict: None, notes };
    }
    let is_starting = job.census(|cell| {
        matches!(cell.doing, Doing::Starting | Doing::Mpi(super::category::Detail::StartUp))
    });
    let present = job.census(|cell| cell.doing != Doing::Absent);
    let working = job.census(|cell| cell.doing == Doing::Work && cell.is_on_cpu);
    let telling = (0..job.ticks)
        .filter(|&tick| present[tick] > 0 && (is_starting[tick] == 0 || working[tick] > 0))
        .count();
    if telling < LEAST_TICKS {
        notes.push(format!(
            "This is too short to judge: {:.2} s were measured, MPI's start aside, and a verdict needs {:.2} s. Run for longer, or raise -F.",
            telling as f64 * job.tick_seconds, LEAST_TICKS as f64 * job.tick_seconds));
        return Diagnosis { verdict: None, notes };
    }
    let (workers, mut waiting) = (job.lanes().count(), Waiting::of(job));
    let mut busy_cores = vec![0.0; workers + 1];
    (0..job.ticks)
        .filter(|&tick| present[tick] > 0)
        .for_each(|tick| busy_cores[working[tick] as usize] += job.tick_seconds);
    let presence: Vec<_> = job.ranks.iter().map(|rank| rank.presence() as f64).collect();
    let (elapsed, together) = (
        presence.iter().copied().fold(0.0, f64::max),
        present.iter().filter(|&&lanes| lanes > 0).count() as f64,
    );
    let run = &selected.profile.run;
    let is_staggered = (run.paused_nanos > 0 || selected.is_timed)
        && presence.iter().any(|&own| own < TOGETHER * together);
    if is_staggered {
        notes.push("The ranks were measured at different times. So their work is not comparable, and waiting for a rank that was not being measured has no cause.".into());
    }
    let is_partial = is_staggered
        || coordinators.is_some()
        || !run.missing_ranks.is_empty()
        || selected.threads.chunk_by(|a, b| a.rank == b.rank).count() < run.ranks.len();
    let efficiency =
        Efficiency::of(job.lanes().map(|lane| lane.work / 1e9), elapsed * job.tick_seconds);
    let mpi = Efficiency::of(waiting.outside_mpi.iter().copied(), elapsed);
    let is_hybrid = job.ranks.len() > 1 && job.ranks.iter().any(|rank| rank.uses_openmp());
    let late =
        |blame: &blame::Blame| blame.delays.values().fold(0.0, |sum, delay| sum + delay.total());
    let kinds = [
        ("late_ranks", late(&waiting.mpi)),
        ("communication", waiting.mpi.shared.total()),
        ("start_up", waiting.starting),
        ("late_threads", late(&waiting.barriers)),
        ("serial", waiting.serial.total()),
        ("locks", waiting.locks.total() + waiting.behind_locks.total()),
        ("openmp_overhead", waiting.barriers.shared.total()),
    ];
    let (all_causes, serial) =
        (causes(job, waiting.delays()), causes(job, [&waiting.serial].into_iter()));

    let mut writer = Writer {
        job,
        capacity: elapsed * workers as f64,
        discount: 1.0,
        starved: Sums::default(),
        is_partial,
        findings: Vec::new(),
    };
    let crowding = writer.crowded_cpus(elapsed);
    if selected.threads.len() == selected.profile.threads.len() && coordinators.is_none() {
        notes.extend(writer.idle_cores(elapsed));
    }
    if writer.is_notable(crowding.unexplained.total()) {
        let amount = writer.amount(crowding.unexplained.total());
        notes.push(format!("Workers waited {amount} for a CPU, probably behind other programs. That causes waiting too."));
    }
    let unknown = job.census(|cell| cell.doing == Doing::Unknown).into_iter().map(f64::from).sum();
    if writer.is_notable(unknown) {
        notes.push(format!("Workers slept for {} where no stack could be read, and that has no part in the findings. See `hpcrun-rs doctor`.", writer.amount(unknown)));
    }
    writer.discount = 1.0 - crowding.own / writer.capacity;
    writer.starved = crowding.unexplained;
    writer.slow_host(&mut waiting.mpi);
    let told = writer.late_ranks(&waiting.mpi);
    writer.others(&waiting, told);
    if workers == 1 && run.ranks.len() <= 1 {
        notes.push("There is one worker, so it waits for no other. `hpcrun-rs report --metric wall` shows where its time went.".into());
    }
    writer.findings.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
    writer.findings.extend(compiled::findings(selected));
    let verdict = Verdict {
        elapsed: elapsed * job.tick_seconds,
        ranks: job.ranks.len(),
        workers,
        efficiency,
        parts: is_hybrid.then(|| [mpi, Efficiency::of_threads(job, efficiency, mpi)]),
        waiting: kinds.map(|(kind, ticks)| (kind, ticks * job.tick_seconds)).into(),
        causes: all_causes,
        serial,
        findings: writer.findings,
        busy_cores,
    };
    Diagnosis { verdict: Some(verdict), notes }
}

/// The findings of a whole run, as the summary has them.
pub fn remarks(selected: &Selected) -> Vec<Remark> {
    let findings =
        || diagnose(selected, None).verdict.map(|verdict| verdict.findings).unwrap_or_default();
    match &selected.profile.findings {
        _ if selected.is_narrowed => Vec::new(),
        Some(stored) if !selected.internals => stored.clone(),
        _ => findings().iter().map(Finding::remark).collect(),
    }
}
