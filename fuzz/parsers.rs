//! Fuzzes the one of `src/fuzzing.rs`'s targets that `TARGET` names. `scripts/fuzz` runs it.
#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use hpcrun_rs::fuzzing::{TARGETS, Target, seeds};

static NAME: LazyLock<String> =
    LazyLock::new(|| env::var("TARGET").expect("TARGET names a target"));
static TARGET: LazyLock<Target> =
    LazyLock::new(|| TARGETS.iter().find(|target| target.0 == *NAME).expect("it is a target").1);

fn write_seeds() {
    let Some(corpus) = env::var_os("CORPUS") else { return };
    let frozen = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/frozen");
    for (number, seed) in seeds(&NAME, &frozen).into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed{number}")), seed)
            .expect("the corpus is writable");
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |bytes: &[u8]| TARGET(bytes));
