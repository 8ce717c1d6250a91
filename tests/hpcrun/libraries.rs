//! Library code counts for the line of the user's that has called it.

use serde_json::Value;

use crate::rig::{Profile, Sandbox, assert_share, loop_at, marked_line, number};

const KOKKOS: &str = "-I/usr/include/trilinos -ltrilinos_kokkoscore";

fn is_in(row: &Value, file: &str) -> bool {
    row["file"].as_str().is_some_and(|path| path.ends_with(file))
}

/// The own seconds of all rows of a line, whatever it calls.
fn line_seconds(rows: &[Value], file: &str, line: usize) -> f64 {
    let own = rows.iter().filter(|row| is_in(row, file) && row["line"] == line);
    own.map(|row| number(row, "/self")).sum()
}

#[test]
fn eigen_and_the_standard_library_count_for_the_calling_line() {
    for compiler in ["g++", "clang++"] {
        let build = format!("{compiler} -O2 -g -I/usr/include/eigen3 src/borrowed.cpp -o app");
        let sandbox = Sandbox::with(&build);
        let (ran, profile) = sandbox.record("-F 1999 ./app");
        let (rows, shown) = (profile.rows(""), profile.show("report"));
        let is_ours = |row: &Value| {
            row.get("file").is_none() || is_in(row, "borrowed.cpp") || is_in(row, "truth.h")
        };
        assert!(
            rows.iter().all(is_ours) && rows[..5].iter().all(|row| is_in(row, "borrowed.cpp")),
            "{shown}"
        );
        let parts = ["eigen", "product", "sort", "map", "lambda"];
        let line = |part| marked_line("borrowed.cpp", part);
        let seconds = parts.map(|part| line_seconds(&rows, "borrowed.cpp", line(part)));
        let (sampled, timed) = (seconds.iter().sum::<f64>(), parts.map(|part| ran.truth(part)));
        for ((part, seconds), truth) in parts.into_iter().zip(seconds).zip(timed) {
            let truth = truth / timed.iter().sum::<f64>();
            assert_share(&format!("{part} in {shown}"), seconds / sampled, truth, sampled * 1999.0);
        }
        let first = rows[0]["name"].as_str().unwrap();
        assert!(first.starts_with(&format!("borrowed.cpp:{} > Eigen::", line("eigen"))), "{shown}");
        assert!(profile.show("annotate").starts_with("relax in "));
        let loops = profile.rows("--by loop");
        assert!(
            loops.iter().all(|row| is_in(row, "borrowed.cpp") || row["file"].is_null()),
            "{loops:#?}"
        );
        assert!(loop_at(&loops, "borrowed.cpp", "eigen")["marks"].to_string().contains("sqrt"));

        let has_headers =
            |options| profile.rows(options).iter().take(5).any(|row| !is_in(row, "borrowed.cpp"));
        assert!(has_headers("--internals") && has_headers("--own /") && has_headers("--own Eigen"));
        let unfolded = profile.rows("--own /usr/include/eigen3/");
        assert!(line_seconds(&unfolded, "borrowed.cpp", line("eigen")) < 0.02);
        assert_eq!(line_seconds(&unfolded, "borrowed.cpp", line("sort")), seconds[2]);
    }
}

#[test]
fn each_kokkos_kernel_is_a_loop_at_its_own_lines() {
    for compiler in ["g++", "clang++"] {
        let sandbox = Sandbox::with(&format!("{compiler} -O2 -g src/kokkos.cpp {KOKKOS} -o app"));
        let (ran, profile) = sandbox.record("-F 1999 ./app");
        let (mut loops, kernels) = (profile.rows("--by loop"), ["advect", "limit", "weigh"]);
        // The loops that repeat or set up the kernels may begin on the same line, but have hardly a sample of their own.
        let least = 0.01 * profile.number("/cpu_seconds");
        loops.retain(|row| number(row, "/self") > least);
        let rows = kernels.map(|kernel| loop_at(&loops, "kokkos.cpp", kernel));
        let sampled: f64 = rows.iter().map(|row| number(row, "/self")).sum();
        let timed: f64 = kernels.iter().map(|kernel| ran.truth(kernel)).sum();
        assert!(sampled > 0.7 * timed, "{loops:#?}");
        for (kernel, row) in kernels.into_iter().zip(rows) {
            assert!(is_in(row, "src/kokkos.cpp"), "{row:#}");
            assert_eq!(
                row["last_line"],
                marked_line("kokkos.cpp", &format!("{kernel} end")),
                "{loops:#?}"
            );
            assert_share(
                kernel,
                number(row, "/self") / sampled,
                ran.truth(kernel) / timed,
                sampled * 1999.0,
            );
        }
    }
}

/// Whether the kernel of `jumps.c`'s library has rows of its own.
fn shows_library(profile: &Profile, options: &str) -> bool {
    profile.rows(options).iter().any(|row| row["function"] == "library_kernel")
}

#[test]
fn installed_libraries_fold_unless_the_program_is_installed_with_them() {
    let spack = format!("spack/kernels-1.0-{}", "x7".repeat(16));
    let sandbox = Sandbox::with(&format!(
        r#"mkdir -p env/conda-meta
        echo 'void library_entry(double); int main(void) {{ library_entry(0.2); }}' >main.c
        for prefix in env {spack} site/kernels/1.0 mine; do
            mkdir -p $prefix/lib $prefix/bin
            gcc -O2 -g -DLIBRARY -shared -fPIC src/jumps.c -o $prefix/lib/libkernels.so
            gcc -O2 -g main.c -L$prefix/lib -lkernels -Wl,-rpath,$PWD/$prefix/lib -o $prefix/bin/app
            cp $prefix/bin/app ${{prefix%%/*}}.app
        done"#
    ));
    let record = |program: &str| {
        sandbox.record(&format!("env LOADEDMODULES=gcc/12:kernels/1.0 {program}")).1
    };
    for program in ["./env.app", "./spack.app", "./site.app"] {
        let profile = record(program);
        assert_eq!(profile.names("")[0], "main.c:1 > library_entry", "{program}");
        assert!(
            !shows_library(&profile, "--by function")
                && shows_library(&profile, "--own libkernels.so")
        );
    }
    assert!(shows_library(&record("env/bin/app"), ""));
    let profile = record("./mine.app");
    assert!(shows_library(&profile, "") && !shows_library(&profile, "--library mine"));
    let typo = format!("hpcrun-rs report --library mien {}", profile.directory);
    sandbox.fails(&typo, 1, "mien does not exist, and no sampled file has it");
}
