//! One ring per CPU, and the events of every followed thread feeding them.
//!
//! A followed thread gets a `cpu-clock` event for each CPU that it may run on, since the kernel cannot
//! map an inherited event that spans CPUs. Its later threads and children inherit that *group* of
//! events. A thread that moves to other CPUs can be given another group. All events of one CPU write
//! to the same ring, and the id in each record tells whose it is.
//!
//! A long run is *eased* to a lower rate. The kernel does not pass a new period on to events that
//! were already inherited, so each clock has a slower twin, disabled from the start, and easing
//! switches from one to the other.

mod breakpoints;
mod calls;
mod changes;
mod faults;
mod polling;
mod touches;

use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use self::breakpoints::ThreadRing;
pub use self::breakpoints::Watch;
pub use self::calls::{BREAKPOINTS, CallEvents, breakpoint_cost};
use self::changes::Change;
use self::polling::{Drained, Polling};
pub use self::touches::FINE_TOUCH_PERIOD;
use self::touches::TouchEvents;
use crate::counters::PlannedEvent;
use crate::event::{ANY_CPU, Clock, Event, Interval};
use crate::order::read_in_order;
use crate::periods::period_of;
use crate::record::{Origin, Source};
use crate::ring::Ring;
use crate::rings::Rings;
use crate::totals::read_across_cpus;
use crate::{
    Body, Cause, CounterPlan, Error, GroupId, Machine, Reading, Record, RingPlan, Start, TargetId,
    ThreadCounts,
};

/// Software events come in bursts, so their samples copy only this much stack, to spare the ring.
const BURST_WINDOW: u32 = 4 << 10;

/// Easing makes the period this many times as long.
pub const EASING: u64 = 16;

#[derive(Debug)]
pub(crate) struct OpenEvent {
    pub origin: Origin,
    /// The index of the CPU whose ring takes its stacks, if it samples any.
    pub ring: Option<usize>,
    pub event: Arc<Event>,
    /// Whether a reader has been asked to read the thread at each of its samples.
    pub is_read: bool,
}

impl OpenEvent {
    fn new(origin: Origin, ring: Option<usize>, event: Event) -> Self {
        Self { origin, ring, event: event.into(), is_read: false }
    }
}

#[derive(Debug)]
struct Target {
    /// The ids of its counters' events.
    counters: Vec<u64>,
    is_counting: bool,
}

