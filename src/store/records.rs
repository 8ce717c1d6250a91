//! What a journal says. Field and variant order is the format: see `docs/format.md`.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hpcrun_unwinder::ContentId;
use serde::{Deserialize, Serialize};

use super::{RunId, Track};
use crate::model::{Costs, Cpu, Cpus, Exit, Marker, Node, NodeId, Rank, StackCounts, bounded};

/// One chunk: all that changed since the one before. Records with an id replace earlier ones, and
/// hold running totals, so a damaged chunk costs little more than its own samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Batch {
    pub host: HostRecord,
    #[serde(deserialize_with = "bounded")]
    pub ranks: Vec<RankRecord>,
    #[serde(deserialize_with = "bounded")]
    pub processes: Vec<ProcessRecord>,
    #[serde(deserialize_with = "bounded")]
    pub threads: Vec<ThreadRecord>,
    #[serde(deserialize_with = "bounded")]
    pub images: Vec<ImageRecord>,
    #[serde(deserialize_with = "bounded")]
    pub kernel_names: Vec<(u64, String)>,
    /// The id of the first of `nodes`.
    pub first_node: u32,
    #[serde(deserialize_with = "bounded")]
    pub nodes: Vec<Node<Step>>,
    /// To be added up.
    #[serde(deserialize_with = "bounded")]
    pub times: Vec<Times>,
    #[serde(deserialize_with = "bounded")]
    pub overflows: Vec<Overflows>,
    /// Packed apart, so that a live view can skip them.
    #[serde(skip)]
    pub tracks: Vec<Track>,
    /// In the first chunk and the last.
    #[serde(deserialize_with = "bounded")]
    pub counters: Vec<CounterRecord>,
    /// By owner and event.
    #[serde(deserialize_with = "bounded")]
    pub readings: Vec<((Owner, u32), Reading)>,
    #[serde(deserialize_with = "bounded")]
    pub warnings: Vec<String>,
    /// In the first chunk.
    pub cpu: Option<Cpu>,
    /// Variables that steer OpenMP and binding, as they are first seen.
    #[serde(deserialize_with = "bounded")]
    pub settings: Vec<(String, String)>,
    /// It stands for earlier chunks, of which this many bytes were damaged.
    pub checkpoint: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostRecord {
    pub run: RunId,
    pub name: String,
    pub frequency: u32,
    /// When the rate was eased, and the nanoseconds of a sample since.
    pub eased: Option<(u64, u64)>,
    pub samples_kernel: bool,
    pub has_inner_launcher: bool,
    /// The physical cores that the job may use.
    pub cores: u32,
    pub has_other_cores: bool,
    /// The timeline now has one instant in this many ticks.
    pub stride: u32,
    pub clock: ClockRecord,
    /// This and all other times are nanoseconds since 1970 by this host's clock.
    pub now: u64,
    pub lost_samples: u64,
    pub throttled_samples: u64,
    /// What those two stand for.
    pub missed_nanos: u64,
    pub collector_cpu_nanos: u64,
    pub collector_peak_bytes: u64,
}

impl HostRecord {
    /// The nanoseconds that a sample now stands for.
    pub fn period(&self) -> u64 {
        self.eased.map_or(1_000_000_000 / u64::from(self.frequency.max(1)), |eased| eased.1)
    }
}

/// How this host's clock relates to others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClockRecord {
    /// The bound that NTP or PTP states, if the clock is synchronised.
    pub synchronised_within: Option<u64>,
    pub reference: Option<ReferenceClock>,
}

/// The clock that stamps files in the output directory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReferenceClock {
    /// Equal on hosts that see the same clock.
    pub name: String,
    /// That clock less this host's.
    pub offset: i64,
    pub error: u64,
}

