//! Hardware breakpoints, which give a sample whenever a thread reaches an address.

use std::io;
use std::os::fd::AsFd;

use super::changes::Change;
use super::{OpenEvent, Sampler};
use crate::event::{ANY_CPU, Event};
use crate::record::{Origin, Source};
use crate::ring::Ring;
use crate::{Error, GroupId, TargetId};

/// What is to be watched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Watch {
    /// The target that the thread belongs to.
    pub target: TargetId,
    /// The thread.
    pub tid: i32,
    /// The instruction.
    pub address: u64,
    /// Whether the threads that it makes from now on are watched too.
    pub is_inherited: bool,
}

#[derive(Debug)]
pub(super) struct Breakpoint {
    watch: Watch,
    group: GroupId,
    cpu: u32,
}

/// The ring of a breakpoint that follows one thread to every CPU, and so can use no CPU's ring.
#[derive(Debug)]
pub(super) struct ThreadRing {
    pub watch: Watch,
    pub ring: Ring,
}

impl Watch {
    pub(super) fn origin(self) -> Origin {
        Origin { target: self.target, group: GroupId::NONE, source: Source::Breakpoint }
    }
}

impl Sampler {
    /// Asks for a breakpoint on each of these `cpus`, which is closed with `group`. A watch that is not inherited takes only one
    /// breakpoint, if the locked memory for a ring of its own can be spared.
    pub fn watch(&mut self, watch: Watch, group: GroupId, cpus: impl IntoIterator<Item = u32>) {
        if !watch.is_inherited && self.thread_rings.iter().any(|own| own.watch == watch) {
            return;
        }
        let is_single = !watch.is_inherited && !self.rings.share_the_jobs_account;
        match is_single.then(|| self.thread_ring(watch)) {
            Some(Ok(ring)) => self.thread_rings.push(ring),
            _ => self
                .changes
                .extend(cpus.into_iter().map(|cpu| Change::Set(Breakpoint { watch, group, cpu }))),
        }
    }

    /// Frees the rings of watched threads that have ended. They would wake the caller for ever.
    pub fn retain_watches(&mut self, is_alive: impl Fn(i32) -> bool) {
        self.thread_rings.retain(|own| is_alive(own.watch.tid));
    }

    fn thread_ring(&self, watch: Watch) -> io::Result<ThreadRing> {
        let event = Event::breakpoint(watch.address, watch.tid, ANY_CPU, false)?;
        let page = self.machine.page_size as usize;
        let ring = Ring::map(event, page, page)?;
        Ok(ThreadRing { watch, ring })
    }

    /// A thread that has ended, or a group that is closed, needs no breakpoint.
    pub(super) fn set_breakpoint(
        &mut self,
        Breakpoint { watch, group, cpu }: Breakpoint,
    ) -> Result<(), Error> {
        let Ok(index) = self.machine.cpus.binary_search(&cpu) else { return Ok(()) };
        if self.groups[group.0 as usize].is_empty() {
            return Ok(());
        }
        let open = || {
            let event = Event::breakpoint(watch.address, watch.tid, cpu, watch.is_inherited)?;
            event.redirect_to(self.rings.samples[index].as_fd())?;
            io::Result::Ok((event.id()?, event))
        };
        match open() {
            Ok((id, event)) => {
                self.groups[group.0 as usize].push(id);
                self.events.insert(id, OpenEvent::new(watch.origin(), None, event));
            }
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => {}
            Err(error) => return Err(Error::Breakpoint(error)),
        }
        Ok(())
    }
}
