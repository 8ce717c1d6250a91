//! The real programs that the benchmarks profile.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::figures::{PROFILER, stdout_of};

const INPUT: &str = "/usr/share/lammps/examples/melt/in.melt";
pub const MPIEXEC: &str = "mpiexec.openmpi --oversubscribe";

pub fn shell(directory: &Path, script: &str) -> Command {
    let mut command = Command::new("sh");
    command.current_dir(directory).args(["-ec", script]);
    command
}

/// Builds a C program, whose path starts from the benchmarks' folder.
pub fn build(directory: &Path, name: &str, compiler: &str) {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/{name}.c"));
    stdout_of(
        Command::new(compiler)
            .current_dir(directory)
            .args(["-O2", "-g", "-pthread", "-fopenmp", "-o"])
            .arg(source.file_stem().expect("it has a name"))
            .arg(&source),
    );
}

/// The command of a rank that runs for this long.
pub fn lammps(directory: &Path, seconds: u32) -> String {
    let (input, name) =
        (fs::read_to_string(INPUT).expect("lammps-examples is installed"), format!("in.{seconds}"));
    let text = format!("timer timeout {seconds} every 50\n{input}\nrun 100000000\n");
    fs::write(directory.join(&name), text).expect("it is writable");
    format!("lmp -in {name} -log none")
}

/// On 2 ranks. Returns the profile.
pub fn record(directory: &Path, name: &str, frequency: u32, rank: &str) -> PathBuf {
    let record =
        format!("{PROFILER} -qo {name} -F {frequency} {MPIEXEC} --bind-to none -n 2 {rank}");
    stdout_of(
        shell(directory, &record).env("OMP_WAIT_POLICY", "passive").env("OMP_NUM_THREADS", "2"),
    );
    directory.join(name)
}

pub fn record_lammps(directory: &Path, frequency: u32) -> PathBuf {
    record(directory, "real", frequency, &lammps(directory, 6))
}

/// A number that looks random, and is the same in every run.
pub fn draw<const N: usize>(seed: [u32; N]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(seed.map(u32::to_le_bytes).as_flattened())
}
