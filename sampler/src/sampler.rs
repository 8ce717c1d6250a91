//! One ring per CPU, and the events of every followed thread feeding them.

use std::os::fd::{AsFd, BorrowedFd};

use rustc_hash::FxHashMap;

use crate::event::{Clock, Event};
use crate::order::read_in_order;
use crate::ring::Ring;
use crate::{Error, Machine, Record, RingPlan, Start};

/// One followed thread, with all the threads and processes that descend from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TargetId(u32);

/// Samples any number of threads on this host.
#[derive(Debug)]
pub struct Sampler {
    machine: Machine,
    clock: Clock,
    rings: Vec<Ring>,
    events: FxHashMap<u64, (TargetId, Event)>,
    targets_made: u32,
    scratch: Vec<u8>,
}

/// Checks that this user may sample at all, without locking any memory.
pub fn probe(machine: &Machine) -> Result<(), Error> {
    best_clock(machine, 1_000_000).map(drop)
}

/// Whether this user can open a hardware counter here.
pub fn has_hardware_counters() -> bool {
    Event::cycles().is_ok()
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
    pub fn new(machine: Machine, frequency: u32) -> Result<Self, Error> {
        let clock = best_clock(&machine, 1_000_000_000 / u64::from(frequency.max(1)))?;
        for plan in RingPlan::candidates(&machine, frequency) {
            if let Some(rings) = map_rings(&machine, plan)? {
                return Ok(Self {
                    machine,
                    clock: Clock { stack_window: plan.stack_window, ..clock },
                    rings,
                    events: FxHashMap::default(),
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

    /// Samples `tid` and its future descendants on the CPUs that `on_cpu` accepts.
    pub fn follow(
        &mut self,
        tid: i32,
        start: Start,
        on_cpu: impl Fn(u32) -> bool,
    ) -> Result<TargetId, Error> {
        let target = TargetId(self.targets_made);
        let rings = self.machine.cpus.iter().zip(&self.rings).filter(|(cpu, _)| on_cpu(**cpu));
        let opened = rings.map(|(&cpu, ring)| {
            let event = Event::cpu_clock(self.clock, tid, cpu, start)?;
            event.redirect_to(ring.as_fd())?;
            Ok((event.id()?, (target, event)))
        });
        let events = opened.collect::<std::io::Result<Vec<_>>>();
        self.events.extend(events.map_err(|e| Error::from_open(e, tid, self.machine.paranoid))?);
        self.targets_made += 1;
        Ok(target)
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
            let target_of = |id| self.events.get(&id).map(|(target, _)| *target);
            if let Some(record) = Record::parse(bytes, self.machine.cpus[ring], target_of) {
                visit(record);
            }
        });
        let consumed: Vec<_> = unread.iter().map(|ring| ring.consumed()).collect();
        self.rings.iter_mut().zip(consumed).for_each(|(ring, bytes)| ring.release(bytes));
    }
}
