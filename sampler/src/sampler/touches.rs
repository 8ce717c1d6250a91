//! Samples of page faults with their addresses, which tell which line first touched which memory.
//!
//! A fault brings in 4 KB or a huge page, so a thread has two events. The coarse one has a long period,
//! which the caller makes longer in a storm. The fine one has a short period, for huge pages. Each stops
//! by itself after a few samples, until it is renewed, so neither can fill a ring.

use std::io;
use std::os::fd::AsFd;

use super::changes::Change;
use super::{OpenEvent, Sampler};
use crate::event::Event;
use crate::record::{Origin, Source};
use crate::{GroupId, TargetId};

/// The faults that a sample of the fine event stands for.
pub const FINE_TOUCH_PERIOD: u64 = 7;
/// A thread keeps events on this many CPUs.
const MOST_CPUS: usize = 4;
/// The coarse event's samples between two renewals, if the ring has room for them. They have to outlast a
/// stall of the collector, or memory that is used again meanwhile keeps its earlier owner.
const MOST_SAMPLES: u64 = 96;
/// These samples copy at most so many bytes of stack, so that more of them fit.
const WINDOW: u32 = 12 << 10;
/// So many samples on one CPU ask for a drain: for the fine event, and for the coarse one.
const WAKE_AFTER: [u32; 2] = [4, 16];

/// One thread's events on one CPU.
#[derive(Debug)]
pub(super) struct TouchEvents {
    cpu: u32,
    /// The id of the fine event and of the coarse one, each with the samples that it may still take.
    events: [(u64, u32); 2],
}

impl Sampler {
    /// Whether the page faults of `tid` have events on any CPU.
    pub fn has_touch_events(&self, tid: i32) -> bool {
        self.touch_events.contains_key(&tid)
    }

    /// Whether the page faults of `tid` on `cpu` have events.
    pub fn sees_touches(&self, tid: i32, cpu: u32) -> bool {
        self.touch_events.get(&tid).is_some_and(|all| all.iter().any(|own| own.cpu == cpu))
    }

    /// Opens events for the page faults of `tid` on `cpu`, and on a small host on all its CPUs. They wait
    /// for [`Self::renew_touches`]. Nothing is opened if the thread is gone, or if descriptors are short.
    pub fn watch_touches(&mut self, target: TargetId, tid: i32, cpu: u32) {
        for index in 0..self.machine.cpus.len() {
            let own = self.machine.cpus[index];
            let is_wanted = own == cpu || self.machine.cpus.len() <= MOST_CPUS;
            if !is_wanted || self.sees_touches(tid, own) || self.spare_places() <= MOST_CPUS {
                continue;
            }
            let open = |wake_after| {
                let event = Event::touches(
                    FINE_TOUCH_PERIOD,
                    wake_after,
                    self.clock.stack_window.min(WINDOW),
                    tid,
                    own,
                )?;
                event.redirect_to(self.rings.samples[index].as_fd())?;
                io::Result::Ok((event.id()?, event))
            };
            let [Ok(fine), Ok(coarse)] = WAKE_AFTER.map(open) else { return };
            let origin =
                Origin { target, group: GroupId::NONE, source: Source::Touch(FINE_TOUCH_PERIOD) };
            let events = [fine, coarse].map(|(id, event)| {
                self.events.insert(id, OpenEvent::new(origin, Some(index), event));
                (id, 0)
            });
            let all = self.touch_events.entry(tid).or_default();
            all.push(TouchEvents { cpu: own, events });
            if all.len() > MOST_CPUS {
                self.changes.extend(all.remove(0).closing());
            }
        }
    }

    /// The most samples that one of a thread's events takes between two renewals. The threads of a CPU share a
    /// quarter of its ring.
    fn touch_allowance(&self) -> u32 {
        let room = self.ring_bytes() / u64::from(self.clock.stack_window.clamp(1, WINDOW)) / 4;
        // A thread has events on several CPUs, and can use those of each.
        let places: usize = self.touch_events.values().map(Vec::len).sum();
        let threads = places.div_ceil(self.machine.cpus.len()).max(1);
        (room / threads as u64).clamp(1, MOST_SAMPLES) as u32
    }

    /// Lets the thread's coarse events go on with this `period`, and its fine ones take `fine` samples.
    pub fn renew_touches(&mut self, tid: i32, period: u64, fine: u32) {
        let coarse = self.touch_allowance();
        for own in self.touch_events.get_mut(&tid).into_iter().flatten() {
            if let Some(open) = self.events.get_mut(&own.events[1].0)
                && open.origin.source != Source::Touch(period)
            {
                open.origin.source = Source::Touch(period);
                open.event.set_period(period);
            }
            for ((id, left), wanted) in own.events.iter_mut().zip([fine.min(coarse), coarse]) {
                // Each renewal interrupts the thread, so it waits until a good part is used.
                if let Some(open) = self.events.get(id).filter(|_| 4 * *left < 3 * wanted) {
                    open.event.allow_samples(wanted - std::mem::replace(left, wanted));
                }
            }
        }
    }

    /// Counts the samples that a drain has `taken`, by thread and event. After a loss, nothing tells how
    /// many an event may still take, so those of the `overflowed` CPUs are closed.
    pub(super) fn note_touches(&mut self, taken: &[(i32, u64)], overflowed: &[u32]) {
        for (tid, id) in taken {
            let all = self.touch_events.get_mut(tid).into_iter().flatten();
            if let Some(event) = all.flat_map(|own| &mut own.events).find(|own| own.0 == *id) {
                event.1 = event.1.saturating_sub(1);
            }
        }
        for all in self.touch_events.values_mut().filter(|_| !overflowed.is_empty()) {
            let lost = all.extract_if(.., |own| overflowed.contains(&own.cpu));
            self.changes.extend(lost.flat_map(TouchEvents::closing));
        }
    }
}

impl TouchEvents {
    pub(super) fn closing(self) -> [Change; 2] {
        self.events.map(|(id, _)| Change::Close(id))
    }
}
