//! A whole job's measurements.

use std::collections::BTreeSet;
use std::ops::AddAssign;

use super::code::Code;
use super::costs::Costs;
use super::counter::{Count, Counter};
use super::cpus::{Cpu, Cpus};
use super::ids::{HostId, LocationId, Rank};
use super::measurement::{Gauge, LabelledSamples, Measurement};
use super::readers::Readers;
use super::recent::Recent;
use super::run::Run;
use super::timeline::{Grid, Timeline};
use super::tree::Node;

/// How the warning about a program that cannot be sampled ends.
pub const FORBIDDEN_PROGRAM: &str =
    "so the kernel does not let us sample it. Profile an ordinary copy of it.";

/// Samples by how far their stacks can be trusted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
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

#[derive(Debug, Default, PartialEq)]
pub struct Host {
    pub name: String,
    /// The physical cores that the job could use.
    pub cores: u32,
    /// The host has more cores than those.
    pub has_other_cores: bool,
    pub cpu: Cpu,
    /// The ranks' variables that steer OpenMP and binding, each with all of its values.
    pub settings: BTreeSet<(String, String)>,
    /// A higher `ulimit -l` would have left the buffers for samples as they were.
    pub has_largest_rings: bool,
    /// If ptrace took the samples: why perf_event did not, and how to get it.
    pub ptrace_reason: String,
    pub lost_samples: u64,
    pub throttled_samples: u64,
    /// How far its times may be off the job's axis. `None` if nothing bounds that.
    pub clock_error_nanos: Option<u64>,
    pub collector_cpu_nanos: u64,
    pub collector_peak_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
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
    /// The thread serves MPI or a runtime, or only waits for a child, and does none of the work.
    pub is_helper: bool,
    /// The CPUs that it is bound to. Empty if they are not known.
    pub cpus: Cpus,
    pub stacks: StackCounts,
    /// CPU nanoseconds by call path.
    pub costs: Costs,
    /// Nanoseconds off the CPU, by paths that end in `[blocked]` or `[runnable]`.
    pub waits: Costs,
    pub timeline: Timeline,
    /// A snapshot of a running job has this in place of a timeline.
    pub recent: Recent,
    /// One for each of the profile's counters, or `None` if the thread's host lacks the counter.
    pub counts: Vec<Option<Count>>,
    /// Sorted by measurement.
    pub labelled: Vec<LabelledSamples>,
}

impl Thread {
    /// The thread as users see it, such as `3.1` for thread 1 of rank 3.
    pub fn label(&self) -> String {
        format!("{}.{}", self.rank, self.number)
    }

    /// Everything that the thread has by call path.
    pub fn all_costs(&self) -> impl Iterator<Item = &Costs> {
        let counts = self.counts.iter().flatten().map(|count| &count.costs);
        let labelled = self.labelled.iter().flat_map(|own| [&own.counts, &own.amounts]);
        [&self.costs, &self.waits].into_iter().chain(counts).chain(labelled)
    }

    pub fn all_costs_mut(&mut self) -> impl Iterator<Item = &mut Costs> {
        let counts = self.counts.iter_mut().flatten().map(|count| &mut count.costs);
        let labelled = self.labelled.iter_mut().flat_map(|own| [&mut own.counts, &mut own.amounts]);
        [&mut self.costs, &mut self.waits].into_iter().chain(counts).chain(labelled)
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Profile {
    pub run: Run,
    pub hosts: Vec<Host>,
    pub counters: Vec<Counter>,
    pub measurements: Vec<Measurement>,
    pub gauges: Vec<Gauge>,
    pub grid: Grid,
    /// Sorted by rank, then by number.
    pub threads: Vec<Thread>,
    pub code: Code,
    pub nodes: Vec<Node<LocationId>>,
    /// What went wrong while recording or merging.
    pub warnings: Vec<String>,
    /// Who may read all the programs and sources that it quotes. A stored profile has that as the
    /// permissions of its file.
    pub readers: Readers,
    /// This is a snapshot of a running job, whose threads have only the last ticks of the grid.
    pub is_live: bool,
    /// The time of all workers as one thread, and of all helpers as another, without timelines.
    /// Empty where there are few threads.
    pub pooled: Vec<Thread>,
    /// The summary's findings, in a profile so large that they take seconds to work out.
    pub findings: Option<Vec<StoredFinding>>,
}

/// A finding, without its evidence.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredFinding {
    pub kind: String,
    pub seconds: f64,
    pub text: String,
    /// The elapsed seconds that a fix would gain: the best guess, the least and the most. Format 1
    /// lacks them.
    pub gain: Option<(f64, f64, f64)>,
    /// The sentences of `text` that say why the finding may be wrong, or its gain smaller.
    pub caveats: Vec<String>,
}

impl StoredFinding {
    /// The findings on the size of memory are about no time.
    pub fn is_about_time(&self) -> bool {
        !self.kind.starts_with("memory_")
    }
}

impl Profile {
    /// The threads of one rank.
    pub fn threads_of(&self, rank: Rank) -> &[Thread] {
        let all = &self.threads[self.threads.partition_point(|thread| thread.rank < rank)..];
        &all[..all.partition_point(|thread| thread.rank == rank)]
    }

    pub fn host_of(&self, rank: Rank) -> Option<HostId> {
        self.threads_of(rank).first().map(|thread| thread.host)
    }

    /// The most CPU time that one sample stands for.
    pub fn longest_period_nanos(&self) -> u64 {
        let first = 1_000_000_000 / u64::from(self.run.frequency.max(1));
        self.run.easing.map_or(first, |easing| easing.period_nanos)
    }
}
