//! A stored file without checksums and compression, so that a fuzzer can change what it says.

use super::chunk;
use super::journal_file::{CLOSED, Header};

/// Comes before each part of a payload.
const PART: &[u8] = b"\xf1part";

fn is_journal(bytes: &[u8]) -> bool {
    bytes.starts_with(&Header::FRESH.to_bytes()[..8])
}

/// `file` must be intact.
pub fn unpack(file: &[u8]) -> Vec<u8> {
    let (header, body) = file.split_at(if is_journal(file) { Header::BYTES } else { 12 });
    let mut bytes = header.to_vec();
    for mut payload in
        chunk::payloads(body.strip_suffix(CLOSED).unwrap_or(body)).expect("it is intact")
    {
        while !payload.is_empty() {
            let part = zstd::Decoder::with_buffer(&mut payload).expect("it is packed");
            bytes.extend(PART);
            std::io::copy(&mut part.single_frame(), &mut bytes).expect("it is packed");
        }
    }
    bytes
}

pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let starts: Vec<_> =
        (0..bytes.len()).filter(|&at| bytes[at..].starts_with(PART)).chain([bytes.len()]).collect();
    let parts = starts.windows(2).map(|part| {
        zstd::bulk::compress(&bytes[part[0] + PART.len()..part[1]], 1).expect("it packs")
    });
    let parts: Vec<_> = parts.collect();
    let chunks = parts
        .chunks(if is_journal(bytes) { 2 } else { 1 })
        .flat_map(|parts| chunk::frame(&parts.concat()).expect("it fits"));
    bytes[..starts[0]].iter().copied().chain(chunks).collect()
}
