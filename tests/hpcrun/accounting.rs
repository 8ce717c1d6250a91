//! Every CPU second is in the profile, under the right label.

use nix::sys::signal::{Signal, kill};

use crate::processes::CHANGES;
use crate::rig::{
    Profile, Ran, Sandbox, assert_share, marked_line, needs_root, number, wait_until,
};

const COLLECTOR_LIMIT: f64 = 100e6;

#[track_caller]
fn assert_total_is_the_clock(ran: &Ran, profile: &Profile) {
    let (total, clock) = (profile.number("/cpu_seconds"), ran.truth("cpu"));
    assert!((total / clock - 1.0).abs() < 0.02, "{total} for {clock}");
    assert!((1e6..COLLECTOR_LIMIT).contains(&profile.number("/collector/peak_bytes")));
}

/// The thread that makes the system calls has their time, and the other has at most `stalled` more.
#[track_caller]
fn assert_kernel_time_is_on_its_thread(ran: &Ran, profile: &Profile, stalled: f64) {
    assert_total_is_the_clock(ran, profile);
    let busiest = profile.names("--by thread").remove(0);
    let summary = profile.json(&format!("summary --thread {}", busiest.trim_start_matches("0.")));
    let kernel = number(&summary, "/cpu_seconds_in/kernel");
    assert!(kernel > 0.9 * ran.truth("kernel_thread"), "{kernel}");
    assert!(profile.number("/cpu_seconds_in/kernel") < kernel + 0.06 + stalled);
}

#[test]
fn time_in_system_calls_is_the_kernels_and_its_threads() {
    let sandbox = Sandbox::with(CHANGES);
    for command in ["./changes kernel", "sh -c './changes kernel; true'"] {
        let (ran, profile) = sandbox.record(command);
        assert_kernel_time_is_on_its_thread(&ran, &profile, ran.truth("stalled"));
    }
}

#[test]
fn kernel_time_is_on_the_line_that_entered_the_kernel_in_every_view() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/entries.c -o entries");
    let (ran, profile) = sandbox.record("./entries");
    for mark in ["write", "touch"] {
        let (line, truth) = (marked_line("entries.c", mark), ran.truth(mark));
        let on_line = |view| {
            let rows = profile.json(view)["rows"].take();
            let rows = rows.as_array().unwrap().iter().filter(|row| row["line"] == line);
            rows.map(|row| number(row, "/self")).sum::<f64>()
        };
        let seconds = on_line("report -n 0");
        assert!((0.75..1.2).contains(&(seconds / truth)), "{mark}: {seconds} of {truth}");
        assert!((on_line("annotate --file entries.c") - seconds).abs() < 1e-6, "{mark}");
    }
    let diagnosis = profile.json("diagnose");
    let io = diagnosis["findings"].as_array().unwrap().iter().find(|own| own["kind"] == "io");
    let (told, listed) = (number(io.unwrap(), "/seconds"), profile.number("/worker_seconds_in/io"));
    assert!((told / listed - 1.0).abs() < 0.01, "{told} and {listed}");
}

#[test]
fn parts_of_the_time_add_up_to_the_whole_run() {
    let sandbox = Sandbox::with("mpicc.openmpi -O2 -g src/late.c -o late");
    let (_, profile) = sandbox.record("mpiexec.openmpi --oversubscribe -n 4 ./late balanced");
    for options in ["--by function", "--by rank", "--by category --metric wall"] {
        let whole = profile.rows(options);
        for windows in [&["0.."][..], &["0..0.3s", "0.3s..0.9s", "0.9s.."]] {
            let parts =
                windows.iter().flat_map(|time| profile.rows(&format!("{options} --time {time}")));
            let parts: Vec<_> = parts.collect();
            for row in &whole {
                let sum = |rows: &[serde_json::Value]| {
                    let alike = rows.iter().filter(|own| own["name"] == row["name"]);
                    alike.map(|own| number(own, "/self")).sum::<f64>()
                };
                assert!(
                    (sum(&parts) - sum(&whole)).abs() < 1e-5,
                    "{windows:?}: {} for {row}",
                    sum(&parts)
                );
            }
        }
    }
}

