//! The reducer on the journals of real jobs, which are cut into batches at random.

use std::collections::BTreeMap;
use std::path::Path;

use indicatif::ProgressBar;
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, RngSeed, TestRng};

use super::load::{list_journals, read_journals};
use super::reducer::Reducer;
use crate::model::{Costs, Id, Measurement, NodeId, Profile, Span, StackCounts, Thread};
use crate::store::{
    Batch, Directory, GaugeRecord, Journal, Manifest, Merged, NameSettings, Pile, RankRecord,
    Samples, ThreadRecord, ThreadSums, Times, Track,
};

/// One has counters and phases on three hosts, and the other has OpenMP regions.
const RUNS: [&str; 2] = ["cluster", "x86-64"];
const FLUSH_NANOS: u64 = 400_000_000;

fn directory(run: &str) -> Directory {
    Directory::at(Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/frozen/{run}/run")))
}

/// The stored journals. Each also gets a gauge, and samples with labels on its real call paths.
fn journals(run: &str) -> Vec<Journal> {
    let files = list_journals(&directory(run)).unwrap();
    let mut journals = read_journals(&directory(run), &files, &ProgressBar::hidden()).unwrap();
    for journal in &mut journals {
        let labels = vec![("peer".into(), journal.name.clone())];
        let sent = Measurement { name: "sent".into(), unit: "bytes".into(), labels };
        let held = Measurement { name: "held".into(), unit: "bytes".into(), labels: Vec::new() };
        let labelled = journal.sums.threads.iter().map(|(&thread, own)| {
            let counts = own.on_cpu.iter().map(|(node, _)| (node, 3)).collect();
            Samples { thread, of: 7, counts, amounts: own.on_cpu.to_costs() }
        });
        let first = &journal.ranks[0];
        let points = (0..50).map(|step| (first.started + step * 900_000, step * 37 % 11)).collect();
        journal.add(Batch {
            host: journal.host.clone(),
            measurements: vec![(7, sent), (9, held)],
            labelled: labelled.collect(),
            gauges: vec![GaugeRecord { measurement: 9, rank: Some(first.key.clone()), points }],
            ..Batch::default()
        });
        journal.add_up();
    }
    journals
}

/// Cuts one journal into batches, as a collector that flushed at other moments would have.
struct Cutter<'a> {
    batches: Vec<Batch>,
    /// For each path, the batch that defines it. No earlier one has its samples.
    defined_in: Vec<usize>,
    random: &'a mut TestRng,
}

impl Cutter<'_> {
    fn any_from(&mut self, first: usize) -> usize {
        self.random.random_range(first..self.batches.len())
    }

    /// A batch for each of `count` things, which stay in their order.
    fn in_order(&mut self, count: usize) -> Vec<usize> {
        let mut places: Vec<_> = (0..count).map(|_| self.any_from(0)).collect();
        places.sort_unstable();
        places
    }

    /// The part of the `pile` that goes into each batch.
    fn costs(&mut self, pile: &Pile) -> Vec<Costs> {
        let mut parts = vec![Vec::<(NodeId, u64)>::new(); self.batches.len()];
        for (node, cost) in pile.iter() {
            let some = self.random.random_range(0..=cost);
            for part in [some, cost - some] {
                parts[self.any_from(self.defined_in[node.index()])].push((node, part));
            }
        }
        parts.into_iter().map(Costs::from_iter).collect()
    }

    fn samples(&mut self, thread: u32, own: &ThreadSums) {
        let (on_cpu, off_cpu) = (self.costs(&own.on_cpu), self.costs(&own.off_cpu));
        let with_stacks = self.any_from(0);
        let parts = on_cpu.into_iter().zip(off_cpu).zip(self.costs(&own.in_kernel));
        for (at, ((on_cpu, off_cpu), in_kernel)) in parts.enumerate() {
            let stacks = if at == with_stacks { own.stacks } else { StackCounts::default() };
            self.batches[at].times.push(Times { thread, stacks, on_cpu, off_cpu, in_kernel });
        }
        for (is_counter, all) in [(true, &own.overflows), (false, &own.labelled)] {
            for (&of, sums) in all {
                let (counts, amounts) = (self.costs(&sums.counts), self.costs(&sums.amounts));
                for (batch, (counts, amounts)) in
                    self.batches.iter_mut().zip(counts.into_iter().zip(amounts))
                {
                    let list = if is_counter { &mut batch.overflows } else { &mut batch.labelled };
                    list.push(Samples { thread, of, counts, amounts });
                }
            }
        }
        let mut earliest = 0;
        for track in &own.tracks {
            let mut spans = vec![Vec::new(); self.batches.len()];
            for span in track.timeline.unpack() {
                let length = self.random.random_range(0..=span.length);
                let rest =
                    Span { start: span.start + length, length: span.length - length, ..span };
                for part in [Span { length, ..span }, rest] {
                    spans[self.any_from(0)].push(part);
                }
            }
            // A counter's samples stay in their order.
            earliest = self.any_from(earliest);
            for (at, spans) in spans.into_iter().enumerate() {
                let mut part = Track::new(thread, track.thinning, spans, BTreeMap::new());
                if at == earliest {
                    part.bursts.clone_from(&track.bursts);
                }
                self.batches[at].tracks.push(part);
            }
        }
    }

    /// Each batch has the clocks as far as its samples have come.
    fn clocks(&mut self, record: &ThreadRecord, all_sampled: u64) {
        let mut sampled = 0;
        for batch in &mut self.batches {
            let own = batch.times.iter().filter(|times| times.thread == record.id);
            sampled += own.map(|times| times.on_cpu.total()).sum::<u64>();
            let so_far = |nanos: u64| {
                (u128::from(nanos) * u128::from(sampled + 1) / u128::from(all_sampled + 1)) as u64
            };
            batch.threads.push(ThreadRecord {
                cpu_nanos: so_far(record.cpu_nanos),
                leftover_nanos: so_far(record.leftover_nanos),
                measured_nanos: so_far(record.measured_nanos),
                paused_nanos: so_far(record.paused_nanos),
                ..record.clone()
            });
        }
    }
}

