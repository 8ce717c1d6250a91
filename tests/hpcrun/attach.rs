//! Attaching to processes that are already running.

use nix::sys::signal::{Signal, kill};

use crate::cluster::build;
use crate::rig::{Sandbox, wait_until};

#[test]
fn every_thread_is_sampled_once_and_the_process_runs_on() {
    let sandbox = Sandbox::with(
        "sed -i 's/1, 25/1, 60/' src/regions.f90; gfortran -O2 -g -fopenmp src/regions.f90 -o regions",
    );
    let program = sandbox.start("exec ./regions");
    let process = procfs::process::Process::new(program.pid().as_raw()).unwrap();
    let cpu = || process.stat().map(|stat| (stat.utime + stat.stime) as f64 / 100.0).unwrap();
    wait_until("it is under way", || cpu() > 1.0);
    let before = cpu();
    let (_, profile) = sandbox.record(&format!("-p {0},{0} --duration 1s", program.pid()));
    let (during, total) = (cpu() - before, profile.number("/cpu_seconds"));
    assert!(
        total > 0.2 && total <= during + 0.03 && profile.number("/samples") / 499.0 < 1.2 * during,
        "{total} of {during}"
    );
    for thread in [0, 1] {
        assert_eq!(
            profile.names(&format!("--by function --thread {thread} --focus relax --hide GOMP"))[0],
            "heat::smooth"
        );
    }
    assert!(profile.share_of_stacks("broken") < 0.02);
    assert!(program.wait().succeeded("regions").stdout.contains("checksum"));
}

#[test]
fn ranks_keep_their_numbers_and_ctrl_c_detaches() {
    let sandbox = Sandbox::with(&build("mpich"));
    let _job = sandbox.start("mpiexec.mpich -n 3 ./ranks 0.01 forever");
    let pid = |rank: u32| {
        std::fs::read_to_string(sandbox.path(&format!("ready.{rank}"))).unwrap_or_default()
    };
    wait_until("the ranks run", || (0..3).all(|rank| pid(rank).ends_with('\n')));
    let profiler =
        sandbox.start(&format!("exec hpcrun-rs run -o p -p {},{}", pid(2).trim(), pid(1).trim()));
    wait_until("it has attached", || !sandbox.collectors().is_empty());
    kill(profiler.pid(), Signal::SIGINT).unwrap();
    profiler.wait().succeeded("attach");
    let mut ranks = sandbox.profile("p").names("--by rank");
    ranks.sort();
    assert_eq!(ranks, ["1", "2"]);
    sandbox.run(&format!("kill -0 {} {}", pid(1).trim(), pid(2).trim()));
}

#[test]
fn it_ends_with_the_process_and_refuses_one_that_is_gone() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let (_, profile) = sandbox.record("-p $(./shares 1 >/dev/null & echo $!)");
    profile.assert_mostly(";main;(major|minor);leaf;inlined", 0.95);
    sandbox
        .record("-p $(sh -c 'sleep 100 >&- & echo $$; exec >&-; wait' & sleep 0.2) --duration 0.1")
        .1
        .assert_warns("For those: -p ");
    sandbox.fails("true & wait; hpcrun-rs run -p $!", 125, "does not exist");
}

#[test]
fn another_users_process_is_refused() {
    crate::rig::needs_root("to be a second user");
    let sandbox = Sandbox::new();
    let other = sandbox.start_as_root("exec sleep 100");
    sandbox.fails(&format!("hpcrun-rs run -p {}", other.pid()), 125, "belongs to another user");
    assert_eq!(sandbox.default_profiles(), [""; 0]);
}
