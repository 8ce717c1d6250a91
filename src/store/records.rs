//! The records of a journal. All times in them are nanoseconds since 1970, by the host's clock.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use hpcrun_unwinder::ContentId;

use super::settings::RunId;
use super::track::Track;
use crate::model::{
    Costs, Cpu, Cpus, Exit, GENERATED_CODE, Marker, Measurement, Node, Points, Rank, StackCounts,
};

/// One chunk of a journal: all that changed since the chunk before.
///
/// Samples are added to the earlier ones. A record with an id replaces the earlier one, and holds
/// running totals, so a damaged chunk costs little more than its own samples.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub host: HostRecord,
    pub ranks: Vec<RankRecord>,
    pub processes: Vec<ProcessRecord>,
    pub threads: Vec<ThreadRecord>,
    pub images: Vec<ImageRecord>,
    pub kernel_names: Vec<(u64, String)>,
    /// The functions that are new, each with the id that this journal gives it.
    pub functions: Vec<(u32, NamedFunction)>,
    /// The id of the first of `nodes`.
    pub first_node: u32,
    /// The call paths that are new.
    pub nodes: Vec<Node<RawFrame>>,
    pub times: Vec<Times>,
    /// The samples of counters, by event.
    pub overflows: Vec<Samples>,
    /// These are packed apart from the rest, so that `top` can skip them.
    pub tracks: Vec<Track>,
    /// The first chunk and the last have the counters.
    pub counters: Vec<CounterRecord>,
    /// The latest reading for each owner and event.
    pub readings: Vec<((Owner, u32), Reading)>,
    /// The measurements that are new, each with the id that this journal gives it.
    pub measurements: Vec<(u32, Measurement)>,
    /// The samples of those measurements.
    pub labelled: Vec<Samples>,
    pub gauges: Vec<GaugeRecord>,
    pub held: Vec<HeldRecord>,
    pub warnings: Vec<String>,
    /// Only the first chunk has the CPU.
    pub cpu: Option<Cpu>,
    /// Variables that steer OpenMP and binding, as they are first seen.
    pub settings: Vec<(String, String)>,
    /// Set if the chunk is part of a checkpoint, to the bytes that were damaged in the replaced chunks.
    pub checkpoint: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HostRecord {
    pub run: RunId,
    pub name: String,
    pub frequency: u32,
    /// When the rate was eased, and the nanoseconds of a sample since.
    pub eased: Option<(u64, u64)>,
    pub samples_kernel: bool,
    /// A higher `ulimit -l` would have left the rings as they were.
    pub has_largest_rings: bool,
    /// If ptrace took the samples: why perf_event did not, and how to get it.
    pub ptrace_reason: String,
    pub has_inner_launcher: bool,
    /// The physical cores that the job may use.
    pub cores: u32,
    pub has_other_cores: bool,
    /// The timeline now has one instant in this many ticks.
    pub stride: u32,
    pub clock: ClockRecord,
    /// When the chunk was written.
    pub now: u64,
    pub lost_samples: u64,
    pub throttled_samples: u64,
    /// The time that the lost and the throttled samples stand for.
    pub missed_nanos: u64,
    pub collector_cpu_nanos: u64,
    pub collector_peak_bytes: u64,
}

impl HostRecord {
    /// The nanoseconds between samples at the start of the run, which is also the length of a tick.
    pub fn first_period(&self) -> u64 {
        (1_000_000_000 / u64::from(self.frequency.max(1))).max(1)
    }
}

/// How this host's clock relates to others.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClockRecord {
    /// The bound that NTP or PTP states, if the clock is synchronised.
    pub synchronised_within: Option<u64>,
    pub reference: Option<ReferenceClock>,
}

/// The clock that stamps files in the output directory.
#[derive(Clone, Debug, PartialEq)]
pub struct ReferenceClock {
    /// Equal on hosts that see the same clock.
    pub name: String,
    /// How far that clock is ahead of this host's.
    pub offset: i64,
    pub error: u64,
}

/// Which process of which launch. `MPI_Comm_spawn` starts a new world, again from rank 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RankKey {
    pub world: String,
    pub rank: Rank,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RankRecord {
    pub key: RankKey,
    pub world_size: Option<u32>,
    pub command: Vec<String>,
    pub started: u64,
    /// Why the rank runs unprofiled, if it does.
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
        // A large process takes long to die, and its partners can notice that and fail before it is gone.
        let order =
            |rank: &&Self| (!rank.outcome.is_some_and(|own| own.is_out_of_memory), rank.ended);
        ranks.filter(|rank| rank.has_failed()).min_by_key(order)?.exit()
    }
}

