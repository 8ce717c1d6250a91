//! The off-CPU sampler. It takes the stacks of threads that give no CPU samples: those that are
//! asleep, and those that are in a long system call.
//!
//! It works in rounds. For a sleeping thread, `/proc` gives the stack pointer and program counter
//! from which to walk. For a thread that runs in the kernel, the unwinder searches the live stack
//! for the system call, unless page faults keep it there: then the next of those is sampled. Rounds
//! are frequent while much time goes unsampled, and keep within a CPU budget. All times are in nanoseconds.

use std::io::ErrorKind;
use std::time::Duration;

use hpcrun_sampler::TargetId;
use hpcrun_unwinder::{Ending, PythonReader, PythonStack, StackFrame, Trust, Unwinder};
use rustc_hash::FxHashMap;

use super::sleep_file;
use crate::collect::aggregator::Aggregator;
use crate::collect::clock::Clock;
use crate::collect::duty::Duty;
use crate::collect::images::Images;
use crate::collect::naming::{Namer, Walked};
use crate::collect::ranks::Slot;
use crate::collect::tasks::{CallSample, FaultCounts, SleepSample, State, Tasks, Thread, cpu_time};
use crate::link::{BlockedThread, locate_blocked_thread};
use crate::model::NodeId;
use crate::store::ThreadRecord;

const USUAL_INTERVAL: u64 = 50_000_000;
/// The interval between rounds at the start, and while much time goes unsampled. It lasts for
/// `BUSY_DURATION`.
const BUSY_INTERVAL: u64 = 5_000_000;
const BUSY_DURATION: u64 = 500_000_000;
/// Rounds take at most one part in this many of one CPU.
const BUDGET_DIVISOR: u64 = 100;
/// This much CPU time is allowed beyond that budget, since the first rounds have to load unwind
/// information.
const BUDGET_ALLOWANCE: u64 = 200_000_000;
/// Long enough for a thread that polls to look once and fall asleep again.
const NAP: Duration = Duration::from_micros(20);
/// Once the sampling rate has been eased, rounds are this many times as rare.
const EASED_SLOWDOWN: u64 = 4;

/// Without a sample, a search starts so many bytes down the stack.
const FIRST_DEPTH: u64 = 12 << 10;

/// The parts of the collector's state that a round uses.
pub struct Context<'a> {
    pub tasks: &'a mut Tasks,
    pub unwinder: &'a Unwinder,
    pub images: &'a mut Images,
    pub aggregator: &'a mut Aggregator,
    pub namer: &'a mut Namer,
    pub clock: &'a Clock,
}

pub struct OffCpuSampler {
    last_round: u64,
    interval: u64,
    pub next_round: u64,
    busy_until: u64,
    duty: Duty,
    /// The process and thread ids to ask each wrapper about. Under Yama, only a rank's wrapper may
    /// see where its threads sleep.
    pub locate_requests: FxHashMap<Slot, Vec<(i32, i32)>>,
    /// The threads whose next page fault is to be sampled, each with its target and its CPU.
    pub fault_requests: Vec<(TargetId, i32, u32)>,
    frames: Vec<StackFrame>,
    python: PythonReader,
}

/// Where the thread sleeps. One that naps briefly has often woken by now, and waits for the very CPU
/// that the collector has. If the caller `insists`, it gets that CPU and one more chance to fall asleep.
fn locate(pid: i32, tid: i32, insists: bool) -> std::io::Result<Option<BlockedThread>> {
    match locate_blocked_thread(pid, tid)? {
        None if insists => {
            std::thread::sleep(NAP);
            locate_blocked_thread(pid, tid)
        }
        found => Ok(found),
    }
}

impl OffCpuSampler {
    pub fn new() -> Self {
        Self {
            last_round: 0,
            interval: 0,
            next_round: 0,
            busy_until: 0,
            duty: Duty::new(BUDGET_DIVISOR, BUDGET_ALLOWANCE),
            locate_requests: FxHashMap::default(),
            fault_requests: Vec::new(),
            frames: Vec::new(),
            python: PythonReader::default(),
        }
    }

