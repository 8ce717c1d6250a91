//! What the first release records on this host opens whole, with that release's own answers.
//!
//! `scripts/test-release` builds that release. `frozen.rs` checks stored runs without it. The
//! programs make no tail calls, since that release lost their frames. The host's libraries do.

use std::collections::BTreeMap;
use std::fs;

use nix::sys::signal::{Signal, kill};
use serde_json::Value;

use crate::frozen::{answer, assert_same_answer};
use crate::rig::{Hosts, Sandbox, number, source_root, wait_until};

const FIRST: &str = "first/hpcrun-rs";
const VIEWS: [&str; 19] = [
    "summary",
    "summary --thread 0",
    "report -n 0 --by line",
    "report -n 0 --by function --internals",
    "report -n 0 --by file",
    "report -n 0 --by module --internals",
    "report -n 0 --by loop",
    "report -n 0 --by rank --metric wall",
    "report -n 0 --by thread",
    "report -n 0 --by host",
    "report -n 0 --by category --metric wall",
    "report -n 0 --metric wall --time 0.2s..0.9s",
    "tree",
    "annotate",
    "annotate --asm",
    "balance",
    "diagnose",
    "export --format folded --internals",
    "export --format folded --internals --metric wall",
];

fn install(sandbox: &Sandbox) {
    let built = source_root().join("target/first-release/hpcrun-rs");
    assert!(built.exists(), "{} is missing. Run scripts/test-release.", built.display());
    let copy = format!("install -D '{}' {FIRST}", built.display());
    sandbox.start_as_root(&copy).wait().succeeded(&copy);
}

/// On a busy host, today's findings about that would push the first release's out of the summary.
fn built(script: &str) -> Sandbox {
    let sandbox = Sandbox::alone(script);
    install(&sandbox);
    sandbox
}

/// A new merge puts tail calls back. Those can add rows and raise totals, but have no time of their own.
fn assert_keeps_rows(found: &Value, expected: &Value, view: &str) {
    let [found, expected] = [found, expected].map(|answer| {
        let mut sums = BTreeMap::<_, [f64; 2]>::new();
        // The first release guessed the module of an import that had jumped on, so that is left out.
        for row in answer["rows"].as_array().unwrap() {
            let [own, total] = sums.entry(row["name"].to_string()).or_default();
            (*own, *total) = (*own + number(row, "/self"), *total + number(row, "/total"));
        }
        sums
    });
    for name in found.keys().chain(expected.keys()) {
        let (now, before) = (found.get(name), expected.get(name).unwrap_or(&[0.0; 2]));
        let is_kept =
            now.is_some_and(|now| (now[0] - before[0]).abs() < 1e-9 && now[1] > before[1] - 1e-9);
        assert!(is_kept, "`{view}`: {name} has {now:?}, not {before:?}");
    }
}

/// Each folded stack is one of the first release's with tail calls put back, and each leaf has its sum.
fn assert_keeps_stacks(found: &Value, expected: &Value, view: &str) {
    let [found, expected] = [found, expected].map(|answer| {
        let lines = answer.as_array().unwrap().iter();
        let lines = lines.map(|line| line.as_str().unwrap().rsplit_once(' ').unwrap());
        lines.map(|(stack, sum)| (stack, sum.parse::<i64>().unwrap())).collect::<Vec<_>>()
    });
    let is_within = |old: &str, new: &str| {
        let mut frames = new.split(';');
        old.split(';').all(|frame| frames.any(|own| own == frame))
    };
    // Each stack's sum is rounded to a microsecond.
    let mut leaves = BTreeMap::<_, [i64; 2]>::new();
    for (stacks, sign) in [(&found, 1), (&expected, -1)] {
        for (stack, sum) in stacks {
            let [difference, slack] = leaves.entry(stack.rsplit(';').next()).or_default();
            (*difference, *slack) = (*difference + sign * sum, *slack + 1);
        }
    }
    leaves.retain(|_, [difference, slack]| difference.abs() > *slack / 2);
    assert!(leaves.is_empty(), "`{view}`: {leaves:?}");
    for (new, _) in &found {
        assert!(expected.iter().any(|(old, _)| is_within(old, new)), "`{view}` adds {new}");
    }
    for (old, _) in &expected {
        assert!(found.iter().any(|(new, _)| is_within(old, new)), "`{view}` lacks {old}");
    }
}

