//! One ring per CPU, and the events of every followed thread feeding them.
//!
//! A followed thread gets one `cpu-clock` event for each CPU, since the kernel cannot map an
//! inherited event that spans CPUs. Its later threads and children inherit those. All events of one
//! CPU write to the same ring, and the id in each record tells whose it is.
//!
//! A long run is *eased* to a lower rate. The kernel does not pass a new period on to events that
//! were already inherited, so each clock has a slower twin, disabled from the start, and easing
//! switches from one to the other.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::resource::{Resource, getrlimit};
use rustc_hash::FxHashMap;

use crate::counters::PlannedEvent;
use crate::event::{ANY_CPU, Clock, Event, Interval};
use crate::order::read_in_order;
use crate::record::{Source, TargetId};
use crate::ring::Ring;
use crate::rings::Rings;
use crate::totals::read_across_cpus;
use crate::{CounterPlan, Error, Machine, Reading, Record, Start, ThreadCounts};

/// Software events come in bursts, so their samples copy only this much stack, to spare the ring.
const BURST_WINDOW: u32 = 4 << 10;

/// Easing makes the period this many times as long.
pub const EASING: u64 = 16;

#[derive(Debug)]
struct OpenEvent {
    target: TargetId,
    source: Source,
    event: Event,
}

/// Samples any number of threads on this host.
#[derive(Debug)]
pub struct Sampler {
    machine: Machine,
    clock: Clock,
    rings: Rings,
    plan: CounterPlan,
    /// By the id that the records of each carry.
    events: FxHashMap<u64, OpenEvent>,
    /// For each target, the ids of its counters' events.
    counters: Vec<Vec<u64>>,
    descriptor_limit: usize,
    /// The ids of each clock and its slower twin.
    clock_pairs: Vec<[u64; 2]>,
    may_ease: bool,
    /// Holds a record that spans the end of its ring.
    scratch: Vec<u8>,
}

/// Checks that this user may sample at all, without locking any memory.
pub fn probe(machine: &Machine) -> Result<(), Error> {
    best_clock(machine, 1_000_000).map(drop)
}

/// Checks that a function's calls can be seen from outside.
pub fn probe_breakpoints() -> Result<(), Error> {
    // Nothing is mapped there, so it never fires.
    Event::breakpoint(0x1000, 0, ANY_CPU).map(drop).map_err(Error::Breakpoint)
}

/// Finds by trial what this kernel and this user's privileges allow.
fn best_clock(machine: &Machine, period_nanos: u64) -> Result<Clock, Error> {
    let cpu = *machine.cpus.first().ok_or(Error::Unsupported)?;
    let try_open = |clock| Event::cpu_clock(clock, 0, cpu, Start::AtExec).map(drop);
    let least = Clock { period_nanos, stack_window: 8, kernel: false, build_ids: false };
    try_open(least).map_err(|error| Error::from_open(error, 0, machine.paranoid))?;
    Ok(Clock {
        kernel: try_open(Clock { kernel: true, ..least }).is_ok(),
        build_ids: try_open(Clock { build_ids: true, ..least }).is_ok(),
        ..least
    })
}

impl Sampler {
    /// Maps the largest rings that the user's limits afford.
    pub fn new(machine: Machine, frequency: u32, counters: CounterPlan) -> Result<Self, Error> {
        let clock = best_clock(&machine, 1_000_000_000 / u64::from(frequency.max(1)))?;
        let rate = frequency + counters.sample_rate();
        let rings = Rings::map(&machine, rate, counters.is_sampled())?;
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        Ok(Self {
            machine,
            clock: Clock { stack_window: rings.plan.stack_window, ..clock },
            rings,
            plan: counters,
            events: FxHashMap::default(),
            counters: Vec::new(),
            descriptor_limit: limit as usize,
            clock_pairs: Vec::new(),
            may_ease: true,
            scratch: Vec::new(),
        })
    }

    /// The facts about this host that the rings were sized from.
    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    /// The bytes in each CPU's ring.
    pub fn ring_bytes(&self) -> u64 {
        self.rings.plan.ring_bytes
    }

    /// Whether `ulimit -l` is too small to hold the rings, so that the job has less to lock.
    pub fn takes_from_job(&self) -> bool {
        self.rings.takes_from_job
    }

