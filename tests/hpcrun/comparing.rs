//! Several runs: `diff`, `scaling`, their tags and `list`.

use std::fs;

use serde_json::{Value, json};

use crate::rig::{Sandbox, field, marked_line, number, source_root};

const BUILD: &str = "mpicc.openmpi -O2 -g src/tuned.c -o tuned";

fn json_of(sandbox: &Sandbox, command: &str) -> Value {
    serde_json::from_str(&sandbox.run(&format!("hpcrun-rs {command} --format json")).stdout)
        .unwrap()
}

fn names(rows: &Value) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row["name"].as_str().unwrap()).collect()
}

#[test]
fn a_threefold_slowdown_leads_the_diff_though_its_line_has_moved() {
    let sandbox = Sandbox::with(&format!(
        r"{BUILD}; hpcrun-rs -o before mpiexec.openmpi -n 1 ./tuned 1
        sed -i '4a int unrelated(void) {{\n    return 1;\n}}\n\n' src/tuned.c
        {BUILD}; hpcrun-rs -o after mpiexec.openmpi -n 1 ./tuned 3"
    ));
    let line = format!("tuned.c:{}", marked_line("tuned.c", "changed") + 5);
    for (by, name) in [("function", "changed"), ("line", &line), ("category", "work")] {
        let diff = json_of(&sandbox, &format!("diff before after --by {by}"));
        let (first, others) = diff["rows"].as_array().unwrap().split_first().unwrap();
        assert_eq!(
            json!([first["name"], first["significant"], diff["warnings"]]),
            json!([name, true, []])
        );
        let change = first["after"].as_f64().unwrap() - first["before"].as_f64().unwrap();
        assert!((change - 0.4).abs() < 0.08, "{diff:#}");
        // A category has no function.
        if by != "category" {
            for unchanged in ["shared", "replicated"] {
                let rows: Vec<_> =
                    others.iter().filter(|row| row["function"] == unchanged).collect();
                assert!(
                    !rows.is_empty() && rows.iter().all(|row| row["significant"] == false),
                    "{diff:#}"
                );
            }
        }
    }
    let shown =
        sandbox.run("hpcrun-rs diff before after --flame d.svg; xmllint --noout d.svg").stdout;
    assert!(shown.contains("cannot rule out noise"), "{shown}");
    let svg = fs::read_to_string(sandbox.path("d.svg")).unwrap();
    let fill = |name: &str| {
        let after = svg.split_once(&format!("<title>{name}: ")).unwrap().1;
        after.split_once("fill=\"").unwrap().1.split_once('"').unwrap().0
    };
    assert!(fill("shared") == fill("replicated") && fill("changed") != fill("shared"));
}

#[test]
fn a_replicated_computation_leads_the_scaling() {
    let sandbox = Sandbox::alone(&format!(
        "{BUILD}; for n in 1 2 4; do hpcrun-rs -o n$n --tag size=$n mpiexec.openmpi -n $n ./tuned 1; done"
    ));
    let line = format!("tuned.c:{}", marked_line("tuned.c", "replicated"));
    let scaling = json_of(
        &sandbox,
        "scaling n4 n1 n2 --metric cpu --hide ^MPI_ --focus 'shared|replicated|changed' --plot s.svg",
    );
    assert_eq!([names(&scaling["rows"])[0], names(&scaling["lines"])[0]], ["replicated", &line]);
    assert!((scaling["rows"][0]["excess"].as_f64().unwrap() - 0.9).abs() < 0.15, "{scaling:#}");
    sandbox.run("xmllint --noout s.svg");

    let strong = json_of(&sandbox, "scaling n1 n2");
    let own = names(&strong["rows"]).into_iter().find(|name| !name.starts_with(['M', '[']));
    assert_eq!(own, Some("replicated"), "{strong:#}");
    let speedup = sandbox.profile("n1").number("/wall_seconds")
        / sandbox.profile("n2").number("/wall_seconds");
    for (options, load) in [("", 1.0), ("--weak", 2.0), ("--size SIZE", 2.0)] {
        let run = &json_of(&sandbox, &format!("scaling n1 n2 {options}"))["runs"][1];
        let [found, efficiency] = ["speedup", "efficiency"].map(|key| run[key].as_f64().unwrap());
        assert!(
            (found - load * speedup).abs() < 1e-6 && efficiency == found / 2.0,
            "{options}: {run:#}"
        );
    }
    sandbox.fails("hpcrun-rs scaling n1 n2 --size cells", 1, "hpcrun-rs tag n1 cells=NUMBER");
}