/// Compares the two releases on the run `p`: on its profile alone, and on its journals alone.
fn assert_same_answers(sandbox: &Sandbox, further_views: &[&str]) {
    sandbox.run("mkdir profile; mv p/profile profile; mv p journals");
    for form in ["profile", "journals"] {
        assert!(sandbox.profile(form).number("/samples") > 100.0);
        for view in VIEWS.iter().chain(further_views) {
            let view = format!("{view} {form}");
            let [found, expected] = ["hpcrun-rs", FIRST].map(|own| answer(sandbox, own, &view));
            match form == "journals" && view.contains("--internals") {
                true if view.starts_with("export") => assert_keeps_stacks(&found, &expected, &view),
                true => assert_keeps_rows(&found, &expected, &view),
                false => assert_same_answer(&found, &expected, &view),
            }
        }
    }
}

#[test]
#[ignore = "long: needs a build of the first release"]
fn a_hybrid_job_with_counters() {
    let sandbox =
        built("mpicc.openmpi -O2 -g -fno-optimize-sibling-calls -fopenmp src/hybrid.c -o hybrid");
    sandbox.run(&format!(
        "{FIRST} -o p -e page-faults,task-clock --tag size=20 mpiexec.openmpi -n 2 ./hybrid 20"
    ));
    assert_same_answers(
        &sandbox,
        &["report -n 0 --metric page-faults", "tree --metric task-clock --rank 1"],
    );
}

#[test]
#[ignore = "long: needs a build of the first release"]
fn a_job_with_pauses_and_phases() {
    let sandbox = built("mpicc.mpich -O2 -g -fno-optimize-sibling-calls src/control.c -o control");
    sandbox.run(&format!("{FIRST} -o p -e page-faults mpiexec.mpich -n 2 ./control"));
    assert_same_answers(
        &sandbox,
        &["report -n 0 --phase 1", "report -n 0 --phase 2 --metric page-faults"],
    );
}

#[test]
#[ignore = "long: needs a build of the first release"]
fn a_job_that_is_killed_with_its_collector() {
    let sandbox =
        built("gfortran -O2 -g -fno-optimize-sibling-calls -fopenmp src/regions.f90 -o regions");
    let job = sandbox.start(&format!("{FIRST} -o p sh -c './regions; touch worked; sleep 100'"));
    wait_until("the job has worked", || sandbox.path("worked").exists());
    let processes = sandbox.processes();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        processes.iter().for_each(|&(pid, _)| _ = kill(pid, signal));
    }
    job.wait();
    sandbox.run(&format!("{FIRST} merge p"));
    assert_eq!(sandbox.profile("p").summary()["finished"], false);
    assert_same_answers(&sandbox, &[]);
}

#[test]
#[ignore = "long: needs a build of the first release"]
fn a_journal_with_a_checkpoint() {
    let sandbox = built("gcc -O2 -g -fno-optimize-sibling-calls src/branching.c -o branching");
    // A journal of more than 128 KiB gets a checkpoint when its run ends.
    sandbox.run(&format!(
        r#"{FIRST} -o p -F 20000 ./branching stop &
        until [ "$(cat p/*.journal | wc -c)" -gt 140000 ]; do sleep 0.2; done
        touch stop; wait $!; head -c 28 p/*.journal >header"#
    ));
    let covered_bytes = fs::read(sandbox.path("header")).unwrap().split_off(20);
    assert!(u64::from_le_bytes(covered_bytes.try_into().unwrap()) > 140_000);
    assert_same_answers(&sandbox, &[]);
}

#[test]
#[ignore = "long: needs a build of the first release"]
fn a_journal_from_each_of_two_hosts() {
    let hosts = Hosts::with("mpicc.openmpi -O2 -g -fno-optimize-sibling-calls src/late.c -o late");
    install(&hosts.sandbox);
    hosts.run(&format!(
        "{FIRST} -o p -F 999 --ease-after 1s mpiexec.openmpi -H n1,n2 --bind-to none ./late sender
        test -e p/n1.0.journal -a -e p/n2.0.journal"
    ));
    assert_same_answers(&hosts.sandbox, &["report -n 0 --host n2 --metric wall"]);
}
