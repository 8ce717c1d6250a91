//! The source of CPU samples. It handles each record from the kernel's rings: it tracks threads and
//! mappings, walks the stack of each sample, and passes the result to the aggregator.
//!
//! A walk can end in three ways. A finished stack is counted at once. A truncated one waits for its
//! outer callers to be read from the live process. One that cannot be walked yet waits in the
//! backlog.

mod backlog;
mod losses;
mod privileged;

use hpcrun_sampler::{Body, Cause, Mapping, Record, Sample, TargetId};
use hpcrun_unwinder::{
    Break, Ending, Frame, Indexer, Process, ThreadState, TruncatedStacks, Unwinder, Walk,
};
use rustc_hash::FxHashMap;

use self::backlog::{Backlog, Postponed};
use self::losses::Losses;
use self::privileged::Privileged;
use crate::classify::{self, Property};
use crate::collect::aggregator::{Aggregator, PendingSample};
use crate::collect::clock::Clock;
use crate::collect::images::{Images, Mapped};
use crate::collect::maps::for_each_mapping;
use crate::collect::pcontrol::{MappedCode, Pcontrol};
use crate::collect::ranks::Slot;
use crate::collect::tasks::{NewThread, State, Tasks};
use crate::collect::window::MeasurementWindow;
use crate::store::RankKey;

/// Also owns the tasks, images, unwinder and aggregator, which the other sources borrow.
pub struct CpuSource {
    pub tasks: Tasks,
    /// The rank that each followed thread, and all that it starts, belongs to.
    pub targets: FxHashMap<TargetId, (Slot, RankKey)>,
    pub unwinder: Unwinder,
    pub images: Images,
    /// Samples with truncated stacks, which wait for their outer callers.
    pub truncated: TruncatedStacks<PendingSample>,
    pub aggregator: Aggregator,
    pub window: MeasurementWindow,
    pub losses: Losses,
    pub backlog: Backlog,
    /// An MPI launcher that the profiled command has started itself.
    pub inner_launcher: Option<String>,
    /// The recorder reads and clears these two flags after each drain.
    pub has_mapped_file: bool,
    pub has_switched_mode: bool,
    pub privileged: Privileged,
    pub pcontrol: Pcontrol,
    frames: Vec<Frame>,
}

impl CpuSource {
    pub fn new(aggregator: Aggregator, window: MeasurementWindow) -> Self {
        Self {
            tasks: Tasks::default(),
            targets: FxHashMap::default(),
            unwinder: Unwinder::new(Indexer::spawn()),
            images: Images::default(),
            truncated: TruncatedStacks::default(),
            aggregator,
            window,
            losses: Losses::default(),
            backlog: Backlog::default(),
            inner_launcher: None,
            has_mapped_file: false,
            has_switched_mode: false,
            privileged: Privileged::default(),
            pcontrol: Pcontrol::new(Indexer::spawn()),
            frames: Vec::new(),
        }
    }

