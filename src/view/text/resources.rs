//! What the summary and `top` say of memory, of the first failure, and of GPUs.

use std::collections::BTreeMap;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::analysis::{Gpu, Lines, Selected};
use crate::model::{Exit, Failure, Gauge, Id, Quantity, Rank};
use crate::view::resource_findings::limit_name;
use crate::view::units::{bytes, counted, seconds, seconds_of};
use crate::view::wording::{line_name, listed};

/// With more devices than this, the summary gives their range.
const LISTED_GPUS: usize = 4;
/// Of a job that was stopped, so many places are named.
const NAMED_PLACES: usize = 3;
/// A job that vanishes with this share of its limit has probably run out of memory.
const NEAR_LIMIT: f64 = 0.8;

/// The last level of a rank or a host that was still there.
fn last_level(gauge: &Gauge) -> u64 {
    gauge.points.iter().rfind(|point| point.1 > 0).map_or(0, |point| point.1)
}

/// `2.00 GB on node1, of the host's 64.0 GB`
fn on_host(selected: &Selected, host: &Gauge, level: u64) -> String {
    let limit = selected.memory_limit(host.host).map(|limit| format!(", of {}", limit_name(limit)));
    format!(
        "{} on {}{}",
        bytes(level),
        selected.profile.hosts[host.host.index()].name,
        limit.unwrap_or_default()
    )
}

pub fn memory_line(selected: &Selected) -> Option<String> {
    let (memory, run) = (selected.memory_use()?, &selected.profile.run);
    let (rank, (time, peak)) = (memory.ranks[0].0, memory.ranks[0].1.peak());
    let peak = format!("peak {} after {} s", bytes(peak), seconds_of(time, run.wall_nanos));
    Some(match memory.host {
        Some(host) if run.ranks.len() > 1 => {
            format!("{peak} on rank {rank}; {}", on_host(selected, host, host.peak().1))
        }
        None => format!("{peak} on rank {rank}"),
        Some(host) => {
            peak + &selected
                .memory_limit(host.host)
                .map(|own| format!(", of {}", limit_name(own)))
                .unwrap_or_default()
        }
    })
}

/// The levels of a running job.
pub fn live_memory_line(selected: &Selected) -> Option<String> {
    let (memory, now) = (selected.memory_use()?, |gauge: &Gauge| gauge.level_at(u64::MAX));
    let &(rank, most) =
        memory.ranks.iter().rev().max_by_key(|own| now(own.1)).filter(|own| now(own.1) > 0)?;
    let hosts = selected.gauges(Quantity::Memory).into_iter().filter(|gauge| gauge.rank.is_none());
    let host = hosts
        .max_by_key(|gauge| now(gauge))
        .map(|host| format!("; {}", on_host(selected, host, now(host))));
    Some(format!(
        "{} on rank {rank} (peak {}){}",
        bytes(now(most)),
        bytes(most.peak().1),
        host.unwrap_or_default()
    ))
}

fn ending(failure: &Failure) -> String {
    match failure.exit {
        _ if failure.is_out_of_memory => "ran out of memory, and the kernel killed it".into(),
        Exit::SUCCESS => "exited with status 0, but before the others".into(),
        Exit::Code(code) => format!("exited with status {code}"),
        Exit::Signal(number) => {
            let name = Signal::try_from(i32::from(number)).map(|own| format!(" ({own})"));
            format!("was killed by signal {number}{}", name.unwrap_or_default())
        }
    }
}

/// Where the ranks were last seen. A rank that differs from the others is the likely cause, so it comes first.
fn last_places(selected: &Selected, ranks: &[Rank]) -> String {
    let (lines, mut groups) = (Lines::new(selected), BTreeMap::<_, Vec<_>>::new());
    for (rank, line) in ranks.iter().filter_map(|&rank| Some((rank, lines.last_seen(rank)?))) {
        groups.entry(line).or_default().push(rank.0);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|group| group.1.len());
    let place = |(line, ranks): (_, Vec<_>)| {
        format!("{} in {}", listed("rank", ranks), line_name(selected, line))
    };
    let places =
        groups.into_iter().take(NAMED_PLACES).map(place).reduce(|all, one| all + "; " + &one);
    places.map(|all| format!(" Last seen: {all}.")).unwrap_or_default()
}

/// For a job whose ranks were all stopped at once.
fn vanishing(selected: &Selected) -> Option<String> {
    let run = &selected.profile.run;
    let ranks = Some(&run.unfinished_ranks).filter(|own| own.len() > 1 && run.exit.is_some())?;
    let host = selected.memory_use().and_then(|memory| memory.host);
    let is_full = |host: &&Gauge| {
        selected
            .memory_limit(host.host)
            .is_some_and(|limit| last_level(host) as f64 >= NEAR_LIMIT * limit.bytes as f64)
    };
    let cause = match host.filter(is_full) {
        Some(host) => format!(
            "perhaps for lack of memory: they last held {}",
            on_host(selected, host, last_level(host))
        ),
        None => "as after MPI_Abort or at a time limit".into(),
    };
    Some(format!(
        "no rank was seen to fail first. They were stopped together, {cause}.{}",
        last_places(selected, ranks)
    ))
}

