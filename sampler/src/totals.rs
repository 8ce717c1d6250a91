//! The exact total of each event, for a followed thread and each of its descendants.
//!
//! When a thread ends, the kernel writes its counts to rings from whichever CPU it is on, and a
//! ring is not safe for writers on two CPUs. So these rings are apart from those of the samples.
//! Where the kernel allows it, one event covers all CPUs and has a ring of its own, whose writers
//! it serialises. Newer kernels need an event for each CPU, and those share that CPU's ring. A
//! report that is lost there leaves its thread's count in the sum over all threads.

use std::io;
use std::os::fd::AsFd;

use rustc_hash::FxHashMap;

use crate::counters::{CounterPlan, Encoding};
use crate::event::{ANY_CPU, Event};
use crate::record::ended_thread;
use crate::ring::Ring;
use crate::{Machine, Start, TargetId};

/// Room for the reports of 340 threads that end between two drains.
const OWN_RING_BYTES: u64 = 16 << 10;
const SHARED_RING_BYTES: u64 = 64 << 10;
/// Threads of which only some CPUs' reports have come.
const PARTIAL_LIMIT: usize = 1 << 16;

/// A count, as the kernel has it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The events counted.
    pub count: u64,
    /// Nanoseconds of CPU time during which they were to be counted.
    pub enabled: u64,
    /// The part of that in which the event had a counter.
    pub running: u64,
}

impl Reading {
    /// An event for one CPU is enabled on all of them.
    fn with_other_cpu(self, other: Self) -> Self {
        let (count, running) = (self.count + other.count, self.running + other.running);
        Self { count, enabled: self.enabled.max(other.enabled), running }
    }
}

/// The final count of a thread that has ended.
#[derive(Debug)]
pub struct Ended {
    /// Whose descendant it was.
    pub target: TargetId,
    /// The thread.
    pub tid: i32,
    /// The event's number in the plan.
    pub event: u32,
    /// Its count.
    pub reading: Reading,
}

#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// For each target and event: one for all CPUs, or one for each.
    events: FxHashMap<TargetId, Vec<Vec<Event>>>,
    /// By id: its target, its number, and how many report for that.
    reporters: FxHashMap<u64, (TargetId, u32, usize)>,
    rings: Vec<Ring>,
    shared_rings: FxHashMap<u32, usize>,
    anchors: Vec<Event>,
    needs_each_cpu: bool,
    partial: FxHashMap<(TargetId, u32, i32), (Reading, usize)>,
}

/// `None` if no memory can be locked. Then only the sum over all threads is known.
fn map(machine: &Machine, owner: Event, bytes: u64) -> Option<Ring> {
    Ring::map(owner, machine.page_size as usize, bytes.max(machine.page_size) as usize).ok()
}

impl Totals {
    pub fn follow(
        &mut self,
        (machine, plan): (&Machine, &CounterPlan),
        (target, tid, start): (TargetId, i32, Start),
        cpus: &[u32],
    ) -> io::Result<()> {
        let mut all = Vec::new();
        for (number, planned) in (0..).zip(&plan.events) {
            let encoding = &planned.encoding;
            let is_pinned = plan.is_pinned && !encoding.is_software();
            let open = |cpu| Event::total(encoding, is_pinned, (tid, cpu), start);
            let events = match self.open_for_all_cpus(machine, encoding, tid, open)? {
                Some(event) => vec![event],
                None => {
                    let own = cpus.iter().filter(|&&cpu| encoding.runs_on(cpu));
                    own.map(|&cpu| self.report_on(machine, cpu, open(cpu)?))
                        .collect::<io::Result<_>>()?
                }
            };
            for event in &events {
                self.reporters.insert(event.id()?, (target, number, events.len()));
            }
            all.push(events);
        }
        self.events.insert(target, all);
        Ok(())
    }

    /// Leaves an anchor on the thread in any case.
    fn open_for_all_cpus(
        &mut self,
        machine: &Machine,
        encoding: &Encoding,
        tid: i32,
        open: impl Fn(u32) -> io::Result<Event>,
    ) -> io::Result<Option<Event>> {
        if !self.needs_each_cpu
            && let Some(ring) = map(machine, Event::anchor(encoding, tid)?, OWN_RING_BYTES)
        {
            let event = open(ANY_CPU)?;
            if event.redirect_to(ring.as_fd()).is_ok() {
                self.rings.push(ring);
                return Ok(Some(event));
            }
            self.needs_each_cpu = true;
        }
        self.anchors.push(Event::anchor(encoding, tid)?);
        (!self.needs_each_cpu).then(|| open(ANY_CPU)).transpose()
    }

    fn report_on(&mut self, machine: &Machine, cpu: u32, event: Event) -> io::Result<Event> {
        if !self.shared_rings.contains_key(&cpu)
            && let Some(ring) = map(machine, Event::ring_owner(cpu, u32::MAX)?, SHARED_RING_BYTES)
        {
            self.shared_rings.insert(cpu, self.rings.len());
            self.rings.push(ring);
        }
        let ring = self.shared_rings.get(&cpu).map(|&index| self.rings[index].as_fd());
        ring.map_or(Ok(()), |ring| event.redirect_to(ring)).map(|()| event)
    }

    pub fn switch(&self, target: TargetId, is_on: bool) {
        // It fails only for a thread that is gone.
        self.events
            .get(&target)
            .into_iter()
            .flatten()
            .flatten()
            .for_each(|event| _ = event.switch(is_on));
    }

    /// Each event's number and its sum over all threads of `target`, ended ones too.
    pub fn read(&self, target: TargetId) -> impl Iterator<Item = (u32, Reading)> {
        (0..).zip(self.events.get(&target).into_iter().flatten()).filter_map(|(number, events)| {
            let add = |sum: Reading, event: &Event| Some(sum.with_other_cpu(event.read()?));
            Some((number, events.iter().try_fold(Reading::default(), add)?))
        })
    }

    /// The followed threads themselves never come.
    pub fn take_ended(&mut self, scratch: &mut Vec<u8>) -> Vec<Ended> {
        let mut ended = Vec::new();
        for ring in &mut self.rings {
            let mut unread = ring.unread();
            while let Some(bytes) = unread.next_record(scratch) {
                let Some((id, tid, reading)) = ended_thread(bytes) else { continue };
                let Some(&(target, event, parts)) = self.reporters.get(&id) else { continue };
                let (sum, seen) = self.partial.remove(&(target, event, tid)).unwrap_or_default();
                let reading = sum.with_other_cpu(reading);
                if seen + 1 == parts {
                    ended.push(Ended { target, tid, event, reading });
                } else if self.partial.len() < PARTIAL_LIMIT {
                    self.partial.insert((target, event, tid), (reading, seen + 1));
                }
            }
            let bytes = unread.len();
            ring.release(bytes);
        }
        ended
    }
}
