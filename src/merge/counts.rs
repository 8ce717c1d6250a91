//! From the kernel's readings and overflow samples to each thread's counts by call path.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::reported::ThreadReported;
use super::totals::{Member, Readings, Total, shares, totals};
use super::warnings::some_of;
use crate::model::{Burst, Count, Counter, NodeId, Thinning};
use crate::store::{CounterRecord, Journal, Owner, ThreadRecord, ThreadSums};

/// The counters of all hosts, and what there is to say about the hosts that lack one.
pub fn counters_of(journals: &[&Journal]) -> (Vec<Counter>, Vec<String>) {
    let mut counters = Vec::<Counter>::new();
    let mut lacks = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for Journal { host, counters: records, .. } in journals {
        for record in records {
            let known = counters.iter().position(|counter| counter.name == record.name);
            let index = known.unwrap_or_else(|| {
                counters.push(Counter { name: record.name.clone(), ..Counter::default() });
                counters.len() - 1
            });
            let counter = &mut counters[index];
            if let Some(reason) = &record.lack {
                lacks.entry((&record.name, reason)).or_default().insert(&host.name);
            } else if !counter.formulas.contains(&record.formula) {
                counter.formulas.push(record.formula.clone());
                counter.canonical.clone_from(&record.canonical);
                counter.is_sampled |= record.is_sampled;
                counter.skips_cores |= record.skips_cores;
            }
        }
    }
    let warn =
        |((name, reason), hosts)| format!("{name} was not counted on {}: {reason}", some_of(hosts));
    (counters, lacks.into_iter().map(warn).collect())
}

fn readings_of(journal: &Journal, counter: &CounterRecord, owner: Owner) -> Option<Readings> {
    let read = |term: &(u32, u32)| journal.readings.get(&(owner, term.1)).copied();
    counter.sums.iter().map(|sum| sum.iter().map(read).collect()).collect()
}

fn member(journal: &Journal, counter: &CounterRecord, thread: &ThreadRecord) -> Member {
    let own = readings_of(journal, counter, Owner::Thread(thread.id));
    let counted = own.iter().flatten().flatten().map(|reading| reading.enabled).max();
    let uncounted_nanos = match counted {
        Some(_) if thread.is_counted_from_start => 0,
        _ => thread.measured_nanos.saturating_sub(counted.unwrap_or(0)).max(1),
    };
    let sampled = counter.sums.iter().flatten().map(|(_, event)| {
        let samples = journal.sums.threads.get(&thread.id).and_then(|own| own.overflows.get(event));
        samples.map_or(0, |samples| samples.amounts.total())
    });
    Member { own, uncounted_nanos, sampled: sampled.collect() }
}

/// The totals of one journal's counters.
pub struct Counts<'a> {
    counters: &'a [CounterRecord],
    /// By thread, and position among the counters.
    totals: FxHashMap<(u32, usize), Total>,
}

/// What a thread's totals are shared among.
pub struct Sampled<'a, Place> {
    pub thread: u32,
    pub sums: &'a ThreadSums,
    /// Finds a journal's call path in the job's tree. `None` stands for events without a sample.
    pub place: Place,
    pub thinning: Thinning,
    /// More samples will come, so the events of a sampled counter can wait for one.
    pub awaits_samples: bool,
}