    /// The CPU time that one sample stands for.
    pub fn period_nanos(&self) -> u64 {
        self.clock.period_nanos
    }

    /// Whether every followed thread has a slower clock, which has not taken over yet.
    pub fn may_ease(&self) -> bool {
        self.may_ease
    }

    /// Gives up easing, so that threads which are followed from now on need no slower clock.
    pub fn forgo_easing(&mut self) {
        self.may_ease = false;
    }

    /// Switches to the slower clocks. A thread that starts at this very moment can miss the change,
    /// until this is called again.
    pub fn ease(&mut self) {
        if std::mem::take(&mut self.may_ease) {
            self.clock.period_nanos *= EASING;
        }
        for [fast, slow] in &self.clock_pairs {
            self.events[slow].event.switch(true);
            self.events[fast].event.switch(false);
        }
    }

    /// The most stack that a sample carries.
    pub fn stack_window(&self) -> u32 {
        self.clock.stack_window
    }

    /// Whether time in the kernel is sampled too.
    pub fn samples_kernel(&self) -> bool {
        self.clock.kernel
    }

    /// The CPUs that have a ring.
    pub fn cpus(&self) -> &[u32] {
        &self.machine.cpus
    }

    /// Samples `tid` and its future descendants on the CPUs that `on_cpu` accepts. If `counts` is
    /// false, the counters wait for [`Self::set_counting`].
    pub fn follow(
        &mut self,
        tid: i32,
        start: Start,
        counts: bool,
        on_cpu: impl Fn(u32) -> bool,
    ) -> Result<(TargetId, ThreadCounts), Error> {
        let target = TargetId(self.targets());
        let counter_start = if counts { start } else { Start::Later };
        let explain = |error| Error::from_open(error, tid, self.machine.paranoid);
        let events = self.open_all(tid, start, counter_start, on_cpu).map_err(explain)?;
        let own = ThreadCounts::open(&self.plan, tid, counter_start).map_err(explain)?;
        let counters = events.iter().filter(|(_, source, _)| matches!(source, Source::Counter(..)));
        self.counters.push(counters.map(|(id, ..)| *id).collect());
        let clocks =
            events.iter().filter(|event| self.may_ease && matches!(event.1, Source::Clock(_)));
        self.clock_pairs.extend(clocks.map(|event| event.0).collect::<Vec<_>>().as_chunks().0);
        self.events.extend(
            events.into_iter().map(|(id, source, event)| (id, OpenEvent { target, source, event })),
        );
        Ok((target, own))
    }

    fn open_all(
        &self,
        tid: i32,
        start: Start,
        counter_start: Start,
        on_cpu: impl Fn(u32) -> bool,
    ) -> io::Result<Vec<(u64, Source, Event)>> {
        let mut opened = Vec::new();
        let mut keep = |source, event: Event, ring: Option<&Ring>| {
            ring.map(|ring| event.redirect_to(ring.as_fd())).transpose()?;
            event.id().map(|id| opened.push((id, source, event)))
        };
        let cpus = || self.machine.cpus.iter().copied().enumerate().filter(|&(_, cpu)| on_cpu(cpu));
        for (index, cpu) in cpus() {
            let slow = Clock { period_nanos: self.clock.period_nanos * EASING, ..self.clock };
            for (clock, start) in [(self.clock, start)]
                .into_iter()
                .chain(self.may_ease.then_some((slow, Start::Later)))
            {
                let event = Event::cpu_clock(clock, tid, cpu, start)?;
                keep(Source::Clock(clock.period_nanos), event, self.rings.samples.get(index))?;
            }
            if let Some(ring) = self.rings.births.get(index) {
                keep(Source::Births, Event::births(tid, cpu, start)?, Some(ring))?;
            }
        }
        for (number, PlannedEvent { encoding, interval }) in (0..).zip(&self.plan.events) {
            let (interval, period, window) = match *interval {
                None => {
                    keep(
                        Source::Counter(number, None),
                        Event::with_descendants(encoding, tid, counter_start)?,
                        None,
                    )?;
                    continue;
                }
                Some(interval @ Interval::Period(period)) => {
                    (interval, Some(period), BURST_WINDOW.min(self.clock.stack_window))
                }
                Some(interval) => (interval, None, self.clock.stack_window),
            };
            for (index, cpu) in cpus().filter(|&(_, cpu)| encoding.runs_on(cpu)) {
                let event = Event::overflow(encoding, interval, window, tid, cpu, counter_start)?;
                keep(Source::Counter(number, period), event, self.rings.samples.get(index))?;
            }
        }
        Ok(opened)
    }

