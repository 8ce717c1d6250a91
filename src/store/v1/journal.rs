//! The records of a journal of format 1.

use std::collections::BTreeMap;

use super::read::{Read, enums, read, structs};
use crate::model::{
    Burst, Costs, Cpu, Cpus, Exit, Node, NodeId, Rank, StackCounts, Thinning, Timeline,
};
use crate::store::records::*;
use crate::store::settings::RunId;
use crate::store::track::Track;

structs! {
    HostRecord {
        run: RunId, name: String, frequency: u32, eased: Option<(u64, u64)>, samples_kernel: bool,
        has_inner_launcher: bool, cores: u32, has_other_cores: bool, stride: u32, clock: ClockRecord,
        now: u64, lost_samples: u64, throttled_samples: u64, missed_nanos: u64,
        collector_cpu_nanos: u64, collector_peak_bytes: u64,
        .. has_largest_rings ptrace_reason
    }
    ClockRecord { synchronised_within: Option<u64>, reference: Option<ReferenceClock>, }
    ReferenceClock { name: String, offset: i64, error: u64, }
    RankKey { world: String, rank: Rank, }
    RankRecord {
        key: RankKey, world_size: Option<u32>, command: Vec<String>, started: u64,
        refusal: Option<String>, ended: Option<u64>, outcome: Option<Outcome>,
    }
    Outcome { exit: Option<Exit>, cpu: Option<(u64, u64)>, .. peak_bytes io is_out_of_memory }
    ProcessRecord { id: u32, loads_mpi: bool, cpu_correction: i64, }
    ThreadRecord {
        id: u32, rank: RankKey, process: u32, target: u32, pid: i32, tid: i32, name: String,
        cpu_nanos: u64, leftover_nanos: u64, measured_nanos: u64, paused_nanos: u64,
        is_counted_from_start: bool, creator: Option<u32>, cpus: Cpus,
    }
    ImageRecord {
        id: u32, path: Vec<u8>, content: Option<Content>, embedded: Option<Vec<u8>>,
        is_program: bool, modified: u64,
    }
    Times { thread: u32, stacks: StackCounts, on_cpu: Costs, off_cpu: Costs, .. in_kernel }
    Overflow { thread: u32, event: u32, node: NodeId, samples: u64, weight: u64, }
    Pulse { tick: u64, event: u32, node: NodeId, phase: u32, weight: u64, }
    CounterRecord {
        name: String, canonical: String, formula: String, sums: Vec<Vec<(u32, u32)>>,
        skips_cores: bool, is_sampled: bool, lack: Option<String>,
    }
    Reading { count: u64, enabled: u64, running: u64, }
}

enums! {
    Owner { 0 Thread(u32)  1 Target(u32) }
}

/// A thread's samples of one event on one path.
struct Overflow {
    thread: u32,
    event: u32,
    node: NodeId,
    samples: u64,
    weight: u64,
}

/// A counter's sample, with its tick counted from the first of its track.
struct Pulse {
    tick: u64,
    event: u32,
    node: NodeId,
    phase: u32,
    weight: u64,
}

fn by_thread_and_event(overflows: Vec<Overflow>) -> Vec<Samples> {
    let groups = overflows.chunk_by(|a, b| (a.thread, a.event) == (b.thread, b.event));
    let samples = groups.map(|own| Samples {
        thread: own[0].thread,
        of: own[0].event,
        counts: own.iter().map(|one| (one.node, one.samples)).collect(),
        amounts: own.iter().map(|one| (one.node, one.weight)).collect(),
    });
    samples.collect()
}

impl Read for Batch {
    fn read(input: &mut &[u8]) -> Option<Self> {
        // Rust evaluates the fields in the order in which they are written here.
        Some(Self {
            host: read(input)?,
            ranks: read(input)?,
            processes: read(input)?,
            threads: read(input)?,
            images: read(input)?,
            kernel_names: read::<Vec<(u64, String)>>(input)?,
            first_node: read::<u32>(input)?,
            nodes: read::<Vec<Node<RawFrame>>>(input)?,
            times: read(input)?,
            overflows: by_thread_and_event(read(input)?),
            counters: read(input)?,
            readings: read::<Vec<((Owner, u32), Reading)>>(input)?,
            warnings: read::<Vec<String>>(input)?,
            cpu: read::<Option<Cpu>>(input)?,
            settings: read::<Vec<(String, String)>>(input)?,
            checkpoint: read::<Option<u64>>(input)?,
            ..Self::default()
        })
    }
}

impl Read for RawFrame {
    fn read(input: &mut &[u8]) -> Option<Self> {
        match read::<u32>(input)? {
            0 => Some(Self::Code { image: read(input)?, address: read(input)? }),
            1 => read(input).map(Self::Kernel),
            2 => read(input).map(Self::Marker),
            _ => None,
        }
    }
}

impl Read for Track {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let (thread, stride) = read::<(u32, u32)>(input)?;
        let (first, _end) = read::<(u64, u64)>(input)?;
        let (timeline, pulses) = read::<(Timeline, Vec<Pulse>)>(input)?;
        let mut bursts = BTreeMap::<u32, Vec<Burst>>::new();
        for Pulse { tick, event, node, phase, weight } in pulses {
            let tick = first.saturating_add(tick);
            bursts.entry(event).or_default().push(Burst { tick, node, phase, events: weight });
        }
        Some(Self { thread, thinning: Thinning { first, stride: stride.into() }, timeline, bursts })
    }
}
