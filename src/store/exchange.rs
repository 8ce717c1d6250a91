//! The folder through which the ranks of one merge talk. They need no MPI, only the output directory.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use rayon::prelude::*;

use super::chunk;
use super::directory::Directory;
use super::format::pack;
use super::ownership::is_own_entry;
use super::privacy::staging_file;
use super::settings::RunId;
use super::wire::{self, Record};
use crate::model::Readers;

const PREFIX: &str = ".merge-";
const BEAT: Duration = Duration::from_secs(1);
const SILENCE: Duration = Duration::from_secs(15);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

pub struct Exchange {
    path: PathBuf,
    rank: u32,
}

impl Directory {
    /// Removes what a merge on several ranks has left.
    pub fn clear_exchanges(&self) {
        let entries = fs::read_dir(self.path()).into_iter().flatten().flatten();
        let own = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX));
        own.for_each(|entry| _ = fs::remove_dir_all(entry.path()));
    }
}

impl Exchange {
    pub fn new(directory: &Directory, job: &str, rank: u32) -> Self {
        Self { path: directory.path().join(format!("{PREFIX}{}", RunId::from_key(job))), rank }
    }

    pub fn create(&self) -> io::Result<()> {
        fs::DirBuilder::new().mode(0o700).create(&self.path)
    }

    /// Opening the folder also makes NFS forget that a file in it was absent.
    pub fn is_open(&self) -> bool {
        self.path.is_dir() && File::open(&self.path).is_ok() && is_own_entry(&self.path)
    }

    /// Shows the others that this rank lives, for as long as `work` takes.
    pub fn alive<T>(&self, work: impl FnOnce() -> T) -> T {
        let ((done, is_done), path) =
            (mpsc::channel::<()>(), self.path.join(format!("alive.{}", self.rank)));
        std::thread::scope(|scope| {
            _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                (0u64..).find(|beat| {
                    _ = self.is_open().then(|| fs::write(&path, beat.to_string()));
                    is_done.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout)
                })
            });
            let result = work();
            drop(done);
            result
        })
    }

    pub fn post<T: Record + Sync>(&self, name: &str, values: &[T]) -> anyhow::Result<()> {
        ensure!(self.is_open(), "{} is missing, or is another user's", self.path.display());
        let chunks = values.par_iter().map(|value| chunk::frame(&pack(value)?));
        let chunks = chunks.collect::<io::Result<Vec<_>>>()?;
        let path = self.path.join(name);
        let mut file = staging_file(&path, Readers::Nobody)?;
        chunks.iter().try_for_each(|chunk| file.write_all(chunk))?;
        file.as_file().sync_data()?;
        file.persist(path)?;
        Ok(())
    }

    /// Waits for what `sender` posts, for as long as that lives.
    pub fn fetch<T: Record + Send>(&self, name: &str, sender: u32) -> anyhow::Result<Vec<T>> {
        self.fetch_unless(name, sender, || false)
    }

    /// Like `fetch`, but stops waiting and gives nothing once `is_needless` says so.
    pub fn fetch_unless<T: Record + Send>(
        &self,
        name: &str,
        sender: u32,
        is_needless: impl Fn() -> bool,
    ) -> anyhow::Result<Vec<T>> {
        let (mut beat, mut heard, mut pause, mut was_open) =
            (None, Instant::now(), Duration::from_millis(2), false);
        let bytes = loop {
            if is_needless() {
                return Ok(Vec::new());
            }
            let is_open = self.is_open();
            match fs::read(self.path.join(name)) {
                _ if !is_open => {}
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                read => {
                    break read.with_context(|| {
                        format!("cannot read {name} in {}", self.path.display())
                    })?;
                }
            }
            let latest = fs::read(self.path.join(format!("alive.{sender}"))).ok();
            if latest != beat {
                (beat, heard) = (latest, Instant::now());
            }
            if was_open && !is_open || heard.elapsed() > SILENCE {
                bail!("rank {sender} has not been heard from for {} s", heard.elapsed().as_secs());
            }
            was_open = is_open;
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause + pause / 4);
        };
        let payloads = chunk::payloads(&bytes).with_context(|| format!("{name} is damaged"))?;
        let decode = |payload| {
            wire::decode(chunk::decompress(payload)?.0)
                .with_context(|| format!("{name} is malformed"))
        };
        payloads.into_par_iter().map(decode).collect()
    }
}