    /// Opens the counters of a thread that a target has started. `None` if the thread is gone, or
    /// if the `counted` threads already hold half of the spare descriptors.
    pub fn count_thread(&self, tid: i32, start: Start, counted: usize) -> Option<ThreadCounts> {
        let spare = self.descriptor_limit.saturating_sub(self.events.len());
        (counted * self.plan.events.len() < spare / 2)
            .then(|| ThreadCounts::open(&self.plan, tid, start).ok())?
    }

    fn counters_of(&self, target: TargetId) -> impl Iterator<Item = &OpenEvent> {
        self.counters[target.0 as usize].iter().map(|id| &self.events[id])
    }

    /// Starts or stops the counters of `target`, except each thread's own.
    pub fn set_counting(&self, target: TargetId, is_on: bool) {
        self.counters_of(target).for_each(|open| open.event.switch(is_on));
    }

    /// Reports whenever `tid`, a thread of `target`, or one that it makes later reaches `address`.
    pub fn watch(&mut self, target: TargetId, tid: i32, address: u64) -> Result<(), Error> {
        let set = self.machine.cpus.iter().zip(&self.rings.samples).try_for_each(|(&cpu, ring)| {
            let event = Event::breakpoint(address, tid, cpu)?;
            event.redirect_to(ring.as_fd())?;
            self.events
                .insert(event.id()?, OpenEvent { target, source: Source::Breakpoint, event });
            io::Result::Ok(())
        });
        set.or_else(|error| {
            if error.raw_os_error() == Some(libc::ESRCH) {
                Ok(())
            } else {
                Err(Error::Breakpoint(error))
            }
        })
    }

    /// How many targets there are. They are numbered from 0.
    pub fn targets(&self) -> u32 {
        self.counters.len() as u32
    }

    /// What is counted beside CPU time.
    pub fn plan(&self) -> &CounterPlan {
        &self.plan
    }

    /// Each event's number and its sum over all threads of `target`, ended ones too.
    pub fn totals(&self, target: TargetId) -> impl Iterator<Item = (u32, Reading)> {
        (0..self.plan.events.len() as u32).filter_map(move |number| {
            let own = self
                .counters_of(target)
                .filter(|open| matches!(open.source, Source::Counter(own, _) if own == number));
            Some((number, read_across_cpus(own.map(|open| &open.event))?))
        })
    }

    /// Descriptors that become readable when a ring is filling up, and with `for_births` also when
    /// a thread starts.
    pub fn wakers(&self, for_births: bool) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings
            .samples
            .iter()
            .chain(self.rings.births.iter().filter(move |_| for_births))
            .map(Ring::as_fd)
    }

    /// Visits the waiting records in time order, then frees their space.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        self.drain_with_bytes(|record, _| visit(record));
    }

    /// Like [`Self::drain`], but also gives the bytes of each record, for a later
    /// [`crate::replay()`].
    pub fn drain_with_bytes(&mut self, mut visit: impl FnMut(Record, &[u8])) {
        // These rings only wake the reader. The sample rings report new threads too.
        self.rings.births.iter_mut().for_each(|ring| ring.release(ring.unread_bytes()));
        let due: Vec<_> = self.rings.samples.iter().map(Ring::unread_bytes).collect();
        let mut unread: Vec<_> = self.rings.samples.iter().map(Ring::unread).collect();
        read_in_order(&mut unread, &due, &mut self.scratch, |ring, bytes| {
            let source_of = |id| self.events.get(&id).map(|open| (open.target, open.source));
            if let Some(record) = Record::parse(bytes, self.machine.cpus[ring], source_of) {
                visit(record, bytes);
            }
        });
        let consumed: Vec<_> = unread.iter().map(|ring| ring.consumed()).collect();
        self.rings.samples.iter_mut().zip(consumed).for_each(|(ring, bytes)| ring.release(bytes));
    }
}
