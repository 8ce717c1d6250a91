//! The page in a browser, and each export in a reader that we did not write.

use regex::Regex;
use serde_json::Value;

use crate::rig::{Profile, Ran, Sandbox, marked_line, source_root, unpacked};

/// The source has a comment, and the program a name, that would be markup or SQL.
const BUILD: &str = r#"sed -i "s|^#define STEPS.*|& /* </script><img src=x onerror=fail()> */|" src/late.c
    mpicc.openmpi -O2 -g src/late.c -o "l'a<te>&""#;

fn recorded(sandbox: &Sandbox) -> Profile<'_> {
    sandbox.record(r#"-e task-clock mpiexec.openmpi -n 2 "./l'a<te>&" collective"#).1
}

/// With our own privilege and `PATH`, since the checkout may be closed to others.
pub fn reader(sandbox: &Sandbox, script: &str) -> String {
    let quoted = |text: &str| shlex::try_quote(text).unwrap().into_owned();
    let (root, path) =
        (quoted(source_root().to_str().unwrap()), quoted(&std::env::var("PATH").unwrap()));
    sandbox
        .start_as_root(&format!("set -o pipefail; ROOT={root}; PATH=$PATH:{path}; {script}"))
        .wait()
        .succeeded(script)
        .stdout
}

fn total(profile: &Profile, options: &str) -> f64 {
    profile.json(&format!("report {options}"))["total"].as_f64().unwrap()
}

fn hot_line() -> String {
    format!("late.c:{}", marked_line("late.c", "extra"))
}

#[track_caller]
fn assert_same(theirs: f64, ours: f64) {
    assert!(ours > 0.0 && (theirs - ours).abs() <= 1e-6 * ours, "{theirs}, not {ours}");
}

#[track_caller]
fn number_in(text: &str, pattern: &str) -> f64 {
    let found = Regex::new(pattern).unwrap().captures(text);
    found.unwrap_or_else(|| panic!("no {pattern} in {text}"))[1].parse().unwrap()
}

