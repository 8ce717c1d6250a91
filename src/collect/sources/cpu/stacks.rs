//! From a sample to its stack.
//!
//! Most stacks are walked and counted at once. One that goes past the sample's copy is *held* until
//! the thread's next record, which tells whether its outer frames were read in time. One that cannot
//! be walked yet waits in the backlog.

use hpcrun_sampler::Sample;
use hpcrun_unwinder::{
    Break, Ending, Obstacle, OuterFrames, Process, StackPieces, ThreadState, Walk,
};

use super::CpuSource;
use super::backlog::{Occasion, Postponed};
use crate::collect::aggregator::PendingSample;
use crate::collect::clock::Clock;

impl CpuSource {
    pub(super) fn walk(&mut self, at: Occasion, sample: &Sample, pending: PendingSample) {
        let found = self.tasks.processes.get(&at.pid).zip(sample.registers.as_ref());
        // During `exec`, the user registers are still those of the program before.
        let Some((process, registers)) = found.filter(|(process, registers)| {
            pending.kernel.is_empty() || process.space.holds(registers.pc)
        }) else {
            return self.aggregator.add_stackless(&pending);
        };
        let thread =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        if !self.outer.has_read(at.tid, at.time) {
            match self.unwinder.walk(
                process.for_walk(),
                thread,
                OuterFrames::Unread,
                &mut self.frames,
            ) {
                Walk::Ended(ending) => {
                    self.outer.demand.note(at.stream, at.cpu, false);
                    return self.count(at.pid, &pending, ending);
                }
                Walk::Truncated => self.outer.demand.note(at.stream, at.cpu, true),
                Walk::Postponed(_) if self.backlog.has_room(sample.stack.len()) => {}
                Walk::Postponed(_) => {
                    return self.count(at.pid, &pending, Ending::Broken(Break::NoTime));
                }
            }
        }
        let held = Postponed {
            pending,
            at,
            registers: *registers,
            stack: sample.stack.to_vec(),
            outer: StackPieces::default(),
            space: process.space.clone(),
            obstacle: Obstacle::Deadline,
        };
        self.held.insert(at.tid, held);
    }

    /// Walks the thread's held sample, if it has one. The thread has not run before `resumed`.
    pub(super) fn release(&mut self, tid: i32, resumed: u64, clock: &Clock) {
        if let Some(mut sample) = self.held.remove(&tid) {
            sample.outer = self.outer.take(tid, sample.at.cpu, sample.at.time, resumed, clock);
            self.walk_again(sample, 0);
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
    pub fn retry_backlog(&mut self, oldest: u64) {
        for _ in 0..self.backlog.len() {
            let Some(sample) = self.backlog.pop() else { break };
            self.walk_again(sample, oldest);
        }
    }

    fn walk_again(&mut self, mut sample: Postponed, oldest: u64) {
        let Postponed { at, registers, ref stack, ref space, .. } = sample;
        if self.unwinder.is_past(sample.obstacle) && !self.unwinder.is_late() {
            let memory =
                self.tasks.processes.get(&at.pid).and_then(|process| process.for_walk().memory);
            let thread = ThreadState { pc: registers.pc, general: &registers.general, stack };
            let earlier = self.outer.earlier.get(&at.tid);
            let outer = OuterFrames::Read { at_sample: &sample.outer, earlier };
            match self.unwinder.walk(Process { space, memory }, thread, outer, &mut self.frames) {
                Walk::Ended(ending) => {
                    self.count(at.pid, &sample.pending, ending);
                    return self.note_use(at, sample.outer);
                }
                Walk::Postponed(obstacle) => sample.obstacle = obstacle,
                Walk::Truncated => {}
            }
        }
        if sample.pending.time >= oldest && self.backlog.has_room(sample.size()) {
            self.backlog.push(sample);
        } else {
            self.frames.splice(.., self.unwinder.frame_at(space, registers.pc));
            self.count(at.pid, &sample.pending, Ending::Broken(Break::NoTime));
        }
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
    fn count(&mut self, pid: i32, pending: &PendingSample, mut ending: Ending) {
        if let Ending::Broken(reason) = &mut ending {
            let process = self.tasks.processes.get_mut(&pid).filter(|process| process.is_alive());
            match (*reason, process) {
                (Break::LiveReadForbidden, None) => *reason = Break::StackGone,
                // The code may have been mapped during a brief stay on a CPU without events.
                (Break::OutsideCode, Some(process)) => {
                    process.needs_maps |= self.tasks.groups.leave_out_cpus()
                }
                _ => {}
            }
        }
        // Neighbouring frames are mostly in the same image.
        for frames in self.frames.chunk_by(|inner, outer| inner.image == outer.image) {
            self.images.mark_sampled(frames[0].image);
        }
        self.aggregator.add(pending, &self.frames, ending);
    }
}
