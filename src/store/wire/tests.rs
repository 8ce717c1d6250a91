//! What an earlier release does with the files of a later one, on the data of a real job.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use prost::Message;

use super::{StoredAs, code, decode, journal, pack_rows, profile};
use crate::model::{COUNT_LIMIT, FrameKind, Marker, Naming, Node, Origin, varint};
use crate::store::journal_file::Header;
use crate::store::{
    Batch, Directory, Journal, JournalTail, Merged, Owner, RawFrame, Reading, chunk,
};

/// The messages that are nested in each stored one, as the tags that lead to them.
const IN_BATCH: &str =
    "1.10.2 1.4 2.1 2.7.1 2.7.2 3 4.2 5.3 6 9.2 9.3 9.4 10.3 10.4 11 14 15 17.2 18 19.2";
const IN_TRACKS: &str = "1.2 1.3.2.4 1.4";
const IN_THREADS: &str = "1.10 1.11 1.12 1.13.2.4 1.14.1.6 1.15";
const IN_MERGED: &str = "1.1 2.2 3.1.2.1 3.1.6 3.1.7 3.2.4 3.2.5 3.3 3.4 3.5.1 3.5.2.3.3.2 3.5.3 \
    3.5.4.2 3.5.4.4.2 3.5.5.1 3.5.5.3.6.1.7 3.5.5.4.2.1 3.5.5.5.2 3.8.10 3.9.1 3.10 3.11 4.1 \
    4.2.2.1.1.1.4.2 4.2.2.1.1.2 4.2.2.2.4.1.1.1 4.2.2.2.4.1.1.2";

fn stored_run() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/frozen/cluster/run")
}

fn stored_profile() -> Merged {
    Merged::read(&Directory::at(stored_run())).unwrap().unwrap().unwrap()
}

/// A field of any type, with a tag that this release does not use.
fn unknown_field() -> impl Strategy<Value = Vec<u8>> {
    let types = prop::sample::select(vec![0, 1, 2, 5]);
    (100..100_000u64, types, any::<u64>(), any::<Vec<u8>>()).prop_map(
        |(tag, kind, number, bytes)| {
            let mut field = Vec::new();
            varint::push(&mut field, tag << 3 | kind);
            match kind {
                0 => varint::push(&mut field, number),
                1 => field.extend(number.to_le_bytes()),
                5 => field.extend((number as u32).to_le_bytes()),
                _ => field
                    .extend(pack_rows([[bytes.len() as u64]].into_iter()).into_iter().chain(bytes)),
            }
            field
        },
    )
}

/// Puts an unknown field before each field of `message`, and does the same in its `nested` messages.
fn extended<'a>(
    mut message: &[u8],
    nested: &[&str],
    unknown: &mut impl Iterator<Item = &'a Vec<u8>>,
) -> Vec<u8> {
    let mut bytes = unknown.next().unwrap().clone();
    while let Some(key) = varint::take(&mut message) {
        varint::push(&mut bytes, key);
        match key & 7 {
            0 => varint::push(&mut bytes, varint::take(&mut message).unwrap()),
            1 => bytes.extend(message.split_off(..8).unwrap()),
            _ => {
                let length = varint::take(&mut message).unwrap() as usize;
                let mut field = message.split_off(..length).unwrap().to_vec();
                let paths = nested.iter().map(|path| path.split_once('.').unwrap_or((path, "")));
                let inner: Vec<_> = paths
                    .filter(|path| path.0.parse() == Ok(key >> 3))
                    .map(|path| path.1)
                    .collect();
                if !inner.is_empty() {
                    field = extended(&field, &inner, unknown);
                }
                varint::push(&mut bytes, field.len() as u64);
                bytes.extend(field);
            }
        }
        bytes.extend(unknown.next().unwrap());
    }
    bytes
}

/// Returns the encoding of `value` with unknown fields, once it has checked that they are skipped.
fn skips<M: Message + Default, T: StoredAs<M> + PartialEq + Debug>(
    value: &T,
    nested: &str,
    unknown: &[Vec<u8>],
) -> Vec<u8> {
    let nested: Vec<_> = nested.split_whitespace().collect();
    let bytes = extended(&value.store().encode_to_vec(), &nested, &mut unknown.iter().cycle());
    assert!(decode::<M, T>(bytes.clone()).as_ref() == Some(value));
    bytes
}

