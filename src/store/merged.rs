//! `profile`: the merged result, which needs neither the journals nor the binaries.

use std::fs;
use std::io::{self, Write};

use anyhow::{Context, anyhow, bail, ensure};
use hpcrun_unwinder::Spot;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::privacy::readers_by_mode;
use super::{Content, Directory, JournalFile, NameSettings, chunk, staging_file};
use crate::model::{
    COUNT_LIMIT, NodeId, PATH_DEPTH_LIMIT, Profile, TICK_LIMIT, Thread, bounded, is_too_deep,
};

const MAGIC: &[u8; 8] = b"HPCRSPRF";
const BLOCK_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedFrame {
    pub function: String,
    pub variant: u32,
    pub line: Option<(String, u32)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedPlace {
    pub frames: Vec<NamedFrame>,
    pub is_named: bool,
    pub imported_callee: Option<String>,
    pub spot: Option<Spot>,
}

/// What an image's addresses were found to be, kept for a later merge without the image.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedImage {
    pub content: Content,
    /// By ascending address.
    pub places: Vec<(u64, NamedPlace)>,
}

impl NamedImage {
    pub fn place(&self, address: u64) -> Option<&NamedPlace> {
        let index = self.places.binary_search_by_key(&address, |(address, _)| *address).ok()?;
        Some(&self.places[index].1)
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Merged {
    /// Each with how much had been written to it.
    pub journals: Vec<(JournalFile, u64)>,
    pub settings: NameSettings,
    pub profile: Profile,
    pub images: Vec<NamedImage>,
}

#[derive(Deserialize)]
struct Threads(#[serde(deserialize_with = "bounded")] Vec<Thread>);

/// Runs of threads of about one chunk each.
fn blocks(threads: &[Thread]) -> Vec<&[Thread]> {
    let bytes = |thread: &Thread| {
        let counts = thread
            .counts
            .iter()
            .flatten()
            .map(|count| count.costs.packed_bytes() + 8 * count.bursts.len());
        64 + thread.costs.packed_bytes() + thread.timeline.packed_bytes() + counts.sum::<usize>()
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
        Self::read_with(directory, |mut merged, count, blocks| {
            let profile = &merged.profile;
            let read = blocks.par_iter().map(|payload| {
                let Threads(threads) = chunk::unpack(payload)?.0;
                ensure!(
                    threads.iter().all(|thread| profile.is_consistent_with(thread)),
                    "a thread is malformed"
                );
                Ok(threads)
            });
            let read = read.collect::<anyhow::Result<Vec<_>>>()?;
            merged.profile.threads = read.into_iter().flatten().collect();
            ensure!(merged.profile.threads.len() == count, "threads are missing");
            Ok(merged)
        })
    }

    /// Likewise, without the profile's threads, and so without starting any of our own.
    pub fn read_head(directory: &Directory) -> Option<Self> {
        Self::read_with(directory, |merged, _, _| Ok(merged)).ok()??.ok()
    }

    /// `finish` also gets the number of threads, and their payloads.
    fn read_with(
        directory: &Directory,
        finish: impl FnOnce(Self, usize, &[&[u8]]) -> anyhow::Result<Self>,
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
        let payloads =
            chunk::body(&bytes, MAGIC, &path)?.and_then(chunk::payloads).unwrap_or_default();
        let merged =
            payloads.split_first().context("a checksum fails").and_then(|(head, blocks)| {
                let (count, mut merged): (u32, Self) = chunk::unpack(head)?.0;
                merged.profile.readers = readers_by_mode(&path);
                let Profile { nodes, grid, .. } = &merged.profile;
                ensure!(
                    count <= COUNT_LIMIT,
                    "it has {count} threads, past the limit of {COUNT_LIMIT}"
                );
                ensure!(
                    grid.ticks <= TICK_LIMIT,
                    "its timeline is past the limit of {TICK_LIMIT} ticks"
                );
                ensure!(merged.profile.is_consistent(), "its tables do not fit together");
                let is_too_deep =
                    is_too_deep((0..).map(NodeId).zip(nodes.iter().map(|node| node.parent)));
                ensure!(!is_too_deep, "a call path is past the limit of {PATH_DEPTH_LIMIT} frames");
                finish(merged, count as usize, blocks)
            });
        Ok(Some(merged.map_err(|cause| {
            let (path, directory) = (path.display(), directory.quoted());
            anyhow!("{path} is cut or damaged: {cause}. Run `hpcrun-rs merge {directory}` to rebuild it.")
        })))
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
        let head = chunk::frame(&chunk::pack(&(threads.len() as u32, self))?)?;
        let blocks =
            blocks(threads).into_par_iter().map(|block| chunk::frame(&chunk::pack(&block)?));
        let (blocks, mut file) = (
            blocks.collect::<io::Result<Vec<_>>>()?,
            staging_file(&directory.merged(), self.profile.readers)?,
        );
        [chunk::header(MAGIC), head]
            .iter()
            .chain(&blocks)
            .try_for_each(|part| file.as_file_mut().write_all(part))?;
        Ok(file)
    }
}
