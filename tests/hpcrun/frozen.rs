//! The two promises: the runs of a release open whole in every later one, and JSON keeps its keys.
//!
//! `tests/frozen` only ever grows. Change an expected result there only if it was wrong. Each run is
//! in format 1, beside the first release's answers: `expected.json` for its profile, and
//! `expected-journals.json` for its journals alone, merged by `tests/rigs/isolated`.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::rig::{Sandbox, stored_text};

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

/// Asserts that `found` has all that `expected` has. Later releases may add keys.
#[track_caller]
pub fn assert_has(found: &Value, expected: &Value, at: &str) {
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
            assert!(
                (found - expected).abs() <= 1e-9 * expected.abs(),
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
        let answers: Map<_, _> =
            serde_json::from_str(&stored_text(&format!("{name}/{answers}"))).unwrap();
        for (view, expected) in &answers {
            let view = format!("{view} {form}");
            assert_has(&answer(&sandbox, "hpcrun-rs", &view), expected, &format!("`{view}`"));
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
