//! How soon `top` shows its first lines, and what a refresh costs for small, old and large jobs.
//!
//! It drives the real binary on LAMMPS, and fails if a figure misses its target. Run it as an
//! ordinary user. Arguments choose cases by words in their names. `docs/performance.md` has the results.

mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
mod replay;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use figures::{PROFILER, is_wanted, report, stdout_of};
use rayon::prelude::*;
use replay::Replay;
use workloads::{MPIEXEC, lammps, record_lammps};

/// Refreshes until the seconds that are kept have all been read one by one, and those measured.
const WARMING: usize = 13;
const MEASURED: usize = 11;
const FLUSHES_IN_AN_HOUR: usize = 9000;
const WATCHED: Duration = Duration::from_secs(15);

fn cpu_seconds(pid: u32) -> f64 {
    let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(pid as i32));
    Duration::from(clock.and_then(nix::time::clock_gettime).expect("it runs")).as_secs_f64()
}

/// On a real terminal: the seconds to the first rows, and the view's share of a core after that.
fn watch(directory: &Path, number: usize) -> [f64; 2] {
    let tmux = |arguments: &[&str]| {
        let mut command = Command::new("tmux");
        stdout_of(
            command
                .current_dir(directory)
                .env("SHELL", "/bin/sh")
                .args(["-S", &format!("socket{number}")])
                .args(arguments),
        )
    };
    let job = format!(
        "exec {PROFILER} top -o watched{number} -- {MPIEXEC} -n 2 {}",
        lammps(directory, 1000)
    );
    let launched = Instant::now();
    let front_end = tmux(&["new", "-d", "-x", "120", "-y", "40", "-PF", "#{pane_pid}", &job]);
    while !tmux(&["capture-pane", "-p"]).contains("\n> ") {
        std::thread::sleep(Duration::from_millis(20));
    }
    let first_rows = launched.elapsed().as_secs_f64();
    let first_child = |pid: u32| {
        let children = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children"));
        children.ok().and_then(|all| all.split(' ').next()?.parse().ok()).expect("it has one")
    };
    let relay = first_child(front_end.trim().parse().expect("it is a process id"));
    let used = || cpu_seconds(relay) + cpu_seconds(first_child(relay));
    let before = used();
    std::thread::sleep(WATCHED);
    let share = (used() - before) / WATCHED.as_secs_f64();
    tmux(&["send-keys", "C-c"]);
    while Path::new(&format!("/proc/{relay}/task/{relay}/fd/0")).exists() {
        std::thread::sleep(Duration::from_millis(100));
    }
    [first_rows, 100.0 * share]
}

/// For each refresh that is measured: the milliseconds from its start to its frame, and those of CPU.
fn follow(directory: &Path, replay: &Replay, age: usize, options: &str) -> Vec<[f64; 2]> {
    let output = tempfile::tempdir_in(directory).expect("a directory can be made");
    let mut journals = replay.start(output.path());
    let mut write = |flushes: std::ops::Range<usize>| {
        journals.par_iter_mut().enumerate().for_each(|(host, journal)| {
            flushes.clone().for_each(|flush| {
                journal.write_all(&replay.chunk(host as u32, flush)).expect("there is room")
            });
        });
    };
    write(0..age);
    let mut top = Command::new(PROFILER);
    top.arg("top")
        .arg(output.path())
        .args(["--interval", "100ms", "-n", "30"])
        .args(options.split_whitespace());
    let mut top = top.stdout(Stdio::piped()).spawn().expect("it starts");
    let (pid, mut lines) =
        (top.id(), BufReader::new(top.stdout.take().expect("it is piped")).lines());
    let signal = |signal| nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), signal);
    let mut await_frame = || {
        let frame: Vec<_> =
            lines.by_ref().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        assert!(
            frame[1].starts_with(&format!("{} ranks", replay.hosts * replay.ranks_per_host)),
            "{frame:#?}"
        );
    };
    // It is stopped between refreshes, so that each has exactly one second to read, and both cores.
    let refresh = |second: usize| {
        await_frame();
        signal(nix::sys::signal::SIGSTOP).expect("it runs");
        write(age + 5 * second / 2..age + 5 * (second + 1) / 2);
        std::thread::sleep(Duration::from_millis(100));
        let (before, began) = (cpu_seconds(pid), Instant::now());
        signal(nix::sys::signal::SIGCONT).expect("it runs");
        await_frame();
        [began.elapsed().as_secs_f64(), cpu_seconds(pid) - before].map(|seconds| 1e3 * seconds)
    };
    let refreshes = (0..WARMING + MEASURED).map(refresh).skip(WARMING).collect();
    top.kill().and_then(|()| top.wait()).expect("it ends");
    refreshes
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let directory = directory.path();
    let mut is_met = true;
    if is_wanted("Launching") {
        let runs: Vec<_> = (0..3).map(|number| watch(directory, number)).collect();
        println!("Launching LAMMPS on 2 ranks, median of 3:");
        is_met &= report("first rows, s", &runs, |run| run[0], Some(2.0));
        is_met &= report("view and relay, % of one CPU", &runs, |run| run[1], Some(2.0));
    }
    let real = record_lammps(directory, 499);
    let [small, large] = [(1, 2), (100, 100)].map(|(hosts, ranks)| Replay::of(&real, hosts, ranks));
    for (job, replay, age, options) in [
        ("2 ranks, new", &small, 30, ""),
        ("2 ranks, an hour old", &small, FLUSHES_IN_AN_HOUR, ""),
        ("10,000 ranks, lines", &large, 30, ""),
        ("10,000 ranks, lines of the whole run", &large, 30, "--window whole"),
        ("10,000 ranks, heat map", &large, 30, "--screen ranks"),
        ("10,000 ranks, hang view", &large, 30, "--screen hang"),
    ]
    .into_iter()
    .filter(|case| is_wanted(case.0))
    {
        let refreshes = follow(directory, replay, age, options);
        println!("{job}, median of {} refreshes:", refreshes.len());
        is_met &= report("elapsed, ms", &refreshes, |refresh| refresh[0], Some(100.0));
        report("CPU, ms", &refreshes, |refresh| refresh[1], None);
    }
    if is_met { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
