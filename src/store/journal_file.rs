//! A journal's file: its header, and a batch in each chunk.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, ensure};

use super::depth::check_depth;
use super::format::{Format, pack};
use super::journal::{FileState, Journal};
use super::records::Batch;
use super::{chunk, wire};
use crate::model::{COUNT_LIMIT, Costs};

const MAGIC: &[u8; 8] = b"HPCRSJNL";
/// Ends a journal whose collector is done.
pub(super) const CLOSED: &[u8; 8] = b"\xf1closed\n";
const SIZE_LIMIT: u64 = 4 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Header {
    pub format: Format,
    /// The offset at which the checkpoint ends.
    pub end: u64,
    /// The offset at which the next chunk would be if there had never been a checkpoint.
    pub covered: u64,
}

impl Header {
    pub const BYTES: usize = 28;
    /// The header of a new journal, which has no checkpoint.
    pub const FRESH: Self =
        Self { format: Format::CURRENT, end: Self::BYTES as u64, covered: Self::BYTES as u64 };

    pub fn to_bytes(self) -> Vec<u8> {
        let start = chunk::header(MAGIC, self.format as u32);
        [&start[..], &self.end.to_le_bytes(), &self.covered.to_le_bytes()].concat()
    }

    /// The header and the bytes after it. If it is damaged, the first intact chunk shows the format.
    pub fn split<'a>(bytes: &'a [u8], path: &Path) -> anyhow::Result<(Self, &'a [u8])> {
        let found = chunk::body(bytes, MAGIC).and_then(|(version, body)| {
            let (end, rest) = body.split_first_chunk()?;
            let (covered, rest) = rest.split_first_chunk()?;
            Some((version, u64::from_le_bytes(*end), u64::from_le_bytes(*covered), rest))
        });
        if let Some((version, end, covered, rest)) = found {
            return Ok((Self { format: Format::of(version, path)?, end, covered }, rest));
        }
        let first = chunk::starts(bytes).find_map(chunk::split);
        let is_v1 = first.is_some_and(|(payload, _)| {
            let reads_as = |format| Batch::without_tracks(payload, format).is_ok();
            !reads_as(Format::CURRENT) && reads_as(Format::V1)
        });
        Ok((
            Self { format: if is_v1 { Format::V1 } else { Format::CURRENT }, ..Self::FRESH },
            bytes,
        ))
    }

    /// `None` unless the file starts with a header.
    pub fn of(file: &File) -> Option<Self> {
        let mut bytes = [0; Self::BYTES];
        file.read_exact_at(&mut bytes, 0).ok()?;
        let (header, rest) = Self::split(&bytes, Path::new("")).ok()?;
        rest.is_empty().then_some(header)
    }

    /// How much had been written, in all, up to this offset. 0 inside the checkpoint.
    pub fn written(self, offset: u64) -> u64 {
        offset.checked_sub(self.end).map_or(0, |after| after.saturating_add(self.covered))
    }
}

impl Batch {
    /// The batch's bytes in a journal.
    pub fn to_chunk(&self) -> io::Result<Vec<u8>> {
        chunk::frame(&[pack(self)?, pack::<wire::journal::Tracks>(&self.tracks)?].concat())
    }

    /// Also gives the part of the payload that has the tracks.
    pub(super) fn without_tracks(payload: &[u8], format: Format) -> anyhow::Result<(Self, &[u8])> {
        let (batch, rest) = format.unpack::<_, Self>(payload)?;
        batch.check_ids()?;
        Ok((batch, rest))
    }

