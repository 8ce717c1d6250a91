//! All waiting is waiting, however brief it is and whatever it looks like.

use crate::diagnosis::{MPIS, assert_finds, first_finding, of_both_ranks};
use crate::rig::{Sandbox, assert_share, number};

fn with_mpi(mpi: &str, name: &str, flags: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::alone(&format!("mpicc.{mpi} -O2 {flags} src/{name}.c -o {name}"));
    (sandbox, format!("mpiexec.{mpi} -bind-to core -n 2 ./{name}"))
}

fn check_brief_steps(mpi: &str, lengths: &[u32]) {
    let (sandbox, run) = with_mpi(mpi, "steps", "-g");
    for micros in lengths {
        let (ran, profile) = sandbox.record(&format!("{run} turns {micros} 4"));
        let diagnosis =
            assert_finds(&profile, "moving_imbalance", Some(("steps.c", "extra", &[0, 1])));
        let (blamed, waited) =
            (number(&diagnosis, "/causes/0/seconds"), of_both_ranks(&ran, "waited"));
        assert!((0.7..1.2).contains(&(blamed / waited)), "{micros}: {blamed} of {waited}");
        assert_finds(
            &sandbox.record(&format!("{run} exchange {micros} 4")).1,
            "communication",
            None,
        );
    }
}

#[test]
fn steps_below_the_sampling_period_are_told_from_communication() {
    // A cycle of four such parts is no simple fraction of the sampling period. docs/diagnosis.md says why.
    check_brief_steps("openmpi", &[350]);
}

#[test]
#[ignore = "long: 4 runs that need the machine alone"]
fn steps_of_about_the_sampling_period_are_too() {
    check_brief_steps("mpich", &[1000, 2500]);
}

fn check_disguised_waits(mpi: &str) {
    let (sandbox, run) = with_mpi(mpi, "disguised", "-g");
    for (way, kind, mark) in [
        ("file", "imbalance", "extra"),
        ("poll", "late_sender", "extra"),
        ("faults", "imbalance", "touch"),
    ] {
        let (ran, profile) = sandbox.record(&format!("{run} {way}"));
        let diagnosis = assert_finds(&profile, kind, Some(("disguised.c", mark, &[1])));
        let (told, waited) = (number(first_finding(&diagnosis), "/seconds"), ran.truth("waited0"));
        assert!((0.8..1.2).contains(&(told / waited)), "{way}: {told} of {waited}");
        let in_mpi = number(&profile.rows("--by rank --rank 0")[0], "/worker_seconds_in/mpi");
        assert!(in_mpi > 0.9 * waited, "{way}: {in_mpi} of {waited}");
    }
    let diagnosis = sandbox.record(&format!("{run} none")).1.json("diagnose");
    assert!(number(&diagnosis, "/waiting_seconds/communication") < 0.02, "{diagnosis:#}");
}

#[test]
fn waits_in_file_calls_in_polling_and_for_page_faults_have_their_cause_under_open_mpi() {
    check_disguised_waits(MPIS[0]);
}

#[test]
#[ignore = "long: 4 runs that need the machine alone"]
fn waits_in_file_calls_in_polling_and_for_page_faults_have_their_cause_under_mpich() {
    check_disguised_waits(MPIS[1]);
}

#[test]
fn a_late_receiver_is_one_without_lines_and_under_an_mpi_of_another_name() {
    let (sandbox, run) = with_mpi("mpich", "disguised", "");
    sandbox.run(
        r"cp $(ldd disguised | awk '/libmpich/ {print $3}') libwires.so.12
        sed -i s/libmpich.so/libwires.so/ disguised libwires.so.12",
    );
    let (_, profile) =
        sandbox.record(&format!("{} send", run.replace("./", "env LD_LIBRARY_PATH=. ./")));
    assert!(profile.names("--by module").contains(&"libwires.so.12".into()));
    let diagnosis = assert_finds(&profile, "late_receiver", None);
    assert_eq!(diagnosis["causes"][0]["function"], "extra");
}

#[test]
fn an_openmp_runtime_of_another_name_is_known_by_its_exports() {
    let sandbox = Sandbox::alone(
        "gcc -O2 -g -fopenmp src/team.c -o team; cp $(gcc -print-file-name=libgomp.so.1) libteam.so.1
        sed -i s/libgomp.so/libteam.so/ team libteam.so.1",
    );
    let (_, profile) = sandbox
        .record("env LD_LIBRARY_PATH=. OMP_WAIT_POLICY=active OMP_PROC_BIND=true ./team unequal");
    assert!(profile.names("--by module").contains(&"libteam.so.1".into()));
    assert_finds(&profile, "openmp_imbalance", Some(("team.c", "extra", &[0])));
}

#[test]
fn threads_without_openmp_wait_for_each_other() {
    let sandbox = Sandbox::alone("g++ -std=c++20 -O2 -g src/pools.cpp -o pools -ltbb");
    for (way, kind) in [
        ("pthread", "thread_imbalance"),
        ("barrier", "thread_imbalance"),
        ("condition", "thread_imbalance"),
        ("tbb", "serial"),
    ] {
        let (_, profile) = sandbox.record(&format!("./pools {way}"));
        let diagnosis = assert_finds(&profile, kind, Some(("pools.cpp", "extra", &[0])));
        assert_eq!(diagnosis["workers"], 2, "{way}");
    }
}

#[test]
fn time_in_a_gpus_driver_is_no_work() {
    let sandbox = Sandbox::with(
        "gcc -O2 -shared -fPIC -DDRIVER src/accelerated.c -o libcuda.so.1
        gcc -O2 -g src/accelerated.c ./libcuda.so.1 -o accelerated",
    );
    let (_, profile) = sandbox.record("./accelerated");
    let share = profile.seconds("--by category", "gpu", "self") / profile.number("/cpu_seconds");
    assert_share("gpu", share, 0.75, profile.number("/samples"));
    let findings = profile.json("diagnose")["findings"].to_string();
    assert!(
        findings.contains(r#""kind":"gpu""#) && findings.contains("cuCtxSynchronize"),
        "{findings}"
    );
}

#[test]
fn a_job_whose_cpus_others_take_is_told_so_first() {
    let (sandbox, run) = with_mpi("openmpi", "late", "-g");
    let _busy = sandbox.start("for cpu in $(seq $(nproc)); do sha256sum /dev/zero & done; wait");
    let diagnosis = sandbox.record(&format!("{run} collective")).1.json("diagnose");
    assert_eq!(diagnosis["findings"][0]["kind"], "cpu_contention", "{diagnosis:#}");
}
