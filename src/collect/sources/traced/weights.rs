//! The CPU time that each stop of one thread stands for. All times are in nanoseconds.
//!
//! A stop normally stands for the time since the one before. But the scheduler likes to take a thread's CPU at
//! the calls that consult it. Where CPUs are scarce, a thread is found in those far more often than it runs there.
//! Such a stop is no sample, and its time waits for the next.

use hpcrun_sampler::Place;
use hpcrun_sampler::proc::Times;

/// A loop that polls spends about as long outside its system calls as inside, but is nearly always found inside.
const POLLING_FACTOR: u64 = 2;

pub struct Weights {
    /// The thread's CPU time at its latest sample.
    sampled: u64,
    /// Its time in the kernel, as the samples have it, and as the kernel counted it before this stop.
    sampled_in_kernel: u64,
    counted_in_kernel: u64,
    /// How often it had got a CPU before this stop.
    turns: u64,
}

impl Weights {
    /// The thread's time so far is not to be sampled.
    pub fn new(ran: u64, in_kernel: u64) -> Self {
        Self { sampled: ran, sampled_in_kernel: in_kernel, counted_in_kernel: in_kernel, turns: 0 }
    }

    /// Must come shortly before each stop.
    pub fn note_counts(&mut self, times: Times, in_kernel: u64) {
        (self.turns, self.counted_in_kernel) = (times.turns, in_kernel);
    }

    /// The time that a stop at this `place` stands for, if any.
    pub fn take(&mut self, times: Times, place: Place) -> Option<u64> {
        let was_off_cpu = times.turns != self.turns;
        let is_fair = match place {
            Place::CpuClock => !was_off_cpu,
            // A thread that polls does spend its time there, and the kernel's own count tells how much.
            Place::Yield => !was_off_cpu || self.sampled_in_kernel < self.counted_in_kernel,
            Place::User | Place::OtherCall => true,
        };
        let nanos = times.ran.checked_sub(self.sampled).filter(|&nanos| is_fair && nanos > 0)?;
        self.sampled = times.ran;
        self.sampled_in_kernel += match place {
            Place::User => 0,
            Place::Yield if was_off_cpu => nanos / POLLING_FACTOR,
            Place::Yield | Place::CpuClock | Place::OtherCall => nanos,
        };
        Some(nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thread is found at `place` in three stops out of four, and is really in the kernel for this share of its time.
    /// Gives the percentages of its time that go to the place, and to any stop.
    fn percentages(place: Place, in_kernel: f64, loses_cpu: bool) -> [u64; 2] {
        let (mut weights, mut times, mut sums) = (Weights::new(0, 0), Times::default(), [0; 2]);
        for stop in 1..=1000 {
            times.ran += 1000;
            weights.note_counts(times, (in_kernel * times.ran as f64) as u64);
            times.turns += u64::from(loses_cpu);
            let found = if stop % 4 == 0 { Place::User } else { place };
            let nanos = weights.take(times, found).unwrap_or(0);
            sums = [sums[0] + if found == place { nanos } else { 0 }, sums[1] + nanos];
        }
        sums.map(|sum| (100 * sum + times.ran / 2) / times.ran)
    }

    #[test]
    fn a_call_that_gives_the_cpu_away_gets_only_the_time_that_its_loop_took() {
        assert_eq!(percentages(Place::CpuClock, 0.0, true), [0, 100]);
        assert_eq!(percentages(Place::Yield, 0.0, true), [0, 100]);
        assert_eq!(percentages(Place::Yield, 0.2, true), [40, 100]);
    }

    #[test]
    fn a_thread_that_kept_its_cpu_or_is_in_another_call_is_where_it_was_found() {
        assert_eq!(percentages(Place::CpuClock, 0.0, false), [75, 100]);
        assert_eq!(percentages(Place::Yield, 0.0, false), [75, 100]);
        assert_eq!(percentages(Place::OtherCall, 0.0, true), [75, 100]);
    }
}
