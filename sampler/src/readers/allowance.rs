//! A bound on the share of its CPU that readers take from the job. Reading a stack of 10,000 frames
//! takes half of a sampling period, and doing that at every sample would distort what is measured.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

/// Reads take at most one part in this many of the time.
const DIVISOR: u32 = 5;
/// They may be ahead of that by this much, so that a burst of samples or one stall costs no read.
const CREDIT: Duration = Duration::from_millis(50);

/// Clones share one bound.
#[derive(Clone, Default)]
pub(super) struct Allowance {
    /// The time at which the reads so far are within the bound, in nanoseconds.
    paid_at: Arc<AtomicU64>,
}

impl Allowance {
    fn paid_at(&self) -> Duration {
        Duration::from_nanos(self.paid_at.load(Ordering::Relaxed))
    }

    pub fn permits(&self, now: Duration) -> bool {
        self.paid_at() <= now + CREDIT
    }

    pub fn charge(&self, began: Duration, finished: Duration) {
        let paid_at = self.paid_at().max(began) + (DIVISOR * (finished - began)).min(CREDIT / 2);
        self.paid_at.store(paid_at.as_nanos() as u64, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn brief_reads_are_all_made_and_long_ones_take_a_fifth_of_the_time() {
        let reads_of = |micros| {
            let one = Allowance::default();
            let pair = [one.clone(), one];
            let mut made = 0;
            for now in (0..10_000).map(Duration::from_millis) {
                let allowance = &pair[made % 2];
                if allowance.permits(now) {
                    allowance.charge(now, now + Duration::from_micros(micros));
                    made += 1;
                }
            }
            made / 100
        };
        assert_eq!([30, 200, 1000].map(reads_of), [100, 100, 20]);
    }
}
