//! What earlier snapshots have shown of a journal's running totals.
//!
//! Clocks and counters are known only as totals since the start. A snapshot works each out as the
//! finished profile does, and charges its newest second with what has not been shown yet.

use rustc_hash::FxHashMap;

/// By the journal's id of a thread.
pub type Reported = FxHashMap<u32, ThreadReported>;

#[derive(Default)]
pub struct ThreadReported {
    /// CPU time without samples, and the part of it that is not known to be the kernel's.
    pub unseen: RunningTotal,
    pub unsampled: RunningTotal,
    /// By the position of a counter in the journal, and of an event in the counter.
    pub events: FxHashMap<(usize, usize), RunningTotal>,
}

#[derive(Default)]
pub struct RunningTotal(u64);

impl RunningTotal {
    /// Returns what `total` has beyond the most that was reported, and counts that as reported.
    pub fn rise_to(&mut self, total: u64) -> u64 {
        let new = total.saturating_sub(self.0);
        self.0 += new;
        new
    }
}
