//! How many samples the kernel has dropped or held back.

use rustc_hash::FxHashMap;

#[derive(Default)]
pub struct Losses {
    pub samples: u64,
    /// The lost records of all kinds, such as mappings and context switches.
    pub records: u64,
    /// The number of samples that throttling has prevented.
    pub throttled: f64,
    /// The CPU time that the lost and throttled samples stand for, each at the rate of its time.
    pub missed_nanos: u64,
    /// For each CPU, the time up to which its samples have been seen or counted as lost.
    accounted: Vec<u64>,
    /// For each CPU, the time of its latest record.
    latest: Vec<u64>,
    throttled_since: FxHashMap<u32, u64>,
}

fn of_cpu(times: &mut Vec<u64>, cpu: u32) -> &mut u64 {
    times.resize(times.len().max(cpu as usize + 1), 0);
    &mut times[cpu as usize]
}

impl Losses {
    /// Takes the time of each record. Returns that of the CPU's record before.
    pub fn note_record(&mut self, cpu: u32, time: u64) -> u64 {
        std::mem::replace(of_cpu(&mut self.latest, cpu), time)
    }

    /// A record has arrived, so no sample of this CPU is missing from before this `time`.
    pub fn note_arrival(&mut self, cpu: u32, time: u64) {
        let accounted = of_cpu(&mut self.accounted, cpu);
        *accounted = time.max(*accounted);
    }

    /// The kernel counts the `records` that it dropped, whatever their kind. But a CPU gives only
    /// one sample in each `period`, so the length of the gap tells how many of them can be samples.
    pub fn note_gap(&mut self, cpu: u32, time: u64, records: u64, period: u64) {
        let accounted = of_cpu(&mut self.accounted, cpu);
        let samples = records.min(time.saturating_sub(*accounted) / period);
        *accounted += samples * period;
        self.records += records;
        self.samples += samples;
        self.missed_nanos += samples * period;
    }

    pub fn throttle(&mut self, cpu: u32, time: u64) {
        self.throttled_since.insert(cpu, time);
    }

    pub fn unthrottle(&mut self, cpu: u32, time: u64, period: u64) {
        let nanos = time.saturating_sub(self.throttled_since.remove(&cpu).unwrap_or(time));
        self.throttled += nanos as f64 / period as f64;
        self.missed_nanos += nanos;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_holds_no_more_samples_than_it_has_periods_or_records() {
        let lost = |records| {
            let mut losses = Losses::default();
            losses.note_arrival(3, 5000);
            losses.note_arrival(0, 9000);
            losses.note_gap(3, 9050, records, 100);
            (losses.samples, losses.missed_nanos)
        };
        assert_eq!([lost(236_653), lost(7)], [(40, 4000), (7, 700)]);
    }
}
