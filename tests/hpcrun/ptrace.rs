//! The sampler for hosts that forbid perf_event. `recording` has the tests that both samplers share.

use nix::sys::signal::{Signal, kill};
use serde_json::json;

use crate::rig::{Sandbox, assert_share, marked_line, wait_until};

const REFUSE: &str = "gcc src/refuse.c -o refuse";

#[test]
fn it_is_chosen_where_perf_event_is_forbidden_and_says_so() {
    let sandbox = Sandbox::with(&format!("{REFUSE}; gcc -O2 -g src/shares.c -o shares"));
    let ran = sandbox.run("./refuse hpcrun-rs -o p sh -c './shares 2; sleep 0.5; times'");
    let (profile, said) =
        (sandbox.profile("p"), ran.stderr.split_whitespace().collect::<Vec<_>>().join(" "));
    for part in
        ["Sampler ptrace, which has no counters", "--cap-add PERFMON", "shares.c:", "p/flame.svg"]
    {
        assert!(said.contains(part), "{part} in {said}");
    }
    let summary = profile.summary();
    assert_eq!(
        json!([summary["sampler"], summary["frequency"], summary["finished"]]),
        json!(["ptrace", 73, true])
    );
    let (major, minor) = (ran.truth("major"), ran.truth("minor"));
    assert_share(
        "major",
        profile.share(";main;major"),
        major / (major + minor),
        profile.number("/samples"),
    );
    // The program's laps leave out a hypervisor's stalls, which the kernel may bill. The shell's `times` has all.
    let words = ran.stdout.split_whitespace();
    let seconds = |word: &str| word.strip_prefix("0m")?.strip_suffix('s')?.parse::<f64>().ok();
    let billed: f64 = words.filter_map(seconds).sum();
    assert!((profile.number("/cpu_seconds") / billed - 1.0).abs() < 0.05, "{billed}: {summary:#}");
    assert!(profile.share_of_stacks("exact") > 0.98, "{summary:#}");
    let asleep = profile.seconds("--metric wall --thread 2 --by module", "sleep", "total");
    assert!((0.4..0.7).contains(&asleep), "{asleep}");
    assert!(sandbox.run("./refuse hpcrun-rs doctor").stdout.contains("ptrace"));
    sandbox.fails("./refuse hpcrun-rs -e page-faults touch started", 125, "-e needs perf_event");
    sandbox.fails("./refuse hpcrun-rs --sampler perf touch started", 125, "seccomp");
    let refusal =
        sandbox.fails("./refuse --ptrace hpcrun-rs touch started", 125, "--cap-add PERFMON").stderr;
    assert!(refusal.contains("SYS_PTRACE") && !sandbox.path("started").exists(), "{refusal}");
}

#[test]
fn on_a_crowded_cpu_the_calls_that_give_it_away_do_not_get_the_time() {
    let sandbox = Sandbox::with("gcc -O2 -g src/timers.c -o timers");
    for call in ["clock", "yield"] {
        let three = format!("for copy in 1 2 3; do ./timers {call} 300000 1.5 & done; wait");
        let (_, profile) =
            sandbox.record(&format!("--sampler ptrace -F 299 taskset -c 0 sh -c '{three}'"));
        profile.assert_mostly(";compute$", 0.85);
    }
}

#[test]
fn no_system_call_is_cut_short_and_job_control_works() {
    let sandbox = Sandbox::with("gcc -O1 -g -pthread src/undisturbed.c -o undisturbed");
    let (ran, profile) = sandbox.record("--sampler ptrace -F 4999 ./undisturbed 2");
    assert!(!ran.stdout.contains("noticed") && ran.truth("rounds") > 10.0, "{}", ran.stdout);
    assert!(profile.number("/samples") > 200.0, "{:#}", profile.summary());
}

/// Without the guard, one child in eight is noticed. With it, one in 600 still ends just as its parent is released.
#[test]
fn other_threads_are_guarded_from_a_child_that_ends_during_its_parents_sample() {
    let sandbox = Sandbox::with("gcc -O1 -g -pthread src/bystander.c -o bystander");
    let (ran, profile) = sandbox.record("--sampler ptrace -F 999 ./bystander 300");
    assert!(ran.truth("woken") <= 6.0 && profile.number("/samples") > 50.0, "{}", ran.stdout);
}

#[test]
fn a_process_that_exits_while_its_threads_are_stopped_ends() {
    let sandbox = Sandbox::new();
    let script = "import os, threading, time, zlib\ndef spin():\n    while True: zlib.crc32(bytes(1 << 16))\n\
        for _ in range(150):\n    if not os.fork():\n        for _ in range(3): threading.Thread(target=spin).start()\n        \
        time.sleep(0.002)\n        os._exit(0)\n    os.wait()\n";
    std::fs::write(sandbox.path("job.py"), script).unwrap();
    let (_, profile) = sandbox.record("--sampler ptrace -F 9999 python3 job.py");
    assert!(
        profile.summary()["finished"] == true && profile.number("/samples") > 20.0,
        "{:#}",
        profile.summary()
    );
}

#[test]
fn python_has_its_lines_and_a_deep_stack_is_whole() {
    let sandbox = Sandbox::with("gcc -O2 -g src/deep.c -o deep");
    let script =
        "def spin():\n    while time.process_time() < 0.6: sum(range(999))\nimport time\nspin()\n";
    std::fs::write(sandbox.path("job.py"), script).unwrap();
    let (_, profile) = sandbox.record("--sampler ptrace python3 job.py");
    assert!(profile.seconds("", "job.py:2", "total") > 0.45, "{}", profile.show("report"));
    let (_, profile) = sandbox.record("--sampler ptrace ./deep 2000 0.5");
    assert!(profile.share_of_stacks("broken") < 0.05, "{:#}", profile.summary());
    profile.assert_mostly("^_start;", 0.9);
}

#[test]
fn top_follows_it() {
    let sandbox = Sandbox::with("mpicc.mpich -O2 -g src/ranks.c -o ranks");
    let shown =
        sandbox.run("hpcrun-rs top --batch --sampler ptrace -- mpiexec.mpich -n 2 ./ranks 0.5");
    let line = format!("ranks.c:{}", marked_line("ranks.c", "odd"));
    assert!(shown.stderr.matches(&line).count() > 1, "{shown:#?}");
}

#[test]
fn the_program_runs_on_if_the_collector_dies_or_stalls() {
    let sandbox = Sandbox::with("gcc -O1 -g -pthread src/undisturbed.c -o undisturbed");
    for (signal, name) in [(Signal::SIGKILL, "killed"), (Signal::SIGSTOP, "stopped")] {
        let job = sandbox.start(&format!("hpcrun-rs -o {name} --sampler ptrace -F 4999 sh -c './undisturbed 0.3; touch {name}.go; ./undisturbed 1; exit 6'"));
        wait_until("the program has worked", || sandbox.path(&format!("{name}.go")).exists());
        kill(sandbox.collectors()[0], signal).unwrap();
        let ran = job.wait();
        assert_eq!((ran.status.code(), ran.stdout.lines().count()), (Some(6), 2), "{ran:#?}");
        sandbox.wait_until_profiler_exits();
    }
}
