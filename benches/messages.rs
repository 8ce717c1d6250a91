//! What `--messages` costs, and whether it distorts the time of collective calls.
//!
//! Runs with and without it take turns. `docs/performance.md` has the results.

mod figures;
mod workloads;

use std::path::Path;
use std::process::ExitCode;

use figures::{json_of, report, stdout_of, summary_of};
use regex::Regex;
use workloads::{MPIEXEC, lammps, shell};

const ROUNDS: usize = 9;

#[derive(Clone, Copy)]
struct Run {
    steps_per_second: f64,
    /// In percent of the wall time.
    collectives: f64,
    /// The time at breakpoints by the collector's own account, in percent of the elapsed time.
    account: f64,
}

/// `progress` finds the number of steps in the program's output, and the seconds if those vary.
fn run(directory: &Path, rank: &str, progress: &Regex, is_watched: bool) -> Run {
    let (option, profile) = (if is_watched { "--messages" } else { "" }, directory.join("out"));
    let script =
        format!("rm -rf out; {} -qo out {option} {MPIEXEC} -n 2 {rank}", figures::PROFILER);
    let said = stdout_of(&mut shell(directory, &script));
    let found = progress.captures_iter(&said).last().expect("it tells its progress");
    let number =
        |name| found.name(name).map_or(1.0, |own| own.as_str().parse().expect("it is a number"));
    let wall =
        |focus| json_of(&["report", "--metric", "wall", "--focus", focus], &profile)("/total");
    let held_up = if is_watched { json_of(&["messages"], &profile)("/cost_seconds") } else { 0.0 };
    Run {
        steps_per_second: number("steps") / number("seconds"),
        collectives: 100.0 * wall("MPI_(Allreduce|Bcast|Barrier)") / wall("."),
        account: 100.0 * held_up / summary_of(&profile)("/wall_seconds"),
    }
}

fn compare(directory: &Path, name: &str, rank: &str, progress: &str) -> bool {
    let progress = Regex::new(progress).expect("it is a pattern");
    let round = |_| [false, true].map(|is_watched| run(directory, rank, &progress, is_watched));
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    println!("{name} on 2 ranks, median of {ROUNDS} pairs:");
    let lost = |[plain, watched]: &[Run; 2]| {
        100.0 * (1.0 - watched.steps_per_second / plain.steps_per_second)
    };
    // A single pair has far more noise than the target, so that is checked on the collector's account.
    report("speed lost, %", &rounds, lost, None);
    report("collective calls without --messages, %", &rounds, |own| own[0].collectives, None);
    report("collective calls with it, %", &rounds, |own| own[1].collectives, None);
    report("time at breakpoints, %", &rounds, |own| own[1].account, Some(1.0))
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let directory = directory.path();
    workloads::build(directory, "../tests/workloads/sending", "mpicc.openmpi");
    let loop_time = r"Loop time of (?<seconds>\S+) on 2 procs for (?<steps>\d+) steps";
    let met = [
        compare(directory, "LAMMPS", &lammps(directory, 4), loop_time),
        compare(
            directory,
            "A halo exchange",
            "./sending halo 300000 4",
            r"pair \d \d (?<steps>\d+)",
        ),
    ];
    if met == [true; 2] { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
