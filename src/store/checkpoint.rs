//! The fewest chunks that say what a journal's many do: totals once, and a thinned timeline.

use std::collections::BTreeSet;
use std::io;
use std::mem::take;
use std::path::Path;

use super::journal::Header;
use super::{Batch, Journal, Owner, Times, Track};
use crate::model::Cpu;

/// Damage costs a whole chunk, so one has about this many bytes of totals or of timelines, or this many paths.
const CHUNK_BYTES: usize = 32 << 10;
const CHUNK_PATHS: usize = 1 << 13;
const THREAD_BYTES: usize = 64;

/// Chunks that wait are added up once they have this much, and twice what that left the last time.
const WORTH_ADDING_UP: usize = 256 << 10;

/// Chunks that wait for a slow or full disk, in no more memory than their totals need.
#[derive(Default)]
pub struct Unwritten {
    chunks: Vec<u8>,
    added_up: usize,
}

impl Unwritten {
    pub fn add(&mut self, batch: &Batch) -> io::Result<()> {
        if self.chunks.len() > WORTH_ADDING_UP.max(2 * self.added_up) {
            let journal = [Header::FRESH.to_bytes(), take(&mut self.chunks)].concat();
            self.chunks = checkpoint(journal).map_err(io::Error::other)?;
            self.added_up = self.chunks.len();
        }
        self.chunks.extend(batch.to_chunk()?);
        Ok(())
    }

    pub fn take(&mut self) -> Vec<u8> {
        take(self).chunks
    }
}

/// `bytes` are a journal's header and some whole chunks of it. The result adds the same to a journal
/// as those do.
pub fn checkpoint(bytes: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let mut journal = Journal::parse(&bytes, Path::new("the journal"))?;
    drop(bytes);
    let (host, mut chunks) = (journal.host.take().unwrap_or_default(), Vec::new());
    let empty = Batch { host, checkpoint: Some(0), ..Batch::default() };
    let (tallies, threads) = (&mut journal.tallies, &mut journal.threads);
    let first = Batch {
        ranks: journal.ranks,
        processes: journal.processes.into_values().collect(),
        images: journal.images.into_values().collect(),
        kernel_names: journal.kernel_names.into_iter().collect(),
        counters: journal.counters,
        readings: tallies.readings.split_off(&(Owner::Target(0), 0)).into_iter().collect(),
        warnings: journal.warnings,
        cpu: Some(journal.cpu).filter(|cpu| *cpu != Cpu::default()),
        settings: journal.settings,
        checkpoint: Some(journal.damaged_bytes),
        ..empty.clone()
    };
    chunks.extend(first.to_chunk()?);
    let runs = journal.nodes.chunk_by(|a, b| a.0.0 + 1 == b.0.0);
    for run in runs.flat_map(|run| run.chunks(CHUNK_PATHS)) {
        let nodes = run.iter().map(|node| node.1).collect();
        chunks.extend(Batch { first_node: run[0].0.0, nodes, ..empty.clone() }.to_chunk()?);
    }

    let mut overflows: Vec<_> = take(&mut tallies.overflows).into_values().collect();
    overflows.sort_unstable_by_key(|own| (own.thread, own.event, own.node));
    let measured = tallies.threads.keys().copied().chain(overflows.iter().map(|own| own.thread));
    let all: BTreeSet<_> = measured.chain(threads.keys().copied()).collect();
    let (mut batch, mut size, mut overflows) = (empty.clone(), 0, overflows.into_iter().peekable());
    let mut tracks = Vec::new();
    // A thread's clock is in one chunk with its samples, since a live view sets the two against each other.
    for thread in all {
        let own = tallies.threads.remove(&thread).unwrap_or_default();
        let (track, known) =
            (Track::joined(thread, empty.host.stride, &own.tracks), batch.overflows.len());
        let readings =
            tallies.readings.range((Owner::Thread(thread), 0)..=(Owner::Thread(thread), u32::MAX));
        batch.threads.extend(threads.remove(&thread));
        batch.readings.extend(readings.map(|(&key, &reading)| (key, reading)));
        batch
            .overflows
            .extend(std::iter::from_fn(|| overflows.next_if(|own| own.thread == thread)));
        size +=
            THREAD_BYTES + own.times.on_cpu.packed_bytes() + 8 * (batch.overflows.len() - known);
        batch.times.push(Times { thread, ..own.times });
        tracks.extend((track.packed_bytes() > 0).then_some(track));
        if size >= CHUNK_BYTES {
            chunks.extend(std::mem::replace(&mut batch, empty.clone()).to_chunk()?);
            size = 0;
        }
    }
    chunks.extend(batch.to_chunk()?);
    // Last, so that a copy that is cut short keeps its totals.
    let mut tracks = tracks.into_iter().peekable();
    while tracks.peek().is_some() {
        let mut size = 0;
        let some = std::iter::from_fn(|| {
            tracks.next_if(|_| size < CHUNK_BYTES).inspect(|track| size += track.packed_bytes())
        });
        chunks.extend(Batch { tracks: some.collect(), ..empty.clone() }.to_chunk()?);
    }
    Ok(chunks)
}
