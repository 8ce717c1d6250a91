//! `merge` on the ranks of a launcher.

use std::fs;

use nix::sys::signal::{Signal, kill};

use crate::rig::{Hosts, Sandbox, wait_until};

const MERGE: &str = "$(command -v hpcrun-rs) merge p";
const ON_THREE: &str = "mpiexec.openmpi -H n0,n1,n2";

/// With `journals` to merge, their checksums in `sums`, and what one process makes of them in `alone`.
fn recorded() -> Hosts {
    let hosts = Hosts::with("mpicc.openmpi -O2 -g -fopenmp src/hybrid.c -o hybrid");
    hosts.run(&format!(
        "OMP_WAIT_POLICY=passive hpcrun-rs -o p -e page-faults {ON_THREE} -x OMP_WAIT_POLICY -x OMP_NUM_THREADS=2 ./hybrid
        rm p/profile; hpcrun-rs merge p; mv p/profile alone; sha256sum p/*.journal >sums"
    ));
    hosts
}

fn assert_is_the_same_and_tidy(hosts: &Hosts, merge: &str) -> String {
    let check =
        "cmp alone p/profile; sha256sum -c sums; rm p/profile; test -z \"$(find p -name '.*')\"";
    let said = hosts.run(&format!("{merge}\n{check}")).stderr;
    assert_eq!(said.matches("Flame graph:").count(), 1, "{said}");
    said
}

#[test]
#[ignore = "long: it merges under each launcher, and needs the machine alone"]
fn any_launcher_and_number_of_ranks_gives_the_profile_of_one_process() {
    let check = |hosts: &Hosts, launcher: &str| {
        let said = assert_is_the_same_and_tidy(hosts, &format!("{launcher} {MERGE}"));
        assert!(!said.contains("alone"), "{launcher}: {said}");
    };
    let hosts = recorded();
    for launcher in [ON_THREE, "mpiexec.openmpi -H n1:3,n2:2", "mpiexec.mpich -hosts n1,n2 -n 2"] {
        check(&hosts, launcher);
    }
    let hosts = hosts.and_slurm();
    ["srun -N 2 -n 3 -O", "srun -n 1"].into_iter().for_each(|launcher| check(&hosts, launcher));
}

#[test]
#[ignore = "long: waits for a silent rank to be given up"]
fn a_killed_rank_costs_nothing_but_a_rerun() {
    let hosts = recorded();
    // Rank 2 is late, so rank 1 waits for the plan once it has read its journal.
    let job = hosts.start(&format!(
        "{ON_THREE} sh -c 'test $OMPI_COMM_WORLD_RANK != 2 || sleep 100; exec $0 $@' {MERGE}"
    ));
    let has_read = |entry: fs::DirEntry| entry.path().join("outline.1").exists();
    wait_until("rank 1 has read", || {
        fs::read_dir(hosts.sandbox.path("p")).unwrap().flatten().any(has_read)
    });
    let is_rank_1 = |pid| {
        fs::read(format!("/proc/{pid}/environ")).is_ok_and(|all| {
            all.split(|&byte| byte == 0).any(|one| one == b"OMPI_COMM_WORLD_RANK=1")
        })
    };
    kill(
        hosts.sandbox.processes().into_iter().find(|process| is_rank_1(process.0)).unwrap().0,
        Signal::SIGKILL,
    )
    .unwrap();
    assert!(!job.wait().status.success() && !hosts.sandbox.path("p/profile").exists());
    assert_is_the_same_and_tidy(&hosts, &format!("{ON_THREE} {MERGE}"));

    let without_one =
        format!("{ON_THREE} sh -c 'test $OMPI_COMM_WORLD_RANK = 2 || exec $0 $@' {MERGE}");
    let said = assert_is_the_same_and_tidy(&hosts, &without_one);
    assert!(said.contains("rank 0 merges alone: rank 2 has not been heard from"), "{said}");
}

#[test]
#[ignore = "long: it waits for 15 s"]
fn a_rank_whose_directory_nobody_merges_says_so() {
    let sandbox = Sandbox::with("hpcrun-rs -o p0 true; hpcrun-rs -o p1 true; rm p?/profile");
    let each = "mpiexec.mpich -n 2 sh -c 'hpcrun-rs merge p$PMI_RANK'";
    sandbox.fails(each, 1, "cannot merge p1 without rank 0");
}
