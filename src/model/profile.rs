//! A whole job's measurements.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use super::{
    Code, Costs, Count, Counter, Cpu, Cpus, Grid, HostId, Id, LocationId, Node, Rank, Readers,
    Recent, Run, Spans, bounded,
};

/// How the warning about a program that cannot be sampled ends.
pub const FORBIDDEN_PROGRAM: &str =
    "so the kernel does not let us sample it. Profile an ordinary copy of it.";

/// Samples by how far their stacks can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StackCounts {
    pub exact: u64,
    pub recovered: u64,
    pub uncertain: u64,
    pub broken: u64,
}

impl StackCounts {
    pub fn samples(&self) -> u64 {
        self.exact + self.recovered + self.uncertain + self.broken
    }
}

impl AddAssign for StackCounts {
    fn add_assign(&mut self, other: Self) {
        self.exact += other.exact;
        self.recovered += other.recovered;
        self.uncertain += other.uncertain;
        self.broken += other.broken;
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    /// The physical cores that the job could use.
    pub cores: u32,
    /// Those are only part of the host.
    pub has_other_cores: bool,
    pub cpu: Cpu,
    /// Those of the ranks' variables that steer OpenMP and binding, each with all of its values.
    pub settings: BTreeSet<(String, String)>,
    pub lost_samples: u64,
    pub throttled_samples: u64,
    /// How far its times may be off the job's axis. `None` if nothing bounds that.
    pub clock_error_nanos: Option<u64>,
    pub collector_cpu_nanos: u64,
    pub collector_peak_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Thread {
    pub rank: Rank,
    /// 0 is the rank's main thread.
    pub number: u32,
    pub host: HostId,
    pub pid: i32,
    pub tid: i32,
    /// The `tid` of the thread that made it.
    pub creator: Option<i32>,
    pub name: String,
    /// It serves MPI or a runtime, or only waits for a child, and does none of the job's work.
    pub is_helper: bool,
    /// Those that it is bound to. Empty if that is not known.
    pub cpus: Cpus,
    pub stacks: StackCounts,
    /// CPU nanoseconds by call path.
    pub costs: Costs,
    /// Nanoseconds off the CPU, by paths that end in `[blocked]` or `[runnable]`.
    pub waits: Costs,
    pub timeline: Spans,
    /// In place of that while the job is followed.
    #[serde(skip)]
    pub recent: Recent,
    /// For each of the profile's counters. `None` where its host lacks that.
    pub counts: Vec<Option<Count>>,
}

impl Thread {
    /// `3.1`
    pub fn label(&self) -> String {
        format!("{}.{}", self.rank, self.number)
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub run: Run,
    #[serde(deserialize_with = "bounded")]
    pub hosts: Vec<Host>,
    pub counters: Vec<Counter>,
    pub grid: Grid,
    /// By rank, then number. They are stored apart.
    #[serde(skip)]
    pub threads: Vec<Thread>,
    pub code: Code,
    #[serde(deserialize_with = "bounded")]
    pub nodes: Vec<Node<LocationId>>,
    /// What went wrong while recording or merging.
    pub warnings: Vec<String>,
    /// Who may read all the programs and sources that it quotes. A stored profile has that as the
    /// permissions of its file.
    #[serde(skip)]
    pub readers: Readers,
    /// It is of a job that is being followed, and has only the last ticks of the grid.
    #[serde(skip)]
    pub is_live: bool,
    /// The time of all workers as one thread, and of all helpers as another, without timelines.
    /// Empty where there are few threads.
    pub pooled: Vec<Thread>,
    /// The summary's, in a profile so large that they take seconds to work out.
    pub findings: Option<Vec<Remark>>,
}

/// A finding, without its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Remark {
    pub kind: String,
    pub seconds: f64,
    pub text: String,
}

impl Profile {
    /// The most CPU time that one sample stands for.
    pub fn longest_period_nanos(&self) -> u64 {
        let first = 1_000_000_000 / u64::from(self.run.frequency.max(1));
        self.run.easing.map_or(first, |easing| easing.period_nanos)
    }

    /// Whether every id points into its table, so that queries can index freely. Threads aside.
    pub fn is_consistent(&self) -> bool {
        let node_is_sound = |(index, node): (usize, &Node<LocationId>)| {
            node.parent.is_none_or(|parent| parent.index() < index)
                && node.label.index() < self.code.locations.len()
        };
        self.code.is_consistent()
            && self.nodes.iter().enumerate().all(node_is_sound)
            && self.pooled.iter().all(|pooled| self.has_paths_of(pooled))
    }

    pub fn is_consistent_with(&self, thread: &Thread) -> bool {
        thread.host.index() < self.hosts.len()
            && thread.counts.len() == self.counters.len()
            && self.has_paths_of(thread)
    }

    fn has_paths_of(&self, thread: &Thread) -> bool {
        let (counts, paths) = (thread.counts.iter().flatten(), self.nodes.len());
        let mut costs =
            counts.clone().map(|count| &count.costs).chain([&thread.costs, &thread.waits]);
        costs.all(|costs| costs.end() <= paths)
            && counts.flat_map(|count| &count.bursts).all(|burst| burst.node.index() < paths)
            && thread.timeline.end <= paths
            && thread.timeline.ticks.end <= self.grid.ticks
    }
}
