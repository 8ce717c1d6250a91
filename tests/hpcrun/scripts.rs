//! Launchers inside scripts, and behind other commands.

use serde_json::{Value, json};

use crate::cluster::{HYDRA, OPEN_MPI, SRUN, assert_hot_lines, build};
use crate::rig::{Hosts, Profile, Sandbox};

/// The runs in a folder, in the order of their start.
fn listed<'a>(sandbox: &'a Sandbox, folder: &str) -> Vec<Profile<'a>> {
    let list: Value = serde_json::from_str(
        &sandbox.run(&format!("hpcrun-rs list {folder} --format json")).stdout,
    )
    .unwrap();
    let rows = list["rows"].as_array().unwrap_or_else(|| panic!("{list:#}")).iter();
    rows.map(|row| sandbox.profile(row["name"].as_str().unwrap_or_else(|| panic!("{row:#}"))))
        .collect()
}

#[track_caller]
fn assert_ranks(profiles: &[Profile], counts: &[u32]) {
    assert_eq!(
        json!(Vec::from_iter(profiles.iter().map(|own| own.summary()["ranks"].take()))),
        json!(counts)
    );
    profiles.iter().zip(counts).for_each(|(profile, &count)| assert_hot_lines(profile, 0..count));
}

fn write_script(sandbox: &Sandbox, text: &str) {
    std::fs::write(sandbox.path("job"), format!("#!/bin/sh\n{text}\n")).unwrap();
    sandbox.start_as_root("chmod a+rx job").wait().succeeded("chmod");
}

#[test]
fn each_launch_of_a_script_has_a_profile_also_if_the_launcher_has_a_path() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = Sandbox::with(&build(mpi));
        let launches = format!(
            "mpiexec.{mpi} --version >/dev/null; mpiexec.{mpi} -n 2 ./ranks 0.3; cd 'in here'\n\
             /usr/bin/mpiexec.{mpi} -n 3 sh -c '\"./my app\" 0.3; true'; exit 7"
        );
        write_script(&sandbox, &launches);
        let ran = sandbox.fails("hpcrun-rs --tag a=b ./job", 7, "has made 2 profiles");
        let profiles = listed(&sandbox, "");
        assert!(
            profiles.iter().all(|own| ran.stderr.contains(own.directory.trim_start_matches("./"))),
            "{ran:#?}"
        );
        assert_ranks(&profiles[..1], &[2]);
        assert_eq!(
            json!([profiles[0].summary()["tags"], profiles[0].warnings()]),
            json!([{"a": "b"}, []])
        );
        assert_eq!(profiles[1].summary()["ranks"], 3);
        for (rank, function) in [(0, "even_work"), (1, "odd_work"), (2, "even_work")] {
            let seconds =
                profiles[1].seconds(&format!("--by function --rank {rank}"), function, "total");
            assert!((seconds - 0.3).abs() < 0.08, "{mpi}, rank {rank}: {seconds}");
        }
        profiles[1].assert_warns("attached to just after their start");
        assert_eq!(sandbox.run("ls $TMPDIR | grep -c hpcrun- || true").stdout, "0\n");
    }
}

#[test]
fn one_launch_behind_any_command_is_the_profile() {
    let sandbox = Sandbox::with(&build("mpich"));
    let launch = "mpiexec.mpich -n 2 ./ranks 0.3";
    std::fs::write(sandbox.path("Makefile"), format!("all:\n\t{launch}\n")).unwrap();
    std::fs::write(sandbox.path("drive.py"), format!("import os\nos.system('{launch}')\n"))
        .unwrap();
    for command in
        [&format!("nice env A=1 timeout 99 {launch}"), "make", "--sampler ptrace python3 drive.py"]
    {
        let (ran, profile) = sandbox.record(command);
        assert!(ran.stderr.contains(&format!(" {}/flame.svg", profile.directory)), "{ran:#?}");
        assert_eq!((profile.warnings(), &profile.summary()["finished"]), (vec![], &true.into()));
        assert_ranks(&[profile], &[2]);
    }
    let (ran, _) = sandbox.record("env mpiexec.mpich -n 1 printenv PATH");
    assert_eq!(ran.stdout, sandbox.run("mpiexec.mpich -n 1 printenv PATH").stdout);
}

#[test]
fn a_script_that_uses_the_launchers_path_gets_the_real_one_and_later_work_is_mentioned() {
    let sandbox =
        Sandbox::with(&format!("{}; echo 'M=$(which mpiexec.mpich)' >paths.sh", build("mpich")));
    write_script(
        &sandbox,
        ". ./paths.sh; echo $M; $(readlink -f $M) -n 2 ./ranks 0.3 >&2; sleep 1.5",
    );
    let (ran, profile) = sandbox.record("./job");
    assert_eq!(ran.stdout, "/usr/bin/mpiexec.mpich\n");
    assert!(ran.stderr.contains("s between or after its launches"), "{ran:#?}");
    assert_eq!(profile.summary()["ranks"], 2);
}

#[test]
fn work_before_the_first_launch_is_kept_and_a_profiler_in_the_script_is_left_alone() {
    let sandbox = Sandbox::with(&format!("{}; gcc -O2 -g src/shares.c -o shares", build("mpich")));
    write_script(
        &sandbox,
        "./shares 1.3; mpiexec.mpich -n 2 ./ranks 0.3\nhpcrun-rs -qo a mpiexec.mpich -n 2 ./ranks 0.3\nmpiexec.mpich -n 2 hpcrun-rs -qo b ./ranks 0.3",
    );
    sandbox.run("hpcrun-rs -o p ./job");
    let profiles = listed(&sandbox, "p");
    profiles[0].assert_mostly(";main;m(aj|in)or", 0.9);
    profiles[0].assert_warns("up to its first launch");
    assert_ranks(&profiles[1..], &[2]);
    assert_ranks(&["a", "b"].map(|name| sandbox.profile(name)), &[2, 2]);
}

#[test]
fn a_script_reaches_other_hosts_under_each_launcher_or_says_that_it_cannot() {
    let hosts =
        Hosts::with(&format!("{}; mpicc.openmpi -O2 -g src/ranks.c -o open", build("mpich")));
    write_script(&hosts.sandbox, &format!("{HYDRA} ./ranks 0.3; {OPEN_MPI} ./open 0.3"));
    hosts.run("hpcrun-rs -o p ./job");
    assert_ranks(&listed(&hosts.sandbox, "p"), &[4, 4]);
    assert!(hosts.sandbox.run("hpcrun-rs summary p").stderr.contains("p/hpcrun-open-"));
    let ran = hosts.run(&format!("hpcrun-rs sh -c '/usr/bin/{HYDRA} ./ranks 0.1'"));
    assert!(
        ran.stderr.contains("`hpcrun-rs mpiexec.mpich ... ./app`")
            && ran.stdout.contains("rank 3 on n2"),
        "{ran:#?}"
    );
    let hosts = hosts.and_slurm();
    write_script(
        &hosts.sandbox,
        &format!(
            "{SRUN} ./ranks 0.3; srun -n 2 --mpi=pmi2 ./ranks 0.3\n/usr/bin/mpiexec.mpich -n 2 ./ranks 0.1"
        ),
    );
    hosts.run("salloc -N2 -n4 hpcrun-rs -o batch ./job");
    assert_ranks(&listed(&hosts.sandbox, "batch"), &[4, 2]);
}
