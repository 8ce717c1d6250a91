//! Events that were counted beside CPU time.

use serde::{Deserialize, Serialize};

use super::{Burst, Costs};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// As typed.
    pub name: String,
    /// Its usual spelling.
    pub canonical: String,
    /// What it is made of, which can differ between hosts.
    pub formulas: Vec<String>,
    /// It has call paths, and not only totals.
    pub is_sampled: bool,
    /// It counts on only one kind of core, so it is never scaled.
    pub skips_cores: bool,
}

/// One counter on one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Count {
    /// Nanoseconds of CPU time during which it was to count.
    pub enabled: u64,
    /// The part of that in which it did. The costs are scaled up to the whole.
    pub running: u64,
    /// The part in which it could give samples.
    pub sampling: u64,
    pub samples: u64,
    /// The events that are an estimate, for the time before the thread had counters of its own.
    pub apportioned: u64,
    /// Events by call path.
    pub costs: Costs,
    /// The same events by time, as far as they were sampled.
    pub bursts: Vec<Burst>,
}

impl Count {
    /// Otherwise its 0 means nothing.
    pub fn has_run(&self) -> bool {
        self.running > 0 || self.enabled == 0
    }
}
