//! Jobs that span hosts.

use serde_json::json;

use crate::rig::{Hosts, Profile, marked_line};

pub const OPEN_MPI: &str = "mpiexec.openmpi -H n1:2,n2:2 -n 4";
pub const HYDRA: &str = "mpiexec.mpich -hosts n1:2,n2:2 -n 4";
pub const SRUN: &str = "srun -K -N2 -n4 --mpi=pmi2";

pub fn build(mpi: &str) -> String {
    format!("mpicc.{mpi} -O2 -g src/ranks.c -o ranks; mkdir 'in here'; cp ranks 'in here/my app'")
}

/// The ranks work for 0.3 s each.
#[track_caller]
pub fn assert_hot_lines(profile: &Profile, ranks: std::ops::Range<u32>) {
    for rank in ranks {
        let [own, other] = [rank, rank + 1].map(|rank| {
            let line = marked_line("ranks.c", if rank % 2 == 0 { "even" } else { "odd" });
            format!("ranks.c:{line}")
        });
        let options = format!("--rank {rank} --thread 0");
        assert!(
            (profile.seconds(&options, &own, "self") - 0.3).abs() < 0.06
                && !profile.names(&options).contains(&other),
            "rank {rank}: {}",
            profile.show(&format!("report --rank {rank}"))
        );
    }
}

#[track_caller]
fn assert_four_ranks_on_two_hosts(profile: &Profile) {
    let summary = profile.summary();
    let facts =
        ["hosts", "ranks", "missing_ranks", "finished", "warnings"].map(|key| &summary[key]);
    assert_eq!(json!(facts), json!([["n1", "n2"], 4, [], true, []]), "{summary:#}");
    assert!(summary["clock_error_seconds"].as_f64().is_some_and(|error| error > 0.0));
    assert_hot_lines(profile, 0..4);
    for (host, ranks) in [("n1", ["0", "1"]), ("n2", ["2", "3"])] {
        let mut found = profile.names(&format!("--by rank --host {host}"));
        found.sort();
        assert_eq!(found, ranks);
    }
    assert!(
        profile.number("/cpu_seconds_in/kernel") > 0.0 && profile.share("entry_SYSCALL") == 0.0,
        "the ranks had privilege"
    );
}

fn check_both_forms(hosts: &Hosts, launcher: &str, other_lines: &[&str]) {
    let plain = format!("{launcher} ./ranks 0.3");
    for (number, line) in [plain.as_str()].iter().chain(other_lines).enumerate() {
        let ran = hosts.run(&format!("hpcrun-rs -o 'out {number}' {line}"));
        assert!(ran.stdout.contains("rank 3 on n2"), "{line}: {ran:#?}");
        assert_four_ranks_on_two_hosts(&hosts.sandbox.profile(&format!("out {number}")));
    }
    // Two at once, with no -o.
    let per_rank = format!("{launcher} $(command -v hpcrun-rs) ./ranks 0.3");
    let ran = hosts.run(&format!("{per_rank} & {per_rank}; wait $!"));
    assert_eq!(ran.stderr.matches("Flame graph").count(), 2, "{ran:#?}");
    let directories = hosts.sandbox.default_profiles();
    assert_eq!(directories.len(), 2, "{directories:?}");
    directories
        .iter()
        .for_each(|name| assert_four_ranks_on_two_hosts(&hosts.sandbox.profile(name)));
    let doctor = hosts.run(&format!("{launcher} $(command -v hpcrun-rs) doctor")).stdout;
    assert_eq!(
        ["Host n1", "Host n2", "FAIL"].map(|text| doctor.matches(text).count()),
        [1, 1, 0],
        "{doctor}"
    );
    hosts.sandbox.wait_until_profiler_exits();
}

#[test]
fn open_mpi_across_hosts() {
    let hosts = Hosts::with(&format!(
        "{}; printf -- '-H n1:2 -n 2 ./ranks 0.3\\n-H n2:2 -n 2 ./ranks 0.3\\n' >parts",
        build("openmpi")
    ));
    let mpmd =
        "mpiexec.openmpi -H n1:2 -n 2 ranks 0.3 : -H n2:2 -n 2 -wdir 'in here' './my app' 0.3";
    check_both_forms(&hosts, OPEN_MPI, &[mpmd, "mpiexec.openmpi -H n1:2,n2:2 --app parts"]);
}

