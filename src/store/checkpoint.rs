//! Checkpoints, which replace many chunks of a journal by a few: each total once, and thinned timelines.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::mem::take;
use std::path::Path;

use super::journal::Journal;
use super::journal_file::Header;
use super::records::{Batch, Owner, Samples, Times};
use super::sums::{Pile, SampleSums};
use super::track::Track;

/// Damage costs a whole chunk, so one has about this many bytes of totals or of timelines, or this many paths.
const CHUNK_BYTES: usize = 32 << 10;
const CHUNK_PATHS: usize = 1 << 13;
const THREAD_BYTES: usize = 64;

/// Waiting chunks are added up once they have this many bytes, and twice as many as the last sum had.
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

fn samples_of(thread: u32, sums: &BTreeMap<u32, SampleSums>) -> impl Iterator<Item = Samples> {
    sums.iter().map(move |(&of, own)| Samples {
        thread,
        of,
        counts: own.counts.to_costs(),
        amounts: own.amounts.to_costs(),
    })
}

/// `bytes` are a journal's header and some whole chunks of it. The result adds the same to a journal
/// as those chunks do.
pub fn checkpoint(bytes: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let mut journal = Journal::parse(&bytes, Path::new("the journal"))?;
    drop(bytes);
    let empty = Batch { host: journal.host.clone(), checkpoint: Some(0), ..Batch::default() };
    let mut threads = take(&mut journal.threads);
    let first = Batch {
        readings: journal.readings.split_off(&(Owner::Target(0), 0)).into_iter().collect(),
        checkpoint: Some(journal.file.damaged_bytes),
        ..journal.description()
    };
    let mut chunks = first.to_chunk()?;
    let runs = journal.nodes.chunk_by(|a, b| a.0.0 + 1 == b.0.0);
    for run in runs.flat_map(|run| run.chunks(CHUNK_PATHS)) {
        let nodes = run.iter().map(|node| node.1).collect();
        chunks.extend(Batch { first_node: run[0].0.0, nodes, ..empty.clone() }.to_chunk()?);
    }

    let all: BTreeSet<_> = journal.sums.threads.keys().chain(threads.keys()).copied().collect();
    let (mut batch, mut size, mut tracks) = (empty.clone(), 0, Vec::new());
    // A thread's clock is in one chunk with its samples, so that damage does not set one against the other.
    for thread in all {
        let own = journal.sums.threads.remove(&thread).unwrap_or_default();
        let owner = Owner::Thread(thread);
        let readings = journal.readings.range((owner, 0)..=(owner, u32::MAX));
        batch.threads.extend(threads.remove(&thread));
        batch.readings.extend(readings.map(|(&key, &reading)| (key, reading)));
        let [on_cpu, off_cpu, in_kernel] =
            [&own.on_cpu, &own.off_cpu, &own.in_kernel].map(Pile::to_costs);
        size += THREAD_BYTES + on_cpu.packed_bytes();
        batch.times.push(Times { thread, stacks: own.stacks, on_cpu, off_cpu, in_kernel });
        for (list, sums) in
            [(&mut batch.overflows, &own.overflows), (&mut batch.labelled, &own.labelled)]
        {
            list.extend(
                samples_of(thread, sums).inspect(|own| size += 2 * own.amounts.packed_bytes()),
            );
        }
        let track = Track::joined(thread, empty.host.stride, &own.tracks);
        tracks.extend((track.packed_bytes() > 0).then_some(track));
        if size >= CHUNK_BYTES {
            chunks.extend(std::mem::replace(&mut batch, empty.clone()).to_chunk()?);
            size = 0;
        }
    }
    chunks.extend(batch.to_chunk()?);
    // The timelines come last, so that a copy that is cut short keeps its totals.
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
