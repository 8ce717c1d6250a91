//! One rank's memory and I/O: its gauges, its censuses, and its record of what it held at its peak.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use hpcrun_unwinder::{Indexer, Pending};

use super::census::{self, Census};
use super::cgroup::Cgroup;
use super::holdings::Holdings;
use super::levels::level_of;
use super::painting::{Claim, Painting};
use super::process::Process;
use crate::collect::aggregator::{Aggregator, Measurements, RESOLUTION};
use crate::collect::duty::Duty;
use crate::collect::tasks::cpu_time;
use crate::model::{Marker, NodeId, Quantity};
use crate::store::{HeldRecord, Outcome, RankKey, Samples};

/// The census of each process with its claims, and the nanoseconds that all took.
type Counted = (io::Result<Vec<(i32, Vec<Claim>, Census)>>, u64);

pub struct Rank {
    pub key: RankKey,
    pub is_attached: bool,
    pub cgroup: Cgroup,
    pub holdings: Holdings,
    /// The thread that gets the bytes which no fault explains.
    pub main_thread: Option<u32>,
    pub level: u64,
    pub totals: [u64; 4],
    pub has_ended: bool,
    /// The CPU time that its censuses have taken.
    pub census_nanos: u64,
    files: u64,
    /// The census that is under way, with the level and the time at its start, and whether that level was steady.
    census: Option<((u64, u64, bool), Pending<Counted>)>,
    /// Censuses during a rise have their own bound, so that they do not put off the one after it.
    duties: [Duty; 2],
}

impl Rank {
    pub fn new(key: RankKey, pid: i32, is_attached: bool, now: u64) -> Self {
        Self {
            key,
            is_attached,
            cgroup: Cgroup::of(pid),
            holdings: Holdings::new(now),
            main_thread: None,
            level: 0,
            totals: [0; 4],
            has_ended: false,
            census_nanos: 0,
            files: 0,
            census: None,
            duties: [(); 2].map(|()| Duty::new(400, 10_000_000)),
        }
    }

    /// Takes the latest readings of the rank's processes. Returns by
    /// how much a peak since the last reading was above the level now.
    pub fn update(&mut self, all: &[&Process], now: u64, gauges: &mut Measurements) -> u64 {
        let level = level_of(&all.iter().map(|own| own.resident).collect::<Vec<_>>());
        self.files = all.iter().map(|own| own.resident.files).max().unwrap_or(self.files);
        let peak = all.iter().map(|own| own.peak).fold(level, u64::max);
        let is_peak = self.note_peak(now - 1, peak, false, gauges);
        self.holdings.note_level(now, level);
        self.level = level;
        let memory = gauges.id(Quantity::Memory);
        gauges.follow(memory, Some(&self.key), now, level.min(self.holdings.peak.0));
        if let swapped @ 1.. = all.iter().map(|own| own.swapped).sum() {
            let id = gauges.id(Quantity::Swapped);
            gauges.follow(id, Some(&self.key), now, swapped);
        }
        let id = gauges.id(Quantity::MappedFiles);
        gauges.follow(id, Some(&self.key), now, self.files);
        // A child's totals move to its parent a moment after it has ended.
        for (at, total) in self.totals.iter_mut().enumerate() {
            *total = all.iter().map(|own| own.totals[at]).sum::<u64>().max(*total);
        }
        if is_peak { peak - level } else { 0 }
    }

    /// Returns whether `level` is a new peak. Only the last one counts however little it adds.
    fn note_peak(
        &mut self,
        time: u64,
        level: u64,
        is_last: bool,
        gauges: &mut Measurements,
    ) -> bool {
        let is_peak = level > self.holdings.peak.0 + if is_last { 0 } else { level / RESOLUTION };
        if is_peak {
            self.holdings.note_peak(time, level, self.files);
            let id = gauges.id(Quantity::Memory);
            gauges.set(id, Some(&self.key), time, level);
        }
        is_peak
    }

    /// Takes the kernel's last word. Returns by how much the rank has risen since its last reading.
    pub fn end(&mut self, outcome: &Outcome, now: u64, gauges: &mut Measurements) -> u64 {
        self.has_ended = true;
        self.totals.iter_mut().zip(outcome.io).for_each(|(total, last)| *total = last.max(*total));
        // The kernel's peak is a little above ours even if it was long ago, and must not take its place.
        let is_recent = self.level + self.level / 16 > self.holdings.peak.0;
        let is_peak = outcome.peak_bytes > self.holdings.peak.0
            && self.note_peak(now, outcome.peak_bytes, is_recent, gauges);
        if is_peak { outcome.peak_bytes.saturating_sub(self.level) } else { 0 }
    }

