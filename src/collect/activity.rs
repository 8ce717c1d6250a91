//! One thread's life, as time off the CPU and as ticks of the timeline.
//!
//! Context switches give the durations exactly. The stacks of time without samples come from
//! *sightings*: looks at a thread that sleeps, or has been in the kernel for a while. What is too
//! brief to be seen each time takes the stack of the latest such sighting, which is a fair draw.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::gate::Mode;
use super::tally::{Tally, Tick};
use crate::model::{Marker, NodeId};
use crate::store::Stretch;

/// A draw older than this is of another part of the run.
const DRAW_LIFE: u64 = 1_000_000_000;
/// Periods without a sample after which a thread is taken to be in one long system call.
const SILENT_PERIODS: u64 = 3;
/// Ticks in brief system calls that are worth a first look, and each further one.
const TICKS_BEFORE_DRAW: u32 = 4;
const TICKS_PER_DRAW: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Running,
    Runnable,
    Blocked,
    Ended,
}

#[derive(Clone, Copy)]
pub struct Sighting {
    pub node: NodeId,
    /// When the look was over. If the thread had moved by then, the sighting is void...
    pub time: u64,
    /// ...unless it was in the same place before and after the look.
    pub is_confirmed: bool,
    /// The time since the look before.
    pub interval: u64,
}

/// One sleep or one stay in the kernel at a time, and what is known of its stack.
#[derive(Default)]
struct Absence {
    began: u64,
    has_been_looked_at: bool,
    sighting: Option<Sighting>,
    draw: Option<Sighting>,
}

impl Absence {
    fn note_movement(&mut self, time: u64) {
        if self
            .sighting
            .take_if(|sighting| time < sighting.time && !sighting.is_confirmed)
            .is_some()
        {
            self.has_been_looked_at = false;
        }
    }

    fn draw(&self, time: u64) -> Option<NodeId> {
        self.draw.filter(|draw| time.saturating_sub(draw.time) < DRAW_LIFE).map(|draw| draw.node)
    }

    fn stack(&self, time: u64) -> Option<NodeId> {
        self.sighting.map(|sighting| sighting.node).or_else(|| self.draw(time))
    }

    /// The longer one is, the likelier it is to be seen itself, so the less it may stand for others.
    fn restart(&mut self, time: u64) {
        // It serves from its end to the next look, which is on average half its length sooner.
        let half = time.saturating_sub(self.began) / 2;
        let is_drawn = |sighting: &Sighting| {
            FxBuildHasher.hash_one(time) % sighting.interval.saturating_sub(half).max(1) >= half
        };
        let sighting =
            self.sighting.take().filter(|sighting| self.draw(time).is_none() || is_drawn(sighting));
        *self = Self { began: time, draw: sighting.or(self.draw), ..Self::default() };
    }
}

pub struct Activity {
    thread: u32,
    pub mode: Mode,
    state: State,
    settled: u64,
    /// CPU time since the last sample.
    silence: u64,
    /// Ticks at which it ran, each with the `silence` then. The next sample tells where it was.
    unexplained: Vec<(Tick, u64)>,
    sleep: Absence,
    call: Absence,
    /// Those that no look has answered for yet.
    kernel_ticks: u32,
    /// CPU time while measuring, and while that was paused.
    pub measured_nanos: u64,
    pub paused_nanos: u64,
    pub preempted_nanos: u64,
    /// Its kernel time goes to page faults, which happen on the lines that give its samples.
    pub is_faulting: bool,
    /// Time that needed a draw, since this was last taken.
    pub unseen_nanos: u64,
}

