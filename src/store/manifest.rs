//! `run.json`: what makes a directory belong to one run.

use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::{fmt, fs, io};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::privacy::staged;
use super::{Directory, FORMAT_VERSION, any_path, check_version, reserve};
use crate::model::{Exit, Notes, Readers};

/// Bytes for how the run ended, so that a full disk does not lose that.
const ROOM_FOR_END: usize = 1 << 10;

/// Names one run on all of its hosts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunId(pub String);

impl RunId {
    pub fn from_key(key: &str) -> Self {
        Self(format!("{:016x}", xxhash_rust::xxh3::xxh3_64(key.as_bytes())))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What every host of a run is to measure.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measure {
    pub frequency: u32,
    /// `None` keeps that rate.
    pub ease_after_nanos: Option<u64>,
    /// As typed.
    pub events: Vec<String>,
    pub delay_nanos: u64,
    pub duration_nanos: Option<u64>,
    pub starts_paused: bool,
}

/// Sources that were under `from` at build time are under `to` now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceMap {
    pub from: PathBuf,
    #[serde(with = "any_path")]
    pub to: PathBuf,
}

/// Where the merge looks for debug information and sources.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NameSettings {
    #[serde(with = "any_path::list")]
    pub debug_dirs: Vec<PathBuf>,
    pub source_maps: Vec<SourceMap>,
}

impl NameSettings {
    /// These first, then what `earlier` adds to them.
    pub fn over(&self, earlier: Option<&Self>) -> Self {
        let (mut all, earlier) = (self.clone(), earlier.cloned().unwrap_or_default());
        all.debug_dirs
            .extend(earlier.debug_dirs.into_iter().filter(|d| !self.debug_dirs.contains(d)));
        all.source_maps
            .extend(earlier.source_maps.into_iter().filter(|m| !self.source_maps.contains(m)));
        all
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    pub exit: Option<Exit>,
    pub wall_nanos: u64,
    /// What the front end knows to have gone wrong.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub run: RunId,
    pub command: Vec<String>,
    pub measure: Measure,
    pub names: NameSettings,
    pub notes: Notes,
    /// Only a front end knows this.
    pub end: Option<RunEnd>,
}

impl Manifest {
    pub fn new(
        run: RunId,
        command: Vec<String>,
        measure: Measure,
        names: NameSettings,
        notes: Notes,
    ) -> Self {
        Self { format: FORMAT_VERSION, run, command, measure, names, notes, end: None }
    }

    pub fn read(directory: &Directory) -> anyhow::Result<Option<Self>> {
        #[derive(Deserialize)]
        struct Versioned {
            format: u32,
        }
        let path = directory.manifest();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let damaged = |error| {
            let path = path.display();
            anyhow::anyhow!("{path} is damaged ({error}). Delete it to read the rest.")
        };
        check_version(serde_json::from_slice::<Versioned>(&bytes).map_err(damaged)?.format, &path)?;
        serde_json::from_slice(&bytes).map(Some).map_err(damaged)
    }

    /// Fails with `AlreadyExists` if another process was first.
    pub fn create(&self, directory: &Directory) -> io::Result<()> {
        let path = directory.manifest();
        let json = self.to_json()?;
        let file = staged(&path, json.as_bytes(), Readers::Everyone)?.persist_noclobber(&path)?;
        reserve(&file, json.len() + ROOM_FOR_END);
        Ok(())
    }

    pub fn replace(&self, directory: &Directory) -> io::Result<()> {
        let (path, json) = (directory.manifest(), self.to_json()?);
        super::write_atomically(&path, json.as_bytes(), Readers::Everyone).or_else(|_| {
            // A full disk has no room for a second file. Spaces lengthen this one without harm.
            let file = fs::File::options().write(true).custom_flags(libc::O_NOFOLLOW).open(path)?;
            let length = file.metadata()?.len() as usize;
            file.write_all_at(&vec![b' '; json.len().saturating_sub(length)], length as u64)?;
            let mut bytes = json.into_bytes();
            bytes.resize(bytes.len().max(length), b' ');
            file.write_all_at(&bytes, 0)
        })
    }

    fn to_json(&self) -> io::Result<String> {
        Ok(serde_json::to_string_pretty(self)? + "\n")
    }
}
