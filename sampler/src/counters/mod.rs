//! From the names that people type to the events that count them on this host.

mod catalogue;
mod generic;
mod libpfm;
mod list;
mod plan;
mod pmu;
mod presets;

pub use catalogue::{Catalogue, Listed};
use list::SETS;
pub use list::split_event_list;
pub(crate) use plan::PlannedEvent;
pub use plan::{Counter, CounterPlan};

/// What the kernel is asked to count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Encoding {
    /// `perf_event_attr.type`.
    pub kind: u32,
    pub config: [u64; 3],
    pub skips_user: bool,
    pub counts_kernel: bool,
    /// The CPUs that can count it, unless all can.
    pub cpus: Option<Vec<u32>>,
}

/// A weighted sum of events.
type Sum = Vec<(u32, Encoding)>;

/// What a name means on this host.
#[derive(Debug, PartialEq)]
struct Definition {
    /// The usual spelling of the name.
    canonical: String,
    formula: String,
    /// One for each kind of core.
    sums: Vec<Sum>,
    /// It names one kind of core, and there are others.
    skips_cores: bool,
}

/// Why a name cannot be counted. Each message is complete.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CounterError {
    /// It is no event, or is written wrongly.
    #[error("{0}")]
    Unknown(String),
    /// Another host may have it.
    #[error("cannot count {name}: {reason}")]
    Lacking {
        /// As typed.
        name: String,
        /// With the fix, if there is one.
        reason: String,
    },
}

impl Encoding {
    fn of(kind: u32, config: u64) -> Self {
        Self { kind, config: [config, 0, 0], ..Self::default() }
    }

    pub fn runs_on(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }

    pub fn is_software(&self) -> bool {
        self.kind == perf_event_open_sys::bindings::PERF_TYPE_SOFTWARE
    }
}
