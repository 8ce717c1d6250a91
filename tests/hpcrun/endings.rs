//! However the job ends, or we fail, the rest is unharmed.

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::cluster::{HYDRA, OPEN_MPI, SRUN, assert_hot_lines, build};
use crate::rig::{Hosts, Job, Ran, Sandbox, wait_until};

/// The most that an ending may lose.
const LAST_SECOND: std::time::Duration = std::time::Duration::from_secs(1);

/// Starts the job, and waits until its work is a second old.
fn start_working(hosts: &Hosts, launcher: &str, name: &str) -> Job {
    hosts.sandbox.run("rm -f ready.*");
    let job = hosts.start(&format!("exec hpcrun-rs -o {name} {launcher} ./ranks 0.3 forever"));
    wait_until("the ranks have worked", || {
        (0..4).all(|rank| hosts.sandbox.path(&format!("ready.{rank}")).exists())
    });
    std::thread::sleep(LAST_SECOND);
    job
}

#[track_caller]
fn assert_nothing_is_lost(sandbox: &Sandbox, name: &str) {
    let profile = sandbox.profile(name);
    let summary = profile.summary();
    assert!(
        summary["finished"] == false
            && summary["ranks"] == 4
            && summary["unfinished_ranks"].as_array().is_some_and(|ranks| !ranks.is_empty()),
        "{name}: {summary:#}"
    );
    assert_hot_lines(&profile, 0..4);
    for view in ["tree", "annotate", "flame -o -", "export --format folded"] {
        assert!(profile.show(view).contains("_work"), "{name}: {view}");
    }
}

fn check_endings(hosts: &Hosts, launcher: &str) {
    let sandbox = &hosts.sandbox;
    let check = |name: &str| {
        sandbox.wait_until_profiler_exits();
        assert_nothing_is_lost(sandbox, name);
    };
    for ending in ["abort", "crash"] {
        let run =
            |prefix: &str| hosts.start(&format!("{prefix} {launcher} ./ranks 0.3 {ending}")).wait();
        let ran = run(&format!("hpcrun-rs -o {ending}"));
        assert!(!ran.status.success() && ran.stderr.contains("NOT FINISHED"), "{ran:#?}");
        // Hydra and Slurm fold in the status of each rank that they kill, in any order.
        assert!(launcher != OPEN_MPI || ran.status == run("").status, "{ran:#?}");
        check(ending);
    }
    let job = start_working(hosts, launcher, "interrupted");
    assert_nothing_is_lost(sandbox, "interrupted");
    // srun wants a second Ctrl-C within a second.
    for _ in 0..if launcher == SRUN { 2 } else { 1 } {
        killpg(job.pid(), Signal::SIGINT).unwrap();
        std::thread::sleep(LAST_SECOND / 10);
    }
    assert!(job.wait().stderr.contains("NOT FINISHED"));
    check("interrupted");

    // A batch system ends a job at its time limit in this way.
    let job = start_working(hosts, launcher, "terminated");
    kill(job.pid(), Signal::SIGTERM).unwrap();
    assert!(job.wait().stderr.contains("NOT FINISHED"));
    check("terminated");

    let job = start_working(hosts, launcher, "killed");
    let is_in_job = |words: &[String]| {
        words.iter().any(|word| word.contains("hpcrun-rs") || word.ends_with("ranks"))
    };
    let victims: Vec<Pid> = sandbox
        .processes()
        .into_iter()
        .filter(|(_, words)| is_in_job(words))
        .map(|p| p.0)
        .collect();
    for signal in [Signal::SIGSTOP, Signal::SIGKILL] {
        victims.iter().for_each(|&pid| _ = kill(pid, signal));
    }
    job.wait();
    assert!(!sandbox.path("killed/profile").exists());
    check("killed");
}

#[test]
fn every_ending_under_open_mpi() {
    check_endings(&Hosts::with(&build("openmpi")), OPEN_MPI);
}

#[test]
#[ignore = "long: 5 jobs on two hosts"]
fn every_ending_under_hydra() {
    check_endings(&Hosts::with(&build("mpich")), HYDRA);
}

#[test]
#[ignore = "long: 7 jobs under Slurm"]
fn every_ending_under_srun() {
    let hosts = Hosts::with(&build("mpich")).and_slurm();
    for (name, ending) in
        [("cancelled", "scancel --user nobody"), ("swept", "scancel --user nobody --signal KILL")]
    {
        let job = start_working(&hosts, SRUN, name);
        hosts.run(ending);
        assert!(!job.wait().status.success());
        hosts.sandbox.wait_until_profiler_exits();
        assert_nothing_is_lost(&hosts.sandbox, name);
    }
    check_endings(&hosts, SRUN);
}

#[test]
#[ignore = "long: Slurm's shortest limit is a minute"]
fn slurms_time_limit() {
    let hosts = Hosts::with(&build("mpich")).and_slurm();
    let ran = hosts.start(&format!("hpcrun-rs -o p {SRUN} --time 1 ./ranks 0.3 forever")).wait();
    assert!(ran.stderr.contains("TIME LIMIT") && ran.stderr.contains("NOT FINISHED"), "{ran:#?}");
    hosts.sandbox.wait_until_profiler_exits();
    assert_nothing_is_lost(&hosts.sandbox, "p");
}

