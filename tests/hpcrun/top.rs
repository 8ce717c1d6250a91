//! The live view, on a real terminal and as text.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use regex::Regex;

use crate::rig::{Hosts, Sandbox, Tmux, assert_share, marked_line, wait_until};

const BUILD: &str = "mpicc.openmpi -O2 -g -pthread src/steered.c -o steered";

fn line(mark: &str) -> String {
    format!("steered.c:{}", marked_line("steered.c", mark))
}

/// The first row of the line table.
fn leads(mark: &str) -> String {
    format!(r"Source\n> +[\d.]+% [^\n]* {} ", line(mark))
}

/// The innermost of the processes that `hpcrun-rs top` forks without `exec`, under the relay.
fn viewer(sandbox: &Sandbox) -> Pid {
    let is_top = |words: &[String]| words.get(1).is_some_and(|word| word == "top");
    let tops: Vec<_> = sandbox
        .processes()
        .into_iter()
        .filter(|(_, words)| is_top(words))
        .map(|(pid, _)| pid)
        .collect();
    let has_threads = |pid: &&Pid| fs::read_dir(format!("/proc/{pid}/task")).unwrap().count() > 1;
    *tops.iter().find(has_threads).unwrap()
}

#[test]
fn a_launched_job_shows_its_hot_line_its_phases_its_threads_and_its_deadlock() {
    let sandbox = Sandbox::with(BUILD);
    let tmux = Tmux::new(&sandbox);
    tmux.enter("hpcrun-rs top -o out -- mpiexec.openmpi -n 3 ./steered");
    tmux.until(&format!("(?s)running.*3 ranks.*work.*{}.*first.*Output.*is up", leads("first")));
    sandbox.run("touch next");
    tmux.until(&leads("second"));
    tmux.press("w");
    tmux.until(&format!("(?s)whole run.*{}", line("first")));

    tmux.press("w 6");
    tmux.until("rank 2 ");
    tmux.press("End Enter");
    tmux.until(r"rank 2\n(?s).*thread 2.0.*thread 2\.");
    tmux.press("End Enter");
    tmux.until(&format!("(?s)rank 2, thread .*{}", leads("sideline")));
    tmux.press("Enter");
    tmux.until(&format!(
        r"(?s)sideline in [^\n]*steered.c.*\n> [^\n]* {} +BURN.*Callers",
        marked_line("steered.c", "sideline")
    ));
    tmux.press("s");
    tmux.until("Saved flame-1.svg");
    let svg = fs::read_to_string(sandbox.path("flame-1.svg")).unwrap();
    assert!(svg.contains("<title>sideline") && !svg.contains("<title>second"));

    sandbox.run("touch hang");
    tmux.press("x 7");
    tmux.until(&format!(
        r"(?s)ranks 0-1 in MPI_Barrier at {}, spinning for \d+ s.*rank 2 in read_input at {}, blocked in usleep",
        line("barrier"),
        line("input")
    ));
    tmux.press("6");
    tmux.until(r"Stands out: rank 2 \(100%\)");

    tmux.press("q");
    tmux.until("(?s)the job runs on.*rank 2 is up");
    sandbox.run("touch stop");
    assert_eq!(tmux.status(), 0);
    let history = tmux.history();
    assert_eq!(
        [" is up", " is done", "Flame graph: out/"].map(|text| history.matches(text).count()),
        [3, 3, 1]
    );
    assert_eq!(sandbox.profile("out").summary()["finished"], true);
    sandbox.wait_until_profiler_exits();
}

#[test]
fn a_job_on_two_hosts_is_followed_from_the_third_from_before_its_start_to_its_end() {
    let hosts = Hosts::with(BUILD);
    let (sandbox, tmux) =
        (&hosts.sandbox, Tmux::new_by(&hosts.sandbox, |script| drop(hosts.run(script))));
    tmux.enter("hostname >where; hpcrun-rs top out");
    tmux.until("(?s)not started.*Waiting for out");
    let job = hosts.start("hpcrun-rs -o out mpiexec.openmpi -H n1,n2 ./steered");
    tmux.until(&format!("(?s)2 ranks, [^\n]* on 2 hosts.*{}", leads("first")));
    tmux.press("6");
    tmux.until(r"rank 0 .* n1\n.*rank 1 .* n2\n");
    assert_eq!(fs::read_to_string(sandbox.path("where")).unwrap(), "n0\n");

    let collector = sandbox.collectors()[0];
    kill(collector, Signal::SIGSTOP).unwrap();
    tmux.until("(?s)running.*Warning: n[12] silent for");
    kill(collector, Signal::SIGCONT).unwrap();
    tmux.until(r"Showing.*\n(Warning: [^n].*\n)? 1 Lines");

    sandbox.run("touch stop");
    job.wait().succeeded("the job");
    tmux.press("1");
    tmux.until(&format!("(?s)ended after.*whole run.*{}", leads("first")));
    tmux.press("q");
    assert_eq!(tmux.status(), 0);
}

