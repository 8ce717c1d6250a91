//! One host's record of a run: what its batches add up to.

use std::collections::BTreeMap;
use std::mem::take;

use super::records::{
    Batch, CounterRecord, GaugeRecord, HeldRecord, HostRecord, ImageRecord, NamedFunction, Owner,
    ProcessRecord, RankKey, RankRecord, RawFrame, Reading, ThreadRecord,
};
use super::sums::Sums;
use crate::model::{Costs, Cpu, Measurement, Node, NodeId, Points, thin_points};

/// A gauge is thinned whenever it has this many points.
const MOST_POINTS: usize = 1024;

/// The state of a journal's file, apart from what its batches say.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct FileState {
    pub bytes: u64,
    /// What `bytes` would be without checkpoints, so it only grows.
    pub written: u64,
    /// The bytes that belong to no intact chunk.
    pub damaged_bytes: u64,
    /// The collector has finished.
    pub is_closed: bool,
}

impl FileState {
    pub fn add_damage(&mut self, bytes: u64) {
        self.damaged_bytes = self.damaged_bytes.saturating_add(bytes);
    }
}

#[derive(Debug, Default)]
pub struct Journal {
    /// The name of its file.
    pub name: String,
    pub file: FileState,
    /// Whether any chunk is intact. If not, all that follows is empty.
    pub has_batches: bool,
    pub host: HostRecord,
    /// In the order in which they started.
    pub ranks: Vec<RankRecord>,
    pub processes: BTreeMap<u32, ProcessRecord>,
    pub threads: BTreeMap<u32, ThreadRecord>,
    pub images: BTreeMap<u32, ImageRecord>,
    pub kernel_names: BTreeMap<u64, String>,
    pub functions: BTreeMap<u32, NamedFunction>,
    /// Ascending by id. The paths of a damaged chunk are absent.
    pub nodes: Vec<(NodeId, Node<RawFrame>)>,
    pub counters: Vec<CounterRecord>,
    pub readings: BTreeMap<(Owner, u32), Reading>,
    pub measurements: BTreeMap<u32, Measurement>,
    /// The points of each gauge, by measurement and rank.
    pub gauges: BTreeMap<(u32, Option<RankKey>), Points>,
    pub held: BTreeMap<RankKey, HeldRecord>,
    /// How many records of `held` there have been.
    pub held_changes: usize,
    pub warnings: Vec<String>,
    pub cpu: Cpu,
    pub settings: Vec<(String, String)>,
    /// The samples are nearly all of a journal's size. The rest is enough to plan a merge.
    pub sums: Sums,
    /// The time on the CPU of all threads together, as of the last `add_up`.
    pub sampled: Costs,
    /// The length of all threads' timelines together.
    pub ticks: u64,
    /// Where the longest timeline ends.
    pub last_tick: u64,
}

fn thinned(points: Points) -> Points {
    let times = || points.iter().map(|point| point.0);
    let nanos = times().max().unwrap_or(0) - times().min().unwrap_or(0);
    thin_points(points, nanos)
}

impl Journal {
    pub fn add(&mut self, mut batch: Batch) {
        self.add_definitions(&mut batch);
        self.host = batch.host;
        for rank in batch.ranks {
            let order = |known: &RankRecord| {
                let key = |rank: &RankRecord| (rank.started, rank.key.rank);
                key(known).cmp(&key(&rank)).then_with(|| known.key.world.cmp(&rank.key.world))
            };
            match self.ranks.binary_search_by(order) {
                Ok(known) => self.ranks[known] = rank,
                Err(place) => self.ranks.insert(place, rank),
            }
        }
        self.processes.extend(batch.processes.into_iter().map(|process| (process.id, process)));
        self.threads.extend(batch.threads.into_iter().map(|thread| (thread.id, thread)));
        self.readings.extend(batch.readings);
        self.warnings.extend(batch.warnings);
        self.cpu = batch.cpu.unwrap_or(take(&mut self.cpu));
        self.settings.extend(batch.settings);
        for GaugeRecord { measurement, rank, points } in batch.gauges {
            let is_total = rank.is_some()
                && self
                    .measurements
                    .get(&measurement)
                    .is_some_and(Measurement::has_no_history_by_rank);
            let known = self.gauges.entry((measurement, rank)).or_default();
            known.extend(points);
            if is_total {
                *known = known.iter().copied().max_by_key(|point| point.1).into_iter().collect();
            } else if known.len() > MOST_POINTS {
                *known = thinned(take(known));
            }
        }
        self.held_changes += batch.held.len();
        self.held.extend(batch.held.into_iter().map(|own| (own.rank.clone(), own)));
        self.sums.add(batch.times, batch.overflows, batch.labelled);
        for track in batch.tracks {
            let ticks = track.ticks();
            self.ticks = self.ticks.saturating_add(ticks.end.saturating_sub(ticks.start));
            self.last_tick = self.last_tick.max(ticks.end);
            self.sums.add_track(track);
        }
    }

    /// Takes out of `batch` what its ids refer to: images, functions, call paths, counters and measurements.
    pub fn add_definitions(&mut self, batch: &mut Batch) {
        if !std::mem::replace(&mut self.has_batches, true) {
            self.host = batch.host.clone();
        }
        self.images.extend(batch.images.drain(..).map(|image| (image.id, image)));
        self.kernel_names.extend(take(&mut batch.kernel_names));
        self.functions.extend(take(&mut batch.functions));
        self.nodes.extend((batch.first_node..u32::MAX).map(NodeId).zip(take(&mut batch.nodes)));
        self.measurements.extend(take(&mut batch.measurements));
        if !batch.counters.is_empty() {
            self.counters = take(&mut batch.counters);
        }
    }

    /// Call this after the last batch.
    pub fn add_up(&mut self) {
        self.sampled = self.sums.add_up();
        self.nodes.shrink_to_fit();
    }

    pub fn gauges(&self) -> impl Iterator<Item = GaugeRecord> {
        self.gauges.iter().map(|((measurement, rank), points)| GaugeRecord {
            measurement: *measurement,
            rank: rank.clone(),
            points: thinned(points.clone()),
        })
    }

    /// One batch with all that the journal says but its call paths, readings and samples.
    pub fn description(&self) -> Batch {
        Batch {
            host: self.host.clone(),
            ranks: self.ranks.clone(),
            processes: self.processes.values().cloned().collect(),
            threads: self.threads.values().cloned().collect(),
            images: self.images.values().cloned().collect(),
            kernel_names: self.kernel_names.clone().into_iter().collect(),
            functions: self.functions.clone().into_iter().collect(),
            counters: self.counters.clone(),
            measurements: self.measurements.clone().into_iter().collect(),
            gauges: self.gauges().collect(),
            held: self.held.values().cloned().collect(),
            warnings: self.warnings.clone(),
            cpu: Some(self.cpu.clone()).filter(|cpu| *cpu != Cpu::default()),
            settings: self.settings.clone(),
            ..Batch::default()
        }
    }
}
