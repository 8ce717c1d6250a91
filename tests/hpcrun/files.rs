//! The time that each file takes, and each rank's bytes and calls.

use serde_json::Value;

use crate::memory::finding;
use crate::rig::{Sandbox, marked_line, number};

const FILES: &str = "gcc -O2 -g src/files.c -o files";
const SLOW: &str = "/slow <b>&\x1b[1m.dat";

fn assert_total(io: &Value, key: &str, truth: f64) {
    let found = number(io, &format!("/ranks/0/{key}"));
    assert!((found / truth - 1.0).abs() < 0.01, "{key} should be {truth}: {io:#}");
}

fn assert_first(io: &Value, ending: &str, least_share: f64) {
    assert!(io["rows"][0]["name"].as_str().unwrap().ends_with(ending), "{io:#}");
    assert!(number(io, "/rows/0/seconds") > least_share * number(io, "/total"), "{io:#}");
}

#[test]
fn two_files_on_one_line_get_their_own_time() {
    let sandbox = Sandbox::alone(FILES);
    let (ran, profile) = sandbox.record("./files");
    let io = profile.json("io");
    assert_total(&io, "written_bytes", ran.truth("written"));
    assert_total(&io, "write_calls", ran.truth("calls"));
    assert_first(&io, SLOW, 0.5);
    let shares = [
        number(&io, "/rows/0/seconds") / number(&io, "/total"),
        ran.truth("slow") / (ran.truth("slow") + ran.truth("fast")),
    ];
    assert!((shares[0] - shares[1]).abs() < 0.15, "{shares:?} in {io:#}");
    assert!(io["rows"][1]["name"].as_str().unwrap().ends_with("/fast.dat"), "{io:#}");
    let line = io["rows"][0]["lines"][0]["name"].as_str().unwrap();
    assert!(line.starts_with(&format!("files.c:{} > ", marked_line("files.c", "put"))), "{io:#}");
    let in_report = profile.seconds("--metric wall --by category", "io", "self");
    assert!((number(&io, "/total") - in_report).abs() < 1e-4, "{in_report} in {io:#}");
    for view in ["io", "summary"] {
        let text = profile.show(view);
        assert!(text.contains("/slow <b>&") && !text.contains('\x1b'), "{text}");
    }

    let (ran, profile) = sandbox.record("./files read");
    assert_total(&profile.json("io"), "read_bytes", ran.truth("read"));
    assert_first(&profile.json("io"), SLOW, 0.9);
}

#[test]
fn fortran_and_hdf5_output_have_their_bytes_and_their_slow_file() {
    let sandbox = Sandbox::alone(
        "gfortran -O2 -g src/files.f90 -o fortran
        gcc -O2 -g -DHDF5 src/files.c $(pkg-config --cflags --libs hdf5-serial) -o hdf5",
    );
    for (program, slow) in [("./fortran", "/field.txt"), ("./hdf5", "/field.h5")] {
        let (ran, profile) = sandbox.record(&format!("-F 4999 {program}"));
        let io = profile.json("io");
        assert_total(&io, "written_bytes", ran.truth("written"));
        assert_first(&io, slow, 0.6);
    }
}

#[test]
#[ignore = "long: several runs that need the machine alone"]
fn findings_name_the_file_and_the_habit() {
    let sandbox = Sandbox::alone(FILES);
    let small = finding(&sandbox.record("./files small").1, "io");
    assert!(small.contains(SLOW) && small.contains("small calls, of 24 B on average"), "{small}");
    let (_, profile) = sandbox.record("./files opens");
    let opens = finding(&profile, "io");
    assert!(opens.contains("/part.*.dat") && opens.contains("Opening, closing"), "{opens}");
    assert_first(&profile.json("io"), "/part.*.dat", 0.6);
    let one = finding(&sandbox.record("mpiexec.openmpi -n 1 ./files : -n 1 sleep 1.5").1, "io");
    assert!(one.contains("Rank 0 alone writes"), "{one}");
}

#[test]
fn a_thread_that_sleeps_on_a_file_names_it() {
    let sandbox = Sandbox::with("mkfifo queue");
    let (_, profile) =
        sandbox.record("sh -c '(sleep 0.6; exec >queue; sleep 0.6; echo) & exec cat queue'");
    let io = profile.json("io");
    assert_first(&io, "/queue", 0.9);
    assert!(number(&io, "/total") > 1.0, "{io:#}");
}