#[test]
#[ignore = "long: it waits for 19 s"]
fn the_job_survives_a_dead_or_stalled_collector() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let script =
        "./shares; sleep 1; touch worked; until [ -e go ]; do sleep 0.05; done; ./shares; exit 6";
    for (number, form) in ["hpcrun-rs -o p", "hpcrun-rs -o p mpiexec.mpich -n 1"].iter().enumerate()
    {
        for signal in [Signal::SIGKILL, Signal::SIGSTOP] {
            sandbox.run("rm -rf p go worked");
            let job = sandbox.start(&format!("{form} sh -c '{script}'"));
            wait_until("the program has worked", || sandbox.path("worked").exists());
            kill(sandbox.collectors()[0], signal).unwrap();
            sandbox.run("touch go");
            let ran = job.wait();
            assert_eq!(
                (ran.status.code(), ran.stdout.matches("truth major").count()),
                (Some(6), 2),
                "{ran:#?}"
            );
            assert!(
                ran.stderr.contains("died or stalled") && ran.stderr.contains("shares.c:"),
                "{number}: {ran:#?}"
            );
            sandbox.profile("p").assert_warns("later samples are missing");
            sandbox.wait_until_profiler_exits();
        }
    }
}

#[test]
fn the_job_survives_a_full_disk() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares; mkdir small");
    // Many different stacks after the disk is full, so that the journal outgrows its last page.
    let program = "./shares; sleep 1; cat /dev/zero >small/filler 2>/dev/null; for n in $(seq 1500); do /bin/true; done; echo done; exit 6";
    let script =
        format!("mount -t tmpfs -o size=64k small small; hpcrun-rs -o small/p sh -c '{program}'");
    let ran = sandbox.fails(
        &format!("unshare -Urm sh -c {}", shlex::try_quote(&script).unwrap()),
        6,
        "No space left on device",
    );
    assert!(
        ran.stdout.ends_with("done\n")
            && ran.stderr.contains("later samples are missing: it could not be written (No space")
            && !ran.stderr.contains("did not finish")
            && ran.stderr.contains("shares.c:"),
        "{ran:#?}"
    );
}

/// Runs `script` beside `small`, a file system of this many kilobytes.
fn with_small_disk(sandbox: &Sandbox, kilobytes: u32, script: &str) -> Ran {
    let script = format!("mkdir small; mount -t tmpfs -o size={kilobytes}k small small; {script}");
    sandbox.run(&format!("unshare -Urm bash -ec {}", shlex::try_quote(&script).unwrap()))
}

#[test]
fn a_run_on_a_full_disk_keeps_its_true_time_and_the_cause_for_later_readers() {
    let sandbox = Sandbox::with("gcc -O2 -g src/storms.c -o storms");
    let program =
        "./storms map 0.1; sleep 1; cat /dev/zero >small/filler 2>/dev/null; ./storms recurse 2";
    let script =
        format!("hpcrun-rs -qo small/p mpiexec.mpich -n 1 sh -c '{program}'; cp -r small/p p");
    with_small_disk(&sandbox, 256, &script);
    let profile = sandbox.profile("p");
    assert!(profile.number("/wall_seconds") > 3.1, "{:#}", profile.summary());
    profile.assert_warns("No space left on device");
    assert!(!profile.warnings().concat().contains("damaged"), "{:#?}", profile.warnings());
}

#[test]
fn samples_wait_for_a_full_disk_and_count_once() {
    let sandbox = Sandbox::with("gcc -O2 -g src/storms.c -o storms");
    let program = "cat /dev/zero >small/filler 2>/dev/null; ./storms recurse 4; rm small/filler";
    let ran = with_small_disk(
        &sandbox,
        20_000,
        &format!("hpcrun-rs -qo small/p sh -c '{program}'; cp -r small/p p"),
    );
    let profile = sandbox.profile("p");
    let expected = 499.0 * ran.truth("cpu");
    let counted = profile.number("/samples") + profile.number("/lost_samples");
    assert!((0.9..1.1).contains(&(counted / expected)), "{expected}: {:#}", profile.summary());
    assert!(
        profile.summary()["finished"] == true && !profile.warnings().concat().contains("journal")
    );
    let log = sandbox.run("cat p/*.log").stdout;
    assert!(
        log.contains("cannot write the journal: No space") && log.contains("written again"),
        "{log}"
    );
}

#[test]
fn a_journal_that_gets_no_chunk_at_all_has_its_cause_named() {
    let sandbox = Sandbox::with("gcc -O2 -g src/storms.c -o storms");
    let ran = sandbox.run("ulimit -f 4; hpcrun-rs -o p -F 4999 ./storms recurse 1");
    assert!(ran.stderr.contains("could not be written (File too large"), "{ran:#?}");
    sandbox.profile("p").assert_warns("File too large");
}
