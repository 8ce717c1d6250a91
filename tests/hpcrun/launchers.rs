//! Rank identity, launchers' command lines and tight limits, on one host.

use std::os::fd::AsRawFd;

use nix::sys::socket::{self, AddressFamily, Backlog, MsgFlags, SockFlag, SockType, UnixAddr};
use serde_json::json;

use crate::cluster::{assert_hot_lines, build};
use crate::rig::{Sandbox, needs_root, wait_until};

#[test]
fn other_launchers_are_followed_by_their_variables() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o ocean; cp ocean air");
    let slurm = "SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2";
    for variables in [
        "FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=3 FLUX_JOB_ID=ƒ$job",
        "PALS_RANKID=$rank PALS_APID=$job",
        "PMI_ID=$rank MV2_COMM_WORLD_RANK=$rank MV2_COMM_WORLD_SIZE=3 MPIRUN_ID=$job",
        "SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=3 SLURM_STEP_ID=$job PALS_RANKID=$rank PMI_LOCAL_SIZE=3",
        "SLURM_PROCID=$rank SLURM_STEP_NUM_TASKS=3 SLURM_STEP_ID=$job PMI_RANK=$rank PMI_SIZE=3",
        "ALPS_APP_PE=$rank ALPS_APP_ID=$job",
        "JSM_NAMESPACE_RANK=$rank JSM_NAMESPACE_SIZE=3 PMIX_NAMESPACE=$job",
    ] {
        sandbox.run(&format!(
            "rm -rf hpcrun-*; programs=(ocean air ocean)
            for job in 1 2; do for rank in 0 1 2; do {slurm} {variables} hpcrun-rs ./${{programs[rank]}} 0.1 & done; done; wait"
        ));
        let directories = sandbox.default_profiles();
        assert_eq!(directories.len(), 2, "{variables}: {directories:?}");
        for directory in directories {
            let mut ranks = sandbox.profile(&directory).names("--by thread");
            ranks.sort();
            assert_eq!(ranks, ["0.0", "1.0", "2.0"], "{variables}");
        }
    }
}

#[test]
fn a_job_id_that_comes_round_again_gets_a_new_profile() {
    let sandbox = Sandbox::new();
    let job = "for rank in 0 1; do FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=2 FLUX_JOB_ID=7 hpcrun-rs true & done; wait";
    sandbox.run(&format!("{job}; {job}"));
    let directories = sandbox.default_profiles();
    assert_eq!(directories.len(), 2);
    assert!(directories.iter().all(|name| sandbox.profile(name).summary()["threads"] == 2));
}

#[test]
fn a_rank_that_is_a_script_has_its_program_as_thread_zero() {
    let sandbox = Sandbox::with(&format!(
        "{}; printf '#!/bin/sh\\nhostname >/dev/null & ./ranks 0.3; wait\\n' >script; chmod +x script",
        build("openmpi")
    ));
    let (_, profile) = sandbox.record("env SLURM_STEP_ID=0 SLURM_PROCID=1 true");
    assert_eq!(profile.names("--by rank"), ["0"]);
    sandbox.run(
        "SLURM_STEP_ID=0 SLURM_PROCID=1 PMI_RANK=5 hpcrun-rs -o p mpiexec.openmpi -n 2 ./script",
    );
    assert_hot_lines(&sandbox.profile("p"), 0..2);
}

#[test]
fn spawned_ranks_are_numbered_after_their_parents() {
    // Debian builds MPICH on UCX, which cannot spawn.
    let sandbox = Sandbox::with(&build("openmpi"));
    let (_, profile) = sandbox.record(
        "mpiexec.openmpi --mca btl self,tcp --mca btl_tcp_if_include lo -n 2 ./ranks 0.3 spawn",
    );
    let summary = profile.summary();
    assert_eq!(json!([summary["ranks"], summary["finished"]]), json!([4, true]));
    assert_hot_lines(&profile, 0..4);
}

#[test]
fn failing_ranks_still_get_their_summary_in_the_per_rank_form() {
    let sandbox = Sandbox::with(&build("openmpi"));
    sandbox.fails("mpiexec.openmpi -n 2 hpcrun-rs ./ranks 0.3 fail", 3, "hpcrun-ranks-");
}

