//! `profile`: the merged result, which needs neither the journals nor the binaries.

use std::{fs, io};

use anyhow::Context;
use hpcrun_unwinder::Spot;
use serde::{Deserialize, Serialize};

use super::directory::staged;
use super::{Content, Directory, JournalFile, NameSettings, chunk};
use crate::model::Profile;

const MAGIC: &[u8; 8] = b"HPCRSPRF";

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
    pub journals: Vec<JournalFile>,
    pub settings: NameSettings,
    pub profile: Profile,
    pub images: Vec<NamedImage>,
}

impl Merged {
    /// `Ok(Some(Err))` is a damaged file, which a new merge may replace.
    pub fn read(directory: &Directory) -> anyhow::Result<Option<anyhow::Result<Self>>> {
        let path = directory.merged();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let payload = chunk::body(&bytes, MAGIC, &path)?.and_then(chunk::split);
        let merged = payload.and_then(|(payload, _)| Some(chunk::unpack::<Self>(payload)?.0));
        Ok(Some(merged.filter(|merged| merged.profile.is_consistent()).with_context(|| {
            let (path, directory) = (path.display(), directory.quoted());
            format!("{path} is cut or damaged. Run `hpcrun-rs merge {directory}` to rebuild it.")
        })))
    }

    pub fn replace(&self, directory: &Directory) -> io::Result<()> {
        super::write_atomically(&directory.merged(), self.to_bytes()?.as_slice())
    }

    /// Fails with `AlreadyExists` if another process was first.
    pub fn create(&self, directory: &Directory) -> io::Result<()> {
        let path = directory.merged();
        staged(&path, self.to_bytes()?.as_slice())?.persist_noclobber(&path)?;
        Ok(())
    }

    fn to_bytes(&self) -> io::Result<Vec<u8>> {
        Ok([chunk::header(MAGIC), chunk::frame(&chunk::pack(self)?)?].concat())
    }
}
