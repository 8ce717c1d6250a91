//! A host with 64 CPUs and the oldest kernel that is supported, in an emulator.

use crate::outer_frames::CROSSED;
use crate::rig::{Profile, Ran, Sandbox, unpacked};

/// One descriptor for each CPU's ring.
const RINGS: f64 = 64.0;

/// Runs `script` in the guest, as root. Profiles that it leaves in `out` come back.
fn boot(sandbox: &Sandbox, script: &str, programs: &str) -> Ran {
    let limits = "echo 2 >/proc/sys/kernel/perf_event_paranoid; ulimit -l 65536; ulimit -n 4096";
    std::fs::write(sandbox.path("script"), format!("{limits}\n{script}")).unwrap();
    let kernel = unpacked("older-kernel");
    let boot =
        format!("CPUS=64 guest '{}' script {programs} $(command -v hpcrun-rs)", kernel.display());
    let boot = format!("{boot}; chown -R nobody out");
    let ran = sandbox.start_as_root(&boot).wait().succeeded("the guest");
    // The guest's output is a terminal, so a slow merge draws a progress bar and then erases its line.
    Ran { stdout: ran.stdout.replace("\x1b[2K", "\n"), ..ran }
}

/// A move is noticed at the next drain, and the emulator makes that slow. Twice the samples would
/// mean that two events were heard.
#[track_caller]
fn assert_sampled(profile: &Profile, ran: &Ran, part: &str) {
    let share = profile.seconds("--by function", part, "total") / ran.truth(part);
    assert!((0.6..1.15).contains(&share), "{part}: {share} of its time\n{}", profile.show("tree"));
    assert!(profile.share_of_stacks("broken") < 0.03, "{}", profile.show("tree"));
}

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn an_mpi_job_is_profiled_and_the_advice_fits_the_host() {
    let sandbox = Sandbox::alone("mpicc.mpich -O2 -g src/control.c -o control");
    let ran = boot(
        &sandbox,
        "as_user UCX_TLS=sm,self hpcrun-rs -o out/job -F 99 mpiexec.hydra -bind-to core -n 2 control
        echo kernel $(uname -r); as_user hpcrun-rs doctor",
        "./control /usr/bin/mpiexec.hydra /usr/bin/hydra_pmi_proxy",
    );
    let (summary, doctor) = ran.stdout.split_once("kernel 5.10.").expect(&ran.stdout);
    assert!(summary.contains("phase 2"), "{summary}");
    assert!(doctor.contains("the most for this host") && !doctor.contains("ulimit -l"), "{doctor}");
    let profile = sandbox.profile("out/job");
    for rank in 0..2 {
        let names = profile.names(&format!("--by function --rank {rank}"));
        let has = |part| names.iter().any(|name| name == part);
        assert!(has("wanted") && has("second_phase") && !has("after"), "{names:?}");
    }
}

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn a_bound_program_is_followed_wherever_it_moves() {
    let sandbox = Sandbox::alone("gcc -O2 -g -pthread src/moving.c -o moving");
    let ran = boot(
        &sandbox,
        "for stage in thread unseen exec; do
            as_user taskset -c 3 hpcrun-rs -qo out/$stage -F 99 moving tour 3 $stage
        done",
        "./moving",
    );
    for (stage, parts) in [
        ("thread", ["at_home", "pinned_thread"]),
        ("unseen", ["unseen_thread", "unseen_process"]),
        ("exec", ["moved", "after_exec"]),
    ] {
        let profile = sandbox.profile(&format!("out/{stage}"));
        parts.into_iter().for_each(|part| assert_sampled(&profile, &ran, part));
    }
}

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn a_bound_program_has_events_only_for_its_cpus_however_it_was_bound() {
    let sandbox = Sandbox::alone("gcc -O2 -g -pthread src/moving.c -o moving");
    let ran = boot(
        &sandbox,
        r#"count() {
            rm -f churned; touch hold
            as_user "$2 -qo out/$1 moving churn 4 $3" | sed "s/after_churn/$1/" &
            until [ -e churned ]; do sleep 1; done
            echo "truth $1_events $(ls -l $(dirname $(grep -l '__collec[t]' /proc/[0-9]*/cmdline))/fd | grep -c perf_event)"
            rm hold; wait
        }
        count launched 'taskset -c 3 hpcrun-rs'
        count itself hpcrun-rs 3"#,
        "./moving",
    );
    // Its one CPU has two clocks, and two events for page faults.
    assert_eq!(ran.truth("launched_events"), RINGS + 4.0);
    assert!(ran.truth("itself_events") < RINGS + 32.0, "{}", ran.stdout);
    for run in ["launched", "itself"] {
        let seconds =
            sandbox.profile(&format!("out/{run}")).seconds("--by function", "after_churn", "total");
        assert!(
            (0.6..1.15).contains(&(seconds / ran.truth(run))),
            "{run}: {seconds}\n{}",
            ran.stdout
        );
    }
}

#[test]
#[ignore = "long: boots a kernel in an emulator"]
fn stacks_are_read_inside_a_cpuset_and_labelled_where_no_reader_may_run() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/crossed.c -o crossed");
    boot(
        &sandbox,
        "mkdir /sets; mount -t cgroup -o cpuset,noprefix sets /sets
        enter() { mkdir /sets/$1; echo $1 >/sets/$1/cpus; echo 0 >/sets/$1/mems; echo $$ >/sets/$1/tasks; }
        enter 4-5
        as_user hpcrun-rs -qo out/inside -F 49 crossed pointer 5000 8
        as_user exec crossed pointer 5000 100 &
        sleep 1; enter 8
        as_user hpcrun-rs run -qo out/outside -F 49 --duration 8s -p $(pidof crossed)",
        "./crossed",
    );
    for (run, kind) in [("inside", "recovered"), ("outside", "uncertain")] {
        let profile = sandbox.profile(&format!("out/{run}"));
        assert!(profile.share_of_stacks(kind) > 0.8, "{run}: {:#}", profile.summary());
        assert!(profile.share(CROSSED) < 0.001, "{run}: {:#?}", profile.stacks(""));
    }
}
