//! A merged profile of format 1.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::read::{Read, read, structs};
use crate::model::*;
use crate::store::merged::{JournalFile, Merged};
use crate::store::settings::{NameSettings, SourceMap};

structs! {
    JournalFile { name: String, bytes: u64, }
    NameSettings { debug_dirs: Vec<PathBuf>, source_maps: Vec<SourceMap>, }
    SourceMap { from: PathBuf, to: PathBuf, }
    Profile {
        run: Run, hosts: Vec<Host>, counters: Vec<Counter>, grid: Grid, code: Code,
        nodes: Vec<Node<LocationId>>, warnings: Vec<String>, pooled: Vec<Thread>,
        findings: Option<Vec<StoredFinding>>,
        .. threads readers is_live measurements gauges
    }
    Run {
        command: Vec<String>, notes: Notes, started_unix_nanos: u64, wall_nanos: u64, frequency: u32,
        easing: Option<Easing>, exit: Option<Exit>, ranks: Vec<Rank>, missing_ranks: Vec<Rank>,
        absent_ranks: u32, unfinished_ranks: Vec<Rank>, paused_nanos: u64, has_inner_launcher: bool,
        is_damaged: bool, finished: bool,
        .. first_failure
    }
    Notes { tags: BTreeMap<String, String>, comment: Option<String>, }
    Easing { after_nanos: u64, period_nanos: u64, }
    Host {
        name: String, cores: u32, has_other_cores: bool, cpu: Cpu,
        settings: BTreeSet<(String, String)>, lost_samples: u64, throttled_samples: u64,
        clock_error_nanos: Option<u64>, collector_cpu_nanos: u64, collector_peak_bytes: u64,
        .. has_largest_rings ptrace_reason
    }
    Counter {
        name: String, canonical: String, formulas: Vec<String>, is_sampled: bool, skips_cores: bool,
    }
    Grid { tick_nanos: u64, ticks: u32, }
    StoredFinding { kind: String, seconds: f64, text: String, .. gain caveats }
    Thread {
        rank: Rank, number: u32, host: HostId, pid: i32, tid: i32, creator: Option<i32>,
        name: String, is_helper: bool, cpus: Cpus, stacks: StackCounts, costs: Costs, waits: Costs,
        timeline: Timeline, counts: Vec<Option<Count>>,
        .. recent labelled
    }
    Count {
        enabled: u64, running: u64, sampling: u64, samples: u64, apportioned: u64, costs: Costs,
        bursts: Vec<Burst>,
    }
    Burst { tick: u64, node: NodeId, phase: u32, events: u64, }
}

impl Read for Merged {
    fn read(input: &mut &[u8]) -> Option<Self> {
        // Rust evaluates the fields in the order in which they are written here.
        Some(Self {
            thread_count: read::<u32>(input)?,
            journals: read::<Vec<(JournalFile, u64)>>(input)?,
            settings: read(input)?,
            profile: read(input)?,
            images: read(input)?,
        })
    }
}
