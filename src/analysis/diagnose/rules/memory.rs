//! Findings on memory: it grows, one rank has too much, it is faulted in again and again, or swapped.

use std::collections::BTreeMap;

use crate::analysis::diagnose::activity::Site;
use crate::analysis::diagnose::evidence::{Evidence, main_places};
use crate::analysis::diagnose::findings::{Caveat, Cost, Finding, Memory, Places, Problem};
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::query::metrics::Metric;
use crate::analysis::query::resources::{Line, Lines, MemoryUse};
use crate::analysis::query::selected::Selected;
use crate::model::{Gauge, Id, NodeId, Origin, Quantity, Rank};

/// Fewer bytes than this are no finding.
const NOTABLE_BYTES: u64 = 64 << 20;
/// Growth is judged over so many equal parts of the run. The first is left out, for setting up.
const PARTS: u64 = 5;

/// The main lines, unless markers such as `[no page fault seen]` have most.
pub fn places(selected: &Selected, ranked: &[(Line, u64)]) -> Places {
    let ranked: Vec<_> = ranked
        .iter()
        .map(|&(line, amount)| (Site::of_line(selected.code, line), amount as f64))
        .collect();
    let places = main_places(&ranked, |site| site).into_iter();
    places.filter_map(|(site, percent)| Some((site?, percent))).collect()
}

/// The bytes a second by which a rank grows, if it does in every part of its run alike. What comes and goes is
/// no growth, so each part counts with its lowest level.
fn growth_rate(gauge: &Gauge) -> Option<f64> {
    let (start, (peak_time, peak)) = (gauge.points.first()?.0, gauge.peak());
    let end = gauge.points.last().filter(|last| last.1 == 0).map_or(peak_time, |last| last.0);
    let step = peak_time.checked_sub(start)? / PARTS;
    let lowest = |part: u64| {
        let times = start + part * step..start + (part + 1) * step;
        let inside =
            gauge.points.iter().filter(|point| times.contains(&point.0)).map(|point| point.1);
        inside.fold(gauge.level_at(times.start), u64::min)
    };
    let levels: Vec<_> = (1..PARTS).map(lowest).collect();
    let grown = levels.last()?.checked_sub(levels[0])?;
    let is_even =
        levels.windows(2).all(|pair| pair[1].saturating_sub(pair[0]) >= grown / (2 * (PARTS - 2)));
    let is_lasting = end.saturating_sub(peak_time) < step;
    (is_even && is_lasting && grown >= (NOTABLE_BYTES / 2).max(peak / 10))
        .then(|| grown as f64 * 1e9 / ((PARTS - 2) * step) as f64)
}

fn growth(selected: &Selected, memory: &MemoryUse) -> Option<Memory> {
    let growing =
        memory.ranks.iter().filter_map(|&(rank, gauge)| Some((rank, gauge, growth_rate(gauge)?)));
    // The kernel drops the pages of a mapped file before it runs out of memory.
    let files = selected.gauges(Quantity::MappedFiles).into_iter();
    let files: BTreeMap<_, _> = files.map(|own| (own.rank, own.peak().1)).collect();
    let growing = growing
        .filter(|own| files.get(&Some(own.0)).is_none_or(|&files| files < own.1.peak().1 / 2));
    let growing: Vec<_> = growing.collect();
    let &(_, fastest, bytes_per_second) = growing.iter().max_by(|a, b| a.2.total_cmp(&b.2))?;
    let on_host: f64 =
        growing.iter().filter(|own| own.1.host == fastest.host).map(|own| own.2).sum();
    let host = selected
        .profile
        .gauges_of(Quantity::Memory)
        .find(|own| own.rank.is_none() && own.host == fastest.host);
    let reaches = selected.memory_limit(fastest.host).zip(host.map(Gauge::peak)).map(
        |(limit, (time, level))| {
            (limit, time as f64 / 1e9 + limit.bytes.saturating_sub(level) as f64 / on_host)
        },
    );
    let (ranks, lines): (Vec<_>, _) =
        (growing.iter().map(|own| own.0).collect(), Lines::new(selected));
    let [grown, held] =
        [Quantity::Grown, Quantity::Held].map(|quantity| lines.holding(quantity, &ranks));
    // A line that has all of its memory from the middle of the run was one step of setting up.
    let is_step = |&(line, bytes): &(Line, u64)| {
        held.iter().any(|own| own.0 == line && bytes > own.1 - own.1 / 8)
    };
    if grown.first().is_some_and(is_step) {
        return None;
    }
    let ranked = if grown.is_empty() { held } else { grown };
    Some(Memory::Growth { ranks, bytes_per_second, reaches, places: places(selected, &ranked) })
}

