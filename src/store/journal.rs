//! One host's append-only record of a run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, ensure};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{
    Batch, CounterRecord, HostRecord, ImageRecord, ProcessRecord, RankRecord, Step, Tallies,
    ThreadRecord, Track, chunk,
};
use crate::model::{
    COUNT_LIMIT, Costs, Cpu, Id, Node, NodeId, PATH_DEPTH_LIMIT, bounded, is_too_deep,
};

const MAGIC: &[u8; 8] = b"HPCRSJNL";
/// Ends a journal whose collector is done.
pub(super) const CLOSED: &[u8; 8] = b"\xf1closed\n";
const SIZE_LIMIT: u64 = 4 << 30;

/// How a journal's checkpoint relates to the chunks that it has replaced.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    /// Where the checkpoint ends, and where the chunk after it would be if there had never been one.
    pub end: u64,
    pub covered: u64,
}

impl Header {
    pub const BYTES: usize = 28;
    pub const FRESH: Self = Self { end: Self::BYTES as u64, covered: Self::BYTES as u64 };

    pub fn to_bytes(self) -> Vec<u8> {
        [&chunk::header(MAGIC)[..], &self.end.to_le_bytes(), &self.covered.to_le_bytes()].concat()
    }

    /// With the bytes after it. Without a header, those are all.
    pub fn split<'a>(bytes: &'a [u8], path: &Path) -> anyhow::Result<(Self, &'a [u8])> {
        let found = chunk::body(bytes, MAGIC, path)?.and_then(|body| {
            let (end, rest) = body.split_first_chunk()?;
            let (covered, rest) = rest.split_first_chunk()?;
            Some((
                Self { end: u64::from_le_bytes(*end), covered: u64::from_le_bytes(*covered) },
                rest,
            ))
        });
        Ok(found.unwrap_or((Self::FRESH, bytes)))
    }

    pub fn of(file: &File) -> Option<Self> {
        let mut bytes = [0; Self::BYTES];
        file.read_exact_at(&mut bytes, 0).ok()?;
        Some(Self::split(&bytes, Path::new("")).ok()?.0)
    }

    /// How much had been written, in all, up to this offset. 0 inside the checkpoint.
    pub fn written(self, offset: u64) -> u64 {
        offset.checked_sub(self.end).map_or(0, |after| after.saturating_add(self.covered))
    }
}

#[derive(Deserialize)]
struct Tracks(#[serde(deserialize_with = "bounded")] Vec<Track>);

impl Batch {
    /// Its bytes in a journal.
    pub fn to_chunk(&self) -> io::Result<Vec<u8>> {
        chunk::frame(&[chunk::pack(self)?, chunk::pack(&self.tracks)?].concat())
    }

    /// Also gives the part of the payload that has its tracks.
    pub(super) fn without_tracks(payload: &[u8]) -> anyhow::Result<(Self, &[u8])> {
        let (batch, rest) = chunk::unpack::<Self>(payload)?;
        let costs =
            batch.times.iter().flat_map(|times| [&times.on_cpu, &times.off_cpu]).map(Costs::end);
        let paths = costs.chain(batch.overflows.iter().map(|own| own.node.index() + 1));
        let paths = paths.fold(batch.first_node as usize + batch.nodes.len(), usize::max);
        let threads = batch.threads.iter().map(|thread| thread.id as usize + 1).max();
        let keys = batch
            .ranks
            .iter()
            .map(|rank| &rank.key)
            .chain(batch.threads.iter().map(|thread| &thread.rank));
        let sizes = batch.ranks.iter().filter_map(|rank| rank.world_size).map(|size| size as usize);
        let ranks = keys.map(|key| key.rank.0 as usize + 1).chain(sizes).max();
        for (count, what) in [(Some(paths), "call paths"), (threads, "threads"), (ranks, "ranks")] {
            let count = count.unwrap_or(0);
            ensure!(
                count <= COUNT_LIMIT as usize,
                "it has {count} {what}, past the limit of {COUNT_LIMIT}"
            );
        }
        Ok((batch, rest))
    }
}

/// All that the intact chunks of a journal say.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Journal {
    /// `None` if no chunk is intact.
    pub host: Option<HostRecord>,
    /// As they started.
    pub ranks: Vec<RankRecord>,
    pub processes: BTreeMap<u32, ProcessRecord>,
    pub threads: BTreeMap<u32, ThreadRecord>,
    pub images: BTreeMap<u32, ImageRecord>,
    pub kernel_names: FxHashMap<u64, String>,
    /// Ascending. Those of a damaged chunk are absent.
    pub nodes: Vec<(NodeId, Node<Step>)>,
    pub counters: Vec<CounterRecord>,
    pub warnings: Vec<String>,
    pub cpu: Cpu,
    pub settings: Vec<(String, String)>,
    /// Nearly all of its size. The rest is an outline, which is enough to plan a merge.
    #[serde(skip)]
    pub tallies: Tallies,
    /// These three are of all threads: their time on the CPU, their ticks, and where those end.
    pub sampled: Costs,
    pub ticks: u64,
    pub last_tick: u64,
    pub bytes: u64,
    /// What `bytes` would be without checkpoints, so it only grows.
    pub written: u64,
    /// Bytes that belong to no intact chunk.
    pub damaged_bytes: u64,
    pub is_closed: bool,
}

