//! `run.json`: what makes a directory belong to one run.

use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::{fs, io};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::file_system::reserve;
use super::format::Format;
use super::privacy::{staged, write_atomically};
use super::settings::{Measure, NameSettings, RunId};
use super::wire::with_serde;
use crate::model::{Exit, Notes, Readers};

/// Bytes for how the run ended, so that a full disk does not lose that.
const ROOM_FOR_END: usize = 1 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunEnd {
    #[serde(with = "with_serde::optional_exit")]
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
    #[serde(with = "with_serde::Notes")]
    pub notes: Notes,
    /// Only a front end knows how the run ended.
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
        Self { format: Format::CURRENT as u32, run, command, measure, names, notes, end: None }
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
        Format::of(serde_json::from_slice::<Versioned>(&bytes).map_err(damaged)?.format, &path)?;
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
        write_atomically(&path, json.as_bytes(), Readers::Everyone).or_else(|_| {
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
