//! What ranks hold, the lines that brought it in, and the first failure.

use serde_json::{Value, json};

use crate::rig::{Profile, Sandbox, marked_line, number};

const MB: f64 = (1 << 20) as f64;
const HOLDING: &str = "gcc -O1 -g -fopenmp src/holding.c -o holding";
const FAILING: &str = "mpicc.openmpi -O1 -g src/failing.c -o failing";

fn assert_near(what: &str, measured: f64, truth: f64, share: f64) {
    assert!((measured / truth - 1.0).abs() <= share, "{what}: {measured}, and not {truth}");
}

/// The megabytes under each of these functions.
fn held<const N: usize>(profile: &Profile, names: [&str; N]) -> [f64; N] {
    names.map(|name| {
        profile.seconds_if_listed("--metric memory --by function", name, "total").unwrap_or(0.0)
            / MB
    })
}

pub fn finding(profile: &Profile, kind: &str) -> String {
    let findings = profile.json("diagnose")["findings"].take();
    let found = findings.as_array().unwrap().iter().find(|own| own["kind"] == kind);
    found.unwrap_or_else(|| panic!("no {kind} in {findings:#}"))["text"].as_str().unwrap().into()
}

#[test]
fn a_leak_holds_the_memory_and_churn_costs_the_time() {
    let sandbox = Sandbox::alone(HOLDING);
    let (ran, profile) = sandbox.record("-F 1999 ./holding leak");
    let peak = profile.number("/memory/peak_bytes");
    assert_near("the peak", peak, ran.truth("peak"), 0.03);
    let report = profile.json("report --metric memory");
    assert_eq!((&report["unit"], number(&report, "/total")), (&json!("bytes"), peak));
    let [lose, nodes, scratch] = held(&profile, ["lose", "nodes", "scratch"]);
    assert_near("lose", lose, 196.0, 0.15);
    assert_near("nodes", nodes, 98.0, 0.15);
    assert!(scratch < 1.15 * 32.0, "{scratch}");
    let growth = finding(&profile, "memory_growth");
    assert!(
        growth.contains("first touched in lose (") && growth.contains("after its start"),
        "{growth}"
    );
    assert!(finding(&profile, "page_faults").contains("in scratch ("));

    assert!(profile.show("flame --metric memory -o -").contains("<title>lose ("));
    let stacks = profile.stacks("--metric memory");
    assert!(stacks.iter().any(|own| own.0.ends_with(";main;lose")), "{stacks:#?}");
    let sum = sandbox.run(&format!(
        "hpcrun-rs export {} --format sqlite -o all.db; sqlite3 all.db \"select sum(value) from flat where metric = 'memory'\"",
        profile.directory
    ));
    assert_eq!(sum.stdout.trim().parse(), Ok(peak));
    sandbox.fails(
        &format!("hpcrun-rs report --metric memory --time 0..0.1 {}", profile.directory),
        1,
        "takes no --time",
    );
}

#[test]
fn each_way_of_getting_memory_weighs_what_it_holds() {
    let sandbox = Sandbox::alone(HOLDING);
    let (ran, profile) = sandbox.record("env OMP_NUM_THREADS=2 ./holding kinds");
    assert_near("the peak", profile.number("/memory/peak_bytes"), ran.truth("peak"), 0.03);
    let names = ["huge", "parallel", "lose", "[no page fault seen]"];
    for ((name, found), truth) in
        names.into_iter().zip(held(&profile, names)).zip([300.0, 150.0, 50.0, 100.0])
    {
        assert_near(name, found, truth, 0.15);
    }
    let nothing = held(&profile, ["scratch", "only_read"]);
    assert!(nothing.iter().all(|&own| own < 10.0), "{nothing:?}");

    let (ran, profile) = sandbox.record("./holding past");
    assert_near(
        "a peak that is past",
        profile.number("/memory/peak_bytes"),
        ran.truth("peak"),
        0.03,
    );
    let [scratch, lose] = held(&profile, ["scratch", "lose"]);
    assert!(scratch > 170.0 && lose < 20.0, "{scratch} and {lose}");
}

