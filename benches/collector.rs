//! The collector's cost for each sample, its memory, the time from a run's end to its summary, and
//! what a program loses that switches context 100,000 times a second.
//!
//! It drives the real binary on `chain.c`, and fails if a figure misses its target. Run it as an
//! ordinary user: root also samples the kernel. `docs/performance.md` has the results.

mod figures;
mod workloads;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::SystemTime;

use figures::{PROFILER, report, stdout_of, summary_of};

const SWITCHES_PER_SECOND: f64 = 100_000.0;
const SWITCHING_SECONDS: f64 = 3.0;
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

/// Runs with and without the profiler take turns, so that both meet the same machine.
fn measure_switching(directory: &Path) {
    let rate = |prefix: &[&str], steps: f64| -> f64 {
        let mut command = Command::new("env");
        command.current_dir(directory).args(prefix).args([
            "./switching",
            &format!("{steps:.0}"),
            &SWITCHING_SECONDS.to_string(),
        ]);
        stdout_of(&mut command).trim().parse().expect("it prints its rate")
    };
    let [bare, loaded] = [0.0, 10_000.0].map(|steps| 1.0 / rate(&[], steps));
    let steps = 10_000.0 * (1.0 / SWITCHES_PER_SECOND - bare) / (loaded - bare);
    let runs: Vec<_> = (0..3 * REPEATS)
        .map(|run| {
            let output = format!("switching{run}");
            let (alone, profiled) = (rate(&[], steps), rate(&[PROFILER, "-qo", &output], steps));
            let number = summary_of(&directory.join(output));
            [
                alone,
                100.0 * (1.0 - profiled / alone),
                100.0 * number("/collector/cpu_seconds") / SWITCHING_SECONDS,
                number("/lost_samples"),
            ]
        })
        .collect();
    println!("Switching context, at 499 Hz, median of {}:", runs.len());
    let names =
        ["switches a second, alone", "speed lost, %", "collector, % of one CPU", "lost records"];
    for (index, name) in names.into_iter().enumerate() {
        report(name, &runs, |run| run[index], None);
    }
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
    let number = summary_of(output.path());
    assert!(number("/stacks/exact") > 0.99 * number("/samples"));
    Figures {
        samples: number("/samples"),
        micros_per_sample: 1e6 * number("/collector/cpu_seconds") / number("/samples"),
        megabytes: number("/collector/peak_bytes") / 1e6,
        seconds_to_summary: now - ended,
    }
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    for name in ["chain", "switching"] {
        workloads::build(directory.path(), name, "cc");
    }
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
    measure_switching(directory.path());
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