    /// Runs a round, unless it is before `next_round`.
    pub fn sample_if_due(&mut self, context: &mut Context) {
        let (now, period) = (context.clock.unix_now(), context.aggregator.period);
        if now < self.next_round {
            return;
        }
        if self.last_round == 0 {
            self.busy_until = now + BUSY_DURATION;
        }
        self.interval = now.saturating_sub(self.last_round).min(BUSY_DURATION);
        self.last_round = now;
        let mut wanted = Vec::new();
        for (&tid, thread) in &mut context.tasks.threads {
            thread.activity.end_round(now, context.aggregator);
            if std::mem::take(&mut thread.activity.estimated_nanos) > self.interval / 20 {
                self.busy_until = now + BUSY_DURATION;
            }
            let is_unseen =
                thread.activity.state() == State::Blocked || !context.aggregator.has_no_gaps;
            if is_unseen
                && (thread.activity.needs_off_cpu_sample(now, period)
                    || thread.activity.needs_proxy())
            {
                wanted.push((thread.record.pid, tid));
            }
        }
        let before = cpu_time::of_this_thread();
        // The deadline can cut a round short, so each starts at another thread. The threads that
        // are left out wait for the next round.
        let first = now as usize % wanted.len().max(1);
        wanted.rotate_left(first);
        for (pid, tid) in wanted {
            if !context.unwinder.is_late() {
                self.sample_thread(pid, tid, context);
            }
        }
        let spent = cpu_time::of_this_thread().saturating_sub(before);
        let slowdown = if period > context.aggregator.timeline.period { EASED_SLOWDOWN } else { 1 };
        self.duty.charge(now, slowdown * spent);
        let pause = slowdown * if now < self.busy_until { BUSY_INTERVAL } else { USUAL_INTERVAL };
        // The pause varies, so that rounds do not lock onto a periodic program.
        let pause = pause / 2 + now % pause / 2;
        self.next_round = self.duty.due().max(now + pause);
    }

