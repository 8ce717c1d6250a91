//! How often `diff --fail-over 5%` fails on equal runs, and how often it catches a slowdown of 20%.
//!
//! `docs/performance.md` has the results.

mod figures;
mod workloads;

use std::path::Path;
use std::process::ExitCode;

use figures::{PROFILER, report, stdout_of};
use serde_json::Value;
use workloads::shell;

const TRIALS: usize = 20;
/// They take awk about a second.
const STEPS: u32 = 20_000_000;

/// The gate's results for three equal runs, and for three slower ones. The sides take turns.
fn trial(directory: &Path) -> [String; 2] {
    let sides = [("before", STEPS), ("equal", STEPS), ("slower", STEPS / 10 * 12)];
    let record = sides.map(|(side, steps)| {
        format!("{PROFILER} -q --output-under {side} awk 'BEGIN {{ for (; n < {steps}; n++) sum += n }}'")
    });
    let script =
        format!("rm -rf before equal slower; for _ in 1 2 3; do {}; done", record.join("; "));
    stdout_of(&mut shell(directory, &script));
    ["equal", "slower"].map(|side| {
        let script =
            format!("{PROFILER} diff before --against {side} --fail-over 5% --format json || true");
        let answer: Value =
            serde_json::from_str(&stdout_of(&mut shell(directory, &script))).expect("it is JSON");
        answer["gate"]["result"].as_str().expect("it has a result").into()
    })
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let trials = Vec::from_iter((0..TRIALS).map(|_| trial(directory.path())));
    let mut is_met = true;
    for (side, name, wrong, most) in [(0, "equal", "failed", 1.0), (1, "20% slower", "passed", 0.0)]
    {
        println!("{TRIALS} trials of three runs against three that are {name}:");
        for result in ["passed", "too_noisy", "failed"] {
            let count = trials.iter().filter(|own| own[side] == result).count() as f64;
            is_met &= report(result, &[count], |&own| own, (result == wrong).then_some(most));
        }
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
