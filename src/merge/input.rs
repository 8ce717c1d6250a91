//! One journal as the reducer holds it.

use std::mem::take;

use super::clocks::Axis;
use crate::store::{Batch, HostRecord, Journal};

/// A snapshot has this many of the last seconds one by one. No view looks further back.
pub const RECENT_SECONDS: u32 = 12;
pub const SECOND_NANOS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Input {
    /// The sum of all batches but the `waiting` ones, whose definitions it already has.
    pub journal: Journal,
    /// The latest batches, which the next snapshot takes second by second.
    pub waiting: Vec<Batch>,
    /// The journal has samples that no snapshot has seen, so the next must start from its totals.
    pub has_unseen_past: bool,
    /// The journal came whole, and needs no adding up.
    pub is_added_up: bool,
}

/// When a host last wrote. Hosts that can be followed share a directory, whose clock they have all
/// compared with theirs.
pub fn time_of(host: &HostRecord) -> u64 {
    Axis::Reference.place(host, host.now)
}

/// The second in which a batch was written, counted from 1970.
pub fn second_of(batch: &Batch) -> u64 {
    time_of(&batch.host) / SECOND_NANOS
}

impl Input {
    /// Adds the waiting batches that are not recent. A checkpoint never is: it has all that went before.
    pub fn add_old_batches(&mut self) {
        let latest = self.waiting.last().map_or(0, second_of);
        let is_old = |batch: &Batch| {
            batch.checkpoint.is_some() || second_of(batch) + u64::from(RECENT_SECONDS) <= latest
        };
        if let Some(last) = self.waiting.iter().rposition(is_old) {
            self.waiting.drain(..=last).for_each(|batch| self.journal.add(batch));
            self.has_unseen_past = true;
        }
    }

    pub fn into_journal(mut self) -> Journal {
        if !self.is_added_up {
            take(&mut self.waiting).into_iter().for_each(|batch| self.journal.add(batch));
            self.journal.add_up();
        }
        self.journal
    }
}
