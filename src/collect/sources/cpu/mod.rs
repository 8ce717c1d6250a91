//! The source of CPU samples. It handles each record from the kernel's rings: it tracks threads and
//! mappings, and has `stacks` walk each sample's stack and pass it to the aggregator.

mod backlog;
mod demand;
mod losses;
mod outer_stacks;
mod privileged;
mod probe;
mod stacks;

use std::collections::BTreeSet;

use hpcrun_sampler::{Body, Cause, Error, Mapping, Record, Sample, Stream, TargetId};
use hpcrun_unwinder::{AddressSpace, Indexer, StackFrame, Unwinder};
use rustc_hash::FxHashMap;

use self::backlog::{Backlog, Occasion, Postponed};
use self::losses::Losses;
use self::outer_stacks::OuterStacks;
use self::privileged::Privileged;
pub use self::probe::{AtSample, StackProbe};
use super::calls::CallSource;
use crate::classify::{self, Property};
use crate::collect::aggregator::{Aggregator, PendingSample};
use crate::collect::clock::Clock;
use crate::collect::images::{Images, Mapped};
use crate::collect::maps::for_each_mapping;
use crate::collect::mpi::MappedImage;
use crate::collect::naming::Namer;
use crate::collect::pcontrol::{MappedCode, Pcontrol};
use crate::collect::ranks::Slot;
use crate::collect::tasks::{NewThread, State, Tasks, Thread, name_of};
use crate::collect::window::MeasurementWindow;
use crate::store::RankKey;

/// Also owns the tasks, images, unwinder and aggregator, which the other sources borrow.
pub struct CpuSource {
    pub tasks: Tasks,
    /// The rank that each followed thread, and all that it starts, belongs to.
    pub targets: FxHashMap<TargetId, (Slot, RankKey)>,
    pub unwinder: Unwinder,
    pub images: Images,
    pub outer: OuterStacks,
    /// For each thread, a sample that waits to learn whether its outer frames were read in time.
    held: FxHashMap<i32, Postponed>,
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
    /// `None` unless messages are watched.
    pub calls: Option<CallSource>,
    pub reads_every_call: bool,
    pub namer: Namer,
    frames: Vec<StackFrame>,
}

impl CpuSource {
    pub fn new(aggregator: Aggregator, window: MeasurementWindow) -> Result<Self, Error> {
        let unwinder = Unwinder::new(Indexer::spawn());
        Ok(Self {
            tasks: Tasks::default(),
            targets: FxHashMap::default(),
            outer: OuterStacks::new(&unwinder, aggregator.period)?,
            unwinder,
            images: Images::default(),
            held: FxHashMap::default(),
            aggregator,
            window,
            losses: Losses::default(),
            backlog: Backlog::default(),
            inner_launcher: None,
            has_mapped_file: false,
            has_switched_mode: false,
            privileged: Privileged::default(),
            pcontrol: Pcontrol::new(Indexer::spawn()),
            calls: None,
            reads_every_call: false,
            namer: Namer::new(Indexer::spawn()),
            frames: Vec::new(),
        })
    }

    /// `drained_until` is when the previous drain began, on the records' clock.
    pub fn start_drain(&mut self, drained_until: u64) {
        self.images.start_drain();
        let is_held = |tid, time| self.held.get(&tid).is_some_and(|held| held.at.time == time);
        self.outer.collect(drained_until, is_held);
    }

    /// Closes the images that no process has mapped, and no waiting sample needs.
    pub fn close_unused_images(&mut self) {
        let spaces = (self.tasks.processes.values().map(|process| &process.space))
            .chain(self.backlog.spaces())
            .chain(self.held.values().map(|held| &held.space));
        self.images.close_unused(&mut self.unwinder, spaces.flat_map(AddressSpace::images));
    }

