//! Time off the CPU, categories, and OpenMP workers under their callers.

use crate::rig::{Profile, Ran, Sandbox, assert_share, number};

fn share_under(profile: &Profile, options: &str, frame: &str) -> f64 {
    let stacks = profile.stacks(options);
    let under = stacks.iter().filter(|(stack, _)| stack.contains(frame));
    under.map(|stack| stack.1).sum::<f64>() / stacks.iter().map(|stack| stack.1).sum::<f64>()
}

#[test]
fn blocked_time_is_under_its_caller_and_is_no_cpu_time() {
    for optimisation in ["-O2", "-O0"] {
        let sandbox = Sandbox::with(&format!("gcc {optimisation} -g src/sleepy.c -o sleepy"));
        let (ran, profile) = sandbox.record("./sleepy");
        let truth =
            ran.truth("wait_for_input") / (ran.truth("wait_for_input") + ran.truth("compute"));
        let blocked =
            share_under(&profile, "--metric wall", "__libc_start_main;main;wait_for_input;usleep;");
        assert!((blocked - truth).abs() < 0.05, "{truth}: {:#?}", profile.stacks("--metric wall"));
        assert!(share_under(&profile, "", "wait_for_input") < 0.02);
        let slept = profile.seconds("--metric wall --by category", "blocked", "self");
        assert!((1.4..=1.01 * ran.truth("wait_for_input") + 0.05).contains(&slept), "{slept}");
        assert!(profile.show("report --metric wall").contains("Wall s"));
        assert!(profile.show("flame --metric wall -o -").contains("Wall time of"));
    }
}

#[test]
fn waiting_for_a_cpu_is_not_blocked() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let (_, profile) = sandbox.record("taskset -c 0 sh -c './shares 0.5 & ./shares 0.5; wait'");
    let seconds = |category| profile.seconds("--metric wall --by category", category, "self");
    let blocked = profile.seconds_if_listed("--metric wall --by category", "blocked", "self");
    assert!(
        seconds("runnable") > 0.8 * seconds("work") && blocked.is_none_or(|seconds| seconds < 0.1),
        "{}",
        profile.show("summary")
    );
    assert!(share_under(&profile, "--metric wall", "leaf;inlined;[runnable]") > 0.4);
}

#[test]
fn sleeps_of_microseconds_keep_their_callers() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/naps.c -o naps");
    let (ran, profile) = sandbox.record("./naps");
    let truth = ran.truth("long_naps") / (ran.truth("long_naps") + ran.truth("short_naps"));
    let [long, short] = ["main;long_naps;", "main;short_naps;"]
        .map(|frame| share_under(&profile, "--metric wall", frame));
    assert!(long + short > 0.9, "{:#?}", profile.stacks("--metric wall"));
    assert_share("long naps", long / (long + short), truth, 200.0);

    let (_, profile) = sandbox.record("--sampler ptrace ./naps");
    let placed = share_under(&profile, "--metric wall", "_naps;usleep;");
    assert!(placed > 0.8, "{:#?}", profile.stacks("--metric wall"));
}

/// Rank 0 of `late sender` waits in `MPI_Recv` alone, for at least its truth `least`.
#[track_caller]
fn assert_waits_for_messages(ran: &Ran, profile: &Profile, least: &str) {
    let rows = profile.rows("--by category --metric wall --rank 0");
    let mpi = &rows.iter().find(|row| row["name"] == "mpi").unwrap()["parts"];
    let waited = 0.85 * ran.truth(least)..1.15 * ran.truth("waited0");
    assert!(waited.contains(&number(mpi, "/point-to-point")), "{waited:?}: {mpi}");
    assert!(mpi.get("collective").is_none() && number(mpi, "/start-up") > 0.0, "{mpi}");
}

#[test]
fn stored_mpi_time_is_split_by_kind_with_no_allowance_for_stalls() {
    let sandbox = Sandbox::new();
    let (ran, profile) = sandbox.replay("late-sender");
    assert_waits_for_messages(&ran, &profile, "waited0");
    let rows = sandbox.replay("late-collective").1.rows("--by category --metric wall --rank 0");
    assert!(
        number(rows.iter().find(|row| row["name"] == "mpi").unwrap(), "/parts/collective") > 0.7
    );
}

#[test]
fn mpi_time_is_split_by_kind_and_a_stretch_can_be_selected() {
    let sandbox = Sandbox::alone("mpicc.mpich -O2 -g src/late.c -o late");
    let (ran, profile) = sandbox.record("mpiexec.mpich -n 2 ./late sender");
    // Time that a hypervisor takes from the waiting rank has no stack.
    assert_waits_for_messages(&ran, &profile, "undisturbed0");

    let total = |options: &str| {
        profile.json(&format!("report --metric wall {options}"))["total"].as_f64().unwrap()
    };
    assert!((total("--time 0.5s..800ms") - 2.0 * 0.3).abs() < 0.02);
    assert!(((total("--time ..0.5") + total("--time 0.5..")) / total("") - 1.0).abs() < 0.03);
    sandbox.fails("hpcrun-rs report --time 1h..", 1, "nothing was recorded in that time");
    sandbox.fails("hpcrun-rs report --time 5s", 2, "2s..10s");
}

#[track_caller]
fn assert_callers(profile: &Profile, threads: &str, truth: f64) {
    let options = format!("--metric wall --thread {threads} --focus 'smooth|common'");
    let [major, minor] =
        ["predictor;", "corrector;"].map(|caller| share_under(profile, &options, caller));
    let rooted = share_under(profile, &options, "_start;__libc_start_main;main;");
    assert!(
        rooted > 0.97 && (major - truth).abs() < 0.05 && major + minor > 0.97,
        "{truth}: {:#?}",
        profile.stacks(&options)
    );
}

#[test]
fn a_fortran_worker_is_split_between_the_callers_of_its_region() {
    let sandbox = Sandbox::alone("gfortran -O2 -g -fopenmp src/regions.f90 -o regions");
    let (_, profile) = sandbox.record("./regions");
    assert_callers(&profile, "1", 0.75);
    assert!(share_under(&profile, "--metric wall --thread 1", "[OpenMP idle]") > 0.1);
    assert_eq!(profile.json("diagnose")["serial"][0]["function"], "heat::serial_output");
}

#[test]
#[ignore = "long: four runs that need the machine alone"]
fn workers_are_placed_in_nested_regions_and_tasks_under_both_runtimes_and_policies() {
    for (compiler, policies) in
        [("gcc", ["active", "passive", "passive"]), ("clang", ["passive", "active", "passive"])]
    {
        let sandbox = Sandbox::alone(&format!("{compiler} -O2 -g -fopenmp src/team.c -o team"));
        for (mode, policy) in ["callers", "tasks", "nested"].into_iter().zip(policies) {
            let (_, profile) =
                sandbox.record(&format!("env OMP_WAIT_POLICY={policy} ./team {mode}"));
            assert_callers(&profile, if mode == "nested" { "2-" } else { "1" }, 0.75);
        }
    }
}
