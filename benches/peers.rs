//! What a program loses to us, and how soon the answer comes, beside perf, samply and py-spy.
//!
//! The tools take turns, so that all meet the same machine. `docs/performance.md` has the results.

mod figures;
#[allow(dead_code, unused_imports)]
#[path = "../src/model/mod.rs"]
mod model;
#[allow(dead_code, unused_imports)]
#[path = "../src/store/mod.rs"]
mod store;
mod workloads;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;
use std::process::{ExitCode, Stdio};
use std::time::{Duration, SystemTime};

use figures::{
    PROFILER, bytes_in, cost_of, is_wanted, median, report, seconds_of, stdout_of, summary_of,
};
use hpcrun_sampler::EASING;
use hpcrun_unwinder::{DebugSearch, ElfFile, ElfSymbols, ImageAddress, SymbolSource};
use inferno::collapse::Collapse;
use store::{Directory, Journal, RawFrame};
use workloads::{MPIEXEC, lammps, shell};

/// Without `--user-callchains`, recent kernels refuse it stacks.
const PERF: &str = "perf record -q -e cpu-clock:u -o perf.data";
const STACKS: &str = "--user-callchains --call-graph dwarf";
/// High enough to clear the noise.
const FAST: f64 = 4999.0;
const STOLEN_ROUNDS: usize = 9;
/// Two ranks for this long at this rate give 100,000 samples and a little more.
const LAMMPS_SECONDS: u32 = 27;
const LAMMPS_RATE: u32 = 1999;
const LAMMPS_ROUNDS: usize = 3;

/// The collector's part of both cores, in percent, once the rate has been eased.
fn eased_collector(directory: &Path, cores: f64) -> f64 {
    let script =
        format!("exec {PROFILER} -qo eased --ease-after 5s {MPIEXEC} -n {cores} ./stolen 20");
    let mut job = shell(directory, &script).stdout(Stdio::null()).spawn().expect("it starts");
    let [before, after] = [9, 10].map(|seconds| {
        std::thread::sleep(Duration::from_secs(seconds));
        let name = &Directory::at(directory.join("eased")).journals().expect("it is there")[0].name;
        Journal::read(&directory.join("eased").join(name))
            .ok()
            .map(|journal| journal.host)
            .expect("it is there")
    });
    assert!(before.eased.is_some() && job.wait().expect("it ends").success());
    fs::remove_dir_all(directory.join("eased")).expect("it is there");
    100.0 * (after.collector_cpu_nanos - before.collector_cpu_nanos) as f64
        / (after.now - before.now) as f64
        / cores
}

fn stolen(directory: &Path) -> bool {
    workloads::build(directory, "stolen", "mpicc.openmpi");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let ours = format!("{PROFILER} -qo out -F {FAST}");
    // Each has a name, a command, the bytes of the program's work array, and a target.
    let tools = [
        ("no profiler", String::new(), 0, None),
        ("perf without stacks", format!("{PERF} -F {FAST}"), 0, None),
        ("hpcrun-rs", ours.clone(), 0, Some(1.25)),
        ("hpcrun-rs under a megabyte frame", ours, 1 << 20, Some(2.5)),
        ("perf without stacks again", format!("{PERF} -F {FAST}"), 0, None),
        ("perf with 8 KB stacks", format!("{PERF} -F {FAST} {STACKS},8192"), 0, None),
        ("perf with 64 KB stacks", format!("{PERF} -F {FAST} {STACKS},65528"), 0, None),
    ];
    let run = |(_, tool, array, _): &(&str, String, u32, Option<f64>)| -> f64 {
        let script = format!(
            "{tool} {MPIEXEC} --bind-to core:overload-allowed -n {cores} ./stolen 1 {array}; rm -rf out perf.data"
        );
        stdout_of(&mut shell(directory, &script)).trim().parse().expect("it prints a percentage")
    };
    let rounds: Vec<_> = (0..STOLEN_ROUNDS).map(|_| tools.each_ref().map(run)).collect();
    let taken = |round: &[f64; 7], tool: usize| round[tool] - median(&rounds, |round| round[0]);
    println!("CPU taken from {cores} full cores at {FAST} Hz, median of {STOLEN_ROUNDS}:");
    report("with no profiler, %", &rounds, |round| round[0], None);
    let mut is_met = true;
    for (tool, &(name, .., target)) in tools.iter().enumerate().skip(1) {
        report(
            &format!("{name}, us a sample"),
            &rounds,
            |round| 1e4 * taken(round, tool) / FAST,
            None,
        );
        if tool > 1 {
            let ratio = |round: &[f64; 7]| taken(round, tool) / taken(round, 1);
            is_met &= report("  times perf without stacks", &rounds, ratio, target);
        }
    }
    let (eased_rate, collector) = (499.0 / EASING as f64, eased_collector(directory, cores as f64));
    println!("A long run, at {eased_rate:.0} Hz:");
    let sampling = |round: &[f64; 7]| taken(round, 2) / FAST * eased_rate;
    is_met &= report("that times the rate, %", &rounds, sampling, Some(0.2));
    report("with the collector's idling, %", &rounds, |round| sampling(round) + collector, None);
    is_met
}

