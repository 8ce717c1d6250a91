//! Events beside CPU time. Page faults stand in for hardware events, which the Arm guest tests.

use serde_json::Value;

use crate::rig::{Profile, Ran, Sandbox, marked_line};

const FAULTS: &str = "--metric page-faults";

#[track_caller]
fn assert_within(what: &str, measured: f64, truth: f64, share: f64) {
    assert!((measured - truth).abs() <= share * truth, "{what}: {measured}, not {truth}");
}

#[track_caller]
fn assert_faults(ran: &Ran, profile: &Profile, selection: &str, worker: u32) {
    let options = format!("{FAULTS} {selection}");
    let total = profile.json(&format!("report {options}"))["total"].as_f64().unwrap();
    assert_within(selection, total, ran.truth(&format!("faults{worker}")), 0.005);
    for (mark, count) in [("touch_many", 60_000), ("touch_few", 20_000)] {
        let line = format!("faults.c:{}", marked_line("faults.c", mark));
        let truth = f64::from(count * (worker + 1));
        assert_within(mark, profile.seconds(&options, &line, "self"), truth, 0.05);
    }
}

/// Samples come thousands a second here, so the collector needs its turn on a core.
fn built(compiler: &str) -> Sandbox {
    Sandbox::alone(&format!("{compiler} -O2 -g src/faults.c -o faults"))
}

#[test]
fn page_faults_are_exact_in_total_and_right_on_each_line_in_every_view() {
    let sandbox = built("gcc");
    let (ran, profile) = sandbox.record("-e ' Page-Faults ,, major-faults' ./faults");
    assert_faults(&ran, &profile, "", 0);
    let total = profile.number("/counters/Page-Faults");
    assert_within("summary", total, ran.truth("faults0"), 0.005);
    assert!(ran.stderr.contains(&format!("Page-Faults {total}, major-faults ")), "{ran:#?}");
    assert!(ran.stderr.contains(&format!("faults.c:{}", marked_line("faults.c", "touch_few"))));

    let folded = profile.show(&format!("export --format folded {FAULTS}"));
    let values =
        folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap());
    assert_eq!(values.sum::<f64>(), total);
    let many = profile.seconds(&format!("--by function {FAULTS}"), "touch_many", "self");
    let flame = profile.show(&format!("flame {FAULTS} -o -")).replace(',', "");
    assert!(
        flame.contains(&format!("touch_many ({many} events")) && flame.contains("Page-Faults of")
    );
    for view in [
        "tree",
        "tree --callers touch_many",
        "annotate --function touch_many",
        "report --by function",
    ] {
        let has = |json: Value, pointer| {
            json["rows"]
                .as_array()
                .unwrap()
                .iter()
                .any(|row| row.pointer(pointer).unwrap().as_f64() == Some(many))
        };
        let table = profile.json(&format!("{view} {FAULTS},cpu"));
        assert_eq!((&table["metric"], &table["unit"]), (&"Page-Faults".into(), &"events".into()));
        assert!(
            table["rows"][0]["metrics"]["cpu"]["total"].is_f64() && has(table, "/self"),
            "{view}"
        );
        if !view.starts_with("tree") {
            assert!(has(profile.json(view), "/metrics/Page-Faults/self"), "{view}");
        }
        let heading = profile.show(&format!("{view} {FAULTS},cpu"));
        assert!(heading.contains(" Page-Faults ") && heading.contains(" CPU s "), "{heading}");
    }
    let csv = profile.show("report --by function --format csv");
    assert!(
        csv.contains(",Page-Faults.self,Page-Faults.total,")
            && csv.contains(&format!(",{many},{many},")),
        "{csv}"
    );
    sandbox.fails("hpcrun-rs report --metric PAPI_L2_TCM", 1, "Choose from cpu, ");
}

#[test]
#[ignore = "long: 2 runs that need the machine alone"]
fn each_rank_has_its_own_count() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = built(&format!("mpicc.{mpi} -DRANKS"));
        let (ran, profile) = sandbox.record(&format!("-e page-faults mpiexec.{mpi} -n 2 ./faults"));
        (0..2).for_each(|rank| assert_faults(&ran, &profile, &format!("--rank {rank}"), rank));
    }
}

#[test]
fn each_thread_has_its_own_count_even_on_one_core() {
    let sandbox = built("gcc -fopenmp");
    // On one core, the kernel swaps the events of related threads. A shell's child is 1 and 2.
    for (command, first) in
        [("./faults", 0), ("taskset -c 0 ./faults", 0), ("taskset -c 0 sh -c './faults; :'", 1)]
    {
        let (ran, profile) = sandbox.record(&format!("-e major-faults,page-faults {command}"));
        (0..2).for_each(|own| {
            assert_faults(&ran, &profile, &format!("--thread {}", first + own), own)
        });
        assert!(profile.number("/counters/major-faults") < 100.0);
    }
}

