//! One planted fault at a time, which the first finding has to name.
//!
//! A live run's bounds allow for a machine that stalls. The runs that are stored in `tests/frozen`
//! have the same samples every time, so their bounds allow nothing for that.

use serde_json::{Value, json};

use crate::rig::{Profile, Ran, Sandbox, field, marked_line, number};

pub const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// The first finding on the job itself. A machine that stalls adds one of its own before that.
#[track_caller]
pub fn first_finding(diagnosis: &Value) -> &Value {
    let mut findings = diagnosis["findings"].as_array().unwrap().iter();
    let Some(first) = findings.find(|own| own["kind"] != "cpu_contention") else {
        panic!("{diagnosis:#}")
    };
    first
}

#[track_caller]
pub fn assert_finds(profile: &Profile, kind: &str, cause: Option<(&str, &str, &[u32])>) -> Value {
    let (diagnosis, shown) = (profile.json("diagnose"), profile.show("diagnose"));
    assert_eq!(first_finding(&diagnosis)["kind"], kind, "{shown}");
    if let Some((file, mark, ranks)) = cause {
        let first = &diagnosis["causes"][0];
        assert_eq!(
            json!([first["line"], first["ranks"]]),
            json!([marked_line(file, mark), ranks]),
            "{shown}"
        );
        assert!(first["file"].as_str().unwrap().ends_with(file), "{first}");
    }
    diagnosis
}

/// A machine that stalls makes even a balanced job wait. The findings may add up to no more than
/// that waiting, which the job has timed as `waited`.
#[track_caller]
fn assert_nothing_is_invented(profile: &Profile, options: &str, waited: f64) {
    let diagnosis = profile.json(&format!("diagnose {options}"));
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let findings = findings.filter(|finding| finding["kind"] != "cpu_contention");
    let told: f64 = findings.map(|finding| finding["seconds"].as_f64().unwrap()).sum();
    assert!(diagnosis["judged"] == true && told <= 1.25 * waited, "{waited}: {diagnosis:#}");
}

pub fn of_both_ranks(ran: &Ran, truth: &str) -> f64 {
    ran.truth(&format!("{truth}0")) + ran.truth(&format!("{truth}1"))
}

/// The seconds for which the average rank worked.
fn mean_work(diagnosis: &Value) -> f64 {
    number(diagnosis, "/efficiency/parallel") * number(diagnosis, "/elapsed_seconds")
}

fn late(mpi: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::alone(&format!("mpicc.{mpi} -O2 -g src/late.c -o late"));
    (sandbox, format!("mpiexec.{mpi} -bind-to core -n 2 ./late"))
}

fn check_late_ranks(mpi: &str) {
    let (sandbox, run) = late(mpi);
    for (fault, kind, mark, ranks) in [
        ("sender", "late_sender", "extra", &[1][..]),
        ("collective", "imbalance", "extra", &[1]),
        ("rotating", "moving_imbalance", "extra", &[0, 1]),
        ("output", "io", "output", &[0]),
        ("dump", "io", "dump", &[0]),
    ] {
        let (ran, profile) = sandbox.record(&format!("{run} {fault}"));
        let diagnosis = assert_finds(&profile, kind, Some(("late.c", mark, ranks)));
        let charged = number(first_finding(&diagnosis), "/seconds");
        // Waiting for a stalled CPU may go to this finding or to another.
        let [least, most] = ["undisturbed", "waited"].map(|truth| of_both_ranks(&ran, truth));
        assert!(
            (0.75 * least..1.25 * most).contains(&charged),
            "{mpi} {fault}: {charged} of {least} to {most}"
        );
        assert!(ran.stderr.contains(diagnosis["findings"][0]["text"].as_str().unwrap()));
    }
}

#[test]
fn a_late_rank_is_charged_with_the_line_that_made_it_late_under_open_mpi() {
    check_late_ranks("openmpi");
}

#[test]
#[ignore = "long: 5 runs that need the machine alone"]
fn a_late_rank_is_charged_with_the_line_that_made_it_late_under_mpich() {
    check_late_ranks("mpich");
}

