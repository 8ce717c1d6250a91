//! When a long run has samples enough for its rate to drop.

/// Threads with fewer samples each would hardly be sampled at all after that.
const SAMPLES_FOR_A_THREAD: u64 = 500;

/// `after` is how old the run must be, and `period` its first. A job that has mostly slept, or has
/// mostly not been measured, needs the samples that are to come.
pub fn is_due([age, after]: [u64; 2], period: u64, samples: u64, threads: u32) -> bool {
    age >= after && samples >= (after / period / 2).max(SAMPLES_FOR_A_THREAD * u64::from(threads))
}

#[cfg(test)]
mod tests {
    use super::is_due;

    #[test]
    fn only_an_old_busy_run_of_lasting_threads_is_eased() {
        assert!(is_due([10_000, 10_000], 1, 10_000, 3));
        assert!(!is_due([9999, 10_000], 1, 1_000_000, 100), "too young");
        assert!(!is_due([90_000, 10_000], 1, 4000, 1), "mostly asleep");
        assert!(!is_due([90_000, 10_000], 1, 90_000, 1000), "brief threads");
    }
}
