//! The exact counts of the planned events.
//!
//! An inherited event gives only the sum over a thread and its descendants: many kernels do not
//! report an ended thread's part, although `inherit_stat` asks for it. So each thread gets events
//! of its own as soon as it is seen, and the sum tells what was missed before that.

use std::io;

use crate::Start;
use crate::counters::CounterPlan;
use crate::event::{Event, Reading};

/// Adds up the copies of one event for each CPU. `None` if any has lost its counter. The kernel
/// counts each as enabled on all CPUs, so those times are not added.
pub(crate) fn read_across_cpus<'a>(mut events: impl Iterator<Item = &'a Event>) -> Option<Reading> {
    events.try_fold(Reading::default(), |sum, event| {
        let Reading { count, enabled, running } = event.read()?;
        let (count, running) = (sum.count + count, sum.running + running);
        Some(Reading { count, enabled: sum.enabled.max(enabled), running })
    })
}

/// The events of one thread alone. They can still be read after it has ended.
#[derive(Debug)]
pub struct ThreadCounts {
    events: Vec<Event>,
    /// `None` while it depends on whether the thread has called `exec`.
    is_on: Option<bool>,
}

impl ThreadCounts {
    pub(crate) fn open(plan: &CounterPlan, tid: i32, start: Start) -> io::Result<Self> {
        let events = plan.events.iter().map(|event| {
            let is_pinned = plan.is_pinned && !event.encoding.is_software();
            Event::of_thread(&event.encoding, is_pinned, tid, start)
        });
        let is_on = (start != Start::AtExec).then_some(start == Start::Now);
        Ok(Self { events: events.collect::<io::Result<_>>()?, is_on })
    }

    /// Each event's number and its count so far.
    pub fn read(&self) -> impl Iterator<Item = (u32, Reading)> {
        (0..).zip(&self.events).filter_map(|(number, event)| Some((number, event.read()?)))
    }

    /// Starts or stops all the events.
    pub fn switch(&mut self, is_on: bool) {
        if self.is_on.replace(is_on) != Some(is_on) {
            self.events.iter().for_each(|event| event.switch(is_on));
        }
    }
}
