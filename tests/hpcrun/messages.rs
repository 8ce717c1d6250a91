//! MPI's messages, against what the programs count themselves.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::diagnosis::MPIS;
use crate::rig::{Hosts, Profile, Ran, Sandbox, marked_line, number};

const BUILD: &str = "mpicc.openmpi -O2 -g src/sending.c -o sending";
const JOB: &str = "mpiexec.openmpi -n 2 ./sending";
const WAYS: [&str; 3] = ["PLAIN", "PERSISTENT", "COLLECTIVE"];

/// Counts and bytes, by a line or by a pair of ranks.
type Sums = BTreeMap<Vec<u64>, [u64; 2]>;

/// What the program has printed in its lines that start with `word`.
fn truth(ran: &Ran, word: &str) -> Sums {
    let mut sums = Sums::new();
    for line in ran.stdout.lines().filter_map(|line| line.strip_prefix(word)) {
        let numbers: Vec<u64> = line.split_whitespace().map(|own| own.parse().unwrap()).collect();
        let (key, amounts) = numbers.split_last_chunk::<2>().unwrap();
        let sum = sums.entry(key.into()).or_default();
        *sum = [0, 1].map(|at| sum[at] + amounts[at]);
    }
    assert!(!sums.is_empty() || word == "pair", "{ran:#?}");
    sums
}

fn records<'a>(all: &'a Value, list: &str) -> &'a [Value] {
    all[list].as_array().unwrap()
}

fn found(all: &Value, list: &str) -> Sums {
    let (keys, count) =
        if list == "rows" { (&["line"][..], "calls") } else { (&["from", "to"][..], "messages") };
    let whole = |row: &Value, key: &str| row[key].as_u64().unwrap_or(0);
    let entry = |row| {
        (
            keys.iter().map(|key| whole(row, key)).collect(),
            [count, "bytes"].map(|key| whole(row, key)),
        )
    };
    records(all, list).iter().map(entry).collect()
}

#[track_caller]
fn assert_exact((ran, profile): &(Ran, Profile)) {
    let all = profile.json("messages");
    assert_eq!(
        [found(&all, "rows"), found(&all, "pairs")],
        [truth(ran, "site"), truth(ran, "pair")],
        "{all:#}"
    );
    assert!(
        records(&all, "rows").iter().chain(records(&all, "pairs")).all(|row| row["exact"] == true),
        "{all:#}"
    );
}

#[test]
fn every_call_is_counted_through_communicators_and_datatypes() {
    let sandbox = Sandbox::alone("true");
    for (mpi, way) in MPIS.into_iter().flat_map(|mpi| WAYS.map(|way| (mpi, way))) {
        sandbox.run(&format!("mpicc.{mpi} -O2 -g -D{way} src/sending.c -o sending"));
        assert_exact(&sandbox.record(&format!("--messages=all mpiexec.{mpi} -n 4 ./sending")));
    }
}

#[test]
#[ignore = "long: it needs three more MPIs"]
fn every_call_is_counted_under_newer_mpis_and_the_standard_abi() {
    let sandbox = Sandbox::alone("true");
    let standard = "-DMPI_ABI -lmpi_abi";
    for (name, libraries) in [
        ("openmpi-5", &["-lmpi"][..]),
        ("mpich-4.3", &["-lmpi"]),
        ("mpich-5", &["-lmpi", standard]),
    ] {
        let at = sandbox.lend(name);
        for (library, way) in libraries.iter().flat_map(|own| WAYS.map(|way| (own, way))) {
            let ran = sandbox.run(&format!(
                "gcc -O2 -g -D{way} src/sending.c -o sending -I{at}/include -L{at}/lib -Wl,-rpath,{at}/lib {library}
                export {{OPAL,PRTE,PMIX}}_PREFIX={at} OMPI_MCA_btl=self,sm PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
                rm -rf run; hpcrun-rs -o run --messages=all {at}/bin/mpiexec -n 4 ./sending"
            ));
            assert_exact(&(ran, sandbox.profile("run")));
        }
    }
}

