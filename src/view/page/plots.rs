//! The plots under the timeline: memory, the rates of I/O, and GPUs. `script/plots.js` draws them.

use serde_json::{Value, json};

use crate::analysis::Selected;
use crate::model::{Gauge, Id, Points, Quantity, inert};
use crate::view::resource_findings::limit_name;

/// A plot has the highest so many lines of each kind.
const MOST_LINES: usize = 64;
/// A rate is the mean over one of so many steps of the run, or over this many nanoseconds if that is longer.
const RATE_STEPS: u64 = 96;
const SHORTEST_STEP: u64 = 200_000_000;
/// I/O of fewer bytes than this gets no plot.
const NOTABLE_BYTES: u64 = 8 << 20;

/// The lines of one `group` have one colour.
fn line(group: &str, name: &str, rank: Option<u32>, points: &Points) -> Value {
    json!({"group": group, "name": inert(name), "rank": rank, "points": points})
}

fn memory(selected: &Selected) -> Option<Value> {
    let (memory, profile) = (selected.memory_use()?, selected.profile);
    let ranks = memory.ranks.iter().map(|(rank, gauge)| {
        line("each rank", &format!("rank {rank}"), Some(rank.0), &gauge.points)
    });
    let hosts = selected
        .gauges(Quantity::Memory)
        .into_iter()
        .filter(|own| own.rank.is_none() && profile.run.ranks.len() > 1);
    let hosts = hosts
        .map(|own| line("each host", &profile.hosts[own.host.index()].name, None, &own.points));
    let limit = memory.host.and_then(|host| selected.memory_limit(host.host));
    Some(json!({
        "title": "Memory",
        "unit": "bytes",
        "lines": ranks.take(MOST_LINES).chain(hosts.take(MOST_LINES)).collect::<Vec<_>>(),
        "limit": limit.map(|limit| json!({"name": limit_name(limit), "level": limit.bytes})),
    }))
}

fn rates(selected: &Selected) -> Option<Value> {
    let elapsed = selected.profile.run.wall_nanos;
    let step = (elapsed / RATE_STEPS).max(SHORTEST_STEP);
    let mut total = 0;
    let lines = [("read", Quantity::ReadBytes), ("written", Quantity::WrittenBytes)].map(
        |(name, quantity)| {
            let hosts: Vec<&Gauge> =
                selected.gauges(quantity).into_iter().filter(|own| own.rank.is_none()).collect();
            let until =
                |time| hosts.iter().fold(0u64, |sum, own| sum.saturating_add(own.level_at(time)));
            total = until(u64::MAX).max(total);
            let rate = |start: u64| {
                let end = if start + step < elapsed { start + step } else { u64::MAX };
                (start, (until(end).saturating_sub(until(start)) as f64 * 1e9 / step as f64) as u64)
            };
            line(name, name, None, &(0..elapsed).step_by(step as usize).map(rate).collect())
        },
    );
    (total >= NOTABLE_BYTES)
        .then(|| json!({"title": "I/O of all ranks", "unit": "rate", "lines": lines}))
}

pub fn plots(selected: &Selected) -> Vec<Value> {
    let gpus = selected.gpus();
    let of_gpus = [("GPU use", "percent"), ("GPU memory", "bytes")].map(|(title, unit)| {
        let lines = gpus.iter().take(MOST_LINES).filter_map(|gpu| {
            let (group, gauge) = (
                format!("GPU {}", gpu.index),
                if unit == "bytes" { gpu.memory } else { gpu.usage },
            );
            let name = format!("{group} of {}", selected.profile.hosts[gpu.host.index()].name);
            Some(line(&inert(&group), &name, None, &gauge?.points))
        });
        let lines: Vec<_> = lines.collect();
        (!lines.is_empty()).then(|| json!({"title": title, "unit": unit, "lines": lines}))
    });
    [memory(selected), rates(selected)].into_iter().chain(of_gpus).flatten().collect()
}
