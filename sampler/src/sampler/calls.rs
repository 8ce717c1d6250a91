//! Breakpoints on the entries of functions, whose samples have the arguments and the stack of each call.
//!
//! A thread's breakpoints on one CPU are a group, so that one system call switches them all.

use std::hint::black_box;
use std::io;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::changes::Change;
use super::{OpenEvent, Sampler};
use crate::event::{ANY_CPU, Event};
use crate::record::{Origin, Source};
use crate::{Error, GroupId, TargetId};

/// A thread has this many hardware breakpoints on every processor that we support.
pub const BREAKPOINTS: usize = 4;
/// The stack copy of a call's sample is between these sizes. The readers fetch the rest.
const WINDOWS: [u64; 2] = [2 << 10, 8 << 10];
/// It is small enough for so many samples to fit into a ring.
const SAMPLES_IN_RING: u64 = 512;
/// The cost of a breakpoint is the median of so many rounds of so many calls.
const TRIAL: (usize, u32) = (7, 16);

/// The breakpoints of one thread on one CPU, which its later threads inherit.
#[derive(Debug)]
pub struct CallEvents {
    target: TargetId,
    /// The thread.
    pub tid: i32,
    /// The CPU.
    pub cpu: u32,
    stack_window: u32,
    /// The id and the address of each. The first leads the group.
    events: Vec<(u64, u64)>,
    is_on: bool,
}

#[inline(never)]
fn tried(round: u32) -> u32 {
    black_box(round)
}

/// The time that a thread loses at each hit of a breakpoint on this host.
pub fn breakpoint_cost() -> Result<Duration, Error> {
    let (function, (rounds, calls)) = (black_box(tried as fn(u32) -> u32), TRIAL);
    let event = Event::calls(function as usize as u64, WINDOWS[0] as u32, (0, ANY_CPU), None);
    let event = event.map_err(Error::NoBreakpoint)?;
    event.switch(true);
    let time = |_| {
        let began = Instant::now();
        (0..calls).for_each(|call| _ = function(call));
        began.elapsed() / calls
    };
    let mut times: Vec<_> = (0..rounds).map(time).collect();
    times.sort_unstable();
    match event.read() {
        Some(reading) if reading.count > 0 => Ok(times[rounds / 2]),
        _ => Err(Error::NoBreakpoint(io::Error::other("they never fire on this virtual machine"))),
    }
}

impl Sampler {
    fn call_window(&self, is_dense: bool) -> u32 {
        let fitting = (self.ring_bytes() / SAMPLES_IN_RING).clamp(WINDOWS[0], WINDOWS[1]);
        self.clock.stack_window.min(if is_dense { WINDOWS[0] } else { fitting } as u32)
    }

    /// So many samples of calls fill half of a ring.
    pub fn calls_per_drain(&self) -> u32 {
        (self.ring_bytes() / 2 / u64::from(self.call_window(false))) as u32
    }

    /// Whether some ring is half full.
    pub fn is_filling(&self) -> bool {
        self.rings.samples.iter().any(|ring| 2 * ring.unread_bytes() as u64 > self.ring_bytes())
    }

    /// A group with no breakpoints yet. If it `is_dense`, it will be on all the time.
    pub fn call_events(&self, target: TargetId, tid: i32, cpu: u32, is_dense: bool) -> CallEvents {
        let stack_window = self.call_window(is_dense);
        CallEvents { target, tid, cpu, stack_window, events: Vec::new(), is_on: false }
    }

    /// Gives the group a breakpoint on each of the `addresses`, and no other. Those that keep their place in
    /// the list are not interrupted. After an error, it has the first [`CallEvents::watched`] of them.
    pub fn watch_calls(&mut self, group: &mut CallEvents, addresses: &[u64]) -> io::Result<()> {
        self.keep_first(group, addresses.len());
        for (slot, &address) in addresses.iter().enumerate() {
            let is_on = slot > 0 || group.is_on;
            let result = match group.events.get_mut(slot) {
                Some((_, known)) if *known == address => continue,
                Some((id, known)) => {
                    *known = address;
                    self.events[id].event.move_to(address, group.stack_window, is_on)
                }
                None => self.add_breakpoint(group, address),
            };
            result.inspect_err(|_| self.keep_first(group, slot))?;
        }
        Ok(())
    }

    /// The leader goes last, since the others would run freely without it.
    fn keep_first(&mut self, group: &mut CallEvents, count: usize) {
        let surplus = group.events.drain(count.min(group.events.len())..);
        surplus.rev().for_each(|(id, _)| _ = self.events.remove(&id));
        group.is_on &= count > 0;
    }

    fn add_breakpoint(&mut self, group: &mut CallEvents, address: u64) -> io::Result<()> {
        let index = self.machine.cpus.binary_search(&group.cpu);
        let index = index.map_err(|_| io::Error::from_raw_os_error(libc::ENODEV))?;
        if self.spare_places() == 0 {
            return Err(io::Error::from_raw_os_error(libc::EMFILE));
        }
        let leader = group.events.first().map(|(id, _)| &*self.events[id].event);
        let event = Event::calls(address, group.stack_window, (group.tid, group.cpu), leader)?;
        event.redirect_to(self.rings.samples[index].as_fd())?;
        let (id, target) = (event.id()?, group.target);
        let origin = Origin { target, group: GroupId::NONE, source: Source::Call };
        self.events.insert(id, OpenEvent::new(origin, Some(index), event));
        group.events.push((id, address));
        Ok(())
    }

    /// Switches all of the group's breakpoints at once.
    pub fn switch_calls(&self, group: &mut CallEvents, is_on: bool) {
        if let Some((leader, _)) = group.events.first()
            && std::mem::replace(&mut group.is_on, is_on) != is_on
        {
            self.events[leader].event.switch(is_on);
        }
    }

    /// Asks for the group to be closed.
    pub fn close_calls(&mut self, group: CallEvents) {
        self.changes.extend(group.events.into_iter().rev().map(|(id, _)| Change::Close(id)));
    }
}

impl CallEvents {
    /// How many breakpoints it has.
    pub fn watched(&self) -> usize {
        self.events.len()
    }
}
