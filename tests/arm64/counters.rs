//! Hardware counters. The emulated ones count cycles and instructions exactly, one of each in a
//! nanosecond, but deliver only some of their overflows.

use crate::guest::{Cpu, Guest};
use crate::rig::{assert_share, marked_line};

fn booted(script: &str) -> Guest {
    let guest = Guest::with(Cpu::Plain, "$GCC -pthread src/arm64/counted.c -o counted");
    guest.boot(script);
    guest
}

#[track_caller]
fn assert_threads(guest: &Guest, name: &str, metric: &str, allowed: f64) {
    let (ran, profile) = (guest.ran(name), guest.profile(name));
    for thread in 0..3 {
        let options = format!("--by thread --metric {metric}");
        let count = profile.seconds(&options, &format!("0.{thread}"), "self");
        let truth = ran.truth(&format!("instructions{thread}"));
        assert!((count / truth - 1.0).abs() < allowed, "{name} {thread}: {count}, not {truth}");
    }
}

#[test]
fn instructions_are_exact_on_each_thread_and_give_ipc() {
    let guest = booted(
        "record asked -e PAPI_TOT_CYC,PAPI_TOT_INS ./counted
        record plain ./counted
        record none -e none true
        record lacking -e PAPI_L1_DCM touch out/started
        run events hpcrun-rs events",
    );
    assert_threads(&guest, "asked", "PAPI_TOT_INS", 0.01);
    assert_threads(&guest, "plain", "instructions", 0.01);
    for name in ["asked", "plain"] {
        assert!((guest.profile(name).number("/derived/ipc") - 1.0).abs() < 0.01);
        assert!(
            guest.ran(name).stderr.contains("IPC 1.00")
                && guest.profile(name).warnings().is_empty()
        );
    }
    let asked = guest.profile("asked");
    let hottest = &asked.rows("--metric PAPI_TOT_INS")[0];
    assert_eq!(hottest["name"], format!("counted.c:{}", marked_line("arm64/counted.c", "major")));
    let share = hottest["self"].as_f64().unwrap() / asked.number("/counters/PAPI_TOT_INS");
    assert_share("major", share, 0.75, asked.number("/counter_details/PAPI_TOT_INS/samples"));
    assert!(hottest["derived"]["ipc"].is_f64(), "{hottest:#}");

    assert_eq!(guest.profile("none").summary()["counters"], serde_json::json!({}));
    let lacking = guest.ran("lacking");
    assert!(
        lacking.status.code() == Some(125) && lacking.stderr.contains("this CPU"),
        "{lacking:#?}"
    );
    let events = guest.ran("events").stdout;
    assert!(events.contains("PAPI_TOT_INS") && !events.contains("PAPI_L1_DCM"), "{events}");
}

#[test]
fn more_events_than_counters_are_scaled_and_marked() {
    // The kernel ignores these bits, so each is the count of instructions on a counter of its own.
    let events: Vec<_> = (1..=8).map(|copy| format!("r{copy}0000008")).collect();
    let guest = booted(&format!("record many -e {} ./counted", events.join(",")));
    assert_threads(&guest, "many", &events[0], 0.05);
    let many = guest.profile("many");
    let share = many.number(&format!("/counter_details/{}/running_share", events[0]));
    assert!((0.1..0.9).contains(&share), "{:#}", many.summary());
    assert!(many.show(&format!("report --metric {}", events[0])).contains("scaled, as it ran for"));
}
