//! One process's calls, from each hit of a breakpoint to the measurements in the journal.
//!
//! A hit comes in three parts: its record, the reader's facts about its handles, and last its call path. So a
//! window stays open for those for a while after its end. All times are in nanoseconds.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use hpcrun_sampler::UserRegisters;
use hpcrun_unwinder::LiveMemory;
use rustc_hash::FxHashMap;

use super::estimate::{Gain, Seen, Series, Site};
use super::facts::Facts;
use super::pace::{Freedom, Pace};
use super::window::Window;
use crate::collect::aggregator::Measurements;
use crate::collect::mpi::{Arguments, Call, Fact, Library, Message, Query};
use crate::model::{NodeId, Quantity};

/// A sample waits at most this long for its stack.
const SETTLING_TIME: u64 = 900_000_000;
/// At most so many hits wait for a later read of their handles.
const MOST_UNREAD: usize = 4096;
/// A thread that resumes within this time of a hit was held up by its reader.
const LONGEST_READ: u64 = 300_000;

struct Hit {
    call: Call,
    time: u64,
    arguments: Arguments,
    /// The stack pointer and the sample's copy of the stack, if the arguments may point there.
    stack: (u64, Vec<u8>),
    facts: Vec<Fact>,
}

pub struct Tally {
    pub library: Arc<Library>,
    pub windows: VecDeque<Window>,
    /// By thread and time.
    hits: FxHashMap<(u32, u64), Hit>,
    unread: VecDeque<(Site, Hit)>,
    facts: Facts,
    series: FxHashMap<Call, Series>,
    pace: Pace,
    /// The time of the latest window, and for how long the main thread has waited for a CPU since its start.
    latest: Range<u64>,
    stalled: u64,
    /// It has made no call before this time.
    pub started: u64,
    /// The time that its threads have stood at breakpoints.
    pub cost: u64,
    /// Some call since this was cleared has had a handle that has to be read at the call.
    pub needs_reads: bool,
    messages: Vec<Message>,
}

struct StackCopy<'a>(&'a (u64, Vec<u8>));

impl LiveMemory for StackCopy<'_> {
    fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
        let rest = address.checked_sub(self.0.0).and_then(|at| self.0.1.get(at as usize..));
        let Some(bytes) = rest.and_then(|rest| rest.get(..buffer.len())) else { return 0 };
        buffer.copy_from_slice(bytes);
        buffer.len()
    }
}

impl Hit {
    /// Replaces the `messages`. `otherwise` answers what was not read at the call.
    fn decode(
        &self,
        library: &Library,
        mut otherwise: impl FnMut(Query) -> Option<u64>,
        messages: &mut Vec<Message>,
    ) {
        let mut own = self.facts.iter().peekable();
        let ask = |query: Query| {
            // The reader has asked the same questions in the same order.
            (own.next_if(|fact| fact.0 == query).map(|fact| fact.1))
                .or_else(|| query.read_array(&StackCopy(&self.stack)))
                .or_else(|| otherwise(query))
        };
        messages.clear();
        library.decode(self.call, &self.arguments, ask, messages);
    }
}

impl Tally {
    pub fn new(library: Arc<Library>, started: u64) -> Self {
        Self {
            library,
            windows: VecDeque::new(),
            hits: FxHashMap::default(),
            unread: VecDeque::new(),
            facts: Facts::default(),
            series: FxHashMap::default(),
            pace: Pace::default(),
            latest: started..started,
            stalled: 0,
            started,
            cost: 0,
            needs_reads: false,
            messages: Vec::new(),
        }
    }

    fn window_at(&mut self, time: u64) -> Option<&mut Window> {
        self.windows.iter_mut().rfind(|window| window.time.contains(&time))
    }

    /// The process has stood at a breakpoint for `nanos` from `time` on.
    pub fn note_stop(&mut self, time: u64, nanos: u64) {
        self.cost += nanos;
        if let Some(window) = self.window_at(time) {
            window.cost += nanos;
            window.stops.push(time..time + nanos);
        }
    }

    /// The thread that made the hit at `time` runs again at `resumed`. The hit itself has cost `nanos`. Returns
    /// whether it has stood still because of the hit.
    pub fn note_resumed(&mut self, time: u64, resumed: u64, nanos: u64) -> bool {
        let held = resumed.checked_sub(time).filter(|&own| own < LONGEST_READ);
        held.inspect(|&held| self.note_stop(time + nanos, held)).is_some()
    }

    /// The main thread has waited for a CPU during this time.
    pub fn note_stall(&mut self, time: Range<u64>) {
        self.stalled += time.end.saturating_sub(time.start);
        for window in self.windows.iter_mut().rev().take_while(|own| own.time.end > time.start) {
            window.stalled +=
                time.end.min(window.time.end).saturating_sub(time.start.max(window.time.start));
        }
    }

    /// Ends the open window at `time`, if there is one.
    pub fn end_window(&mut self, time: u64) {
        self.latest.end = self.latest.end.min(time);
        self.windows.back_mut().into_iter().for_each(|own| own.time.end = own.time.end.min(time));
    }

    pub fn start_window(&mut self, time: u64, calls: Vec<Call>) {
        self.end_window(time);
        let mut window = Window::new(time, calls);
        let before = std::mem::replace(&mut self.latest, window.time.clone());
        window.usual_stall = std::mem::take(&mut self.stalled) as f64
            / time.saturating_sub(before.start).max(1) as f64;
        window.gap = time - before.end;
        self.windows.push_back(window);
    }

