//! The page of a 1,024-rank, 10-minute run: its size, how soon it opens, and how soon it answers.
//!
//! It replays LAMMPS, drives Chromium through `page.js`, and fails if a figure misses its target.
//! It needs what `scripts/test` installs. `docs/performance.md` has the results.

mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
mod replay;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::io::Write;
use std::process::{Command, ExitCode};
use std::time::Instant;

use figures::{PROFILER, report, stdout_of};
use rayon::prelude::*;
use replay::Replay;
use serde_json::{Map, Value};
use workloads::record_lammps;

const FLUSHES_IN_TEN_MINUTES: usize = 1500;
/// The merge keeps fewer ticks than this leaves, so the page is the same as without it.
const STRIDE: u32 = 32;

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let (mut replay, large) =
        (Replay::of(&record_lammps(directory.path(), 499), 16, 64), directory.path().join("large"));
    replay.thin(STRIDE);
    replay.start(&large).par_iter_mut().enumerate().for_each(|(host, journal)| {
        let mut chunks = (0..FLUSHES_IN_TEN_MINUTES).map(|flush| replay.chunk(host as u32, flush));
        chunks.try_for_each(|chunk| journal.write_all(&chunk)).expect("there is room");
    });
    stdout_of(Command::new(PROFILER).arg("merge").arg(&large));
    let began = Instant::now();
    stdout_of(Command::new(PROFILER).arg("html").arg(&large));
    let (seconds, page) = (began.elapsed().as_secs_f64(), large.join("profile.html"));
    let megabytes = page.metadata().expect("it is there").len() as f64 / 1e6;
    println!("The page of {} ranks for 10 minutes:", replay.hosts * replay.ranks_per_host);
    report("writing it, s", &[seconds], |&seconds| seconds, None);
    let mut is_met = report("size, MB", &[megabytes], |&size| size, Some(20.0));
    let times = stdout_of(
        Command::new("node").arg(concat!(env!("CARGO_MANIFEST_DIR"), "/benches/page.js")).arg(page),
    );
    for (action, millis) in serde_json::from_str::<Map<_, _>>(&times).expect("it is JSON") {
        let target = if action == "opening" { 2000.0 } else { 100.0 };
        let millis: Vec<_> =
            millis.as_array().into_iter().flatten().filter_map(Value::as_f64).collect();
        is_met &= report(&format!("{action}, ms"), &millis, |&millis| millis, Some(target));
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
