//! One host's append-only record of a run.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::Context;
use rustc_hash::FxHashMap;

use super::{
    Batch, CounterRecord, HostRecord, ImageRecord, Overflows, Owner, ProcessRecord, RankRecord,
    Reading, Samples, Step, ThreadRecord, Track, chunk,
};
use crate::model::{Cpu, Node, NodeId, StackCounts};

pub(super) const MAGIC: &[u8; 8] = b"HPCRSJNL";
/// Ends a journal whose collector is done.
pub(super) const CLOSED: &[u8; 8] = b"\xf1closed\n";

impl Batch {
    /// Its bytes in a journal.
    pub fn to_chunk(&self) -> io::Result<Vec<u8>> {
        chunk::frame(&[chunk::pack(self)?, chunk::pack(&self.tracks)?].concat())
    }

    fn from_payload(payload: &[u8]) -> Option<Self> {
        let (totals, rest) = chunk::unpack(payload)?;
        Some(Self { tracks: chunk::unpack(rest)?.0, ..totals })
    }
}

pub struct JournalWriter {
    file: File,
}

impl JournalWriter {
    /// Fails if the file exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut file = File::create_new(path)?;
        file.write_all(&chunk::header(MAGIC))?;
        Ok(Self { file })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Synced, because a network file system otherwise keeps it on this host for a long time.
    pub fn append(&mut self, batch: &Batch) -> io::Result<()> {
        self.file.write_all(&batch.to_chunk()?)?;
        self.sync_if_remote()
    }

    pub fn close(mut self) -> io::Result<()> {
        self.file.write_all(CLOSED)?;
        self.sync_if_remote()
    }

    fn sync_if_remote(&self) -> io::Result<()> {
        if super::is_on_network(&self.file) { self.file.sync_data() } else { Ok(()) }
    }
}

/// All of a thread's samples on one call path.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    pub thread: u32,
    pub node: NodeId,
    pub stacks: StackCounts,
    pub nanos: u64,
}

/// All that the intact chunks of a journal say.
#[derive(Debug, Default)]
pub struct Journal {
    /// `None` if no chunk is intact.
    pub host: Option<HostRecord>,
    /// As they started.
    pub ranks: Vec<RankRecord>,
    pub processes: FxHashMap<u32, ProcessRecord>,
    pub threads: BTreeMap<u32, ThreadRecord>,
    pub images: BTreeMap<u32, ImageRecord>,
    pub kernel_names: FxHashMap<u64, String>,
    /// Ascending. Those of a damaged chunk are absent.
    pub nodes: Vec<(NodeId, Node<Step>)>,
    pub costs: FxHashMap<(u32, NodeId), Cost>,
    pub waits: FxHashMap<(u32, NodeId), u64>,
    /// By thread.
    pub tracks: FxHashMap<u32, Vec<Track>>,
    /// By thread, event and path.
    pub overflows: FxHashMap<(u32, u32, NodeId), Overflows>,
    pub counters: Vec<CounterRecord>,
    pub readings: BTreeMap<(Owner, u32), Reading>,
    pub warnings: Vec<String>,
    pub cpu: Cpu,
    pub settings: Vec<(String, String)>,
    pub bytes: u64,
    /// Bytes that belong to no intact chunk.
    pub damaged_bytes: u64,
    pub is_closed: bool,
}

impl Journal {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Self::parse(&bytes, path)
    }

    fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Self> {
        let body = chunk::body(bytes, MAGIC, path)?.unwrap_or(bytes);
        let is_closed = body.ends_with(CLOSED);
        let mut rest = body.strip_suffix(CLOSED).unwrap_or(body);
        let mut journal = Self { bytes: bytes.len() as u64, is_closed, ..Self::default() };
        while !rest.is_empty() {
            let intact = chunk::split(rest);
            rest = match intact
                .and_then(|(payload, rest)| Some((Batch::from_payload(payload)?, rest)))
            {
                Some((batch, rest)) => {
                    journal.add(batch);
                    rest
                }
                None => {
                    let next = chunk::resynchronise(rest);
                    journal.damaged_bytes += (rest.len() - next.len()) as u64;
                    next
                }
            };
        }
        Ok(journal)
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
        self.readings.extend(batch.readings);
        if !batch.counters.is_empty() {
            self.counters = batch.counters;
        }
        for wait in batch.waits {
            *self.waits.entry((wait.thread, wait.node)).or_default() += wait.nanos;
        }
        for track in batch.tracks {
            self.tracks.entry(track.thread).or_default().push(track);
        }
        for more in batch.overflows {
            let nothing = Overflows { samples: 0, weight: 0, ..more };
            let sum = self.overflows.entry((more.thread, more.event, more.node)).or_insert(nothing);
            sum.samples += more.samples;
            sum.weight += more.weight;
        }
        for samples @ &Samples { thread, nanos_each, .. } in &batch.samples {
            for (node, count) in samples.counts() {
                let nothing = Cost { thread, node, stacks: StackCounts::default(), nanos: 0 };
                let sum = self.costs.entry((thread, node)).or_insert(nothing);
                samples.add_to(&mut sum.stacks, count);
                sum.nanos += count * nanos_each;
            }
        }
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
    use crate::store::StackKind;

    /// A journal whose chunk `n` costs `1 << n`, and where each chunk ends.
    pub fn journal_of(chunks: u32) -> (Vec<u8>, Vec<usize>) {
        let (mut bytes, mut ends) = (chunk::header(MAGIC), Vec::new());
        for number in 0..chunks {
            let samples =
                Samples::new(0, StackKind::Exact, 1 << number, [(NodeId(0), 1)].into_iter());
            bytes.extend(Batch { samples: vec![samples], ..Batch::default() }.to_chunk().unwrap());
            ends.push(bytes.len());
        }
        (bytes, ends)
    }

    fn chunks_read(bytes: &[u8]) -> (u64, bool) {
        let journal = Journal::parse(bytes, Path::new("test")).unwrap();
        (journal.costs.values().map(|cost| cost.nanos).sum(), journal.damaged_bytes > 0)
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
        for at in chunk::header(MAGIC).len()..bytes.len() {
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
