//! Turning the kernel's records into threads, address spaces and counted stacks.

use hpcrun_sampler::{Body, Cause, Mapping, Record, Sample, TargetId};
use hpcrun_unwinder::{Break, Ending, Frame, Indexer, Process, Seams, ThreadState, Unwinder, Walk};
use rustc_hash::FxHashMap;

use super::activity::State;
use super::backlog::{Backlog, Postponed};
use super::clock::Clock;
use super::gate::Gate;
use super::images::{Images, Mapped};
use super::losses::Losses;
use super::maps::for_each_mapping;
use super::pcontrol::{MappedCode, Pcontrol};
use super::privileged::Privileged;
use super::ranks::Slot;
use super::tally::{Taken, Tally};
use super::tasks::{Lineage, Tasks};
use crate::store::RankKey;

/// As the kernel names them: cut to 15 bytes, and up to the first dot.
const LAUNCHERS: [&str; 10] = [
    "mpiexec",
    "mpirun",
    "orterun",
    "prterun",
    "srun",
    "aprun",
    "jsrun",
    "ibrun",
    "mpirun_rsh",
    "mpiexec_mpt",
];

pub struct Observer {
    pub tasks: Tasks,
    pub targets: FxHashMap<TargetId, (Slot, RankKey)>,
    pub unwinder: Unwinder,
    pub images: Images,
    pub seams: Seams<Taken>,
    pub tally: Tally,
    pub gate: Gate,
    pub losses: Losses,
    pub backlog: Backlog,
    pub inner_launcher: Option<&'static str>,
    /// These are news for the recorder, which takes them.
    pub has_mapped_file: bool,
    pub has_switched_mode: bool,
    pub privileged: Privileged,
    pub pcontrol: Pcontrol,
    frames: Vec<Frame>,
}

