//! Findings on GPUs that sit idle.

use super::memory::places;
use crate::analysis::diagnose::activity::Activity;
use crate::analysis::diagnose::evidence::Evidence;
use crate::analysis::diagnose::findings::{Finding, IdleGpus, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::query::resources::{Gpu, Lines};
use crate::model::Gauge;

/// Below this percentage of use, a device is idle.
const IDLE_PERCENT: u64 = 10;
/// A finding needs a device to be idle for this share of the run.
const NOTABLE_IDLE: f64 = 0.3;

/// Whether the device was idle at each of the selected ticks. Before its first reading, that is not known.
fn idle_ticks(evidence: &Evidence, usage: &Gauge) -> Vec<bool> {
    let (selected, first) =
        (evidence.job.selected, usage.points.first().map_or(u64::MAX, |point| point.0));
    let times = selected
        .window
        .ticks
        .clone()
        .map(|tick| u64::from(tick) * selected.profile.grid.tick_nanos);
    times.map(|time| time >= first && usage.level_at(time) < IDLE_PERCENT).collect()
}

/// The devices that the job is on and that are often idle, with the lines that their ranks ran meanwhile.
fn often_idle(evidence: &Evidence, all: &[Gpu]) -> Option<Finding> {
    let (selected, mut paths, mut devices, mut idle_sum) =
        (evidence.job.selected, Vec::new(), Vec::new(), 0.0);
    for gpu in all.iter().filter(|gpu| !gpu.ranks.is_empty()) {
        let Some(is_idle) = gpu.usage.map(|usage| idle_ticks(evidence, usage)) else { continue };
        let idle = is_idle.iter().filter(|&&own| own).count() as f64;
        if idle < NOTABLE_IDLE * evidence.elapsed {
            continue;
        }
        devices.push((gpu.host, gpu.index.to_owned()));
        idle_sum += idle;
        let ranks = evidence.job.ranks.iter().filter(|own| gpu.ranks.contains(&own.rank));
        for span in ranks
            .flat_map(|own| own.workers.first())
            .flat_map(|main| selected.window.spans(main.threads[0]))
        {
            let during = &is_idle[(span.start - selected.window.ticks.start) as usize..]
                [..span.length as usize];
            paths.push((span.node, during.iter().filter(|&&own| own).count() as u64));
        }
    }
    let share =
        (idle_sum / devices.first().and(Some(devices.len()))? as f64 / evidence.elapsed).min(1.0);
    let places = places(selected, &Lines::new(selected).ranked(paths.into_iter()));
    let (ticks, problem) =
        (share * evidence.capacity(), IdleGpus::Often { devices, percent: 100.0 * share, places });
    Some(evidence.finding(Problem::IdleGpus(problem), Interval::exact(ticks), Vec::new()))
}

/// Ranks that share a device, on a host where another is never used.
fn unused(evidence: &Evidence, all: &[Gpu]) -> Option<Finding> {
    all.chunk_by(|a, b| a.host == b.host).find_map(|own| {
        let shared =
            own.iter().filter(|gpu| gpu.ranks.len() > 1).max_by_key(|gpu| gpu.ranks.len())?;
        let is_unused = |gpu: &&Gpu| {
            gpu.ranks.is_empty() && gpu.usage.is_some_and(|usage| usage.peak().1 < IDLE_PERCENT)
        };
        let devices: Vec<_> =
            own.iter().filter(is_unused).map(|gpu| (gpu.host, gpu.index.to_owned())).collect();
        devices.first()?;
        let problem =
            IdleGpus::Unused { devices, ranks: shared.ranks.clone(), shared: shared.index.into() };
        let ticks = Interval::exact(evidence.job.time_in(|own, _| own == Activity::Gpu).total());
        Some(evidence.finding(Problem::IdleGpus(problem), ticks, Vec::new()))
    })
}

pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let all = evidence.job.selected.gpus();
    unused(evidence, &all).into_iter().chain(often_idle(evidence, &all)).collect()
}
