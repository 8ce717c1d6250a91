//! Files past the limits of `docs/format.md` are refused in little time and memory.

use std::fs;

use crate::rig::Sandbox;

const COUNT_LIMIT: u32 = 1 << 24;

fn number(number: u32) -> Vec<u8> {
    postcard::to_stdvec(&number).unwrap()
}

/// A file of format 1 with one chunk.
fn file(magic: &str, parts: &[&[u8]]) -> Vec<u8> {
    file_of_version(1, magic, parts)
}

fn file_of_version(version: u32, magic: &str, parts: &[&[u8]]) -> Vec<u8> {
    let payload: Vec<_> =
        parts.iter().flat_map(|part| zstd::bulk::compress(part, 1).unwrap()).collect();
    let offsets = if magic == "HPCRSJNL" { [28u64.to_le_bytes(); 2].concat() } else { Vec::new() };
    let sizes = [payload.len() as u32, crc32fast::hash(&payload)].map(u32::to_le_bytes).concat();
    [magic.as_bytes(), &version.to_le_bytes(), &offsets, b"\xf1chunk\r\n", &sizes, &payload]
        .concat()
}

/// A batch that is empty but for these `paths`, whose ids start at `first`.
fn journal(first: u32, count: u32, paths: &[u8]) -> Vec<u8> {
    file(
        "HPCRSJNL",
        &[&[&[0; 22][..], &number(first), &number(count), paths, &[0; 8]].concat(), &[0]],
    )
}

/// A field of format 2 that holds bytes or a message.
fn field(tag: u32, bytes: &[u8]) -> Vec<u8> {
    [&number(tag << 3 | 2), &number(bytes.len() as u32), bytes].concat()
}

/// Each path is the one before and a frame in the kernel.
fn chain(depth: u32) -> Vec<u8> {
    let later = (1..depth).flat_map(|id| [&[1][..], &number(id - 1), &[1, 0]].concat());
    journal(0, depth, &[0, 1, 0].into_iter().chain(later).collect::<Vec<_>>())
}

#[test]
#[ignore = "long: it makes a file past each limit"]
fn a_file_past_a_limit_is_refused_within_a_second_and_a_gigabyte() {
    let (sandbox, zeros) = (Sandbox::with("mkdir p"), vec![0; 257 << 20]);
    let read = "ulimit -v 1000000 -t 1; RAYON_NUM_THREADS=2 hpcrun-rs summary p";
    let too_many = COUNT_LIMIT as usize + 1;
    let tagged = |batch: &[u8]| file_of_version(2, "HPCRSJNL", &[batch, &[]]);
    for (name, bytes, cause) in [
        ("a.journal", file("HPCRSJNL", &[&zeros]), "257 MiB, past the limit of 256 MiB"),
        ("profile", file("HPCRSPRF", &[&zeros]), "257 MiB, past the limit of 256 MiB"),
        (
            "a.journal",
            journal(0, 4 * COUNT_LIMIT, &zeros[..12 * COUNT_LIMIT as usize]),
            "list past the limit of 16777216",
        ),
        ("a.journal", journal(COUNT_LIMIT, 1, &[0, 1, 0]), "16777217 call paths, past the limit"),
        (
            "a.journal",
            [
                journal(0, COUNT_LIMIT, &[0, 1, 0].repeat(COUNT_LIMIT as usize)),
                journal(COUNT_LIMIT, 1, &[0, 1, 0]).split_off(28),
            ]
            .concat(),
            "16777217 call paths, past the limit",
        ),
        ("a.journal", tagged(&field(8, &zeros[..4 * too_many])), "list past the limit"),
        ("a.journal", tagged(&field(4, &[]).repeat(too_many)), "list past the limit"),
        ("a.journal", tagged(&field(2, &field(3, &[]).repeat(too_many))), "list past the limit"),
        (
            "profile",
            [
                file_of_version(2, "HPCRSPRF", &[&[5 << 3, 2]]),
                file_of_version(2, "HPCRSPRF", &[&field(1, &[]).repeat(4 << 20)]).split_off(12),
            ]
            .concat(),
            "more threads than it states",
        ),
        ("a.journal", chain((1 << 17) + 1), "past the limit of 131072 frames"),
    ] {
        fs::write(sandbox.path("p").join(name), bytes).unwrap();
        sandbox.fails(read, 1, cause);
        fs::remove_file(sandbox.path("p").join(name)).unwrap();
    }
    sandbox.fails(&format!("truncate -s 5G p/b.journal; {read}"), 1, "past the limit of 4 GiB");
    fs::write(sandbox.path("p/a.journal"), chain(1 << 17)).unwrap();
    sandbox.run("rm p/b.journal; hpcrun-rs summary p");
}
