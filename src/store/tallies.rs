//! The part of a journal that is added up.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Overflows, Owner, Reading, Times, Track};
use crate::model::{Costs, NodeId, PathSums};

/// A thread's times from this many chunks are added up at once.
const PILE: usize = 32;

#[derive(Debug, Default)]
pub struct Tallies {
    pub threads: FxHashMap<u32, OfThread>,
    /// By thread, event and path.
    pub overflows: FxHashMap<(u32, u32, NodeId), Overflows>,
    pub readings: BTreeMap<(Owner, u32), Reading>,
    sums: PathSums,
}

#[derive(Debug, Default)]
pub struct OfThread {
    pub times: Times,
    pub tracks: Vec<Track>,
    pile: Vec<Times>,
}

impl OfThread {
    fn add_up(&mut self, sums: &mut PathSums) {
        let pile = std::mem::take(&mut self.pile);
        let mut sum = |part: fn(&Times) -> &Costs| {
            pile.iter().chain([&self.times]).for_each(|times| sums.add_all(part(times).iter()));
            sums.take()
        };
        (self.times.on_cpu, self.times.off_cpu) =
            (sum(|times| &times.on_cpu), sum(|times| &times.off_cpu));
        pile.iter().for_each(|more| self.times.stacks += more.stacks);
    }
}

impl Tallies {
    pub(super) fn add(&mut self, times: Vec<Times>, tracks: Vec<Track>, overflows: Vec<Overflows>) {
        for more in times {
            let own = self.threads.entry(more.thread).or_default();
            if own.times == Times::default() {
                own.times = more;
                continue;
            }
            own.pile.push(more);
            if own.pile.len() == PILE {
                own.add_up(&mut self.sums);
            }
        }
        for track in tracks {
            self.threads.entry(track.thread).or_default().tracks.push(track);
        }
        for more in overflows {
            let nothing = Overflows { samples: 0, weight: 0, ..more };
            let sum = self.overflows.entry((more.thread, more.event, more.node)).or_insert(nothing);
            (sum.samples, sum.weight) =
                (sum.samples.saturating_add(more.samples), sum.weight.saturating_add(more.weight));
        }
    }

    /// Completes each thread's `times`, and returns the time on the CPU of all together.
    pub(super) fn finish(&mut self) -> Costs {
        let mut sums = std::mem::take(&mut self.sums);
        self.threads
            .values_mut()
            .filter(|own| !own.pile.is_empty())
            .for_each(|own| own.add_up(&mut sums));
        self.threads.values().for_each(|own| sums.add_all(own.times.on_cpu.iter()));
        sums.take()
    }

    pub fn tracks(&self, thread: u32) -> &[Track] {
        self.threads.get(&thread).map_or(&[], |own| &own.tracks)
    }
}
