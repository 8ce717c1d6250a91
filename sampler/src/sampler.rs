//! One ring per CPU, and the events of every followed thread feeding them.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::FxHashMap;

use crate::event::{ANY_CPU, Clock, Event, Pace};
use crate::order::read_in_order;
use crate::record::Source;
use crate::ring::Ring;
use crate::totals::Totals;
use crate::{CounterPlan, Ended, Error, Machine, Reading, Record, RingPlan, Start};

/// Software events come in bursts, so their samples take less of a ring.
const BURST_WINDOW: u32 = 4 << 10;

/// One followed thread, with all the threads and processes that descend from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId(pub u32);

/// Samples any number of threads on this host.
#[derive(Debug)]
pub struct Sampler {
    machine: Machine,
    clock: Clock,
    rings: Vec<Ring>,
    plan: CounterPlan,
    events: FxHashMap<u64, (TargetId, Source, Event)>,
    totals: Totals,
    targets_made: u32,
    scratch: Vec<u8>,
}

/// Checks that this user may sample at all, without locking any memory.
pub fn probe(machine: &Machine) -> Result<(), Error> {
    best_clock(machine, 1_000_000).map(drop)
}

/// Checks that a function's calls can be seen from outside.
pub fn probe_breakpoints() -> Result<(), Error> {
    // Nothing is mapped there, so it never fires.
    Event::breakpoint(0x1000, (0, ANY_CPU)).map(drop).map_err(Error::Breakpoint)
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

/// Returns `None` when rings of this size exceed what may still be locked.
fn map_rings(machine: &Machine, plan: RingPlan) -> Result<Option<Vec<Ring>>, Error> {
    let mut rings = Vec::new();
    for &cpu in &machine.cpus {
        let owner = Event::ring_owner(cpu, plan.wake_at_bytes())
            .map_err(|error| Error::from_open(error, 0, machine.paranoid))?;
        match Ring::map(owner, machine.page_size as usize, plan.ring_bytes as usize) {
            Ok(ring) => rings.push(ring),
            Err(nix::Error::EPERM | nix::Error::ENOMEM) => return Ok(None),
            Err(errno) => return Err(Error::System { what: "map a ring", source: errno.into() }),
        }
    }
    Ok(Some(rings))
}

impl Sampler {
    /// Maps the largest rings that the user's limits afford.
    pub fn new(machine: Machine, frequency: u32, counters: CounterPlan) -> Result<Self, Error> {
        let clock = best_clock(&machine, 1_000_000_000 / u64::from(frequency.max(1)))?;
        for plan in RingPlan::candidates(&machine, frequency + counters.sample_rate()) {
            if let Some(rings) = map_rings(&machine, plan)? {
                return Ok(Self {
                    machine,
                    clock: Clock { stack_window: plan.stack_window, ..clock },
                    rings,
                    plan: counters,
                    events: FxHashMap::default(),
                    totals: Totals::default(),
                    targets_made: 0,
                    scratch: Vec::new(),
                });
            }
        }
        Err(Error::LockedMemory)
    }

    /// The CPU time that one sample stands for.
    pub fn period_nanos(&self) -> u64 {
        self.clock.period_nanos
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

    /// Samples `tid` and its future descendants on the CPUs that `on_cpu` accepts. Unless it
    /// `counts`, the totals wait for [`Self::set_counting`].
    pub fn follow(
        &mut self,
        tid: i32,
        (start, counts): (Start, bool),
        on_cpu: impl Fn(u32) -> bool,
    ) -> Result<TargetId, Error> {
        let target = TargetId(self.targets_made);
        let explain = |error| Error::from_open(error, tid, self.machine.paranoid);
        let mut events = Vec::new();
        for (&cpu, ring) in
            self.machine.cpus.iter().zip(&self.rings).filter(|(cpu, _)| on_cpu(**cpu))
        {
            for (source, event) in self.open_on(tid, cpu, start).map_err(explain)? {
                let id = event.redirect_to(ring.as_fd()).and_then(|()| event.id());
                events.push((id.map_err(explain)?, (target, source, event)));
            }
        }
        let cpus: Vec<_> = self.machine.cpus.iter().copied().filter(|&cpu| on_cpu(cpu)).collect();
        let start = if counts { start } else { Start::Later };
        self.totals
            .follow((&self.machine, &self.plan), (target, tid, start), &cpus)
            .map_err(explain)?;
        self.events.extend(events);
        self.targets_made += 1;
        Ok(target)
    }

    fn open_on(&self, tid: i32, cpu: u32, start: Start) -> io::Result<Vec<(Source, Event)>> {
        let mut opened = vec![(Source::Clock, Event::cpu_clock(self.clock, tid, cpu, start)?)];
        for (number, event) in (0..).zip(&self.plan.events) {
            let Some(pace) = event.pace.filter(|_| event.encoding.runs_on(cpu)) else { continue };
            let (period, window) = match pace {
                Pace::Period(period) => (Some(period), BURST_WINDOW.min(self.clock.stack_window)),
                Pace::Frequency(_) => (None, self.clock.stack_window),
            };
            let sampling = Event::overflow((&event.encoding, pace), window, (tid, cpu), start)?;
            opened.push((Source::Counter(number, period), sampling));
        }
        Ok(opened)
    }

    /// Starts or stops the totals of `target`.
    pub fn set_counting(&self, target: TargetId, is_on: bool) {
        self.totals.switch(target, is_on);
    }

    /// Reports whenever `tid`, a thread of `target`, or one that it makes later reaches `address`.
    pub fn watch(&mut self, target: TargetId, tid: i32, address: u64) -> Result<(), Error> {
        let set = self.machine.cpus.iter().zip(&self.rings).try_for_each(|(&cpu, ring)| {
            let event = Event::breakpoint(address, (tid, cpu))?;
            event.redirect_to(ring.as_fd())?;
            self.events.insert(event.id()?, (target, Source::Breakpoint, event));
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
        self.targets_made
    }

    /// What is counted beside CPU time.
    pub fn plan(&self) -> &CounterPlan {
        &self.plan
    }

    /// Each event's number and its sum over all threads of `target`, ended ones too.
    pub fn totals(&self, target: TargetId) -> impl Iterator<Item = (u32, Reading)> {
        self.totals.read(target)
    }

    /// The next [`Self::drain`] has the last records of these threads.
    pub fn take_ended(&mut self) -> Vec<Ended> {
        self.totals.take_ended(&mut self.scratch)
    }

    /// Descriptors that become readable when a ring is filling up.
    pub fn wakers(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.rings.iter().map(Ring::as_fd)
    }

    /// Visits the waiting records in time order, then frees their space.
    pub fn drain(&mut self, mut visit: impl FnMut(Record)) {
        let due: Vec<_> = self.rings.iter().map(Ring::unread_bytes).collect();
        let mut unread: Vec<_> = self.rings.iter().map(Ring::unread).collect();
        read_in_order(&mut unread, &due, &mut self.scratch, |ring, bytes| {
            let source_of = |id| self.events.get(&id).map(|&(target, source, _)| (target, source));
            if let Some(record) = Record::parse(bytes, self.machine.cpus[ring], source_of) {
                visit(record);
            }
        });
        let consumed: Vec<_> = unread.iter().map(|ring| ring.consumed()).collect();
        self.rings.iter_mut().zip(consumed).for_each(|(ring, bytes)| ring.release(bytes));
    }
}
