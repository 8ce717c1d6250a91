//! Decides when a long run has enough samples for its sampling rate to be eased (lowered).

/// With fewer samples than this for each thread, threads are so brief that the lower rate would
/// hardly sample them at all.
const SAMPLES_FOR_A_THREAD: u64 = 500;

pub struct Easing {
    /// The nanoseconds for which the run has given samples, which leaves out a delay and pauses.
    age: u64,
    minimum_age: u64,
    last_flush: u64,
    samples_at_last_flush: u64,
}

impl Easing {
    pub fn new(start: u64, minimum_age: u64) -> Self {
        Self { age: 0, minimum_age, last_flush: start, samples_at_last_flush: 0 }
    }

    /// Called at each flush, with the number of samples in the whole run.
    pub fn advance(&mut self, now: u64, samples: u64) {
        if samples > self.samples_at_last_flush {
            self.age += now.saturating_sub(self.last_flush);
        }
        (self.last_flush, self.samples_at_last_flush) = (now, samples);
    }

    /// `period` is the sampling period before easing. A job that has mostly slept is not eased,
    /// since it needs the samples that are still to come.
    pub fn is_due(&self, period: u64, samples: u64, threads: u32) -> bool {
        let needed = (self.minimum_age / period / 2).max(SAMPLES_FOR_A_THREAD * u64::from(threads));
        self.age >= self.minimum_age && samples >= needed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_and_a_pause_do_not_age_a_run() {
        let mut easing = Easing::new(100, 0);
        let flushes = [(700, 0), (701, 5), (900, 5), (902, 9)];
        let ages = flushes.map(|(now, samples)| {
            easing.advance(now, samples);
            easing.age
        });
        assert_eq!(ages, [0, 1, 1, 3]);
    }

    #[test]
    fn only_an_old_busy_run_of_lasting_threads_is_eased() {
        let aged = |age| Easing { age, ..Easing::new(0, 10_000) };
        assert!(aged(10_000).is_due(1, 10_000, 3));
        assert!(!aged(9999).is_due(1, 1_000_000, 100), "too young");
        assert!(!aged(90_000).is_due(1, 4000, 1), "mostly asleep");
        assert!(!aged(90_000).is_due(1, 90_000, 1000), "brief threads");
    }
}
