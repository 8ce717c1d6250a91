//! The main job, and that the program cannot tell.

use std::os::unix::process::ExitStatusExt;

use nix::sys::signal::{Signal, kill};

use crate::rig::{Profile, Ran, Sandbox, marked_line, number, wait_until};

const SAMPLERS: [&str; 2] = ["perf", "ptrace"];

/// A thread gets about one sample by ptrace in each of its turns on a CPU, so other programs leave too few.
fn hybrid(mpi: &str) -> Sandbox {
    Sandbox::alone(&format!("mpicc.{mpi} -O2 -g -fopenmp src/hybrid.c -o hybrid"))
}

fn assert_matches_own_clock(sandbox: &Sandbox, ran: &Ran, profile: &Profile) {
    for (rank, mark) in
        [(0, "heavy_part"), (0, "inlined_part"), (1, "heavy_part"), (1, "inlined_part")]
    {
        let line = format!("hybrid.c:{}", marked_line("hybrid.c", mark));
        let measured = profile.seconds(&format!("--rank {rank}"), &line, "self");
        let truth = ran.truth(&format!("{mark}.{rank}"));
        assert!(
            (measured / truth - 1.0).abs() < 0.1,
            "{mark} of rank {rank}: {measured} for {truth}"
        );
    }
    let summary = profile.summary();
    assert_eq!(
        (&summary["ranks"], &summary["finished"], &summary["exit_status"]),
        (&2.into(), &true.into(), &0.into())
    );
    assert!(ran.stdout.lines().all(|line| line.starts_with("truth")), "{}", ran.stdout);
    assert!(ran.stderr.contains("BURN(3 * steps);"), "{}", ran.stderr);
    assert_eq!(ran.stderr.matches(&format!("{}/flame.svg", profile.directory)).count(), 1);
    assert!(sandbox.path(&profile.directory).join("flame.svg").exists());
    // The launcher is not part of it, and each rank's worker can be told from its main thread.
    assert!(
        profile
            .rows("--by thread")
            .iter()
            .all(|row| !row["thread_name"].as_str().unwrap().contains("mpiexec"))
    );
    assert_eq!(
        profile
            .rows("--by thread --focus 'omp hybrid'")
            .iter()
            .filter(|row| number(row, "/self") > 0.0)
            .count(),
        4
    );
    assert!(
        profile
            .stacks("--thread 0 --focus ^solve")
            .iter()
            .all(|(stack, _)| stack.contains(";main;solve"))
    );
}

#[test]
fn hybrid_lines_match_the_programs_clock_under_open_mpi() {
    let sandbox = hybrid("openmpi");
    for sampler in SAMPLERS {
        let (ran, profile) =
            sandbox.record(&format!("--sampler {sampler} -F 499 mpiexec.openmpi -n 2 ./hybrid"));
        assert_matches_own_clock(&sandbox, &ran, &profile);
    }
}

#[test]
#[ignore = "long: the same under Open MPI is a quick test"]
fn hybrid_lines_match_the_programs_clock_under_mpich() {
    let sandbox = hybrid("mpich");
    for sampler in SAMPLERS {
        let (ran, profile) =
            sandbox.record(&format!("--sampler {sampler} -F 499 mpiexec.mpich -n 2 ./hybrid"));
        assert_matches_own_clock(&sandbox, &ran, &profile);
    }
}

#[test]
#[ignore = "long: 2 jobs that fill both cores"]
fn the_per_rank_form_ends_the_same_way() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = hybrid(mpi);
        let ran = sandbox.run(&format!("mpiexec.{mpi} -n 2 hpcrun-rs ./hybrid"));
        let [directory] = &sandbox.default_profiles()[..] else {
            panic!("{:?}", sandbox.default_profiles())
        };
        assert!(directory.starts_with("hpcrun-hybrid-"));
        assert_matches_own_clock(&sandbox, &ran, &sandbox.profile(directory));
    }
}

#[test]
fn streams_and_exit_status_are_the_programs() {
    let sandbox = Sandbox::new();
    for form in [
        "hpcrun-rs -q",
        "hpcrun-rs -q --sampler ptrace",
        "hpcrun-rs -q mpiexec.openmpi -q -n 1",
        "hpcrun-rs -q mpiexec.mpich -n 1",
    ] {
        let ran =
            sandbox.attempt(&format!("printf 'a\\0b' | {form} sh -c 'cat; echo own >&2; exit 42'"));
        assert_eq!(
            (ran.status.code(), &*ran.stdout, &*ran.stderr),
            (Some(42), "a\0b", "own\n"),
            "{form}"
        );
    }
}

#[test]
fn death_by_signal_is_mirrored() {
    let sandbox = Sandbox::new();
    let signals = [libc::SIGSEGV, libc::SIGKILL, libc::SIGPIPE, libc::SIGINT, libc::SIGRTMIN()];
    for (sampler, signal) in
        SAMPLERS.into_iter().flat_map(|sampler| signals.map(|signal| (sampler, signal)))
    {
        let ran = sandbox.attempt(&format!(
            "exec hpcrun-rs --sampler {sampler} -o {sampler}{signal} sh -c 'kill -{signal} $$'"
        ));
        assert_eq!(ran.status.signal(), Some(signal), "{ran:#?}");
        assert_eq!(
            sandbox.profile(&format!("{sampler}{signal}")).summary()["exit_status"],
            128 + signal
        );
    }
}