impl<'a> Counts<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let mut counts = Self { counters: &journal.counters, totals: FxHashMap::default() };
        let mut families = FxHashMap::<u32, Vec<&ThreadRecord>>::default();
        for thread in journal.threads.values().filter(|_| !journal.counters.is_empty()) {
            families.entry(thread.target).or_default().push(thread);
        }
        for (index, counter) in
            journal.counters.iter().enumerate().filter(|(_, counter)| counter.lack.is_none())
        {
            let events = counter.sums.iter().map(Vec::len).sum();
            for (&target, threads) in &families {
                let members: Vec<_> =
                    threads.iter().map(|own| member(journal, counter, own)).collect();
                let family = readings_of(journal, counter, Owner::Target(target));
                let all = totals(&members, family.as_ref(), events, counter.skips_cores);
                counts.totals.extend(threads.iter().map(|thread| (thread.id, index)).zip(all));
            }
        }
        counts
    }

    /// Shares the events of the counter `name` that are not `reported` yet among the thread's samples.
    pub fn count(
        &self,
        name: &str,
        sampled: &Sampled<impl Fn(Option<NodeId>) -> NodeId>,
        reported: &mut ThreadReported,
    ) -> Option<Count> {
        let &Sampled { thread, sums, ref place, thinning, awaits_samples } = sampled;
        let index = self.counters.iter().position(|counter| counter.name == name)?;
        let counter = &self.counters[index];
        let &Total { enabled, running, sampled_share, ref counts } =
            self.totals.get(&(thread, index))?;
        let sampling = (enabled as f64 * sampled_share) as u64;
        let mut count = Count { enabled, running, sampling, ..Count::default() };
        let mut costs = Vec::new();
        for (term, (&(weight, event), &(total, apportioned))) in
            counter.sums.iter().flatten().zip(counts).enumerate()
        {
            count.apportioned += apportioned.saturating_mul(weight.into());
            let samples = sums.overflows.get(&event);
            if awaits_samples && counter.is_sampled && samples.is_none() {
                continue;
            }
            let total = reported.events.entry((index, term)).or_default().rise_to(total);
            let total = total.saturating_mul(weight.into());
            let (nodes, mut weights): (Vec<_>, Vec<_>) =
                samples.iter().flat_map(|own| own.amounts.iter()).unzip();
            let seen = samples.map_or(0, |own| own.amounts.total());
            // A clock also counts in the kernel, where it gives no samples to scale up.
            let is_clock = counter.canonical.ends_with("-clock");
            weights.push(if is_clock { total.saturating_sub(seen) } else { (seen == 0).into() });
            costs.extend(
                nodes.into_iter().map(Some).chain([None]).map(place).zip(shares(total, &weights)),
            );
            count.samples += samples.map_or(0, |own| own.counts.total());

            let bursts = sums.tracks.iter().filter_map(|track| track.bursts.get(&event)).flatten();
            let weights: Vec<_> = bursts.clone().map(|burst| burst.events).collect();
            count.bursts.extend(bursts.zip(shares(total, &weights)).map(|(burst, events)| Burst {
                tick: thinning.thin(burst.tick).into(),
                node: place(Some(burst.node)),
                phase: burst.phase,
                events,
            }));
        }
        count.costs = costs.into_iter().collect();
        Some(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{Batch, Reading, Samples};

    #[test]
    fn a_weighted_sum_follows_the_samples_of_each_term() {
        let reading =
            |(event, count)| ((Owner::Thread(0), event), Reading { count, enabled: 9, running: 9 });
        let samples = |(of, node, weight)| Samples {
            thread: 0,
            of,
            counts: [(NodeId(node), 1)].into_iter().collect(),
            amounts: [(NodeId(node), weight)].into_iter().collect(),
        };
        let mut journal = Journal::default();
        journal.add(Batch {
            threads: vec![ThreadRecord { is_counted_from_start: true, ..Default::default() }],
            counters: vec![CounterRecord {
                sums: vec![vec![(1, 0), (4, 1), (8, 2)]],
                ..Default::default()
            }],
            readings: [(0, 200), (1, 120), (2, 1)].map(reading).into(),
            overflows: [(0, 5, 30), (0, 6, 10), (1, 6, 7)].map(samples).into(),
            ..Batch::default()
        });
        let sampled = Sampled {
            thread: 0,
            sums: &journal.sums.threads[&0],
            place: |node: Option<NodeId>| node.unwrap_or(NodeId(9)),
            thinning: Thinning::default(),
            awaits_samples: false,
        };
        let flops =
            Counts::of(&journal).count("", &sampled, &mut ThreadReported::default()).unwrap();
        assert_eq!(
            flops.costs.iter().collect::<Vec<_>>(),
            [(NodeId(5), 150), (NodeId(6), 50 + 4 * 120), (NodeId(9), 8)]
        );
    }
}
