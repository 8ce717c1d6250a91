//! The two promises: stored profiles open whole, and JSON keeps its keys.
//!
//! `tests/frozen` only ever grows. Change an expected result there only if it was wrong.

use std::collections::BTreeSet;
use std::fs;

use serde_json::Value;

use crate::rig::{Sandbox, source_root};

/// Without the libraries of the host that recorded, only these stay the same in a new merge.
const FROM_JOURNALS: [&str; 3] = ["--by thread", "--by loop", "--by host"];

fn frozen(name: &str) -> String {
    fs::read_to_string(source_root().join("tests/frozen").join(name)).unwrap()
}

fn with_copies() -> Sandbox {
    let (sandbox, folder) = (Sandbox::new(), source_root().join("tests/frozen"));
    let copy = format!(
        "for name in x86-64 aarch64; do cp -r '{}'/$name/run $name; done; chmod -R a+rwX .",
        folder.display()
    );
    sandbox.start_as_root(&copy).wait().succeeded(&copy);
    sandbox
}

fn output(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("hpcrun-rs {command} --format json")).stdout)
        .unwrap()
}

/// Later releases may add keys.
#[track_caller]
fn assert_has(found: &Value, expected: &Value, at: &str) {
    match (found, expected) {
        (_, Value::Object(keys)) => {
            keys.iter().for_each(|(key, own)| assert_has(&found[key], own, &format!("{at}.{key}")))
        }
        (Value::Array(found), Value::Array(expected)) => {
            assert_eq!(found.len(), expected.len(), "{at}");
            found
                .iter()
                .zip(expected)
                .for_each(|(found, expected)| assert_has(found, expected, at));
        }
        (Value::Number(found), Value::Number(expected)) => {
            assert!(
                (found.as_f64().unwrap() / expected.as_f64().unwrap() - 1.0).abs() < 1e-9
                    || found.as_f64() == expected.as_f64(),
                "{at}: {found}, not {expected}"
            )
        }
        _ => assert_eq!(found, expected, "{at}"),
    }
}

#[test]
fn stored_profiles_and_journals_give_their_reports() {
    let sandbox = with_copies();
    for name in ["x86-64", "aarch64"] {
        let expected: serde_json::Map<_, _> =
            serde_json::from_str(&frozen(&format!("{name}/expected.json"))).unwrap();
        sandbox.run(&format!("mkdir alone{name}; mv {name}/profile alone{name}"));
        for (view, expected) in &expected {
            assert_has(
                &output(&sandbox, &format!("{view} alone{name}")),
                expected,
                &format!("{name} {view}"),
            );
        }
        for view in FROM_JOURNALS.map(|options| format!("report -n 0 {options}")) {
            assert_has(
                &output(&sandbox, &format!("{view} {name}")),
                &expected[&view],
                &format!("journal of {name} {view}"),
            );
        }
    }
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
    let sandbox = with_copies();
    for section in frozen("keys.txt").split("\n\n") {
        let ((command, expected), mut keys) = (section.split_once('\n').unwrap(), BTreeSet::new());
        add_keys(&output(&sandbox, command), "", &mut keys);
        let missing: Vec<_> =
            expected.split_whitespace().filter(|key| !keys.contains(*key)).collect();
        assert!(missing.is_empty(), "{command} lacks {missing:?}");
    }
}
