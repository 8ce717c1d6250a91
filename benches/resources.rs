//! What measuring memory and files adds. That is far below the noise of a run, so it is added up from its
//! parts: the collector's own account, and the samples of page faults at the price of any sample.
//!
//! `docs/performance.md` has the results.

mod figures;
mod workloads;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use figures::{PROFILER, report, stdout_of, summary_of};
use workloads::{lammps, record, shell};

/// What a sample takes from the program and the collector together, as `peers stolen` measures it.
const SAMPLE_MICROS: f64 = 22.0;
const ROUNDS: u32 = 3;

/// The percentage of the job's CPU time that the collector has spent, and that the samples have.
fn shares(profile: &Path) -> [f64; 2] {
    let files = fs::read_dir(profile).expect("it is there").flatten().map(|entry| entry.path());
    let logs = files.filter(|path| path.extension().is_some_and(|own| own == "log"));
    let text: String = logs.flat_map(fs::read_to_string).collect();
    let account = text.split_once("memory and files took").expect("the log has it").1;
    let mut numbers = account.split_whitespace().filter_map(|word| word.parse::<f64>().ok());
    let [micros, samples] = [(); 2].map(|()| numbers.next().expect("it has two numbers"));
    [micros, samples * SAMPLE_MICROS].map(|own| own / 1e4 / summary_of(profile)("/cpu_seconds"))
}

fn report_shares(rounds: &[[f64; 2]], target: f64) -> bool {
    report("the collector, %", rounds, |own| own[0], None);
    report("samples of page faults, %", rounds, |own| own[1], None);
    report("together, %", rounds, |own| own[0] + own[1], Some(target))
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let directory = directory.path();
    let run =
        |round| shares(&record(directory, &format!("lammps{round}"), 499, &lammps(directory, 20)));
    println!("LAMMPS on 2 ranks for 20 s:");
    let mut is_met = report_shares(&(0..ROUNDS).map(run).collect::<Vec<_>>(), 0.1);

    workloads::build(directory, "faulting", "gcc");
    let nanos = |tool: &str| -> f64 {
        let said = stdout_of(&mut shell(directory, &format!("{tool} ./faulting 150")));
        said.trim().parse().expect("it prints a number")
    };
    let run = |round| {
        let slowdown = nanos(&format!("{PROFILER} -qo faulting{round}")) / nanos("");
        (shares(&directory.join(format!("faulting{round}"))), slowdown)
    };
    let (parts, slowdowns): (Vec<_>, Vec<_>) = (0..ROUNDS).map(run).unzip();
    println!("A program that only faults:");
    is_met &= report_shares(&parts, 3.0);
    report("its time with all of the profiler, to that without", &slowdowns, |&own| own, None);
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
