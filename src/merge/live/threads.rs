//! The threads of a live profile: their order, their totals, and their last ticks.

use rustc_hash::FxHashMap;

use super::ledger::{Costs, Slice};
use crate::merge::HostJournal;
use crate::merge::openmp::{OpenRegions, Placer};
use crate::merge::ranks::Numbering;
use crate::merge::threads::ranks_of;
use crate::model::{Burst, Count, Counter, HostId, Id, NodeId, Profile, Thread};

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

/// `slices` are those of one journal.
pub fn place_workers(slices: &mut [Slice], journal: &HostJournal, placer: &mut Placer) {
    let process = |slice: &Slice| journal.journal.threads.get(&slice.thread).map(|t| t.process);
    slices.sort_by_cached_key(|slice| (slice.tick, process(slice), slice.thread));
    for team in slices.chunk_by_mut(|a, b| (a.tick, process(a)) == (b.tick, process(b))) {
        let mut openings = OpenRegions::default();
        for (index, slice) in team.iter_mut().enumerate() {
            let counts = slice.counts.values_mut().map(|counted| &mut counted.costs);
            for costs in [&mut slice.costs, &mut slice.waits].into_iter().chain(counts) {
                placer.place(costs, &openings);
            }
            for costs in [&slice.costs, &slice.waits] {
                placer.learn(costs, index == 0, &mut openings);
            }
        }
    }
}

fn add_to(totals: &mut Costs, more: &Costs) {
    for &(node, cost) in more {
        match totals.binary_search_by_key(&node, |total| total.0) {
            Ok(known) => totals[known].1 += cost,
            Err(place) => totals.insert(place, (node, cost)),
        }
    }
}

/// `tick` is the slice's on the profile's grid, and `latest` the grid's last.
pub fn add(
    thread: &mut Thread,
    slice: &Slice,
    [tick, latest]: [u32; 2],
    (journal, counters): (&HostJournal, &[Counter]),
) {
    let burst = |&(node, events): &(NodeId, u64)| Burst { tick, node, phase: 1, events };
    let is_kept = |tick: u32| tick + KEPT_TICKS > latest;
    thread.stacks += slice.stacks;
    add_to(&mut thread.costs, &slice.costs);
    add_to(&mut thread.waits, &slice.waits);
    thread.recent.drain(..thread.recent.partition_point(|burst| !is_kept(burst.tick)));
    // A clock can be set back.
    if is_kept(tick) && thread.recent.back().is_none_or(|last| last.tick <= tick) {
        thread.recent.extend(slice.costs.iter().chain(&slice.waits).map(burst));
    }
    for (&own, counted) in &slice.counts {
        let name = &journal.journal.counters[own].name;
        let Some(index) = counters.iter().position(|counter| counter.name == *name) else {
            continue;
        };
        let count: &mut Count = thread.counts[index].get_or_insert_default();
        (count.enabled, count.running, count.sampling) =
            (counted.enabled, counted.running, counted.running);
        count.samples += counted.samples;
        add_to(&mut count.costs, &counted.costs);
        count.bursts.extend(counted.costs.iter().map(burst));
        count.bursts.retain(|burst| is_kept(burst.tick));
    }
}