fn chunk_of(parts: &[&[u8]]) -> Vec<u8> {
    let parts = parts.iter().flat_map(|part| chunk::compress(part).unwrap());
    chunk::frame(&parts.collect::<Vec<_>>()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), cases: 24, failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_journal_with_unknown_fields_records_and_parts_reads_as_without(
        unknown in prop::collection::vec(unknown_field(), 1..20),
    ) {
        let path = stored_run().join("n0.0.journal");
        let expected = Journal::read(&path).unwrap();
        let mut tracks: Vec<_> = expected.sums.threads.values().flat_map(|own| own.tracks.clone()).collect();
        let mut file = Header::FRESH.to_bytes();
        for batch in JournalTail::new(path.clone()).read(u64::MAX).unwrap() {
            let first = skips::<journal::Batch, _>(&batch, IN_BATCH, &unknown);
            let second = skips::<journal::Tracks, _>(&std::mem::take(&mut tracks), IN_TRACKS, &unknown);
            file.extend(chunk_of(&[&first, &second, &unknown[0]]));
        }
        let found = Journal::parse(&file, &path).unwrap();
        prop_assert!(found.ticks > 0 && found.file.damaged_bytes == 0);
        prop_assert_eq!(found.description(), expected.description());
        prop_assert_eq!((found.sampled, found.ticks, found.nodes), (expected.sampled, expected.ticks, expected.nodes));
    }

    #[test]
    fn a_profile_with_unknown_fields_and_chunks_reads_as_without(
        unknown in prop::collection::vec(unknown_field(), 1..20),
    ) {
        let mut expected = stored_profile();
        expected.profile.readers = Default::default();
        let threads = std::mem::take(&mut expected.profile.threads);
        let head = skips::<profile::Merged, _>(&expected, IN_MERGED, &unknown);
        let rest = skips::<profile::Threads, _>(&threads, IN_THREADS, &unknown);
        let chunks = [chunk_of(&[&head]), chunk_of(&[&unknown.concat()]), chunk_of(&[&rest])];
        let folder = tempfile::tempdir().unwrap();
        let directory = Directory::at(folder.path());
        std::fs::write(directory.merged(), [chunk::header(b"HPCRSPRF", 2), chunks.concat()].concat()).unwrap();
        let found = Merged::read(&directory).unwrap().unwrap().unwrap();
        expected.profile.threads = threads;
        expected.profile.readers = found.profile.readers;
        prop_assert!(found == expected);
    }
}

#[test]
fn unknown_kinds_keep_their_time_and_their_names() {
    let rows = pack_rows([[0, 99, 5, 5], [1, 2, 99, 0]].into_iter());
    let nodes = Vec::<Node<RawFrame>>::load(rows).unwrap();
    assert_eq!(
        nodes.iter().map(|node| node.label).collect::<Vec<_>>(),
        [RawFrame::Marker(Marker::Unknown); 2]
    );

    let rows = pack_rows([[99, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5]].into_iter());
    let known = ((Owner::Thread(1), 2), Reading { count: 3, enabled: 4, running: 5 });
    assert_eq!(StoredAs::load(rows), Some(vec![known]));

    let kind = decode::<code::Kind, FrameKind>(vec![1 << 3, 99]);
    assert_eq!(
        (kind, Origin::load(99)),
        (Some(FrameKind::Native(Naming::Symbol)), Some(Origin::Library))
    );
}

#[test]
fn a_list_past_the_limit_is_refused_before_it_takes_memory() {
    // An empty thread record is its key and a length of 0.
    let threads = |count: u32| [4 << 3 | 2, 0].repeat(count as usize);
    assert_eq!(decode::<_, Batch>(threads(3)).unwrap().threads.len(), 3);
    assert!(decode::<_, Batch>(threads(COUNT_LIMIT + 1)).is_none());
    assert!(Vec::<Node<RawFrame>>::load(vec![0; 4 * (COUNT_LIMIT as usize + 1)]).is_none());
}