/// Samples any number of threads on this host.
#[derive(Debug)]
pub struct Sampler {
    pub(crate) machine: Machine,
    clock: Clock,
    pub(crate) rings: Rings,
    polling: Polling,
    thread_rings: Vec<ThreadRing>,
    plan: CounterPlan,
    /// By the id that the records of each carry.
    pub(crate) events: FxHashMap<u64, OpenEvent>,
    targets: Vec<Target>,
    /// For each group, the ids of its events.
    groups: Vec<Vec<u64>>,
    changes: VecDeque<Change>,
    /// By thread, the CPU and the id of the event that samples its next page fault.
    fault_events: FxHashMap<i32, (u32, u64)>,
    touch_events: FxHashMap<i32, Vec<TouchEvents>>,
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
    Event::breakpoint(0x1000, 0, ANY_CPU, true).map(drop).map_err(Error::Breakpoint)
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
        let limit = crate::descriptor_limit();
        Ok(Self {
            polling: Polling::new(machine.cpus.len(), Instant::now()),
            thread_rings: Vec::new(),
            machine,
            clock: Clock { stack_window: rings.plan.stack_window, ..clock },
            rings,
            plan: counters,
            events: FxHashMap::default(),
            targets: Vec::new(),
            groups: Vec::new(),
            changes: VecDeque::new(),
            fault_events: FxHashMap::default(),
            touch_events: FxHashMap::default(),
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

    /// Whether a higher `ulimit -l` would leave the rings as they are.
    pub fn has_largest_rings(&self) -> bool {
        self.ring_bytes() >= RingPlan::largest_ring(&self.machine)
    }

    /// Whether `ulimit -l` is too small to hold the rings, so that the job has less to lock.
    pub fn takes_from_job(&self) -> bool {
        self.rings.takes_from_job
    }

    /// The CPU time that one sample stands for, on average over the CPUs.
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

    /// Asks for the switch to the slower clocks. A thread that starts at this very moment can miss the change,
    /// until this is called again.
    pub fn ease(&mut self) {
        if std::mem::take(&mut self.may_ease) {
            self.clock.period_nanos *= EASING;
        }
        self.changes
            .extend(self.clock_pairs.iter().map(|&[fast, slow]| Change::Ease { fast, slow }));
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

    /// Samples `tid` and its future descendants on these `cpus`. If `counts` is false, the counters
    /// wait for [`Self::set_counting`].
    pub fn follow(
        &mut self,
        tid: i32,
        start: Start,
        counts: bool,
        cpus: &BTreeSet<u32>,
    ) -> Result<(TargetId, ThreadCounts), Error> {
        let target = TargetId(self.targets());
        let counter_start = if counts { start } else { Start::Later };
        let explain = |error| Error::from_open(error, tid, self.machine.paranoid);
        let events = self.open_group(target, tid, start, counter_start, cpus).map_err(explain)?;
        let own = ThreadCounts::open(&self.plan, tid, counter_start).map_err(explain)?;
        self.targets.push(Target { counters: Vec::new(), is_counting: counts });
        self.keep_group(target, events);
        Ok((target, own))
    }

    /// Samples `tid`, a thread of `target`, and its future descendants on these `cpus` too.
    pub fn extend(
        &mut self,
        target: TargetId,
        tid: i32,
        cpus: &BTreeSet<u32>,
    ) -> Result<GroupId, Error> {
        let is_counting = self.targets[target.0 as usize].is_counting;
        let counter_start = if is_counting { Start::Now } else { Start::Later };
        let events = self.open_group(target, tid, Start::Now, counter_start, cpus);
        let events = events.map_err(|error| Error::from_open(error, tid, self.machine.paranoid))?;
        Ok(self.keep_group(target, events))
    }

    /// Asks for the group's events to be closed, in all threads that have inherited them. Their
    /// records that are still in a ring then are dropped, and so are the counts of sampled counters.
    pub fn close(&mut self, group: GroupId) {
        let ids = std::mem::take(&mut self.groups[group.0 as usize]);
        self.clock_pairs.retain(|[fast, _]| ids.binary_search(fast).is_err());
        self.changes.extend(ids.into_iter().map(Change::Close));
    }

    /// For about how many more pairs of a thread and a CPU there are descriptors to spare.
    pub fn spare_places(&self) -> usize {
        self.descriptor_limit.saturating_sub(self.events.len()) / 2 / (2 + self.plan.descriptors(1))
    }

    /// The kernel numbers events in the order of their opening, so a group's ids are sorted.
    fn keep_group(&mut self, target: TargetId, events: Vec<(u64, OpenEvent)>) -> GroupId {
        let ids = |is_wanted: fn(Source) -> bool| -> Vec<u64> {
            let wanted = events.iter().filter(|(_, open)| is_wanted(open.origin.source));
            wanted.map(|(id, _)| *id).collect()
        };
        let counters = ids(|source| matches!(source, Source::Counter(..) | Source::Count(_)));
        self.targets[target.0 as usize].counters.extend(counters);
        if self.may_ease {
            self.clock_pairs.extend(ids(|source| matches!(source, Source::Clock(_))).as_chunks().0);
        }
        // A count that is not sampled spans all CPUs, and has to outlast the group.
        self.groups.push(ids(|source| !matches!(source, Source::Count(_))));
        self.events.extend(events);
        GroupId(self.groups.len() as u32 - 1)
    }

    fn open_group(
        &self,
        target: TargetId,
        tid: i32,
        start: Start,
        counter_start: Start,
        cpus: &BTreeSet<u32>,
    ) -> io::Result<Vec<(u64, OpenEvent)>> {
        let (group, mut opened) = (GroupId(self.groups.len() as u32), Vec::new());
        let mut keep = |source, event: Event, index: Option<usize>| {
            let rings =
                if source == Source::Births { &self.rings.births } else { &self.rings.samples };
            index.map(|index| event.redirect_to(rings[index].as_fd())).transpose()?;
            let origin = Origin { target, group, source };
            event.id().map(|id| opened.push((id, OpenEvent::new(origin, index, event))))
        };
        let cpus =
            || self.machine.cpus.iter().copied().enumerate().filter(|(_, cpu)| cpus.contains(cpu));
        for (index, cpu) in cpus() {
            let period_nanos = period_of(self.clock.period_nanos, index, std::process::id());
            let [fast, slow] = [period_nanos, period_nanos * EASING]
                .map(|period_nanos| Clock { period_nanos, ..self.clock });
            for (clock, start) in
                [(fast, start)].into_iter().chain(self.may_ease.then_some((slow, Start::Later)))
            {
                let event = Event::cpu_clock(clock, tid, cpu, start)?;
                keep(Source::Clock(clock.period_nanos), event, Some(index))?;
            }
            if !self.rings.births.is_empty() {
                keep(Source::Births, Event::births(tid, cpu, start)?, Some(index))?;
            }
        }
        for (number, PlannedEvent { encoding, interval }) in (0..).zip(&self.plan.events) {
            let (interval, period, window) = match *interval {
                // A count that is not sampled spans all CPUs, so a target's first group has it all.
                None if target.0 < self.targets() => continue,
                None => {
                    keep(
                        Source::Count(number),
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
                keep(Source::Counter(number, period), event, Some(index))?;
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

    /// Asks for the counters of `target` to be started or stopped, except each thread's own.
    pub fn set_counting(&mut self, target: TargetId, is_on: bool) {
        let Target { counters, is_counting } = &mut self.targets[target.0 as usize];
        if std::mem::replace(is_counting, is_on) != is_on {
            counters.iter().for_each(|&id| self.changes.push_back(Change::Switch { id, is_on }));
        }
    }

    /// How many targets there are. They are numbered from 0.
    pub fn targets(&self) -> u32 {
        self.targets.len() as u32
    }

    /// What is counted beside CPU time.
    pub fn plan(&self) -> &CounterPlan {
        &self.plan
    }

    /// Each event's number and its sum over all threads of `target`, ended ones too.
    pub fn totals(&self, target: TargetId) -> impl Iterator<Item = (u32, Reading)> {
        (0..self.plan.events.len() as u32).filter_map(move |number| {
            let all = self.targets[target.0 as usize].counters.iter();
            let own = all.filter_map(|id| self.events.get(id)).filter(
                |open| matches!(open.origin.source, Source::Counter(own, _) | Source::Count(own) if own == number),
            );
            Some((number, read_across_cpus(own.map(|open| &*open.event))?))
        })
    }

    /// Descriptors that become readable when a ring is filling up or a breakpoint is hit, and with
    /// `for_births` also when a thread starts. Some rings are left out: see [`Self::longest_pause`].
    pub fn wakers(&self, for_births: bool) -> impl Iterator<Item = BorrowedFd<'_>> {
        let samples = self.rings.samples.iter().enumerate();
        (samples.filter_map(|(index, ring)| self.polling.is_polled(index).then_some(ring)))
            .chain(self.thread_rings.iter().map(|own| &own.ring))
            .chain(self.rings.births.iter().filter(move |_| for_births))
            .map(Ring::as_fd)
    }

    /// How soon after a drain the next is due, even if none of the [`Self::wakers`] says so.
    pub fn longest_pause(&self) -> Duration {
        self.polling.pause
    }

    /// Visits the waiting records in time order, then frees their space.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        self.drain_with_bytes(|record, _| visit(record));
    }

    /// Like [`Self::drain`], but also gives the bytes of each record, for a later
    /// [`crate::replay()`].
    pub fn drain_with_bytes(&mut self, mut visit: impl FnMut(Record, &[u8])) {
        // These rings only wake the collector. The sample rings report new threads too.
        self.rings.births.iter_mut().for_each(|ring| ring.release(ring.unread_bytes()));
        let rings =
            || self.rings.samples.iter().chain(self.thread_rings.iter().map(|own| &own.ring));
        let due: Vec<_> = rings().map(Ring::unread_bytes).collect();
        let mut unread: Vec<_> = rings().map(Ring::unread).collect();
        let mut drained: Vec<_> =
            due.iter().map(|&bytes| Drained { bytes, false_alarms: 0 }).collect();
        let (mut touches, mut overflowed) = (Vec::new(), Vec::new());
        read_in_order(&mut unread, &due, &mut self.scratch, |ring, bytes| {
            let record = match ring.checked_sub(self.machine.cpus.len()) {
                None => {
                    let (mut is_read, mut event) = (false, 0);
                    let record = Record::parse(bytes, self.machine.cpus[ring], |id| {
                        event = id;
                        self.events
                            .get(&id)
                            .inspect(|open| is_read = open.is_read)
                            .map(|open| open.origin)
                    });
                    drained[ring].false_alarms += match record.as_ref().map(|record| &record.body) {
                        Some(Body::Sample(_)) => is_read.into(),
                        Some(Body::Exit) => 1,
                        _ => 0,
                    };
                    match &record {
                        Some(Record { tid, body: Body::Sample(sample), .. })
                            if matches!(sample.cause, Cause::Touch { .. }) =>
                        {
                            touches.push((*tid, event))
                        }
                        Some(Record { cpu, body: Body::Lost(_), .. }) => overflowed.push(*cpu),
                        _ => {}
                    }
                    record
                }
                Some(own) => {
                    Record::parse(bytes, ANY_CPU, |_| Some(self.thread_rings[own].watch.origin()))
                        .filter(|record| matches!(record.body, Body::Sample(_)))
                }
            };
            record.into_iter().for_each(|record| visit(record, bytes));
        });
        let consumed: Vec<_> = unread.iter().map(|ring| ring.consumed()).collect();
        let rings = self
            .rings
            .samples
            .iter_mut()
            .chain(self.thread_rings.iter_mut().map(|own| &mut own.ring));
        rings.zip(consumed).for_each(|(ring, bytes)| ring.release(bytes));
        self.note_touches(&touches, &overflowed);
        self.polling.note_drain(&drained, self.rings.plan.wake_at_bytes(), Instant::now());
    }
}
