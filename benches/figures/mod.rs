//! Running the real binary, and printing figures beside their targets.
#![allow(dead_code, reason = "each benchmark uses a part")]

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use serde_json::Value;

pub const PROFILER: &str = env!("CARGO_BIN_EXE_hpcrun-rs");

pub fn stdout_of(command: &mut Command) -> String {
    let output = command.output().expect("the command starts");
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn seconds_of(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// The seconds and the peak megabytes of one of our commands.
pub fn cost_of(command: &str, profile: &Path) -> [f64; 2] {
    let (peak, mut time) = (profile.with_extension("peak"), Command::new("time"));
    time.args(["-f", "%M", "-o"]).arg(&peak).args([PROFILER, command]).arg(profile);
    let seconds = seconds_of(|| _ = stdout_of(&mut time));
    let kibibytes: f64 =
        std::fs::read_to_string(peak).expect("it is there").trim().parse().expect("it is a number");
    [seconds, kibibytes * 1024.0 / 1e6]
}

/// Finds numbers in a command's answer by their JSON pointers.
pub fn json_of(command: &[&str], profile: &Path) -> impl Fn(&str) -> f64 + use<> {
    let answer =
        stdout_of(Command::new(PROFILER).args(command).args(["--format", "json"]).arg(profile));
    let answer: Value = serde_json::from_str(&answer).expect("it is JSON");
    move |pointer| answer.pointer(pointer).and_then(Value::as_f64).expect("it is a number")
}

pub fn summary_of(profile: &Path) -> impl Fn(&str) -> f64 + use<> {
    json_of(&["summary"], profile)
}

/// Of the files whose names end so.
pub fn bytes_in(directory: &Path, ending: &str) -> f64 {
    let entries = directory.read_dir().expect("it is there").flatten();
    let chosen = entries.filter(|entry| entry.file_name().to_string_lossy().ends_with(ending));
    chosen.filter_map(|entry| entry.metadata().ok()).map(|metadata| metadata.len() as f64).sum()
}

/// Words after `--` choose among a benchmark's cases.
pub fn is_wanted(case: &str) -> bool {
    std::env::args().skip(1).filter(|word| word != "--bench").all(|word| case.contains(&word))
}

pub fn median<T>(runs: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut values: Vec<_> = runs.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints the median and range, and returns whether the median is within `limit`.
pub fn report<T>(name: &str, runs: &[T], figure: impl Fn(&T) -> f64, limit: Option<f64>) -> bool {
    let (median, values) = (median(runs, &figure), runs.iter().map(&figure));
    let (least, most) = (values.clone().fold(f64::MAX, f64::min), values.fold(f64::MIN, f64::max));
    let is_met = limit.is_none_or(|limit| median <= limit);
    let target =
        limit.map(|limit| format!("  target {limit}{}", if is_met { "" } else { ": MISSED" }));
    println!(
        "  {name:<44} {median:>12.3}  ({least:.3} to {most:.3}){}",
        target.unwrap_or_default()
    );
    is_met
}
