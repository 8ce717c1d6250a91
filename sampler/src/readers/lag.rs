//! Building up a reader's claim to the CPU, so that it preempts the job at every sample.
//!
//! The scheduler (EEVDF) runs the thread with the earliest deadline, among those that have had no more than their
//! share. A reader that has had exactly its share loses whenever the job's slice is about to end, which
//! is at one sample in 15 to 30. A reader that is owed time wins, since the job has then had too much.
//!
//! The kernel calls what is owed *lag*. It grows while a thread waits for a CPU, and is kept while it sleeps.
//! So two readers take turns: one waits behind the job, while the other reads.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use super::slice::Slice;

/// Beside one thread of the job, half of a wait becomes lag. The kernel keeps no more than a tick, which can be 1 ms.
const LONGEST_USEFUL_WAIT: Duration = Duration::from_millis(2);
/// Half of the time that it then runs is taken off again, so it can run for nearly as long as it has waited.
/// Beside several threads, the lag runs out early.
const USED_SHARE: f64 = 0.9;

/// A clone belongs to the other reader of the pair.
#[derive(Clone, Default)]
pub(super) struct Lag {
    is_one_waiting: Arc<AtomicBool>,
    /// The reader's CPU time at which its lag may be used up.
    lasts_until: Duration,
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

impl Lag {
    /// Waits behind the job if that is due, and if `hand_over` can send the samples to the other reader.
    /// The wait ends at once if some lag is left, or if the CPU is idle.
    pub fn renew(&mut self, slice: &Slice, hand_over: impl FnOnce() -> bool) {
        let ran = cpu_time();
        if ran < self.lasts_until || self.is_one_waiting.swap(true, Ordering::Relaxed) {
            return;
        }
        if hand_over() {
            let began = Instant::now();
            slice.yield_patiently();
            self.lasts_until = ran + began.elapsed().min(LONGEST_USEFUL_WAIT).mul_f64(USED_SHARE);
        }
        self.is_one_waiting.store(false, Ordering::Relaxed);
    }
}
