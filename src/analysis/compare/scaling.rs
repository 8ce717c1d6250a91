//! How a job speeds up with more workers, and which code holds it back.
//!
//! Each run is compared with the one that has the fewest workers. Its speed-up is its relative load
//! times the ratio of the elapsed times, and its efficiency is the speed-up over the relative
//! number of workers. Under perfect scaling a row's cost, summed over workers, grows just as the
//! load does. Any cost beyond that is the row's excess.

use anyhow::{Context, ensure};

use super::join::join_rows;
use super::matching::Key;
use super::named::NamedRun;
use crate::analysis::diagnose::extent;
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::ranking::By;

const ABSENT: &str = "[not started, or ended]";

/// How much there is to do in each run.
#[derive(Clone, Debug, PartialEq)]
pub enum Load {
    /// All runs do the same work (strong scaling).
    Fixed,
    /// Each worker does the same work in all runs (weak scaling).
    ByWorker,
    /// The work is in proportion to the value of this tag.
    Tagged(String),
}

pub struct ScalingRun<'a> {
    pub run: &'a NamedRun<'a>,
    pub ranks: usize,
    pub workers: usize,
    pub size: Option<f64>,
    pub seconds: f64,
    /// `load`, `speedup` and `efficiency` are relative to the first run.
    pub load: f64,
    pub speedup: f64,
    pub efficiency: f64,
}

pub struct Scaling<'a> {
    pub load: Load,
    /// The runs, sorted by their workers and then by size.
    pub steps: Vec<ScalingRun<'a>>,
}

pub struct Growth {
    pub key: Key,
    pub function: Option<String>,
    /// The row's own cost in each run.
    pub costs: Vec<u64>,
    /// The row's cost in the last run, minus its cost in the first run scaled to the last one's
    /// load.
    pub excess: f64,
}

fn size_of(run: &NamedRun, key: &str) -> anyhow::Result<f64> {
    let (name, notes) = (&run.name, &run.selected.profile.run.notes);
    let value = notes.tags.get(key).with_context(|| {
        format!("{name} has no tag `{key}`. Add it with `hpcrun-rs tag {name} {key}=NUMBER`.")
    })?;
    let factors = value
        .split(['x', 'X', '*'])
        .map(|factor| factor.trim().parse::<f64>().ok().filter(|&factor| factor > 0.0));
    let size = factors.product::<Option<f64>>().filter(|size| size.is_normal());
    size.with_context(|| format!("the tag {key}={value} of {name} is no size. Give it a number above 0, or a product such as 64x64."))
}

pub fn scaling<'a>(runs: &'a [NamedRun<'a>], load: Load) -> anyhow::Result<Scaling<'a>> {
    let step = |run: &'a NamedRun<'a>| {
        let (ranks, workers, seconds) = extent(&run.selected);
        ensure!(
            workers > 0 && seconds > 0.0,
            "nothing was measured in {}. Leave it out.",
            run.name
        );
        let size = if let Load::Tagged(key) = &load { Some(size_of(run, key)?) } else { None };
        Ok(ScalingRun {
            run,
            ranks,
            workers,
            size,
            seconds,
            load: 1.0,
            speedup: 1.0,
            efficiency: 1.0,
        })
    };
    let mut steps = runs.iter().map(step).collect::<anyhow::Result<Vec<_>>>()?;
    steps.sort_by(|a, b| {
        a.workers.cmp(&b.workers).then(a.size.unwrap_or(0.0).total_cmp(&b.size.unwrap_or(0.0)))
    });
    let ScalingRun { workers, size, seconds, .. } = steps[0];
    for step in &mut steps {
        let more_workers = step.workers as f64 / workers as f64;
        let unsized_load = if load == Load::ByWorker { more_workers } else { 1.0 };
        step.load = step.size.zip(size).map_or(unsized_load, |(own, first)| own / first);
        step.speedup = step.load * seconds / step.seconds;
        step.efficiency = step.speedup / more_workers;
    }
    Ok(Scaling { load, steps })
}

/// The rows whose cost, summed over workers, grows faster than the load. The largest excess first.
pub fn growth(Scaling { steps, .. }: &Scaling, by: By) -> Vec<Growth> {
    let runs: Vec<_> = steps.iter().map(|step| &step.run.selected).collect();
    let last = steps.len() - 1;
    let rows = join_rows(&runs, by).into_iter().map(|(key, (function, shares))| {
        (key, function, shares.iter().map(|share| share.amount.own).collect::<Vec<_>>())
    });
    // A thread has no wall time before it starts, as during a serial beginning, or after it ends.
    // That lost time gets a row of its own.
    let absent = |step: &ScalingRun| {
        ((1e9 * step.seconds * step.workers as f64) as u64)
            .saturating_sub(step.run.selected.total())
    };
    let is_all_time = runs[0].metric() == Metric::Wall && !runs[0].is_narrowed;
    let absent = is_all_time.then(|| {
        (
            Key { name: ABSENT.into(), file: None, line: None },
            None,
            steps.iter().map(absent).collect(),
        )
    });
    let rows = rows.chain(absent).map(|(key, function, costs)| {
        let excess = costs[last] as f64 - steps[last].load * costs[0] as f64;
        Growth { key, function, excess, costs }
    });
    let mut rows: Vec<_> = rows.filter(|row| row.excess > 0.0).collect();
    rows.sort_by(|a, b| b.excess.total_cmp(&a.excess));
    rows
}

impl Scaling<'_> {
    pub fn caveat(&self) -> Option<String> {
        let (first, last) = (&self.steps[0], &self.steps[self.steps.len() - 1]);
        if first.run.selected.window.is_cut {
            return Some("--time gives all runs the same length, so speed-up and efficiency mean nothing. Use --phase.".into());
        }
        (first.workers == last.workers && first.size == last.size).then(|| {
            format!("all runs have the same number of workers, {}, so they say nothing of scaling. To compare two, use `diff`.", first.workers)
        })
    }
}
