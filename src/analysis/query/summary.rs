//! The run at a glance: where its time went, and how far to trust that.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use hpcrun_unwinder::DEPTH_LIMIT;

use super::category::Category;
use super::metrics::Metric;
use super::ranking::category_sums;
use super::selected::Selected;
use super::source_lines::attribute_lines;
use super::window::phases;
use crate::model::{
    FORBIDDEN_PROGRAM, GENERATED_CODE, Host, Id, Marker, ModuleId, Origin, Rank, StackCounts,
    ranges,
};

/// A problem that affects a smaller share of the time or samples gets no advice.
const ADVICE_SHARE: f64 = 0.05;
/// Lost samples and broken stacks distort the results, so they are reported from this lower share
/// on.
const WARNING_SHARE: f64 = 0.01;
/// Each thread leaves part of a sampling period unsampled on each CPU. That can be a large share of
/// a short run, so advice needs more than this many periods.
const UNSAMPLED_PERIODS: f64 = 25.0;

/// The kind of code that CPU time was spent in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Code(Origin),
    Unsampled,
}

pub struct Summary<'a> {
    pub hosts: Vec<&'a Host>,
    pub ranks: usize,
    pub cpu_nanos: u64,
    /// The CPU time by kind of code, largest first.
    pub parts: Vec<(Part, u64)>,
    /// The workers' wall time, largest first.
    pub categories: Vec<(Category, u64)>,
    /// The workers' wall time by phase, in the order of the phases' numbers.
    pub phases: Vec<(u32, u64)>,
    pub stacks: StackCounts,
    /// Nanoseconds in broken stacks by reason, largest first.
    pub breaks: Vec<(&'a str, u64)>,
    pub lost_samples: u64,
    pub throttled_samples: u64,
    /// The most that any host's times may be off. `None` if nothing bounds that.
    pub clock_error: Option<u64>,
    pub warnings: Vec<String>,
}

fn largest_first<K>(sums: BTreeMap<K, u64>) -> Vec<(K, u64)> {
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_by_key(|(_, nanos)| Reverse(*nanos));
    sums
}

/// The workers' wall time, largest first.
pub fn wall_by_category(selected: &Selected) -> Vec<(Category, u64)> {
    let sums = Category::ALL.into_iter().zip(category_sums(selected, Metric::Wall));
    largest_first(sums.filter(|sum| sum.1 > 0).collect())
}

pub fn summarise<'a>(selected: &Selected<'a>) -> Summary<'a> {
    let (profile, code) = (selected.profile, selected.code);
    let is_everything = selected.threads.len() == profile.threads.len();
    let used: BTreeSet<_> = selected.threads.iter().map(|thread| thread.host.index()).collect();
    let hosts =
        profile.hosts.iter().enumerate().filter(|(index, _)| is_everything || used.contains(index));
    let hosts: Vec<_> = hosts.map(|(_, host)| host).collect();
    let ranks = selected.threads.chunk_by(|a, b| a.rank == b.rank).count();

    let mut reasons = Vec::<Option<&str>>::new();
    for node in &profile.nodes {
        reasons.push(node.parent.and_then(|parent| {
            let is_first =
                code.function_at(profile.nodes[parent.index()].label).is(Marker::BrokenStack);
            reasons[parent.index()]
                .or(is_first.then_some(code.function_at(node.label).name.as_str()))
        }));
    }
    let mut parts = BTreeMap::new();
    let mut breaks = BTreeMap::new();
    let mut stacks = StackCounts::default();
    selected.threads.iter().for_each(|thread| stacks += thread.stacks);
    for (node, nanos) in selected.path_sums(Metric::Cpu) {
        let Some(placed) = selected.placed[node.index()] else { continue };
        let is_unsampled =
            code.function_at(profile.nodes[node.index()].label).is(Marker::Unsampled);
        *parts
            .entry(if is_unsampled { Part::Unsampled } else { Part::Code(placed.owner) })
            .or_default() += nanos;
        reasons[node.index()]
            .into_iter()
            .for_each(|reason| *breaks.entry(reason).or_default() += nanos);
    }
    let mut summary = Summary {
        ranks: if is_everything { profile.run.ranks.len() } else { ranks },
        cpu_nanos: parts.values().sum(),
        parts: largest_first(parts),
        categories: wall_by_category(selected),
        phases: phases(selected.threads.iter().copied())
            .into_iter()
            .map(|(phase, ticks)| (phase, ticks.saturating_mul(profile.grid.tick_nanos)))
            .collect(),
        stacks,
        breaks: largest_first(breaks),
        lost_samples: hosts.iter().map(|host| host.lost_samples).sum(),
        throttled_samples: hosts.iter().map(|host| host.throttled_samples).sum(),
        clock_error: hosts.iter().try_fold(0, |most, host| Some(host.clock_error_nanos?.max(most))),
        hosts,
        warnings: Vec::new(),
    };
    summary.warnings =
        [incomplete_ranks(selected), profile.warnings.clone(), advice(selected, &summary)].concat();
    summary
}