#[test]
fn handles_that_are_used_again_give_no_wrong_number_and_the_exports_agree() {
    let sandbox = Sandbox::with(BUILD);
    let (ran, profile) = sandbox.record(&format!("--messages=ALL {JOB} recycling"));
    let all = profile.json("messages");
    for (list, word) in [("rows", "site"), ("pairs", "pair")] {
        let truth = truth(&ran, word);
        assert!(!found(&all, list).is_empty(), "{all:#}");
        for (key, amounts) in found(&all, list) {
            assert!(
                amounts[0] <= truth[&key][0] && amounts[1] <= truth[&key][1],
                "{key:?} in {all:#}"
            );
        }
        let are_exact = records(&all, list).iter().all(|row| row["exact"] == true);
        assert!(!are_exact || found(&all, list) == truth, "{all:#}");
    }
    let sum = |list| found(&all, list).values().map(|own| own[1]).sum::<u64>();
    profile.show("export --format sqlite -o all.db");
    let query = "select cast(sum(value) as int) from flat where metric = 'mpi_bytes'; select sum(bytes) from pairs";
    assert_eq!(
        sandbox.run(&format!("sqlite3 all.db \"{query}\"")).stdout,
        format!("{}\n{}\n", sum("rows"), sum("pairs"))
    );
    let rows = crate::exports::cube_rows(&sandbox, &profile);
    assert_eq!(
        rows.iter().filter(|row| row.0 == "mpi_bytes").map(|row| row.3).sum::<f64>(),
        sum("rows") as f64
    );
    assert!(found(&profile.json("messages --rank 1"), "pairs").keys().all(|pair| pair[0] == 1));
    assert!(profile.show("messages --pairs --format csv").starts_with("from,to,messages,"));
    assert!(found(&profile.json("messages --focus MPI_Sendrecv"), "rows").len() == 1);
}

#[test]
fn fortran_and_python_have_their_own_lines() {
    let sandbox = Sandbox::alone("true");
    let line = |file, mark| vec![marked_line(file, mark) as u64];
    for mpi in MPIS {
        sandbox.run(&format!("mpif90.{mpi} -O1 -g src/sending.f90 -o sending"));
        let all = sandbox
            .record(&format!("--messages=all mpiexec.{mpi} -n 2 ./sending"))
            .1
            .json("messages");
        assert_eq!(
            found(&all, "rows"),
            ["old", "new"].map(|mark| (line("sending.f90", mark), [20, 8000])).into(),
            "{all:#}"
        );
        assert_eq!(found(&all, "pairs"), [(vec![0, 1], [40, 16000])].into(), "{all:#}");
    }
    let all = sandbox
        .record("--messages=all mpiexec.openmpi -n 2 python3 src/ranks.py sends")
        .1
        .json("messages");
    assert_eq!(found(&all, "pairs"), [(vec![0, 1], [50, 120_000])].into(), "{all:#}");
    assert_eq!(
        json!([all["rows"][0]["line"], all["rows"][0]["callee"]]),
        json!([line("ranks.py", "send")[0], "MPI_Send"])
    );
}