#[test]
fn unlike_runs_are_compared_with_a_warning_that_names_the_difference() {
    let sandbox = Sandbox::with(
        "gcc -O2 -g src/shares.c -o shares; gcc -O2 -g src/deep.c -o deep
        hpcrun-rs -o shares.run ./shares 0.1
        hpcrun-rs -o deep.run ./deep 10 0.1
        hpcrun-rs -o counted -e page-faults ./shares 0.1
        hpcrun-rs -o killed sh -c './shares 0.1; kill -9 $$' || true",
    );
    for (other, warning) in [
        ("deep.run", "the programs differ: shares.run has shares, and deep.run has deep"),
        ("counted", "page-faults"),
        ("killed", "killed did not finish"),
    ] {
        for command in ["diff", "scaling"] {
            let warnings = &json_of(&sandbox, &format!("{command} shares.run {other}"))["warnings"];
            assert!(warnings.to_string().contains(warning), "{command} {other}: {warnings}");
        }
    }
    sandbox.fails(
        "hpcrun-rs diff counted shares.run --metric page-faults",
        1,
        "in shares.run: this profile has no metric",
    );
}

#[test]
fn runs_are_described_tagged_and_listed() {
    let sandbox = Sandbox::with(
        "gcc -O2 -funroll-loops -g src/shares.c -o shares
        OMP_PLACES=cores hpcrun-rs -o a --tag ' Size = 64, solver=CG' --comment 'first <try>' taskset -c 0 ./shares 0.6
        hpcrun-rs -o b --tag size=128 true
        cp -r b damaged; rm damaged/*.journal; truncate -s 40 damaged/profile",
    );
    let summary = sandbox.profile("a").summary();
    assert_eq!(
        json!([summary["tags"], summary["comment"]]),
        json!([{"size": "64", "solver": "CG"}, "first <try>"])
    );
    assert_eq!(
        json!([summary["environment"]["OMP_PLACES"], summary["binding"][0]["cpus"]]),
        json!([["cores"], "0"])
    );
    let (binary, notes) = (&summary["binaries"][0], sandbox.run("readelf -n shares").stdout);
    assert!(
        notes.contains(&format!("Build ID: {}\n", binary["build_id"].as_str().unwrap())),
        "{binary}"
    );
    assert!(binary["compilers"][0].as_str().unwrap().contains("-O2 -funroll-loops"), "{binary}");
    let model = summary["cpu_models"][0].as_str().unwrap();
    assert!(fs::read_to_string("/proc/cpuinfo").unwrap().contains(&format!(": {model}\n")));

    let ran = sandbox.run("hpcrun-rs list");
    assert!(
        ran.stdout.contains("size=64, solver=CG") && ran.stderr.contains("damaged is left out"),
        "{ran:?}"
    );
    assert_eq!(names(&json_of(&sandbox, "list")["damaged"]), ["damaged"]);
    assert_eq!(names(&json_of(&sandbox, "list absent b")["rows"]), ["b"]);
    assert_eq!(names(&json_of(&sandbox, "list --tag size")["rows"]), ["a", "b"]);
    assert_eq!(names(&json_of(&sandbox, "list --tag SOLVER=cg")["rows"]), ["a"]);

    sandbox.run("hpcrun-rs tag a size=65 --remove solver --comment ''; hpcrun-rs merge a");
    let summary = sandbox.profile("a").summary();
    assert_eq!(
        json!([summary["tags"], field(&summary, "/comment")]),
        json!([{"size": "65"}, null])
    );
    sandbox.fails("hpcrun-rs tag a --remove solver", 1, "no tag `solver`");
    sandbox.fails("hpcrun-rs --tag size true", 125, "KEY=VALUE");
}

#[test]
#[ignore = "long: 3 runs that need the machine alone"]
fn the_tutorial_runs_as_it_is_written() {
    let text = fs::read_to_string(source_root().join("docs/tutorial.md")).unwrap();
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let sandbox = Sandbox::alone("mkdir examples");
    fs::copy(source_root().join("examples/heat.c"), sandbox.path("examples/heat.c")).unwrap();
    sandbox.run(&blocks.collect::<String>());
    let hottest =
        |run| sandbox.profile(run).rows("--by loop --focus diffuse")[0]["vector_bits"].as_u64();
    assert!(hottest("before") == Some(0) && hottest("after") >= Some(128));
    let diff = json_of(&sandbox, "diff before after");
    let exp = diff["rows"].as_array().unwrap().iter().find(|row| row["name"] == "exp").unwrap();
    assert!(
        exp["significant"] == true && number(exp, "/after") < number(exp, "/before"),
        "{diff:#}"
    );
}

/// Copies of a stored run in `folder`, whose elapsed times are these.
fn copy_with_seconds(sandbox: &Sandbox, run: &str, folder: &str, times: &[f64]) {
    sandbox.copy_stored(run);
    for (number, seconds) in times.iter().enumerate() {
        let (copy, nanos) = (format!("{folder}/{number}"), (seconds * 1e9) as u64);
        sandbox.run(&format!(
            r#"mkdir -p {folder}; cp -r {run} {copy}
            sed -i 's/"wall_nanos": [0-9]*/"wall_nanos": {nanos}/' {copy}/run.json; isolated merge {copy}"#
        ));
    }
}

