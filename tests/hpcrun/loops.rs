//! Loops and their vectors, against the source and the compilers' own reports.

use regex::Regex;
use serde_json::{Value, json};

use crate::rig::{Profile, Sandbox, assert_share, loop_at, marked_line};

const C_LOOPS: [&str; 7] = ["triad", "recurrence", "roots", "calls", "gather", "inner", "brief"];
const GCC_REPORT: &str = "-fopt-info-vec-optimized";

fn has_avx2() -> bool {
    let has = std::fs::read_to_string("/proc/cpuinfo").unwrap().contains(" avx2");
    if !has {
        println!("skipped: this CPU has no AVX2");
    }
    has
}

/// The widest vectors that a compiler's `report` names for a line. All arrays hold doubles.
fn reported_bits(report: &str, line: usize) -> u64 {
    let pattern = format!(r"loops\.\w+:{line}:.*(using (?<bytes>\d+) byte|width: (?<doubles>\d+))");
    let bits = |found: regex::Captures| match found.name("bytes") {
        Some(bytes) => 8 * bytes.as_str().parse::<u64>().unwrap(),
        None => 64 * found["doubles"].parse::<u64>().unwrap(),
    };
    Regex::new(&pattern).unwrap().captures_iter(report).map(bits).max().unwrap_or(0)
}

fn findings(profile: &Profile) -> Vec<(String, String)> {
    let diagnosis = profile.json("diagnose");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let all = diagnosis["findings"].as_array().unwrap().iter();
    all.map(|finding| (text(&finding["kind"]), text(&finding["text"]))).collect()
}

#[test]
fn c_loops_have_the_lines_of_the_source_and_the_widths_that_their_compiler_reports() {
    let (sandbox, mut widths) = (Sandbox::new(), Vec::new());
    let levels = ["-O2", "-O3 -mavx2 -mfma"];
    for (compiler, report) in [("gcc", GCC_REPORT), ("clang", "-Rpass=loop-vectorize")] {
        for level in &levels[..1 + usize::from(has_avx2())] {
            let build = format!("{compiler} {level} {report} -g -fno-math-errno src/loops.c -lm");
            let (report, (ran, profile)) = (sandbox.run(&build).stderr, sandbox.record("./a.out"));
            let (rows, samples) = (profile.rows("--by loop"), profile.number("/samples"));
            let whole: f64 = C_LOOPS.iter().map(|mark| ran.truth(mark)).sum();
            for mark in C_LOOPS {
                let (row, line) = (loop_at(&rows, "loops.c", mark), marked_line("loops.c", mark));
                assert_eq!(row["last_line"], marked_line("loops.c", &format!("{mark}_end")));
                let share = row["total"].as_f64().unwrap() / whole;
                assert_share(mark, share, ran.truth(mark) / whole, samples);
                let bits = reported_bits(&report, line);
                widths.push(bits);
                // Which of its copies has the most samples is up to the CPU.
                if mark != "brief" {
                    assert_eq!(row["vector_bits"], bits, "{build}: {row:#}");
                }
            }
            let (inner, outer) =
                (loop_at(&rows, "loops.c", "inner"), loop_at(&rows, "loops.c", "outer"));
            assert_eq!(
                json!([inner["function"], inner["parent"]]),
                json!(["blend", outer["name"]])
            );
            assert!(outer["total"].as_f64() >= inner["total"].as_f64());
            for (mark, marks) in [
                ("roots", json!(["div", "sqrt"])),
                ("calls", json!(["call"])),
                ("triad", json!([])),
            ] {
                assert_eq!(loop_at(&rows, "loops.c", mark)["marks"], marks, "{build}: {mark}");
            }
        }
    }
    assert!(widths.contains(&0) && widths.contains(&128) && widths.contains(&256) == has_avx2());
}

#[test]
fn fortran_loops_do_too() {
    let sandbox = Sandbox::new();
    for level in &["-O2", "-O3", "-O3 -mavx2"][..2 + usize::from(has_avx2())] {
        let report = sandbox.run(&format!("gfortran {level} -g {GCC_REPORT} src/loops.f90")).stderr;
        let rows = sandbox.record("./a.out").1.rows("--by loop");
        for (mark, end) in [
            ("triad", "triad"),
            ("following", "following"),
            ("recurrence", "recurrence_end"),
            ("inner", "inner_end"),
        ] {
            let (row, line) = (loop_at(&rows, "loops.f90", mark), marked_line("loops.f90", mark));
            let expected = json!([marked_line("loops.f90", end), reported_bits(&report, line)]);
            assert_eq!(json!([row["last_line"], row["vector_bits"]]), expected, "{level}: {row:#}");
        }
        let outer = loop_at(&rows, "loops.f90", "outer");
        assert_eq!(loop_at(&rows, "loops.f90", "inner")["parent"], outer["name"]);
        assert_eq!(report.contains("vectorized"), *level != "-O2", "{report}");
    }
}

