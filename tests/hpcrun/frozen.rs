//! The two promises: the runs of a release open whole in every later one, and JSON keeps its keys.
//!
//! `tests/frozen` only ever grows. Change an expected result there only if it was wrong. Each run is beside
//! the answers of the release that recorded it: `expected.json` for its profile, and `expected-journals.json`
//! for its journals alone, merged by `tests/rigs/isolated`. The runs outside `format-2` are of the first release.
//! It lost the callers that end in a tail call, so `corrected.json` has the tables that a new merge changes.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::rig::{Sandbox, number, stored_text};

const HAVE_TAIL_CALLS: [&str; 2] = ["x86-64", "aarch64"];

/// What `program` says for `view`: its JSON, or the lines of an export.
#[track_caller]
pub fn answer(sandbox: &Sandbox, program: &str, view: &str) -> Value {
    if view.starts_with("export") {
        return sandbox.run(&format!("{program} {view}")).stdout.lines().collect();
    }
    serde_json::from_str(&sandbox.run(&format!("{program} {view} --format json")).stdout).unwrap()
}

/// The opening words of each warning, since a later release may word its advice better. It may also
/// group the warnings about missing binaries in another way, so those count as one.
fn subjects(warnings: &Value) -> BTreeSet<String> {
    const MISSING: &str = "was deleted or rebuilt";
    let texts = warnings.as_array().unwrap().iter().map(|warning| warning.as_str().unwrap());
    let texts = texts.map(|text| if text.contains(MISSING) { MISSING } else { text });
    texts.map(|text| text.chars().take(60).collect()).collect()
}

/// Asserts that the answer for `view` is the first release's, but for what has been corrected since.
#[track_caller]
pub fn assert_same_answer(found: &Value, expected: &Value, view: &str) {
    let mut expected = expected.clone();
    if let Some(Value::Array(findings)) = take(&mut expected, "findings") {
        assert_keeps_findings(found, &findings, view);
    }
    if view.starts_with("diagnose") {
        let estimates = ["efficiency", "waiting_seconds", "causes", "serial", "warnings"];
        estimates.into_iter().for_each(|key| drop(take(&mut expected, key)));
    }
    let is_window = view.contains("--time") || view.contains("--phase");
    if is_window && view.starts_with("report") && expected["unit"] != "events" {
        return assert_splits_alike(found, &expected, view);
    }
    if is_window {
        // Rows without events are in the order of their times, which have moved too.
        take_everywhere(&mut expected, "wall");
        let mut found = found.clone();
        for rows in [&mut found, &mut expected].into_iter().filter_map(|all| all.get_mut("rows")) {
            rows.as_array_mut().unwrap().retain(|row| row["total"] != 0);
        }
        return assert_has(&found, &expected, &format!("`{view}`"));
    }
    assert_has(found, &expected, &format!("`{view}`"));
}

fn take(value: &mut Value, key: &str) -> Option<Value> {
    value.as_object_mut()?.remove(key)
}

fn take_everywhere(value: &mut Value, key: &str) {
    take(value, key);
    match value {
        Value::Object(all) => all.values_mut().for_each(|own| take_everywhere(own, key)),
        Value::Array(all) => all.iter_mut().for_each(|own| take_everywhere(own, key)),
        _ => {}
    }
}

/// The findings are worded and weighed anew, but none may be lost, except for two that were guesses.
#[track_caller]
fn assert_keeps_findings(found: &Value, expected: &[Value], view: &str) {
    for kind in expected.iter().map(|finding| &finding["kind"]) {
        let is_kept = found["findings"].as_array().unwrap().iter().any(|own| own["kind"] == *kind);
        let is_guess = kind == "communication" || kind == "openmp_overhead";
        assert!(is_kept || is_guess, "`{view}` lacks {kind}: {found:#}");
    }
}

/// The first release counted the ticks of a window, which did not add up to the run. Now they split its
/// totals. That moves the larger rows by up to a fifth. It also showed unsampled time as the kernel's.
#[track_caller]
fn assert_splits_alike(found: &Value, expected: &Value, view: &str) {
    let name = |row: &Value| row["name"].as_str().unwrap().replace("[unsampled]", "[kernel]");
    let sum = |answer: &Value, like: &Value| {
        let rows = answer["rows"].as_array().unwrap().iter().filter(|row| name(row) == name(like));
        rows.map(|row| number(row, "/self")).sum::<f64>()
    };
    let total = number(expected, "/total");
    assert!((number(found, "/total") - total).abs() <= 0.2 * total, "`{view}`: {found:#}");
    for row in expected["rows"].as_array().unwrap() {
        let [found, expected] = [found, expected].map(|answer| sum(answer, row));
        assert!(
            (found - expected).abs() <= 0.2 * expected + 0.03 * total,
            "`{view}`: {found} for {row}"
        );
    }
}