impl Journal {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let (size, shown) = (path.metadata().map_or(0, |metadata| metadata.len()), path.display());
        ensure!(
            size <= SIZE_LIMIT,
            "{}: it is past the limit of {} GiB",
            chunk::refusal(path),
            SIZE_LIMIT >> 30
        );
        // On NFS, that is what a checkpoint does to a reader of the file before it.
        let is_stale = |error: &io::Error| error.kind() == ErrorKind::StaleNetworkFileHandle;
        let bytes = fs::read(path)
            .or_else(|error| if is_stale(&error) { fs::read(path) } else { Err(error) });
        Self::parse(&bytes.with_context(|| format!("cannot read {shown}"))?, path)
    }

    pub(super) fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Self> {
        let ((header, body), length) = (Header::split(bytes, path)?, bytes.len() as u64);
        let is_closed = body.ends_with(CLOSED);
        let mut journal =
            Self { bytes: length, written: header.written(length), is_closed, ..Self::default() };
        journal
            .add_chunks(body.strip_suffix(CLOSED).unwrap_or(body))
            .with_context(|| chunk::refusal(path))?;
        journal.sampled = journal.tallies.finish();
        Ok(journal)
    }

    fn add_chunks(&mut self, mut rest: &[u8]) -> anyhow::Result<()> {
        // Ids only grow, so the last chunk shows a journal to be past a limit before it fills the memory.
        let chunks = std::iter::successors(chunk::split(rest), |(_, rest)| chunk::split(rest));
        chunks.last().map(|(payload, _)| Batch::without_tracks(payload)).transpose()?;
        while !rest.is_empty() {
            let Some((payload, next)) = chunk::split(rest) else {
                let next = chunk::resynchronise(rest);
                self.damaged_bytes =
                    self.damaged_bytes.saturating_add((rest.len() - next.len()) as u64);
                rest = next;
                continue;
            };
            let (batch, tracks) = Batch::without_tracks(payload)?;
            self.add(Batch { tracks: chunk::unpack::<Tracks>(tracks)?.0.0, ..batch });
            ensure!(
                self.nodes.len() <= COUNT_LIMIT as usize,
                "its call paths are past the limit of {COUNT_LIMIT}"
            );
            rest = next;
        }
        self.nodes.shrink_to_fit();
        let is_too_deep = is_too_deep(self.nodes.iter().map(|(id, node)| (*id, node.parent)));
        ensure!(!is_too_deep, "a call path is past the limit of {PATH_DEPTH_LIMIT} frames");
        Ok(())
    }

    pub fn add(&mut self, batch: Batch) {
        self.host = Some(batch.host);
        for rank in batch.ranks {
            let order = |rank: &RankRecord| (rank.started, rank.key.rank, rank.key.world.clone());
            match self.ranks.binary_search_by_key(&order(&rank), order) {
                Ok(known) => self.ranks[known] = rank,
                Err(place) => self.ranks.insert(place, rank),
            }
        }
        self.processes.extend(batch.processes.into_iter().map(|process| (process.id, process)));
        self.threads.extend(batch.threads.into_iter().map(|thread| (thread.id, thread)));
        self.images.extend(batch.images.into_iter().map(|image| (image.id, image)));
        self.kernel_names.extend(batch.kernel_names);
        self.nodes.extend((batch.first_node..u32::MAX).map(NodeId).zip(batch.nodes));
        self.warnings.extend(batch.warnings);
        self.cpu = batch.cpu.unwrap_or(std::mem::take(&mut self.cpu));
        self.settings.extend(batch.settings);
        self.damaged_bytes = self.damaged_bytes.saturating_add(batch.checkpoint.unwrap_or(0));
        if !batch.counters.is_empty() {
            self.counters = batch.counters;
        }
        for Track { ticks, .. } in &batch.tracks {
            self.ticks = self.ticks.saturating_add(ticks.end.saturating_sub(ticks.start));
            self.last_tick = self.last_tick.max(ticks.end);
        }
        self.tallies.readings.extend(batch.readings);
        self.tallies.add(batch.times, batch.tracks, batch.overflows);
    }

    /// Looks only at the file's header and size.
    pub fn written_at(path: &Path) -> Option<u64> {
        let file = File::open(path).ok()?;
        Some(Header::of(&file)?.written(file.metadata().ok()?.len()))
    }

    /// Looks only at the file's last bytes.
    pub fn is_closed_at(path: &Path) -> bool {
        let last_bytes = |file: File| {
            let mut bytes = [0; CLOSED.len()];
            let start = file.metadata().ok()?.len().checked_sub(bytes.len() as u64)?;
            file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
        };
        File::open(path).ok().and_then(last_bytes) == Some(*CLOSED)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::store::Times;

    /// A journal whose chunk `n` costs `1 << n`, and where each chunk ends.
    pub fn journal_of(chunks: u32) -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut ends) = (Header::FRESH.to_bytes(), Vec::new());
        for number in 0..chunks {
            let on_cpu = [(NodeId(0), 1 << number)].into_iter().collect();
            let times = vec![Times { on_cpu, ..Times::default() }];
            bytes.extend(Batch { times, ..Batch::default() }.to_chunk().unwrap());
            ends.push(bytes.len());
        }
        (bytes, ends)
    }

    fn chunks_read(bytes: &[u8]) -> (u64, bool) {
        let journal = Journal::parse(bytes, Path::new("test")).unwrap();
        (journal.sampled.total(), journal.damaged_bytes > 0)
    }

    #[test]
    fn a_cut_at_any_byte_keeps_the_chunks_before_it() {
        let (bytes, ends) = journal_of(4);
        for cut in ends[0]..=bytes.len() {
            let whole = ends.iter().filter(|&&end| end <= cut).count();
            assert_eq!(chunks_read(&bytes[..cut]), ((1 << whole) - 1, !ends.contains(&cut)));
        }
    }

    #[test]
    fn damage_to_any_byte_costs_only_its_chunk() {
        let (bytes, ends) = journal_of(4);
        for at in Header::BYTES..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x55;
            let hit = ends.iter().position(|&end| at < end).unwrap();
            assert_eq!(chunks_read(&damaged), (0b1111 ^ (1 << hit), true));
        }
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let (mut bytes, _) = journal_of(1);
        bytes[MAGIC.len()] = 99;
        let error = Journal::parse(&bytes, Path::new("a.journal")).unwrap_err().to_string();
        assert!(error.contains("a.journal has format version 99"), "{error}");
    }
}