#[test]
fn the_program_inherits_what_it_would_without_us() {
    let sandbox = Sandbox::new();
    let setup = "trap '' HUP CHLD; ulimit -Sn 100 -Sl 64; umask 027; exec 7</dev/null";
    for probe in [
        "grep -E '^(Sig(Blk|Ign)|Cpus_allowed|Umask)|open files|locked' /proc/self/status /proc/self/limits",
        "ls /proc/self/fd",
        "env -u _",
    ] {
        for ignored in ["", "trap '' PIPE;"] {
            let run = |prefix: &str| {
                sandbox
                    .run(&format!("{setup}; {ignored} exec taskset -c 0 {prefix} {probe}"))
                    .stdout
            };
            for sampler in SAMPLERS {
                assert_eq!(run(&format!("hpcrun-rs -q --sampler {sampler}")), run(""), "{probe}");
            }
        }
    }
}

#[test]
fn a_signal_to_us_reaches_the_program() {
    let sandbox = Sandbox::new();
    let job = sandbox.start(
        "exec hpcrun-rs sh -c 'trap \"exit 9\" TERM; touch ready; while sleep 0.05; do :; done'",
    );
    wait_until("the trap is set", || sandbox.path("ready").exists());
    kill(job.pid(), Signal::SIGTERM).unwrap();
    assert_eq!(job.wait().status.code(), Some(9));
}

#[test]
fn options_come_from_the_environment_too() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let ran = sandbox.run("HPCRUN_RS_OUTPUT='a b' HPCRUN_RS_FREQUENCY=' 199 ' HPCRUN_RS_QUIET=Yes hpcrun-rs ./shares 1");
    assert_eq!(ran.stderr, "");
    let expected = 199.0 * (ran.truth("major") + ran.truth("minor"));
    let samples = sandbox.profile("a b").number("/samples");
    assert!((samples / expected - 1.0).abs() < 0.25, "{samples} samples for {expected}");
    let (ran, flag_wins) = (
        sandbox.run("HPCRUN_RS_QUIET= HPCRUN_RS_FREQUENCY=5 hpcrun-rs run -F 99 -o c -- true"),
        sandbox.profile("c"),
    );
    assert!(ran.stderr.contains("Command") && flag_wins.summary()["frequency"] == 99);
}

#[test]
fn a_binary_without_debug_information_gets_functions_and_one_line_of_advice() {
    let sandbox = Sandbox::with("gcc -O2 src/shares.c -o shares");
    let (ran, profile) = sandbox.record("./shares");
    assert_eq!(profile.names("")[0], "leaf (shares)");
    assert_eq!(ran.stderr.matches(" -g ").count(), 1, "{}", ran.stderr);
    assert!(!ran.stderr.contains("??"));
}

#[test]
fn a_run_too_short_for_a_sample_says_so_and_keeps_its_status() {
    let sandbox = Sandbox::new();
    sandbox.fails("hpcrun-rs -F 1 sh -c 'exit 5'", 5, "No samples: the run was too short");
    assert!(
        sandbox
            .run("hpcrun-rs summary && hpcrun-rs report && hpcrun-rs tree")
            .stdout
            .contains("No samples")
    );
}

#[test]
fn stack_bytes_and_the_environment_never_reach_the_disk() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    // The environment lies on the stack, just above `main`.
    sandbox.run("TOKEN=correct-horse-battery hpcrun-rs -o p ./shares");
    for entry in std::fs::read_dir(sandbox.path("p")).unwrap() {
        let bytes = std::fs::read(entry.unwrap().path()).unwrap();
        let frames =
            (0..bytes.len()).filter(|&at| bytes[at..].starts_with(&[0x28, 0xb5, 0x2f, 0xfd]));
        let mut plain = bytes.clone();
        frames.for_each(|at| {
            _ = std::io::copy(
                &mut zstd::Decoder::new(&bytes[at..]).unwrap().single_frame(),
                &mut plain,
            )
        });
        let text = String::from_utf8_lossy(&plain);
        assert!(text.contains("shares") && !text.contains("correct-horse"));
    }
}

#[test]
fn a_signal_arrives_once_whether_sent_to_us_or_to_the_group() {
    let sandbox = Sandbox::with("gcc src/signals.c -o signals");
    for (sampler, target) in
        SAMPLERS.into_iter().flat_map(|sampler| [(sampler, ""), (sampler, "-")])
    {
        let job = sandbox.start(&format!("exec hpcrun-rs -q --sampler {sampler} ./signals"));
        wait_until("the handler is set", || sandbox.path("ready").exists());
        sandbox.run(&format!("kill -RTMIN -- {target}{}; sleep 0.3; touch go", job.pid()));
        assert_eq!(job.wait().stdout, "1\n", "to {target}PID");
        sandbox.run("rm ready go");
    }
}

#[test]
fn closed_streams_stay_closed_and_pipes_are_not_held_open() {
    let sandbox = Sandbox::new();
    sandbox.fails("hpcrun-rs -q cat <&-", 1, "Bad file descriptor");
    sandbox.run("hpcrun-rs -q sh -c 'exec >&- 3>&-; until [ -e seen ]; do sleep 0.05; done' 3>&1 | { cat; touch seen; }");
}

#[test]
fn a_child_that_outlives_the_command_is_pointed_out() {
    let sandbox = Sandbox::with("cp /bin/sleep lingerer");
    sandbox
        .record("sh -c './lingerer 100 & until grep -q lingerer /proc/$!/comm; do :; done'")
        .1
        .assert_warns("`lingerer` was still running");
}
