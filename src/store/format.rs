//! The versions of the files, and which reader each gets.

use std::path::Path;

use anyhow::{Context, bail};
use prost::Message;

use super::wire::{self, StoredAs};
use super::{chunk, v1};
use crate::model::COUNT_LIMIT;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    V1 = 1,
    V2 = 2,
}

impl Format {
    /// The format that this release writes.
    pub const CURRENT: Self = Self::V2;

    /// `path` is the file that states this `version`.
    pub fn of(version: u32, path: &Path) -> anyhow::Result<Self> {
        match version {
            1 => Ok(Self::V1),
            2 => Ok(Self::V2),
            _ => bail!(
                "{} has format version {version}, and this hpcrun-rs reads up to version {}. \
                 Open it with a newer hpcrun-rs.",
                path.display(),
                Self::CURRENT as u32
            ),
        }
    }

    /// Reads the first part of an intact chunk's payload, and returns the other parts too.
    pub fn unpack<M: Message + Default, T: StoredAs<M> + v1::Read>(
        self,
        payload: &[u8],
    ) -> anyhow::Result<(T, &[u8])> {
        let (plain, rest) = chunk::decompress(payload)?;
        Ok((self.decode(plain)?, rest))
    }

    pub fn decode<M: Message + Default, T: StoredAs<M> + v1::Read>(
        self,
        plain: Vec<u8>,
    ) -> anyhow::Result<T> {
        let value = match self {
            Self::V1 => T::read(&mut &plain[..]),
            Self::V2 => wire::decode(plain),
        };
        value.with_context(|| {
            format!("a chunk is malformed, or has a list past the limit of {COUNT_LIMIT}")
        })
    }

    /// How many threads a part of a profile has, without decoding them.
    pub fn count_threads(self, mut plain: &[u8]) -> u64 {
        match self {
            Self::V1 => <u64 as v1::Read>::read(&mut plain).unwrap_or(0),
            Self::V2 => wire::profile::Threads::count(plain),
        }
    }
}

/// One part of a chunk's payload, in the current format.
pub fn pack<M: Message>(value: &impl StoredAs<M>) -> std::io::Result<Vec<u8>> {
    chunk::compress(&value.store().encode_to_vec())
}
