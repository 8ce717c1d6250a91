//! One second of one journal, and how it is added to the threads of a snapshot.

use std::mem::take;

use rustc_hash::FxHashMap;

use super::input::RECENT_SECONDS;
use super::plan::Part;
use crate::model::{Block, Burst, Count, LabelledSamples, NodeId, PathSums, Thread};

pub struct Second {
    /// Counted from 1970.
    pub number: u64,
    pub part: Part,
    /// For each thread, where in the part's block its costs start, its waits start, and those end.
    bounds: Vec<[usize; 3]>,
}

/// The costs and the waits of the workers, and then those of the helpers.
pub type PoolSums = [[PathSums; 2]; 2];

/// The tick that something happened at, and the profile's latest.
#[derive(Clone, Copy)]
pub struct When {
    pub tick: u32,
    pub latest: u32,
}

impl When {
    fn oldest_kept(self) -> u32 {
        (self.latest + 1).saturating_sub(RECENT_SECONDS)
    }
}

impl Second {
    pub fn new(number: u64, mut part: Part) -> Self {
        let lengths = part
            .threads
            .iter()
            .map(|thread| thread.costs.unpacked_len() + thread.waits.unpacked_len());
        part.block.reserve_exact(lengths.sum());
        let bounds = part.threads.iter_mut().map(|thread| {
            let start = part.block.len();
            let [middle, end] = [&mut thread.costs, &mut thread.waits].map(|costs| {
                take(costs).append_to(&mut part.block);
                part.block.len()
            });
            [start, middle, end]
        });
        let bounds = bounds.collect();
        part.block.shrink_to_fit();
        Self { number, part, bounds }
    }

    /// Adds each thread to its total, which `totals` has by id, and to the `pool` of its role.
    pub fn add_to(self, totals: &mut FxHashMap<u32, &mut Thread>, pool: &mut PoolSums, when: When) {
        let Part { threads, thread_ids, block, .. } = self.part;
        let block = Block::new(block);
        for ((more, id), bounds) in threads.into_iter().zip(thread_ids).zip(self.bounds) {
            let Some(total) = totals.get_mut(&id) else { continue };
            for (sums, part) in pool[usize::from(total.is_helper)].iter_mut().zip(bounds.windows(2))
            {
                sums.add_all(block[part[0]..part[1]].iter().copied());
            }
            add_time(total, &block, bounds, when);
            total.stacks += more.stacks;
            total.counts.resize(total.counts.len().max(more.counts.len()), None);
            for (sum, count) in total.counts.iter_mut().zip(more.counts) {
                count.into_iter().for_each(|count| add_count(sum, count, when));
            }
            more.labelled
                .into_iter()
                .for_each(|samples| add_labelled(&mut total.labelled, samples));
        }
    }
}

/// Adds the `costs` and `waits` of one tick to a pooled thread.
pub fn add_to_pool(
    pooled: &mut Thread,
    costs: &[(NodeId, u64)],
    waits: &[(NodeId, u64)],
    when: When,
) {
    let block = Block::new([costs, waits].concat());
    add_time(pooled, &block, [0, costs.len(), block.len()], when);
}

fn add_time(total: &mut Thread, block: &Block, [start, middle, end]: [usize; 3], when: When) {
    total.costs.add(block[start..middle].iter().copied());
    total.waits.add(block[middle..end].iter().copied());
    total.recent.add(when.tick, block, start..end);
    total.recent.forget_before(when.oldest_kept());
}

/// The times of `count` are those of the whole run so far, and its samples those of one second.
fn add_count(total: &mut Option<Count>, count: Count, when: When) {
    let Count { mut costs, mut bursts, samples, .. } = total.take().unwrap_or_default();
    costs.add(count.costs.iter());
    let tick = when.tick.into();
    bursts.extend(count.costs.iter().map(|(node, events)| Burst { tick, node, phase: 1, events }));
    bursts.retain(|burst| burst.tick >= when.oldest_kept().into());
    *total = Some(Count { costs, bursts, samples: samples + count.samples, ..count });
}

fn add_labelled(totals: &mut Vec<LabelledSamples>, samples: LabelledSamples) {
    match totals.binary_search_by_key(&samples.measurement, |own| own.measurement) {
        Ok(known) => {
            totals[known].counts.add(samples.counts.iter());
            totals[known].amounts.add(samples.amounts.iter());
        }
        Err(place) => totals.insert(place, samples),
    }
}
