//! The breakpoints of one process, on each CPU that it uses.
//!
//! Those of the main thread are inherited by the threads that it makes later. An older thread gets its own once a
//! sample shows it in a call.

use std::collections::BTreeSet;
use std::io;
use std::time::Instant;

use hpcrun_sampler::{CallEvents, Sampler, TargetId};

use crate::collect::tasks::Thread;

struct Place {
    events: CallEvents,
    /// The host's threads from this number on were made after it, and have inherited it.
    first_heir: u32,
}

#[derive(Default)]
pub struct Places {
    all: Vec<Place>,
    /// The threads and CPUs that have yet to get a place.
    wanted: BTreeSet<(i32, u32)>,
}

impl Places {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn are_complete(&self) -> bool {
        self.wanted.is_empty()
    }

    pub fn cover(&self, thread: &Thread, cpu: u32) -> bool {
        self.all.iter().any(|Place { events, first_heir }| {
            events.cpu == cpu
                && (events.tid == thread.record.tid || thread.record.id >= *first_heir)
        })
    }

    pub fn want(&mut self, tid: i32, cpu: u32) {
        let is_there = self.all.iter().any(|own| (own.events.tid, own.events.cpu) == (tid, cpu));
        self.wanted.extend((!is_there).then_some((tid, cpu)));
    }

    /// Opens the places that are wanted, until the `deadline`.
    pub fn open(
        &mut self,
        sampler: &mut Sampler,
        (target, is_dense, first_heir): (TargetId, bool, u32),
        addresses: &[u64],
        deadline: Instant,
    ) -> Result<(), (usize, io::Error)> {
        while Instant::now() < deadline
            && let Some((tid, cpu)) = self.wanted.pop_first()
        {
            let mut place =
                Place { events: sampler.call_events(target, tid, cpu, is_dense), first_heir };
            let result = place.watch(sampler, addresses);
            self.all.push(place);
            result?;
        }
        Ok(())
    }

    /// Switches on the places on the CPUs that are `used`, at these addresses. An error has the number of
    /// breakpoints that could be had.
    pub fn switch_on(
        &mut self,
        sampler: &mut Sampler,
        addresses: &[u64],
        is_used: impl Fn(u32) -> bool,
    ) -> Result<(), (usize, io::Error)> {
        for place in &mut self.all {
            let is_on = is_used(place.events.cpu);
            if is_on {
                place.watch(sampler, addresses)?;
            }
            sampler.switch_calls(&mut place.events, is_on);
        }
        Ok(())
    }

    /// Frees the breakpoints beyond those for the `addresses`, on every CPU.
    pub fn shrink(&mut self, sampler: &mut Sampler, addresses: &[u64]) {
        for place in self.all.iter_mut().filter(|own| own.events.watched() > addresses.len()) {
            place.watch(sampler, addresses).ok();
        }
    }

    pub fn switch_off(&mut self, sampler: &Sampler) {
        self.all.iter_mut().for_each(|place| sampler.switch_calls(&mut place.events, false));
    }

    pub fn close(&mut self, sampler: &mut Sampler) {
        self.switch_off(sampler);
        self.all.drain(..).for_each(|place| sampler.close_calls(place.events));
        self.wanted.clear();
    }
}

impl Place {
    /// A thread that has ended needs no breakpoint.
    fn watch(
        &mut self,
        sampler: &mut Sampler,
        addresses: &[u64],
    ) -> Result<(), (usize, io::Error)> {
        match sampler.watch_calls(&mut self.events, addresses) {
            Err(error) if error.raw_os_error() != Some(libc::ESRCH) => {
                Err((self.events.watched(), error))
            }
            _ => Ok(()),
        }
    }
}
