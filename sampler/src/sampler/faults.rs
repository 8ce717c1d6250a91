//! Single samples of page faults, which tell on which line a thread keeps entering the kernel.
//!
//! A thread can fault a million times a second, or once for each huge page, so no fixed period would
//! do. Each request gives one sample, and a thread that is not asked about pays nothing.

use std::io;
use std::os::fd::AsFd;

use super::changes::Change;
use super::touches::TouchEvents;
use super::{OpenEvent, Sampler};
use crate::event::Event;
use crate::record::{Origin, Source};
use crate::{GroupId, TargetId};

impl Sampler {
    /// Samples the thread's next page fault in user mode, on the CPU that its event was opened for. Call it
    /// again only after that sample, or for another CPU.
    pub fn sample_next_fault(&self, tid: i32) {
        let open = self.fault_events.get(&tid).and_then(|(_, id)| self.events.get(id));
        open.inspect(|open| open.event.allow_samples(1));
    }

    /// Opens an event for the page faults of `tid` on `cpu`, and returns true. It does nothing if there is one,
    /// if the thread is gone, or if descriptors are short.
    pub fn open_fault_event(&mut self, target: TargetId, tid: i32, cpu: u32) -> bool {
        if self.fault_events.get(&tid).is_some_and(|known| known.0 == cpu) {
            return false;
        }
        let Ok(index) = self.machine.cpus.binary_search(&cpu) else { return false };
        let open = || {
            let event = Event::page_fault(self.clock.stack_window, tid, cpu)?;
            event.redirect_to(self.rings.samples[index].as_fd())?;
            io::Result::Ok((event.id()?, event))
        };
        let Some(Ok((id, event))) = (self.spare_places() > 0).then(open) else { return false };
        let origin = Origin { target, group: GroupId::NONE, source: Source::Fault };
        self.events.insert(id, OpenEvent::new(origin, Some(index), event));
        let replaced = self.fault_events.insert(tid, (cpu, id));
        self.changes.extend(replaced.map(|(_, id)| Change::Close(id)));
        true
    }

    /// Closes the events for the page faults of threads that have ended.
    pub fn retain_fault_events(&mut self, is_alive: impl Fn(i32) -> bool) {
        let ended = self.fault_events.extract_if(|&tid, _| !is_alive(tid));
        self.changes.extend(ended.map(|(_, (_, id))| Change::Close(id)));
        let ended = self.touch_events.extract_if(|&tid, _| !is_alive(tid));
        self.changes.extend(ended.flat_map(|(_, all)| all).flat_map(TouchEvents::closing));
    }
}
