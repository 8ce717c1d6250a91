//! The threads of a live profile: their order, their totals, and their last ticks.

use std::collections::BTreeMap;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::ledger::{Slice, Slices};
use crate::merge::HostJournal;
use crate::merge::openmp::{OpenRegions, Placer};
use crate::merge::ranks::Numbering;
use crate::merge::threads::ranks_of;
use crate::model::{Block, Burst, Count, Counter, HostId, Id, NodeId, PathSums, Profile, Thread};

/// The longest that any view looks back.
const KEPT_TICKS: u32 = 12;

/// Where each journal's threads are in the profile, by their ids.
pub type Positions = Vec<FxHashMap<u32, usize>>;

/// Orders and numbers the threads as the merge does. `before` is the last result.
pub fn arrange(
    profile: &mut Profile,
    journals: &[HostJournal],
    numbering: &Numbering,
    before: &Positions,
) -> Positions {
    let mut all = Vec::new();
    for (index, journal) in journals.iter().enumerate() {
        let host =
            HostId::from_index(profile.hosts.partition_point(|host| host.name < journal.host.name));
        for record in ranks_of(journal).into_iter().flatten() {
            let known = before.get(index).and_then(|known| known.get(&record.id));
            let mut thread =
                known.map(|&at| std::mem::take(&mut profile.threads[at])).unwrap_or_default();
            (thread.rank, thread.host) = (numbering.rank(&record.rank), host);
            (thread.pid, thread.tid) = (record.pid, record.tid);
            thread.name.clone_from(&record.name);
            thread.counts.resize(profile.counters.len(), None);
            all.push((index, record.id, thread));
        }
    }
    all.sort_by_key(|(.., thread)| thread.rank);
    let mut positions = vec![FxHashMap::default(); journals.len()];
    profile.threads.clear();
    for (journal, id, thread) in all {
        let before = profile.threads.last().filter(|before| before.rank == thread.rank);
        let number = before.map_or(0, |before| before.number + 1);
        positions[journal].insert(id, profile.threads.len());
        profile.threads.push(Thread { number, ..thread });
    }
    positions
}

pub fn place_workers(slices: &mut Slices, journal: &HostJournal, placer: &mut Placer) {
    let process = |slice: &Slice| journal.journal.threads.get(&slice.thread).map(|t| t.process);
    slices.each.sort_by_cached_key(process);
    let (mut block, mut own) = (Vec::with_capacity(slices.block.len()), [Vec::new(), Vec::new()]);
    for team in slices.each.chunk_by_mut(|a, b| process(a) == process(b)) {
        let mut open = OpenRegions::default();
        for (index, slice) in team.iter_mut().enumerate() {
            slice.counts.values_mut().for_each(|counted| placer.place(&mut counted.costs, &open));
            for (costs, bounds) in own.iter_mut().zip(slice.bounds.windows(2)) {
                costs.extend_from_slice(&slices.block[bounds[0]..bounds[1]]);
                placer.place(costs, &open);
            }
            slice.bounds[0] = block.len();
            for (costs, end) in own.iter_mut().zip(&mut slice.bounds[1..]) {
                placer.learn(costs, index == 0, &mut open);
                block.append(costs);
                *end = block.len();
            }
        }
    }
    slices.block = block.into();
}

/// `bounds` are as in a slice.
fn add_time(
    thread: &mut Thread,
    block: &Block,
    [start, middle, end]: [usize; 3],
    [tick, latest]: [u32; 2],
) {
    thread.costs.add(&block[start..middle]);
    thread.waits.add(&block[middle..end]);
    thread.recent.forget_before((latest + 1).saturating_sub(KEPT_TICKS));
    if tick + KEPT_TICKS > latest {
        thread.recent.add(tick, block, start..end);
    }
}

/// A slice, with its thread's position and its tick in the profile.
pub struct News<'a> {
    pub position: usize,
    pub tick: u32,
    pub slice: &'a Slice,
    pub block: &'a Block,
    pub journal: &'a HostJournal,
}