    pub fn handle(&mut self, record: Record, clock: &Clock) {
        let Record { time: monotonic_time, cpu, pid, tid, target, body } = record;
        let time = clock.to_unix(monotonic_time);
        let period = self.aggregator.period;
        match body {
            Body::Lost(records) => {
                self.losses.note_gap(cpu, time, records, period);
                return self.tasks.mark_all_stale();
            }
            Body::Throttle => return self.losses.throttle(cpu, time),
            Body::Unthrottle => return self.losses.unthrottle(cpu, time, period),
            Body::Sample(Sample { cause: Cause::Clock(_), .. }) => {
                self.losses.note_arrival(cpu, time)
            }
            // A small record can fit into a ring that has just had no room for a sample.
            _ => self.losses.note_arrival(cpu, time.saturating_sub(period)),
        }
        let Some(target) = target else { return };
        self.advance_window(time);
        // A thread that calls `exec` takes over the id of its process's main thread.
        let takes_over = matches!(body, Body::Exec(_)) && self.tasks.has_ended(tid);
        let is_leaving = matches!(body, Body::Exit | Body::SwitchOut { .. });
        if matches!(body, Body::Exit | Body::SwitchOut { is_preempted: false }) {
            self.truncated.moved_on(tid);
        }
        if takes_over || !is_leaving && !self.tasks.threads.contains_key(&tid) {
            self.start_thread(pid, tid, target, None, State::Running, time);
        }
        let thread = self.tasks.threads.get_mut(&tid);
        // Attaching can follow a thread twice.
        let Some(thread) = thread.filter(|thread| thread.record.target == target.0) else { return };
        thread.has_changed = true;
        // A thread that is followed in mid-run has no record of getting the CPU.
        if matches!(body, Body::SwitchIn) || !is_leaving && !thread.time.is_running() {
            thread.time.switch_in(cpu, monotonic_time);
        }
        let state = match body {
            _ if thread.activity.state() == State::Ended => State::Ended,
            Body::Exit => State::Ended,
            Body::SwitchOut { is_preempted: true } => State::Runnable,
            Body::SwitchOut { is_preempted: false } => State::Blocked,
            _ => State::Running,
        };
        thread.activity.enter(state, time, &mut self.aggregator);
        match body {
            Body::Sample(sample) => self.handle_sample(pid, tid, &sample, time, clock),
            Body::Map(mapping) => {
                self.tasks.processes.entry(pid).and_modify(|process| {
                    process.pruning.before_mapping(&mut process.space, pid, time, clock)
                });
                self.map(pid, &mapping, time);
            }
            Body::Fork { pid: new, tid: child } => {
                self.start_thread(new, child, target, Some((pid, tid)), State::Runnable, time);
            }
            Body::Exec(name) => {
                thread.record.name = String::from_utf8_lossy(name).into();
                if self.inner_launcher.is_none() && classify::is_launcher(&thread.record.name) {
                    self.inner_launcher = thread.record.name.split('.').next().map(Into::into);
                }
                self.tasks.processes.entry(pid).and_modify(|process| process.exec());
            }
            Body::Rename { tid, name } => {
                self.tasks.threads.entry(tid).and_modify(|named| {
                    named.record.name = String::from_utf8_lossy(name).into();
                    named.has_changed = true;
                });
            }
            Body::Exit => {
                self.tasks.end(tid, monotonic_time);
                if pid == tid {
                    self.privileged.check_exit(pid);
                }
            }
            Body::SwitchOut { .. } => thread.time.switch_out(monotonic_time),
            Body::SwitchIn | Body::Lost(_) | Body::Throttle | Body::Unthrottle => {}
        }
    }

    /// `parent` is the process and thread that made the new thread. A thread that starts out
    /// blocked existed before the collector attached to it.
    pub fn start_thread(
        &mut self,
        pid: i32,
        tid: i32,
        target: TargetId,
        parent: Option<(i32, i32)>,
        state: State,
        time: u64,
    ) {
        if let Some(&(slot, ref rank)) = self.targets.get(&target) {
            let mode = self.window.mode(slot);
            let is_attached = state == State::Blocked;
            let new = NewThread { target, slot, rank, parent, is_attached, mode, state, time };
            self.tasks.start(pid, tid, new);
        }
    }

    /// Opens or closes the measurement window, as far as that is due by `time`.
    pub fn advance_window(&mut self, time: u64) {
        while let Some(edge) = self.window.pass_edge(time) {
            self.switch_modes(edge);
        }
    }

    /// Gives each thread its rank's current mode, from `time` on.
    pub fn switch_modes(&mut self, time: u64) {
        for thread in self.tasks.threads.values_mut() {
            let mode = self.window.mode(thread.slot);
            if mode != thread.activity.mode {
                thread.activity.account_until(time, &mut self.aggregator);
                thread.activity.mode = mode;
                thread.has_changed = true;
            }
        }
        self.has_switched_mode = true;
    }

    fn map(&mut self, pid: i32, mapping: &Mapping, time: u64) {
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        let image = self.images.resolve(&mut self.unwinder, Mapped { pid, mapping, time });
        let addresses = mapping.start..mapping.start.saturating_add(mapping.length);
        let bias =
            self.unwinder.map(&mut process.space, addresses.clone(), mapping.file_offset, image);
        let name = mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is_mpi = classify::library_is(&String::from_utf8_lossy(name), Property::MpiInterface);
        process.record.loads_mpi |= is_mpi;
        if is_mpi && !process.mpi_images.contains(&image) {
            process.mpi_images.push(image);
        }
        if let Some(elf) = self.unwinder.elf(image) {
            self.has_mapped_file = true;
            let code = MappedCode { image, addresses, bias, is_mpi, time };
            self.pcontrol.note_mapping(&mut process.pcontrol, code, elf);
        }
    }

