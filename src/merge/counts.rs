//! From the kernel's readings and overflow samples to each thread's counts by call path.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::HostJournal;
use super::ranks::some_of;
use super::totals::{Member, Readings, Total, shares, totals};
use crate::model::{Burst, Count, Counter, NodeId};
use crate::store::{CounterRecord, Journal, Overflows, Owner, Reading, ThreadRecord, Track};

/// The counters of all hosts, and what there is to say about the hosts that lack one.
pub fn counters_of(journals: &[HostJournal]) -> (Vec<Counter>, Vec<String>) {
    let mut counters = Vec::<Counter>::new();
    let mut lacks = BTreeMap::<(&str, &str), BTreeSet<&str>>::new();
    for HostJournal { host, journal } in journals {
        for record in &journal.counters {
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

pub fn readings_of(
    all: &BTreeMap<(Owner, u32), Reading>,
    counter: &CounterRecord,
    owner: Owner,
) -> Option<Readings> {
    let read = |term: &(u32, u32)| all.get(&(owner, term.1)).copied();
    counter.sums.iter().map(|sum| sum.iter().map(read).collect()).collect()
}

/// One journal's counts.
pub struct Counts<'a> {
    journal: &'a Journal,
    /// By thread, and position among the journal's counters.
    totals: FxHashMap<(u32, usize), Total>,
    /// By thread and event.
    overflows: FxHashMap<(u32, u32), Vec<&'a Overflows>>,
}

impl<'a> Counts<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let mut counts =
            Self { journal, totals: FxHashMap::default(), overflows: FxHashMap::default() };
        for own in journal.tallies.overflows.values() {
            counts.overflows.entry((own.thread, own.event)).or_default().push(own);
        }
        counts.overflows.values_mut().for_each(|all| all.sort_unstable_by_key(|own| own.node));
        let mut families = FxHashMap::<u32, Vec<&ThreadRecord>>::default();
        journal.threads.values().for_each(|t| families.entry(t.target).or_default().push(t));
        for (index, counter) in
            journal.counters.iter().enumerate().filter(|(_, counter)| counter.lack.is_none())
        {
            let readings = |owner| readings_of(&journal.tallies.readings, counter, owner);
            let member = |thread: &&ThreadRecord| {
                let own = readings(Owner::Thread(thread.id));
                let counted = own.iter().flatten().flatten().map(|reading| reading.enabled).max();
                let uncounted_nanos = match counted {
                    Some(_) if thread.is_counted_from_start => 0,
                    _ => thread.measured_nanos.saturating_sub(counted.unwrap_or(0)).max(1),
                };
                let samples = |term: &(u32, u32)| {
                    counts.overflows.get(&(thread.id, term.1)).into_iter().flatten()
                };
                let sampled = counter
                    .sums
                    .iter()
                    .flatten()
                    .map(|term| samples(term).map(|own| own.weight).sum());
                Member { own, uncounted_nanos, sampled: sampled.collect() }
            };
            for (&target, threads) in &families {
                let (members, family): (Vec<_>, _) =
                    (threads.iter().map(member).collect(), readings(Owner::Target(target)));
                let all = totals(
                    &members,
                    family.as_ref(),
                    counter.sums.concat().len(),
                    counter.skips_cores,
                );
                counts.totals.extend(threads.iter().map(|thread| (thread.id, index)).zip(all));
            }
        }
        counts
    }

    /// `place` finds a journal's call path in the job's tree, and `None` is that of no sample.
    pub fn count(
        &self,
        thread: u32,
        name: &str,
        place: impl Fn(Option<NodeId>) -> NodeId,
        tick: impl Fn(u64) -> u32,
    ) -> Option<Count> {
        let index = self.journal.counters.iter().position(|counter| counter.name == name)?;
        let Total { enabled, running, sampled_share, ref counts } =
            *self.totals.get(&(thread, index))?;
        let (mut count, mut costs) = (
            Count {
                enabled,
                running,
                sampling: (enabled as f64 * sampled_share) as u64,
                ..Count::default()
            },
            BTreeMap::<NodeId, u64>::new(),
        );
        for (&(weight, event), &(total, apportioned)) in
            self.journal.counters[index].sums.iter().flatten().zip(counts)
        {
            let total = total.saturating_mul(weight.into());
            count.apportioned += apportioned.saturating_mul(weight.into());
            let overflows = self.overflows.get(&(thread, event)).map_or(&[][..], Vec::as_slice);
            let mut weights: Vec<_> = overflows.iter().map(|own| own.weight).collect();
            // A clock also counts in the kernel, where it gives no samples to scale up.
            let (sampled, is_clock) = (
                weights.iter().sum::<u64>(),
                self.journal.counters[index].canonical.ends_with("-clock"),
            );
            weights.push(if is_clock {
                total.saturating_sub(sampled)
            } else {
                (sampled == 0).into()
            });
            let nodes = overflows.iter().map(|own| Some(own.node)).chain([None]);
            nodes
                .zip(shares(total, &weights))
                .for_each(|(node, part)| *costs.entry(place(node)).or_default() += part);
            count.samples += overflows.iter().map(|own| own.samples).sum::<u64>();

            let pulses = self.journal.tallies.tracks(thread).iter().flat_map(Track::pulses);
            let pulses: Vec<_> = pulses.filter(|pulse| pulse.event == event).collect();
            let weights: Vec<_> = pulses.iter().map(|pulse| pulse.weight).collect();
            for (pulse, events) in pulses.iter().zip(shares(total, &weights)) {
                let (tick, node) = (tick(pulse.tick), place(Some(pulse.node)));
                count.bursts.push(Burst { tick, node, phase: pulse.phase, events });
            }
        }
        count.costs = costs.into_iter().collect();
        Some(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_weighted_sum_follows_the_samples_of_each_term() {
        let mut journal = Journal::default();
        journal
            .threads
            .insert(0, ThreadRecord { is_counted_from_start: true, ..Default::default() });
        journal
            .counters
            .push(CounterRecord { sums: vec![vec![(1, 0), (4, 1), (8, 2)]], ..Default::default() });
        for (event, count) in [(0, 200), (1, 120), (2, 1)] {
            journal
                .tallies
                .readings
                .insert((Owner::Thread(0), event), Reading { count, enabled: 9, running: 9 });
        }
        for (event, node, weight) in [(0, NodeId(5), 30), (0, NodeId(6), 10), (1, NodeId(6), 7)] {
            journal
                .tallies
                .overflows
                .insert((0, event, node), Overflows { thread: 0, event, node, samples: 1, weight });
        }
        let flops =
            Counts::of(&journal).count(0, "", |node| node.unwrap_or(NodeId(9)), |_| 0).unwrap();
        assert_eq!(
            flops.costs.iter().collect::<Vec<_>>(),
            [(NodeId(5), 150), (NodeId(6), 50 + 4 * 120), (NodeId(9), 8)]
        );
    }
}