    fn duty(&mut self, level: u64, is_steady: bool) -> &mut Duty {
        &mut self.duties[usize::from(is_steady || self.holdings.has_fallen(level))]
    }

    /// Starts a census if one is due.
    pub fn count(&mut self, all: &[&Process], now: u64, indexer: &Indexer) {
        let is_steady = all.iter().all(|own| own.is_steady());
        if self.census.is_some()
            || now < self.duty(self.level, is_steady).due()
            || all.is_empty()
            || !self.holdings.needs_census(self.level, is_steady)
        {
            return;
        }
        let requests = all.iter().map(|own| {
            let has_forked = all
                .iter()
                .any(|other| other.pid != own.pid && other.resident.family == own.resident.family);
            (
                own.pid,
                self.holdings.paintings.get(&own.pid).map(Painting::claims).unwrap_or_default(),
                has_forked,
            )
        });
        let requests: Vec<_> = requests.collect();
        let work = move || {
            let before = cpu_time::of_this_thread();
            let take = |(pid, mut claims, has_forked): (_, Vec<_>, _)| {
                census::take(pid, &mut claims, has_forked).map(|own| (pid, claims, own))
            };
            (
                requests.into_iter().map(take).collect(),
                cpu_time::of_this_thread().saturating_sub(before),
            )
        };
        self.census = Some(((self.level, now, is_steady), indexer.start(work)));
    }

    pub fn has_counted(&self) -> bool {
        self.census.as_ref().is_some_and(|own| own.1.get().is_some())
    }

    /// Takes a census that is finished. Returns a warning if there cannot be any.
    pub fn collect(&mut self, now: u64) -> Option<String> {
        let (start, pending) = self.census.take_if(|own| own.1.get().is_some())?;
        let (found, spent) = pending.get()?;
        self.duty(start.0, start.2).charge(now, *spent);
        self.census_nanos += spent;
        match found {
            Ok(all) => self.holdings.note_census((start.0, start.1), start.2, all),
            Err(error)
                if error.kind() == ErrorKind::NotFound
                    && !std::path::Path::new("/proc/self/pagemap").exists() =>
            {
                return Some("this kernel has no /proc/PID/pagemap, so `--metric memory` may count freed memory.".into());
            }
            _ => {}
        }
        None
    }

    pub fn write_totals(&self, now: u64, gauges: &mut Measurements) {
        for (quantity, total) in Quantity::IO.into_iter().zip(self.totals) {
            let id = gauges.id(quantity);
            let note = if self.has_ended { Measurements::set } else { Measurements::follow };
            note(gauges, id, Some(&self.key), now, total);
        }
    }

    /// What it held at its peak, if that has changed since the last call.
    pub fn take_record(&mut self, aggregator: &mut Aggregator) -> Option<HeldRecord> {
        let main = self.main_thread.filter(|_| std::mem::take(&mut self.holdings.has_changed))?;
        let ids = [Quantity::Held, Quantity::Grown].map(|own| aggregator.measurements.id(own));
        let (mut lists, mut rest) =
            (BTreeMap::<_, Vec<(NodeId, u64)>>::new(), self.holdings.peak.0);
        for ((thread, node), (held, grown)) in self.holdings.parts() {
            let held = held.min(rest);
            rest -= held;
            for (id, bytes) in ids.into_iter().zip([held, grown]).filter(|own| own.1 > 0) {
                lists.entry((thread, id)).or_default().push((node, bytes));
            }
        }
        let files = rest.min(self.holdings.files_at_peak);
        for (marker, bytes) in [(Marker::MappedFiles, files), (Marker::NoFault, rest - files)] {
            lists
                .entry((main, ids[0]))
                .or_default()
                .push((aggregator.marker_under(None, marker), bytes));
        }
        let samples = lists.into_iter().map(|((thread, of), list)| Samples {
            thread,
            of,
            amounts: list.into_iter().collect(),
            ..Samples::default()
        });
        Some(HeldRecord { rank: self.key.clone(), samples: samples.collect() })
    }
}