#[test]
fn lammps_agrees_with_open_mpis_own_monitoring() {
    let sandbox = Sandbox::alone("cp /usr/share/lammps/examples/melt/in.melt .");
    let monitoring = "--mca pml_monitoring_enable 2 --mca pml_monitoring_enable_output 3 --mca pml_monitoring_filename own";
    let (_, profile) = sandbox
        .record(&format!("--messages=all mpiexec.openmpi {monitoring} -n 2 lmp -in in.melt"));
    let counted = sandbox.run(r#"awk '$1 == "E" { print "pair", $2, $3, $6, $4 }' own.*.prof"#);
    let all = profile.json("messages");
    assert_eq!(
        (found(&all, "pairs"), records(&all, "pairs").len()),
        (truth(&counted, "pair"), 2),
        "{all:#}"
    );
}

#[test]
fn windows_give_the_sizes_and_an_interval_for_the_count() {
    let sandbox = Sandbox::alone(BUILD);
    // A window holds one step or two, so the count's standard error is 5% after 3 s, and half that after 12 s.
    let (ran, profile) = sandbox.record(&format!("--messages {JOB} halo 2000000 12"));
    let (row, calls) = (
        &profile.json("messages")["rows"][0],
        truth(&ran, "site")[&vec![marked_line("sending.c", "halo") as u64]][0],
    );
    assert!((number(row, "/calls") / calls as f64 - 1.0).abs() < 0.15, "{calls} for {row:#}");
    assert!((number(row, "/mean_bytes") / 11_200.0 - 1.0).abs() < 0.05, "{row:#}");
    assert!(
        row["exact"] == false && number(row, "/calls_low") < number(row, "/calls_high"),
        "{row:#}"
    );
    assert_eq!(json!([row["sizes"][0]["up_to"], row["sizes"][1]["up_to"]]), json!([1024, 32768]));

    // Such a program gets about four windows a second, and four are too few for any advice.
    let (ran, profile) = sandbox.record(&format!("--messages {JOB} turns 0 5"));
    let (row, calls) = (
        &profile.json("messages")["rows"][0],
        truth(&ran, "site").into_values().next().unwrap()[0],
    );
    assert!(
        row["lower_bound"] == true && number(row, "/calls") < calls as f64,
        "{calls} for {row:#}"
    );
    assert!(profile.show("messages").contains('≥'));
    let advice = profile.show("diagnose").split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(advice.contains("many and small"), "{advice}");
}

#[test]
fn a_finding_on_communication_asks_for_messages_and_then_tells_of_them() {
    let sandbox = Sandbox::alone(BUILD);
    // So brief a run is at times undecided, which has the same sentences.
    let finding = |profile: &Profile| {
        let all = profile.json("diagnose");
        let is_wanted = |own: &&Value| own["kind"] == "communication" || own["kind"] == "undecided";
        records(&all, "findings").iter().find(is_wanted).unwrap()["text"].to_string()
    };
    let (_, profile) = sandbox.record(&format!("{JOB} large 400000 1"));
    assert!(finding(&profile).contains("--messages"));
    sandbox.fails(
        &format!("hpcrun-rs messages {}", profile.directory),
        1,
        "Record with `--messages`",
    );
    // A machine that stalls can leave so brief a run too few windows, so every call is watched.
    let text = finding(&sandbox.record(&format!("--messages=all {JOB} large 400000 1")).1);
    assert!(
        text.contains("few and large") && text.contains("of 3.05 MB") && text.contains("B/s"),
        "{text}"
    );
}

#[test]
fn a_debugger_keeps_its_watchpoints() {
    let sandbox = Sandbox::with(BUILD);
    let gdb = "gdb -q -batch -ex 'break MPI_Comm_split' -ex run -ex 'watch sites[0][0]' -ex 'watch size' -ex 'delete 1' -ex continue";
    let (ran, profile) =
        sandbox.record(&format!("--messages=all mpiexec.openmpi -n 1 {gdb} ./sending"));
    assert!(
        ran.stdout.contains("exited normally") && !ran.stderr.contains("Could not insert"),
        "{ran:#?}"
    );
    profile.assert_warns("a debugger traces");
}

#[test]
#[ignore = "long: 4 ranks that need the machine alone"]
fn partners_on_different_hosts_get_a_better_placement() {
    let hosts = Hosts::with(BUILD);
    for (step, is_apart) in [(2, true), (1, false)] {
        hosts.run(&format!(
            "hpcrun-rs -o run{step} --messages {} ./sending across {step} 3",
            crate::cluster::OPEN_MPI
        ));
        let diagnosis = hosts.sandbox.profile(&format!("run{step}")).show("diagnose");
        assert_eq!(diagnosis.contains("Placement: 100%"), is_apart, "{diagnosis}");
    }
}
