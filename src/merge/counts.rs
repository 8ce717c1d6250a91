//! From the kernel's readings and overflow samples to each thread's counts by call path.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::HostJournal;
use super::ranks::some_of;
use crate::model::{Burst, Count, Counter, NodeId};
use crate::store::{CounterRecord, Journal, Overflows, Reading, ReadingKey, ThreadRecord, Track};

/// Readings of running threads are not taken at one instant, so a smaller gap is no multiplexing.
const FULL_SHARE: f64 = 0.998;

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

/// One event on one thread.
#[derive(Clone, Debug, Default)]
struct Measured<'a> {
    reading: Reading,
    /// The sum over all threads of its target.
    family: Reading,
    is_apportioned: bool,
    overflows: Vec<&'a Overflows>,
}

impl Measured<'_> {
    fn sampled(&self) -> u64 {
        self.overflows.iter().map(|overflows| overflows.weight).sum()
    }
}

/// By thread and event.
pub struct Events<'a>(FxHashMap<(u32, u32), Measured<'a>>);

impl<'a> Events<'a> {
    pub fn of(journal: &'a Journal) -> Self {
        let mut events = Self(FxHashMap::default());
        for overflows in journal.overflows.values() {
            let key = (overflows.thread, overflows.event);
            events.0.entry(key).or_default().overflows.push(overflows);
        }
        let mut families = FxHashMap::<u32, Vec<&ThreadRecord>>::default();
        journal.threads.values().for_each(|t| families.entry(t.target).or_default().push(t));
        let readings: Vec<_> = journal.readings.iter().collect();
        for readings in
            readings.chunk_by(|(a, _), (b, _)| (a.target, a.event) == (b.target, b.event))
        {
            // The sum over all threads sorts first.
            let (key, mut rest) = (readings[0].0, *readings[0].1);
            let mut unread = Vec::new();
            for &thread in families.get(&key.target).into_iter().flatten() {
                let own = ReadingKey { thread: Some(thread.id), ..*key };
                let measured = events.0.entry((thread.id, key.event)).or_default();
                measured.family = rest;
                match journal.readings.get(&own) {
                    Some(&own) => measured.reading = own,
                    None => unread.push(thread),
                }
            }
            if key.thread.is_none() {
                readings[1..].iter().for_each(|(_, ended)| rest = rest.less(**ended));
                events.apportion(rest, key.event, &unread);
            }
        }
        events
    }

    /// The followed thread never reports its own count, so it alone has the rest, unless others
    /// were still running or their reports were lost.
    fn apportion(&mut self, rest: Reading, event: u32, threads: &[&ThreadRecord]) {
        let mut sampled =
            |thread: &&ThreadRecord| self.0.entry((thread.id, event)).or_default().sampled();
        let samples: Vec<u64> = threads.iter().map(&mut sampled).collect();
        let times: Vec<u64> = threads.iter().map(|thread| thread.cpu_nanos.max(1)).collect();
        let samples_tell = samples.iter().sum::<u64>() > rest.count / 8;
        let counts = shares(rest.count, if samples_tell { &samples } else { &times });
        let parts = counts.zip(shares(rest.enabled, &times)).zip(shares(rest.running, &times));
        for (thread, ((count, enabled), running)) in threads.iter().zip(parts) {
            let measured = self.0.entry((thread.id, event)).or_default();
            measured.reading = Reading { count, enabled, running };
            measured.is_apportioned = threads.len() > 1;
        }
    }