#[test]
#[ignore = "long: 6 runs that need the machine alone"]
fn an_exchange_is_communication_and_a_balanced_job_is_left_alone() {
    for mpi in MPIS {
        let (sandbox, run) = late(mpi);
        for sizes in ["exchange", "messages"] {
            assert_finds(&sandbox.record(&format!("{run} {sizes}")).1, "communication", None);
        }
        let (ran, profile) = sandbox.record(&format!("{run} balanced"));
        assert_nothing_is_invented(&profile, "", of_both_ranks(&ran, "waited"));
    }
}

#[test]
#[ignore = "long: 4 runs that need the machine alone"]
fn the_kernel_time_of_brief_exchanges_is_not_taken_for_the_work_between_them() {
    for mpi in MPIS {
        let (sandbox, run) = late(mpi);
        for between in ["messages", "copies"] {
            let (ran, profile) = sandbox.record(&format!("{run} {between}"));
            let diagnosis = profile.json("diagnose");
            let work = mean_work(&diagnosis);
            let mean = |truth| of_both_ranks(&ran, truth) / 2.0;
            // Five standard errors of 500 samples. Filling the buffers is work too, and takes
            // several times as long on pages that a virtual machine's host has yet to supply.
            let most = 1.22 * mean("worked") + mean("filled");
            assert!(work < most, "{mpi} {between}: {work} s of work, over {most}: {diagnosis:#}");
        }
    }
}

#[test]
fn a_coordinator_can_be_left_out_and_ranks_behind_a_hidden_launcher_get_no_verdict() {
    let (sandbox, run) = late("mpich");
    let (ran, profile) = sandbox.record(&format!("{run} coordinator"));
    let balance = |options| profile.json(options)["efficiency"]["load_balance"].as_f64().unwrap();
    assert!(balance("diagnose") < 0.55 && balance("diagnose --coordinators 0") == 1.0);
    assert_nothing_is_invented(&profile, "--coordinators 0", ran.truth("waited1"));
    sandbox.fails("hpcrun-rs diagnose --coordinators 0-1", 1, "no rank to judge");
    sandbox.fails("hpcrun-rs diagnose --coordinators 2", 1, "no rank 2");
    let hidden =
        sandbox.record(&format!("mpiexec.openmpi -n 1 env {run} collective")).1.json("diagnose");
    assert!(hidden["judged"] == false && hidden["warnings"].to_string().contains("not told apart"));
}

/// The runs take turns at the two values of `OMP_WAIT_POLICY` in `policies`.
fn check_openmp_faults(compiler: &str, policies: [&str; 2]) {
    let sandbox = Sandbox::alone(&format!("{compiler} -O2 -g -fopenmp src/team.c -o team"));
    let faults = [("unequal", "openmp_imbalance"), ("serial", "serial"), ("critical", "lock")];
    let record = |policy, places, fault| {
        let settings = format!("OMP_WAIT_POLICY={policy} OMP_PROC_BIND=true OMP_PLACES='{places}'");
        sandbox.record(&format!("env {settings} ./team {fault}"))
    };
    for ((fault, kind), policy) in faults.into_iter().zip(policies.into_iter().cycle()) {
        assert_finds(&record(policy, "threads", fault).1, kind, Some(("team.c", "extra", &[0])));
    }
    let crowded = assert_finds(&record(policies[1], "{0},{0}", "crowded").1, "binding", None);
    assert!(crowded["findings"][0]["text"].as_str().unwrap().contains("bound to CPU 0"));
    let (ran, profile) = record(policies[0], "threads", "balanced");
    assert_nothing_is_invented(&profile, "", ran.truth("overran"));
}

#[test]
fn openmp_faults_are_named_under_gccs_runtime() {
    check_openmp_faults("gcc", ["active", "passive"]);
}

#[test]
#[ignore = "long: 5 runs that need the machine alone"]
fn openmp_faults_are_named_under_llvms_runtime() {
    check_openmp_faults("clang", ["passive", "active"]);
}

