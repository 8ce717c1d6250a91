//! Reading and writing the file `profile`. Its first chunk has all but the threads, and the others
//! have those, so that many cores can pack and unpack them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, anyhow, bail, ensure};
use prost::Message;
use rayon::prelude::*;
use tempfile::NamedTempFile;

use super::depth::check_depth;
use super::directory::Directory;
use super::format::{Format, pack};
use super::merged::Merged;
use super::privacy::{readers_by_mode, staging_file};
use super::{chunk, wire};
use crate::model::{COUNT_LIMIT, Costs, NodeId, Profile, TICK_LIMIT, Thread};

const MAGIC: &[u8; 8] = b"HPCRSPRF";
const HEADER_BYTES: u64 = 12;
const BLOCK_BYTES: usize = 1 << 20;

/// Splits the threads into runs of about one chunk each.
fn blocks(threads: &[Thread]) -> Vec<&[Thread]> {
    let bytes = |thread: &Thread| {
        let bursts = thread.counts.iter().flatten().map(|count| 8 * count.bursts.len());
        let costs = thread.all_costs().map(Costs::packed_bytes);
        64 + thread.timeline.packed().len() + costs.chain(bursts).sum::<usize>()
    };
    let mut size = 0;
    let blocks = threads.chunk_by(|thread, _| {
        size = if size < BLOCK_BYTES { size } else { 0 } + bytes(thread);
        size < BLOCK_BYTES
    });
    blocks.collect()
}

impl Merged {
    /// `Ok(Some(Err))` is a damaged file, which a new merge may replace.
    pub fn read(directory: &Directory) -> anyhow::Result<Option<anyhow::Result<Self>>> {
        Self::read_with(directory, |merged, format, file| {
            let (profile, counted) = (&merged.profile, AtomicU64::new(0));
            let payloads = std::iter::from_fn(|| chunk::read(file).transpose());
            let read = payloads.enumerate().par_bridge().map(|(position, payload)| {
                let plain = chunk::decompress(&payload?)?.0;
                // An empty thread is two bytes in the file and hundreds in memory, so they are counted first.
                let more = format.count_threads(&plain).min(u32::MAX.into());
                let count = counted.fetch_add(more, Ordering::Relaxed) + more;
                ensure!(count <= merged.thread_count.into(), "it has more threads than it states");
                let threads = format.decode::<wire::profile::Threads, Vec<Thread>>(plain)?;
                ensure!(
                    threads.iter().all(|thread| profile.is_consistent_with(thread)),
                    "a thread is malformed"
                );
                Ok((position, threads))
            });
            let blocks = read.collect::<anyhow::Result<BTreeMap<_, _>>>()?;
            let count = blocks.values().map(Vec::len).sum::<usize>();
            ensure!(count == merged.thread_count as usize, "threads are missing");
            merged.profile.threads.reserve_exact(count);
            merged.profile.threads.extend(blocks.into_values().flatten());
            Ok(())
        })
    }

    /// Reads all but the profile's threads. Unlike `read`, it starts no pool of threads.
    pub fn read_head(directory: &Directory) -> Option<Self> {
        Self::read_with(directory, |_, _, _| Ok(())).ok()??.ok()
    }

    /// `read_threads` gets the file at the end of its first chunk.
    fn read_with(
        directory: &Directory,
        read_threads: impl FnOnce(&mut Self, Format, &mut File) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<anyhow::Result<Self>>> {
        if directory.is_merged_foreign() {
            return Ok(None);
        }
        let path = directory.merged();
        let unreadable = || format!("cannot read {}", path.display());
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => bail!(
                "cannot read {}: {error}. Its owner can share it with `chmod -R go+rX {}`.",
                path.display(),
                directory.quoted()
            ),
            opened => opened.with_context(unreadable)?,
        };
        let mut header = Vec::new();
        (&file).take(HEADER_BYTES).read_to_end(&mut header).with_context(unreadable)?;
        let format = chunk::body(&header, MAGIC).map(|(version, _)| Format::of(version, &path));
        let merged = format.transpose()?.context("its header is missing").and_then(|format| {
            let head = chunk::read(&mut file)?.context("it has no chunk")?;
            let (mut merged, _) = format.unpack::<_, Self>(&head)?;
            merged.profile.readers = readers_by_mode(&path);
            merged.check_head()?;
            read_threads(&mut merged, format, &mut file).map(|()| merged)
        });
        Ok(Some(merged.map_err(|cause| {
            let (path, directory) = (path.display(), directory.quoted());
            anyhow!("{path} is cut or damaged: {cause}. Run `hpcrun-rs merge {directory}` to rebuild it.")
        })))
    }

    fn check_head(&self) -> anyhow::Result<()> {
        let Self { thread_count, profile, .. } = self;
        ensure!(
            *thread_count <= COUNT_LIMIT,
            "it has {thread_count} threads, past the limit of {COUNT_LIMIT}"
        );
        ensure!(
            profile.grid.ticks <= TICK_LIMIT,
            "its timeline is past the limit of {TICK_LIMIT} ticks"
        );
        ensure!(profile.is_consistent(), "its tables do not fit together");
        check_depth((0..).map(NodeId).zip(profile.nodes.iter().map(|node| node.parent)))
    }

    pub fn replace(&self, directory: &Directory) -> io::Result<()> {
        self.staged(directory)?.persist(directory.merged())?;
        Ok(())
    }

    /// Fails with `AlreadyExists` if another process was first.
    pub fn create(&self, directory: &Directory) -> io::Result<()> {
        self.staged(directory)?.persist_noclobber(directory.merged())?;
        Ok(())
    }

    fn staged(&self, directory: &Directory) -> io::Result<NamedTempFile> {
        let Profile { threads, nodes, .. } = &self.profile;
        if threads.len().max(nodes.len()) > COUNT_LIMIT as usize {
            return Err(io::Error::other(format!(
                "its threads or call paths are past the limit of {COUNT_LIMIT}"
            )));
        }
        let head = chunk::frame(&pack(self)?)?;
        let blocks = blocks(threads).into_par_iter().map(|block| {
            let message = wire::profile::Threads::of(block);
            chunk::frame(&chunk::compress(&message.encode_to_vec())?)
        });
        let blocks = blocks.collect::<io::Result<Vec<_>>>()?;
        let mut file = staging_file(&directory.merged(), self.profile.readers)?;
        for part in [chunk::header(MAGIC, Format::CURRENT as u32), head].iter().chain(&blocks) {
            file.as_file_mut().write_all(part)?;
        }
        Ok(file)
    }
}