    /// `place` finds a journal's call path in the job's tree, and `None` is that of no sample.
    pub fn count(
        &self,
        (thread, tracks): (u32, &[Track]),
        counter: &CounterRecord,
        place: impl Fn(Option<NodeId>) -> NodeId,
        tick: impl Fn(u64) -> u32,
    ) -> Option<Count> {
        let measured = |sum: &Vec<(u32, u32)>| -> Option<Vec<_>> {
            sum.iter()
                .map(|&(weight, event)| Some((weight, self.0.get(&(thread, event))?)))
                .collect()
        };
        let sums: Vec<_> = counter.sums.iter().map(measured).collect::<Option<_>>()?;
        let turns = |pick: fn(&Measured) -> Reading, is_full| {
            let readings =
                |sum: &Vec<(u32, &Measured)>| sum.iter().map(|term| pick(term.1)).collect();
            Turns::of(&sums.iter().map(readings).collect::<Vec<_>>(), counter.skips_cores, is_full)
        };
        // Threads that share a core can be given some of each other's enabled time.
        let family = turns(|event| event.family, false)?;
        let turns = turns(|event| event.reading, family.running == family.enabled)?;
        let mut count =
            Count { enabled: turns.enabled, running: turns.running, ..Count::default() };
        let mut costs = BTreeMap::<NodeId, u64>::new();
        let numbers = counter.sums.iter().flatten().map(|term| term.1);
        for ((&(weight, event), scale), number) in
            sums.iter().flatten().zip(turns.scales).zip(numbers)
        {
            let total = (event.reading.count as f64 * scale) as u64;
            let total = if scale == 1.0 { event.reading.count } else { total };
            let total = total.saturating_mul(weight.into());
            let pulses = tracks
                .iter()
                .flat_map(|track| track.pulses.iter().map(|pulse| (track.start, pulse)));
            let pulses: Vec<_> = pulses.filter(|(_, pulse)| pulse.event == number).collect();
            let weights: Vec<_> = pulses.iter().map(|(_, pulse)| pulse.weight).collect();
            count.bursts.extend(pulses.iter().zip(shares(total, &weights)).map(
                |(&(start, pulse), events)| Burst {
                    tick: tick(start.saturating_add(pulse.delay.into())),
                    node: place(Some(pulse.node)),
                    phase: pulse.phase,
                    events,
                },
            ));
            let mut overflows = event.overflows.clone();
            overflows.sort_unstable_by_key(|overflows| overflows.node);
            let mut weights: Vec<_> = overflows.iter().map(|overflows| overflows.weight).collect();
            weights.push((event.sampled() == 0).into());
            let nodes = overflows.iter().map(|overflows| Some(overflows.node)).chain([None]);
            for (node, part) in nodes.zip(shares(total, &weights)) {
                *costs.entry(place(node)).or_default() += part;
            }
            count.samples += overflows.iter().map(|overflows| overflows.samples).sum::<u64>();
            count.is_apportioned |= event.is_apportioned;
        }
        count.costs = costs.into_iter().filter(|(_, events)| *events > 0).collect();
        Some(count)
    }
}

/// Splits `total` in proportion to `weights`, and loses nothing to rounding.
pub fn shares(total: u64, weights: &[u64]) -> impl Iterator<Item = u64> {
    let all = weights.iter().map(|&weight| u128::from(weight)).sum::<u128>().max(1);
    weights.iter().scan((0u128, 0), move |(so_far, given), &weight| {
        *so_far += u128::from(weight);
        let due = (u128::from(total).saturating_mul(*so_far) / all) as u64;
        Some(due - std::mem::replace(given, due))
    })
}

/// How the events of one counter took turns.
#[derive(Debug, PartialEq)]
struct Turns {
    enabled: u64,
    running: u64,
    /// For each event.
    scales: Vec<f64>,
}