fn incomplete_ranks(selected: &Selected) -> Vec<String> {
    let run = &selected.profile.run;
    let listed = |ranks: &[Rank], news: &str| {
        let plural = if ranks.len() == 1 { "" } else { "s" };
        (!ranks.is_empty())
            .then(|| format!("rank{plural} {} {news}", ranges(ranks.iter().map(|rank| rank.0))))
    };
    let missing = listed(
        &run.missing_ranks,
        "left no samples: not started, not profiled, or the journal is not here",
    );
    let unfinished =
        listed(&run.unfinished_ranks, "did not finish, so the profile is of part of the run");
    missing.into_iter().chain(unfinished).collect()
}

fn advice(selected: &Selected, summary: &Summary) -> Vec<String> {
    let share = |nanos: u64| nanos as f64 / summary.cpu_nanos.max(1) as f64;
    let percent = |nanos| format!("{:.1}%", 100.0 * share(nanos));
    let period = selected.profile.longest_period_nanos() as f64;
    let samples = summary.stacks.samples();
    let mut advice = Vec::new();
    if let Some((module, _)) =
        lineless_modules(selected).first().filter(|(_, nanos)| share(*nanos) >= ADVICE_SHARE)
    {
        let name = selected.code.modules[module.index()].name();
        let path = &selected.code.modules[module.index()].path;
        // A damaged or missing file has its own warning. -g would not help there, nor for generated
        // code.
        let is_explained = selected.profile.warnings.iter().any(|warning| warning.contains(path))
            || path == GENERATED_CODE;
        advice.extend((!is_explained).then(|| {
            format!("{name} has no line information. Build it with -g to see its source lines.")
        }));
    }
    let unsampled =
        summary.parts.iter().find(|(part, _)| *part == Part::Unsampled).map_or(0, |part| part.1);
    let missed = summary.lost_samples + summary.throttled_samples;
    if missed as f64 > WARNING_SHARE * samples as f64 {
        // Larger buffers do nothing against throttling.
        let could_grow = |host: &Host| host.lost_samples > 0 && !host.has_largest_rings;
        advice.push(format!(
            "{} samples were lost and {} throttled, and their time is in [unsampled]. Lower -F{}.",
            summary.lost_samples,
            summary.throttled_samples,
            if selected.profile.hosts.iter().any(could_grow) {
                ", or raise `ulimit -l`"
            } else {
                ""
            },
        ));
    } else if !selected.profile.run.is_damaged
        && !selected.profile.warnings.iter().any(|warning| warning.ends_with(FORBIDDEN_PROGRAM))
        && share(unsampled) >= ADVICE_SHARE
        && unsampled as f64 / period > UNSAMPLED_PERIODS
    {
        advice.push(format!(
            "{} of the CPU time is [unsampled], as in threads or processes that run for less than a \
             sampling period ({:.1} ms). {} samples those, but not programs that \
             are set-user-ID or unreadable.",
            percent(unsampled),
            period / 1e6,
 if selected.profile.run.easing.is_some() { "With -F the rate does not ease, and" } else { "A higher -F" },
        ));
    }
    for &(reason, nanos) in &summary.breaks {
        let remedy = match reason {
            _ if reason == Marker::LiveReadForbidden.name() => {
                "they are larger than the sampled copy, and this system forbids reading the rest. \
                 `hpcrun-rs doctor` gives the fix"
                    .to_owned()
            }
            _ if reason == Marker::TooDeep.name() => {
                format!("they are deeper than {DEPTH_LIMIT} frames")
            }
            _ if share(nanos) < WARNING_SHARE => continue,
            _ if reason == Marker::NoTime.name() => {
                "the collector had no time to walk them. Their own lines are right. Try a lower -F"
                    .to_owned()
            }
            _ => format!("see {reason} under [broken stack]"),
        };
        advice.push(format!(
            "stacks with {} of the CPU time miss their outer callers: {remedy}.",
            percent(nanos)
        ));
    }
    for marker in [Marker::PooledRecursion, Marker::TooManyPaths] {
        let nanos = time_under(selected, marker);
        advice.extend((nanos > 0).then(|| {
            format!(
                "the job has more call paths than a profile keeps, so stacks with {} of the CPU time \
                 have {} in place of some callers. Each line's own time is exact.",
                percent(nanos),
                marker.name()
            )
        }));
    }
    let unread = time_under(selected, Marker::UnreadPython);
    advice.extend((share(unread) >= ADVICE_SHARE).then(|| {
        format!(
            "stacks with {} of the CPU time have {}: their threads ran on before they could be read, or \
             were just starting a call. They show the interpreter's own functions.",
            percent(unread),
            Marker::UnreadPython.name()
        )
    }));
    if summary.stacks.uncertain as f64 >= ADVICE_SHARE * samples.max(1) as f64 {
        advice.push(format!(
            "{:.1}% of the stacks have an [uncertain caller]: the frames outside it were read a \
             moment after the sample, or guessed past code without unwind information, and may \
             not have called the frames inside.",
            100.0 * summary.stacks.uncertain as f64 / samples as f64
        ));
    }
    advice
}