#[test]
fn what_cannot_be_rewritten_gets_the_form_that_works() {
    let sandbox = Sandbox::with(
        "printf '#!/bin/sh\\ntouch started-$1\\n' | tee mpiexec mpirun_rsh mpiexec_mpt >aprun; chmod +x mpi* aprun",
    );
    for (line, form) in [
        ("mpiexec.mpich -novel 2 touch started", "mpiexec.mpich ... hpcrun-rs ./app"),
        (
            "mpiexec.openmpi --mca orte_fork_agent nice touch started",
            "mpiexec.openmpi ... hpcrun-rs ./app",
        ),
        ("./mpiexec -n 2 app", "./mpiexec ... hpcrun-rs ./app"),
        ("./mpirun_rsh -np 2 a b app", "`./mpirun_rsh ... hpcrun-rs ./app"),
        ("./mpiexec_mpt -n 2 app", "`MPI_SHEPHERD=true ./mpiexec_mpt ... hpcrun-rs ./app"),
        ("./aprun -n 2 app", "./aprun ... hpcrun-rs ./app"),
        ("mpiexec.mpich -n 2 hpcrun-rs touch started", "Keep one of the two"),
    ] {
        sandbox.fails(&format!("hpcrun-rs {line}"), 125, form);
    }
    sandbox.run("test ! -e started -a ! -e started--n");
    assert_eq!(sandbox.default_profiles(), [""; 0]);
    sandbox
        .record("mpiexec.openmpi -n 1 sh -c 'mpiexec.mpich -n 2 true'")
        .1
        .assert_warns("`mpiexec ... hpcrun-rs ./app`");
}

#[test]
fn a_profiler_whose_path_has_spaces_works() {
    let sandbox = Sandbox::with(
        "mkdir 'my tools'; cp $(command -v hpcrun-rs) 'my tools'; echo '-n 2 true' >parts",
    );
    for (name, line) in
        [("a", "mpiexec.openmpi -n 2 true"), ("b", "mpiexec.mpich -configfile parts")]
    {
        sandbox.run(&format!("'my tools/hpcrun-rs' -o 'out {name}' {line}"));
        assert_eq!(sandbox.profile(&format!("out {name}")).summary()["ranks"], 2);
    }
}

#[test]
fn eight_ranks_fit_tight_limits_beside_a_second_job() {
    let sandbox = Sandbox::alone(&format!("{}; gcc -O2 -g src/shares.c -o shares", build("mpich")));
    let jobs = "umask 0; ulimit -l 64; ulimit -Sn 128
        hpcrun-rs -qo other ./shares 1 >/dev/null & hpcrun-rs -o p mpiexec.mpich -n 8 ./ranks 0.3; wait $!";
    needs_root("to be a user whose lockable memory the other tests do not share");
    let script = format!("setpriv --reuid 65533 --regid 65533 --clear-groups bash -ec '{jobs}'");
    let ran = sandbox.start_as_root(&script).wait().succeeded(jobs);
    assert_eq!(ran.stdout.matches("with 128 files and 65536 locked").count(), 8, "{ran:#?}");
    for name in ["p", "other"] {
        let profile = sandbox.profile(name);
        assert!(
            profile.number("/lost_samples") < 0.01 * profile.number("/samples"),
            "{:#}",
            profile.summary()
        );
    }
    assert_hot_lines(&sandbox.profile("p"), 0..8);
}

#[test]
#[ignore = "long: starts 132 ranks"]
fn sixty_four_ranks_make_no_more_files_than_two() {
    let sandbox = Sandbox::new();
    for mpi in ["openmpi", "mpich"] {
        let files = [2, 64].map(|ranks| {
            let (_, profile) = sandbox.record(&format!(
                "mpiexec.{mpi} -n {ranks} awk 'BEGIN {{ while (n++ < 500000); }}'"
            ));
            assert_eq!(profile.summary()["ranks"], ranks);
            sandbox.run(&format!("cd {}; find . | sort", profile.directory)).stdout
        });
        assert_eq!(files[0], files[1]);
    }
    assert_eq!(sandbox.run("ls -A $TMPDIR | grep -v ompi || true").stdout, "");
}

