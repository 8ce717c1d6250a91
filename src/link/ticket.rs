//! A run's settings as one word of a command line.
//!
//! Launchers split values at spaces, expand `%` and drop the environment on other hosts, so the
//! word is plain hexadecimal.

use std::ffi::{OsStr, OsString};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Directory, Measure, RunId};

/// The first argument that makes `hpcrun-rs` a collector.
pub const COLLECTOR_ROLE: &str = "__collect";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ticket {
    /// Absolute.
    pub directory: OsString,
    pub run: RunId,
    pub measure: Measure,
}

impl Ticket {
    pub fn directory(&self) -> Directory {
        Directory::at(&self.directory)
    }
}

pub fn to_word(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(hex::encode(postcard::to_stdvec(value)?))
}

pub fn from_word<T: DeserializeOwned>(word: &OsStr) -> anyhow::Result<T> {
    let bytes = hex::decode(word.as_encoded_bytes()).ok();
    bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).context(
        "these internal arguments come from another version of hpcrun-rs. \
         Install the same one on every host.",
    )
}

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into()
}