#[test]
fn a_program_in_step_with_the_sampling_rate_cannot_hide() {
    let sandbox = Sandbox::alone("gcc -O2 -g src/metronome.c -o metronome");
    for (rate, seconds) in [(499, 1.0), (100, 2.5)] {
        let (_, profile) = sandbox.record(&format!("-F {rate} ./metronome {rate} {seconds}"));
        assert_share("brief", profile.share(";brief"), 0.25, profile.number("/samples"));
    }
}

#[test]
fn stored_system_calls_need_no_allowance_for_stalls() {
    let sandbox = Sandbox::new();
    let (ran, profile) = sandbox.replay("kernel");
    assert_kernel_time_is_on_its_thread(&ran, &profile, 0.0);
}

#[test]
fn kernel_frames_have_names_where_the_kernel_may_be_sampled() {
    needs_root("to sample the kernel");
    let sandbox = Sandbox::with(CHANGES);
    let ran = sandbox.start_as_root("hpcrun-rs -o p ./changes kernel").wait().succeeded("as root");
    let profile = sandbox.profile("p");
    assert_total_is_the_clock(&ran, &profile);
    profile.assert_mostly(";call_kernel;read;.*(sys_read|vfs_read|read_zero)", 0.5);
}

#[test]
#[ignore = "long: 20 s of CPU time"]
fn twenty_thousand_brief_threads_are_unsampled_time() {
    let sandbox = Sandbox::with(CHANGES);
    let (ran, profile) = sandbox.record("./changes threads 20000");
    assert_total_is_the_clock(&ran, &profile);
    assert_eq!(profile.summary()["threads"], 20_001);
    // Each thread times its own millisecond. Making and ending it is the kernel's work.
    let not_kernel = profile.number("/cpu_seconds") - profile.number("/cpu_seconds_in/kernel");
    assert!(not_kernel > 0.95 * 20.0, "{:#}", profile.summary());
    profile.assert_warns("A higher -F");
}

#[test]
#[ignore = "long: loads a library 5,000 times"]
fn five_thousand_dlopen_cycles_leave_two_libraries() {
    let sandbox = Sandbox::with(CHANGES);
    let (ran, profile) = sandbox.record("./changes cycles 5000");
    assert_total_is_the_clock(&ran, &profile);
    assert!(profile.share_of_stacks("broken") < 0.01, "{:#}", profile.summary());
    profile.assert_mostly(";enter;plugin_a", 0.35);
    profile.assert_mostly(";enter;plugin_b", 0.35);
}

#[test]
fn samples_lost_while_the_collector_stalls_are_counted_and_not_called_the_kernels() {
    let sandbox = Sandbox::with("gcc -O2 -g src/shares.c -o shares");
    let job = sandbox.start(
        "hpcrun-rs -o p sh -c 'touch started; until [ -e stalled ]; do sleep 0.05; done
        ./shares 1; touch worked; until [ -e resumed ]; do sleep 0.05; done; ./shares 0.5'",
    );
    for (cue, signal, answer) in
        [("started", Signal::SIGSTOP, "stalled"), ("worked", Signal::SIGCONT, "resumed")]
    {
        wait_until(cue, || sandbox.path(cue).exists());
        kill(sandbox.collectors()[0], signal).unwrap();
        sandbox.run(&format!("touch {answer}"));
    }
    job.wait().succeeded("a stalled collector");
    let profile = sandbox.profile("p");
    assert!(profile.number("/lost_samples") > 300.0 && profile.number("/cpu_seconds") > 1.5);
    assert!(profile.number("/cpu_seconds_in/unsampled") > 0.7, "{:#}", profile.summary());
    profile.assert_warns("samples were lost");
}
