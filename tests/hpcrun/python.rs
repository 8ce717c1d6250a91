//! Python's frames, in real interpreters.

use serde_json::Value;

use crate::diagnosis::{assert_finds, first_finding};
use crate::rig::{Profile, Ran, Sandbox, marked_line, number};

const DEBIANS: &str = "/usr/bin/python3";
const BUILD: &str = "gcc -O2 -shared -fPIC src/called.c -o libcalled.so";
const JOB: &str = "mpiexec.openmpi -n 2 python3 src/ranks.py";
const UNREAD: &str = "Python frames not read";
const MOST_UNREAD: f64 = 0.03;

#[track_caller]
pub fn assert_near(what: &str, seconds: f64, truth: f64) {
    assert!((seconds / truth - 1.0).abs() < 0.1, "{what}: {seconds} s, not {truth}");
}

fn line(mark: &str) -> String {
    format!("script.py:{}", marked_line("script.py", mark))
}

fn kinds(diagnosis: &Value) -> Vec<&str> {
    diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|own| own["kind"].as_str().unwrap())
        .collect()
}

/// Of the time in each native function, hardly any may be under another line than its own.
fn assert_calls_have_their_lines(profile: &Profile, script: &str, functions: [&str; 3]) {
    let (mut right, mut wrong) = (0.0, 0.0);
    for function in functions {
        let rows = profile.rows(&format!("--focus '^(cblas_d|__)?{function}(_finite)?$'"));
        let in_script = rows.iter().filter(|row| row["name"].as_str().unwrap().starts_with(script));
        for row in in_script {
            let is_right = row["line"] == marked_line(script, function);
            *(if is_right { &mut right } else { &mut wrong }) += number(row, "/self");
        }
    }
    assert!(right > 0.5 && wrong < 0.005 * right, "{wrong} s beside {right} s");
}

fn check_lines(sandbox: &Sandbox, python: &str) {
    let (ran, profile) = sandbox.record(&format!("{python} src/script.py lines"));
    for mark in ["method", "generator", "coroutine", "callback", "recursion"] {
        assert_near(mark, profile.seconds("", &line(mark), "total"), ran.truth(mark));
    }
    assert_eq!(profile.names("")[0], line("burn"));
    let stacks = profile.stacks("");
    for chain in [";<module>;lines;timed;生成;burn", "<lambda>;key;burn", "__init__;burn"] {
        assert!(stacks.iter().any(|own| own.0.ends_with(chain)), "{chain} in {stacks:#?}");
    }
    assert!(stacks.iter().any(|own| own.0.matches("recurse").count() == 301));
    let unread = profile.share(UNREAD);
    assert!(unread < MOST_UNREAD, "{unread}");
    profile.assert_mostly(";burn;_PyEval_EvalFrameDefault", 0.85);
    assert!(profile.show("annotate --function burn").contains("total += number * number"));
}

fn check_the_rest(sandbox: &Sandbox, python: &str) {
    let record =
        |way: &str| -> (Ran, Profile) { sandbox.record(&format!("{python} src/script.py {way}")) };
    let (_, profile) = record("calls");
    assert_calls_have_their_lines(&profile, "script.py", ["first", "second", "third"]);
    profile.assert_mostly(";calls;.*;call_back;.*<lambda>;.*burn", 0.05);

    let (ran, profile) = record("recycled");
    for number in 0..8 {
        let (name, line) = (format!("made{number}"), number + 1);
        assert_near(
            &name,
            profile.seconds("", &format!("{name}.py:{line}"), "total"),
            ran.truth(&name),
        );
    }
    let (ran, profile) = record("children");
    let truth = ran.truth("fork") + ran.truth("spawn");
    assert_near("children", profile.seconds("--by function", "child", "total"), truth);
    let (ran, profile) = record("threads");
    for name in ["one", "other"] {
        assert_near(name, profile.seconds("--by function", name, "total"), ran.truth(name));
    }
    let diagnosis = profile.json("diagnose");
    assert_eq!(kinds(&diagnosis).contains(&"gil"), !python.contains("t/bin"), "{python}");
    assert_eq!(diagnosis["workers"], 2, "{python}");
    let (_, profile) = record("sleeps");
    for (mark, truth) in [("short", 0.5), ("long", 1.0)] {
        assert_near(mark, profile.seconds("--metric wall", &line(mark), "total"), truth);
    }
}

fn check(sandbox: &Sandbox, python: &str) {
    sandbox.run(BUILD);
    check_lines(sandbox, python);
    check_the_rest(sandbox, python);
}

fn check_from_conda(versions: &[&str]) {
    let sandbox = Sandbox::alone("true");
    for version in versions {
        check(&sandbox, &format!("{}/bin/python3", sandbox.lend(&format!("python-{version}"))));
    }
}

