//! One thread's CPU time, kept from context switches and corrected by the scheduler's own count.

use std::fs::File;
use std::time::Duration;

use hpcrun_sampler::proc::Times;
use nix::time::{ClockId, clock_getcpuclockid, clock_gettime};
use nix::unistd::Pid;

#[derive(Debug, Default)]
pub struct CpuTime {
    nanos: u64,
    /// The scheduler's count from before the thread was followed.
    baseline: u64,
    /// Switches before this time are in `nanos` already.
    counted_until: u64,
    /// The CPU on which the thread runs, and since when.
    running: Option<(u32, u64)>,
    pub latest_cpu: Option<u32>,
    /// The thread's time on each CPU. Each CPU counts down a sampling period of its own for the
    /// thread.
    by_cpu: Vec<(u32, u64)>,
    /// The unfinished periods of the faster clock, from before the rate was eased.
    abandoned: u64,
}

impl CpuTime {
    pub fn starting_from(baseline: u64) -> Self {
        Self { baseline, ..Self::default() }
    }

    pub fn nanos(&self) -> u64 {
        self.nanos
    }

    /// The total with the time since the thread last got its CPU.
    pub fn nanos_at(&self, now: u64) -> u64 {
        let since = self.running.map_or(now, |(_, since)| since.max(self.counted_until));
        self.nanos + now.saturating_sub(since)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    pub fn switch_in(&mut self, cpu: u32, time: u64) {
        (self.running, self.latest_cpu) = (Some((cpu, time)), Some(cpu));
    }

    pub fn switch_out(&mut self, time: u64) {
        let Some((cpu, since)) = self.running.take() else { return };
        self.nanos += time.saturating_sub(since.max(self.counted_until));
        match self.by_cpu.iter_mut().find(|(known, _)| *known == cpu) {
            Some((_, nanos)) => *nanos += time.saturating_sub(since),
            None => self.by_cpu.push((cpu, time.saturating_sub(since))),
        }
    }

    /// Brings the total up to `now`. The scheduler's count is used if there is one, since it leaves
    /// out the time that a hypervisor stole, and switch times do not.
    pub fn update(&mut self, now: u64, scheduler: Option<u64>) {
        if let Some((cpu, _)) = self.running {
            self.switch_out(now);
            self.switch_in(cpu, now);
        }
        if let Some(count @ 1..) = scheduler {
            (self.nanos, self.counted_until) = (count.saturating_sub(self.baseline), now);
        }
    }

    /// The CPU time in unfinished sampling periods, which gave no sample.
    pub fn leftover(&self, period: u64) -> u64 {
        self.by_cpu.iter().fold(self.abandoned, |sum, (_, nanos)| sum + nanos % period)
    }

    /// The clock of this `period` has stopped, and another starts afresh.
    pub fn change_clock(&mut self, period: u64) {
        (self.abandoned, self.by_cpu) = (self.leftover(period), Vec::new());
    }
}

/// The thread's time on a CPU, and its time waiting for one. `None` if the thread is gone, or the
/// kernel keeps no such count.
pub fn of_thread(pid: i32, tid: i32) -> Option<(u64, u64)> {
    let file = File::open(format!("/proc/{pid}/task/{tid}/schedstat")).ok()?;
    Times::read(&file).map(|times| (times.ran, times.waited))
}

pub fn of_this_thread() -> u64 {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID)
        .map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

pub fn of_process(pid: i32) -> Option<u64> {
    let time = clock_gettime(clock_getcpuclockid(Pid::from_raw(pid)).ok()?).ok()?;
    Some(Duration::from(time).as_nanos() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_schedulers_count_replaces_switch_times_without_counting_any_twice() {
        let mut time = CpuTime::starting_from(1000);
        time.switch_in(0, 10);
        time.update(110, Some(1080));
        // This switch happened before the count was read, but was drained after.
        time.switch_out(105);
        time.switch_in(1, 200);
        assert_eq!((time.nanos(), time.nanos_at(220)), (80, 100));
        time.switch_out(230);
        assert_eq!(time.nanos(), 110);
    }

    #[test]
    fn each_cpu_leaves_its_own_part_of_a_period() {
        let mut time = CpuTime::default();
        for (cpu, start) in [(0, 0), (1, 100), (0, 200)] {
            time.switch_in(cpu, start);
            time.switch_out(start + 15);
        }
        assert_eq!(time.leftover(20), 10 + 15);
    }
}
