//! Running the real binary, and printing figures beside their targets.

use std::process::Command;

pub const PROFILER: &str = env!("CARGO_BIN_EXE_hpcrun-rs");

pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Prints the median and range, and returns whether the median is within `limit`.
pub fn report<T>(name: &str, runs: &[T], figure: impl Fn(&T) -> f64, limit: Option<f64>) -> bool {
    let mut values: Vec<_> = runs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    let (median, least, most) = (values[values.len() / 2], values[0], values[values.len() - 1]);
    let target = limit.map(|limit| format!("  target {limit}")).unwrap_or_default();
    println!("  {name:<30} {median:>10.2}  ({least:.2} to {most:.2}){target}");
    limit.is_none_or(|limit| median <= limit)
}
