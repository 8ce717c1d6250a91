//! From a sample to its stack.
//!
//! Most stacks are walked and counted at once. One that goes past the sample's copy, or that may have
//! Python frames, is *held* until the thread's next record, which tells whether those were read in time.
//! One that cannot be walked or named yet waits in the backlog.

use std::mem::take;

use hpcrun_sampler::{Cause, Sample};
use hpcrun_unwinder::{
    Break, Ending, Obstacle, OuterFrames, Process, PythonStack, StackPieces, ThreadState, Walk,
};

use super::CpuSource;
use super::backlog::{Occasion, Postponed};
use super::probe::AtSample;
use crate::collect::aggregator::PendingSample;
use crate::collect::clock::Clock;
use crate::collect::naming::Walked;

impl CpuSource {
    pub(super) fn walk(
        &mut self,
        at: Occasion,
        sample: &Sample,
        pending: PendingSample,
        clock: &Clock,
    ) {
        let found = self.tasks.processes.get(&at.pid).zip(sample.registers.as_ref());
        // During `exec`, the user registers are still those of the program before.
        let Some((process, registers)) = found.filter(|(process, registers)| {
            pending.kernel.is_empty() || process.space.holds(registers.pc)
        }) else {
            return self.aggregator.add_stackless(&pending);
        };
        let thread =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        if process.runtimes.python.is_some() {
            self.outer.demand.note(at.stream, at.cpu, true);
        } else if sample.cause == Cause::Call && self.outer.demand.is_wanted(at.stream, at.cpu) {
            // Whether it needs its reader shows only once its arguments are decoded.
            self.outer.demand.note(at.stream, at.cpu, self.reads_every_call);
        } else if !self.outer.has_read(at.tid, at.time) {
            let (process, has_room) =
                (process.for_walk(), self.backlog.has_room(sample.stack.len()));
            match self.unwinder.walk(process, thread, OuterFrames::Unread, &mut self.frames) {
                Walk::Ended(ending) => {
                    self.outer.demand.note(at.stream, at.cpu, false);
                    if self.are_names_ready(at, ending, clock) || !has_room {
                        return self.count(at, &pending, ending, None);
                    }
                }
                Walk::Truncated => self.outer.demand.note(at.stream, at.cpu, true),
                Walk::Postponed(_) if has_room => {}
                Walk::Postponed(_) => {
                    return self.count(at, &pending, Ending::Broken(Break::NoTime), None);
                }
            }
        }
        let held = Postponed {
            pending,
            at,
            registers: *registers,
            stack: sample.stack.to_vec(),
            read: AtSample::default(),
            space: self.tasks.processes[&at.pid].space.clone(),
            obstacle: Obstacle::Deadline,
        };
        self.held.insert(at.tid, held);
    }

    /// Walks the thread's held sample, if it has one. The thread has not run before `resumed`.
    pub(super) fn release(&mut self, tid: i32, resumed: u64, clock: &Clock) {
        if let Some(mut sample) = self.held.remove(&tid) {
            sample.read = self.outer.take(tid, sample.at.cpu, sample.at.time, resumed, clock);
            if let Some(calls) = self.calls.as_mut().filter(|_| !sample.read.facts.is_empty()) {
                let (hit, facts) =
                    ((sample.pending.thread, sample.pending.time), take(&mut sample.read.facts));
                calls.note_facts(sample.at.pid, hit, facts);
            }
            self.walk_again(sample, 0, clock);
        }
    }

    /// Walks the held samples from before `oldest`, whose threads have not run before `resumed`.
    pub fn release_all(&mut self, oldest: u64, resumed: u64, clock: &Clock) {
        let due = self.held.iter().filter(|(_, sample)| sample.pending.time < oldest);
        for tid in due.map(|(&tid, _)| tid).collect::<Vec<_>>() {
            self.release(tid, resumed, clock);
        }
    }