pub fn add_all(profile: &mut Profile, mut news: Vec<News>) {
    let Profile { threads, counters, pooled, grid, .. } = profile;
    let latest = grid.ticks.saturating_sub(1);
    let are_helpers: Vec<_> = threads.iter().map(|thread| thread.is_helper).collect();
    news.sort_by_key(|news| news.position);
    let add_own = |(position, thread): (usize, &mut Thread)| {
        let own = news[news.partition_point(|news| news.position < position)..].iter();
        own.take_while(|news| news.position == position)
            .for_each(|news| add(thread, news, latest, counters));
    };
    rayon::join(
        || pool(pooled, &news, &are_helpers, latest),
        || threads.par_iter_mut().enumerate().for_each(add_own),
    );
}

fn add(thread: &mut Thread, news: &News, latest: u32, counters: &[Counter]) {
    let &News { tick, slice, block, journal, .. } = news;
    thread.stacks += slice.stacks;
    add_time(thread, block, slice.bounds, [tick, latest]);
    for (&own, counted) in &slice.counts {
        let name = &journal.journal.counters[own].name;
        let Some(index) = counters.iter().position(|counter| counter.name == *name) else {
            continue;
        };
        let count: &mut Count = thread.counts[index].get_or_insert_default();
        (count.enabled, count.running, count.sampling) =
            (counted.enabled, counted.running, counted.running);
        count.samples += counted.samples;
        count.costs.add(&counted.costs);
        count.bursts.extend(counted.costs.iter().map(|&(node, events)| Burst {
            tick,
            node,
            phase: 1,
            events,
        }));
        count.bursts.retain(|burst| burst.tick + KEPT_TICKS > latest);
    }
}

fn pool(pooled: &mut [Thread], news: &[News], are_helpers: &[bool], latest: u32) {
    let mut sums = BTreeMap::<(u32, bool), [PathSums; 2]>::new();
    for &News { position, tick, slice, block, .. } in news {
        // All that is too old to keep needs no tick of its own.
        let key = (tick.max(latest.saturating_sub(KEPT_TICKS)), are_helpers[position]);
        for (sums, bounds) in sums.entry(key).or_default().iter_mut().zip(slice.bounds.windows(2)) {
            block[bounds[0]..bounds[1]].iter().for_each(|&(node, cost)| sums.add(node, cost));
        }
    }
    for ((tick, is_helper), [mut costs, mut waits]) in sums {
        let mut block = Vec::new();
        let bounds = [0, costs.move_to(&mut block), waits.move_to(&mut block)];
        add_time(&mut pooled[usize::from(is_helper)], &block.into(), bounds, [tick, latest]);
    }
}

fn sum(all: impl Iterator<Item = (NodeId, u64)>) -> Vec<(NodeId, u64)> {
    let (mut sums, mut costs) = (PathSums::default(), Vec::new());
    sums.add_all(all);
    sums.move_to(&mut costs);
    costs
}

/// For when threads have changed their roles.
pub fn pool_afresh(threads: &[Thread], latest: u32) -> Vec<Thread> {
    let pool = |is_helper: bool| {
        let own = || threads.iter().filter(|thread| thread.is_helper == is_helper);
        let mut pooled = Thread { is_helper, ..Thread::default() };
        pooled.costs.add(&sum(own().flat_map(|thread| thread.costs.iter())));
        pooled.waits.add(&sum(own().flat_map(|thread| thread.waits.iter())));
        for tick in (latest + 1).saturating_sub(KEPT_TICKS)..=latest {
            let pieces = own().flat_map(|thread| thread.recent.between(tick..tick + 1));
            let block = Block::from(sum(pieces.flatten().copied()));
            pooled.recent.add(tick, &block, 0..block.len());
        }
        pooled
    };
    [false, true].map(pool).into()
}