fn uneven(selected: &Selected, memory: &MemoryUse) -> Option<Memory> {
    let usual = memory.ranks[memory.ranks.len() / 2].1.peak().1;
    let is_large =
        |own: &&(Rank, &Gauge)| own.1.peak().1 >= usual.saturating_add(usual.max(NOTABLE_BYTES));
    let ranks: Vec<_> = memory.ranks.iter().take_while(is_large).map(|own| own.0).collect();
    ranks.first()?;
    let places = places(selected, &Lines::new(selected).holding(Quantity::Held, &ranks));
    Some(Memory::Uneven { ranks, most: memory.ranks[0].1.peak().1, usual, places })
}

fn swapping(selected: &Selected) -> Option<Memory> {
    let all = selected
        .gauges(Quantity::Swapped)
        .into_iter()
        .filter_map(|own| Some((own.rank?, own.peak().1)));
    let (ranks, bytes): (Vec<_>, Vec<_>) = all.filter(|own| own.1 >= NOTABLE_BYTES).unzip();
    Some(Memory::Swapping { ranks, most: bytes.into_iter().max()? })
}

/// The kernel's time below each line, times the share of that line's faults which were at addresses that had
/// faulted before.
pub fn refaulting(evidence: &Evidence) -> Vec<Finding> {
    let selected = evidence.job.selected;
    let Some(id) = selected.profile.measurement_of(Quantity::Touches) else { return Vec::new() };
    let is_kernel = |node: &NodeId| {
        selected.code.function_at(selected.nodes[node.index()].label).origin == Origin::Kernel
    };
    let mut touches = BTreeMap::<NodeId, [f64; 2]>::new();
    for own in selected.threads.iter().filter_map(|thread| thread.samples_of(id)) {
        for (at, costs) in [&own.counts, &own.amounts].into_iter().enumerate() {
            for (path, count) in costs.iter() {
                selected.placed[path.index()]
                    .inspect(|placed| touches.entry(placed.node).or_default()[at] += count as f64);
            }
        }
    }
    let lost = selected.path_sums(Metric::Cpu).filter_map(|(path, nanos)| {
        let shown = selected.placed[path.index()].map(|own| own.node).filter(is_kernel)?;
        let [all, again] = touches.get(&selected.upwards(shown).find(|node| !is_kernel(node))?)?;
        Some((path, (nanos as f64 * again / all.max(1.0)) as u64))
    });
    let lost: Vec<_> = lost.collect();
    let ticks = lost.iter().map(|own| own.1 as f64).sum::<f64>() / 1e9 / evidence.job.tick_seconds;
    let finding = || {
        let problem = Problem::Refaulting(places(
            selected,
            &Lines::new(selected).ranked(lost.iter().copied()),
        ));
        evidence.finding(problem, evidence.counted(ticks, 1.0), vec![Caveat::IfAllGone])
    };
    evidence.is_notable(ticks).then(finding).into_iter().collect()
}

/// These are about the whole run, and cost no time that could be measured.
pub fn findings(evidence: &Evidence) -> Vec<Finding> {
    let selected = evidence.job.selected;
    let Some(memory) = selected.memory_use().filter(|_| !selected.is_timed) else {
        return Vec::new();
    };
    let found = [growth(selected, &memory), uneven(selected, &memory), swapping(selected)]
        .into_iter()
        .flatten();
    let (cost, gain) = (Cost { seconds: 0.0, percent: 0.0 }, Interval::exact(0.0));
    found
        .map(|memory| Finding { problem: Problem::Memory(memory), cost, gain, caveats: Vec::new() })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The growth in megabytes a second of a rank that runs for 100 s.
    fn rate(megabytes: impl Fn(u64) -> u64) -> Option<u64> {
        let points = (0..100).map(|second| (second * 1_000_000_000, megabytes(second) << 20));
        let points = points.chain([(100_000_000_000, 0)]).collect();
        growth_rate(&Gauge { points, ..Gauge::default() })
            .map(|rate| (rate / f64::from(1 << 20)).round() as u64)
    }

    #[test]
    fn only_growth_that_goes_on_is_steady() {
        assert_eq!(rate(|second| 500 + 3 * second), Some(3));
        assert_eq!(rate(|second| 3 * second + 400 * (second % 2)), Some(3), "under churn");
        assert_eq!(rate(|second| 100 * second.min(10)), None, "setting up");
        assert_eq!(rate(|second| 10 * second.min(60)), None, "it levels off");
        assert_eq!(rate(|second| if second < 90 { 100 } else { 900 }), None, "one step");
        assert_eq!(rate(|second| 100 + second % 2 * 10 * second), None, "growing temporaries");
        assert_eq!(rate(|second| 50_000 + second), None, "a trifle");
    }
}