fn cut(journal: &Journal, random: &mut TestRng) -> Vec<Batch> {
    let count = random.random_range(1..50);
    let empty = |number: u64| {
        let mut host = journal.host.clone();
        host.now -= (count - 1 - number) * FLUSH_NANOS;
        Batch { host, ..Batch::default() }
    };
    let mut cutter =
        Cutter { batches: (0..count).map(empty).collect(), defined_in: Vec::new(), random };
    let whole = journal.description();
    let first = &mut cutter.batches[0];
    let started = |rank: &RankRecord| RankRecord { ended: None, outcome: None, ..rank.clone() };
    first.ranks = whole.ranks.iter().map(started).collect();
    (first.images, first.kernel_names) = (whole.images, whole.kernel_names);
    (first.counters, first.measurements) = (whole.counters, whole.measurements);
    (first.warnings, first.cpu, first.settings) = (whole.warnings, whole.cpu, whole.settings);

    cutter.defined_in = cutter.in_order(journal.nodes.len());
    for (&(id, node), &at) in journal.nodes.iter().zip(&cutter.defined_in) {
        let batch = &mut cutter.batches[at];
        batch.first_node = id.0 - batch.nodes.len() as u32;
        batch.nodes.push(node);
    }
    for ((measurement, rank), points) in &journal.gauges {
        for (&point, at) in points.iter().zip(cutter.in_order(points.len())) {
            let record =
                GaugeRecord { measurement: *measurement, rank: rank.clone(), points: vec![point] };
            cutter.batches[at].gauges.push(record);
        }
    }
    for record in journal.threads.values() {
        journal.sums.threads.get(&record.id).inspect(|own| cutter.samples(record.id, own));
        cutter.clocks(record, journal.sums.sampled(record.id));
    }
    let last = cutter.batches.last_mut().unwrap();
    last.ranks.extend(whole.ranks);
    (last.processes, last.readings) =
        (whole.processes, journal.readings.clone().into_iter().collect());
    cutter.batches
}

/// A reducer that has had all batches, with the hosts in a random order and snapshots in between.
fn fed(new: fn(&Directory, &NameSettings) -> Reducer, run: &str, seed: [u8; 32]) -> Reducer {
    let journals = journals(run);
    let random = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let mut reducer = new(&directory(run), &NameSettings::default());
    let mut hosts: Vec<_> =
        journals.iter().map(|own| (own, cut(own, random).into_iter())).collect();
    let chance_of_snapshot = [0.0, 0.02, 0.5][random.random_range(0..3)];
    while !hosts.is_empty() {
        let host = random.random_range(0..hosts.len());
        let (journal, batches) = &mut hosts[host];
        match batches.next() {
            Some(batch) => reducer.apply(&journal.name, batch),
            None => reducer.note_file(&journal.name, hosts.swap_remove(host).0.file),
        }
        if random.random_bool(chance_of_snapshot) {
            reducer.snapshot(None);
        }
    }
    reducer
}

fn finished(reducer: Reducer) -> Merged {
    reducer.finish(None, &ProgressBar::hidden()).unwrap()
}

fn merged_at_once(run: &str) -> Merged {
    finished(Reducer::with_journals(&directory(run), &NameSettings::default(), journals(run)))
}

/// Costs by the function that they are in, which does not depend on ids or on a worker's caller.
fn by_function<'a>(profile: &'a Profile, costs: &Costs) -> BTreeMap<&'a str, u64> {
    let mut sums = BTreeMap::new();
    for (node, cost) in costs.iter() {
        let function = profile.code.function_at(profile.nodes[node.index()].label);
        *sums.entry(function.name.as_str()).or_default() += cost;
    }
    sums
}

