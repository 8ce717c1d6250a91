//! What the rules find, as numbers, ranks and places in the code. `view` puts it into words.

use super::activity::Site;
use super::interval::Interval;
use super::worker_timelines::WorkerId;
use crate::analysis::query::resources::MemoryLimit;
use crate::model::{Cpus, HostId, LoopId, Rank};

#[derive(Debug)]
pub struct Finding {
    pub problem: Problem,
    pub cost: Cost,
    /// By how many seconds the run would be shorter without the problem.
    pub gain: Interval,
    pub caveats: Vec<Caveat>,
}

/// Time summed over threads. `percent` is of the workers' time, or for machine code of CPU time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub seconds: f64,
    pub percent: f64,
}

/// Every list of places, functions or loops has its largest first.
#[derive(Debug)]
pub enum Problem {
    /// Other programs took the workers' CPUs.
    Starved,
    Binding(Crowd),
    Oversubscription(Crowd),
    IdleCores {
        used: usize,
        cores: usize,
    },
    SlowHost {
        host: HostId,
        ranks: Vec<Rank>,
        percent_longer: f64,
    },
    Late {
        pattern: Pattern,
        is_rotating: bool,
        waiting: Vec<WorkerId>,
        late: Vec<WorkerId>,
        causes: Places,
        waits: Places,
    },
    /// All wait at once.
    Shared {
        among: Among,
        waits: Places,
    },
    /// The evidence fits both `Late` and `Shared`.
    Undecided {
        among: Among,
        waits: Places,
        remedy: Remedy,
    },
    Scattering(Scattering),
    Serial(Places),
    Lock {
        causes: Places,
        waits: Places,
    },
    /// Threads queue for Python's global interpreter lock.
    Gil(Places),
    Imports(Places),
    Pickling(Places),
    PurePython(Places),
    Io(Places),
    Gpu(Places),
    Blocked(Places),
    SlowStart,
    /// The same addresses fault again and again.
    Refaulting(Places),
    Memory(Memory),
    IdleGpus(IdleGpus),
    Unoptimised {
        functions: Vec<Site>,
        is_stated: bool,
    },
    ScalarLoops(Vec<HotLoop>),
    NarrowVectors {
        loops: Vec<HotLoop>,
        widest_bits: u32,
    },
}

#[derive(Debug)]
pub enum Memory {
    /// The rate is the fastest rank's. `reaches` has its host's limit, and the seconds from the start until that.
    Growth {
        ranks: Vec<Rank>,
        bytes_per_second: f64,
        reaches: Option<(MemoryLimit, f64)>,
        places: Places,
    },
    /// `usual` is the median rank's peak.
    Uneven {
        ranks: Vec<Rank>,
        most: u64,
        usual: u64,
        places: Places,
    },
    Swapping {
        ranks: Vec<Rank>,
        most: u64,
    },
}

/// Ranks that exchange much data are on different hosts.
#[derive(Debug)]
pub struct Scattering {
    /// The percentage of the bytes that cross between hosts, and what it could be.
    pub percents: [f64; 2],
    /// The ranks that would then share the first host.
    pub together: Vec<Rank>,
    pub is_consecutive: bool,
}

/// A device is known by its host and its number there.
#[derive(Debug)]
pub enum IdleGpus {
    Often { devices: Vec<(HostId, String)>, percent: f64, places: Places },
    Unused { devices: Vec<(HostId, String)>, ranks: Vec<Rank>, shared: String },
}

/// How some workers keep others waiting. All patterns but `Threads` are among ranks.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Imbalance,
    Rotating,
    Sender,
    Receiver,
    SerialIo,
    Threads { is_openmp: bool },
}

/// Who waits for each other.
#[derive(Clone, Copy, Debug)]
pub enum Among {
    Ranks,
    Threads { is_openmp: bool },
}

/// The run that would settle an undecided finding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Remedy {
    AllRanks,
    /// The profile lacks the exact times of its samples.
    NewRecording,
    /// The hosts' clocks are too far apart.
    OneHost,
    /// The timeline has been thinned.
    ShorterWindow,
    HigherRate,
}

/// The main sites of some waiting, each with its percentage of that waiting.
pub type Places = Vec<(Site, f64)>;

/// Workers that compete for a set of CPUs. It is the worst of `groups` such sets.
#[derive(Clone, Debug)]
pub struct Crowd {
    pub host: HostId,
    pub cpus: Cpus,
    pub workers: Vec<WorkerId>,
    pub groups: usize,
}

#[derive(Debug)]
pub struct HotLoop {
    pub id: LoopId,
    pub site: Site,
    /// `None` for a scalar loop.
    pub vector_bits: Option<u32>,
    pub has_call: bool,
    pub may_wait_for_memory: bool,
    pub flags: Flags,
}