pub fn failure_line(selected: &Selected) -> Option<String> {
    let (run, profile) = (&selected.profile.run, selected.profile);
    let Some(failure @ Failure { rank, .. }) = run.first_failure else {
        return vanishing(selected);
    };
    // The line above has told the exit status of a lone program.
    if run.ranks.len() == 1 && matches!(failure.exit, Exit::Code(_)) && !failure.is_out_of_memory {
        return None;
    }
    let (lines, when) = (Lines::new(selected), seconds_of(failure.after_nanos, run.wall_nanos));
    let first = if run.ranks.len() > 1 { " was the first to fail: it" } else { "" };
    let mut text = format!("rank {rank}{first} {}, after {when} s.", ending(&failure));
    if let Some(line) = lines.last_seen(rank) {
        text += &format!(" It was last seen in {}.", line_name(selected, line));
    }
    let gauge = profile.gauges_of(Quantity::Memory).find(|gauge| gauge.rank == Some(rank));
    if let Some(gauge) = gauge.filter(|_| failure.exit.status() == Exit::KILLED.status()) {
        let (level, peak) = (last_level(gauge), gauge.peak().1);
        let largest = lines
            .holding(Quantity::Held, &[rank])
            .first()
            .copied()
            .filter(|_| level >= peak - peak / 8);
        let part = largest.map(|(line, held)| {
            format!(", {} of it from {}", bytes(held), line_name(selected, line))
        });
        text += &format!(
            " It held {}{}.",
            bytes(if part.is_some() { peak } else { level }),
            part.unwrap_or_default()
        );
    }
    let others: Vec<_> =
        run.unfinished_ranks.iter().filter(|&&other| other != rank).map(|other| other.0).collect();
    Some(if others.is_empty() {
        text
    } else {
        format!("{text} Then {} ended early too.", listed("rank", others))
    })
}

/// The mean percentage from the first reading to the run's end.
fn mean_use(selected: &Selected, gpu: &Gpu) -> Option<f64> {
    let points = &gpu.usage?.points;
    let ends = points.iter().skip(1).map(|point| point.0).chain([selected
        .profile
        .run
        .wall_nanos
        .max(points.last()?.0.saturating_add(1))]);
    let steps = points
        .iter()
        .zip(ends)
        .map(|(point, end)| (point.1 as f64, end.saturating_sub(point.0) as f64));
    let (sum, nanos) =
        steps.fold((0.0, 0.0), |(sum, all), (level, nanos)| (sum + level * nanos, all + nanos));
    Some(sum / nanos)
}

pub fn gpu_lines(selected: &Selected) -> Vec<String> {
    let (all, is_live) = (selected.gpus(), selected.profile.is_live);
    let percent = |gpu: &Gpu| match is_live {
        true => gpu.usage.map(|usage| usage.level_at(u64::MAX) as f64),
        false => mean_use(selected, gpu),
    };
    let held = |gpu: &Gpu| {
        gpu.memory.map(|own| if is_live { own.level_at(u64::MAX) } else { own.peak().1 })
    };
    if all.len() > if is_live { 1 } else { LISTED_GPUS } {
        let percents = || all.iter().filter_map(percent);
        let range = percents().reduce(f64::min).zip(percents().reduce(f64::max));
        let busy = range.map(|(least, most)| format!("busy {least:.0}% to {most:.0}% of the time"));
        let memory = all.iter().filter_map(held).max().map(|most| format!("up to {}", bytes(most)));
        let used = all.iter().filter(|gpu| !gpu.ranks.is_empty()).count();
        let parts =
            [Some(format!("{}, {used} with ranks", counted(all.len(), "device"))), busy, memory];
        return vec![parts.into_iter().flatten().collect::<Vec<_>>().join("; ")];
    }
    let line = |gpu: &Gpu| {
        let host = (selected.profile.hosts.len() > 1)
            .then(|| format!(" of {}", selected.profile.hosts[gpu.host.index()].name));
        let parts = [
            percent(gpu).map(|percent| format!("busy {percent:.0}% of the time")),
            held(gpu)
                .zip(gpu.capacity)
                .map(|(held, all)| format!("{} of {}", bytes(held), bytes(all))),
            Some(if gpu.ranks.is_empty() {
                "no rank seen".into()
            } else {
                listed("rank", gpu.ranks.iter().map(|rank| rank.0))
            }),
        ];
        let parts: Vec<_> = parts.into_iter().flatten().collect();
        format!("{}{} ({}): {}", gpu.index, host.unwrap_or_default(), gpu.model, parts.join(", "))
    };
    all.iter().map(line).collect()
}

/// The summary's keys `memory`, `first_failure` and `gpus`.
pub fn fields(selected: &Selected) -> Value {
    let memory = selected.memory_use().map(|memory| {
        let (rank, (time, peak)) = (memory.ranks[0].0, memory.ranks[0].1.peak());
        json!({
            "peak_bytes": peak,
            "peak_rank": rank.0,
            "peak_seconds": seconds(time),
            "host_peak_bytes": memory.host.map(|host| host.peak().1.max(peak)),
            "limit_bytes": memory.host.and_then(|host| Some(selected.memory_limit(host.host)?.bytes)),
        })
    });
    let failure = selected.profile.run.first_failure.map(|own| {
        json!({
            "rank": own.rank.0,
            "exit_status": own.exit.status(),
            "signal": if let Exit::Signal(number) = own.exit { Some(number) } else { None },
            "out_of_memory": own.is_out_of_memory,
            "seconds": seconds(own.after_nanos),
            "last_seen": Lines::new(selected).last_seen(own.rank).map(|line| line_name(selected, line)),
        })
    });
    let gpu = |gpu: &Gpu| {
        json!({
            "host": selected.profile.hosts[gpu.host.index()].name,
            "device": gpu.index.parse::<u32>().ok(),
            "model": gpu.model,
            "busy_share": mean_use(selected, gpu).map(|percent| percent / 100.0),
            "peak_bytes": gpu.memory.map(|own| own.peak().1),
            "capacity_bytes": gpu.capacity,
            "ranks": gpu.ranks.iter().map(|rank| rank.0).collect::<Vec<_>>(),
        })
    };
    json!({"memory": memory, "first_failure": failure, "gpus": selected.gpus().iter().map(gpu).collect::<Vec<_>>()})
}
