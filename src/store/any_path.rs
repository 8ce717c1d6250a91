//! Writing a path in JSON. One that is not UTF-8 becomes a NUL, which no path has, and its bytes in hex.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Deserializer, Serializer};

fn to_text(path: &Path) -> String {
    path.to_str()
        .map_or_else(|| format!("\0{}", hex::encode(path.as_os_str().as_bytes())), Into::into)
}

fn from_text(text: String) -> PathBuf {
    let bytes = text.strip_prefix('\0').and_then(|digits| hex::decode(digits).ok());
    bytes.map_or(text.into(), OsString::from_vec).into()
}

pub fn serialize<S: Serializer>(path: &Path, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&to_text(path))
}

pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<PathBuf, D::Error> {
    String::deserialize(from).map(from_text)
}

pub mod list {
    use super::*;

    pub fn serialize<S: Serializer>(paths: &[PathBuf], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(paths.iter().map(|path| to_text(path)))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<PathBuf>, D::Error> {
        Ok(Vec::deserialize(from)?.into_iter().map(from_text).collect())
    }
}
