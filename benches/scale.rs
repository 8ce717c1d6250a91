//! Merging and reading a job of 1,024 hosts and 131,072 threads, and one a tenth of that.
//! One is made from LAMMPS and one from `regions.c`.
//!
//! With `KEEP=DIR`, the journals stay there. `docs/performance.md` has the results.

mod figures;
mod generator;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use figures::{PROFILER, bytes_in, cost_of, is_wanted, median, report, stdout_of};
use generator::{Generator, THREADS_PER_HOST};
use workloads::{MPIEXEC, build, record, record_lammps, shell};

const HOSTS: u32 = 1024;
const ROUNDS: usize = 3;
const COMMANDS: [(&str, f64); 4] =
    [("merge", 10.0), ("summary", 1.0), ("report", 1.0), ("diagnose", 5.0)];

fn round(profile: &Path) -> [[f64; 2]; 4] {
    _ = fs::remove_file(profile.join("profile"));
    COMMANDS.map(|(command, _)| cost_of(command, profile))
}

/// The CPU seconds of rank 0 and of each other rank, in a merge on eight.
fn shared(profile: &Path) -> [f64; 2] {
    let script = format!(
        "mv profile alone; {MPIEXEC} -n 8 sh -c 'command time -f \"%U %S\" -o cpu.$OMPI_COMM_WORLD_RANK {PROFILER} merge -j 1 .'
        cmp profile alone; cat cpu.0 cpu.1; rm alone cpu.*"
    );
    let seconds: Vec<f64> =
        stdout_of(&mut shell(profile, &script)).split_whitespace().flat_map(str::parse).collect();
    [seconds[0] + seconds[1], seconds[2] + seconds[3]]
}

fn main() -> ExitCode {
    let (scratch, mut is_met) = (tempfile::tempdir().expect("a directory can be made"), true);
    let directory = std::env::var_os("KEEP").map_or(scratch.path().into(), PathBuf::from);
    build(&directory, "regions", "mpicc.openmpi");
    for (name, threads) in [("mpi", 1), ("hybrid", 8)].into_iter().filter(|case| is_wanted(case.0))
    {
        let generator = Generator::of(&match threads {
            1 => record_lammps(&directory, 4999),
            _ => record(&directory, "regions.run", 4999, "./regions 6"),
        });
        let large = directory.join(name);
        let small = directory.join(format!("small-{name}"));
        generator.write(&small, HOSTS / 10, threads);
        let paths = generator.write(&large, HOSTS, threads);
        let rounds: Vec<_> = (0..ROUNDS).map(|_| [round(&large), round(&small)]).collect();
        let ranks = HOSTS * THREADS_PER_HOST / threads;
        println!(
            "{ranks} ranks of {threads} threads on {HOSTS} hosts, with {paths:.0} paths each, median of {ROUNDS}:"
        );
        for (at, (command, limit)) in COMMANDS.into_iter().enumerate() {
            is_met &=
                report(&format!("{command}, s"), &rounds, |round| round[0][at][0], Some(limit));
            is_met &= report("  peak memory, MB", &rounds, |round| round[0][at][1], Some(2000.0));
            let tenth = median(&rounds, |round| round[1][at][0]);
            is_met &= report(
                "  times that of a tenth",
                &rounds,
                |round| round[0][at][0] / tenth,
                Some(12.0),
            );
        }
        let [leader, other] = shared(&large);
        let sizes = [".journal", "profile"].map(|ending| bytes_in(&large, ending) / 1e6);
        for (name, figure) in [
            ("journals, MB", sizes[0]),
            ("profile, MB", sizes[1]),
            ("merge on 8 ranks: CPU s of rank 0", leader),
            ("  of each other", other),
        ] {
            report(name, &[figure], |&figure| figure, None);
        }
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