#[test]
#[ignore = "long: 6 jobs on two hosts"]
fn hydra_across_hosts() {
    let hosts = Hosts::with(&format!(
        "{}; printf -- '# parts\\n-n 1 ./ranks 0.3\\n\\n-n 3 ./ranks 0.3\\n' >parts",
        build("mpich")
    ));
    let mpmd = "mpiexec.mpich -hosts n1:2,n2:2 -genv NAME ranks -n 1 ./ranks 0.3 : -n=3 'in here/my app' 0.3";
    let moved =
        "mpiexec.mpich -hosts n1:2,n2:2 -pmi-port -wdir \"$PWD/in here\" -n 4 './my app' 0.3";
    check_both_forms(
        &hosts,
        HYDRA,
        &[mpmd, moved, "mpiexec.mpich -hosts n1:2,n2:2 -configfile parts"],
    );
}

#[test]
#[ignore = "long: it starts a Slurm, as a quick test of scripts does too"]
fn srun_across_hosts() {
    let parts = r#"printf "0 ./ranks 0.3\n1-3 'in here/my app' 0.3\n" >parts"#;
    let hosts = Hosts::with(&format!("{}; {parts}", build("mpich"))).and_slurm();
    let named =
        "srun -lN2 --ntasks 4 --job-name ranks --mpi pmi2 --chdir 'in here' -- './my app' 0.3";
    check_both_forms(&hosts, SRUN, &[named, &format!("{SRUN} --multi-prog parts")]);

    // A batch script is no rank, and each of its steps is a profile.
    let script = format!(
        "#!/bin/sh\nhpcrun-rs -o first {SRUN} ./ranks 0.3\n{SRUN} hpcrun-rs -o second ./ranks 0.3\nhpcrun-rs -o third mpiexec.mpich -n 4 ./ranks 0.3\ntouch done\n"
    );
    std::fs::write(hosts.sandbox.path("job"), script).unwrap();
    hosts.run("sbatch -N2 -n4 job");
    crate::rig::wait_until("the batch job ends", || hosts.sandbox.path("done").exists());
    ["first", "second", "third"]
        .into_iter()
        .for_each(|name| assert_four_ranks_on_two_hosts(&hosts.sandbox.profile(name)));

    assert_eq!(hosts.run("hpcrun-rs -q srun printenv SLURM_JOB_NAME").stdout, "printenv\n");
    let unknown = hosts.start("hpcrun-rs srun --novel 1 touch started").wait();
    assert!(
        unknown.status.code() == Some(125) && unknown.stderr.contains("srun ... hpcrun-rs ./app"),
        "{unknown:#?}"
    );
}

#[test]
#[ignore = "long: 4 jobs under Slurm"]
fn ranks_are_known_in_an_interactive_shell_and_where_slurms_daemon_is_hidden() {
    let hosts =
        Hosts::with(&format!("{}; gcc -O2 -g src/shares.c -o shares", build("mpich"))).and_slurm();
    let typed = format!(
        "hpcrun-rs -o typed ./shares 0.2 2>said\n{SRUN} --overlap timeout 99 hpcrun-rs -o nested ./ranks 0.3 </dev/null\nexit\n"
    );
    std::fs::write(hosts.sandbox.path("typed.txt"), typed).unwrap();
    // The terminal's input stays open until the command has ended.
    let on_terminal = |command: &str| {
        let input = "{ cat typed.txt; until rm ended 2>/dev/null; do sleep 0.1; done; }";
        hosts.run(&format!("{input} | {{ script -qec '{command}' /dev/null; touch ended; }}"))
    };
    on_terminal("srun -N2 -n4 --pty bash");
    let summary = hosts.sandbox.profile("typed").summary();
    assert_eq!(
        json!([summary["ranks"], summary["missing_ranks"], summary["finished"]]),
        json!([1, [], true])
    );
    assert!(hosts.sandbox.run("cat said").stdout.contains("shares.c:"));
    assert_four_ranks_on_two_hosts(&hosts.sandbox.profile("nested"));

    on_terminal(&format!("{SRUN} --pty hpcrun-rs -o direct ./ranks 0.3"));
    assert_four_ranks_on_two_hosts(&hosts.sandbox.profile("direct"));

    // In a process namespace of its own, as under `hidepid`, a rank cannot see who started it.
    hosts.run(&format!("{SRUN} unshare -Ucmpf --keep-caps --mount-proc hpcrun-rs ./shares 0.2"));
    let names = hosts.sandbox.default_profiles();
    assert_eq!(names.len(), 1, "{names:?}");
    let summary = hosts.sandbox.profile(&names[0]).summary();
    assert_eq!(json!([summary["ranks"], summary["hosts"]]), json!([4, ["n1", "n2"]]));
}

