//! Reading and writing the file `profile`. Its first chunk has all but the threads, and the others
//! have those, so that many cores can pack and unpack them.

use std::fs;
use std::io::{self, Write};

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
        Self::read_with(directory, |merged, format, blocks| {
            let profile = &merged.profile;
            let read = blocks.par_iter().map(|payload| {
                let (threads, _) = format.unpack::<wire::profile::Threads, Vec<Thread>>(payload)?;
                ensure!(
                    threads.iter().all(|thread| profile.is_consistent_with(thread)),
                    "a thread is malformed"
                );
                Ok(threads)
            });
            let read = read.collect::<anyhow::Result<Vec<_>>>()?;
            let count = read.iter().map(Vec::len).sum::<usize>();
            ensure!(count == merged.thread_count as usize, "threads are missing");
            merged.profile.threads.reserve_exact(count);
            merged.profile.threads.extend(read.into_iter().flatten());
            Ok(())
        })
    }

    /// Reads all but the profile's threads. Unlike `read`, it starts no pool of threads.
    pub fn read_head(directory: &Directory) -> Option<Self> {
        Self::read_with(directory, |_, _, _| Ok(())).ok()??.ok()
    }

    /// `read_threads` gets the payloads after the first.
    fn read_with(
        directory: &Directory,
        read_threads: impl FnOnce(&mut Self, Format, &[&[u8]]) -> anyhow::Result<()>,
    ) -> anyhow::Result<Option<anyhow::Result<Self>>> {
        if directory.is_merged_foreign() {
            return Ok(None);
        }
        let path = directory.merged();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => bail!(
                "cannot read {}: {error}. Its owner can share it with `chmod -R go+rX {}`.",
                path.display(),
                directory.quoted()
            ),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let (version, body) = chunk::body(&bytes, MAGIC).unwrap_or((Format::CURRENT as u32, &[]));
        let format = Format::of(version, &path)?;
        let payloads = chunk::payloads(body).unwrap_or_default();
        let merged =
            payloads.split_first().context("a checksum fails").and_then(|(head, blocks)| {
                let (mut merged, _) = format.unpack::<_, Self>(head)?;
                merged.profile.readers = readers_by_mode(&path);
                merged.check_head()?;
                read_threads(&mut merged, format, blocks).map(|()| merged)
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
