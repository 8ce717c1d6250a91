//! What the first release records on this host opens whole, with that release's own answers.
//!
//! `scripts/test-release` builds that release. `frozen.rs` checks stored runs without it. The
//! programs make no tail calls, since that release lost their frames.

use std::fs;

use nix::sys::signal::{Signal, kill};

use crate::frozen::{answer, assert_same_answer};
use crate::rig::{Hosts, Sandbox, source_root, wait_until};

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

fn built(script: &str) -> Sandbox {
    let sandbox = Sandbox::with(script);
    install(&sandbox);
    sandbox
}

/// Compares the two releases on the run `p`: on its profile alone, and on its journals alone.
fn assert_same_answers(sandbox: &Sandbox, further_views: &[&str]) {
    sandbox.run("mkdir profile; mv p/profile profile; mv p journals");
    for form in ["profile", "journals"] {
        assert!(sandbox.profile(form).number("/samples") > 100.0);
        for view in VIEWS.iter().chain(further_views) {
            let view = format!("{view} {form}");
            let expected = answer(sandbox, FIRST, &view);
            assert_same_answer(&answer(sandbox, "hpcrun-rs", &view), &expected, &view);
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
