//! The collector's cost for each sample, its memory, and the time from a run's end to its summary.
//!
//! It drives the real binary on `chain.c`, and fails if a figure misses its target. Run it as an
//! ordinary user: root also samples the kernel. `docs/performance.md` has the results.

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use serde_json::Value;

const PROFILER: &str = env!("CARGO_BIN_EXE_hpcrun-rs");
const WORKLOAD: &str = include_str!("chain.c");
const TRUTH: &str = include_str!("../tests/workloads/truth.h");
const REPEATS: usize = 3;
/// Two processes for this long at this rate give 100,000 samples and a little more.
const FREQUENCY: &str = "4999";
const SECONDS: &str = "10.5";

struct Figures {
    samples: f64,
    micros_per_sample: f64,
    megabytes: f64,
    seconds_to_summary: f64,
}

fn stdout_of(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

fn measure(directory: &Path, frequency: &str) -> Figures {
    let output = tempfile::tempdir_in(directory).expect("a directory can be made");
    let job = format!("./chain {SECONDS} & ./chain {SECONDS}; wait");
    let mut record = Command::new(PROFILER);
    record
        .current_dir(directory)
        .arg("-o")
        .arg(output.path())
        .args(["-F", frequency, "sh", "-c", &job]);
    let ends = stdout_of(&mut record);
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs_f64();
    let ended = ends.lines().filter_map(|line| line.parse().ok()).fold(0.0, f64::max);
    let summary =
        stdout_of(Command::new(PROFILER).args(["summary", "--format", "json"]).arg(output.path()));
    let summary: Value = serde_json::from_str(&summary).expect("it is JSON");
    let number =
        |pointer| summary.pointer(pointer).and_then(Value::as_f64).expect("it is a number");
    assert!(number("/stacks/exact") > 0.99 * number("/samples"), "{summary:#}");
    Figures {
        samples: number("/samples"),
        micros_per_sample: 1e6 * number("/collector/cpu_seconds") / number("/samples"),
        megabytes: number("/collector/peak_bytes") / 1e6,
        seconds_to_summary: now - ended,
    }
}

/// Prints the median and range, and returns whether the median is within `limit`.
fn report(name: &str, runs: &[Figures], figure: fn(&Figures) -> f64, limit: Option<f64>) -> bool {
    let mut values: Vec<_> = runs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    let (median, least, most) = (values[values.len() / 2], values[0], values[values.len() - 1]);
    let target = limit.map(|limit| format!("  target {limit}")).unwrap_or_default();
    println!("  {name:<30} {median:>10.2}  ({least:.2} to {most:.2}){target}");
    limit.is_none_or(|limit| median <= limit)
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let source = directory.path().join("chain.c");
    std::fs::write(&source, WORKLOAD.replace("#include \"../tests/workloads/truth.h\"", TRUTH))
        .expect("it is writable");
    stdout_of(
        Command::new("cc").current_dir(&directory).args(["-O2", "-g", "chain.c", "-o", "chain"]),
    );
    let mut is_met = true;
    for (frequency, has_targets) in [(FREQUENCY, true), ("499", false)] {
        let runs: Vec<_> = (0..REPEATS).map(|_| measure(directory.path(), frequency)).collect();
        println!("At {frequency} Hz, median of {REPEATS}:");
        let target = |limit| has_targets.then_some(limit);
        report("samples", &runs, |run| run.samples, None);
        is_met &=
            report("collector CPU per sample, us", &runs, |run| run.micros_per_sample, target(5.0));
        is_met &= report("collector peak memory, MB", &runs, |run| run.megabytes, Some(100.0));
        is_met &=
            report("end of run to summary, s", &runs, |run| run.seconds_to_summary, Some(1.0));
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
