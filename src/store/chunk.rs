//! The framing of the binary files: a header, then checksummed, compressed chunks.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, ensure};
use zstd::zstd_safe::{find_frame_compressed_size, get_frame_content_size};

/// Starts every chunk, so that a reader finds the next one after damage.
const SYNC: &[u8; 8] = b"\xf1chunk\r\n";
/// The mark, the length and the checksum.
const FRAMING_BYTES: usize = SYNC.len() + 8;
/// Few chunks are larger than this.
const USUAL_BYTES: usize = 2 << 20;
const UNPACKED_LIMIT: u64 = 256 << 20;

pub fn header(magic: &[u8; 8], version: u32) -> Vec<u8> {
    [magic.as_slice(), &version.to_le_bytes()].concat()
}

/// The version in the header and the bytes after it, or `None` if the header is not there.
pub fn body<'a>(bytes: &'a [u8], magic: &[u8; 8]) -> Option<(u32, &'a [u8])> {
    let (version, body) = bytes.strip_prefix(magic)?.split_first_chunk()?;
    Some((u32::from_le_bytes(*version), body))
}

/// Makes one part of a payload.
pub fn compress(plain: &[u8]) -> io::Result<Vec<u8>> {
    if plain.len() as u64 > UNPACKED_LIMIT {
        return Err(io::Error::other(too_large(plain.len() as u64)));
    }
    // On packed costs and timelines, higher levels gain little.
    zstd::bulk::compress(plain, 1)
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

/// The payload of the next chunk in a file that must have no damage, or `None` at its end.
pub fn read(file: &mut impl Read) -> anyhow::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    if file.take(FRAMING_BYTES as u64).read_to_end(&mut bytes)? == 0 {
        return Ok(None);
    }
    let length = bytes.strip_prefix(SYNC).and_then(<[u8]>::first_chunk).copied();
    let length = length.map_or(0, u32::from_le_bytes);
    // A damaged length must not take memory that the file does not fill.
    bytes.reserve(USUAL_BYTES.min(length as usize));
    file.take(length.into()).read_to_end(&mut bytes)?;
    split(&bytes).context("a checksum fails")?;
    bytes.drain(..FRAMING_BYTES);
    Ok(Some(bytes))
}

/// Skips damage: the bytes from the next start of a chunk on.
pub fn resynchronise(bytes: &[u8]) -> &[u8] {
    let later = bytes.get(1..).unwrap_or_default();
    later.windows(SYNC.len()).position(|window| window == SYNC).map_or(&[], |at| &later[at..])
}

/// `bytes`, and then the bytes from each later start of a chunk on.
pub fn starts(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::successors(Some(bytes), |rest| Some(resynchronise(rest)))
        .take_while(|rest| !rest.is_empty())
}

fn too_large(bytes: u64) -> String {
    format!(
        "a chunk has {} MiB, past the limit of {} MiB",
        bytes.div_ceil(1 << 20),
        UNPACKED_LIMIT >> 20
    )
}

/// The first part of an intact payload, and the bytes of the others.
pub fn decompress(payload: &[u8]) -> anyhow::Result<(Vec<u8>, &[u8])> {
    let sizes = get_frame_content_size(payload)
        .ok()
        .flatten()
        .zip(find_frame_compressed_size(payload).ok());
    let (bytes, packed) = sizes.context("a chunk is malformed")?;
    ensure!(bytes <= UNPACKED_LIMIT, too_large(bytes));
    let plain = zstd::bulk::decompress(&payload[..packed], bytes as usize);
    Ok((plain.context("a chunk is malformed")?, &payload[packed..]))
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

/// The error for a file that is not damaged, since its checksums hold, but still cannot be read.
pub fn refusal(path: &Path) -> String {
    format!("cannot read {} (move it away to read the rest)", path.display())
}
