//! Tells from one CPU's records which threads still stand at their sample.
//!
//! A sample that wakes the reader is an interrupt. If the scheduler prefers the reader, the thread
//! is preempted on its way out of that interrupt, and runs no further instruction. If not, it runs
//! on until the next tick or system call, mostly for a millisecond or more.

use crate::record::{Outline, OutlineKind};

/// In nanoseconds. Immediate preemptions came at most about this long after their sample, on hosts
/// where the quickest took 10 to 20 microseconds.
const LONGEST_DELAY: u64 = 100_000;
/// The kernel may take this much longer to clear a huge page, before it gets to preempt the thread.
const CLEARING_TIME: u64 = 2_000_000;
/// A slower host, such as an emulator, gets this many times its own quickest preemption on top.
const SLOWNESS_FACTOR: u64 = 3;
/// The quickest counts only after this many preemptions, since the first few can all be late.
const CALIBRATING_PREEMPTIONS: u32 = 16;

/// A sample, and where it is in the ring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Sampled {
    pub tid: i32,
    pub time: u64,
    pub position: u64,
}

#[derive(Default)]
pub(super) struct Timing {
    /// The sample of the running thread, if that was its latest record.
    running: Option<Sampled>,
    is_slow_fault: bool,
    /// The samples whose threads were preempted at once, and have not run on this CPU since.
    pub standing: Vec<Sampled>,
    quickest: Option<u64>,
    preemptions: u32,
}

impl Timing {
    /// Some records will not be seen.
    pub fn forget_samples(&mut self) {
        (self.running, self.standing) = (None, Vec::new());
    }

    pub fn note(&mut self, Outline { kind, tid, time }: Outline, position: u64) {
        let before = self.running.take().filter(|sampled| sampled.tid == tid);
        if kind != OutlineKind::Preempted {
            self.standing.retain(|sampled| sampled.tid != tid && kind != OutlineKind::Lost);
        }
        match (kind, before) {
            (OutlineKind::Sample | OutlineKind::SlowFault, _) => {
                self.running = Some(Sampled { tid, time, position });
                self.is_slow_fault = kind == OutlineKind::SlowFault;
            }
            (OutlineKind::Preempted, Some(sampled)) => {
                let delay = time.saturating_sub(sampled.time);
                let quickest =
                    self.quickest.filter(|_| self.preemptions >= CALIBRATING_PREEMPTIONS);
                self.preemptions = self.preemptions.saturating_add(1);
                let clearing = if self.is_slow_fault { CLEARING_TIME } else { 0 };
                if delay <= LONGEST_DELAY + clearing + SLOWNESS_FACTOR * quickest.unwrap_or(0) {
                    self.standing.push(sampled);
                }
                self.quickest = Some(delay.min(self.quickest.unwrap_or(delay)));
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::OutlineKind::{Lost, Other, Preempted, Sample};
    use super::*;

    /// Each record is a kind, a thread and a time in microseconds. Gives the times of the samples.
    fn standing(records: &[(OutlineKind, i32, u64)]) -> Vec<u64> {
        let mut timing = Timing::default();
        for &(kind, tid, micros) in records {
            timing.note(Outline { kind, tid, time: 1000 * micros }, 0);
        }
        timing.standing.iter().map(|sampled| sampled.time / 1000).collect()
    }

    #[test]
    fn a_thread_stands_at_its_sample_only_if_it_was_preempted_at_once_and_has_not_run_since() {
        let on_time = [(Sample, 1, 10), (Preempted, 1, 25)];
        assert_eq!(standing(&on_time), [10]);
        for late in [
            &[(Sample, 1, 10)][..],
            &[(Sample, 1, 10), (Preempted, 1, 1500)],
            &[(Sample, 1, 10), (Other, 1, 20), (Preempted, 1, 25)],
            &[(Sample, 1, 10), (Preempted, 2, 25)],
            &[on_time[0], on_time[1], (Other, 1, 30)],
            &[on_time[0], on_time[1], (Lost, 2, 30)],
        ] {
            assert_eq!(standing(late), [0; 0], "{late:?}");
        }
    }

    #[test]
    fn other_threads_of_the_cpu_may_run_before_the_reader() {
        let both = [
            (Sample, 1, 10),
            (Preempted, 1, 25),
            (Other, 2, 26),
            (Sample, 2, 900),
            (Preempted, 2, 920),
        ];
        assert_eq!(standing(&both), [10, 900]);
    }

    #[test]
    fn a_slow_host_is_judged_by_its_own_quickest_preemption() {
        let next_after = |count, delay| {
            let before = [(Sample, 1, 0), (Preempted, 1, delay)].repeat(count);
            standing(&[&before[..], &[(Sample, 1, 9000), (Preempted, 1, 9600)]].concat())
        };
        assert_eq!(
            [next_after(16, 500), next_after(16, 15), next_after(1, 500)],
            [vec![9000], vec![], vec![]]
        );
    }
}
