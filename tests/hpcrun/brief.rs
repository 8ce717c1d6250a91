//! `html --brief`. The tests of the page check that it prints on one sheet.

use crate::rig::Sandbox;

fn brief(sandbox: &Sandbox, run: &str, options: &str) -> String {
    sandbox.copy_stored(run);
    sandbox.run(&format!("hpcrun-rs html --brief {run} {options} >&2; cat {run}/brief.html")).stdout
}

#[test]
fn it_says_what_each_stored_job_is_bound_by() {
    let sandbox = Sandbox::new();
    for (run, bound) in [
        ("late-balanced", "computing"),
        ("late-collective", "computing"),
        ("late-messages", "communication"),
        ("late-copies", "either communication or uneven work"),
        ("format-2/ring", "a lack of cores"),
    ] {
        let text = brief(&sandbox, run, "");
        assert!(text.contains(&format!("This job is bound by {bound}")), "{run}: {text}");
    }
    assert!(brief(&sandbox, "format-2/ring", "").contains(", computing "));
}

#[test]
fn a_copy_is_bound_by_io() {
    let sandbox = Sandbox::alone("hpcrun-rs -o p dd if=/dev/urandom of=/dev/null bs=1M count=300");
    let text = sandbox.run("hpcrun-rs html --brief p >&2; cat p/brief.html").stdout;
    assert!(text.contains("This job is bound by I/O."), "{text}");
}

#[test]
fn it_has_the_figures_of_the_other_commands() {
    let sandbox = Sandbox::new();
    let (text, profile) = (brief(&sandbox, "format-2/heat", ""), sandbox.profile("format-2/heat"));
    let diagnosis = profile.json("diagnose");
    let parallel = 100.0 * diagnosis["efficiency"]["parallel"].as_f64().unwrap();
    for part in [
        &format!("{parallel:.0}% of the time of 4 workers"),
        diagnosis["findings"][0]["text"].as_str().unwrap(),
        &format!("<td>{:.3}</td><td>heat.c:23</td>", profile.seconds("", "heat.c:23", "self")),
        &format!("peak {:.1} MB", profile.number("/memory/peak_bytes") / 1048576.0),
        "at 499 Hz",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    let part = brief(&sandbox, "format-2/heat", "--rank 1");
    assert!(part.contains("--rank 1") && !part.contains("Findings"), "{part}");
}

#[test]
fn names_and_comments_stay_text() {
    let sandbox = Sandbox::new();
    let (_, profile) = sandbox.record("--comment '<img src=x>' sh -c : '</title><script>'");
    profile.show("html --brief -o brief.html");
    let text = sandbox.run("cat brief.html").stdout;
    assert!(
        text.contains("&lt;img") && !text.contains("<img") && !text.contains("<script"),
        "{text}"
    );
}
