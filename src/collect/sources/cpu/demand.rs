//! Decides whose samples are read on which CPUs, from which samples have needed it.
//!
//! A read costs about as much again as the sample, so a stack that fits into the sample's copy should
//! not get one. But a need is seen only at the next drain, and the samples until then are uncertain.
//! So a rank starts out being read, and a CPU stops after a run of samples with no need. If that turns
//! out wrong, all of the rank's CPUs start again, and wait longer the next time.

use hpcrun_sampler::Stream;
use rustc_hash::FxHashMap;

/// The first run is one sample for each so many nanoseconds of the period: 4 s at the default rate,
/// where needless reads take 1% of the CPU, and 0.04 s at ten times that rate, where they take 10%.
const NANOS_PER_PATIENT_SAMPLE: u64 = 1000;
/// Samples of page faults and of calls come in bursts, and their first run is this short.
const PATIENT_BURST: u32 = 64;
const PATIENCE_GROWTH: u32 = 4;

struct Need {
    /// After this many samples without a need, a CPU stops.
    patience: u32,
    /// For each CPU, the samples since the last one that needed a read.
    quiet: Vec<u32>,
}

pub struct Demand {
    first_patience: u32,
    needs: FxHashMap<Stream, Need>,
    /// The readers have yet to be told of a change.
    pub has_changed: bool,
}

impl Demand {
    pub fn new(period: u64) -> Self {
        let first_patience = (period / NANOS_PER_PATIENT_SAMPLE).max(1) as u32;
        Self { first_patience, needs: FxHashMap::default(), has_changed: false }
    }

    pub fn is_wanted(&self, stream: Stream, cpu: u32) -> bool {
        self.needs.get(&stream).is_none_or(|need| {
            need.quiet.get(cpu as usize).is_none_or(|&quiet| quiet < need.patience)
        })
    }

    /// Notes that some of a stream's samples have needed a read, on whichever CPU.
    pub fn renew(&mut self, stream: Stream) {
        let need = self.needs.get(&stream);
        let quietest = need.and_then(|own| (0..).zip(&own.quiet).max_by_key(|own| own.1));
        if let Some((cpu, _)) = quietest {
            self.note(stream, cpu, true);
            self.needs.entry(stream).and_modify(|own| own.quiet.fill(0));
        }
    }

    /// Notes a sample, and whether it needed a read.
    pub fn note(&mut self, stream: Stream, cpu: u32, is_needed: bool) {
        let patience = if matches!(stream.counter, Some(Stream::TOUCHES | Stream::CALLS)) {
            PATIENT_BURST
        } else {
            self.first_patience
        };
        let first = || Need { patience, quiet: Vec::new() };
        let (need, cpu) = (self.needs.entry(stream).or_insert_with(first), cpu as usize);
        if need.quiet.len() <= cpu {
            need.quiet.resize(cpu + 1, 0);
        }
        let patience = need.patience;
        match (is_needed, need.quiet[cpu] < patience) {
            (true, true) => need.quiet[cpu] = 0,
            (true, false) => {
                *need =
                    Need { patience: patience.saturating_mul(PATIENCE_GROWTH), quiet: Vec::new() };
                self.has_changed = true;
            }
            (false, true) => {
                need.quiet[cpu] += 1;
                self.has_changed |= need.quiet[cpu] == patience;
            }
            (false, false) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use hpcrun_sampler::TargetId;

    use super::*;

    const STREAM: Stream = Stream { target: TargetId(0), counter: None };
    const PERIOD: u64 = 1_000_000;

    /// Of 100,000 samples with a drain after every 25: those that were read, and those that were not
    /// but needed it.
    fn read_and_missed(is_needed: impl Fn(u32) -> bool) -> (u32, u32) {
        let (mut demand, mut is_read, mut read, mut missed) = (Demand::new(PERIOD), true, 0, 0);
        for sample in 1..=100_000 {
            read += u32::from(is_read);
            missed += u32::from(!is_read && is_needed(sample));
            demand.note(STREAM, 3, is_needed(sample));
            if sample % 25 == 0 && std::mem::take(&mut demand.has_changed) {
                is_read = demand.is_wanted(STREAM, 3);
            }
        }
        (read, missed)
    }

    #[test]
    fn a_stack_that_fits_is_read_only_at_the_start() {
        assert_eq!(read_and_missed(|_| false), (1000, 0));
        assert_eq!(read_and_missed(|sample| sample <= 50), (1050, 0));
    }

    #[test]
    fn no_rhythm_of_need_misses_a_thousandth_of_the_samples() {
        for length in [1, 7, 100, 999, 1001, 3000, 4500, 17_000, 40_000] {
            let (_, in_phases) = read_and_missed(|sample| sample / length % 2 == 1);
            let (_, singly) = read_and_missed(|sample| sample % length == 0);
            assert!(in_phases.max(singly) < 100, "{length}: {in_phases}, {singly}");
        }
    }

    #[test]
    fn each_cpu_stops_by_itself_and_all_start_again_together() {
        let mut demand = Demand::new(PERIOD);
        let wanted = |demand: &Demand| [0, 1, 2].map(|cpu| demand.is_wanted(STREAM, cpu));
        for _ in 0..1000 {
            (0..3).for_each(|cpu| demand.note(STREAM, cpu, cpu == 0));
        }
        assert_eq!(wanted(&demand), [true, false, false]);
        assert!(demand.is_wanted(Stream { counter: Some(0), ..STREAM }, 1));
        demand.note(STREAM, 2, true);
        assert_eq!(wanted(&demand), [true; 3]);
    }
}
