//! The thread that samples one rank by ptrace. All times are in nanoseconds, on the records' clock.
//!
//! In each round it looks at all of the rank's threads, and has those that run stopped, one after another.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::sync::mpsc::Sender;
use std::time::Duration;

use hpcrun_sampler::proc::{Times, children_of, numbers_in, threads_of};
use hpcrun_sampler::{Cause, Place, Probe, Sample, Stopped, UserRegisters, Waker};
use hpcrun_unwinder::LiveMemory;
use rustc_hash::{FxHashMap, FxHashSet};

use super::stretches::{Ending, stretches};
use super::survey::{Births, Stat, ThreadFiles};
use super::weights::Weights;
use crate::collect::clock::Clock;
use crate::collect::duty::Duty;
use crate::collect::sources::cpu::{AtSample, StackProbe};
use crate::collect::tasks::{State, cpu_time};
use crate::link::{Link, StopRequest};

/// A sample copies so many bytes of stack, and the probe reads what lies beyond.
const STACK_WINDOW: usize = 16 << 10;
/// The next thread is asked for if one has not stopped within this time. It may be waiting for a CPU.
const STOPPING_TIME: Duration = Duration::from_millis(1);
/// Looking at a rank's threads takes at most this long in each period, and half of all time. With hundreds of
/// threads, rounds are then rarer.
const SURVEY_NANOS: u64 = 500_000;

/// What the tracer has found, in the order of each thread's own time.
pub struct Event {
    pub time: u64,
    pub pid: i32,
    pub tid: i32,
    pub news: News,
}

pub enum News {
    /// With the process and the thread that made it, if the thread is new.
    Start(Option<(i32, i32)>, State),
    Exec(Vec<u8>),
    Rename(Vec<u8>),
    /// A line of `/proc/PID/maps`.
    Map(Vec<u8>),
    Enter(State),
    Sample {
        cause: Cause,
        registers: Box<UserRegisters>,
        stack: Vec<u8>,
        is_in_kernel: bool,
        read: Option<AtSample>,
    },
}

struct Thread {
    pid: i32,
    files: ThreadFiles,
    name: Vec<u8>,
    state: State,
    /// Its times, and when they were read.
    times: (Times, u64),
    weights: Weights,
    is_asked: bool,
}

struct Process {
    program: [u64; 3],
    /// It is still a copy of the wrapper.
    is_held: bool,
    memory: Option<File>,
    status: Option<File>,
    /// The kilobytes of its code, and the lines of its mappings, when those were last read.
    code_size: [Option<u64>; 2],
    mappings: FxHashSet<Vec<u8>>,
    /// A library can be replaced by one of the same size, so the mappings are also read as often as this allows.
    rereading: Duty,
}

pub struct Tracer {
    link: Link,
    events: Sender<Event>,
    probe: StackProbe,
    waker: Waker,
    clock: Clock,
    threads: FxHashMap<i32, Thread>,
    processes: FxHashMap<i32, Process>,
    births: Births,
}

impl Process {
    fn new(pid: i32, program: [u64; 3]) -> Self {
        let (status, rereading) =
            (File::open(format!("/proc/{pid}/status")).ok(), Duty::new(1000, 1_000_000));
        Self {
            program,
            is_held: false,
            memory: None,
            status,
            code_size: [None; 2],
            mappings: FxHashSet::default(),
            rereading,
        }
    }

    /// The lines of its executable mappings that are new.
    fn new_mappings(&mut self, pid: i32, now: u64) -> Vec<Vec<u8>> {
        let size = self
            .status
            .as_ref()
            .and_then(|file| numbers_in(file, ["VmExe:", "VmLib:"]).ok())
            .unwrap_or_default();
        if std::mem::replace(&mut self.code_size, size) == size && now < self.rereading.due() {
            return Vec::new();
        }
        let (before, maps) =
            (cpu_time::of_this_thread(), fs::read(format!("/proc/{pid}/maps")).unwrap_or_default());
        let is_code = |line: &&[u8]| {
            line.split(|&byte| byte == b' ').nth(1).is_some_and(|own| own.contains(&b'x'))
        };
        let lines: Vec<_> =
            maps.split(|&byte| byte == b'\n').filter(is_code).map(Vec::from).collect();
        let new = lines.iter().filter(|&line| !self.mappings.contains(line)).cloned().collect();
        self.mappings = lines.into_iter().collect();
        self.rereading.charge(now, cpu_time::of_this_thread().saturating_sub(before));
        new
    }
}

impl Tracer {
    /// A process that is not `is_attached` is held before its `exec`. `None` if it is gone.
    pub fn new(
        (pid, is_attached): (i32, bool),
        link: Link,
        events: Sender<Event>,
        (probe, waker): (StackProbe, Waker),
        clock: Clock,
    ) -> Option<Self> {
        let (threads, processes) = Default::default();
        let mut tracer =
            Self { link, events, probe, waker, clock, threads, processes, births: Births::new() };
        for tid in threads_of(pid) {
            tracer.add(pid, tid, None, if is_attached { State::Blocked } else { State::Runnable });
        }
        tracer.processes.get_mut(&pid)?.is_held = !is_attached;
        Some(tracer)
    }