/// Which of the flags that help a loop it was built with, as far as the compiler has recorded them.
#[derive(Clone, Copy, Debug)]
pub struct Flags {
    /// `-O3` or higher.
    pub has_level: bool,
    /// `-march` or its like, for more than the oldest CPUs.
    pub has_target: bool,
    /// `-mprefer-vector-width=512`.
    pub has_width: bool,
    pub has_fast_math: bool,
}

/// Why a finding may be wrong, or its gain smaller.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caveat {
    /// The workers, or the late ones if there are any, waited this long for a CPU.
    Starved(Cost),
    /// The waits are too brief to compare between hosts.
    HostByHost,
    /// The named lines ran while the others waited, and the cause may have run before.
    DuringWait,
    /// The gain is for a run that spends no time on this at all.
    IfAllGone,
    MemoryBound,
}

/// A fact that limits or explains the whole diagnosis.
#[derive(Debug, PartialEq)]
pub enum Note {
    MissingRanks(Vec<Rank>),
    Unfinished,
    UnsynchronisedClocks,
    ClocksApart { seconds: f64 },
    InnerLauncher,
    TooShort { measured_seconds: f64, needed_seconds: f64 },
    StaggeredRanks,
    IdleCores { used: usize, cores: usize },
    SleepWithoutStack(Cost),
    OneWorker,
}

impl Problem {
    /// The `kind` of a finding in the JSON output.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Starved => "cpu_contention",
            Self::Binding(_) => "binding",
            Self::Oversubscription(_) => "oversubscription",
            Self::IdleCores { .. } => "idle_cores",
            Self::SlowHost { .. } => "slow_host",
            Self::Late { pattern: Pattern::Imbalance, .. } => "imbalance",
            Self::Late { pattern: Pattern::Rotating, .. } => "moving_imbalance",
            Self::Late { pattern: Pattern::Sender, .. } => "late_sender",
            Self::Late { pattern: Pattern::Receiver, .. } => "late_receiver",
            Self::Late { pattern: Pattern::Threads { is_openmp: true }, .. } => "openmp_imbalance",
            Self::Late { pattern: Pattern::Threads { .. }, .. } => "thread_imbalance",
            Self::Late { pattern: Pattern::SerialIo, .. } | Self::Io(_) => "io",
            Self::Shared { among: Among::Ranks, .. } => "communication",
            Self::Shared { among: Among::Threads { is_openmp: true }, .. } => "openmp_overhead",
            Self::Shared { among: Among::Threads { .. }, .. } => "thread_overhead",
            Self::Undecided { .. } => "undecided",
            Self::Scattering(_) => "placement",
            Self::Gpu(_) => "gpu",
            Self::Serial(_) => "serial",
            Self::Lock { .. } => "lock",
            Self::Gil(_) => "gil",
            Self::Imports(_) => "imports",
            Self::Pickling(_) => "pickling",
            Self::PurePython(_) => "pure_python",
            Self::Blocked(_) => "blocked",
            Self::SlowStart => "start_up",
            Self::Refaulting(_) => "page_faults",
            Self::Memory(Memory::Growth { .. }) => "memory_growth",
            Self::Memory(Memory::Uneven { .. }) => "memory_imbalance",
            Self::Memory(Memory::Swapping { .. }) => "memory_swapping",
            Self::IdleGpus(_) => "idle_gpu",
            Self::Unoptimised { .. } => "unoptimised",
            Self::ScalarLoops(_) => "scalar_loop",
            Self::NarrowVectors { .. } => "narrow_vectors",
        }
    }

    pub fn is_io(&self) -> bool {
        matches!(self, Self::Late { pattern: Pattern::SerialIo, .. } | Self::Io(_))
    }

    /// Whether it is, or may be, the cost of moving messages.
    pub fn is_communication(&self) -> bool {
        matches!(
            self,
            Self::Shared { among: Among::Ranks, .. } | Self::Undecided { among: Among::Ranks, .. }
        )
    }

    /// The site that the others mostly wait for, if the problem has one.
    pub fn main_cause(&self) -> Option<Site> {
        match self {
            Self::Late { causes, .. } | Self::Serial(causes) => causes.first().map(|place| place.0),
            _ => None,
        }
    }

    /// Whether all that is known of a fix is the most that it could gain.
    pub fn has_only_a_bound(&self) -> bool {
        matches!(
            self,
            Self::Undecided { .. }
                | Self::IdleCores { .. }
                | Self::IdleGpus(_)
                | Self::Scattering(_)
                | Self::PurePython(_)
                | Self::Unoptimised { .. }
                | Self::ScalarLoops(_)
                | Self::NarrowVectors { .. }
        )
    }

    pub fn loops(&self) -> &[HotLoop] {
        match self {
            Self::ScalarLoops(loops) | Self::NarrowVectors { loops, .. } => loops,
            _ => &[],
        }
    }
}