fn assert_same_totals(live: &Profile, finished: &Profile) {
    assert_eq!(live.threads.len(), finished.threads.len());
    for (found, expected) in live.threads.iter().zip(&finished.threads) {
        // Whether a thread is a helper is left out, since a snapshot may be seconds behind in that.
        let identity = |own: &Thread| (own.label(), own.tid, own.host, own.stacks);
        assert_eq!(identity(found), identity(expected));
        let counts = |own: &Thread| {
            let counts = own.counts.iter().flatten();
            counts
                .map(|count| (count.enabled, count.samples, count.costs.total()))
                .collect::<Vec<_>>()
        };
        assert_eq!(counts(found), counts(expected));
        for (found, expected) in found.labelled.iter().zip(&expected.labelled) {
            assert_eq!(by_function(live, &found.amounts), by_function(finished, &expected.amounts));
        }
        assert_eq!(found.labelled.len(), expected.labelled.len());
        // A rank's exact CPU time comes only with its end, too late to scale the earlier samples.
        let rank = finished.threads.iter().filter(|thread| thread.rank == expected.rank);
        let allowed = rank.map(|thread| thread.costs.total()).sum::<u64>() / 100;
        let (found, expected) =
            (by_function(live, &found.costs), by_function(finished, &expected.costs));
        for name in found.keys().chain(expected.keys()) {
            let [one, other] = [&found, &expected].map(|sums| sums.get(name).copied().unwrap_or(0));
            assert!(one.abs_diff(other) <= allowed, "{name}: {one}, not {other}");
        }
    }
    let total = |threads: &[Thread]| {
        threads.iter().map(|own| own.costs.total() + own.waits.total()).sum::<u64>()
    };
    assert_eq!(total(&live.pooled), total(&live.threads));
    assert_eq!(live.gauges.len(), finished.gauges.len());
}

#[test]
fn the_jobs_have_all_that_the_properties_are_about() {
    let [profile, hybrid] = RUNS.map(|run| merged_at_once(run).profile);
    let has = |is: fn(&Thread) -> bool| profile.threads.iter().any(is);
    assert_eq!((profile.hosts.len(), profile.gauges.len(), profile.measurements.len()), (3, 3, 4));
    assert!(hybrid.code.functions.iter().any(|function| function.region().is_some()));
    assert!(has(|thread| thread.counts.iter().flatten().any(|count| !count.bursts.is_empty())));
    assert!(has(|thread| !thread.waits.is_empty()) && has(|thread| !thread.labelled.is_empty()));
    assert!(profile.gauges.iter().all(|gauge| gauge.points.iter().any(|point| point.1 == 10)));
}

#[test]
fn gauges_and_labelled_samples_last_through_a_checkpoint_and_a_stored_profile() {
    let (run, folder) = (RUNS[0], tempfile::tempdir().unwrap());
    let copy = Directory::at(folder.path());
    let random = &mut TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    for journal in journals(run) {
        let mut writer = copy.create_journal(&journal.host.name).unwrap();
        // Closing makes a checkpoint only of a journal that is large enough.
        let filler = Batch { host: journal.host.clone(), ..Batch::default() }.to_chunk().unwrap();
        writer.append(&filler.repeat(2000)).unwrap();
        cut(&journal, random)
            .iter()
            .for_each(|batch| writer.append(&batch.to_chunk().unwrap()).unwrap());
        writer.close().unwrap();
    }
    let merged =
        super::merge(&copy, &NameSettings::default(), None, &ProgressBar::hidden()).unwrap();
    assert!(merged.journals.iter().all(|(file, written)| file.bytes < *written));
    merged.replace(&copy).unwrap();
    let (stored, expected) =
        (Merged::read(&copy).unwrap().unwrap().unwrap().profile, merged_at_once(run).profile);
    assert_eq!((&stored.measurements, &stored.gauges), (&expected.measurements, &expected.gauges));
    let totals = |profile: &Profile| {
        let all = profile.threads.iter().flat_map(|thread| &thread.labelled);
        all.map(|own| (own.measurement, own.counts.total(), own.amounts.total()))
            .collect::<Vec<_>>()
    };
    assert_eq!(totals(&stored), totals(&expected));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, max_shrink_iters: 0, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn the_result_does_not_depend_on_how_batches_are_split_or_interleaved(run in prop::sample::select(&RUNS), seed: [u8; 32]) {
        prop_assert!(finished(fed(Reducer::new, run, seed)) == merged_at_once(run));
    }

    #[test]
    fn snapshots_add_up_to_the_finished_profile_whenever_they_are_taken(run in prop::sample::select(&RUNS), seed: [u8; 32]) {
        let mut reducer = fed(Reducer::for_snapshots, run, seed);
        let manifest = Manifest::read(&directory(run)).unwrap();
        assert_same_totals(reducer.snapshot(manifest.as_ref()), &merged_at_once(run).profile);
    }
}