#[test]
fn a_host_that_refuses_perf_event_uses_ptrace_or_runs_its_ranks_unprofiled() {
    let hosts = Hosts::with(&format!(
        "{}; gcc src/refuse.c -o refuse; echo $PWD/refuse >n2.prefix",
        build("mpich")
    ));
    for command in [
        format!("hpcrun-rs -o p --sampler perf {HYDRA}"),
        format!("rm -r p; {HYDRA} $(command -v hpcrun-rs) --sampler perf -o p"),
    ] {
        let ran = hosts.run(&format!("{command} ./ranks 0.3"));
        assert!(
            ran.stdout.contains("rank 3 on n2") && ran.stderr.contains("Flame graph"),
            "{ran:#?}"
        );
        let profile = hosts.sandbox.profile("p");
        profile.assert_warns("ranks 2-3 on n2 ran unprofiled: perf_event_open was refused");
        assert_eq!(profile.summary()["missing_ranks"], json!([2, 3]));
        assert_hot_lines(&profile, 0..2);
    }
    let ran = hosts.run(&format!("hpcrun-rs -o mixed {HYDRA} ./ranks 0.3"));
    assert!(ran.stderr.contains("ptrace on 1 of 2 hosts"), "{ran:#?}");
    let mixed = hosts.sandbox.profile("mixed");
    assert_hot_lines(&mixed, 0..4);
    for rank in [0, 2] {
        let wall = mixed.seconds(
            &format!("--rank {rank} --thread 0 --metric wall --by function"),
            "main",
            "total",
        );
        assert!((0.27..mixed.number("/wall_seconds")).contains(&wall), "rank {rank}: {wall}");
    }
    hosts.sandbox.run("echo $PWD/refuse --ptrace >n2.prefix");
    let doctor = hosts.start(&format!("{HYDRA} $(command -v hpcrun-rs) doctor")).wait();
    assert!(
        !doctor.status.success() && doctor.stderr.contains("cannot be profiled on n2"),
        "{doctor:#?}"
    );
}

#[test]
fn a_wrapper_that_other_hosts_lack_is_an_error() {
    let hosts = Hosts::with("true");
    for launcher in [OPEN_MPI, HYDRA] {
        let ran = hosts
            .start(&format!(
                "cp $(command -v hpcrun-rs) $TMPDIR; $TMPDIR/hpcrun-rs {launcher} true"
            ))
            .wait();
        assert!(!ran.status.success() && ran.stderr.contains("Every host needs"), "{ran:#?}");
    }
}

#[test]
fn journals_from_hosts_that_share_no_disk_merge_by_hand() {
    let hosts = Hosts::with(&build("mpich"));
    let on_both =
        |script| hosts.run(&format!("for host in n1 n2; do hosts rsh $host \"{script}\"; done"));
    on_both("cp $PWD/ranks $TMPDIR");
    let ran = hosts.run(&format!("hpcrun-rs -o $TMPDIR/p {HYDRA} $TMPDIR/ranks 0.3"));
    assert!(ran.stderr.contains("copy their journals"), "{ran:#?}");
    hosts.run("mkdir all half; hosts rsh n2 \"cp -r $TMPDIR/p/. $PWD/half\"; rm ranks");
    on_both("cp -r $TMPDIR/p/. $PWD/all");
    assert_eq!(hosts.sandbox.profile("half").summary()["missing_ranks"], json!([0, 1]));
    hosts.sandbox.run("hpcrun-rs merge all");
    assert_four_ranks_on_two_hosts(&hosts.sandbox.profile("all"));
    hosts.sandbox.fails(
        "hpcrun-rs -qo other true; cp other/*.journal all; hpcrun-rs report all",
        1,
        "belongs to another run",
    );
}

#[test]
fn an_event_that_one_host_lacks_is_counted_on_the_other() {
    let hosts = Hosts::with(&build("mpich"));
    let hide = "hosts on n2 mount -t tmpfs none /sys/bus/event_source/devices";
    hosts.sandbox.start_as_root(hide).wait().succeeded(hide);
    let ran = hosts.run(&format!("hpcrun-rs -o p -e software/config=2/ {HYDRA} ./ranks 0.05"));
    assert!(ran.stderr.contains("not counted on 4 of 8 threads"), "{ran:#?}");
    let profile = hosts.sandbox.profile("p");
    profile.assert_warns("software/config=2/ was not counted on n2: ");
    let rows = profile.rows("--by host");
    assert_eq!(rows.len(), 2, "{rows:#?}");
    for row in rows {
        let count = row["metrics"]["software/config=2/"]["self"].as_u64();
        assert_eq!(count.map(|count| count > 100), (row["name"] == "n1").then_some(true), "{row}");
    }
    assert!(profile.show("report --by rank").contains("not counted"));
    hosts.sandbox.fails(
        "hpcrun-rs report p --host n2 --metric software/config=2/",
        1,
        "not counted",
    );
}
