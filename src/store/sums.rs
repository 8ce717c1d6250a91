//! The samples of some batches, added up by thread and call path.

use std::collections::BTreeMap;
use std::mem::take;

use rustc_hash::FxHashMap;

use super::records::{Samples, Times};
use super::track::Track;
use crate::model::{Costs, NodeId, PathSums, StackCounts};

/// Adding up means unpacking the whole sum, so it waits until a pile has this many pieces.
const PIECES: usize = 32;

/// Costs that arrive in pieces.
#[derive(Debug, Default)]
pub struct Pile {
    /// Most piles have no more than one piece, which so needs no list.
    first: Costs,
    later: Vec<Costs>,
    total: u64,
}

/// One thread's samples of one event or measurement.
#[derive(Debug, Default)]
pub struct SampleSums {
    pub counts: Pile,
    pub amounts: Pile,
}

#[derive(Debug, Default)]
pub struct ThreadSums {
    pub stacks: StackCounts,
    pub on_cpu: Pile,
    pub off_cpu: Pile,
    pub in_kernel: Pile,
    pub tracks: Vec<Track>,
    /// The samples of counters, by event.
    pub overflows: BTreeMap<u32, SampleSums>,
    /// The other samples, by measurement.
    pub labelled: BTreeMap<u32, SampleSums>,
}

#[derive(Debug, Default)]
pub struct Sums {
    pub threads: FxHashMap<u32, ThreadSums>,
    scratch: PathSums,
}

impl Pile {
    fn add(&mut self, piece: Costs, scratch: &mut PathSums) {
        self.total = self.total.saturating_add(piece.total());
        if self.first.is_empty() {
            self.first = piece;
        } else if !piece.is_empty() {
            self.later.push(piece);
        }
        if self.later.len() == PIECES {
            self.add_up(scratch);
        }
    }

    fn add_up(&mut self, scratch: &mut PathSums) {
        if !self.later.is_empty() {
            self.pieces().for_each(|piece| scratch.add_all(piece.iter()));
            (self.first, self.later) = (scratch.take(), Vec::new());
        }
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Costs> + Clone {
        std::iter::once(&self.first).chain(&self.later)
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    /// A path can come more than once, unless the sums have just been added up.
    pub fn iter(&self) -> impl Iterator<Item = (NodeId, u64)> + Clone {
        self.pieces().flat_map(Costs::iter)
    }

    pub fn to_costs(&self) -> Costs {
        if self.later.is_empty() { self.first.clone() } else { self.iter().collect() }
    }
}

impl SampleSums {
    fn add(&mut self, samples: Samples, scratch: &mut PathSums) {
        self.counts.add(samples.counts, scratch);
        self.amounts.add(samples.amounts, scratch);
    }
}

impl Sums {
    pub fn add(&mut self, times: Vec<Times>, overflows: Vec<Samples>, labelled: Vec<Samples>) {
        let Self { threads, scratch } = self;
        for Times { thread, stacks, on_cpu, off_cpu, in_kernel } in times {
            let own = threads.entry(thread).or_default();
            own.stacks += stacks;
            own.on_cpu.add(on_cpu, scratch);
            own.off_cpu.add(off_cpu, scratch);
            own.in_kernel.add(in_kernel, scratch);
        }
        for samples in overflows {
            let own = threads.entry(samples.thread).or_default();
            own.overflows.entry(samples.of).or_default().add(samples, scratch);
        }
        for samples in labelled {
            let own = threads.entry(samples.thread).or_default();
            own.labelled.entry(samples.of).or_default().add(samples, scratch);
        }
    }

    /// Adds the totals that clocks and counters are set against, without the samples of `more`.
    pub fn add_totals(&mut self, more: &Self) {
        let add = |sum: &mut Pile, more: &Pile| sum.total = sum.total.saturating_add(more.total);
        for (&thread, more) in &more.threads {
            let own = self.threads.entry(thread).or_default();
            add(&mut own.on_cpu, &more.on_cpu);
            for (&event, samples) in &more.overflows {
                add(&mut own.overflows.entry(event).or_default().amounts, &samples.amounts);
            }
        }
    }

    pub fn add_track(&mut self, track: Track) {
        self.threads.entry(track.thread).or_default().tracks.push(track);
    }

    /// Leaves one piece in each pile, so that nothing shows how the samples were split into batches.
    /// Returns the time on the CPU of all threads together.
    pub fn add_up(&mut self) -> Costs {
        let mut scratch = take(&mut self.scratch);
        for own in self.threads.values_mut() {
            let samples = own.overflows.values_mut().chain(own.labelled.values_mut());
            let piles = samples.flat_map(|sums| [&mut sums.counts, &mut sums.amounts]);
            piles
                .chain([&mut own.on_cpu, &mut own.off_cpu, &mut own.in_kernel])
                .for_each(|pile| pile.add_up(&mut scratch));
        }
        self.threads.values().for_each(|own| scratch.add_all(own.on_cpu.first.iter()));
        scratch.take()
    }

    /// A thread's sampled nanoseconds.
    pub fn sampled(&self, thread: u32) -> u64 {
        self.threads.get(&thread).map_or(0, |own| own.on_cpu.total())
    }
}
