//! A day of 128 threads, replayed from LAMMPS's stacks through the collector's aggregator and
//! journal.
//!
//! `docs/performance.md` has the results.

#[allow(dead_code, unused_imports)]
#[path = "../src/collect"]
mod collect {
    pub mod aggregator;
}
#[allow(dead_code, unused_imports)]
#[path = "../src/classify/mod.rs"]
mod classify;
mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::process::ExitCode;

use collect::aggregator::{Aggregator, PendingSample, Tick};
use figures::{bytes_in, cost_of, report, seconds_of, summary_of};
use hpcrun_sampler::{Cause, EASING};
use hpcrun_unwinder::{Ending, Trust};
use model::{Delay, Id, NodeId, Quantity, Rank};
use nix::sys::resource::{UsageWho, getrusage};
use store::{Batch, Directory, Journal, RankKey, RawFrame, ThreadRecord};

const THREADS: u32 = 128;
const PERIOD: u64 = 1_000_000_000 / 499;
const FLUSH: u64 = 400_000_000;
const FLUSHES: u64 = 86_400 * 1_000_000_000 / FLUSH;
const EASED_FLUSH: u64 = 300 * 1_000_000_000 / FLUSH;

/// Innermost first.
fn frames(real: &Journal, node: NodeId) -> Vec<RawFrame> {
    let nodes = std::iter::successors(Some(node), |node| real.nodes[node.index()].1.parent);
    let frames = nodes.map(|node| real.nodes[node.index()].1.label);
    frames.filter(|frame| matches!(frame, RawFrame::Code { .. })).collect()
}

/// A checkpoint has its own thread. Between real flushes it has time to end, which a replay must give it.
fn await_checkpoint() {
    while std::fs::read_dir("/proc/self/task").expect("it is there").count() > 1 {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let (profile, day) =
        (workloads::record_lammps(directory.path(), 499), directory.path().join("day"));
    let real = Journal::read(
        &profile.join(&Directory::at(&profile).journals().expect("it is there")[0].name),
    )
    .expect("it is whole");
    let stacks: Vec<_> = real.sampled.iter().map(|(node, _)| frames(&real, node)).collect();
    let draws: Vec<_> = real
        .sampled
        .iter()
        .enumerate()
        .flat_map(|(stack, (_, nanos))| vec![stack; (nanos / PERIOD) as usize])
        .collect();

    let mut host = real.host.clone();
    let (start, mut journal) =
        (host.now, Directory::at(&day).create_journal("day").expect("it can be made"));
    let (mut aggregator, mut truth, mut sampled_until, mut disk) =
        (Aggregator::new(PERIOD, start), vec![0; THREADS as usize], start, 0.0f64);
    let mut pending = PendingSample {
        pid: 0,
        thread: 0,
        cause: Cause::Clock(PERIOD),
        time: 0,
        phase: 1,
        ticks: Default::default(),
        kernel: Vec::new(),
    };
    let mut longest_checkpoint = 0.0f64;
    for flush in 1..=FLUSHES {
        host.now = start + flush * FLUSH;
        let (period, stride) = (aggregator.period, aggregator.timeline.stride());
        let samples = (host.now - sampled_until) / period;
        for thread in 0..THREADS {
            for time in (0..samples).map(|sample| sampled_until + sample * period) {
                let ticks = aggregator.timeline.ticks(time..time + period).step_by(stride as usize);
                pending.ticks.clear();
                pending.ticks.extend(ticks.map(|first| Tick {
                    delay: Delay::from_nanos(first * 61_000 % 2_000_000),
                    first,
                    count: stride as u32,
                    phase: Some(1),
                }));
                (pending.thread, pending.cause) = (thread, Cause::Clock(period));
                let stack =
                    draws[workloads::draw([thread, (time / PERIOD) as u32]) as usize % draws.len()];
                aggregator.add(&pending, &stacks[stack], Ending::Whole(Trust::Exact));
            }
            truth[thread as usize] += samples * period;
        }
        sampled_until += samples * period;
        let record = |(id, &nanos): (u32, &u64)| {
            let rank = RankKey { world: String::new(), rank: Rank(id) };
            ThreadRecord {
                id,
                rank,
                process: id,
                cpu_nanos: nanos,
                measured_nanos: nanos,
                ..real.threads[&0].clone()
            }
        };
        let mut batch = Batch {
            host: host.clone(),
            threads: (0..).zip(&truth).map(record).collect(),
            ..Batch::default()
        };
        batch.images.extend(real.images.values().filter(|_| flush == 1).cloned());
        let rank = |thread: &ThreadRecord| store::RankRecord {
            key: thread.rank.clone(),
            world_size: Some(THREADS),
            outcome: None,
            ended: None,
            ..real.ranks[0].clone()
        };
        batch.ranks.extend(batch.threads.iter().filter(|_| flush == 1).map(rank));
        // Each rank's memory swings, and its totals of I/O rise, from each flush to the next.
        for ThreadRecord { id, rank, .. } in &batch.threads {
            let swing = (workloads::draw([*id, flush as u32]) % 1000) << 20;
            for (quantity, level) in Quantity::IO
                .map(|own| (own, flush << 16))
                .into_iter()
                .chain([(Quantity::Memory, swing)])
            {
                let measurement = aggregator.measurements.id(quantity);
                aggregator.measurements.follow(measurement, Some(rank), host.now, level);
            }
        }
        aggregator.fill(&mut batch);
        journal.append(&batch.to_chunk().expect("it can be packed")).expect("there is room");
        longest_checkpoint = longest_checkpoint.max(seconds_of(await_checkpoint));
        if flush == EASED_FLUSH {
            (aggregator.period, host.eased) = (PERIOD * EASING, Some((host.now, PERIOD * EASING)));
            aggregator.timeline.thin_to(EASING);
        }
        disk = disk.max(bytes_in(&day, ""));
    }
    journal.close().expect("there is room");
    let memory =
        getrusage(UsageWho::RUSAGE_SELF).expect("it is ours").max_rss() as f64 * 1024.0 / 1e6;

    let ([seconds, merging], read) =
        (cost_of("merge", &day), Journal::read(&day.join("day.0.journal")).expect("it is whole"));
    assert!((0..).zip(&truth).all(|(thread, &nanos)| read.sums.sampled(thread) == nanos));
    let number = summary_of(&day);
    assert_eq!(
        [number("/samples"), number("/cpu_seconds")],
        [aggregator.samples as f64, truth.iter().sum::<u64>() as f64 / 1e9]
    );
    println!("{THREADS} threads for a day, with {} samples and exact totals:", aggregator.samples);
    let figures = [
        ("collector's peak memory, MB", memory, Some(200.0)),
        ("largest journal, MB", disk / 1e6, Some(200.0)),
        ("longest checkpoint, s", longest_checkpoint, None),
        ("directory after the merge, MB", bytes_in(&day, "") / 1e6, Some(200.0)),
        ("merge's peak memory, MB", merging, Some(200.0)),
        ("merge, s", seconds, None),
    ];
    let missed = figures
        .iter()
        .filter(|(name, figure, limit)| !report(name, &[figure], |&&figure| figure, *limit))
        .count();
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