impl Observer {
    pub fn new(tally: Tally, gate: Gate) -> Self {
        Self {
            tasks: Tasks::default(),
            targets: FxHashMap::default(),
            unwinder: Unwinder::new(Indexer::spawn()),
            images: Images::default(),
            seams: Seams::default(),
            tally,
            gate,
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
        let Record { time: own_time, cpu, pid, tid, target, body } = record;
        let time = clock.to_unix(own_time);
        let period = self.tally.period;
        match body {
            Body::Lost(records) => {
                self.losses.note_gap((cpu, time), records, period);
                return self.tasks.distrust_all();
            }
            Body::Throttle => return self.losses.throttle(cpu, time),
            Body::Unthrottle => return self.losses.unthrottle((cpu, time), period),
            Body::Sample(Sample { cause: Cause::Clock(_), .. }) => {
                self.losses.note_arrival(cpu, time)
            }
            // A small record can fit into a ring that has just had no room for a sample.
            _ => self.losses.note_arrival(cpu, time.saturating_sub(period)),
        }
        let Some(target) = target else { return };
        self.pass_edges(time);
        // A thread that calls `exec` takes over the id of its process's main thread.
        let takes_over = matches!(body, Body::Exec(_)) && self.tasks.has_ended(tid);
        let is_leaving = matches!(body, Body::Exit | Body::SwitchOut { .. });
        if matches!(body, Body::Exit | Body::SwitchOut { is_preempted: false }) {
            self.seams.moved_on(tid);
        }
        if takes_over || !is_leaving && !self.tasks.threads.contains_key(&tid) {
            self.start((pid, tid), target, None, (State::Running, time));
        }
        let thread = self.tasks.threads.get_mut(&tid);
        // Attaching can follow a thread twice.
        let Some(thread) = thread.filter(|thread| thread.record.target == target.0) else { return };
        thread.has_changed = true;
        // A thread that is followed in mid-run has no record of getting the CPU.
        if matches!(body, Body::SwitchIn) || !is_leaving && !thread.time.is_running() {
            thread.time.switch_in(cpu, own_time);
        }
        let state = match body {
            _ if thread.activity.state() == State::Ended => State::Ended,
            Body::Exit => State::Ended,
            Body::SwitchOut { is_preempted: true } => State::Runnable,
            Body::SwitchOut { is_preempted: false } => State::Blocked,
            _ => State::Running,
        };
        thread.activity.enter(state, time, &mut self.tally);
        match body {
            Body::Sample(sample) => self.sample((pid, tid), &sample, time, clock),
            Body::Map(mapping) => {
                self.tasks.processes.entry(pid).and_modify(|process| {
                    process.pruning.before_mapping(&mut process.space, (pid, time), clock)
                });
                self.map(pid, &mapping, time);
            }
            Body::Fork { pid: new, tid: child } => {
                self.start((new, child), target, Some((pid, tid)), (State::Runnable, time));
            }
            Body::Exec(name) => {
                thread.record.name = String::from_utf8_lossy(name).into();
                let stem = thread.record.name.split('.').next();
                let launcher = LAUNCHERS.into_iter().find(|&launcher| Some(launcher) == stem);
                self.inner_launcher = self.inner_launcher.or(launcher);
                self.tasks.processes.entry(pid).and_modify(|process| process.exec());
            }
            Body::Rename { tid, name } => {
                self.tasks.threads.entry(tid).and_modify(|named| {
                    (named.record.name, named.has_changed) =
                        (String::from_utf8_lossy(name).into(), true);
                });
            }
            Body::Exit => {
                self.tasks.end(tid, own_time);
                if pid == tid {
                    self.privileged.check_exit(pid);
                }
            }
            Body::SwitchOut { .. } => thread.time.switch_out(own_time),
            Body::SwitchIn | Body::Lost(_) | Body::Throttle | Body::Unthrottle => {}
        }
    }

    /// A thread that is found asleep was there before it was followed.
    pub fn start(
        &mut self,
        (pid, tid): (i32, i32),
        target: TargetId,
        parent: Option<(i32, i32)>,
        first: (State, u64),
    ) {
        if let Some(&(slot, ref rank)) = self.targets.get(&target) {
            let (mode, is_attached) = (self.gate.mode(slot), first.0 == State::Blocked);
            self.tasks.start(
                pid,
                tid,
                Lineage { target, slot, rank, parent, is_attached, mode, first },
            );
        }
    }

    pub fn pass_edges(&mut self, time: u64) {
        while let Some(edge) = self.gate.pass_edge(time) {
            self.switch_modes(edge);
        }
    }

    /// Gives each thread the mode that the gate now has for it.
    pub fn switch_modes(&mut self, time: u64) {
        for thread in self.tasks.threads.values_mut() {
            let mode = self.gate.mode(thread.slot);
            if mode != thread.activity.mode {
                thread.activity.settle(time, &mut self.tally);
                (thread.activity.mode, thread.has_changed) = (mode, true);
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
        let is_mpi = name.starts_with(b"libmpi");
        process.record.loads_mpi |= is_mpi;
        if is_mpi && !process.mpi_images.contains(&image) {
            process.mpi_images.push(image);
        }
        if let Some(elf) = self.unwinder.elf(image) {
            self.has_mapped_file = true;
            let code = MappedCode { image, addresses, bias, is_mpi, time };
            self.pcontrol.mapped(&mut process.watch, code, elf);
        }
    }

    /// Reads the mappings from `/proc`, if any may have been missed.
    pub fn catch_up_on_maps(&mut self, pid: i32, clock: &Clock) {
        if self.tasks.processes.get_mut(&pid).is_some_and(|process| process.take_need_for_maps()) {
            let now = clock.unix_now();
            for_each_mapping(pid, |mapping| self.map(pid, &mapping, now));
        }
    }

    fn hear_pcontrol(&mut self, (pid, slot): (i32, Slot), sample: &Sample, time: u64) {
        // After `exec`, other code can be at the breakpoint's address.
        let found = self.tasks.processes.get(&pid).zip(sample.registers.as_ref());
        if let Some((_, registers)) = found.filter(|(p, r)| p.watch.entries.contains(&r.pc)) {
            self.gate.hear(slot, registers.first_argument() as i32);
            self.switch_modes(time);
        }
    }

    fn sample(&mut self, (pid, tid): (i32, i32), sample: &Sample, time: u64, clock: &Clock) {
        let Some(thread) = self.tasks.threads.get_mut(&tid) else { return };
        let (slot, mode, cause) = (thread.slot, thread.activity.mode, sample.cause);
        let ticks = match cause {
            Cause::Breakpoint => return self.hear_pcontrol((pid, slot), sample, time),
            Cause::Clock(nanos) => {
                self.unwinder.earn(nanos);
                thread.activity.sample(time, &mut self.tally)
            }
            Cause::Overflow { .. } => Vec::new(),
        };
        if !mode.is_measuring {
            return self.seams.moved_on(tid);
        }
        thread.stack_pointer = sample.registers.map_or(0, |registers| registers.stack_pointer());
        let kernel = sample.kernel_addresses().collect();
        let taken =
            Taken { thread: thread.record.id, cause, time, phase: mode.phase, ticks, kernel };
        self.catch_up_on_maps(pid, clock);
        self.tasks.open_memory(pid);
        let found = self.tasks.processes.get(&pid).zip(sample.registers.as_ref());
        // During `exec`, the user registers are still those of the program before.
        let Some((process, registers)) = found.filter(|(process, registers)| {
            taken.kernel.is_empty() || process.space.holds(registers.pc)
        }) else {
            return self.tally.add_stackless(&taken);
        };
        let state =
            ThreadState { pc: registers.pc, general: &registers.general, stack: sample.stack };
        self.seams.moved_on(tid);
        match self.unwinder.walk(process.for_walk(), state, &mut self.frames) {
            Walk::Postponed(obstacle) if self.backlog.has_room(sample.stack) => {
                self.backlog.push(Postponed {
                    taken,
                    ids: (pid, tid),
                    registers: *registers,
                    stack: sample.stack.to_vec(),
                    space: process.space.clone(),
                    innermost: self.frames.first().copied(),
                    obstacle,
                });
            }
            walk => self.count((pid, tid), taken, walk),
        }
    }

    /// Counts a sample whose walk has just filled `frames`.
    fn count(&mut self, (pid, tid): (i32, i32), taken: Taken, walk: Walk) {
        self.frames.iter().for_each(|frame| self.images.mark_sampled(frame.image));
        match walk {
            Walk::Ended(ending) => self.tally.add(&taken, &self.frames, ending),
            Walk::Cut(seam) => self.seams.defer(pid, tid, seam, &self.frames, taken),
            Walk::Postponed(_) => {
                self.tally.add(&taken, &self.frames, Ending::Broken(Break::NoTime))
            }
        }
    }

    /// Walks the postponed samples that can now get further, until the unwinder's deadline. Those that
    /// were taken before `oldest` may wait no longer, and keep only their innermost frame.
    pub fn work_off_backlog(&mut self, oldest: u64) {
        for _ in 0..self.backlog.len() {
            let Some(mut sample) = self.backlog.pop() else { break };
            let Postponed { ids: (pid, tid), registers, ref stack, ref space, .. } = sample;
            let walk = if self.unwinder.is_past(sample.obstacle) && !self.unwinder.is_late() {
                let memory = self.tasks.processes.get(&pid).and_then(|own| own.for_walk().memory);
                let state = ThreadState { pc: registers.pc, general: &registers.general, stack };
                self.unwinder.walk(Process { space, memory }, state, &mut self.frames)
            } else {
                self.frames.splice(.., sample.innermost);
                Walk::Postponed(sample.obstacle)
            };
            match walk {
                Walk::Postponed(obstacle) if sample.taken.time >= oldest => {
                    sample.obstacle = obstacle;
                    self.backlog.push(sample);
                }
                walk => {
                    self.count((pid, tid), sample.taken, walk);
                    self.seams.moved_on(tid);
                }
            }
        }
    }
}
