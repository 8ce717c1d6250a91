//! One planted fault at a time, which the first finding has to name.

use serde_json::{Value, json};

use crate::rig::{Profile, Ran, Sandbox, marked_line};

const MPIS: [&str; 2] = ["openmpi", "mpich"];
const POLICIES: [&str; 2] = ["active", "passive"];

#[track_caller]
fn assert_finds(profile: &Profile, kind: &str, cause: Option<(&str, &str, &[u32])>) -> Value {
    let (diagnosis, shown) = (profile.json("diagnose"), profile.show("diagnose"));
    assert_eq!(diagnosis["findings"][0]["kind"], kind, "{shown}");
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

/// A machine that stalls makes even a balanced job wait, and `waited` is that, by the job's own
/// clock. On a quiet one it is far below any finding.
#[track_caller]
fn assert_nothing_is_invented(profile: &Profile, options: &str, waited: f64) {
    let diagnosis = profile.json(&format!("diagnose {options}"));
    let findings = diagnosis["findings"].as_array().unwrap().iter();
    let told: f64 = findings.map(|finding| finding["seconds"].as_f64().unwrap()).sum();
    assert!(diagnosis["judged"] == true && told <= 1.25 * waited, "{waited}: {diagnosis:#}");
}

fn of_both_ranks(ran: &Ran, truth: &str) -> f64 {
    ran.truth(&format!("{truth}0")) + ran.truth(&format!("{truth}1"))
}

fn late(mpi: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::alone(&format!("mpicc.{mpi} -O2 -g src/late.c -o late"));
    (sandbox, format!("mpiexec.{mpi} -bind-to core -n 2 ./late"))
}

#[test]
fn a_late_rank_is_charged_with_the_line_that_made_it_late() {
    for mpi in MPIS {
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
            let charged = diagnosis["findings"][0]["seconds"].as_f64().unwrap();
            // Waiting for a stalled CPU may go to this finding or to another.
            let [least, most] = ["undisturbed", "waited"].map(|truth| of_both_ranks(&ran, truth));
            assert!(
                (0.75 * least..1.25 * most).contains(&charged),
                "{mpi} {fault}: {charged} of {least} to {most}"
            );
            assert!(ran.stderr.contains(diagnosis["findings"][0]["text"].as_str().unwrap()));
        }
    }
}

#[test]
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
fn the_kernel_time_of_brief_exchanges_is_not_taken_for_the_work_between_them() {
    for mpi in MPIS {
        let (sandbox, run) = late(mpi);
        for between in ["messages", "copies"] {
            let (ran, profile) = sandbox.record(&format!("{run} {between}"));
            let diagnosis = profile.json("diagnose");
            let work = diagnosis["efficiency"]["parallel"].as_f64().unwrap()
                * diagnosis["elapsed_seconds"].as_f64().unwrap();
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
    let hidden = sandbox.record(&format!("env {run} collective")).1.json("diagnose");
    assert!(hidden["judged"] == false && hidden["warnings"].to_string().contains("not told apart"));
}

#[test]
fn openmp_faults_are_named_under_both_runtimes() {
    for (compiler, policies) in [("gcc", POLICIES), ("clang", [POLICIES[1], POLICIES[0]])] {
        let sandbox = Sandbox::alone(&format!("{compiler} -O2 -g -fopenmp src/team.c -o team"));
        let faults = [("unequal", "openmp_imbalance"), ("serial", "serial"), ("critical", "lock")];
        let record = |policy, places, fault| {
            let settings =
                format!("OMP_WAIT_POLICY={policy} OMP_PROC_BIND=true OMP_PLACES='{places}'");
            sandbox.record(&format!("env {settings} ./team {fault}"))
        };
        for ((fault, kind), policy) in faults.into_iter().zip(policies.into_iter().cycle()) {
            assert_finds(
                &record(policy, "threads", fault).1,
                kind,
                Some(("team.c", "extra", &[0])),
            );
        }
        let crowded = assert_finds(&record(policies[1], "{0},{0}", "crowded").1, "binding", None);
        assert!(crowded["findings"][0]["text"].as_str().unwrap().contains("bound to CPU 0"));
        let (ran, profile) = record(policies[0], "threads", "balanced");
        assert_nothing_is_invented(&profile, "", ran.truth("overran"));
    }
}

#[test]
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
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let serial = sandbox.record("./shares 0.5").1.json("diagnose");
    assert_eq!(
        json!([serial["efficiency"]["load_balance"], serial["causes"], serial["findings"]]),
        json!([1.0, [], []])
    );
    let (_, short) = sandbox.record("-F 49 ./shares 0.02");
    let diagnosis = short.json("diagnose");
    assert!(diagnosis["efficiency"]["parallel"].is_null() && diagnosis["findings"] == json!([]));
    assert!(short.show("diagnose").contains("too short to judge"));
}