#[test]
fn output_stays_text_in_the_pane_and_is_replayed_in_full_even_if_the_view_is_killed() {
    let sandbox = Sandbox::with(
        r#"cat >talk <<'END'
seq -f 'line %g' 20000
printf 'to stderr \033]2;title\007\n' >&2
read -r answer
echo "heard $answer"
exit 7
END"#,
    );
    let tmux = Tmux::new(&sandbox);
    tmux.enter("stty -g >before; hpcrun-rs top -qo out -- sh talk");
    tmux.until(r"(?s)1 Lines.*Output.*line 20000\nto stderr \\x1b\]2;title\\x07");
    assert_ne!(tmux.command("display -p '#{pane_title}'"), "title\n");
    kill(viewer(&sandbox), Signal::SIGKILL).unwrap();
    tmux.until(r"line 20000\nto stderr\s*\z");
    tmux.enter("hello");
    assert_eq!(tmux.status(), 7);
    let expected: String = (1..=20_000).map(|number| format!("line {number}\n")).collect();
    assert!(tmux.history().contains(&(expected + "to stderr \nhello\nheard hello\n")));
    tmux.enter("stty -g | cmp - before && (exit 3)");
    tmux.until(r"\n3\$");
    assert_eq!(sandbox.run("find $TMPDIR -name 'hpcrun-output-*'").stdout, "");
}

#[test]
fn a_rank_that_sleeps_after_a_busy_child_is_still_a_worker_and_has_not_ended() {
    let sandbox = Sandbox::with(&format!(
        "{BUILD}; touch hang; echo 'timeout 2 sh -c \"while :; do :; done\"; ./steered; :' >job"
    ));
    let job =
        sandbox.start("hpcrun-rs top -o out --screen hang -- mpiexec.openmpi -n 1 sh job 2>frames");
    let frames = || fs::read_to_string(sandbox.path("frames")).unwrap_or_default();
    let has_stayed =
        Regex::new(r"thread 0 in read_input.*blocked in usleep for ([3-9]|10) s").unwrap();
    wait_until("it has slept for a while", || has_stayed.is_match(&frames()));
    sandbox.run("touch stop");
    job.wait().succeeded("the job");
    assert!(
        sandbox.profile("out").seconds("--by function --metric wall", "read_input", "total") > 2.5
    );
}

#[test]
fn ctrl_z_and_ctrl_c_reach_the_job_and_redirected_output_goes_to_its_file() {
    let sandbox = Sandbox::with(
        r#"echo 'trap "echo caught; exit 5" INT; echo out; echo err >&2; while :; do :; done' >spin"#,
    );
    let tmux = Tmux::new(&sandbox);
    tmux.enter("hpcrun-rs --live -o out sh spin >file");
    assert!(!tmux.until(r"(?s)running.*Output.*\nerr\n").contains("\nout\n"));
    tmux.press("C-z");
    assert_eq!(tmux.status(), 128 + libc::SIGTSTP);
    tmux.enter("fg");
    tmux.until(r"\[1 Lines\]");
    tmux.press("C-c");
    assert_eq!(tmux.status(), 5);
    assert_eq!(fs::read_to_string(sandbox.path("file")).unwrap(), "out\ncaught\n");
    assert!(Regex::new(r"(?s)\nerr\n.*exit status 5").unwrap().is_match(&tmux.history()));
}

#[test]
fn an_attached_view_survives_any_size_and_leaves_its_process_running() {
    let sandbox = Sandbox::with(BUILD);
    let (job, tmux) = (sandbox.start("exec ./steered"), Tmux::new(&sandbox));
    tmux.enter(&format!("LC_ALL=C NO_COLOR=1 hpcrun-rs top -o out -p {}", job.pid()));
    assert!(tmux.until(&leads("first")).is_ascii());
    assert!(
        !Regex::new(r"\x1b\[[\d;]*[34]8;").unwrap().is_match(&tmux.command("capture-pane -p -e"))
    );
    for (size, shown) in [
        ("-x 2 -y 2", r"\A~\n\[1\n"),
        ("-x 30 -y 8", "1 Lines"),
        ("-x 140 -y 40", "CPU s(?s).*s save"),
    ] {
        tmux.command(&format!("resize-window {size}"));
        tmux.until(shown);
    }
    tmux.press("p");
    tmux.until("PAUSED");
    tmux.press("q");
    assert_eq!(tmux.status(), 0);
    assert!(tmux.history().contains("Flame graph: out/"));
    sandbox.run("touch stop");
    assert!(job.wait().succeeded("the process").stdout.contains("is done"));

    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGUSR1] {
        tmux.enter("clear; stty -g >before; hpcrun-rs top out");
        tmux.until("ended after");
        kill(viewer(&sandbox), signal).unwrap();
        assert_eq!(tmux.status(), 128 + signal as i32);
        tmux.enter("stty -g | cmp - before && (exit 3)");
        tmux.until(r"\n3\$");
    }
}