#[test]
fn another_user_can_neither_talk_to_the_collector_nor_take_its_place() {
    needs_root("to be a second user");
    let sandbox = Sandbox::new();
    let ranks = |script: &str| {
        sandbox.start(&format!("for rank in 0 1; do FLUX_TASK_RANK=$rank FLUX_JOB_SIZE=2 FLUX_JOB_ID=$HOME hpcrun-rs -o p sh -c '{script}' & done; wait"))
    };
    let new_socket = || {
        socket::socket(AddressFamily::Unix, SockType::SeqPacket, SockFlag::SOCK_CLOEXEC, None)
            .unwrap()
    };
    let job = ranks("touch ready; until [ -e go ]; do sleep 0.05; done");
    wait_until("the job runs", || sandbox.path("ready").exists());
    let collector = procfs::process::Process::new(sandbox.collectors()[0].as_raw()).unwrap();
    let is_collectors =
        |inode| {
            collector.fd().unwrap().flatten().any(
                |fd| matches!(fd.target, procfs::process::FDTarget::Socket(own) if own == inode),
            )
        };
    let name = procfs::net::unix()
        .unwrap()
        .into_iter()
        .find(|entry| entry.path.is_some() && is_collectors(entry.inode));
    let name = name.unwrap().path.unwrap();
    let address = UnixAddr::new_abstract(&name.as_os_str().as_encoded_bytes()[1..]).unwrap();
    let stranger = new_socket();
    socket::connect(stranger.as_raw_fd(), &address).unwrap();
    assert_eq!(
        socket::recv(stranger.as_raw_fd(), &mut [0], MsgFlags::empty()),
        Ok(0),
        "it is hung up on"
    );
    sandbox.run("touch go");
    job.wait().succeeded("beside a stranger");
    sandbox.wait_until_profiler_exits();

    let squatter = new_socket();
    socket::bind(squatter.as_raw_fd(), &address).unwrap();
    socket::listen(&squatter, Backlog::MAXCONN).unwrap();
    sandbox.run("rm -r p");
    ranks("true").wait().succeeded("beside a squatter");
    assert_eq!(sandbox.profile("p").summary()["ranks"], 2);
    let visitor = socket::accept(&squatter).unwrap();
    assert_eq!(
        socket::recv(visitor.as_raw_fd(), &mut [0], MsgFlags::empty()),
        Ok(0),
        "it is told nothing"
    );
}

#[test]
fn the_doctor_names_each_fix() {
    let sandbox = Sandbox::with("gcc src/refuse.c -o refuse; mkdir -m 555 closed");
    let healthy = sandbox.run("hpcrun-rs doctor").stdout;
    for subject in ["sampling", "descriptors", "launcher", "output"] {
        assert!(healthy.contains(&format!("ok    {subject}")), "{healthy}");
    }
    assert!(sandbox.run("ulimit -l 64; hpcrun-rs doctor").stdout.contains("Raise `ulimit -l`"));
    assert!(sandbox.run("ulimit -n 64; hpcrun-rs doctor").stdout.contains("raise `ulimit -Hn`"));
    assert!(
        sandbox
            .fails("./refuse --ptrace hpcrun-rs doctor", 1, "cannot be profiled")
            .stdout
            .contains("seccomp")
    );
    assert!(
        sandbox
            .fails("hpcrun-rs doctor -o closed/p", 1, "cannot be profiled")
            .stdout
            .contains("another directory")
    );
}

#[test]
fn hydra_reports_the_rank_that_failed_and_not_those_it_killed() {
    let sandbox = Sandbox::with(&build("mpich"));
    for (ending, status) in [("quit", 3), ("assert", libc::SIGABRT)].repeat(2) {
        sandbox.fails(
            &format!("hpcrun-rs mpiexec.mpich -n 2 ./ranks 0.01 {ending}"),
            status,
            "NOT FINISHED",
        );
    }
}

#[test]
fn two_commands_in_one_rank_script_get_a_profile_each() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o first; cp first second");
    sandbox.run("mpiexec.mpich -n 2 sh -c 'hpcrun-rs ./first $PMI_RANK; hpcrun-rs ./second 0.1'");
    let directories = sandbox.default_profiles();
    assert_eq!(directories.len(), 2);
    for name in directories {
        let threads = sandbox.profile(&name).rows("--by thread");
        let is_own = |row: &serde_json::Value| name.contains(row["thread_name"].as_str().unwrap());
        assert!(threads.len() == 2 && threads.iter().all(is_own), "{name}: {threads:#?}");
    }
}

#[test]
fn a_late_rank_of_a_job_of_unknown_size_joins_it() {
    let sandbox = Sandbox::new();
    let ran = sandbox
        .run("for rank in 0 1; do ALPS_APP_PE=$rank ALPS_APP_ID=4 hpcrun-rs -o p true; done");
    assert!(ran.stderr.contains("recording to p") && ran.stderr.contains("2 ranks"), "{ran:#?}");
}

#[test]
fn a_program_named_like_a_launcher_is_profiled() {
    let sandbox = Sandbox::with("cp /bin/true flux; cp /bin/true srun-study");
    sandbox.run("hpcrun-rs ./flux in.dat; hpcrun-rs ./srun-study");
    sandbox.fails("hpcrun-rs ./flux run app", 125, "./flux ... hpcrun-rs ./app");
}
