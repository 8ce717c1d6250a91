//! When a long run has samples enough for its rate to drop.

/// Threads with fewer samples each would hardly be sampled at all after that.
const SAMPLES_FOR_A_THREAD: u64 = 500;

/// How long a run has given samples, which leaves out a delay and pauses.
pub struct Age {
    nanos: u64,
    /// The time and the samples at the last flush.
    last: (u64, u64),
}

impl Age {
    pub fn at(start: u64) -> Self {
        Self { nanos: 0, last: (start, 0) }
    }

    pub fn advance(&mut self, now: u64, samples: u64) -> u64 {
        let (then, before) = std::mem::replace(&mut self.last, (now, samples));
        self.nanos += if samples > before { now.saturating_sub(then) } else { 0 };
        self.nanos
    }
}

/// `after` is how old the run must be, and `period` its first. A job that has mostly slept
/// needs the samples that are to come.
pub fn is_due([age, after]: [u64; 2], period: u64, samples: u64, threads: u32) -> bool {
    age >= after && samples >= (after / period / 2).max(SAMPLES_FOR_A_THREAD * u64::from(threads))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_delay_and_a_pause_do_not_age_a_run() {
        let mut age = Age::at(100);
        let flushes = [(700, 0), (701, 5), (900, 5), (902, 9)];
        assert_eq!(flushes.map(|(now, samples)| age.advance(now, samples)), [0, 1, 1, 3]);
    }

    #[test]
    fn only_an_old_busy_run_of_lasting_threads_is_eased() {
        assert!(is_due([10_000, 10_000], 1, 10_000, 3));
        assert!(!is_due([9999, 10_000], 1, 1_000_000, 100), "too young");
        assert!(!is_due([90_000, 10_000], 1, 4000, 1), "mostly asleep");
        assert!(!is_due([90_000, 10_000], 1, 90_000, 1000), "brief threads");
    }
}