#[test]
fn the_gate_judges_by_the_spread_between_runs_and_names_the_line() {
    let sandbox = Sandbox::new();
    copy_with_seconds(&sandbox, "late-balanced", "before", &[10.0, 10.1, 9.9]);
    for (folder, times, result, status) in [
        ("equal", [10.1, 10.0, 10.05], "passed", 0),
        ("noisy", [9.0, 13.0, 11.0], "too_noisy", 0),
        ("slower", [12.0, 12.1, 11.9], "failed", 3),
    ] {
        copy_with_seconds(&sandbox, "late-collective", folder, &times);
        let ran = sandbox.attempt(&format!(
            "hpcrun-rs diff before --against {folder}/* --fail-over 5% --format json"
        ));
        let diff: Value = serde_json::from_str(&ran.stdout).unwrap();
        assert_eq!(
            (ran.status.code(), &diff["gate"]["result"]),
            (Some(status), &json!(result)),
            "{ran:#?}"
        );
    }
    let gate = "hpcrun-rs diff before --against slower --fail-over";
    let shown = sandbox
        .attempt(&format!("{gate} 5%"))
        .stdout
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    let extra = sandbox.profile("slower/0").json("diagnose")["causes"][0]["line"].take();
    let cause = shown.split_once("Cause").unwrap().1.split_once(" Before After").unwrap().0;
    assert!(
        shown.contains("FAILED: the elapsed time changed by +20.0%")
            && cause.contains(&format!("late.c:{extra} +")),
        "{shown}"
    );
    sandbox.run(&format!("{gate} 30; hpcrun-rs diff slower --against before --fail-over 0"));
    sandbox.fails(&format!("{gate} 0.05"), 2, "0.05% or 5%");
    sandbox.fails("hpcrun-rs diff before/0 before/0 --against slower", 1, "given twice");
    sandbox.copy_stored("killed");
    sandbox.fails("hpcrun-rs diff before --against killed --fail-over 5%", 1, "did not finish");
}