impl Turns {
    /// An event is enabled on every kind of core, but runs on only one. So the time on each kind
    /// is taken from how long its events ran.
    fn of(kinds: &[Vec<Reading>], skips_cores: bool, is_full: bool) -> Option<Self> {
        let enabled = kinds.iter().flatten().map(|reading| reading.enabled).max()?;
        let times =
            |kind: &[Reading]| kind.iter().map(|reading| reading.running).collect::<Vec<_>>();
        let most = |kind: &Vec<Reading>| times(kind).into_iter().max().unwrap_or(0) as f64;
        let least = |kind: &Vec<Reading>| times(kind).into_iter().min().unwrap_or(0);
        let (running, all) =
            (kinds.iter().map(least).sum::<u64>(), kinds.iter().map(most).sum::<f64>());
        let is_full = is_full || running as f64 >= FULL_SHARE * enabled as f64;
        let is_starved = kinds.iter().any(|kind| least(kind) == 0 && most(kind) > 0.0);
        let scales = kinds.iter().flat_map(|kind| {
            kind.iter().map(move |reading| match reading.running {
                _ if is_full || skips_cores => 1.0,
                _ if is_starved => 0.0,
                own => enabled as f64 * most(kind) / all.max(1.0) / own.max(1) as f64,
            })
        });
        let running = if is_full { enabled } else { running * u64::from(!is_starved) };
        Some(Self { enabled, running, scales: scales.collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNSAMPLED: NodeId = NodeId(99);

    /// Readings are `(thread, event, count, enabled, running)`.
    fn journal(threads: u32, readings: &[(Option<u32>, u32, u64, u64, u64)]) -> Journal {
        let mut journal = Journal::default();
        for id in 0..threads {
            journal.threads.insert(id, ThreadRecord { id, cpu_nanos: 1000, ..Default::default() });
        }
        for &(thread, event, count, enabled, running) in readings {
            let key = ReadingKey { target: 0, event, thread };
            journal.readings.insert(key, Reading { count, enabled, running });
        }
        journal
    }

    fn sample(journal: &mut Journal, thread: u32, event: u32, node: u32, weight: u64) {
        let node = NodeId(node);
        journal
            .overflows
            .insert((thread, event, node), Overflows { thread, event, node, samples: 1, weight });
    }

    fn count(journal: &Journal, thread: u32, sums: &[&[(u32, u32)]]) -> Count {
        let counter = CounterRecord {
            sums: sums.iter().map(|sum| sum.to_vec()).collect(),
            ..Default::default()
        };
        Events::of(journal)
            .count((thread, &[]), &counter, |node| node.unwrap_or(UNSAMPLED), |_| 0)
            .unwrap()
    }

    fn total(count: &Count) -> u64 {
        count.costs.iter().map(|cost| cost.1).sum()
    }

    #[test]
    fn the_main_thread_has_what_the_others_did_not_report() {
        let journal = journal(2, &[(None, 0, 1000, 90, 90), (Some(1), 0, 300, 40, 40)]);
        let [main, other] = [0, 1].map(|thread| count(&journal, thread, &[&[(1, 0)]]));
        assert_eq!((&main.costs[..], main.enabled), (&[(UNSAMPLED, 700)][..], 50));
        assert_eq!((total(&other), main.is_apportioned || other.is_apportioned), (300, false));
    }

    #[test]
    fn no_thread_is_scaled_if_the_event_always_ran() {
        let journal = journal(2, &[(None, 0, 1000, 90, 90), (Some(1), 0, 300, 45, 40)]);
        assert_eq!(total(&count(&journal, 1, &[&[(1, 0)]])), 300);
    }

    #[test]
    fn threads_that_still_run_share_the_sum_by_their_samples() {
        let mut journal = journal(2, &[(None, 0, 1000, 90, 90)]);
        sample(&mut journal, 0, 0, 5, 600);
        sample(&mut journal, 1, 0, 5, 200);
        let main = count(&journal, 0, &[&[(1, 0)]]);
        assert_eq!((total(&main), main.is_apportioned), (750, true));
    }

    #[test]
    fn each_term_is_weighted_and_scaled_for_its_own_turns() {
        let mut journal = journal(1, &[(None, 0, 100, 1000, 500), (None, 1, 30, 1000, 250)]);
        sample(&mut journal, 0, 0, 5, 30);
        sample(&mut journal, 0, 0, 6, 10);
        sample(&mut journal, 0, 1, 6, 7);
        let flops = count(&journal, 0, &[&[(1, 0), (4, 1)]]);
        assert_eq!(flops.costs, [(NodeId(5), 150), (NodeId(6), 50 + 4 * 120)]);
        assert_eq!((flops.running, flops.enabled), (250, 1000));
    }

    #[test]
    fn a_term_that_never_ran_leaves_the_sum_uncounted() {
        let journal = journal(1, &[(None, 0, 100, 1000, 1000), (None, 1, 0, 1000, 0)]);
        for terms in [&[(1, 1)][..], &[(1, 0), (2, 1)]] {
            let count = count(&journal, 0, &[terms]);
            assert!(!count.has_run() && count.costs.is_empty(), "{count:?}");
        }
    }

    #[test]
    fn time_on_the_other_kind_of_core_is_not_multiplexing() {
        let both: &[&[_]] = &[&[(1, 0)], &[(1, 1)]];
        for (times, expected, running) in
            [((700, 300), 120, 1000), ((1000, 0), 120, 1000), ((350, 150), 240, 500)]
        {
            let journal =
                journal(1, &[(None, 0, 100, 1000, times.0), (None, 1, 20, 1000, times.1)]);
            let count = count(&journal, 0, both);
            assert_eq!((total(&count), count.running), (expected, running));
        }
    }
}