#[test]
fn debians_stripped_python_has_its_lines() {
    check(&Sandbox::alone("true"), DEBIANS);
}

#[test]
fn frames_are_read_where_the_job_and_the_collector_are_scheduled_as_one_group() {
    let sandbox = Sandbox::alone("gcc -DSESSIONS src/refuse.c -o together");
    sandbox.run(&format!("./together hpcrun-rs -o one {DEBIANS} src/script.py lines"));
    let unread = sandbox.profile("one").share(UNREAD);
    assert!(unread < MOST_UNREAD, "{unread}");
}

#[test]
#[ignore = "long: it needs another Python"]
fn a_free_threaded_python_has_its_lines() {
    check_from_conda(&["3.14t"]);
}

#[test]
#[ignore = "long: 8 interpreters"]
fn every_python_has_its_lines() {
    check_from_conda(&["3.9", "3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.15"]);
}

#[test]
#[ignore = "long: it needs PyPy"]
fn another_python_gets_native_frames_and_one_note() {
    let sandbox = Sandbox::new();
    let (_, profile) =
        sandbox.record(&format!("{}/bin/pypy3 src/script.py threads", sandbox.lend("pypy")));
    profile.assert_warns("PyPy is not a CPython from 3.9 to 3.15");
    assert!(profile.names("").iter().all(|name| !name.contains("script.py")));
}

#[test]
fn a_program_with_python_inside_keeps_its_own_frames() {
    let sandbox = Sandbox::alone(
        "flags=\"-O2 -g $(python3-config --includes) src/embedded.c\"
        gcc $flags -o shared $(python3-config --embed --ldflags)
        gcc $flags -o linked -no-pie $(python3-config --configdir)/libpython3.*[0-9].a -lm -lz -lexpat",
    );
    for program in ["shared", "linked"] {
        let statements = "'def work():\n for i in range(30000000): i * i\nwork()'";
        let (_, profile) = sandbox.record(&format!("./{program} {statements}"));
        assert_eq!(profile.names("")[0], "<string>:2", "{program}");
        profile.assert_mostly(";main;run_plugin;.*<module>;work;", 0.85);
    }
}

#[test]
fn brief_calls_of_numpy_are_under_their_own_lines() {
    let sandbox = Sandbox::alone("true");
    let (_, profile) = sandbox.record("python3 src/ranks.py arrays");
    assert_calls_have_their_lines(&profile, "ranks.py", ["hypot", "gemm", "fmod"]);
    let row = format!("ranks.py:{} > cblas_dgemm", marked_line("ranks.py", "gemm"));
    assert!(profile.names("").contains(&row), "{:#?}", profile.names(""));
    assert!(!kinds(&profile.json("diagnose")).contains(&"pure_python"));
}

#[test]
fn mpi4py_jobs_get_their_cause() {
    let sandbox = Sandbox::alone("true");
    let (ran, profile) = sandbox.record(&format!("{JOB} late"));
    let diagnosis = assert_finds(&profile, "imbalance", Some(("ranks.py", "extra", &[1])));
    assert!(kinds(&diagnosis).contains(&"pure_python"), "{diagnosis:#}");
    let wait = format!("ranks.py:{} > MPI_Barrier", marked_line("ranks.py", "barrier"));
    assert_near(
        &wait,
        profile.seconds("--metric wall --rank 0", &wait, "self"),
        ran.truth("waited0"),
    );
    assert_finds(
        &sandbox.record(&format!("{JOB} poll")).1,
        "late_sender",
        Some(("ranks.py", "extra", &[1])),
    );

    let diagnosis = assert_finds(&sandbox.record(&format!("{JOB} pickle")).1, "pickling", None);
    let place = format!("ranks.py:{}", marked_line("ranks.py", "pickle"));
    assert!(first_finding(&diagnosis)["text"].as_str().unwrap().contains(&place));
    assert!(
        !kinds(&sandbox.record(&format!("{JOB} buffer")).1.json("diagnose")).contains(&"pickling")
    );
}

#[test]
fn a_slow_import_is_found_and_a_job_that_runs_in_an_import_is_none() {
    let sandbox = Sandbox::with(
        "mkdir site-packages; echo 'import time; time.sleep(1.2)' | tee own.py >site-packages/heavy.py
        printf 'import sys\\nsys.path.append(\"site-packages\")\\n__import__(sys.argv[1])' >job.py",
    );
    let diagnosis = assert_finds(&sandbox.record("python3 job.py heavy").1, "imports", None);
    assert!(first_finding(&diagnosis)["text"].as_str().unwrap().contains("(job.py:3)"));
    assert!(!kinds(&sandbox.record("python3 job.py own").1.json("diagnose")).contains(&"imports"));
}
