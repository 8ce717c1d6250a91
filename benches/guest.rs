//! How fast a bound program makes threads on a host with 64 CPUs, with and without the profiler.
//!
//! The host is an emulated one, so only the ratio means anything. `docs/performance.md` has the results.

mod figures;

use std::fs;
use std::process::{Command, ExitCode};

use figures::{PROFILER, report, stdout_of};

const ROUNDS: usize = 3;
const SCRIPT: &str = "echo 2 >/proc/sys/kernel/perf_event_paranoid; ulimit -l 8192; ulimit -n 4096
for round in $(seq $ROUNDS); do
    as_user taskset -c 3 moving churn 4
    as_user taskset -c 3 hpcrun-rs -qo launched$round moving churn 4
    as_user hpcrun-rs -qo itself$round moving churn 4 3
done 2>&1";

fn main() -> ExitCode {
    let (root, directory) =
        (env!("CARGO_MANIFEST_DIR"), tempfile::tempdir().expect("it can be made"));
    fs::write(directory.path().join("script"), format!("ROUNDS={ROUNDS}\n{SCRIPT}"))
        .expect("there is room");
    let boot = r#"cc -O2 -pthread "$0/tests/workloads/moving.c" -o moving &&
        CPUS=64 "$0/tests/rigs/guest" "$0/target/rigs/older-kernel" script ./moving "$1""#;
    let output =
        stdout_of(Command::new("sh").args(["-c", boot, root, PROFILER]).current_dir(&directory));
    let counts =
        output.lines().filter_map(|line| line.strip_prefix("truth threads ")?.parse().ok());
    let counts: Vec<f64> = counts.collect();
    let rounds = counts.as_chunks::<3>().0;
    assert_eq!(rounds.len(), ROUNDS, "{output}");
    println!("Making and joining threads for 4 s on one of 64 CPUs, median of {ROUNDS}:");
    report("threads with no profiler", rounds, |round| round[0], None);
    let is_met = report(
        "times slower, if bound by its launcher",
        rounds,
        |round| round[0] / round[1],
        Some(2.0),
    ) & report(
        "times slower, if it binds itself",
        rounds,
        |round| round[0] / round[2],
        Some(2.0),
    );
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
