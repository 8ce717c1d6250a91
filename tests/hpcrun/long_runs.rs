//! A long run's rate eases and its journal stays small, and its totals stay true.

use std::fs;

use crate::rig::{Sandbox, assert_share, field, wait_until};

#[test]
fn easing_reaches_old_and_new_threads_and_keeps_each_parts_time() {
    let sandbox = Sandbox::alone("gcc -O2 -g -pthread src/stages.c -o stages");
    let (ran, profile) = sandbox.record("-F 4000 --ease-after 500ms ./stages");
    let (after, cpu) = (profile.number("/eased_after_seconds"), profile.number("/cpu_seconds"));
    assert!(
        profile.number("/eased_frequency") == 250.0 && after < ran.truth("first_ended"),
        "{:#}",
        profile.summary()
    );
    assert!(ran.stderr.contains("s at 250 Hz"), "{ran:?}");
    assert!((cpu / ran.truth("cpu") - 1.0).abs() < 0.02, "{cpu}");
    for part in ["first", "old_thread", "new_thread", "child"] {
        assert_share(
            part,
            profile.seconds("--by function", part, "total") / cpu,
            ran.truth(part) / cpu,
            250.0 * cpu,
        );
    }
    let threads = profile.rows("--by thread").len();
    let samples = (0..threads).map(|thread| {
        profile.json(&format!("summary --thread {thread}"))["samples"].as_f64().unwrap()
    });
    let later: f64 = samples.skip(1).sum();
    let expected = 250.0
        * ["old_thread", "new_thread", "child"].map(|part| ran.truth(part)).iter().sum::<f64>();
    assert!((0.8..1.5).contains(&(later / expected)), "{later} samples, not {expected}");

    let (_, fixed) = sandbox.record("-F 4000 ./stages");
    assert!(
        field(&fixed.summary(), "/eased_frequency").is_null()
            && fixed.number("/samples") > 3000.0 * fixed.number("/cpu_seconds")
    );
}

#[test]
fn a_merge_during_the_run_does_not_take_the_closing_checkpoint_for_damage() {
    let sandbox = Sandbox::with("gcc -O2 -g src/branching.c -o branching");
    let job = sandbox.start("hpcrun-rs -o p -F 20000 ./branching stop");
    let size = || {
        let mut entries = fs::read_dir(sandbox.path("p")).into_iter().flatten().flatten();
        let journal =
            entries.find(|entry| entry.file_name().to_string_lossy().ends_with(".journal"));
        journal.and_then(|journal| journal.metadata().ok()).map_or(0, |metadata| metadata.len())
    };
    wait_until("the journal is large", || size() > 140 << 10);
    sandbox.run("hpcrun-rs merge p; cp -r p early; touch stop");
    let before = size();
    job.wait().succeeded("the job");
    assert!(size() < before, "{} bytes", size());
    let [early, whole] = ["early", "p"].map(|name| sandbox.profile(name).number("/samples"));
    sandbox.run("cp early/profile p");
    let summary = sandbox.profile("p").summary();
    assert!(
        early < whole && summary["samples"] == whole && summary["finished"] == true,
        "{summary:#}"
    );
}

#[test]
fn after_easing_brief_threads_keep_their_counts_and_their_lost_samples_are_no_change() {
    let sandbox = Sandbox::with("gcc -O2 -g -pthread src/stages.c -o stages");
    let record = |name, easing| {
        format!("hpcrun-rs -qo {name} -F 1000 -e page-faults {easing} ./stages brief")
    };
    sandbox.run(&[record("held", ""), record("eased", "--ease-after 500ms")].join("\n"));
    let eased = sandbox.profile("eased");
    let faults = |options| {
        eased.json(&format!("report --metric page-faults {options}"))["total"].as_f64().unwrap()
    };
    assert!(faults("--time 0s..") > 0.95 * faults("") && faults("") > 100.0 * 512.0);
    let warnings = eased.summary()["warnings"].to_string();
    assert!(warnings.contains("(16.0 ms). With -F the rate does not ease"), "{warnings}");
    let diff = sandbox.run("hpcrun-rs diff held eased --format json").stdout;
    let diff: serde_json::Value = serde_json::from_str(&diff).unwrap();
    let brief = diff["rows"].as_array().unwrap().iter().find(|row| row["name"] == "brief").unwrap();
    assert!(brief["before"].as_f64() > Some(0.2) && brief["significant"] == false, "{diff:#}");
}