    fn sample_thread(&mut self, pid: i32, tid: i32, context: &mut Context) {
        context.tasks.note_sampled(pid);
        let (Some(thread), Some(process)) =
            (context.tasks.threads.get_mut(&tid), context.tasks.processes.get(&pid))
        else {
            return;
        };
        if thread.activity.state() == State::Blocked {
            return match locate(pid, tid, self.insists_on(thread)) {
                Ok(Some(sleeper)) => self.sample_sleeper(sleeper, context),
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    self.locate_requests.entry(thread.slot).or_default().push((pid, tid));
                }
                _ => {}
            };
        }
        // A faulting thread is in no system call: what lies below its stack pointer is left from an
        // earlier call.
        let (is_faulting, round) = (self.is_faulting(thread), self.last_round);
        let since = round.saturating_sub(self.interval);
        thread.activity.note_fault_count(is_faulting, since..round, context.aggregator);
        let is_long =
            thread.activity.needs_off_cpu_sample(self.last_round, context.aggregator.period);
        let is_found = !thread.activity.is_faulting
            && context.unwinder.walk_in_system_call(
                process.for_walk(),
                thread.stack_pointer,
                &process.mpi_images,
                &mut self.frames,
            );
        // The thread may be between two calls, and only one that holds still has the line of the last.
        let [python, again] =
            [(); 2].map(|()| self.read_python(pid, tid, context).filter(|_| is_found));
        let (is_found, ending) = (is_found && python == again, Ending::Whole(Trust::Recovered));
        let node = is_found.then(|| self.node_of(pid, ending, python, context)).flatten();
        let (time, interval) = (context.clock.unix_now(), self.interval);
        let sample = node.map(|node| CallSample { node, time, interval });
        context.tasks.threads.entry(tid).and_modify(|Thread { activity, .. }| {
            if let Some(sample) = sample.filter(|_| is_long) {
                activity.note_call_sample(sample);
            } else if activity.needs_proxy() {
                activity.note_proxy(sample);
            }
        });
    }

    /// A thread whose naps keep escaping the rounds would get the stack of some earlier sleep for all.
    fn insists_on(&self, thread: &Thread) -> bool {
        thread.activity.lacks_sleep_proxy(self.last_round.saturating_sub(2 * self.interval))
    }

    /// Whether page faults explain the thread's recent time in the kernel. If so, asks for the next.
    fn is_faulting(&mut self, thread: &mut Thread) -> bool {
        let ThreadRecord { pid, tid, target, .. } = thread.record;
        let stat = procfs::process::Process::new(pid).and_then(|p| p.task_from_tid(tid)?.stat());
        let Ok(stat) = stat else { return false };
        // A program that does nothing but system calls may never have been sampled.
        if thread.stack_pointer == 0 && tid == pid {
            thread.stack_pointer = stat.startstack.saturating_sub(FIRST_DEPTH);
        }
        let kernel_nanos = thread.activity.kernel_nanos(self.last_round);
        let counts =
            FaultCounts { faults: stat.minflt + stat.majflt, pages: stat.rss, kernel_nanos };
        let cpu = stat.processor.unwrap_or(0) as u32;
        let is_faulting = thread.faults.is_faulting(counts, cpu);
        self.fault_requests.extend(is_faulting.then_some((TargetId(target), tid, cpu)));
        is_faulting
    }

    /// Samples the threads that a wrapper found asleep, if they have slept since it was `asked`.
    pub fn handle_reply(&mut self, asked: u64, blocked: Vec<BlockedThread>, context: &mut Context) {
        for sleeper in blocked {
            let activity = context.tasks.threads.get(&sleeper.tid).map(|thread| &thread.activity);
            if activity.is_some_and(|activity| activity.has_slept_since(asked)) {
                self.sample_sleeper(sleeper, context);
            }
        }
    }

    fn sample_sleeper(&mut self, sleeper: BlockedThread, context: &mut Context) {
        let BlockedThread { pid, tid, sp, pc, .. } = sleeper;
        let (began, process) = (context.clock.unix_now(), context.tasks.processes.get(&pid));
        let file = process.and_then(|own| sleep_file::file_of(&sleeper, own.memory.as_ref()?));
        let process = process.map(|process| process.for_walk());
        // The collector may not have the process's memory or mappings yet.
        if let Some(process) = process.filter(|p| p.memory.is_some() && p.space.holds(pc)) {
            let Some(ending) = context.unwinder.walk_asleep(process, sp, pc, &mut self.frames)
            else {
                return;
            };
            let thread = context.tasks.threads.get(&tid);
            let insists = thread.is_some_and(|own| self.insists_on(own));
            let python = self.read_python(pid, tid, context);
            // Sleeps on different Python lines have the same native stack.
            let is_confirmed = locate(pid, tid, insists)
                .ok()
                .flatten()
                .is_some_and(|again| (again.sp, again.pc) == (sp, pc))
                && python == self.read_python(pid, tid, context);
            let read = began..context.clock.unix_now();
            let node = self.node_of(pid, ending, python, context);
            if let Some((thread, node)) = context.tasks.threads.get_mut(&tid).zip(node) {
                thread.activity.note_sleep_sample(SleepSample { node, read, is_confirmed });
                thread.stack_pointer =
                    if thread.stack_pointer == 0 { sp } else { thread.stack_pointer };
                if let Some(path) = file {
                    context.aggregator.note_sleep_file(thread.record.id, node, &path);
                }
            }
        }
    }

    /// The Python frames of the thread whose stack is in `frames`.
    fn read_python(&mut self, pid: i32, tid: i32, context: &Context) -> Option<PythonStack> {
        let process = context.tasks.processes.get(&pid)?;
        let stack = self.frames.first()?.sp..self.frames.last()?.sp;
        self.python.read(process.runtimes.python.as_ref()?, process.for_walk().memory?, tid, stack)
    }

    /// The call path of the stack in `frames`.
    fn node_of(
        &self,
        pid: i32,
        ending: Ending,
        python: Option<PythonStack>,
        context: &mut Context,
    ) -> Option<NodeId> {
        let Context { tasks, unwinder, namer, clock, .. } = context;
        let (runtimes, process) = tasks.processes.get_mut(&pid)?.for_naming();
        let stack =
            Walked { frames: &self.frames, ending, python: python.as_ref(), time: clock.now() };
        // Without a sample, the thread is looked at again in the next round.
        namer.prepare(runtimes, process, &stack, unwinder, clock).then_some(())?;
        let frames = namer.name(Some(runtimes), process.memory, &stack, unwinder);
        let node = context.aggregator.paths.of_stack(frames, ending)?;
        context.images.mark_sampled(&self.frames);
        Some(node)
    }
}
