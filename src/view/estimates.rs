//! Saying which counts are estimates, and why.

use serde_json::{Value, json};

use super::units::{Unit, whole_percent};
use crate::analysis::{Scope, Selected, Series};

/// Why a series is not an exact count, if it is not.
pub fn caveat(selected: &Selected, series: &Series) -> Option<String> {
    let (counter, coverage) = (series.metric.counter(selected.profile)?, series.coverage);
    let uncounted = selected.threads.len() - coverage.counted_threads;
    let multiplexed = coverage.running_share().map(|share| match counter.skips_cores {
        true => format!("on one kind of core, for {:.1}% of the time", 100.0 * share),
        false => format!("scaled, as it ran for {:.1}% of the time", 100.0 * share),
    });
    let threads = format!("not counted on {uncounted} of {} threads", selected.threads.len());
    let caveats: Vec<_> =
        multiplexed.into_iter().chain((uncounted > 0).then_some(threads)).collect();
    (!caveats.is_empty() && coverage.counted_threads > 0).then(|| caveats.join(", and "))
}

/// Why the rows of a table are estimates, if they are. They can be even where their sum is exact.
pub fn row_caveat(selected: &Selected, series: &Series, scope: Scope) -> Option<String> {
    let (counter, coverage) = (series.metric.counter(selected.profile)?, series.coverage);
    let has_lines = scope == Scope::Code && counter.is_sampled && coverage.counted_threads > 0;
    let notable = |share: f64, least| (share >= least).then(|| whole_percent(share));
    let multiplexed = coverage.sampling_share().filter(|_| has_lines && !counter.skips_cores);
    let multiplexed = multiplexed.map(whole_percent).map(|share| {
        format!("sampled for only {share} of the time, so brief stretches can be missed")
    });
    let barely = notable(coverage.barely_sampled, 0.25).filter(|_| has_lines);
    let barely = barely
        .map(|share| format!("{share} is on threads with too few samples to tell their lines"));
    let shared = notable(coverage.apportioned, 0.01).filter(|_| scope == Scope::Threads);
    let shared = shared.map(|share| {
        format!(
            "{share} is from threads too new to have their own counters, and is shared among them"
        )
    });
    let caveats = [caveat(selected, series), multiplexed, barely, shared];
    caveats.into_iter().flatten().reduce(|all, one| format!("{all}; {one}"))
}

/// A sentence for each of the shown series whose rows are estimates.
pub fn estimates(selected: &Selected, scope: Scope) -> Vec<String> {
    let shown =
        [0].into_iter().chain(selected.extra_series(scope)).map(|index| &selected.series[index]);
    let note = |series: &Series| {
        Some(format!(
            "{}: {}.",
            series.metric.name(selected.profile),
            row_caveat(selected, series, scope)?
        ))
    };
    shown.filter_map(note).collect()
}

/// The JSON object that gives the total of a series, and says how exact it is.
pub fn description(selected: &Selected, series: &Series) -> Value {
    let (unit, coverage) = (Unit::of(selected, series), series.coverage);
    let counter = series.metric.counter(selected.profile);
    json!({
        "unit": unit.word(),
        "total": (coverage.counted_threads > 0).then(|| unit.number(series.total)),
        "definition": counter.map(|counter| counter.formulas.join("; on other hosts, ")),
        "running_share": counter.map(|_| coverage.running_share().unwrap_or(f64::from(coverage.counted_threads > 0))),
        "scaled": counter.is_some_and(|c| !c.skips_cores) && coverage.running_share().is_some(),
        "sampled": counter.is_none_or(|counter| counter.is_sampled),
        "samples": coverage.samples,
        "uncounted_threads": selected.threads.len() - coverage.counted_threads,
    })
}
