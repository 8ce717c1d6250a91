//! Accounts for one thread's time: running, waiting for a CPU, or blocked.
//!
//! Context switch records give each duration, but for the end of a sleep: see `wakings`. The stacks come from three places:
//!
//! - A CPU sample covers the last sampling period for which the thread ran. If the thread ran for
//!   longer than that without a sample, the rest was spent in the kernel.
//! - An off-CPU sample gives the stack of one sleep, or of one long system call. A sampled page fault
//!   gives the stack of the faults around it.
//! - Sleeps and system calls that are too brief to be sampled take the stack of a *proxy*: a recent
//!   off-CPU sample of the same thread. That is an estimate: right on average, not for each one.
//!   `sleeps` and `stays` choose it.

use std::ops::Range;

use super::sleeps::{PROXY_LIFETIME, SleepSample, Sleeps};
use super::stays::{CallSample, Stay};
use super::turns::Turns;
use super::wakings::Wakings;
use crate::collect::aggregator::{Aggregator, KernelTime, Tick};
use crate::collect::window::Mode;
use crate::model::{Delay, Marker, NodeId};

/// Periods without a sample after which a thread is taken to be in one long system call.
const LONG_CALL_PERIODS: u64 = 3;
/// A thread gets its first proxy after this many ticks in brief system calls.
const TICKS_BEFORE_PROXY: u32 = 4;
/// It gets a new proxy after this many more.
const TICKS_PER_PROXY: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Runnable,
    Blocked,
    Ended,
}

pub struct Activity {
    thread: u32,
    pub mode: Mode,
    state: State,
    /// When it entered that state.
    since: u64,
    /// All time before this has been accounted for.
    accounted_until: u64,
    /// The CPU time since the last CPU sample.
    unsampled_nanos: u64,
    /// The part of that which has been put down to the kernel.
    attributed_nanos: u64,
    /// The period of that sample, which depends on its CPU.
    period: Option<u64>,
    /// The ticks at which the thread ran, each with the value of `unsampled_nanos` then. They wait
    /// for the next CPU sample to give them a stack.
    pending_ticks: Vec<(Tick, u64)>,
    sleeps: Sleeps,
    syscall: Stay,
    turns: Turns,
    /// The ticks spent in system calls that were not sampled, since the last proxy was taken.
    kernel_ticks: u32,
    /// CPU time while measuring, and while that was paused.
    measured_nanos: u64,
    pub paused_nanos: u64,
    pub wakings: Wakings,
    /// The CPU time of the measured wake-ups, which lies outside the switch records.
    waking_nanos: u64,
    /// All CPU time that has been put down to the kernel.
    kernel_nanos: u64,
    /// The thread's kernel time goes to page faults, and so takes the stack of a sampled one.
    pub is_faulting: bool,
    /// The time that had no off-CPU sample of its own, since the off-CPU sampler last reset this.
    pub estimated_nanos: u64,
}