#[test]
fn a_loop_over_a_vector_is_the_users_and_a_jammed_nest_keeps_its_three_rows() {
    let sandbox = Sandbox::new();
    for (flags, bits) in &[("", 128), ("-mavx2", 256)][..1 + usize::from(has_avx2())] {
        sandbox.run(&format!("g++ -O3 {flags} -g src/loops.cpp"));
        let rows = sandbox.record("./a.out").1.rows("--by loop");
        for (mark, function) in [("scale", "scale"), ("divide", "divide"), ("columns", "multiply")]
        {
            let row = loop_at(&rows, "loops.cpp", mark);
            assert_eq!(
                json!([row["function"], row["vector_bits"]]),
                json!([function, bits]),
                "{rows:#?}"
            );
        }
        let parents = ["columns", "terms"].map(|mark| &loop_at(&rows, "loops.cpp", mark)["parent"]);
        assert_eq!(
            parents,
            ["terms", "rows"].map(|mark| &loop_at(&rows, "loops.cpp", mark)["name"])
        );
        assert_eq!(rows.iter().filter(|row| row["function"] == "multiply").count(), 3, "{rows:#?}");
    }
}

#[test]
fn diagnose_tells_unoptimised_scalar_and_narrow_code_apart() {
    let sandbox = Sandbox::new();
    let found = |build: &str| {
        sandbox.run(&format!("{build} -g -fno-math-errno src/loops.c -lm"));
        findings(&sandbox.record("./a.out").1)
    };
    let kinds =
        |found: &[(String, String)]| found.iter().map(|one| one.0.clone()).collect::<Vec<_>>();
    assert_eq!(kinds(&found("gcc -O0")), ["unoptimised"]);
    assert_eq!(kinds(&found("clang -O0")), ["unoptimised"]);
    assert_eq!(kinds(&found("gcc -O2 -fno-tree-vectorize")), ["scalar_loop"]);
    if has_avx2() {
        let narrow = found("clang -O2");
        assert_eq!(kinds(&narrow), ["narrow_vectors", "scalar_loop"]);
        assert!(
            narrow[1].1.contains("in recurrence") && !narrow[1].1.contains("triad"),
            "{narrow:?}"
        );
        sandbox.run("gcc -O3 -march=skylake -g src/loops.c -lm");
        let rows = sandbox.record("./a.out").1.rows("--by loop");
        assert_eq!(loop_at(&rows, "loops.c", "gather")["marks"], json!(["gather"]));
    }
}

#[test]
fn instructions_are_objdumps_and_outlive_the_binary() {
    let sandbox = Sandbox::with("gcc -O3 -g src/loops.c -lm");
    let (_, profile) = sandbox.record("./a.out");
    let dump = sandbox.run("objdump --no-show-raw-insn --disassemble=nest a.out").stdout;
    let theirs = Regex::new(r"(?m)^ +([0-9a-f]+):\t").unwrap();
    let theirs: Vec<_> =
        theirs.captures_iter(&dump).map(|found| format!("0x{}", &found[1])).collect();
    let views =
        || ["annotate --asm --function blend", "report --by loop"].map(|view| profile.json(view));
    let before = views();
    let rows = before[0]["rows"].as_array().unwrap();
    assert_eq!(rows.iter().map(|row| row["name"].as_str().unwrap()).collect::<Vec<_>>(), theirs);
    let own = |row: &Value| row["self"].as_f64().unwrap();
    let hottest = rows.iter().max_by(|a, b| own(a).total_cmp(&own(b))).unwrap();
    assert_eq!(hottest["depth"], 2);
    let functions = ["nest", "blend"].map(|name| profile.seconds("--by function", name, "self"));
    assert!((rows.iter().map(own).sum::<f64>() - functions[0] - functions[1]).abs() < 1e-6);

    sandbox.run("rm -r a.out src");
    assert_eq!(views(), before);
    profile.show("merge");
    assert_eq!(views(), before);
    let shown = profile.show("annotate --asm --function blend");
    assert!(
        Regex::new(r"(?s)\| \| loops.c:\d+ +row\[i\] = .*\| \| +mulpd").unwrap().is_match(&shown),
        "{shown}"
    );
}

#[test]
fn code_that_cannot_be_decoded_is_unknown() {
    let sandbox = Sandbox::with("gcc -O2 -g -pthread src/frames.c -o frames");
    for case in ["generated", "undecodable"] {
        let (_, profile) = sandbox.record(&format!("./frames {case}"));
        let row = &profile.rows("--by loop")[0];
        assert_eq!(json!([row["vector"], row["vector_bits"]]), json!(["unknown", null]), "{row:#}");
        assert!(row["self"].as_f64() > Some(0.4) && findings(&profile).is_empty(), "{row:#}");
    }
}