#[test]
#[ignore = "long: 2 runs that need the machine alone"]
fn load_balance_and_the_spread_agree_with_the_programs_own_clocks() {
    for mpi in MPIS {
        let sandbox =
            Sandbox::alone(&format!("mpicc.{mpi} -O2 -g -fopenmp src/hybrid.c -o hybrid"));
        let (ran, profile) =
            sandbox.record(&format!("mpiexec.{mpi} -n 2 env OMP_NUM_THREADS=1 ./hybrid 30"));
        let [light, heavy] = [0, 1].map(|rank| ran.truth(&format!("main_thread.{rank}")));
        let measured = profile.json("diagnose")["efficiency"]["load_balance"].as_f64().unwrap();
        assert!(
            (measured - (light + heavy) / 2.0 / heavy).abs() < 0.04,
            "{measured}: {light}, {heavy}"
        );

        let (rows, line) =
            (profile.json("balance")["rows"].take(), marked_line("hybrid.c", "heavy_part"));
        let row = rows
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == format!("hybrid.c:{line}"))
            .unwrap();
        assert_eq!(json!([row["min_at"], row["max_at"]]), json!(["0", "1"]));
        for (key, rank) in [("min", 0), ("max", 1)] {
            let truth = ran.truth(&format!("heavy_part.{rank}"));
            assert!((row[key].as_f64().unwrap() / truth - 1.0).abs() < 0.1, "{row}: {truth}");
        }
        assert_eq!(profile.json("diagnose")["workers"], 2, "MPI's own threads are no workers");
    }
}

#[test]
fn a_serial_program_gets_an_answer_and_a_short_one_no_verdict() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/shares.c -o shares");
    let serial = sandbox.record("./shares 0.5").1.json("diagnose");
    assert_eq!(json!([serial["efficiency"]["load_balance"], serial["causes"]]), json!([1.0, []]));
    let mut findings = serial["findings"].as_array().unwrap().iter();
    assert!(findings.all(|finding| finding["kind"] == "cpu_contention"), "{serial:#}");
    let (_, short) = sandbox.record("-F 49 ./shares 0.02");
    let diagnosis = short.json("diagnose");
    assert!(
        field(&diagnosis, "/efficiency/parallel").is_null() && diagnosis["findings"] == json!([])
    );
    assert!(short.show("diagnose").contains("too short to judge"));
}

#[test]
fn a_stored_late_rank_is_charged_with_the_time_that_the_others_waited() {
    let sandbox = Sandbox::new();
    for (fault, kind, function, ranks) in [
        ("sender", "late_sender", "extra", &[1][..]),
        ("collective", "imbalance", "extra", &[1]),
        ("rotating", "moving_imbalance", "extra", &[0, 1]),
        ("output", "io", "print_all", &[0]),
        ("dump", "io", "dump", &[0]),
    ] {
        let (ran, profile) = sandbox.replay(&format!("late-{fault}"));
        let diagnosis = assert_finds(&profile, kind, None);
        let cause = &diagnosis["causes"][0];
        assert_eq!(json!([cause["function"], cause["ranks"]]), json!([function, ranks]), "{fault}");
        let charged = number(first_finding(&diagnosis), "/seconds");
        let waited = of_both_ranks(&ran, "waited");
        assert!((charged / waited - 1.0).abs() < 0.1, "{fault}: {charged} of {waited}");
    }
}

#[test]
fn a_stored_balanced_job_has_no_finding() {
    let sandbox = Sandbox::new();
    for (name, options) in
        [("late-balanced", ""), ("team-balanced", ""), ("late-coordinator", "--coordinators 0")]
    {
        let diagnosis = sandbox.replay(name).1.json(&format!("diagnose {options}"));
        // One of them was recorded on a host that was busy.
        let mut findings = diagnosis["findings"].as_array().unwrap().iter();
        let is_clean = findings.all(|finding| finding["kind"] == "cpu_contention");
        assert!(diagnosis["judged"] == true && is_clean, "{name}: {diagnosis:#}");
    }
}

#[test]
fn stored_brief_exchanges_are_no_work_and_are_communication_where_they_are_seen_to_copy() {
    let sandbox = Sandbox::new();
    // Format 1 lacks the times that would rule out a moving imbalance. In the second run, no stack
    // shows that MPI copies.
    for (name, kind) in [("late-messages", "communication"), ("late-copies", "undecided")] {
        let (ran, profile) = sandbox.replay(name);
        let work = mean_work(&assert_finds(&profile, kind, None));
        let worked = (of_both_ranks(&ran, "worked") + of_both_ranks(&ran, "filled")) / 2.0;
        assert!((work / worked - 1.0).abs() < 0.2, "{name}: {work} s of work, not {worked}");
    }
}