#[track_caller]
fn assert_stops_before_the_launch(event: &str, cause: &str) {
    let sandbox = Sandbox::new();
    for command in [
        format!("hpcrun-rs -e {event}"),
        format!("HPCRUN_RS_EVENT={event} hpcrun-rs mpiexec.mpich -n 2"),
        format!("mpiexec.openmpi -n 2 hpcrun-rs -e {event}"),
    ] {
        sandbox.fails(&format!("{command} touch ran"), 125, cause);
    }
    assert!(!sandbox.path("ran").exists() && sandbox.default_profiles().is_empty());
}

#[test]
fn a_bad_event_stops_before_the_launch_in_every_form() {
    assert_stops_before_the_launch("PAPI_TOT_INST", "nearest names are PAPI_TOT_INS,");
    assert_stops_before_the_launch("page-fault", "nearest names are page-faults,");
    assert_stops_before_the_launch("software/colour=1/", "no event or field `colour`");
    assert_stops_before_the_launch("nothing/event=1/", "no unit `nothing`");
}

#[test]
#[ignore = "needs perf_event_paranoid=2"]
fn an_event_of_the_kernel_takes_permission_at_paranoid_2() {
    assert_stops_before_the_launch("context-switches", "takes permission");
}

#[test]
#[ignore = "needs a machine without hardware counters"]
fn hardware_events_are_refused_without_hardware_counters() {
    assert_stops_before_the_launch("PAPI_TOT_CYC", "virtual machine");
    assert_stops_before_the_launch("cache", "virtual machine");
}

#[test]
fn every_listed_event_can_be_recorded_and_no_other() {
    let sandbox = Sandbox::new();
    let listed: Value =
        serde_json::from_str(&sandbox.run("hpcrun-rs events --all --format json").stdout).unwrap();
    let rows = listed["rows"].as_array().unwrap();
    let (there, lacking): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row["available"] == true);
    assert!(there.iter().any(|row| row["name"] == "page-faults") && rows.len() > 150);
    assert!(!lacking.is_empty(), "no CPU has every event");
    for row in there.iter().filter(|row| row["kind"] != "set").step_by(there.len().div_ceil(10)) {
        let name = row["name"].as_str().unwrap();
        let (_, profile) = sandbox.record(&format!("-e {name} true"));
        assert!(profile.summary()["counters"].get(name).is_some(), "{name}");
    }
    for row in lacking.iter().step_by(20) {
        let command = format!("hpcrun-rs -e {} true", row["name"].as_str().unwrap());
        sandbox.fails(&command, 125, row["reason"].as_str().unwrap());
    }
}

#[test]
fn libpfm_supplies_native_names() {
    let sandbox = built("gcc");
    let (ran, profile) = sandbox.record("-e perf::PERF_COUNT_SW_PAGE_FAULTS ./faults");
    let total = profile.number("/counters/perf::PERF_COUNT_SW_PAGE_FAULTS");
    assert_within("faults", total, ran.truth("faults0"), 0.005);
}

#[test]
#[ignore = "needs hardware counters, on a CPU with one kind of core"]
fn totals_agree_with_perf_stat_with_hardware_counters() {
    let sandbox = built("gcc");
    let counted = sandbox.run("perf stat -x, -e instructions:u ./faults").stderr;
    let counts = counted.lines().filter_map(|line| line.split(',').next()?.parse::<f64>().ok());
    let [truth @ (1.0..)] = counts.collect::<Vec<_>>()[..] else {
        panic!("perf gives no single count of instructions: {counted}")
    };
    let (_, plain) = sandbox.record("./faults");
    assert_within("by default", plain.number("/counters/instructions"), truth, 0.02);
    let (_, sampled) = sandbox.record("-e PAPI_TOT_INS ./faults");
    assert_within("sampled", sampled.number("/counters/PAPI_TOT_INS"), truth, 0.02);
}

#[test]
fn lines_that_the_samples_cannot_tell_are_marked_and_a_clock_keeps_kernel_time_off_them() {
    let sandbox = built("gcc");
    let (ran, brief) =
        sandbox.record("-e page-faults sh -c 'for i in $(seq 40); do /bin/true; done'");
    assert!(ran.stderr.contains("page-faults") && brief.show("report").contains("too few samples"));
    let export =
        sandbox.run(&format!("hpcrun-rs export --format folded {FAULTS} {}", brief.directory));
    assert!(export.stderr.contains("an estimate"), "{export:#?}");
    let (_, timed) = sandbox.record("-e task-clock ./faults");
    let [cpu, clock] = ["cpu", "task-clock"]
        .map(|metric| timed.seconds(&format!("--by function --metric {metric}"), "work", "self"));
    assert_within("work", clock / 1e9, cpu, 0.3);
}
