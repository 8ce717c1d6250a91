//! Matching the time of each call path with the files that were in use meanwhile. Which paths are I/O is
//! known only once they have names, so the queries pick those out.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;

use rustc_hash::FxHashMap;

use super::file_use::{FileWatcher, REQUEST_NANOS, Use};
use crate::collect::aggregator::{Aggregator, Measurements, Stretch};
use crate::collect::clock::Clock;
use crate::collect::tasks::Tasks;

/// A use of a file also stands for this many nanoseconds before it, and for all of a stay in the kernel that
/// reaches into those.
const LEAD: u64 = 40_000_000;
/// Each process keeps so many stretches and uses, to wait for the other.
const KEPT: usize = 256;
/// So many nanoseconds in the kernel between two drains may be I/O.
const NOTABLE_KERNEL_NANOS: u64 = 1_000_000;

#[derive(Default)]
struct Matching {
    stretches: VecDeque<Stretch>,
    /// The start and the end of each use, and its file's measurement.
    uses: VecDeque<(u64, u64, u32)>,
    /// When it was last asked to be watched as sure to read or write, and at all.
    asked: [u64; 2],
}

#[derive(Default)]
pub struct Files {
    /// It starts when it is first needed.
    watcher: Option<Option<FileWatcher>>,
    processes: FxHashMap<i32, Matching>,
    pub warning: Option<String>,
}

impl Matching {
    /// Matches the stretches that later uses can add nothing to, or `all`.
    fn match_up(&mut self, all: bool, measurements: &mut Measurements) {
        let known_until = self.uses.back().map_or(0, |own| own.1);
        // A long call comes in several stretches, and only its end has a use.
        let mut waiting = VecDeque::new();
        while let Some(mut stretch) = self.stretches.pop_front() {
            let goes_on = |next: &Stretch| {
                (next.thread, next.node) == (stretch.thread, stretch.node)
                    && next.until.saturating_sub(next.nanos) < stretch.until + LEAD
            };
            if let Some(next) =
                self.stretches.front_mut().filter(|next| stretch.is_in_kernel && goes_on(next))
                && stretch.until > known_until
            {
                next.nanos += std::mem::take(&mut stretch.nanos);
            } else if !all && stretch.until > known_until {
                waiting.push_back(stretch);
            } else {
                self.label(&stretch, measurements);
            }
        }
        waiting.drain(..waiting.len().saturating_sub(KEPT));
        self.stretches = waiting;
    }

    fn label(&self, stretch: &Stretch, measurements: &mut Measurements) {
        let start = stretch.until.saturating_sub(stretch.nanos);
        for &(from, until, file) in &self.uses {
            let overlap = until.min(stretch.until).saturating_sub(from.max(start));
            if overlap > 0 && until < stretch.until + LEAD {
                measurements.add(stretch.thread, file, stretch.node, overlap);
            }
        }
    }
}

impl Files {
    /// `is_sure` says that the process does read or write. Otherwise it is only in the kernel.
    pub fn watch(&mut self, pid: i32, is_sure: bool, clock: &Clock) {
        let (own, now) = (self.processes.entry(pid).or_default(), clock.unix_now());
        if now > own.asked[usize::from(!is_sure)] + REQUEST_NANOS / 2 {
            own.asked[usize::from(!is_sure)..].fill(now);
            let refuse = |error| {
                self.warning = Some(format!(
                    "files cannot be watched ({error}), so `io` names only those that a thread slept on."
                ))
            };
            let watcher = self
                .watcher
                .get_or_insert_with(|| FileWatcher::start(clock.clone()).map_err(refuse).ok());
            watcher.iter().for_each(|watcher| watcher.watch(pid, is_sure));
        }
    }

    pub fn spent_nanos(&self) -> u64 {
        self.watcher.iter().flatten().map(|own| own.spent_nanos.load(Ordering::Relaxed)).sum()
    }

    /// `pids` has the process of each thread that has new stretches.
    pub fn update(
        &mut self,
        pids: &FxHashMap<u32, i32>,
        tasks: &Tasks,
        aggregator: &mut Aggregator,
        clock: &Clock,
    ) {
        let mut in_kernel = FxHashMap::<i32, u64>::default();
        for stretch in aggregator.stretches.drain(..) {
            let Some(&pid) = pids.get(&stretch.thread) else { continue };
            *in_kernel.entry(pid).or_default() +=
                if stretch.is_in_kernel { stretch.nanos } else { 0 };
            self.processes.entry(pid).or_default().stretches.push_back(stretch);
        }
        for (pid, _) in in_kernel.into_iter().filter(|own| own.1 >= NOTABLE_KERNEL_NANOS) {
            self.watch(pid, false, clock);
        }
        let uses = self.watcher.iter().flatten().flat_map(|watcher| watcher.uses.try_iter());
        for Use { pid, path, is_transfer, from, until } in uses {
            let Some(own) = self.processes.get_mut(&pid) else { continue };
            own.uses.push_back((from, until, aggregator.measurements.file(&path, is_transfer)));
            own.uses.drain(..own.uses.len().saturating_sub(KEPT));
        }
        let now = clock.unix_now();
        self.processes.retain(|pid, own| {
            let is_alive = tasks.processes.get(pid).is_some_and(|process| process.is_alive());
            own.match_up(!is_alive, &mut aggregator.measurements);
            is_alive
        });
        let is_busy =
            |pid| self.processes.get(&pid).is_some_and(|own| now < own.asked[0] + REQUEST_NANOS);
        let traced = tasks.threads.values().filter(|thread| is_busy(thread.record.pid));
        aggregator.traced.clear();
        aggregator.traced.extend(traced.map(|thread| thread.record.id));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeId;
    use crate::store::Batch;

    const MS: u64 = 1_000_000;

    #[test]
    fn a_long_call_goes_whole_to_the_file_that_it_ends_on_and_earlier_work_to_none() {
        let (mut own, mut measurements) = (Matching::default(), Measurements::default());
        let mut run = |own: &mut Matching, node, from: u64, until: u64| {
            let (node, nanos) = (NodeId(node), (until - from) * MS);
            own.stretches.push_back(Stretch {
                thread: 0,
                node,
                until: until * MS,
                nanos,
                is_in_kernel: true,
            });
            own.match_up(false, &mut measurements);
        };
        run(&mut own, 1, 0, 100);
        run(&mut own, 2, 200, 600);
        run(&mut own, 2, 600, 1000);
        run(&mut own, 2, 1000, 1110);
        own.uses.extend([(0, 1100 * MS, 7), (1100 * MS, 1111 * MS, 8)]);
        own.match_up(false, &mut measurements);
        let mut batch = Batch::default();
        measurements.fill(&mut batch);
        let found = batch
            .labelled
            .iter()
            .flat_map(|own| own.amounts.iter().map(|(node, nanos)| (own.of, node.0, nanos / MS)));
        assert_eq!(found.collect::<Vec<_>>(), [(7, 2, 900), (8, 2, 10)]);
    }
}
