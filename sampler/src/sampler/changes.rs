//! Changes to many events, made a few at a time.
//!
//! To switch or close an event, the kernel interrupts each running thread that has inherited it.
//! On a wide host that adds up to seconds, and a ring lasts a tenth of one. So changes wait in a
//! queue, and the caller drains the rings between turns of [`Sampler::make_changes`].

use std::time::Instant;

use super::Sampler;
use super::breakpoints::Breakpoint;
use crate::Error;

/// A change that waits for its turn. The numbers are the ids of events.
#[derive(Debug)]
pub(super) enum Change {
    Switch {
        id: u64,
        is_on: bool,
    },
    /// Starts the slow clock and stops the fast one. In between, both would sample the thread.
    Ease {
        fast: u64,
        slow: u64,
    },
    Close(u64),
    Set(Breakpoint),
}

impl Sampler {
    /// Whether [`Self::make_changes`] has anything to do.
    pub fn has_changes(&self) -> bool {
        !self.changes.is_empty()
    }

    /// Makes at least one waiting change, and further ones until `deadline`. Only a breakpoint can
    /// fail, and then the other breakpoints are given up.
    pub fn make_changes(&mut self, deadline: Instant) -> Result<(), Error> {
        while let Some(change) = self.changes.pop_front() {
            let switch = |id, is_on| self.events.get(&id).map(|open| open.event.switch(is_on));
            match change {
                Change::Switch { id, is_on } => _ = switch(id, is_on),
                Change::Ease { fast, slow } => _ = (switch(slow, true), switch(fast, false)),
                Change::Close(id) => _ = self.events.remove(&id),
                Change::Set(breakpoint) => self.set_breakpoint(breakpoint).inspect_err(|_| {
                    self.changes.retain(|change| !matches!(change, Change::Set(_)));
                })?,
            }
            if Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{CounterPlan, Machine, Start};

    #[test]
    fn easing_and_closing_give_way_after_each_event_once_their_time_is_up() {
        let mut sampler =
            Sampler::new(Machine::read().unwrap(), 499, CounterPlan::default()).unwrap();
        let cpus = sampler.cpus().iter().copied().collect();
        let (target, _) = sampler.follow(0, Start::Later, false, &cpus).unwrap();
        let second = sampler.extend(target, 0, &cpus).unwrap();
        let turns = |sampler: &mut Sampler| {
            std::iter::from_fn(|| {
                sampler.has_changes().then(|| sampler.make_changes(Instant::now()).unwrap())
            })
            .count()
        };
        sampler.ease();
        assert_eq!(turns(&mut sampler), 2 * cpus.len());
        sampler.close(second);
        assert_eq!((turns(&mut sampler), sampler.events.len()), (2 * cpus.len(), 2 * cpus.len()));
    }
}
