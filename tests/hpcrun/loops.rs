//! Loops and their vectors, against the source and the compilers' own reports.

use regex::Regex;
use serde_json::{Value, json};

use crate::rig::{Profile, Sandbox, assert_share, field, loop_at, marked_line, number};

const C_LOOPS: [&str; 7] = ["triad", "recurrence", "roots", "calls", "gather", "inner", "brief"];
const GCC_REPORT: &str = "-fopt-info-vec-optimized";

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
    let all = diagnosis["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|own| own["kind"] != "cpu_contention");
    all.map(|finding| (text(&finding["kind"]), text(&finding["text"]))).collect()
}

/// The compilers must give some loop vectors of `widest` bits with the flags `level`.
fn check_c_loops(level: &str, widest: u64) {
    let sandbox = Sandbox::new();
    let mut widths = Vec::new();
    for (compiler, report) in [("gcc", GCC_REPORT), ("clang", "-Rpass=loop-vectorize")] {
        let build = format!("{compiler} {level} {report} -g -fno-math-errno src/loops.c -lm");
        let report = sandbox.run(&build).stderr;
        let (ran, profile) = sandbox.record("./a.out");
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
            json!(["blend", field(outer, "/name")])
        );
        assert!(number(outer, "/total") >= number(inner, "/total"));
        for (mark, marks) in
            [("roots", json!(["div", "sqrt"])), ("calls", json!(["call"])), ("triad", json!([]))]
        {
            assert_eq!(loop_at(&rows, "loops.c", mark)["marks"], marks, "{build}: {mark}");
        }
    }
    assert!(widths.contains(&0) && widths.iter().max() == Some(&widest), "{widths:?}");
}

#[test]
fn c_loops_have_the_lines_of_the_source_and_the_widths_that_their_compiler_reports() {
    check_c_loops("-O2", 128);
}

fn check_fortran_loops(level: &str) {
    let sandbox = Sandbox::new();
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
    assert_eq!(loop_at(&rows, "loops.f90", "inner")["parent"], *field(outer, "/name"));
    assert_eq!(report.contains("vectorized"), level != "-O2", "{report}");
}

#[test]
fn fortran_loops_have_their_lines_and_widths() {
    check_fortran_loops("-O2");
    check_fortran_loops("-O3");
}

fn check_cpp_loops(flags: &str, bits: u64) {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("g++ -O3 {flags} -g src/loops.cpp"));
    let rows = sandbox.record("./a.out").1.rows("--by loop");
    for (mark, function) in [("scale", "scale"), ("divide", "divide"), ("columns", "multiply")] {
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
        ["terms", "rows"].map(|mark| field(loop_at(&rows, "loops.cpp", mark), "/name"))
    );
    assert_eq!(rows.iter().filter(|row| row["function"] == "multiply").count(), 3, "{rows:#?}");
}

#[test]
fn a_loop_over_a_vector_is_the_users_and_a_jammed_nest_keeps_its_three_rows() {
    check_cpp_loops("", 128);
}

#[test]
#[ignore = "needs AVX2"]
fn loops_of_each_language_are_256_bits_wide_with_avx2() {
    check_c_loops("-O3 -mavx2 -mfma", 256);
    check_fortran_loops("-O3 -mavx2");
    check_cpp_loops("-mavx2", 256);
}

/// The findings for `loops.c`, when the command `compiler` builds it.
fn findings_for(compiler: &str) -> Vec<(String, String)> {
    let sandbox = Sandbox::with(&format!("{compiler} -g -fno-math-errno src/loops.c -lm"));
    findings(&sandbox.record("./a.out").1)
}

fn kinds(findings: &[(String, String)]) -> Vec<&str> {
    findings.iter().map(|(kind, _)| kind.as_str()).collect()
}

#[test]
fn diagnose_tells_unoptimised_and_scalar_code_apart() {
    assert_eq!(kinds(&findings_for("gcc -O0")), ["unoptimised"]);
    assert_eq!(kinds(&findings_for("clang -O0")), ["unoptimised"]);
    assert_eq!(kinds(&findings_for("gcc -O2 -fno-tree-vectorize")), ["scalar_loop"]);
}

#[test]
#[ignore = "needs AVX2"]
fn narrow_vectors_and_gathers_are_pointed_out_with_avx2() {
    let narrow = findings_for("clang -O2");
    assert_eq!(kinds(&narrow), ["narrow_vectors", "scalar_loop"]);
    assert!(narrow[1].1.contains("in recurrence") && !narrow[1].1.contains("triad"), "{narrow:?}");
    let sandbox = Sandbox::with("gcc -O3 -march=skylake -g src/loops.c -lm");
    let rows = sandbox.record("./a.out").1.rows("--by loop");
    assert_eq!(loop_at(&rows, "loops.c", "gather")["marks"], json!(["gather"]));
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
        assert_eq!(
            json!([row["vector"], field(row, "/vector_bits")]),
            json!(["unknown", null]),
            "{row:#}"
        );
        assert!(row["self"].as_f64() > Some(0.4) && findings(&profile).is_empty(), "{row:#}");
    }
}

#[test]
fn nests_that_follow_each_other_are_not_nested() {
    for flags in ["-O2", "-O3 -march=native -funroll-loops"] {
        let sandbox =
            Sandbox::with(&format!("gfortran {flags} -g -fopenmp src/siblings.f90 -o app"));
        let rows = sandbox.record("env OMP_NUM_THREADS=1 ./app").1.rows("--by loop");
        let line = |mark| marked_line("siblings.f90", mark) as f64;
        let in_region =
            rows.iter().filter(|row| row["function"].as_str().unwrap().contains("[omp "));
        let is_second = |row: &Value| number(row, "/first_line") > line("between");
        let mut seconds = [0.0; 2];
        for row in in_region.clone() {
            assert_eq!(is_second(row), number(row, "/last_line") > line("between"), "{rows:#?}");
            let parent = in_region.clone().find(|other| other["name"] == row["parent"]);
            assert!(parent.is_none_or(|parent| is_second(parent) == is_second(row)), "{rows:#?}");
            seconds[usize::from(is_second(row))] += number(row, "/self");
        }
        assert!(seconds.iter().all(|&own| own > 0.03), "{rows:#?}");
    }
}