impl Activity {
    pub fn new(thread: u32, state: State, mode: Mode, time: u64) -> Self {
        Self {
            thread,
            mode,
            state,
            since: time,
            accounted_until: time,
            unsampled_nanos: 0,
            attributed_nanos: 0,
            period: None,
            kernel_nanos: 0,
            pending_ticks: Vec::new(),
            sleeps: Sleeps::default(),
            syscall: Stay::new(time),
            turns: Turns::default(),
            kernel_ticks: 0,
            measured_nanos: 0,
            paused_nanos: 0,
            wakings: Wakings::default(),
            waking_nanos: 0,
            is_faulting: false,
            estimated_nanos: 0,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    /// When it lost its CPU, if it waits for one.
    pub fn runnable_since(&self) -> Option<u64> {
        (self.state == State::Runnable).then_some(self.since)
    }

    pub fn has_slept_since(&self, time: u64) -> bool {
        self.state == State::Blocked && self.since <= time
    }

    /// Whether the thread is in a sleep or a long system call that has not been sampled. A runnable
    /// thread counts too, since the collector itself often takes the CPU from a thread in a system
    /// call.
    pub fn needs_off_cpu_sample(&self, now: u64, period: u64) -> bool {
        self.mode.is_measuring
            && match self.state {
                State::Blocked => !self.sleeps.is_sampled(),
                State::Running | State::Runnable => {
                    !self.syscall.is_sampled && self.unsampled_at(now) > LONG_CALL_PERIODS * period
                }
                State::Ended => false,
            }
    }

    /// Whether sleeps as long as the last one have no sample since `recently`.
    pub fn lacks_sleep_proxy(&self, recently: u64) -> bool {
        !self.sleeps.has_proxy_since(recently)
    }

    /// Whether much of the thread's time goes to system calls that are too brief to sample one by
    /// one.
    pub fn needs_proxy(&self) -> bool {
        let threshold =
            if self.syscall.proxy.is_some() { TICKS_PER_PROXY } else { TICKS_BEFORE_PROXY };
        self.kernel_ticks >= threshold && matches!(self.state, State::Running | State::Runnable)
    }

    /// `sample` is `None` if the thread was not found in a system call.
    pub fn note_proxy(&mut self, sample: Option<CallSample>) {
        self.kernel_ticks = if sample.is_some() {
            0
        } else {
            self.kernel_ticks.min(TICKS_PER_PROXY + TICKS_BEFORE_PROXY) - 1
        };
        self.syscall.proxy = sample.or(self.syscall.proxy);
    }

    /// The thread's time in the kernel so far, with the stay that has not ended yet.
    pub fn kernel_nanos(&self, now: u64) -> u64 {
        let open = self.unsampled_at(now).saturating_sub(self.period.unwrap_or(0));
        self.kernel_nanos + open.saturating_sub(self.attributed_nanos)
    }

    fn unsampled_at(&self, now: u64) -> u64 {
        let is_running = self.state == State::Running;
        self.unsampled_nanos + if is_running { now.saturating_sub(self.accounted_until) } else { 0 }
    }

    /// A page fault has been sampled at `time`, which settles the kernel's time before it. More are taken
    /// to follow, until the next round has counted them.
    pub fn note_fault(&mut self, time: u64, aggregator: &mut Aggregator) {
        self.settle(time, aggregator);
        self.is_faulting = true;
        self.kernel_ticks = self.kernel_ticks.max(TICKS_PER_PROXY);
    }

    /// The count of faults in this `interval` has shown whether they keep the thread in the kernel. If one was also
    /// sampled in it, that time is settled. It would otherwise go to the system call that follows the last fault.
    pub fn note_fault_count(
        &mut self,
        is_faulting: bool,
        interval: Range<u64>,
        aggregator: &mut Aggregator,
    ) {
        self.is_faulting = is_faulting;
        if is_faulting
            && aggregator.latest_fault(self.thread).is_some_and(|fault| fault.1 >= interval.start)
        {
            self.settle(interval.end, aggregator);
        }
    }

    /// The thread has been found where it gave its CPU away, so its next wait is there.
    pub fn note_yield(&mut self) {
        self.turns.note_sample();
    }

    pub fn note_sleep_sample(&mut self, sample: SleepSample) {
        self.sleeps.note_sample(sample);
    }

    pub fn note_call_sample(&mut self, sample: CallSample) {
        let has_moved = self.syscall.sample.is_some_and(|old| old.node != sample.node);
        self.estimated_nanos += if has_moved { sample.interval } else { 0 };
        (self.syscall.is_sampled, self.syscall.sample) = (true, Some(sample));
    }

    /// What looks like one long system call may be many, with next to no time between them. So each sample
    /// of it stands only for the time until the next round.
    pub fn end_round(&mut self, now: u64, aggregator: &mut Aggregator) {
        if self.syscall.is_sampled && self.state != State::Blocked {
            self.settle(now, aggregator);
            self.syscall.is_sampled = false;
        }
    }

    pub fn enter(&mut self, state: State, time: u64, aggregator: &mut Aggregator) {
        if state == self.state {
            return;
        }
        if self.state == State::Blocked {
            self.sleeps.note_waking(self.since..time);
        }
        self.account_until(time, aggregator);
        match state {
            State::Blocked => {
                // A thread that naps often spends its kernel time on falling asleep and waking up.
                let stack =
                    self.kernel_stack(time, aggregator).or(self.sleeps.previous_stack(time));
                self.add_kernel_time(self.missed_nanos(aggregator), stack, aggregator);
                self.syscall.restart(time);
            }
            State::Ended => {
                self.attribute_kernel_time(time, aggregator);
                self.add_kernel_time(self.unsampled_nanos, None, aggregator);
            }
            State::Running => self.turns.begin(time),
            State::Runnable => self.turns.end(time, || aggregator.latest_node(self.thread)),
        }
        if self.state == State::Blocked {
            self.sleeps.end();
            self.wakings.count += 1;
            self.mode.is_measuring.then(|| aggregator.note_wake_up(self.thread));
        }
        (self.state, self.since) = (state, time);
    }

    /// Returns the ticks that take the stack of the CPU sample at `time`, which has this `period`.
    pub fn note_cpu_sample(
        &mut self,
        time: u64,
        period: u64,
        aggregator: &mut Aggregator,
    ) -> Vec<Tick> {
        self.period = Some(period);
        self.turns.note_sample();
        self.syscall.note_movement(time);
        self.settle(time, aggregator);
        self.syscall.restart(time);
        (self.unsampled_nanos, self.attributed_nanos) = (0, 0);
        let (tick_nanos, phase) = (aggregator.timeline.period, Some(self.mode.phase));
        let delay = |tick: Tick| Delay::from_nanos(time.checked_sub(tick.first * tick_nanos)?);
        let ticks = self.pending_ticks.drain(..);
        ticks.map(|(tick, _)| Tick { phase, delay: delay(tick), ..tick }).collect()
    }

    /// Accounts for the time up to `time`, in the present state and mode.
    pub fn account_until(&mut self, time: u64, aggregator: &mut Aggregator) {
        let (since, time) = (self.accounted_until, time.max(self.accounted_until));
        let (nanos, phase) = (time - since, self.mode.phase);
        self.accounted_until = time;
        let (marker, stack) = match self.state {
            State::Ended => return,
            State::Running => {
                let (timeline, unsampled_nanos) = (&aggregator.timeline, self.unsampled_nanos);
                let stride = timeline.stride();
                let phase = self.mode.is_measuring.then_some(phase);
                self.pending_ticks.extend(
                    timeline.ticks(since..time).step_by(stride as usize).map(|first| {
                        let tick = Tick { first, count: stride as u32, phase, delay: None };
                        (tick, unsampled_nanos + first * timeline.period - since)
                    }),
                );
                if self.mode.is_measuring {
                    self.measured_nanos += nanos;
                } else {
                    self.paused_nanos += nanos;
                }
                self.unsampled_nanos += nanos;
                return;
            }
            State::Runnable => {
                self.wakings.queued += nanos;
                let in_kernel = self
                    .kernel_stack(time, aggregator)
                    .filter(|_| self.missed_nanos(aggregator) > 0);
                (
                    Marker::Runnable,
                    in_kernel.or(self.turns.stack(aggregator.latest_node(self.thread))),
                )
            }
            State::Blocked => {
                self.estimated_nanos += if self.sleeps.is_sampled() { 0 } else { nanos };
                (Marker::Blocked, self.sleeps.stack(self.since..time))
            }
        };
        if self.mode.is_measuring && nanos > 0 {
            aggregator.add_wait(self.thread, stack, marker, since..time, phase);
        }
    }

    /// Accounts for the time up to a flush. A gap that has just begun is left until it is sampled.
    pub fn catch_up(&mut self, now: u64, aggregator: &mut Aggregator) {
        let is_old = |began| now.saturating_sub(began) > PROXY_LIFETIME / 2;
        if self.state != State::Blocked || self.sleeps.is_sampled() || is_old(self.since) {
            self.account_until(now, aggregator);
        }
        if self.syscall.sample.is_some() || is_old(self.syscall.began) {
            self.attribute_kernel_time(now, aggregator);
        }
    }

    /// `counts` are the scheduler's, of its time on a CPU and waiting for one. A thread that has ended has none.
    pub fn account_wake_ups(&mut self, counts: Option<(u64, u64)>, aggregator: &mut Aggregator) {
        if let Some((ran, queued)) = counts {
            // Without gaps, the switches were worked out from those very counts.
            let ran = if aggregator.has_no_gaps { 0 } else { ran };
            self.wakings
                .note_counts(queued, ran.saturating_sub(self.measured_nanos + self.paused_nanos));
        } else {
            // One long wait for a CPU says nothing of the next.
            self.wakings.each.queued = 0;
        }
        self.waking_nanos += aggregator.shorten_sleeps(self.thread, self.wakings.each);
    }

    /// Its time on a CPU while measuring. After a pause that stands in for its CPU clock, which counts waking up too.
    pub fn measured_nanos(&self) -> u64 {
        self.measured_nanos + if self.paused_nanos > 0 { self.waking_nanos } else { 0 }
    }

    /// The stack from which the thread entered the kernel, if anything has shown it.
    fn kernel_stack(&self, time: u64, aggregator: &Aggregator) -> Option<NodeId> {
        let fault = aggregator.latest_fault(self.thread);
        let fault = fault.filter(|&(_, then)| time.saturating_sub(then) < PROXY_LIFETIME);
        if self.is_faulting { fault.map(|(node, _)| node) } else { self.syscall.stack(time) }
    }

    /// The CPU time since the last sample that the next one will not cover.
    fn missed_nanos(&self, aggregator: &Aggregator) -> u64 {
        // Right after easing, the last sample's period is still the short one.
        let period = self.period.filter(|&own| 2 * own > aggregator.period);
        let period = period.unwrap_or(aggregator.period);
        // The timer is never quite on time.
        if self.unsampled_nanos > period + period / 8 && !aggregator.has_no_gaps {
            self.unsampled_nanos - period
        } else {
            0
        }
    }

    /// Accounts for the time up to `time`, with the part that the kernel took.
    fn settle(&mut self, time: u64, aggregator: &mut Aggregator) {
        self.account_until(time, aggregator);
        self.attribute_kernel_time(time, aggregator);
    }

    fn attribute_kernel_time(&mut self, time: u64, aggregator: &mut Aggregator) {
        if let until @ 1.. = self.missed_nanos(aggregator) {
            self.add_kernel_time(until, self.kernel_stack(time, aggregator), aggregator);
        }
    }

    /// Puts the time before `until`, a value of `unsampled_nanos`, down to the kernel.
    fn add_kernel_time(&mut self, until: u64, stack: Option<NodeId>, aggregator: &mut Aggregator) {
        let Some(nanos @ 1..) = until.checked_sub(self.attributed_nanos) else { return };
        (self.attributed_nanos, self.kernel_nanos) = (until, self.kernel_nanos + nanos);
        let period = self.period.unwrap_or(aggregator.period);
        let count = self.pending_ticks.partition_point(|(_, nanos)| *nanos < until);
        let ticks = self.pending_ticks.drain(..count).filter(|(tick, _)| tick.phase.is_some());
        let timed = |(tick, since_sample): (Tick, u64)| Tick {
            delay: Delay::from_nanos(period - since_sample % period),
            ..tick
        };
        let ticks: Vec<_> = ticks.map(timed).collect();
        if stack.is_none() || self.is_faulting {
            self.estimated_nanos += aggregator.period * ticks.len() as u64;
        }
        self.kernel_ticks += if self.syscall.is_sampled { 0 } else { ticks.len() as u32 };
        let nanos = if self.mode.is_measuring { nanos } else { 0 };
        aggregator.add_kernel_time(
            self.thread,
            stack,
            KernelTime { nanos, until: self.accounted_until, ticks },
        );
    }
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use hpcrun_sampler::Cause;
    use hpcrun_unwinder::{Ending, Trust};
    use rustc_hash::FxBuildHasher;

    use super::*;
    use crate::collect::aggregator::PendingSample;
    use crate::store::Batch;

    const WHOLE: Ending = Ending::Whole(Trust::Exact);
    const PERIOD: u64 = 1000;
    const ON: Mode = Mode { is_measuring: true, phase: 1 };

    fn started(state: State) -> (Activity, Aggregator, [NodeId; 2]) {
        let mut aggregator = Aggregator::new(PERIOD, 0);
        let stacks =
            [Marker::Hidden, Marker::Unsampled].map(|root| aggregator.marker_under(None, root));
        (Activity::new(0, state, ON, 0), aggregator, stacks)
    }

    fn asleep(node: NodeId, read: Range<u64>) -> SleepSample {
        SleepSample { node, read, is_confirmed: false }
    }

    fn blocked_under(aggregator: &mut Aggregator, stacks: [Option<NodeId>; 2]) -> [u64; 2] {
        let mut batch = Batch::default();
        aggregator.fill(&mut batch);
        stacks.map(|stack| {
            let node = aggregator.marker_under(stack, Marker::Blocked);
            batch.times[0].off_cpu.iter().filter(|wait| wait.0 == node).map(|wait| wait.1).sum()
        })
    }

    #[test]
    fn a_stack_that_is_read_after_the_thread_woke_is_discarded() {
        for (read_at, expected) in [(400, [500, 0]), (600, [0, 500])] {
            let (mut activity, mut aggregator, [stack, _]) = started(State::Blocked);
            activity.note_sleep_sample(asleep(stack, read_at - 50..read_at));
            activity.enter(State::Running, 500, &mut aggregator);
            assert_eq!(blocked_under(&mut aggregator, [Some(stack), None]), expected);
        }
    }

    #[test]
    fn sleeps_that_are_mostly_too_brief_to_sample_keep_their_shares() {
        const INTERVAL: u64 = 10_007;
        // Half of the brief sleeps that a round finds end before their stack is read.
        const READING_TIME: u64 = 250;
        let (mut activity, mut aggregator, stacks) = started(State::Running);
        let (mut time, mut next_round) = (0, 0);
        for round in 0..20_000 {
            let plan = [(0, 8000)].into_iter().chain([(1, 500); 16]);
            for (stack, length) in plan {
                time += 100 + round % 7;
                activity.enter(State::Blocked, time, &mut aggregator);
                while next_round < time {
                    next_round +=
                        INTERVAL * 3 / 4 + FxBuildHasher.hash_one(next_round) % (INTERVAL / 2);
                }
                time += length;
                if next_round < time {
                    let read = next_round..next_round + READING_TIME;
                    activity.note_sleep_sample(asleep(stacks[stack], read));
                }
                activity.enter(State::Running, time, &mut aggregator);
            }
        }
        let [long, brief] =
            blocked_under(&mut aggregator, stacks.map(Some)).map(|nanos| nanos as f64);
        assert!((long / (long + brief) - 0.5).abs() < 0.001, "{long} to {brief}");
    }

    #[test]
    fn the_time_of_waking_up_is_not_blocked_time_too_in_a_pause_or_at_the_end() {
        let (mut activity, mut aggregator, [stack, _]) = started(State::Running);
        for (start, is_measuring) in [(100, true), (1100, false), (2100, true)] {
            activity.mode.is_measuring = is_measuring;
            activity.enter(State::Blocked, start, &mut aggregator);
            activity.note_sleep_sample(asleep(stack, start..start + 10));
            activity.enter(State::Running, start + 900, &mut aggregator);
            if !is_measuring {
                activity.account_wake_ups(Some((200 + 2 * 30, 2 * 20)), &mut aggregator);
            }
        }
        activity.account_wake_ups(None, &mut aggregator);
        let mut batch = Batch::default();
        aggregator.fill(&mut batch);
        let [blocked, runnable, kernel] = [Marker::Blocked, Marker::Runnable, Marker::Kernel]
            .map(|marker| aggregator.marker_under(Some(stack), marker));
        assert!(batch.times[0].off_cpu.iter().eq([(blocked, 1720), (runnable, 20)]));
        assert!(batch.times[0].in_kernel.iter().eq([(kernel, 60)]));
        assert_eq!(activity.measured_nanos(), 260);
    }

    #[test]
    fn a_cpu_sample_covers_one_period_of_running_and_the_rest_was_the_kernels() {
        let (mut activity, mut aggregator, _) = started(State::Running);
        let firsts = |ticks: Vec<Tick>| ticks.iter().map(|tick| tick.first).collect::<Vec<_>>();
        assert_eq!(firsts(activity.note_cpu_sample(900, PERIOD, &mut aggregator)), [0]);
        activity.enter(State::Blocked, 1500, &mut aggregator);
        activity.enter(State::Running, 7800, &mut aggregator);
        assert_eq!(firsts(activity.note_cpu_sample(8200, PERIOD, &mut aggregator)), [1, 8]);
        assert_eq!(firsts(activity.note_cpu_sample(12_200, PERIOD, &mut aggregator)), [12]);
        let mut batch = Batch::default();
        aggregator.fill(&mut batch);
        let kernel = aggregator.marker_under(None, Marker::Kernel);
        let shape = batch.tracks[0].timeline.iter().map(|span| (span.ticks(), span.node == kernel));
        assert_eq!(shape.collect::<Vec<_>>(), [(2..8, false), (9..12, true)]);
        assert!(batch.times[0].in_kernel.iter().eq([(kernel, 3000)]));
    }

    #[test]
    fn kernel_time_takes_the_stack_of_a_fault_or_of_a_system_call_and_else_the_common_caller() {
        let (mut activity, mut aggregator, _) = started(State::Running);
        let frames =
            |leaf| [leaf, 1].map(|address| crate::store::RawFrame::Code { image: 0, address });
        let sample = |activity: &mut Activity, aggregator: &mut Aggregator, cause, time, leaf| {
            let ticks = match cause {
                Cause::Clock(period) => activity.note_cpu_sample(time, period, aggregator),
                _ => Vec::new(),
            };
            let sample = PendingSample {
                pid: 0,
                thread: 0,
                cause,
                time,
                phase: 1,
                ticks,
                kernel: Vec::new(),
            };
            aggregator.add(&sample, &frames(leaf), WHOLE);
        };
        let [call, fault] = [7, 8].map(|leaf| aggregator.paths.of_stack(&frames(leaf), WHOLE));
        sample(&mut activity, &mut aggregator, Cause::Clock(PERIOD), 1000, 2);
        sample(&mut activity, &mut aggregator, Cause::Clock(PERIOD), 3000, 2);
        activity.note_call_sample(CallSample { node: call.unwrap(), time: 5000, interval: 100 });
        sample(&mut activity, &mut aggregator, Cause::Clock(PERIOD), 6000, 2);
        activity.note_fault(6100, &mut aggregator);
        sample(&mut activity, &mut aggregator, Cause::Fault, 6100, 8);
        sample(&mut activity, &mut aggregator, Cause::Clock(PERIOD), 10_000, 2);
        let mut batch = Batch::default();
        aggregator.fill(&mut batch);
        let caller = aggregator.paths.tree.get(call.unwrap()).parent;
        let guess = Some(aggregator.marker_under(caller, Marker::UncertainCaller));
        let paths =
            [guess, call, fault].map(|stack| aggregator.marker_under(stack, Marker::Kernel));
        assert!(batch.times[0].in_kernel.iter().eq(paths.into_iter().zip([1000, 2000, 3000])));
    }

    #[test]
    fn faults_keep_their_time_when_a_system_call_follows_them() {
        for (fault_time, expected) in [(5100, [8000, 3000]), (4900, [3900, 7100])] {
            let (mut activity, mut aggregator, [call, _]) = started(State::Running);
            let frames = [crate::store::RawFrame::Code { image: 0, address: 1 }];
            let fault = aggregator.paths.of_stack(&frames, WHOLE);
            let (cause, ticks, kernel) = (Cause::Fault, Vec::new(), Vec::new());
            let sample = PendingSample {
                pid: 0,
                thread: 0,
                cause,
                time: fault_time,
                phase: 1,
                ticks,
                kernel,
            };
            aggregator.add(&sample, &frames, WHOLE);
            activity.is_faulting = true;
            activity.note_fault(fault_time, &mut aggregator);
            activity.note_fault_count(true, 5000..9000, &mut aggregator);
            activity.note_fault_count(false, 9000..11_000, &mut aggregator);
            activity.note_call_sample(CallSample { node: call, time: 11_000, interval: 2000 });
            activity.note_cpu_sample(12_000, PERIOD, &mut aggregator);
            let mut batch = Batch::default();
            aggregator.fill(&mut batch);
            let paths = [fault, Some(call)].map(|own| aggregator.marker_under(own, Marker::Kernel));
            assert!(batch.times[0].in_kernel.iter().eq(paths.into_iter().zip(expected)));
        }
    }

    #[test]
    fn a_tick_knows_how_much_later_its_sample_was_taken() {
        const MS: u64 = 1_000_000;
        let (mut activity, mut aggregator) =
            (Activity::new(0, State::Running, ON, MS / 2), Aggregator::new(MS, 0));
        let ticks = activity.note_cpu_sample(MS + 400_000, MS, &mut aggregator);
        assert_eq!((ticks[0].first, ticks[0].delay), (1, Delay::from_nanos(400_000)));
    }

    #[test]
    fn a_pause_shorter_than_a_period_gives_no_sample_more_than_its_tick() {
        let (mut activity, mut aggregator, _) = started(State::Running);
        for period in 0..100 {
            for (after, is_measuring) in [(100 + 7 * period, false), (850, true)] {
                activity.account_until(period * PERIOD + after, &mut aggregator);
                activity.mode.is_measuring = is_measuring;
            }
            assert_eq!(
                activity.note_cpu_sample((period + 1) * PERIOD - 10, PERIOD, &mut aggregator).len(),
                1
            );
        }
    }
}