#[test]
fn the_page_has_the_figures_of_report_for_whatever_is_picked() {
    let sandbox = Sandbox::alone(BUILD);
    let profile = recorded(&sandbox);
    profile.show("html");
    reader(
        &sandbox,
        &format!(r#"node "$ROOT/tests/readers/page.js" {0} {0}/profile.html"#, profile.directory),
    );
}

#[test]
#[ignore = "long: 4,400 threads and a browser"]
fn a_page_of_too_many_threads_groups_them_says_so_and_keeps_each_ranks_total() {
    let sandbox = Sandbox::with("gcc -O2 -g -pthread src/changes.c -o changes -ldl");
    let (_, profile) =
        sandbox.record("mpiexec.openmpi -n 1 ./changes threads 2400 : -n 1 ./changes threads 2000");
    profile.show("html -o page.html");
    let shown = reader(&sandbox, r#"node "$ROOT/tests/readers/grouped.js" page.html"#);
    assert!(shown.contains("this page groups threads by 2"), "{shown}");
    for rank in [0, 1] {
        let (page, report) = (
            number_in(&shown, &format!(r"rank {rank} CPU time: ([\d.]+)")),
            total(&profile, &format!("--rank {rank}")),
        );
        assert!((page - report).abs() < 0.006, "{page}, not {report}");
    }
}

#[test]
#[ignore = "long: needs Go, which is slow to install"]
fn pprof_has_each_metric_by_line_and_label() {
    let sandbox = Sandbox::with(BUILD);
    let profile = recorded(&sandbox);
    profile.show("export --format pprof -o out.pb.gz");
    let pprof = |options: &str| {
        sandbox
            .run(&format!("go tool pprof -top -lines -nodefraction 0 {options} out.pb.gz"))
            .stdout
    };
    let shown = |options: &str| number_in(&pprof(options), r"accounting for (\d+)");
    let host = profile.summary()["hosts"][0].as_str().unwrap().to_owned();
    assert_same(shown(&format!("-unit ns -tagfocus 'host=^{host}$'")) / 1e9, total(&profile, ""));
    assert_same(
        shown("-unit ns -sample_index wall -tagfocus 'rank=^0$'") / 1e9,
        total(&profile, "--metric wall --rank 0"),
    );
    assert_same(
        shown("-sample_index task-clock -tagfocus 'thread=^1.0$'"),
        total(&profile, "--metric task-clock --rank 1 --thread 0"),
    );
    let line =
        number_in(&pprof("-unit ns"), &format!(r"(?m)^ *(\d+)ns .* extra .*{}$", hot_line()));
    assert_same(line / 1e9, profile.seconds("", &hot_line(), "self"));
}

/// Each value of the profile's Cube archive, after its metric, its thread and its call path.
pub fn cube_rows(sandbox: &Sandbox, profile: &Profile) -> Vec<(String, String, String, f64)> {
    profile.show("export --format cubex -o out.cubex");
    let python = unpacked("python");
    let script =
        format!(r#"'{}/bin/python' "$ROOT/tests/readers/cube.py" out.cubex"#, python.display());
    serde_json::from_str(&reader(sandbox, &script)).unwrap()
}

#[test]
fn pandas_opens_the_csv_as_it_is_and_finds_the_sums_of_report() {
    let sandbox = Sandbox::new();
    sandbox.copy_stored("format-2/heat");
    let profile = sandbox.profile("format-2/heat");
    profile.show("export --format csv -o out.csv");
    let sums = [
        ("all.cpu_seconds", total(&profile, "")),
        ("all[all['rank'] == 1].wall_seconds", total(&profile, "--metric wall --rank 1")),
        ("all[all.thread == 0].page_faults", total(&profile, "--metric page-faults --thread 0")),
        ("all.memory_bytes", total(&profile, "--metric memory")),
        (
            "all[all.category == 'mpi'].wall_seconds",
            profile.seconds("--by category --metric wall", "mpi", "self"),
        ),
        (
            "all[(all.line == 29) & (all.callee == 'exp')].cpu_seconds",
            profile.seconds("", "heat.c:29 > exp", "self"),
        ),
    ];
    let printing = String::from_iter(sums.iter().map(|own| format!("; print({}.sum())", own.0)));
    let python = unpacked("python").join("bin/python");
    let script = format!(
        r#"'{}' -c "import pandas; all = pandas.read_csv('out.csv'){printing}""#,
        python.display()
    );
    let found = reader(&sandbox, &script);
    assert_eq!(found.lines().count(), sums.len());
    found.lines().zip(sums).for_each(|(theirs, ours)| assert_same(theirs.parse().unwrap(), ours.1));
}

#[test]
fn cubex_has_metric_call_and_system_trees() {
    let sandbox = Sandbox::with(BUILD);
    let profile = recorded(&sandbox);
    let rows = cube_rows(&sandbox, &profile);
    let sum = |metric: &str, thread: &str, path: &str| {
        let rows = rows
            .iter()
            .filter(|row| row.0 == metric && row.1.starts_with(thread) && row.2.ends_with(path));
        rows.map(|row| row.3).sum()
    };
    assert_same(sum("cpu", "", ""), total(&profile, ""));
    assert_same(sum("time", "1.", ""), total(&profile, "--metric wall --rank 1"));
    assert_same(
        sum("task_clock", "0.0", ""),
        total(&profile, "--metric task-clock --rank 0 --thread 0"),
    );
    assert_same(sum("mpi", "", ""), profile.seconds("--by category --metric wall", "mpi", "self"));
    assert_same(
        sum("cpu", "1.0", &format!(";main;extra;{}", hot_line())),
        profile.seconds("", &hot_line(), "self"),
    );
}

fn printed_otf2(sandbox: &Sandbox, profile: &Profile) -> Ran {
    profile.show("export --format otf2 -o trace");
    sandbox.run("otf2-print --warnings-as-errors -A trace/traces.otf2")
}

#[test]
fn otf2_has_a_sample_at_each_tick() {
    let sandbox = Sandbox::new();
    let (_, profile) = sandbox.replay("late-collective");
    let text = &printed_otf2(&sandbox, &profile).stdout;
    let period = number_in(text, r"Period: (\d+)") / 1e9;
    let seconds =
        |pattern: &str| Regex::new(pattern).unwrap().find_iter(text).count() as f64 * period;
    // Each of the two ranks can gain or lose a tick at either end of a stretch.
    let all = seconds("(?m)^CALLING_CONTEXT_SAMPLE");
    let unsampled = profile.seconds("--by category", "unsampled", "self");
    assert!((all + unsampled - total(&profile, "--metric wall")).abs() <= 4.0 * period, "{all}");
    let in_extra = seconds(r#"(?m)^CALLING_CONTEXT_SAMPLE.*Calling Context: "extra@"#);
    let truth = profile.seconds("--by function", "extra", "self");
    assert!((in_extra - truth).abs() <= 0.05 * truth, "{in_extra}, not {truth}");
}

#[test]
fn otf2_has_the_lines_and_the_counters() {
    let sandbox = Sandbox::with(BUILD);
    let profile = recorded(&sandbox);
    let ran = printed_otf2(&sandbox, &profile);
    let text = &ran.stdout;
    assert!(Regex::new(&format!(r#""extra@[^"]*{}""#, hot_line())).unwrap().is_match(text));
    let last_count = number_in(text, r#"(?s).*\nMETRIC +0 [^\n]*"task-clock"[^\n]*UINT64; (\d+)"#);
    assert_same(last_count, total(&profile, "--metric task-clock --rank 0 --thread 0"));
    assert!(
        ran.stderr.is_empty() && text.contains("rank 1") && !text.contains("INVALID"),
        "{}",
        ran.stderr
    );

    let export = format!("hpcrun-rs export {} --format otf2", profile.directory);
    sandbox.fails(&format!("{export} -o trace"), 1, "it is not empty");
    sandbox.fails(
        &format!("HPCRUN_RS_OTF2_LIBRARY=absent.so {export} -o new"),
        1,
        "libopen-trace-format2-10",
    );
    sandbox.fails(&export, 1, "with -o");
}

#[test]
fn the_firefox_profilers_own_reader_finds_each_threads_time() {
    let sandbox = Sandbox::with(BUILD);
    let profile = recorded(&sandbox);
    profile.show("export --format firefox --metric wall -o out.json.gz");
    let script = r#"cli() { node "$ROOT/node_modules/@firefox-devtools/profiler-cli/dist/profiler-cli.js" "$@"; }
        export PROFILER_CLI_SESSION_DIR=$TMPDIR/s; cli load out.json.gz >&2; trap 'cli stop --all >&2' EXIT
        cli thread functions --thread t-1 --json"#;
    let listed: Value = serde_json::from_str(&reader(&sandbox, script)).unwrap();
    let functions = listed["functions"].as_array().unwrap();
    let own = |function: &Value| function["selfSamples"].as_f64().unwrap() / 1e3;
    assert_same(functions.iter().map(own).sum(), total(&profile, "--metric wall --rank 1"));
    let extra = functions.iter().find(|function| function["name"] == "extra").unwrap();
    assert_same(
        extra["totalSamples"].as_f64().unwrap() / 1e3,
        profile.seconds("--metric wall --by function", "extra", "total"),
    );

    let plain: Value =
        serde_json::from_str(&profile.show("export --format firefox --rank 1 --thread 0")).unwrap();
    let lines = plain["threads"][0]["frameTable"]["line"].as_array().unwrap();
    assert!(lines.contains(&marked_line("late.c", "extra").into()));
}

#[test]
fn sqlite_holds_several_runs_and_answers_the_documented_queries() {
    let sandbox = Sandbox::with(BUILD);
    let (first, second) = (recorded(&sandbox), recorded(&sandbox));
    for profile in [&second, &first, &second] {
        profile.show("export --format sqlite -o runs.db");
    }
    let query = |sql: &str| {
        sandbox.run(&format!("sqlite3 -bail runs.db {}", shlex::try_quote(sql).unwrap())).stdout
    };
    assert_eq!(
        query(
            "PRAGMA foreign_key_check; SELECT count(*) FROM runs; SELECT DISTINCT module FROM nodes WHERE function = 'extra'"
        ),
        "2\nl'a<te>&\n"
    );
    for profile in [&first, &second] {
        let sum = |condition: &str| {
            let sql = format!(
                "SELECT sum(value) FROM flat JOIN runs ON runs.id = run WHERE directory LIKE '%/{}' AND {condition}",
                profile.directory
            );
            query(&sql).trim().parse().unwrap()
        };
        assert_same(sum("metric = 'cpu'"), total(profile, ""));
        assert_same(
            sum("metric = 'task-clock' AND rank = 1"),
            total(profile, "--metric task-clock --rank 1"),
        );
        assert_same(
            sum(&format!("metric = 'wall' AND line = '{}'", hot_line())),
            profile.seconds("--metric wall", &hot_line(), "self"),
        );
    }
    let manual = std::fs::read_to_string(source_root().join("docs/export.md")).unwrap();
    let examples = manual.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    assert!(examples.contains("SELECT"), "{examples}");
    for example in examples.split_terminator(";\n") {
        assert_ne!(query(&format!(" {example}")), "", "{example}");
    }
}

#[test]
fn a_failed_export_leaves_nothing_half_written_and_harms_nothing() {
    let sandbox = Sandbox::with(BUILD);
    let (profile, other) = (recorded(&sandbox), recorded(&sandbox));
    sandbox.run(&format!(
        "mkdir out; cd out; echo precious >old; sqlite3 theirs.db 'CREATE TABLE t (x)'
        hpcrun-rs export ../{} --format sqlite -o ours.db; md5sum * >../before",
        other.directory
    ));
    let run = |limit: &str, command: &str, cause: &str| {
        let script = format!(
            "cd out; (ulimit -f {limit}; hpcrun-rs {command} ../{}) 2>&1 | cat >&2; exit ${{PIPESTATUS[0]}}",
            profile.directory
        );
        sandbox.fails(&script, 1, cause);
    };
    for format in ["folded", "pprof", "firefox", "cubex", "otf2", "sqlite"] {
        for name in ["new", "old"] {
            run(
                "0",
                &format!("export --format {format} -o {name}"),
                &format!("cannot write {name}"),
            );
        }
    }
    run("1", "html -o old", "cannot write old");
    run(
        "$(($(stat -c %s ours.db) / 1024))",
        "export --internals --format sqlite -o ours.db",
        "cannot write ours.db",
    );
    run("unlimited", "export --format folded -o ours.db", "it is a database");
    run("unlimited", "export --format sqlite -o old", "not a database");
    run("unlimited", "export --format sqlite -o theirs.db", "another program's database");
    run("unlimited", &format!("html -o ../{}/profile", profile.directory), "never overwritten");
    sandbox.run("cd out; md5sum $(ls -A) | cmp - ../before");
    let private = format!(
        "chmod 600 out/old; hpcrun-rs html -o out/old {}; stat -c %a out/old",
        profile.directory
    );
    assert_eq!(sandbox.run(&private).stdout, "600\n");
}
