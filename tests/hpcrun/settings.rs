//! Settings files, `--output-under`, and values as people type them.

use std::fs;

use serde_json::json;

use crate::rig::{Sandbox, needs_root};

#[test]
fn flags_go_before_variables_and_those_before_the_project_the_user_and_the_site() {
    let sandbox = Sandbox::with(
        r#"mkdir -p .config/hpcrun-rs project/sub
        printf 'frequency = 11\ncomment = "site"\nquiet = true\n' >site.toml
        printf 'frequency = 22\n[tag]\nby = "user"\n' >.config/hpcrun-rs/hpcrun-rs.toml
        printf 'frequency = "0.033k"\noutput-under = "runs"\n' >project/hpcrun-rs.toml"#,
    );
    let site = "export HPCRUN_RS_SITE_SETTINGS=~/site.toml";
    let inside = "cd project/sub;";
    for (command, frequency) in [
        ("HOME=/none hpcrun-rs".to_owned(), 11),
        ("hpcrun-rs".into(), 22),
        (format!("{inside} hpcrun-rs"), 33),
        (format!("{inside} HPCRUN_RS_FREQUENCY=44 hpcrun-rs"), 44),
        (format!("{inside} HPCRUN_RS_FREQUENCY=44 hpcrun-rs -F 55"), 55),
    ] {
        let ran = sandbox.run(&format!("{site}; {command} true; hpcrun-rs summary --format json"));
        let summary: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            json!([summary["frequency"], summary["comment"], ran.stderr]),
            json!([frequency, "site", ""])
        );
        assert_eq!(
            summary["tags"],
            if frequency == 11 { json!({}) } else { json!({"by": "user"}) }
        );
    }
    assert_eq!(sandbox.run("ls project/runs | wc -l; ls project/sub").stdout, "3\n");
    let doctor =
        sandbox.run(&format!("{site}; {inside} HPCRUN_RS_DELAY=2s hpcrun-rs doctor")).stdout;
    for (key, origin) in [
        ("frequency", "project/hpcrun-rs.toml, line 1"),
        ("quiet", "site.toml, line 3"),
        ("delay", "HPCRUN_RS_DELAY"),
    ] {
        assert!(
            doctor.lines().any(|line| line.trim().starts_with(key) && line.contains(origin)),
            "{doctor}"
        );
    }
}

#[test]
fn a_file_opens_as_editors_save_it_and_a_mistake_has_its_line() {
    let sandbox = Sandbox::with("touch hpcrun-rs.toml");
    let text =
        "\u{feff}# Ours.\r\n\r\n  Frequency = 251  \r\nEASE_AFTER = '1m30s'\r\nsampler = \"Perf\"";
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes().to_vec(), utf16] {
        fs::write(sandbox.path("hpcrun-rs.toml"), bytes).unwrap();
        assert_eq!(sandbox.record("true").1.summary()["frequency"], 251);
    }
    for (text, cause) in [
        ("\nfrequncy = 5", "line 2: there is no setting `frequncy`. Did you mean `frequency`?"),
        ("frequency = 0", "line 1: bad value for `frequency`: give a whole number"),
        ("frequency = [1, 2]", "not a list"),
        ("quiet = 1\nQuiet = 0", "line 2: `quiet` is set twice"),
        ("\n\ndelay = 30s", "line 3: "),
        ("output-under = '$NOWHERE/runs'", "$NOWHERE is not set"),
    ] {
        fs::write(sandbox.path("hpcrun-rs.toml"), text).unwrap();
        sandbox.fails("hpcrun-rs touch started", 125, cause);
    }
    sandbox.run("test ! -e started; hpcrun-rs --help");
}

#[test]
fn another_users_file_cannot_redirect_the_output_or_stop_the_job() {
    needs_root("to write a file as another user");
    let sandbox = Sandbox::with("mkdir trap; echo \"output-under = '$PWD/trap'\" >own.toml");
    let plant = |how: &str| {
        sandbox
            .start_as_root(&format!(
                "rm -f ../hpcrun-rs.toml; {how} ../hpcrun-rs.toml; chown -h 1234 ../hpcrun-rs.toml"
            ))
            .wait()
            .succeeded(how)
    };
    for (how, said) in [
        ("cp own.toml", "`output-under` is ignored"),
        ("ln -s work/own.toml", "`output-under` is ignored"),
        ("echo nonsense >", "It is ignored"),
    ] {
        plant(how);
        sandbox.fails("hpcrun-rs -q true", 0, said);
    }
    sandbox.fails(
        "cp own.toml hpcrun-rs.toml; chmod 666 hpcrun-rs.toml; hpcrun-rs -q true",
        0,
        "is ignored",
    );
    assert_eq!(
        sandbox.run("ls trap; chmod 644 hpcrun-rs.toml; hpcrun-rs -q true; ls trap | wc -l").stdout,
        "1\n"
    );
}

#[test]
fn runs_go_under_one_folder_and_are_found_there() {
    let sandbox = Sandbox::new();
    let under = "--output-under 'far away/runs'";
    sandbox.run(&format!("hpcrun-rs {under} true; mpiexec.mpich -n 2 hpcrun-rs {under} sleep 0; hpcrun-rs -o here echo"));
    assert_eq!(sandbox.default_profiles(), [""; 0]);
    for command in ["summary", "merge 2>&1", "list", "top --batch"] {
        let shown = sandbox.run(&format!("hpcrun-rs {command} {under}")).stdout;
        assert!(shown.contains("sleep") && !shown.contains("echo"), "{command}: {shown}");
    }
    // A default does not hide a newer run that -o has put here.
    assert!(
        sandbox
            .run("HPCRUN_RS_OUTPUT_UNDER='far away/runs' hpcrun-rs summary")
            .stdout
            .contains("echo")
    );
    sandbox.fails("hpcrun-rs report --output-under none", 1, "there is no profile in none");
    sandbox.run("hpcrun-rs report here --by Lines -n 1k --time 0..1m30s --format CSV");
    // At this rate, the run is shorter than a tick.
    sandbox.run("hpcrun-rs -F 1 -o brief true");
    let brief = sandbox.profile("brief");
    assert_eq!(brief.rows("--time 0..1m30s"), brief.rows(""));
    sandbox.fails("hpcrun-rs report --by fucntion", 2, "a similar value exists: 'function'");
    sandbox.fails("hpcrun-rs reprot", 127, "Did you mean `hpcrun-rs report`?");
}

#[test]
fn a_file_neither_overrides_a_typed_place_nor_stops_a_job_where_perf_event_is_forbidden() {
    let sandbox = Sandbox::with(
        r#"gcc src/refuse.c -o refuse; printf 'output = "fixed"\nevent = "page-faults"' >hpcrun-rs.toml"#,
    );
    let ran = sandbox
        .run("./refuse hpcrun-rs --output-under typed true; ls typed/*/profile; test ! -e fixed");
    assert!(ran.stderr.contains("-e was ignored"), "{ran:#?}");
    sandbox.fails("hpcrun-rs --messages all true", 127, "--messages=all");
}