    fn tell(&self, time: u64, (pid, tid): (i32, i32), news: News) {
        self.events.send(Event { time, pid, tid, news }).ok();
    }

    /// Only a thread that has a `creator` is new enough for all of its time to count.
    fn add(&mut self, pid: i32, tid: i32, creator: Option<(i32, i32)>, state: State) -> Option<()> {
        let (files, now) = (ThreadFiles::open(pid, tid)?, self.clock.now());
        let (Stat { name, program, in_kernel, .. }, present) = (files.stat()?, files.times()?);
        let times = match creator {
            Some(_) => (Times::default(), now.saturating_sub(present.ran + present.waited)),
            None => (present, now),
        };
        self.tell(times.1, (pid, tid), News::Start(creator, state));
        if let Some(parent) =
            creator.filter(|_| pid == tid).and_then(|own| self.processes.get(&own.0))
            && parent.program != program
        {
            self.tell(times.1, (pid, tid), News::Exec(name.clone()));
        }
        self.tell(times.1, (pid, tid), News::Rename(name.clone()));
        self.processes.entry(pid).or_insert_with(|| Process::new(pid, program));
        let weights = Weights::new(times.0.ran, if creator.is_some() { 0 } else { in_kernel });
        self.threads
            .insert(tid, Thread { pid, files, name, state, times, weights, is_asked: false });
        Some(())
    }

    /// Looks for the threads and processes that those which have `run` have made, and so on.
    fn add_births(&mut self, mut run: Vec<(i32, i32)>) {
        let mut listed = FxHashSet::default();
        while let Some(creator @ (pid, tid)) = run.pop() {
            let siblings = listed
                .insert(pid)
                .then(|| threads_of(pid))
                .into_iter()
                .flatten()
                .map(|own| (pid, own));
            for (pid, tid) in
                siblings.chain(children_of(pid, tid).into_iter().map(|own| (own, own)))
            {
                if !self.threads.contains_key(&tid)
                    && self.add(pid, tid, Some(creator), State::Runnable).is_some()
                {
                    run.push((pid, tid));
                }
            }
        }
    }