#[test]
fn what_processes_share_counts_once() {
    let sandbox = Sandbox::alone(HOLDING);
    // Another program's memory must not count.
    sandbox.run("./holding share & hpcrun-rs -qo run ./holding share; wait");
    let profile = sandbox.profile("run");
    for key in ["/memory/peak_bytes", "/memory/host_peak_bytes"] {
        assert_near(key, profile.number(key) / MB, 258.0, 0.03);
    }
}

#[test]
fn a_storm_of_faults_costs_no_sample() {
    let sandbox = Sandbox::with(HOLDING);
    let (_, profile) =
        sandbox.record("sh -c './holding storm & ./holding storm & ./holding storm; wait'");
    assert_eq!((profile.number("/lost_samples"), profile.warnings()), (0.0, Vec::new()));
}

#[test]
fn python_lines_hold_memory() {
    let sandbox = Sandbox::alone(
        r"printf 'import numpy, time\nfield = numpy.ones(25 << 20)\nnames = [str(n) * 20 for n in range(800000)]\ntime.sleep(0.3)\n' >job.py",
    );
    let (_, profile) = sandbox.record("/usr/bin/python3 job.py");
    let rows = profile.rows("--metric memory");
    let on_line = |line: u64| {
        let own = rows.iter().filter(|row| {
            row["line"] == line && row["name"].as_str().unwrap().starts_with("job.py")
        });
        own.map(|row| number(row, "/self")).sum::<f64>() / MB
    };
    assert_near("the array", on_line(2), 200.0, 0.15);
    assert_near("the list", on_line(3), 140.0, 0.15);
}

#[test]
fn the_first_failure_is_told_from_the_ranks_that_the_launcher_ends() {
    let sandbox = Sandbox::with(FAILING);
    let line = |mark| format!("failing.c:{})", marked_line("failing.c", mark));
    for (how, status, signal) in
        [("9", 137, json!(9)), ("11", 139, json!(11)), ("exit", 3, Value::Null)]
    {
        let ran =
            sandbox.attempt(&format!("hpcrun-rs -o run{how} mpiexec.openmpi -n 2 ./failing {how}"));
        let failure = sandbox.profile(&format!("run{how}")).summary()["first_failure"].take();
        let found =
            ["rank", "exit_status", "signal", "out_of_memory"].map(|key| failure[key].clone());
        assert_eq!(found, [json!(1), json!(status), signal, json!(false)], "{ran:#?}");
        let text = ran.stderr.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            text.contains("rank 1 was the first to fail") && text.contains("Then rank 0 ended"),
            "{text}"
        );
        if how == "9" {
            assert!(text.contains(&format!("last seen in main ({}", line("last"))), "{text}");
            assert!(
                text.contains(&format!("of it from memset in main ({}", line("held"))),
                "{text}"
            );
        }
    }
    let (_, profile) = sandbox.record("mpiexec.openmpi -n 2 ./failing never");
    assert_eq!(
        (profile.summary()["first_failure"].take(), profile.number("/memory/peak_rank")),
        (Value::Null, 1.0)
    );
    let uneven = finding(&profile, "memory_imbalance");
    assert!(uneven.contains("rank 1 holds") && uneven.contains(&line("held")), "{uneven}");
}

#[test]
fn the_first_failure_is_on_disk_before_the_launcher_hears_of_it() {
    // This launcher kills the collector and all else as soon as a rank has ended.
    let sandbox = Sandbox::with(HOLDING);
    sandbox.attempt(
        r#"export OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2 PMIX_NAMESPACE=job
        OMPI_COMM_WORLD_RANK=0 hpcrun-rs -o run sleep 20 & other=$!
        until collector=$(pgrep -f "__collect.*$(printf %s "$PWD" | od -An -tx1 | tr -d ' \n')"); do sleep 0.05; done
        OMPI_COMM_WORLD_RANK=1 hpcrun-rs -o run sh -c './holding past; kill -9 $$' || true
        kill -9 $collector $(pgrep -P $other) $other"#,
    );
    let summary = sandbox.profile("run").summary();
    assert_eq!(
        ["/first_failure/rank", "/first_failure/signal"].map(|key| number(&summary, key)),
        [1.0, 9.0]
    );
    assert_near("the peak", number(&summary, "/memory/peak_bytes") / MB, 202.0, 0.03);
}