    /// Walks the postponed samples that can get further, until the unwinder's deadline. Samples
    /// from before `oldest` may wait no longer, and keep only their innermost frame.
    pub fn retry_backlog(&mut self, oldest: u64, clock: &Clock) {
        for _ in 0..self.backlog.len() {
            let Some(sample) = self.backlog.pop() else { break };
            self.walk_again(sample, oldest, clock);
        }
    }

    fn walk_again(&mut self, mut sample: Postponed, oldest: u64, clock: &Clock) {
        let Postponed { at, registers, ref stack, ref space, ref read, ref pending, .. } = sample;
        let may_wait = pending.time >= oldest && self.backlog.has_room(sample.size());
        let thread = ThreadState { pc: registers.pc, general: &registers.general, stack };
        if self.unwinder.is_past(sample.obstacle) && !self.unwinder.is_late() {
            let memory =
                self.tasks.processes.get(&at.pid).and_then(|process| process.for_walk().memory);
            let earlier = self.outer.earlier.get(&at.tid);
            let outer = OuterFrames::Read { at_sample: &read.pieces, earlier };
            match self.unwinder.walk(Process { space, memory }, thread, outer, &mut self.frames) {
                Walk::Ended(ending) if self.are_names_ready(at, ending, clock) || !may_wait => {
                    self.count(at, pending, ending, read.python.as_ref());
                    return self.note_use(at, sample.read.pieces);
                }
                Walk::Postponed(obstacle) => sample.obstacle = obstacle,
                Walk::Ended(_) | Walk::Truncated => {}
            }
        }
        if may_wait {
            self.backlog.push(sample);
        } else {
            self.frames.splice(.., self.unwinder.innermost_frame(space, thread));
            self.count(at, pending, Ending::Broken(Break::NoTime), read.python.as_ref());
        }
    }

    /// Whether the generated code among `frames` has all the names that it will get.
    fn are_names_ready(&mut self, at: Occasion, ending: Ending, clock: &Clock) -> bool {
        let stack = Walked { frames: &self.frames, ending, python: None, time: at.time };
        self.tasks.processes.get_mut(&at.pid).is_none_or(|process| {
            let (runtimes, process) = process.for_naming();
            self.namer.prepare(runtimes, process, &stack, &self.unwinder, clock)
        })
    }

    fn note_use(&mut self, at: Occasion, pieces: StackPieces) {
        if pieces.size() > 0 {
            self.outer.demand.note(at.stream, at.cpu, pieces.were_used());
        }
        if pieces.were_used() {
            self.outer.earlier.insert(at.tid, pieces);
        }
    }

    /// Counts a sample whose walk has just filled `frames`.
    fn count(
        &mut self,
        at: Occasion,
        pending: &PendingSample,
        mut ending: Ending,
        python: Option<&PythonStack>,
    ) {
        if let Ending::Broken(reason) = &mut ending {
            let process =
                self.tasks.processes.get_mut(&at.pid).filter(|process| process.is_alive());
            match (*reason, process) {
                (Break::LiveReadForbidden, None) => *reason = Break::StackGone,
                // The code may have been mapped during a brief stay on a CPU without events.
                (Break::OutsideCode, Some(process)) => {
                    process.needs_maps |= self.tasks.groups.leave_out_cpus()
                }
                _ => {}
            }
        }
        self.images.mark_sampled(&self.frames);
        if let (Some(calls), Cause::Clock(_)) = (&mut self.calls, pending.cause)
            && let Some(thread) = self.tasks.threads.get(&at.tid)
        {
            calls.note_stack(thread, (at.cpu, pending.time), &self.frames);
        }
        let (runtimes, process) =
            self.tasks.processes.get_mut(&at.pid).map(|own| own.for_naming()).unzip();
        let stack = Walked { frames: &self.frames, ending, python, time: at.time };
        let memory = process.and_then(|own| own.memory);
        self.aggregator.add(
            pending,
            self.namer.name(runtimes, memory, &stack, &self.unwinder),
            ending,
        );
    }
}