fn ptrace(directory: &Path) -> bool {
    workloads::build(directory, "stolen", "mpicc.openmpi");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let run = |tool: String| -> f64 {
        let script = format!(
            "{tool} {MPIEXEC} --bind-to core:overload-allowed -n {cores} ./stolen 3; rm -rf out"
        );
        stdout_of(&mut shell(directory, &script)).trim().parse().expect("it prints a percentage")
    };
    let round = |_| [String::new(), format!("{PROFILER} -qo out --sampler ptrace")].map(run);
    let rounds: Vec<_> = (0..STOLEN_ROUNDS).map(round).collect();
    println!(
        "CPU taken from {cores} full cores by ptrace at its default rate, in %, median of {STOLEN_ROUNDS}:"
    );
    report("no profiler", &rounds, |round| round[0], None);
    report(
        "hpcrun-rs, on top of that",
        &rounds,
        |round| round[1] - median(&rounds, |own| own[0]),
        Some(2.0),
    )
}

fn python(directory: &Path) -> bool {
    fs::write(directory.join("stolen.py"), include_str!("stolen.py")).expect("there is room");
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let job = format!("{MPIEXEC} --bind-to core:overload-allowed -n {cores}");
    let py_spy = |rate| format!("{job} py-spy record --native -r {rate} -o /dev/null --");
    let tools = [
        ("no profiler", job.clone(), None),
        ("hpcrun-rs at 499 Hz", format!("{PROFILER} -qo out {job}"), Some(3.0)),
        ("py-spy --native at 100 Hz", py_spy(100), None),
        ("py-spy --native at 499 Hz", py_spy(499), None),
    ];
    let run = |(_, tool, _): &(&str, String, Option<f64>)| -> f64 {
        // py-spy can fail when its program has ended.
        let script = format!("{tool} /usr/bin/python3 stolen.py 3 || true; rm -rf out");
        let said = stdout_of(&mut shell(directory, &script));
        let lost = said.lines().filter_map(|line| line.strip_prefix("lost ")?.parse::<f64>().ok());
        let lost: Vec<_> = lost.collect();
        assert!(!lost.is_empty(), "{script}: {said}");
        lost.iter().sum::<f64>() / lost.len() as f64
    };
    let rounds: Vec<_> = (0..STOLEN_ROUNDS).map(|_| tools.each_ref().map(run)).collect();
    println!("CPU taken from Python on {cores} full cores, in %, median of {STOLEN_ROUNDS}:");
    let met = tools.iter().enumerate().map(|(tool, &(name, _, target))| {
        let without = if tool == 0 { 0.0 } else { median(&rounds, |round| round[0]) };
        report(name, &rounds, |round| round[tool] - without, target)
    });
    met.filter(|is_met| !is_met).count() == 0
}

/// From the end of the last rank to the end of `work`, which gets the job's command.
fn seconds_after(directory: &Path, work: impl FnOnce(&str)) -> f64 {
    work(&format!(
        "{MPIEXEC} -n 2 sh -c '{}; date +%s.%N >ended'",
        lammps(directory, LAMMPS_SECONDS)
    ));
    let now = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_secs_f64();
    now - fs::read_to_string(directory.join("ended"))
        .expect("it is there")
        .trim()
        .parse::<f64>()
        .expect("it is a time")
}

fn draw_perfs_flame_graph(directory: &Path, options: &str) {
    let mut script = shell(directory, &format!("perf script {options} 2>/dev/null"))
        .stdout(Stdio::piped())
        .spawn()
        .expect("it starts");
    let (text, mut folded) =
        (BufReader::new(script.stdout.take().expect("it is piped")), Vec::new());
    inferno::collapse::perf::Folder::default()
        .collapse(text, &mut folded)
        .expect("it is perf's text");
    assert!(script.wait().expect("it ends").success());
    let svg = File::create(directory.join("perf.svg")).expect("it can be made");
    inferno::flamegraph::from_reader(&mut Default::default(), &folded[..], svg)
        .expect("it has stacks");
}

