//! Appending to a journal, and keeping it small by checkpoints.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::thread::{self, JoinHandle};

use super::checkpoint::checkpoint;
use super::file_system::is_on_network;
use super::journal_file::{CLOSED, Header};
use super::privacy::staged;
use crate::model::Readers;

/// A checkpoint is due when the journal has this much, and twice the last one's size.
const GROWTH: u64 = 8 << 20;
/// A journal of this size gets a checkpoint when it closes, which spares the merge from adding up.
const WORTH_CLOSING: u64 = 128 << 10;
/// These last chunks stay as they are, so that a live view reads on without starting again.
const KEPT_CHUNKS: usize = 40;

pub struct JournalWriter {
    file: File,
    path: PathBuf,
    header: Header,
    /// The offset at which the last complete write ended.
    end: u64,
    /// The offsets at which the last few chunks end.
    ends: VecDeque<u64>,
    /// The size at which the next checkpoint is made.
    due: u64,
    /// Where the checkpoint that is being made cuts the journal.
    making: Option<(u64, JoinHandle<anyhow::Result<Vec<u8>>>)>,
}

fn read(file: &File, part: Range<u64>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; (part.end - part.start) as usize];
    file.read_exact_at(&mut bytes, part.start).map(|()| bytes)
}

impl JournalWriter {
    /// Fails if the file exists.
    pub fn create(path: &Path) -> io::Result<Self> {
        let (mut file, header) = (File::create_new(path)?, Header::FRESH);
        file.write_all(&header.to_bytes())?;
        Ok(Self {
            file,
            path: path.into(),
            header,
            end: Header::BYTES as u64,
            ends: VecDeque::new(),
            due: GROWTH,
            making: None,
        })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// After a failure, the same `chunks` can be given again, and count once.
    pub fn append(&mut self, chunks: &[u8]) -> io::Result<()> {
        self.write(chunks)?;
        // If a checkpoint fails, the journal is only larger.
        _ = self.tend();
        Ok(())
    }

    pub fn close(mut self) -> io::Result<()> {
        let end = self.end;
        if end >= WORTH_CLOSING {
            _ = read(&self.file, 0..end)
                .map_err(Into::into)
                .and_then(checkpoint)
                .map(|chunks| self.replace(end, &chunks));
        }
        self.write(CLOSED)
    }

    /// Takes back the part of a chunk that a failed write has left, which would read as damage.
    pub fn abandon(self) {
        self.file.set_len(self.end).ok();
    }

    /// A write is synced on a network file system, which otherwise keeps it on this host for a long time.
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.end)?;
        if is_on_network(&self.file) {
            self.file.sync_data()?;
        }
        self.end += bytes.len() as u64;
        Ok(())
    }

    /// A checkpoint is made on a thread of its own, so that appending goes on.
    fn tend(&mut self) -> anyhow::Result<()> {
        let end = self.end;
        self.ends.push_back(end);
        let cut = (self.ends.len() > KEPT_CHUNKS).then(|| self.ends.pop_front()).flatten();
        if let Some((cut, making)) = self.making.take_if(|making| making.1.is_finished()) {
            self.replace(cut, &making.join().map_err(|_| io::Error::other("it failed"))??)?;
        } else if let Some(cut) = cut.filter(|_| end >= self.due && self.making.is_none()) {
            self.due = 2 * end;
            let file = self.file.try_clone()?;
            self.making = Some((
                cut,
                thread::Builder::new().spawn(move || checkpoint(read(&file, 0..cut)?))?,
            ));
        }
        Ok(())
    }

    /// Puts `chunks` in place of all before `cut`. A reader finds the old file or the new one.
    fn replace(&mut self, cut: u64, chunks: &[u8]) -> io::Result<()> {
        if self.path.metadata()?.ino() != self.file.metadata()?.ino() {
            return Err(io::ErrorKind::NotFound.into());
        }
        let header = Header {
            end: (Header::BYTES + chunks.len()) as u64,
            covered: self.header.written(cut),
            ..self.header
        };
        let (start, later) = (header.to_bytes(), read(&self.file, cut..self.end)?);
        let file = staged(
            &self.path,
            start.as_slice().chain(chunks).chain(&later[..]),
            Readers::Everyone,
        )?;
        file.as_file().set_permissions(self.file.metadata()?.permissions()).ok();
        file.as_file().sync_data()?;
        self.file = file.persist(&self.path)?;
        self.end = header.end + later.len() as u64;
        (self.header, self.due) = (header, GROWTH.max(2 * self.end));
        self.ends.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::model::{Burst, Node, NodeId, Span, StackCounts, Thinning};
    use crate::store::{Batch, Journal, JournalTail, RawFrame, Times, Track, Unwritten};

    /// Flush `number` of three threads, which are on path `tick / 8 % 5` at each of its 16 ticks.
    fn flush(number: u64) -> Batch {
        let (mut batch, ticks) = (Batch::default(), 16 * number..16 * (number + 1));
        let node = |tick: u64| NodeId((tick / 8 % 5) as u32);
        batch.host.stride = if number < 50 { 1 } else { 4 };
        batch.first_node = number as u32;
        batch.nodes.push(Node { parent: None, label: RawFrame::Kernel(number) });
        for thread in 0..3 {
            let (stacks, on_cpu) = (
                StackCounts { exact: 16, ..Default::default() },
                ticks.clone().map(|tick| (node(tick), 1000 + tick)),
            );
            batch.times.push(Times {
                thread,
                stacks,
                on_cpu: on_cpu.collect(),
                ..Times::default()
            });
            let stride = u64::from(batch.host.stride);
            let thinning = Thinning::from_multiple(0, stride);
            let span = |tick| Span { node: node(tick), phase: 1, ..Span::default() };
            let spans = ticks.clone().filter_map(|tick| thinning.span(tick..tick + 1, span(tick)));
            let burst = |tick| Burst { tick, node: node(tick), phase: 1, events: stride };
            let bursts = ticks.clone().step_by(stride as usize).map(burst).collect();
            batch.tracks.push(Track::new(thread, thinning, spans.collect(), [(0, bursts)].into()));
        }
        batch
    }

    #[test]
    fn chunks_that_are_written_again_count_once() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.journal");
        let (mut writer, chunk) =
            (JournalWriter::create(&path).unwrap(), flush(0).to_chunk().unwrap());
        // As after a write that was cut short, and one whose `fsync` failed.
        for landed in [chunk.len() / 2, chunk.len()] {
            writer.file.write_all_at(&chunk[..landed], writer.end).unwrap();
        }
        writer.append(&chunk).unwrap();
        writer.file.write_all_at(&chunk[..9], writer.end).unwrap();
        writer.abandon();
        let journal = Journal::read(&path).unwrap();
        assert_eq!((journal.sums.threads[&0].stacks.exact, journal.file.damaged_bytes), (16, 0));
    }

    #[test]
    fn flushes_that_wait_for_the_disk_take_little_memory_and_lose_nothing() {
        const FLUSHES: u64 = 9000;
        let (mut waiting, mut separate) = (Unwritten::default(), 0);
        for number in 1..FLUSHES {
            let mut batch = Batch { nodes: Vec::new(), ..flush(number) };
            // As in a collector, the timeline is thinned whenever the run has doubled.
            batch.host.stride = 4 * (number as u32 / 100).next_power_of_two();
            separate += batch.to_chunk().unwrap().len();
            waiting.add(&batch).unwrap();
        }
        let (first, later) = (flush(0).to_chunk().unwrap(), waiting.take());
        assert!(separate > 1 << 20 && later.len() < 300 << 10, "{separate} to {}", later.len());
        let bytes = [Header::FRESH.to_bytes(), first, later].concat();
        let journal = Journal::parse(&bytes, Path::new("a")).unwrap();
        let times = &journal.sums.threads[&1];
        assert_eq!(times.stacks.exact, 16 * FLUSHES);
        assert_eq!(times.on_cpu.total(), (0..16 * FLUSHES).map(|tick| 1000 + tick).sum::<u64>());
    }

    #[test]
    fn checkpoints_keep_exact_totals_and_every_kept_tick_and_a_follower_reads_on() {
        const FLUSHES: u64 = 300;
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("a.journal");
        let (mut writer, mut tail) =
            (JournalWriter::create(&path).unwrap(), JournalTail::new(path.clone()));
        let (mut followed, mut written, mut shrinks) = (0, 0, 0);
        for number in 0..FLUSHES {
            let size = path.metadata().unwrap().len();
            writer.due = if number % 100 == 60 { 0 } else { writer.due };
            writer.append(&flush(number).to_chunk().unwrap()).unwrap();
            while writer.making.as_ref().is_some_and(|making| !making.1.is_finished()) {
                thread::yield_now();
            }
            shrinks += u32::from(path.metadata().unwrap().len() < size);
            followed += tail
                .read(1 << 20)
                .unwrap()
                .iter()
                .map(|batch| batch.times[2].on_cpu.total())
                .sum::<u64>();
            let now = Journal::written_at(&path).unwrap();
            assert!(std::mem::replace(&mut written, now) < now);
        }
        let end = writer.end;
        writer.replace(end, &checkpoint(read(&writer.file, 0..end).unwrap()).unwrap()).unwrap();
        writer.close().unwrap();

        let (journal, nanos) =
            (Journal::read(&path).unwrap(), (0..16 * FLUSHES).map(|tick| 1000 + tick).sum());
        assert!(tail.read(1 << 20).unwrap().is_empty() && tail.file.is_closed && !tail.is_replaced);
        assert_eq!(
            (shrinks, followed, journal.nodes.len(), journal.file.damaged_bytes),
            (3, nanos, FLUSHES as usize, 0)
        );
        let own = &journal.sums.threads[&2];
        assert_eq!((own.on_cpu.total(), own.stacks.exact), (nanos, 16 * FLUSHES));
        let spans = own.tracks.iter().flat_map(|track| track.spans(Thinning::from_multiple(0, 1)));
        let shape = spans.map(|span| (span.ticks(), span.node.0));
        assert!(shape.eq((0..2 * FLUSHES as u32).map(|run| (8 * run..8 * run + 8, run % 5))));
        let bursts = own.tracks.iter().flat_map(|track| &track.bursts[&0]);
        assert_eq!(bursts.map(|burst| burst.events).sum::<u64>(), 16 * FLUSHES);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);

        let bytes = fs::read(&path).unwrap();
        let cut = Journal::parse(&bytes[..bytes.len() - 20], &path).unwrap();
        assert!(cut.file.damaged_bytes > 0 && cut.sampled == journal.sampled && cut.ticks == 0);
    }
}
