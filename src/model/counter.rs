//! Events that were counted beside CPU time.

use super::costs::Costs;
use super::timeline::Burst;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counter {
    /// The name as the user typed it.
    pub name: String,
    /// The usual spelling of that name.
    pub canonical: String,
    /// The events that it is made of, which can differ between hosts.
    pub formulas: Vec<String>,
    /// The counter has call paths, and not only totals.
    pub is_sampled: bool,
    /// The counter counts on only one kind of core, so it is never scaled.
    pub skips_cores: bool,
}

/// One counter on one thread.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Count {
    /// The nanoseconds of CPU time during which the counter was switched on.
    pub enabled: u64,
    /// The part of `enabled` in which it had the hardware. The costs are scaled up to the whole.
    pub running: u64,
    /// The part of `enabled` in which it could give samples.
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
    /// If the counter never had the hardware, a count of 0 means nothing.
    pub fn has_run(&self) -> bool {
        self.running > 0 || self.enabled == 0
    }
}
