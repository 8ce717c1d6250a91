//! What waking up takes of one thread's sleeps. All times are in nanoseconds.
//!
//! A sleep seems to last until the record of the thread's return. Before that, it is woken, waits for a CPU, and
//! is switched in. Only the scheduler counts those, and only in sum, so each wake-up gets an even share.

use crate::collect::aggregator::Waking;

/// Switching a thread in takes a few microseconds, and about 20 in a virtual machine. Any more CPU time than this
/// has another cause, such as lost records.
const LONGEST_SWITCH: u64 = 50_000;

#[derive(Default)]
pub struct Wakings {
    /// The wake-ups since the scheduler's counts were last read.
    pub count: u64,
    /// The thread's waits for a CPU, as far as they have been accounted for.
    pub queued: u64,
    /// The same for its CPU time outside the switch records.
    unrecorded: u64,
    /// The latest share. It also serves the last wake-ups, since a thread that has ended has no counts.
    pub each: Waking,
}

impl Wakings {
    /// Takes the totals so far.
    pub fn note_counts(&mut self, queued: u64, unrecorded: u64) {
        let count = std::mem::take(&mut self.count);
        let share = |known: &mut u64, total: u64| {
            let more = total.saturating_sub(*known);
            *known += more;
            more.checked_div(count).unwrap_or(0)
        };
        self.each = Waking {
            queued: share(&mut self.queued, queued),
            switching: share(&mut self.unrecorded, unrecorded).min(LONGEST_SWITCH),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_is_shared_once_among_the_wake_ups_beside_it_as_far_as_switching_explains_it() {
        let mut wakings = Wakings::default();
        let mut each = |count, queued, unrecorded| {
            wakings.count = count;
            wakings.note_counts(queued, unrecorded);
            [wakings.each.queued, wakings.each.switching]
        };
        assert_eq!(each(0, 500, 900), [0, 0]);
        assert_eq!(each(2, 540, 960), [20, 30]);
        assert_eq!(each(2, 540, 950), [0, 0]);
        assert_eq!(each(1, 540, 300_000_000), [0, LONGEST_SWITCH]);
        assert_eq!(each(1, 540, 300_000_010), [0, 10]);
    }
}