/// Asserts that `found` has all that `expected` has. Later releases may add keys.
#[track_caller]
fn assert_has(found: &Value, expected: &Value, at: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            for (key, expected) in expected {
                let Some(found) = found.get(key) else { panic!("{at} lacks the key {key}") };
                if key == "warnings" {
                    assert_eq!(subjects(found), subjects(expected), "{at}.warnings");
                } else {
                    assert_has(found, expected, &format!("{at}.{key}"));
                }
            }
        }
        (Value::Array(found), Value::Array(expected)) => {
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_has(found, expected, &format!("{at}[{index}]"));
            }
            assert_eq!(found.len(), expected.len(), "the length of {at}");
        }
        (Value::Number(found), Value::Number(expected)) => {
            let [found, expected] = [found, expected].map(|number| number.as_f64().unwrap());
            // The first release took the CPU time of a wait for another thread for work.
            let slack = if at.contains("_seconds_in.") { 0.001 } else { 0.0 };
            assert!(
                (found - expected).abs() <= slack + 1e-9 * expected.abs(),
                "{at}: {found}, not {expected}"
            );
        }
        _ => assert_eq!(found, expected, "{at}"),
    }
}

/// Checks the stored run `name` in each form in which a user may have kept it.
fn assert_opens_whole(name: &str) {
    let sandbox = Sandbox::new();
    sandbox.copy_stored(name);
    for (form, preparation, answers) in [
        ("profile-alone", "cd $form; rm -rf *.journal run.json images", "expected.json"),
        ("untouched", "", "expected.json"),
        ("journals-alone", "rm $form/profile; isolated merge $form", "expected-journals.json"),
        // The names of the missing libraries then come from the old profile.
        ("merged-again", "isolated merge $form", "expected.json"),
    ] {
        sandbox.run(&format!("form={form}; cp -r {name} $form; {preparation}"));
        let stored = |file| {
            serde_json::from_str::<Map<_, _>>(&stored_text(&format!("{name}/{file}"))).unwrap()
        };
        let mut answers = stored(answers);
        let corrected =
            HAVE_TAIL_CALLS.contains(&name).then(|| stored("corrected.json").remove(form));
        for (view, tables) in
            corrected.flatten().iter().flat_map(|views| views.as_object().unwrap())
        {
            tables
                .as_object()
                .unwrap()
                .iter()
                .for_each(|(key, rows)| answers[view][key] = rows.clone());
        }
        for (view, expected) in &answers {
            let view = format!("{view} {form}");
            assert_same_answer(&answer(&sandbox, "hpcrun-rs", &view), expected, &view);
        }
    }
}

/// Two ranks of two OpenMP threads, with a counter and a rate that eases.
#[test]
fn a_hybrid_run_from_x86_64_opens_whole() {
    assert_opens_whole("x86-64");
}

#[test]
fn an_openmp_run_from_aarch64_opens_whole() {
    assert_opens_whole("aarch64");
}

/// Three hosts, of which one refuses to sample and one lacks a counter, with pauses and phases.
#[test]
fn a_run_on_a_cluster_opens_whole() {
    assert_opens_whole("cluster");
}

/// Killed with its collector, so the journal has no ending. It has kernel frames, generated code,
/// loops, blocked time, and stacks that are recovered, uncertain and broken.
#[test]
fn a_killed_run_opens_whole() {
    assert_opens_whole("killed");
}

/// The journal is a checkpoint, and the profile is large enough to hold pooled threads and findings.
#[test]
fn a_long_run_of_many_threads_opens_whole() {
    assert_opens_whole("long");
}

/// They have memory and a counter, messages, many threads, and Python that was sampled by ptrace.
#[test]
fn runs_of_format_2_from_x86_64_open_whole() {
    ["heat", "ring", "threads", "python"]
        .iter()
        .for_each(|name| assert_opens_whole(&format!("format-2/{name}")));
}

#[test]
fn a_run_of_format_2_from_aarch64_opens_whole() {
    assert_opens_whole("format-2/aarch64");
}

fn add_keys(value: &Value, path: &str, keys: &mut BTreeSet<String>) {
    let kind = match value {
        Value::Object(all) => {
            all.iter().for_each(|(key, own)| add_keys(own, &format!("{path}.{key}"), keys));
            "object"
        }
        Value::Array(all) => {
            all.iter().for_each(|own| add_keys(own, &format!("{path}[]"), keys));
            "array"
        }
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Bool(_) => "boolean",
        Value::Null => "null",
    };
    keys.extend([format!("{path}:{kind}"), format!("{path}:null")]);
}

#[test]
fn json_keeps_every_key_and_its_type() {
    let sandbox = Sandbox::new();
    sandbox.copy_stored("x86-64");
    sandbox.copy_stored("aarch64");
    for section in stored_text("keys.txt").split("\n\n") {
        let (command, expected) = section.split_once('\n').unwrap();
        let mut keys = BTreeSet::new();
        add_keys(&answer(&sandbox, "hpcrun-rs", command), "", &mut keys);
        let missing: Vec<_> =
            expected.split_whitespace().filter(|key| !keys.contains(*key)).collect();
        assert!(missing.is_empty(), "{command} lacks {missing:?}");
    }
}