    /// Tells what the thread has done up to `now`, when it has these `times`.
    fn account(&mut self, tid: i32, times: Times, now: u64, ending: Ending) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let (before, since) = std::mem::replace(&mut thread.times, (times, now));
        for (start, state) in stretches(before, times, now.saturating_sub(since), ending) {
            if std::mem::replace(&mut thread.state, state) != state {
                self.events
                    .send(Event {
                        time: since + start,
                        pid: thread.pid,
                        tid,
                        news: News::Enter(state),
                    })
                    .ok();
            }
        }
    }

    /// Notes a change of the thread's name or program. Returns whether it is to be sampled, or `None` if it has ended.
    fn update(&mut self, tid: i32, times: Times) -> Option<bool> {
        let thread = self.threads.get_mut(&tid)?;
        let (Stat { name, state, program, in_kernel, .. }, pid, time) =
            (thread.files.stat()?, thread.pid, thread.times.1);
        thread.weights.note_counts(times, in_kernel);
        let is_renamed = std::mem::replace(&mut thread.name, name.clone()) != name;
        let process = self.processes.get_mut(&pid)?;
        // In the middle of `exec` and of an exit, there are no addresses.
        let is_new_program = process.program != program && !program.contains(&0);
        if is_new_program {
            *process = Process::new(pid, program);
        }
        let is_wanted = state == b'R' && !process.is_held && !program.contains(&0);
        match (is_new_program, is_renamed) {
            (true, _) => self.tell(time, (pid, tid), News::Exec(name)),
            (_, true) => self.tell(time, (pid, tid), News::Rename(name)),
            _ => {}
        }
        Some(is_wanted)
    }

    fn tell_mappings(&mut self, pid: i32, tid: i32, now: u64) {
        let Some(process) = self.processes.get_mut(&pid).filter(|own| !own.is_held) else { return };
        let mappings = process.new_mappings(pid, now);
        let has_mapped = !mappings.is_empty();
        mappings.into_iter().for_each(|line| self.tell(now, (pid, tid), News::Map(line)));
        has_mapped.then(|| self.waker.wake());
    }

    /// Returns the threads that are running.
    fn survey(&mut self) -> Vec<i32> {
        let (mut running, mut run) = (Vec::new(), Vec::new());
        for tid in
            Vec::from_iter(self.threads.iter().filter(|own| !own.1.is_asked).map(|own| *own.0))
        {
            let (thread, now) = (&self.threads[&tid], self.clock.now());
            let (pid, times) = (thread.pid, thread.files.times());
            let has_slept = thread.state == State::Blocked && times == Some(thread.times.0);
            run.extend((!has_slept).then_some((pid, tid)));
            let is_wanted =
                times.and_then(|own| if has_slept { Some(false) } else { self.update(tid, own) });
            match times.zip(is_wanted) {
                Some((_, true)) => running.push(tid),
                Some((times, false)) => {
                    self.account(tid, times, now, Ending::Asleep);
                    // Its stack is walked while it sleeps.
                    (!has_slept).then(|| self.tell_mappings(pid, tid, now));
                }
                None => {
                    times.inspect(|&times| self.account(tid, times, now, Ending::Running));
                    self.threads.remove(&tid);
                    self.tell(now, (pid, tid), News::Enter(State::Ended));
                    // A thread that calls `exec` takes the place of its process's first, which then seems to be new.
                    self.births = Births::new();
                }
            }
        }
        if self.births.may_have_happened() {
            self.add_births(run);
        }
        let living: FxHashSet<_> = self.threads.values().map(|thread| thread.pid).collect();
        self.processes.retain(|pid, _| living.contains(pid));
        running
    }

    /// Reads a thread that has stopped, and lets it run on.
    fn take(
        &mut self,
        Stopped { tid, registers, place }: Stopped,
        memory: Option<File>,
    ) -> io::Result<()> {
        let (now, Some(thread)) = (self.clock.now(), self.threads.get_mut(&tid)) else {
            return self.link.send(&StopRequest::Resume { tid });
        };
        let (pid, times) = (thread.pid, thread.files.times().unwrap_or(thread.times.0));
        thread.is_asked = false;
        let Some((registers, process)) = registers.zip(self.processes.get_mut(&pid)) else {
            self.account(tid, times, now, Ending::Asleep);
            return self.link.send(&StopRequest::Resume { tid });
        };
        process.memory = memory.or(process.memory.take());
        let mut stack = vec![0; STACK_WINDOW];
        let copied = process
            .memory
            .as_ref()
            .map_or(0, |own| LiveMemory::read(own, registers.stack_pointer(), &mut stack));
        stack.truncate(copied);
        // Without a stack, it has called `exec` since it was looked at, and its time waits for the next sample.
        process.memory.take_if(|_| copied == 0);
        let cause = match (copied > 0).then(|| thread.weights.take(times, place)) {
            Some(Some(nanos)) => Some(Cause::Clock(nanos)),
            Some(None) if place == Place::Yield => Some(Cause::Yield),
            _ => None,
        };
        let is_in_kernel = place != Place::User;
        let ending = if thread.files.has_slept() { Ending::Running } else { Ending::NeverSlept };
        let sample = cause.map(|cause| Sample::of_stopped(cause, registers, &stack, is_in_kernel));
        let read = sample.and_then(|own| self.probe.read(pid, tid, &own, &self.waker));
        self.link.send(&StopRequest::Resume { tid })?;
        self.account(tid, times, now, ending);
        if let Some(cause) = cause {
            self.tell_mappings(pid, tid, now);
            self.tell(
                now,
                (pid, tid),
                News::Sample { cause, registers: registers.into(), stack, is_in_kernel, read },
            );
        }
        Ok(())
    }

    /// Takes the next answer, if one comes in time. Returns its thread.
    fn receive(&mut self, wait: Duration) -> io::Result<Option<i32>> {
        match self.link.receive::<Stopped>(wait) {
            Ok((stopped, memory)) => {
                self.take(stopped, memory.map(File::from)).map(|()| Some(stopped.tid))
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn stop_each(&mut self, running: Vec<i32>) -> io::Result<()> {
        for tid in running {
            let Some(thread) = self.threads.get_mut(&tid) else { continue };
            let wants_memory =
                self.processes.get(&thread.pid).is_some_and(|own| own.memory.is_none());
            thread.is_asked = true;
            self.link.send(&StopRequest::Stop { pid: thread.pid, tid, wants_memory })?;
            while self.receive(STOPPING_TIME)?.is_some_and(|answered| answered != tid) {}
        }
        Ok(())
    }

    fn sample(&mut self, period: u64) -> io::Result<()> {
        let (mut duty, mut due) =
            (Duty::new((period / SURVEY_NANOS).max(2), 20 * SURVEY_NANOS), self.clock.now());
        loop {
            // The pause varies, so that the rounds do not lock onto a periodic program.
            let pause = period / 2 + xxhash_rust::xxh3::xxh3_64(&due.to_le_bytes()) % period;
            due = (due + pause).max(duty.due()).max(self.clock.now().saturating_sub(period));
            while let Some(left @ 1..) = due.checked_sub(self.clock.now()) {
                match left {
                    // A wait on the link is in whole milliseconds.
                    ..1_000_000 => std::thread::sleep(Duration::from_nanos(left)),
                    _ => _ = self.receive(Duration::from_nanos(left))?,
                }
            }
            while self.receive(Duration::ZERO)?.is_some() {}
            let before = cpu_time::of_this_thread();
            let running = self.survey();
            duty.charge(due, cpu_time::of_this_thread().saturating_sub(before));
            self.stop_each(running)?;
        }
    }

    /// Samples about once in each `period`, until the wrapper closes the link.
    pub fn run(mut self, period: u64) {
        hpcrun_sampler::wake_promptly();
        self.sample(period).ok();
        self.threads.values_mut().for_each(|thread| thread.is_asked = false);
        self.survey();
    }
}