    /// Reads the mappings from `/proc`, if any may have been missed.
    pub fn catch_up_on_maps(&mut self, pid: i32, clock: &Clock) {
        if self.tasks.processes.get_mut(&pid).is_some_and(|process| process.take_need_for_maps()) {
            let now = clock.unix_now();
            for_each_mapping(pid, |mapping| self.map(pid, &mapping, now));
        }
    }

    fn handle_pcontrol(&mut self, pid: i32, slot: Slot, sample: &Sample, time: u64) {
        // After `exec`, other code can be at the breakpoint's address.
        let found = self.tasks.processes.get(&pid).zip(sample.registers.as_ref());
        if let Some((_, registers)) = found.filter(|(p, r)| p.pcontrol.entries.contains(&r.pc)) {
            self.window.set_level(slot, registers.first_argument() as i32);
            self.switch_modes(time);
        }
    }

    fn handle_sample(&mut self, pid: i32, tid: i32, sample: &Sample, time: u64, clock: &Clock) {
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        let (slot, mode, cause) = (thread.slot, thread.activity.mode, sample.cause);
        let ticks = match cause {
            Cause::Breakpoint => return self.handle_pcontrol(pid, slot, sample, time),
            Cause::Clock(nanos) => {
                self.unwinder.add_credit(nanos);
                thread.activity.note_cpu_sample(time, &mut self.aggregator)
            }
            Cause::Overflow { .. } => Vec::new(),
        };
        if !mode.is_measuring {
            return self.truncated.moved_on(tid);
        }
        thread.stack_pointer = sample.registers.map_or(0, |registers| registers.stack_pointer());
        let kernel = sample.kernel_addresses().collect();
        let (thread, phase) = (thread.record.id, mode.phase);
        let pending = PendingSample { thread, cause, time, phase, ticks, kernel };
        self.catch_up_on_maps(pid, clock);
        self.tasks.open_memory(pid);
        let found = self.tasks.processes.get(&pid).zip(sample.registers.as_ref());
        // During `exec`, the user registers are still those of the program before.
        let Some((process, registers)) = found.filter(|(process, registers)| {
            pending.kernel.is_empty() || process.space.holds(registers.pc)
        }) else {
            return self.aggregator.add_stackless(&pending);
        };
        let state =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        self.truncated.moved_on(tid);
        match self.unwinder.walk(process.for_walk(), state, &mut self.frames) {
            Walk::Postponed(obstacle) if self.backlog.has_room(sample.stack) => {
                self.backlog.push(Postponed {
                    pending,
                    pid,
                    tid,
                    registers: *registers,
                    stack: sample.stack.to_vec(),
                    space: process.space.clone(),
                    innermost: self.frames.first().copied(),
                    obstacle,
                });
            }
            walk => self.count(pid, tid, pending, walk),
        }
    }

    /// Counts a sample whose walk has just filled `frames`.
    fn count(&mut self, pid: i32, tid: i32, pending: PendingSample, walk: Walk) {
        self.frames.iter().for_each(|frame| self.images.mark_sampled(frame.image));
        match walk {
            Walk::Ended(ending) => self.aggregator.add(&pending, &self.frames, ending),
            Walk::Truncated(cut) => self.truncated.defer(pid, tid, cut, &self.frames, pending),
            Walk::Postponed(_) => {
                self.aggregator.add(&pending, &self.frames, Ending::Broken(Break::NoTime))
            }
        }
    }

    /// Walks the postponed samples that can get further, until the unwinder's deadline. Samples
    /// from before `oldest` may wait no longer, and keep only their innermost frame.
    pub fn retry_backlog(&mut self, oldest: u64) {
        for _ in 0..self.backlog.len() {
            let Some(mut sample) = self.backlog.pop() else { break };
            let Postponed { pid, tid, registers, ref stack, ref space, .. } = sample;
            let walk = if self.unwinder.is_past(sample.obstacle) && !self.unwinder.is_late() {
                let memory =
                    self.tasks.processes.get(&pid).and_then(|process| process.for_walk().memory);
                let state = ThreadState { pc: registers.pc, general: &registers.general, stack };
                self.unwinder.walk(Process { space, memory }, state, &mut self.frames)
            } else {
                self.frames.splice(.., sample.innermost);
                Walk::Postponed(sample.obstacle)
            };
            match walk {
                Walk::Postponed(obstacle) if sample.pending.time >= oldest => {
                    sample.obstacle = obstacle;
                    self.backlog.push(sample);
                }
                walk => {
                    self.count(pid, tid, sample.pending, walk);
                    self.truncated.moved_on(tid);
                }
            }
        }
    }
}