    /// Returns the call, if it counts.
    pub fn note_hit(
        &mut self,
        (thread, time): (u32, u64),
        registers: &UserRegisters,
        stack: &[u8],
    ) -> Option<Call> {
        let call = self.library.entered(registers, stack)?;
        self.window_at(time).filter(|window| window.calls.contains(&call))?;
        let arguments = Arguments::at_entry(registers, stack);
        let stack =
            (registers.stack_pointer(), if call.has_arrays() { stack.into() } else { Vec::new() });
        self.hits.insert((thread, time), Hit { call, time, arguments, stack, facts: Vec::new() });
        Some(call)
    }

    /// Takes what was read at a hit, before its thread ran on.
    pub fn note_facts(&mut self, key: (u32, u64), facts: Vec<Fact>) {
        let Some(hit) = self.hits.get_mut(&key) else { return };
        for &fact in &facts {
            let is_on_stack = fact.0.read_array(&StackCopy(&hit.stack)).is_some();
            self.needs_reads |= !is_on_stack && !self.facts.note(fact, hit.time);
        }
        hit.facts = facts;
    }

    /// Takes the call path of a hit.
    pub fn note_path(
        &mut self,
        key: (u32, u64),
        node: NodeId,
        memory: Option<&dyn LiveMemory>,
        now: u64,
    ) {
        let Some(hit) = self.hits.remove(&key) else { return };
        memory.inspect(|&memory| self.library.learn(memory));
        let (Self { library, facts, needs_reads, messages, .. }, mut is_read) = (&mut *self, true);
        let read_late = |query| {
            is_read = false;
            *needs_reads |=
                !facts.is_steady(query, [hit.time, now], || library.read(query, memory?));
            facts.recall(query, hit.time)
        };
        hit.decode(library, read_late, messages);
        match is_read && self.library.is_confirmed() || self.unread.len() == MOST_UNREAD {
            true => self.count((key.0, node), &hit),
            false => self.unread.push_back(((key.0, node), hit)),
        }
    }

    fn count(&mut self, site: Site, hit: &Hit) {
        let window = self.windows.iter_mut().rfind(|window| window.time.contains(&hit.time));
        if let Some(window) = window {
            self.messages.iter().for_each(|&message| window.add(hit.call, site, message));
        }
    }

    /// The oldest window, if no more of its hits can come, or if it is the `last` chance.
    pub fn due_window(&self, now: u64, is_last: bool) -> Option<&Window> {
        self.windows
            .front()
            .filter(|own| is_last || now > own.time.end.saturating_add(SETTLING_TIME))
    }

    /// Writes the calls of the oldest window, in which the process has lost at most `delay`. The gap before it
    /// gets estimated calls if it `is_bridged`. Returns the entry points that had such a gap.
    pub fn settle(
        &mut self,
        (delay, freedom): (u64, Freedom),
        is_bridged: bool,
        measurements: &mut Measurements,
    ) -> Vec<Call> {
        let end = self.windows.front().map_or(0, |window| window.time.end);
        let (due, later): (VecDeque<_>, _) =
            std::mem::take(&mut self.unread).into_iter().partition(|own| own.1.time < end);
        self.unread = later;
        for (site, hit) in due {
            hit.decode(
                &self.library,
                |query| self.facts.recall(query, hit.time),
                &mut self.messages,
            );
            self.count(site, &hit);
        }
        self.hits.retain(|key, _| key.1 >= end);
        let Some(window) = self.windows.pop_front() else { return Vec::new() };
        let pace = self.pace.add(window.gap, freedom);
        let all = window.into_seen(delay, pace);
        all.filter_map(|(call, seen)| {
            self.add(call, seen, is_bridged, measurements).then_some(call)
        })
        .collect()
    }

    /// Accounts for the time after each entry point's last window. Returns those that had such time.
    pub fn finish(
        &mut self,
        calls: impl Iterator<Item = Call>,
        (end, is_bridged): (u64, bool),
        measurements: &mut Measurements,
    ) -> Vec<Call> {
        let nothing = || Seen { time: end..end, ..Seen::default() };
        calls.filter(|&call| self.add(call, nothing(), is_bridged, measurements)).collect()
    }

    /// Returns whether there was a gap before `seen`.
    fn add(
        &mut self,
        call: Call,
        seen: Seen,
        is_bridged: bool,
        measurements: &mut Measurements,
    ) -> bool {
        let series = self.series.entry(call).or_insert_with(|| Series::new(self.started));
        let has_gap = seen.time.start > series.until();
        write(&series.add(seen, is_bridged), call, self.library.rank, measurements);
        has_gap
    }
}

/// `rank` is the sender's.
fn write(Gain { sums, sites }: &Gain, call: Call, rank: u32, measurements: &mut Measurements) {
    let (name, pattern) = (call.name(), if call.is_send() { "send" } else { "collective" });
    for (kind, &amounts) in sums.iter().filter(|own| own.1[0] > 0) {
        let size = kind.size.map(|size| size.to_string()).unwrap_or_default();
        let id = measurements.labelled_id(
            Quantity::Calls,
            &[("call", &name), ("pattern", pattern), ("up_to", &size)],
        );
        measurements.add_many(kind.site, id, amounts);
        if let Some(to) = kind.to.filter(|_| kind.size.is_some()) {
            let step = (i64::from(to) - i64::from(rank)).to_string();
            let id = measurements.labelled_id(Quantity::Sent, &[("step", &step)]);
            measurements.add_many(kind.site, id, amounts);
        }
    }
    for (&site, own) in sites {
        for (quantity, amounts) in
            [(Quantity::CallMargin, own.margin), (Quantity::CallsSeen, [own.seen, own.saturated])]
        {
            if amounts != [0; 2] {
                let id = measurements.id(quantity);
                measurements.add_many(site, id, amounts);
            }
        }
    }
}
