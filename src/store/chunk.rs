//! The framing of the binary files: a header, then checksummed, compressed chunks.

use std::io::{self, Read};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{FORMAT_VERSION, check_version};

/// Starts every chunk, so that a reader finds the next one after damage.
const SYNC: &[u8; 8] = b"\xf1chunk\r\n";
const UNPACKED_LIMIT: u64 = 4 << 30;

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
    zstd::bulk::compress(&plain, zstd::DEFAULT_COMPRESSION_LEVEL)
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

/// The first part of a payload, and the bytes of the others.
pub fn unpack<T: DeserializeOwned>(mut payload: &[u8]) -> Option<(T, &[u8])> {
    let (mut plain, part) = (Vec::new(), zstd::Decoder::with_buffer(&mut payload).ok()?);
    part.single_frame().take(UNPACKED_LIMIT).read_to_end(&mut plain).ok()?;
    Some((postcard::from_bytes(&plain).ok()?, payload))
}