/// Which process of which launch. `MPI_Comm_spawn` starts a new world, again from rank 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankKey {
    pub world: String,
    pub rank: Rank,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RankRecord {
    pub key: RankKey,
    pub world_size: Option<u32>,
    pub command: Vec<String>,
    pub started: u64,
    /// Why it runs unprofiled.
    pub refusal: Option<String>,
    /// When it was last known to run.
    pub ended: Option<u64>,
    pub outcome: Option<Outcome>,
}

impl RankRecord {
    pub fn exit(&self) -> Option<Exit> {
        self.outcome?.exit
    }

    pub fn has_failed(&self) -> bool {
        self.exit().is_some_and(|exit| exit != Exit::SUCCESS)
    }

    /// How the first of `ranks` to fail ended.
    pub fn first_failure<'a>(ranks: impl Iterator<Item = &'a Self>) -> Option<Exit> {
        ranks.filter(|rank| rank.has_failed()).min_by_key(|rank| rank.ended)?.exit()
    }
}

/// What the wrapper learnt when its rank ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// `None` for a process that was attached to.
    pub exit: Option<Exit>,
    /// User and system time, with the children that it waited for.
    pub cpu: Option<(u64, u64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProcessRecord {
    pub id: u32,
    pub loads_mpi: bool,
    /// Its CPU clock less the sum of its threads' `cpu_nanos`.
    pub cpu_correction: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadRecord {
    /// In order of creation.
    pub id: u32,
    pub rank: RankKey,
    pub process: u32,
    /// The followed thread that it descends from.
    pub target: u32,
    pub pid: i32,
    pub tid: i32,
    pub name: String,
    pub cpu_nanos: u64,
    /// The part of that in sampling periods that never ran out.
    pub leftover_nanos: u64,
    /// Its time on a CPU by its context switches, while measuring and while that was paused.
    pub measured_nanos: u64,
    pub paused_nanos: u64,
    /// It had counters of its own from its first instruction.
    pub is_counted_from_start: bool,
    pub creator: Option<u32>,
    /// Those that it is bound to. Empty if it ended too soon to tell.
    pub cpus: Cpus,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Content {
    BuildId(Vec<u8>),
    Hash(u128),
}

impl fmt::Display for Content {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::BuildId(id) => hex::encode(id).fmt(formatter),
            Self::Hash(hash) => write!(formatter, "xxh3-{hash:032x}"),
        }
    }
}

impl From<ContentId> for Content {
    fn from(id: ContentId) -> Self {
        match id {
            ContentId::BuildId(id) => Self::BuildId(id),
            ContentId::Hash(hash) => Self::Hash(hash),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    pub id: u32,
    pub path: Vec<u8>,
    /// `None` for generated code, and for a file that could not be read.
    pub content: Option<Content>,
    /// The whole image, for the vdso.
    pub embedded: Option<Vec<u8>>,
    pub is_program: bool,
    pub modified: u64,
}

impl ImageRecord {
    pub fn path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }
}

/// One machine frame of a call path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Step {
    Code { image: u32, address: u64 },
    Kernel(u64),
    Marker(Marker),
}

/// A thread's nanoseconds by call path.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Times {
    pub thread: u32,
    /// The samples that gave those on the CPU.
    pub stacks: StackCounts,
    pub on_cpu: Costs,
    /// These paths end in the marker for their state.
    pub off_cpu: Costs,
}

/// A thread's samples of one event on one call path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overflows {
    pub thread: u32,
    pub event: u32,
    pub node: NodeId,
    pub samples: u64,
    /// The events that they stand for.
    pub weight: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CounterRecord {
    pub name: String,
    pub canonical: String,
    pub formula: String,
    /// For each kind of core, weights and events.
    pub sums: Vec<Vec<(u32, u32)>>,
    pub skips_cores: bool,
    pub is_sampled: bool,
    /// Why this host cannot count it.
    pub lack: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Owner {
    Thread(u32),
    /// All of its threads together, at the end.
    Target(u32),
}

/// A count, with the nanoseconds for which it was to run, and did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}
