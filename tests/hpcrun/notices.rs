//! What the profiler says of a run, and of its own failures, is true.

use nix::sys::signal::{Signal, kill};

use crate::rig::{Sandbox, needs_root, wait_until};

#[test]
fn a_merge_that_is_killed_says_how_to_repeat_it() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    // The merge blocks in reading `run.json`, once that is a pipe, which the front end's own write replaces.
    let job = sandbox.start("FLUX_TASK_RANK=0 FLUX_JOB_ID=7 exec hpcrun-rs -o 'my run' sh -c './shares 0.2; mv my*/run.json .; mkfifo my\\ run/run.json; exit 6'");
    let mut merge = None;
    wait_until("the merge waits", || {
        let is_merge = |(pid, _): &(nix::unistd::Pid, _)| {
            let stat = procfs::process::Process::new(pid.as_raw()).and_then(|own| own.stat());
            stat.is_ok_and(|stat| {
                stat.ppid == job.pid().as_raw() && stat.num_threads > 1 && stat.session != stat.pid
            })
        };
        merge = sandbox.processes().into_iter().find(is_merge);
        merge.is_some()
    });
    kill(merge.unwrap().0, Signal::SIGKILL).unwrap();
    let ran = job.wait();
    assert!(
        ran.status.code() == Some(6) && ran.stderr.contains("the merge was cut short"),
        "{ran:#?}"
    );
    let advice = ran.stderr.split('`').rfind(|part| part.starts_with("hpcrun-rs merge")).unwrap();
    assert!(sandbox.run(&format!("mv run.json my*/; {advice}")).stderr.contains("shares.c:"));
}

#[test]
fn lost_samples_are_counted_apart_from_other_records_and_logged() {
    let sandbox = Sandbox::with("gcc -O2 -g src/storms.c -o storms");
    let job = sandbox.start("hpcrun-rs -qo p sh -c 'until [ -e go ]; do sleep 0.05; done; ./storms map 2; touch done; ./storms map 0.5'");
    wait_until("the collector has written", || {
        sandbox.attempt("hpcrun-rs summary p --format json").stdout.contains("\"ranks\": 1")
    });
    let collector = sandbox.collectors()[0];
    kill(collector, Signal::SIGSTOP).unwrap();
    sandbox.run("touch go");
    wait_until("the storm is over", || sandbox.path("done").exists());
    kill(collector, Signal::SIGCONT).unwrap();
    job.wait().succeeded("the run");
    let profile = sandbox.profile("p");
    let [lost, samples, seconds] =
        ["/lost_samples", "/samples", "/cpu_seconds"].map(|key| profile.number(key));
    assert!(lost > 100.0 && lost + samples < 1.02 * 499.0 * seconds, "{:#}", profile.summary());
    let log = sandbox.run("cat p/*.0.log").stdout;
    let records: f64 =
        log.split("ending: ").nth(1).and_then(|end| end.split(' ').next()?.parse().ok()).unwrap();
    assert!(
        records > 10.0 * lost && log.contains("perf_event_paranoid") && log.len() < 2000,
        "{log}"
    );
}

#[test]
fn a_program_that_the_kernel_will_not_let_us_sample_is_named() {
    needs_root("to make a set-user-ID program");
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let copies = "install -m 4755 -o 65532 shares as_user; install -m 2755 -g 65532 shares as_group; install -m 711 shares closed
        printf '#!/bin/sh\\nfor n in $(seq 300); do /bin/true; done' >script; chmod 6755 script";
    sandbox.start_as_root(copies).wait().succeeded(copies);
    for (command, cause) in [
        ("./as_user 0.1", "`as_user` is set-user-ID"),
        ("./as_group 0.1", "`as_group` is set-group-ID"),
        ("./closed 0.1", "`closed` cannot be read"),
        ("sh -c './as_user 1; ./as_user 1; true'", "`as_user` is set-user-ID"),
    ] {
        let (ran, profile) = sandbox.record(command);
        profile.assert_warns(cause);
        assert!(!ran.stderr.contains("too short") && !ran.stderr.contains("higher -F"), "{ran:#?}");
    }
    let (_, ordinary) = sandbox.record("./script");
    assert!(!ordinary.warnings().concat().contains("let us sample"), "{:#?}", ordinary.warnings());
}

#[test]
fn the_files_that_a_mac_adds_to_a_copy_change_nothing() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares; hpcrun-rs -qo p ./shares 0.2");
    let before = sandbox.profile("p").summary();
    sandbox.run(r"cd p; for file in *; do printf '\0\5\26\7\0\2\0\0Mac OS X' >._$file; done; cd ..; cp p/._profile ._p; mkdir -p __MACOSX; cp p/._* __MACOSX");
    assert_eq!(sandbox.profile("p").summary(), before);
    assert_eq!(sandbox.run("hpcrun-rs list").stderr, "");
    sandbox.run("hpcrun-rs merge");
    assert_eq!(sandbox.profile("p").summary(), before);
}

#[test]
fn paths_and_arguments_need_not_be_utf8() {
    let sandbox = Sandbox::new();
    let ran = sandbox.run(
        r#"x=$'caf\xe9'; mkdir $x; cp src/shares.c $x/$x.c; cp src/truth.h $x; cd $x; gcc -O2 -g $x.c -o $x; export NAME=$x
        hpcrun-rs -o out$x --comment $x --tag name=$x --debug-dir $PWD --source-map /$x=$PWD ./$x 0.2 $x 2>said
        eval "ls $(sed -n 's/^Flame graph: //p' said)"
        hpcrun-rs -qo mpi$x mpiexec.openmpi -n 2 ./$x 0.1 $x; mpiexec.mpich -n 2 hpcrun-rs -q ./$x 0.1 $x
        ./$x 1 & hpcrun-rs -qo attached$x -p $!
        hpcrun-rs merge out$x --debug-dir $PWD; hpcrun-rs html out$x -o $x.html; hpcrun-rs diff out$x mpi$x
        for format in sqlite otf2 pprof; do hpcrun-rs export out$x --format $format -o $x.$format; done
        for run in out$x mpi$x attached$x hpcrun-*; do hpcrun-rs annotate $run --file $x.c | grep -aq BURN; done
        hpcrun-rs list --format json | grep -c '"command"'"#,
    );
    assert!(ran.stdout.ends_with("\n4\n"), "{ran:#?}");
}
