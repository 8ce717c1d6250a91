//! The framing of the binary files: a header, then checksummed, compressed chunks.

use std::io;
use std::path::Path;

use anyhow::{Context, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

use super::{FORMAT_VERSION, check_version};
use crate::model::COUNT_LIMIT;

/// Starts every chunk, so that a reader finds the next one after damage.
const SYNC: &[u8; 8] = b"\xf1chunk\r\n";
const UNPACKED_LIMIT: u64 = 256 << 20;

pub fn header(magic: &[u8; 8]) -> Vec<u8> {
    [magic.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat()
}

/// The bytes after the header, or `None` if the header is not there.
pub fn body<'a>(bytes: &'a [u8], magic: &[u8; 8], path: &Path) -> anyhow::Result<Option<&'a [u8]>> {
    let Some((version, body)) = bytes.strip_prefix(magic).and_then(<[u8]>::split_first_chunk)
    else {
        return Ok(None);
    };
    check_version(u32::from_le_bytes(*version), path)?;
    Ok(Some(body))
}

/// One part of a payload.
pub fn pack(value: &impl Serialize) -> io::Result<Vec<u8>> {
    let plain = postcard::to_stdvec(value).map_err(io::Error::other)?;
    if plain.len() as u64 > UNPACKED_LIMIT {
        return Err(io::Error::other(too_large(plain.len() as u64)));
    }
    // On packed costs and timelines, higher levels gain little.
    zstd::bulk::compress(&plain, 1)
}

pub fn frame(payload: &[u8]) -> io::Result<Vec<u8>> {
    let length = u32::try_from(payload.len()).map_err(io::Error::other)?;
    let checksum = crc32fast::hash(payload);
    Ok([SYNC.as_slice(), &length.to_le_bytes(), &checksum.to_le_bytes(), payload].concat())
}

/// Splits off the first chunk's payload, if that chunk is intact.
pub fn split(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let (length, rest) = bytes.strip_prefix(SYNC)?.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
    (crc32fast::hash(payload) == u32::from_le_bytes(*checksum)).then_some((payload, rest))
}

/// Skips damage: the bytes from the next start of a chunk on.
pub fn resynchronise(bytes: &[u8]) -> &[u8] {
    let later = bytes.get(1..).unwrap_or_default();
    later.windows(SYNC.len()).position(|window| window == SYNC).map_or(&[], |at| &later[at..])
}

fn too_large(bytes: u64) -> String {
    format!(
        "a chunk has {} MiB, past the limit of {} MiB",
        bytes.div_ceil(1 << 20),
        UNPACKED_LIMIT >> 20
    )
}

/// The first part of an intact payload, and the bytes of the others.
pub fn unpack<T: DeserializeOwned>(payload: &[u8]) -> anyhow::Result<(T, &[u8])> {
    let sizes = get_frame_content_size(payload)
        .ok()
        .flatten()
        .zip(find_frame_compressed_size(payload).ok());
    let (bytes, packed) = sizes.context("a chunk is malformed")?;
    ensure!(bytes <= UNPACKED_LIMIT, too_large(bytes));
    let plain = zstd::bulk::decompress(&payload[..packed], bytes as usize)
        .context("a chunk is malformed")?;
    let value = postcard::from_bytes(&plain).ok();
    let value = value.with_context(|| {
        format!("a chunk is malformed, or has a list past the limit of {COUNT_LIMIT}")
    })?;
    Ok((value, &payload[packed..]))
}

/// The payloads of a file that is all intact chunks.
pub fn payloads(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let mut payloads = Vec::new();
    while !bytes.is_empty() {
        let (payload, rest) = split(bytes)?;
        payloads.push(payload);
        bytes = rest;
    }
    Some(payloads)
}

/// For a file whose checksums hold, and so was written as it is.
pub fn refusal(path: &Path) -> String {
    format!("cannot read {} (move it away to read the rest)", path.display())
}
