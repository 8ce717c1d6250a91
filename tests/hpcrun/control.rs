//! Measuring only part of a run.

use crate::rig::{Profile, Sandbox};

/// A function that was never sampled has no row, and so 0 seconds.
fn seconds_in(profile: &Profile, options: &str, function: &str) -> f64 {
    profile.seconds_if_listed(&format!("--by function {options}"), function, "total").unwrap_or(0.0)
}

#[test]
fn pcontrol_pauses_time_and_counters_and_starts_phases() {
    for (mpi, options, argument) in [("openmpi", "", ""), ("mpich", "--start-paused", "paused")] {
        let sandbox = Sandbox::alone(&format!("mpicc.{mpi} -O2 -g src/control.c -o control"));
        let (ran, profile) = sandbox
            .record(&format!("{options} -e page-faults mpiexec.{mpi} -n 2 ./control {argument}"));
        let truth = |name| ran.truth(&format!("{name}0")) + ran.truth(&format!("{name}1"));
        let parts = |options| {
            ["before", "wanted", "second_phase", "after"]
                .map(|part| (seconds_in(&profile, options, part) / 0.6).round())
        };
        assert_eq!(
            [parts(""), parts("--phase 1"), parts("--phase 2")],
            [[0., 1., 1., 0.], [0., 1., 0., 0.], [0., 0., 1., 0.]]
        );
        assert_eq!(seconds_in(&profile, "", "before") + seconds_in(&profile, "", "after"), 0.0);
        assert!(
            ran.stderr.contains("phase 2")
                && (profile.number("/paused_cpu_seconds") - truth("paused")).abs() < 0.3,
            "{ran:#?}"
        );
        let faults = seconds_in(&profile, "--metric page-faults --phase 2", "second_phase");
        assert!((faults / 6000.0 - 1.0).abs() < 0.2, "{faults}");
        if !options.is_empty() {
            assert!((profile.number("/counters/page-faults") / 12_000.0 - 1.0).abs() < 0.01);
            let cpu = profile.number("/cpu_seconds");
            assert!((cpu / truth("measured") - 1.0).abs() < 0.15, "{cpu}: {ran:#?}");
        }
        sandbox.fails("hpcrun-rs report --phase 3", 1, "Choose from 1-2");
    }
}

#[test]
#[ignore = "long: 2 runs that need the machine alone"]
fn pcontrol_is_seen_from_fortran() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = Sandbox::alone(&format!("mpif90.{mpi} -O0 -g src/control.f90 -o control"));
        let (_, profile) = sandbox.record(&format!("mpiexec.{mpi} -n 2 ./control"));
        let wanted = profile.seconds("--by function", "control::wanted", "total");
        assert!(wanted > 0.02 && profile.share("unwanted") == 0.0, "{}", profile.show("tree"));
    }
}

#[test]
fn a_library_that_calls_pcontrol_is_obeyed_and_one_that_only_imports_it_costs_one_breakpoint() {
    let sandbox = Sandbox::alone(
        "mpicc.openmpi -O2 -g -shared -fPIC src/control.c -o libcontrol.so
        gcc ./libcontrol.so -o control
        mpicc.openmpi -O2 -pthread src/breakpoints.c -Wl,--no-as-needed ./libcontrol.so -o breakpoints",
    );
    let (_, profile) = sandbox.record("mpiexec.openmpi -n 1 ./control");
    let parts = ["before", "wanted", "second_phase", "after"];
    assert_eq!(parts.map(|part| (seconds_in(&profile, "", part) / 0.3).round()), [0., 1., 1., 0.]);
    let alone = sandbox.run("mpiexec.openmpi -n 1 ./breakpoints");
    let (profiled, _) = sandbox.record("mpiexec.openmpi -n 1 ./breakpoints");
    let taken = ["main", "old", "new"].map(|thread| alone.truth(thread) - profiled.truth(thread));
    assert_eq!(taken, [1., 0., 0.]);
}

#[test]
fn a_window_is_measured_and_the_program_runs_on() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let (ran, profile) = sandbox.record("--delay 300ms --duration 0.4s ./shares 1");
    let wall = |options: &str| {
        profile.json(&format!("report --metric wall {options}"))["total"].as_f64().unwrap()
    };
    assert!((wall("") - 0.4).abs() < 0.03 && wall("--time ..0.28") == 0.0, "{}", ran.stderr);
    let all = profile.number("/cpu_seconds") + profile.number("/paused_cpu_seconds");
    assert!(
        all >= 0.95 * (ran.truth("major") + ran.truth("minor")) && ran.stderr.contains("Left out")
    );
    sandbox.record("--delay 1h ./shares 0.05").1.assert_warns("before --delay had passed");
}

#[test]
fn a_pause_that_nothing_can_end_is_explained() {
    let sandbox = Sandbox::with(
        "gcc -O2 -g src/shares.c -o shares; gcc -O2 src/debugged.c -o debugged; mpicc.mpich -O2 -g src/control.c -o control",
    );
    sandbox
        .record("--start-paused ./shares 0.05")
        .1
        .assert_warns("no call of MPI_Pcontrol(1) was seen");
    sandbox.fails(
        "./debugged hpcrun-rs --start-paused touch ran",
        125,
        "MPI_Pcontrol cannot be watched",
    );
    assert!(!sandbox.path("ran").exists());
    let (_, profile) =
        sandbox.record("--start-paused mpiexec.mpich -n 1 ./debugged ./control paused");
    profile.assert_warns("MPI_Pcontrol cannot be watched");
    assert!(seconds_in(&profile, "", "before") > 0.1);
}