    /// Tables are indexed by ids, so a large id would take as much memory as a long list.
    fn check_ids(&self) -> anyhow::Result<()> {
        let times = self.times.iter().flat_map(|times| [&times.on_cpu, &times.off_cpu]);
        let samples = self
            .overflows
            .iter()
            .chain(&self.labelled)
            .chain(self.held.iter().flat_map(|own| &own.samples));
        let costs = times.chain(samples.flat_map(|own| [&own.counts, &own.amounts]));
        let paths =
            costs.map(Costs::end).fold(self.first_node as usize + self.nodes.len(), usize::max);
        let threads = self.threads.iter().map(|thread| thread.id as usize + 1).max();
        let keys = self.ranks.iter().map(|rank| &rank.key);
        let keys = keys.chain(self.threads.iter().map(|thread| &thread.rank));
        let sizes = self.ranks.iter().filter_map(|rank| rank.world_size).map(|size| size as usize);
        let ranks = keys.map(|key| key.rank.0 as usize + 1).chain(sizes).max();
        for (count, what) in [(Some(paths), "call paths"), (threads, "threads"), (ranks, "ranks")] {
            let count = count.unwrap_or(0);
            ensure!(
                count <= COUNT_LIMIT as usize,
                "it has {count} {what}, past the limit of {COUNT_LIMIT}"
            );
        }
        Ok(())
    }
}

impl Journal {
    /// Adds up all intact chunks of the file.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        ensure!(
            path.metadata().map_or(0, |metadata| metadata.len()) <= SIZE_LIMIT,
            "{}: it is past the limit of {} GiB",
            chunk::refusal(path),
            SIZE_LIMIT >> 30
        );
        // On NFS, a reader gets this error if a checkpoint replaces the file under it.
        let is_stale = |error: &io::Error| error.kind() == ErrorKind::StaleNetworkFileHandle;
        let bytes = fs::read(path)
            .or_else(|error| if is_stale(&error) { fs::read(path) } else { Err(error) });
        Self::parse(&bytes.with_context(|| format!("cannot read {}", path.display()))?, path)
    }

    pub(super) fn parse(bytes: &[u8], path: &Path) -> anyhow::Result<Self> {
        let (header, body) = Header::split(bytes, path)?;
        let name = path.file_name().unwrap_or_default().to_string_lossy().into();
        let file = FileState {
            bytes: bytes.len() as u64,
            written: header.written(bytes.len() as u64),
            damaged_bytes: 0,
            is_closed: body.ends_with(CLOSED),
        };
        let mut journal = Self { name, file, ..Self::default() };
        journal
            .add_chunks(body.strip_suffix(CLOSED).unwrap_or(body), header.format)
            .with_context(|| chunk::refusal(path))?;
        journal.add_up();
        Ok(journal)
    }

    fn add_chunks(&mut self, mut rest: &[u8], format: Format) -> anyhow::Result<()> {
        // Ids only grow, so the last chunk shows a journal to be past a limit before it fills the memory.
        let chunks = std::iter::successors(chunk::split(rest), |(_, rest)| chunk::split(rest));
        let last = chunks.skip(1).last();
        last.map(|(payload, _)| Batch::without_tracks(payload, format)).transpose()?;
        while !rest.is_empty() {
            let Some((payload, next)) = chunk::split(rest) else {
                let next = chunk::resynchronise(rest);
                self.file.add_damage((rest.len() - next.len()) as u64);
                rest = next;
                continue;
            };
            let (batch, tracks) = Batch::without_tracks(payload, format)?;
            self.file.add_damage(batch.checkpoint.unwrap_or(0));
            self.add(Batch {
                tracks: format.unpack::<wire::journal::Tracks, _>(tracks)?.0,
                ..batch
            });
            ensure!(
                self.nodes.len() <= COUNT_LIMIT as usize,
                "its call paths are past the limit of {COUNT_LIMIT}"
            );
            rest = next;
        }
        check_depth(self.nodes.iter().map(|(id, node)| (*id, node.parent)))
    }

    /// The journal's [`FileState::written`], from only its header and size.
    pub fn written_at(path: &Path) -> Option<u64> {
        let file = File::open(path).ok()?;
        Some(Header::of(&file)?.written(file.metadata().ok()?.len()))
    }

    /// Whether the journal is closed, from only its last bytes.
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
    use crate::model::NodeId;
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
        (journal.sampled.total(), journal.file.damaged_bytes > 0)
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
    fn a_journal_of_either_format_survives_the_loss_of_its_header() {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/x86-64/run");
        for mut bytes in [journal_of(4).0, fs::read(stored.join("node1.0.journal")).unwrap()] {
            let (whole, _) = chunks_read(&bytes);
            bytes[..Header::BYTES].fill(0);
            assert!(whole > 0 && chunks_read(&bytes) == (whole, true));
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