impl Activity {
    pub fn new(thread: u32, state: State, mode: Mode, time: u64) -> Self {
        let [sleep, call] = [time; 2].map(|began| Absence { began, ..Absence::default() });
        Self {
            thread,
            mode,
            state,
            settled: time,
            silence: 0,
            unexplained: Vec::new(),
            sleep,
            call,
            kernel_ticks: 0,
            measured_nanos: 0,
            paused_nanos: 0,
            preempted_nanos: 0,
            is_faulting: false,
            unseen_nanos: 0,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn has_slept_since(&self, time: u64) -> bool {
        self.state == State::Blocked && self.sleep.began <= time
    }

    /// The look itself often takes the CPU from a thread in a system call, so that may be runnable.
    pub fn wants_look(&self, now: u64, period: u64) -> bool {
        let unsettled =
            if self.state == State::Running { now.saturating_sub(self.settled) } else { 0 };
        self.mode.is_measuring
            && match self.state {
                State::Blocked => !self.sleep.has_been_looked_at,
                State::Running | State::Runnable => {
                    !self.call.has_been_looked_at
                        && self.silence + unsettled > SILENT_PERIODS * period
                }
                State::Ended => false,
            }
    }

    /// Much of its time goes to system calls that are too brief to catch one by one.
    pub fn wants_draw(&self) -> bool {
        self.kernel_ticks
            >= if self.call.draw.is_some() { TICKS_PER_DRAW } else { TICKS_BEFORE_DRAW }
            && matches!(self.state, State::Running | State::Runnable)
    }

    /// `None` if the look did not find it in a system call.
    pub fn note_draw(&mut self, sighting: Option<Sighting>) {
        self.kernel_ticks = if sighting.is_some() {
            0
        } else {
            self.kernel_ticks.min(TICKS_PER_DRAW + TICKS_BEFORE_DRAW) - 1
        };
        self.call.draw = sighting.or(self.call.draw);
    }

    pub fn note_look(&mut self, sighting: Option<Sighting>) {
        let absence = if self.state == State::Blocked { &mut self.sleep } else { &mut self.call };
        (absence.has_been_looked_at, absence.sighting) = (true, sighting);
    }

    pub fn enter(&mut self, state: State, time: u64, tally: &mut Tally) {
        if state == self.state {
            return;
        }
        self.sleep.note_movement(time);
        self.settle(time, tally);
        match state {
            State::Blocked => {
                self.explain_kernel_time(time, tally);
                self.call.restart(time);
            }
            State::Ended => self.explain_silence(u64::MAX, time, tally),
            State::Running | State::Runnable => {}
        }
        if self.state == State::Blocked && self.mode.is_measuring {
            tally.note_wake_up(self.thread);
        }
        self.sleep.restart(time);
        self.state = state;
    }

    /// Returns the ticks that the clock's sample at `time` explains.
    pub fn sample(&mut self, time: u64, tally: &mut Tally) -> Vec<Tick> {
        self.call.note_movement(time);
        self.settle(time, tally);
        self.explain_kernel_time(time, tally);
        self.call.restart(time);
        self.silence = 0;
        self.unexplained.drain(..).map(|(tick, _)| tick).collect()
    }

    /// Accounts for the time up to `time`, in the present state and mode.
    pub fn settle(&mut self, time: u64, tally: &mut Tally) {
        let (since, time) = (self.settled, time.max(self.settled));
        let (nanos, phase) = (time - since, self.mode.phase);
        self.settled = time;
        let (marker, stack) = match self.state {
            State::Ended => return,

            State::Running => {
                let (timeline, silence) = (&tally.timeline, self.silence);
                let (ticks, stride) = (timeline.ticks(since..time), timeline.stride());
                self.unexplained.extend(ticks.step_by(stride as usize).map(|first| {
                    (
                        Tick {
                            first,
                            count: stride as u32,
                            phase: self.mode.is_measuring.then_some(phase),
                        },
                        silence + first * timeline.period - since,
                    )
                }));
                *if self.mode.is_measuring {
                    &mut self.measured_nanos
                } else {
                    &mut self.paused_nanos
                } += nanos;
                return self.silence += nanos;
            }
            State::Runnable => {
                self.preempted_nanos += nanos;
                let in_call = self.is_in_long_call(tally).then(|| self.call.stack(time));
                (Marker::Runnable, in_call.unwrap_or(tally.latest_node(self.thread)))
            }
            State::Blocked => {
                self.unseen_nanos += if self.sleep.has_been_looked_at { 0 } else { nanos };
                (Marker::Blocked, self.sleep.stack(time))
            }
        };
        if self.mode.is_measuring && nanos > 0 {
            tally.add_wait(self.thread, (stack, marker), since..time, phase);
        }
    }

    /// For a flush. What has just begun waits for its look.
    pub fn catch_up(&mut self, now: u64, tally: &mut Tally) {
        let is_known = |absence: &Absence| {
            absence.has_been_looked_at || now.saturating_sub(absence.began) > DRAW_LIFE / 2
        };
        if self.state != State::Blocked || is_known(&self.sleep) {
            self.settle(now, tally);
        }
        if is_known(&self.call) {
            self.explain_kernel_time(now, tally);
        }
    }

    fn is_in_long_call(&self, tally: &Tally) -> bool {
        self.silence > SILENT_PERIODS * tally.period && !self.is_faulting
    }

    /// Where it probably went into the kernel.
    fn kernel_stack(&self, time: u64, tally: &Tally) -> Option<NodeId> {
        let before = tally.latest_node(self.thread).filter(|_| !self.is_in_long_call(tally));
        self.call.stack(time).filter(|_| !self.is_faulting).or(before)
    }

    /// Ticks that are more than a period before the next sample were spent in the kernel.
    fn explain_kernel_time(&mut self, time: u64, tally: &mut Tally) {
        let period = tally.period;
        // The timer is never quite on time.
        self.explain_silence(self.silence.saturating_sub(period + period / 8), time, tally);
    }

    fn explain_silence(&mut self, until: u64, time: u64, tally: &mut Tally) {
        let count = self.unexplained.partition_point(|(_, silence)| *silence < until);
        if count == 0 {
            return;
        }
        let has_stack = self.call.stack(time).is_some();
        let node =
            self.kernel_stack(time, tally).unwrap_or_else(|| tally.under(None, Marker::Kernel));
        for (tick, _) in self.unexplained.drain(..count) {
            let Some(phase) = tick.phase else { continue };
            tally
                .timeline
                .mark(self.thread, Stretch { ticks: tick.range(), node, phase, in_kernel: true });
            if !has_stack && !self.is_faulting {
                self.unseen_nanos += tally.period;
            }
            self.kernel_ticks += u32::from(!self.call.has_been_looked_at);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::Batch;

    const PERIOD: u64 = 1000;
    const ON: Mode = Mode { is_measuring: true, phase: 1 };

    fn started(state: State) -> (Activity, Tally, [NodeId; 2]) {
        let mut tally = Tally::new(PERIOD, 0);
        let stacks = [Marker::Hidden, Marker::Unsampled].map(|root| tally.under(None, root));
        (Activity::new(0, state, ON, 0), tally, stacks)
    }

    fn seen(node: NodeId, time: u64, interval: u64) -> Option<Sighting> {
        Some(Sighting { node, time, is_confirmed: false, interval })
    }

    fn blocked_under(tally: &mut Tally, stacks: [Option<NodeId>; 2]) -> [u64; 2] {
        let mut batch = Batch::default();
        tally.fill(&mut batch);
        stacks.map(|stack| {
            let node = tally.under(stack, Marker::Blocked);
            batch.times[0].off_cpu.iter().filter(|wait| wait.0 == node).map(|wait| wait.1).sum()
        })
    }

    #[test]
    fn a_look_that_ends_after_the_thread_woke_is_void() {
        for (look_ends, expected) in [(400, [500, 0]), (600, [0, 500])] {
            let (mut activity, mut tally, [stack, _]) = started(State::Blocked);
            activity.note_look(seen(stack, look_ends, 100));
            activity.enter(State::Running, 500, &mut tally);
            assert_eq!(blocked_under(&mut tally, [Some(stack), None]), expected);
        }
    }

    #[test]
    fn sleeps_that_are_mostly_too_brief_to_see_keep_their_shares() {
        const INTERVAL: u64 = 10_007;
        let (mut activity, mut tally, stacks) = started(State::Running);
        let (mut time, mut next_look) = (0, 0);
        for round in 0..20_000 {
            let plan = [(0, 8000)].into_iter().chain([(1, 500); 16]);
            for (stack, length) in plan {
                time += 100 + round % 7;
                activity.enter(State::Blocked, time, &mut tally);
                while next_look < time {
                    next_look +=
                        INTERVAL * 3 / 4 + FxBuildHasher.hash_one(next_look) % (INTERVAL / 2);
                }
                time += length;
                if next_look < time {
                    activity.note_look(seen(stacks[stack], next_look, INTERVAL));
                }
                activity.enter(State::Running, time, &mut tally);
            }
        }
        let [long, brief] = blocked_under(&mut tally, stacks.map(Some)).map(|nanos| nanos as f64);
        assert!((long / (long + brief) - 0.5).abs() < 0.03, "{long} to {brief}");
    }

    #[test]
    fn a_sample_explains_one_period_of_running_and_the_rest_was_the_kernels() {
        let (mut activity, mut tally, _) = started(State::Running);
        let firsts = |ticks: Vec<Tick>| ticks.iter().map(|tick| tick.first).collect::<Vec<_>>();
        assert_eq!(firsts(activity.sample(900, &mut tally)), [0]);
        activity.enter(State::Blocked, 1500, &mut tally);
        activity.enter(State::Running, 7800, &mut tally);
        assert_eq!(firsts(activity.sample(8200, &mut tally)), [1, 8]);
        assert_eq!(firsts(activity.sample(12_200, &mut tally)), [12]);
        let mut batch = Batch::default();
        tally.fill(&mut batch);
        let shape = batch.tracks[0].stretches().map(|stretch| (stretch.ticks, stretch.in_kernel));
        assert_eq!(shape.collect::<Vec<_>>(), [(2..8, false), (9..12, true)]);
    }

    #[test]
    fn a_pause_shorter_than_a_period_gives_no_sample_more_than_its_tick() {
        let (mut activity, mut tally, _) = started(State::Running);
        for period in 0..100 {
            for (after, is_measuring) in [(100 + 7 * period, false), (850, true)] {
                activity.settle(period * PERIOD + after, &mut tally);
                activity.mode.is_measuring = is_measuring;
            }
            assert_eq!(activity.sample((period + 1) * PERIOD - 10, &mut tally).len(), 1);
        }
    }
}
