//! What the rules find, as numbers, ranks and places in the code. `view` puts it into words.

use super::sums::Sums;
use super::worker_timelines::{Job, Site, SiteId, WorkerId};
use crate::model::{Cpus, HostId, LoopId, Rank};

/// A finding needs this share of the workers' time. Equal cores differ by a few percent from moment
/// to moment, which is no fault.
pub const NOTABLE_SHARE: f64 = 0.08;

#[derive(Debug)]
pub struct Finding {
    pub problem: Problem,
    pub cost: Cost,
    pub doubt: Option<Doubt>,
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
        waiting: Vec<WorkerId>,
        late: Vec<WorkerId>,
        causes: Places,
        waits: Places,
    },
    Communication(Places),
    OpenMpOverhead(Places),
    Serial(Places),
    Lock {
        causes: Places,
        waits: Places,
    },
    Io(Places),
    Blocked(Places),
    SlowStart,
    Unoptimised {
        functions: Vec<Site>,
        is_stated: bool,
    },
    ScalarLoops {
        loops: Vec<HotLoop>,
        has_tuned_flags: bool,
    },
    NarrowVectors {
        loops: Vec<HotLoop>,
        widest_bits: u32,
    },
}

/// How some workers keep others waiting. All patterns but `Threads` are among ranks.
#[derive(Clone, Copy, Debug)]
pub enum Pattern {
    Imbalance,
    Rotating,
    Sender,
    Receiver,
    SerialIo,
    Threads { is_rotating: bool },
}

/// The main sites of some waiting, each with its percentage of that waiting.
pub type Places = Vec<(Site, f64)>;

/// Workers that compete for a set of CPUs. It is the worst of `groups` such sets.
#[derive(Debug)]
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
}

/// Why the true problem may be another one that looks the same.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    UnseenRanks,
    /// The waits are briefer than the ticks, which a long run has thinned out.
    ThinnedTimeline {
        tick_seconds: f64,
    },
    BriefWaits,
    /// The workers, or the late ones if there are any, waited this long for a CPU.
    Starved(Cost),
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
    Starved(Cost),
    SleepWithoutStack(Cost),
    OneWorker,
}

impl Problem {
    /// The `kind` of a finding in the JSON output.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Binding(_) => "binding",
            Self::Oversubscription(_) => "oversubscription",
            Self::IdleCores { .. } => "idle_cores",
            Self::SlowHost { .. } => "slow_host",
            Self::Late { pattern: Pattern::Imbalance, .. } => "imbalance",
            Self::Late { pattern: Pattern::Rotating, .. } => "moving_imbalance",
            Self::Late { pattern: Pattern::Sender, .. } => "late_sender",
            Self::Late { pattern: Pattern::Receiver, .. } => "late_receiver",
            Self::Late { pattern: Pattern::Threads { .. }, .. } => "openmp_imbalance",
            Self::Late { pattern: Pattern::SerialIo, .. } | Self::Io(_) => "io",
            Self::Communication(_) => "communication",
            Self::OpenMpOverhead(_) => "openmp_overhead",
            Self::Serial(_) => "serial",
            Self::Lock { .. } => "lock",
            Self::Blocked(_) => "blocked",
            Self::SlowStart => "start_up",
            Self::Unoptimised { .. } => "unoptimised",
            Self::ScalarLoops { .. } => "scalar_loop",
            Self::NarrowVectors { .. } => "narrow_vectors",
        }
    }
}

/// The findings so far, and what the rules need in order to weigh another.
pub struct Findings<'a> {
    pub job: &'a Job<'a>,
    /// The elapsed ticks times the number of workers.
    pub capacity: f64,
    /// A factor on all amounts. It is below 1 on crowded CPUs, so that waiting for a CPU inside a
    /// barrier is not counted twice.
    pub discount: f64,
    /// The ticks of waiting for a CPU that the job's own threads do not explain.
    pub starved: Sums<WorkerId>,
    /// Ranks are missing, left out or paused while others run, so a late one may be unseen.
    pub is_partial: bool,
    pub list: Vec<Finding>,
}

impl Findings<'_> {
    pub fn is_notable(&self, ticks: f64) -> bool {
        ticks * self.discount >= NOTABLE_SHARE * self.capacity
    }

    pub fn cost(&self, ticks: f64) -> Cost {
        let ticks = ticks * self.discount;
        Cost { seconds: ticks * self.job.tick_seconds, percent: 100.0 * ticks / self.capacity }
    }

    pub fn add(&mut self, problem: Problem, ticks: f64, doubt: Option<Doubt>) {
        self.list.push(Finding { problem, cost: self.cost(ticks), doubt });
    }

    /// Picks the largest site, and the next if that is at least half as large.
    pub fn places(&self, ranked: &[(SiteId, f64)]) -> Places {
        let total: f64 = ranked.iter().map(|place| place.1).sum();
        let main = ranked.iter().take(2).filter(|place| 2.0 * place.1 >= ranked[0].1);
        main.map(|&(site, ticks)| (self.job.site(site), 100.0 * ticks / total)).collect()
    }
}
