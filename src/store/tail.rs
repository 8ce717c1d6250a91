//! Reading a journal as it grows: each time only what is new, and without the timeline.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::Context;

use super::chunk;
use super::journal::FileState;
use super::journal_file::{CLOSED, Header};
use super::records::Batch;

pub struct JournalTail {
    path: PathBuf,
    inode: Option<u64>,
    header: Header,
    /// The batches before this offset have been returned.
    pub offset: u64,
    pub file: FileState,
    pub modified: SystemTime,
    /// The last read stopped at its limit.
    pub is_behind: bool,
    /// The path has another file now, or a shorter one, so nothing more is read.
    pub is_replaced: bool,
}

/// The bytes from the next chunk that is intact, or from the closing mark.
fn after_damage(bytes: &[u8]) -> Option<&[u8]> {
    let mut later = chunk::starts(bytes).skip(1);
    later.find(|rest| chunk::split(rest).is_some()).or(bytes.ends_with(CLOSED).then_some(CLOSED))
}

impl JournalTail {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            inode: None,
            header: Header::FRESH,
            offset: 0,
            file: FileState::default(),
            modified: SystemTime::now(),
            is_behind: false,
            is_replaced: false,
        }
    }

    /// Reads about `limit` bytes at most. A chunk that is half written waits for the next call.
    pub fn read(&mut self, mut limit: u64) -> anyhow::Result<Vec<Batch>> {
        self.is_behind = false;
        loop {
            let (before, bytes) = (self.offset, self.next_bytes(limit));
            let bytes = bytes.with_context(|| format!("cannot read {}", self.path.display()))?;
            let batches = self.take(&bytes)?;
            self.is_behind = bytes.len() as u64 == limit;
            if self.offset > before || !self.is_behind {
                return Ok(batches);
            }
            limit *= 2;
        }
    }

    /// Opens the file anew, since only that makes NFS look at its size again.
    fn next_bytes(&mut self, limit: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let metadata = file.metadata()?;
        (self.file.bytes, self.modified) = (metadata.len(), metadata.modified()?);
        self.follow_checkpoint(Header::of(&file).unwrap_or(self.header));
        self.file.written = self.header.written(self.file.bytes);
        self.is_replaced |= *self.inode.get_or_insert(metadata.ino()) != metadata.ino()
            || self.file.bytes < self.offset;
        let wanted = if self.is_replaced { 0 } else { limit.min(self.file.bytes - self.offset) };
        let mut bytes = Vec::with_capacity(wanted as usize);
        file.seek(SeekFrom::Start(self.offset))?;
        file.take(wanted).read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    /// Finds its place in the new file, if it had read all that the checkpoint stands for.
    fn follow_checkpoint(&mut self, header: Header) {
        let (written, before) =
            (self.header.written(self.offset), std::mem::replace(&mut self.header, header));
        if self.offset == 0 {
            self.inode = None;
        } else if (before.covered.saturating_add(1)..=written).contains(&header.covered) {
            (self.offset, self.inode) = (header.end.saturating_add(written - header.covered), None);
        }
    }

    fn take(&mut self, bytes: &[u8]) -> anyhow::Result<Vec<Batch>> {
        let (mut rest, mut batches) = (bytes, Vec::new());
        if self.offset == 0 {
            (self.header, rest) = Header::split(bytes, &self.path)?;
        }
        while rest != CLOSED {
            match chunk::split(rest) {
                Some((payload, next)) => {
                    let batch = Batch::without_tracks(payload, self.header.format)
                        .with_context(|| chunk::refusal(&self.path))?
                        .0;
                    self.file.add_damage(batch.checkpoint.unwrap_or(0));
                    batches.push(batch);
                    rest = next;
                }
                None => {
                    let Some(next) = after_damage(rest) else { break };
                    self.file.add_damage((rest.len() - next.len()) as u64);
                    rest = next;
                }
            }
        }
        self.file.is_closed = rest == CLOSED;
        self.offset += (bytes.len() - rest.len()) as u64;
        Ok(batches)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::io::Write;

    use super::super::journal_file::tests::journal_of;
    use super::*;

    fn chunks_read(tail: &mut JournalTail, limit: u64) -> u64 {
        tail.read(limit).unwrap().iter().map(|batch| batch.times[0].on_cpu.total()).sum()
    }

    #[test]
    fn each_chunk_comes_once_and_only_when_it_is_whole() {
        let ((bytes, ends), mut file) = (journal_of(4), tempfile::NamedTempFile::new().unwrap());
        let mut tail = JournalTail::new(file.path().into());
        for (written, byte) in (1..).zip([&bytes[..], CLOSED].concat()) {
            assert!(!tail.file.is_closed);
            file.write_all(&[byte]).unwrap();
            let expected = ends.iter().position(|&end| end == written).map_or(0, |n| 1 << n);
            let mut read = chunks_read(&mut tail, 16);
            while tail.is_behind {
                read += chunks_read(&mut tail, 16);
            }
            assert_eq!(read, expected, "at byte {written}");
        }
        assert!(tail.file.is_closed && tail.file.damaged_bytes == 0);
    }

    #[test]
    fn what_was_read_is_not_read_again_and_damage_costs_only_its_chunk() {
        let ((mut bytes, ends), file) = (journal_of(4), tempfile::NamedTempFile::new().unwrap());
        let mut tail = JournalTail::new(file.path().into());
        fs::write(&file, &bytes[..ends[1]]).unwrap();
        assert_eq!(chunks_read(&mut tail, 1 << 20), 0b0011);
        bytes[..ends[1]].fill(0);
        bytes[ends[2] - 1] ^= 1;
        fs::write(&file, &bytes).unwrap();
        assert_eq!(chunks_read(&mut tail, 1 << 20), 0b1000);
        assert_eq!(tail.file.damaged_bytes as usize, ends[2] - ends[1]);
        fs::write(&file, &bytes[..ends[0]]).unwrap();
        assert!(chunks_read(&mut tail, 1 << 20) == 0 && tail.is_replaced);
    }
}