/// The shares in the first number column of a frame, for the rows that match.
fn share_in(frame: &str, row: &str) -> f64 {
    let rows = Regex::new(&format!(r"(?m)^ +([\d.]+)%.* {row}")).unwrap();
    assert!(rows.is_match(frame), "no {row} in {frame}");
    rows.captures_iter(frame).map(|row| row[1].parse::<f64>().unwrap() / 100.0).sum()
}

#[test]
fn a_followed_run_has_the_figures_of_the_merged_one() {
    let sandbox = Sandbox::with("gfortran -O2 -g -fopenmp src/regions.f90 -o regions");
    let (_, profile) = sandbox.record("-e task-clock ./regions");
    // Without its end, it is read as a job that still runs.
    sandbox.run(&format!(
        r#"cp -r {} open; cd open; rm profile run.json; truncate -s -9 *.journal"#,
        profile.directory
    ));
    // This leaves out what differs by design: where workers wait, and time without samples.
    let focus = "--focus 'omp regions|serial_output'";
    for metric in ["cpu", "wall", "task-clock"] {
        let view =
            format!("top --frames 1 -n 0 --window whole --screen tree --metric {metric} {focus}");
        let (live, merged) =
            (sandbox.run(&format!("hpcrun-rs {view} open")).stdout, profile.show(&view));
        assert!(live.contains("running") && merged.contains("ended"), "{live}{merged}");
        assert!(live.contains(&format!("; {} samples, ", profile.number("/samples"))), "{live}");
        for function in ["heat::predictor", "heat::corrector", "heat::serial_output"] {
            let truth = share_in(&merged, function);
            assert!(truth > 0.02, "{function} in {merged}");
            assert_share(
                &format!("{function} in {live}{merged}"),
                share_in(&live, function),
                truth,
                profile.number("/samples"),
            );
        }
    }
}

#[test]
fn without_a_terminal_frames_are_text_and_end_with_the_job() {
    let sandbox = Sandbox::with(BUILD);
    let job = sandbox.start("mkdir out; hpcrun-rs top out --screen ' Lines, HANG' >frames & until [ -s frames ]; do sleep 0.1; done
        hpcrun-rs top -o out -- mpiexec.openmpi -n 2 ./steered 2>own; wait $!");
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap_or_default();
    wait_until("both have the hot line", || {
        ["frames", "own"].iter().all(|name| read(name).contains(&line("first")))
    });
    wait_until("a frame says where ranks are", || {
        read("frames").contains("ranks 0-1 in first, computing")
    });
    sandbox.run("touch stop");
    assert_eq!(job.wait().succeeded("the job").stdout.lines().count(), 4);
    let states =
        Regex::new(r"(?s)not started.*running.*ended after.*ranks 0-1 ended\s*\z").unwrap();
    assert!(
        states.is_match(&read("frames")) && !read("frames").contains('\x1b'),
        "{}",
        read("frames")
    );
    assert!(read("own").contains("Flame graph: out/"));
    // The view that followed the job and the one that launched it both end on the finished profile.
    for (name, screens) in [("frames", "lines,hang"), ("own", "lines")] {
        let finished = sandbox.run(&format!("hpcrun-rs top out --screen {screens}")).stdout;
        assert!(
            finished.contains("ended after") && finished.contains(&line("first")),
            "{finished}"
        );
        assert_eq!(read(name).matches(&finished).count(), 1, "{finished} in {}", read(name));
        assert_eq!(read(name).matches("ended after").count(), 1, "{}", read(name));
    }

    sandbox.run("set -o pipefail; hpcrun-rs top out | true");
    sandbox.fails("hpcrun-rs top absent", 1, "cannot open the profile absent");
    sandbox.fails("hpcrun-rs top src", 1, "src is not a profile");
    sandbox.fails("hpcrun-rs top out --rank 2", 1, "there is no rank 2");
    sandbox.fails("hpcrun-rs top out --interval 0", 2, "give a time from");
    sandbox.fails("hpcrun-rs top mpiexec -n 2 ./steered", 2, "put `--` before it");
    sandbox.fails("hpcrun-rs top -- ./absent", 127, "absent");
    let ranks = sandbox.run("mpiexec.openmpi -n 2 hpcrun-rs --live -qo ranks ./steered");
    assert_eq!(ranks.stderr.matches("Watch with `hpcrun-rs top ranks`").count(), 1);
}