/// The CPU time of the paths that have `marker` on them.
fn time_under(selected: &Selected, marker: Marker) -> u64 {
    let Some(location) = selected.profile.code.marker(marker) else { return 0 };
    let mut is_under = Vec::<bool>::new();
    for node in &selected.profile.nodes {
        is_under.push(node.label == location || node.parent.is_some_and(|up| is_under[up.index()]));
    }
    let sums = selected.path_sums(Metric::Cpu);
    let shown =
        sums.filter(|(node, _)| is_under[node.index()] && selected.placed[node.index()].is_some());
    shown.map(|(_, nanos)| nanos).sum()
}

/// Sums by module the CPU time that has no source line anywhere on its stack, largest first. The
/// time goes to the innermost of the user's modules.
fn lineless_modules(selected: &Selected) -> Vec<(ModuleId, u64)> {
    let (mut nearest, mut sums) = (Vec::<Option<ModuleId>>::new(), BTreeMap::new());
    let cpu = selected
        .series
        .iter()
        .filter(|series| series.metric == Metric::Cpu)
        .flat_map(|series| &series.own);
    for ((node, attribution), &nanos) in
        selected.nodes.iter().zip(attribute_lines(selected)).zip(cpu)
    {
        let function = selected.code.function_at(node.label);
        // The outermost frame is `_start`, which has no lines in any build.
        let is_users = function.origin.is_users() && node.parent.is_some();
        let module =
            function.module.filter(|_| is_users).or(node.parent.and_then(|p| nearest[p.index()]));
        nearest.push(module);
        module
            .filter(|_| attribution.is_none())
            .into_iter()
            .for_each(|module| *sums.entry(module).or_default() += nanos);
    }
    largest_first(sums)
}