/// What the merge spends on the loops and listings of LAMMPS's own code, once that has its names.
fn loop_seconds(profile: &Path) -> f64 {
    let name = &Directory::at(profile).journals().expect("it is there")[0].name;
    let journal = Journal::read(&profile.join(name)).expect("it is whole");
    let own = journal
        .images
        .values()
        .filter(|image| image.path().to_string_lossy().contains("liblammps"));
    let sampled: BTreeSet<_> = journal.sampled.iter().map(|(node, _)| node).collect();
    let each = own.map(|image| {
        let addresses = journal.nodes.iter().filter_map(|(node, own)| match own.label {
            RawFrame::Code { image: id, address } if id == image.id => {
                Some((address, sampled.contains(node)))
            }
            _ => None,
        });
        let mut symbols = ElfSymbols::new(
            image.path(),
            None,
            ElfFile::open(image.path()).ok(),
            &DebugSearch::default(),
        );
        let addresses: BTreeSet<_> = addresses.collect();
        addresses.iter().for_each(|&(address, _)| _ = symbols.place(ImageAddress(address)));
        seconds_of(|| {
            // Without lines, a function that only calls others gets no listing.
            let listed = addresses.iter().filter_map(|&(address, is_sampled)| {
                Some(symbols.surroundings(ImageAddress(address)).filter(|_| is_sampled)?.routine)
            });
            let listed: BTreeSet<_> = listed.collect();
            listed.into_iter().for_each(|start| _ = symbols.listing(start));
        })
    });
    each.sum()
}

fn answer(directory: &Path) -> bool {
    let (profile, run) =
        (directory.join("out"), |script: &str| _ = stdout_of(&mut shell(directory, script)));
    let round = |_| {
        run("rm -rf out perf.data");
        let ours = seconds_after(directory, |job| {
            run(&format!("{PROFILER} -o out -F {LAMMPS_RATE} {job}"))
        });
        let (samples, bytes) =
            (summary_of(&profile)("/samples"), bytes_in(&profile, "") - bytes_in(&profile, ".svg"));
        run("rm out/profile");
        let (merge, loops) = (cost_of("merge", &profile)[0], loop_seconds(&profile));
        let perf = seconds_after(directory, |job| {
            run(&format!("{PERF} -F {LAMMPS_RATE} {STACKS} {job}"));
            draw_perfs_flame_graph(directory, "");
        });
        let hasty_perf = seconds_of(|| draw_perfs_flame_graph(directory, "--no-inline"));
        let samply = seconds_of(|| run("samply import --save-only -o samply.json perf.data"));
        [
            samples,
            ours,
            perf,
            100.0 * ours / perf,
            hasty_perf,
            samply,
            bytes / samples,
            bytes_in(directory, "perf.data") / samples,
            merge,
            100.0 * loops / (merge - loops),
        ]
    };
    let rounds: Vec<_> = (0..LAMMPS_ROUNDS).map(round).collect();
    println!("LAMMPS on 2 ranks at {LAMMPS_RATE} Hz, median of {LAMMPS_ROUNDS}:");
    let figures = [
        ("samples", None),
        ("end to summary and SVG, s", Some(0.3)),
        ("perf, to an SVG, s", None),
        ("ours in % of that", Some(1.0)),
        ("perf without inlined frames, s", None),
        ("samply's import, s", None),
        ("bytes for each sample", Some(6.0)),
        ("perf's", None),
        ("the merge alone, s", None),
        ("what loops add to that, %", Some(10.0)),
    ];
    let met = figures
        .into_iter()
        .enumerate()
        .map(|(at, (name, limit))| report(name, &rounds, |round| round[at], limit));
    met.filter(|is_met| !is_met).count() == 0
}

fn start(directory: &Path) -> bool {
    let run = |number| {
        seconds_of(|| {
            _ = stdout_of(&mut shell(directory, &format!("exec {PROFILER} -o true{number} true")))
        })
    };
    println!("A command that does nothing, median of 21:");
    report(
        "hpcrun-rs true, s",
        &(0..21).map(run).collect::<Vec<_>>(),
        |&seconds| seconds,
        Some(0.1),
    )
}

fn main() -> ExitCode {
    let directory = tempfile::tempdir().expect("a directory can be made");
    let cases = [
        ("start", start as fn(&Path) -> bool),
        ("stolen", stolen),
        ("ptrace", ptrace),
        ("python", python),
        ("answer", answer),
    ];
    let missed =
        cases.iter().filter(|(name, case)| is_wanted(name) && !case(directory.path())).count();
    if missed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