    pub fn handle(&mut self, record: Record, clock: &Clock) {
        let Record { time: monotonic_time, cpu, pid, tid, target, group, body } = record;
        let time = clock.to_unix(monotonic_time);
        // This comes first, since such a sample may have no CPU.
        if let Body::Sample(sample @ Sample { cause: Cause::Breakpoint, .. }) = &body {
            self.advance_window(time);
            return self.handle_pcontrol(pid, tid, sample, time);
        }
        let (period, before) = (self.aggregator.period, self.losses.note_record(cpu, time));
        match body {
            Body::Lost(records) => {
                self.losses.note_gap(cpu, time, records, period);
                self.calls.iter_mut().for_each(|calls| calls.note_loss(before));
                // Any thread may have run in the gap.
                self.release_all(u64::MAX, 0, clock);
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
        if takes_over || !is_leaving && !self.tasks.threads.contains_key(&tid) {
            self.start_thread(pid, tid, target, None, State::Running, time);
        }
        let Some(thread) = self.tasks.threads.get(&tid) else { return };
        // Attaching can follow a thread twice.
        let has_no_group = matches!(
            body,
            Body::Sample(Sample { cause: Cause::Fault | Cause::Touch { .. } | Cause::Call, .. })
        );
        if thread.record.target != target.0
            || !has_no_group && !self.tasks.groups.is_heard(&thread.membership, group, cpu, time)
        {
            return;
        }
        if !self.held.is_empty() && !matches!(body, Body::SwitchOut { .. }) {
            self.release(tid, monotonic_time, clock);
        }
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        thread.has_changed = true;
        // A thread that is followed in mid-run has no record of getting the CPU.
        if matches!(body, Body::SwitchIn) || !is_leaving && !thread.time.is_running() {
            thread.time.switch_in(cpu, monotonic_time);
            thread.membership.switches = thread.membership.switches.saturating_add(1);
            self.tasks.used_cpus.insert((target, cpu));
            self.calls.iter_mut().for_each(|calls| calls.note_switch_in(thread, cpu, time));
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
            Body::Sample(sample) => {
                let counter = match sample.cause {
                    Cause::Overflow { event, .. } => Some(event),
                    Cause::Touch { .. } => Some(Stream::TOUCHES),
                    Cause::Call => Some(Stream::CALLS),
                    _ => None,
                };
                let at = Occasion {
                    pid,
                    tid,
                    cpu,
                    stream: Stream { target, counter },
                    time: monotonic_time,
                };
                self.handle_sample(at, &sample, clock);
            }
            Body::Map(mapping) => {
                self.tasks.processes.entry(pid).and_modify(|process| {
                    process.pruning.before_mapping(&mut process.space, pid, time, clock)
                });
                self.map(pid, &mapping, time);
            }
            Body::Fork { pid: new, tid: child } => {
                self.start_thread(new, child, target, Some((pid, tid)), State::Runnable, time);
            }
            Body::Exec(name) => self.exec(pid, tid, name),
            Body::Rename { tid, name } => self.tasks.rename(tid, name),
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

    /// `parent` is the process and thread that made the new thread. A thread that has none, and
    /// starts out blocked, existed before the collector attached to it.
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
            let is_attached = state == State::Blocked && parent.is_none();
            let new = NewThread { target, slot, rank, parent, is_attached, mode, state, time };
            self.tasks.start(pid, tid, new);
        }
    }

    pub fn exec(&mut self, pid: i32, tid: i32, name: &[u8]) {
        self.tasks.rename(tid, name);
        let name = String::from_utf8_lossy(name);
        if self.inner_launcher.is_none() && classify::is_launcher(&name) {
            self.inner_launcher = name.split('.').next().map(Into::into);
        }
        self.tasks.exec(pid);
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

    pub fn map(&mut self, pid: i32, mapping: &Mapping, time: u64) {
        let Some(process) = self.tasks.processes.get_mut(&pid) else { return };
        let image = self.images.resolve(&mut self.unwinder, Mapped { pid, mapping, time });
        let addresses = mapping.start..mapping.start.saturating_add(mapping.length);
        let bias =
            self.unwinder.map(&mut process.space, addresses.clone(), mapping.file_offset, image);
        let name = mapping.path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        let is = |property| classify::library_is(&String::from_utf8_lossy(name), property);
        let is_mpi = is(Property::MpiInterface);
        process.record.loads_mpi |= is_mpi;
        process.is_unpublished = true;
        process.runtimes.note_mapping(mapping.path, self.unwinder.elf(image).is_some());
        if (is_mpi || is(Property::Copy)) && !process.mpi_images.contains(&image) {
            process.mpi_images.push(image);
        }
        if let Some(elf) = self.unwinder.elf(image) {
            self.has_mapped_file = true;
            if let Some(calls) = &mut self.calls {
                let (code, is_standard) = (addresses.clone(), name.starts_with(b"libmpi_abi"));
                let mapped = MappedImage { image, bias, code, is_mpi, is_standard };
                calls.search.note_mapping(pid, process.program, mapped, elf);
            }
            let code = MappedCode { image, addresses, bias, is_mpi, time };
            self.pcontrol.note_mapping(&mut process.pcontrol, code, elf);
            // Every stack has frames of the program, which is mapped first, and of libc. The readers
            // need their tables at the first sample.
            if process.space.regions() == 1 || name.starts_with(b"libc.so") {
                self.unwinder.index_ahead(image);
            }
        } else if process.space.had_file_at(&addresses) {
            let known = process.possible_copy.take().unwrap_or(addresses.clone());
            process.possible_copy =
                Some(known.start.min(addresses.start)..known.end.max(addresses.end));
            self.tasks.open_memory(pid);
            self.tasks
                .processes
                .entry(pid)
                .and_modify(|own| own.restore_moved_text(&self.unwinder));
        }
    }

    /// Looks for a Python, and for moved code, in what the processes have mapped. Returns whether that
    /// is not finished.
    pub fn examine_mappings(&mut self) -> bool {
        let mut is_searching = false;
        for process in self.tasks.processes.values_mut() {
            process.restore_moved_text(&self.unwinder);
            let found =
                self.namer.find_python(&mut process.runtimes, &process.space, &self.unwinder);
            is_searching |= found.is_none();
            if let Some(python) = process.runtimes.python.as_ref().filter(|_| found == Some(true)) {
                self.aggregator.paths.interpreters.insert(python.image.0);
                process.is_unpublished = true;
            }
        }
        is_searching
    }

    /// Reads the mappings from `/proc`, if any may have been missed.
    pub fn catch_up_on_maps(&mut self, pid: i32, clock: &Clock) {
        if self.tasks.processes.get_mut(&pid).is_some_and(|process| process.take_need_for_maps()) {
            let now = clock.unix_now();
            for_each_mapping(pid, |mapping| self.map(pid, &mapping, now));
        }
    }

    /// Reads from `/proc` what these threads may have done on a CPU without events.
    pub fn catch_up_on_threads(&mut self, tids: &[i32], clock: &Clock) {
        let mut pids = BTreeSet::new();
        for tid in tids {
            let Some(Thread { record, has_changed, .. }) = self.tasks.threads.get_mut(tid) else {
                continue;
            };
            pids.insert(record.pid);
            if let Some(name) = name_of(record.pid, record.tid) {
                (record.name, *has_changed) = (name, true);
            }
        }
        for pid in pids {
            self.tasks.processes.entry(pid).and_modify(|process| process.note_unseen_time());
            self.catch_up_on_maps(pid, clock);
        }
    }

    fn handle_pcontrol(&mut self, pid: i32, tid: i32, sample: &Sample, time: u64) {
        // After `exec`, other code can be at the breakpoint's address.
        if let Some(thread) = self.tasks.threads.get(&tid)
            && let Some(process) = self.tasks.processes.get_mut(&pid)
            && let Some(registers) = sample.registers
            && process.pcontrol.entries.contains(&registers.pc)
            && let Some(level) = registers.argument(0, sample.stack)
        {
            process.pcontrol.note_call(time);
            self.window.set_level(thread.slot, level as i32);
            self.switch_modes(time);
        }
    }

    fn handle_sample(&mut self, at: Occasion, sample: &Sample, clock: &Clock) {
        let Some(thread) = self.tasks.threads.get_mut(&at.tid) else { return };
        let (mode, cause, time) = (thread.activity.mode, sample.cause, clock.to_unix(at.time));
        let ticks = match cause {
            Cause::Clock(nanos) => {
                self.unwinder.add_credit(nanos);
                thread.activity.note_cpu_sample(time, nanos, &mut self.aggregator)
            }
            Cause::Yield => {
                thread.activity.note_yield();
                Vec::new()
            }
            Cause::Fault => {
                thread.faults.note_sample(thread.activity.kernel_nanos(time));
                thread.activity.note_fault(time, &mut self.aggregator);
                Vec::new()
            }
            // A fault on the stack's own new page has no stack to copy.
            Cause::Touch { .. } if sample.stack.is_empty() => return,
            Cause::Call
                if !self.calls.as_mut().is_some_and(|own| own.note_hit(thread, time, sample)) =>
            {
                return;
            }
            Cause::Touch { .. } | Cause::Overflow { .. } | Cause::Breakpoint | Cause::Call => {
                Vec::new()
            }
        };
        // Memory that is touched during a pause is still held after it.
        if !mode.is_measuring && !matches!(cause, Cause::Touch { .. }) {
            return self.outer.demand.note(at.stream, at.cpu, false);
        }
        thread.stack_pointer = sample.registers.map_or(0, |registers| registers.stack_pointer());
        let kernel: Vec<_> = sample.kernel_addresses().collect();
        if kernel.is_empty() {
            thread.membership.outside_fork = time;
        }
        let (thread, phase) = (thread.record.id, mode.phase);
        self.catch_up_on_maps(at.pid, clock);
        self.tasks.note_sampled(at.pid);
        self.walk(
            at,
            sample,
            PendingSample { pid: at.pid, thread, cause, time, phase, ticks, kernel },
            clock,
        );
    }
}