/// What the wrapper learnt when its rank ended.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    /// `None` for a process that was attached to.
    pub exit: Option<Exit>,
    /// User and system time, with the children that it waited for.
    pub cpu: Option<(u64, u64)>,
    /// The most that one of those processes had resident. 0 if that is not known.
    pub peak_bytes: u64,
    /// The bytes that they read and wrote, and the calls that did.
    pub io: [u64; 4],
    pub is_out_of_memory: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ProcessRecord {
    pub id: u32,
    pub loads_mpi: bool,
    /// Its CPU clock less the sum of its threads' `cpu_nanos`.
    pub cpu_correction: i64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ThreadRecord {
    /// Ids follow the order in which the threads were created.
    pub id: u32,
    pub rank: RankKey,
    pub process: u32,
    /// The followed thread that it descends from.
    pub target: u32,
    pub pid: i32,
    pub tid: i32,
    pub name: String,
    pub cpu_nanos: u64,
    /// The part of `cpu_nanos` in sampling periods that never ran out, and so gave no sample.
    pub leftover_nanos: u64,
    /// Its time on a CPU by its context switches, while measuring and while that was paused.
    pub measured_nanos: u64,
    pub paused_nanos: u64,
    /// The thread had counters of its own from its first instruction.
    pub is_counted_from_start: bool,
    pub creator: Option<u32>,
    /// The CPUs that it is bound to. Empty if it ended too soon to tell.
    pub cpus: Cpus,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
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

#[derive(Clone, Debug, PartialEq)]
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

    /// Whether this is the image that stands for all code without a file.
    pub fn is_generated(&self) -> bool {
        self.content.is_none() && self.path == GENERATED_CODE.as_bytes()
    }
}

/// A function that is in no file of machine code. Only the running process knows its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedFunction {
    pub kind: NamedKind,
    pub name: String,
    /// Its source. This is empty if unknown, and in angle brackets if it is no file.
    pub file: String,
    /// Tells apart functions of one name. In Python, it is the first line.
    pub variant: u32,
    /// A source that was written after this time may not be what ran.
    pub seen: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum NamedKind {
    Interpreted,
    Generated,
    /// It was inlined into generated code.
    Inlined,
}

/// One frame of a call path as it was sampled. Code in a file has no name yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum RawFrame {
    Code {
        image: u32,
        address: u64,
    },
    /// A [`NamedFunction`] by its id. The line is 0 if it is unknown.
    Named {
        function: u32,
        line: u32,
    },
    Kernel(u64),
    Marker(Marker),
}

/// A thread's nanoseconds by call path.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Times {
    pub thread: u32,
    /// The samples from which `on_cpu` comes.
    pub stacks: StackCounts,
    pub on_cpu: Costs,
    /// These paths end in the marker for their state.
    pub off_cpu: Costs,
    /// The time on a CPU between samples, by paths that end in `[kernel]`. The thread's CPU clock tells
    /// how much of that there was, and this tells where.
    pub in_kernel: Costs,
}

/// A thread's samples of one event or measurement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Samples {
    pub thread: u32,
    /// The id of the event or measurement.
    pub of: u32,
    /// The number of samples on each call path.
    pub counts: Costs,
    /// What those samples stand for, such as events or bytes.
    pub amounts: Costs,
}

/// What a rank held at its peak. It replaces the rank's earlier record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeldRecord {
    pub rank: RankKey,
    pub samples: Vec<Samples>,
}

/// New points of a gauge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GaugeRecord {
    pub measurement: u32,
    /// `None` for a gauge of the whole host.
    pub rank: Option<RankKey>,
    pub points: Points,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CounterRecord {
    pub name: String,
    pub canonical: String,
    pub formula: String,
    /// For each kind of core, the terms of a weighted sum. Each has a weight and an event.
    pub sums: Vec<Vec<(u32, u32)>>,
    pub skips_cores: bool,
    pub is_sampled: bool,
    /// Why this host cannot count it.
    pub lack: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Thread(u32),
    /// A followed thread and all that descend from it, together, at the end.
    Target(u32),
}

/// A count, with the nanoseconds for which its event was switched on, and had the hardware.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reading {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}
