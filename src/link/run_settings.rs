//! A run's settings, and how they travel to a wrapper or collector as one command-line argument.
//!
//! Launchers split values at spaces, expand `%` and drop the environment on other hosts, so the
//! argument is plain hexadecimal.

use std::ffi::{OsStr, OsString};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::store::{Directory, Measure, RunId};

/// The first argument that makes `hpcrun-rs` a collector.
pub const COLLECTOR_ROLE: &str = "__collect";

/// What every wrapper and collector of a run has to know.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSettings {
    /// The output directory as an absolute path, since ranks may have other working directories.
    pub directory: OsString,
    pub run: RunId,
    pub measure: Measure,
}

impl RunSettings {
    pub fn directory(&self) -> Directory {
        Directory::at(&self.directory)
    }
}

pub fn encode_argument(value: &impl Serialize) -> anyhow::Result<String> {
    Ok(hex::encode(postcard::to_stdvec(value)?))
}

pub fn decode_argument<T: DeserializeOwned>(word: &OsStr) -> anyhow::Result<T> {
    let bytes = hex::decode(word.as_encoded_bytes()).ok();
    bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).context(
        "these internal arguments come from another version of hpcrun-rs. \
         Install the same one on every host.",
    )
}
