//! Functions that have no frame or no code of their own: after a tail call, or folded into another.

use crate::rig::{Sandbox, marked_line};

#[test]
fn callers_that_end_in_a_tail_call_are_on_the_stack() {
    for compiler in ["gcc -g", "clang -g", "gcc"] {
        let sandbox = Sandbox::with(&format!(
            "{compiler} -O2 -DLIBRARY -shared -fPIC src/jumps.c -o libkernels.so
            {compiler} -O2 src/jumps.c -L. -lkernels -Wl,-rpath,$PWD -o app"
        ));
        let (_, profile) = sandbox.record("./app");
        let check = || {
            for (stack, share) in [
                (";main;first_half;kernel", 0.1),
                (";main;outer;inner;kernel", 0.3),
                (r";main;either;\[one of several tail calls\];kernel", 0.2),
                (";main;by_pointer;aside", 0.2),
                (";main;library_entry;library_kernel", 0.2),
            ] {
                profile.assert_mostly(stack, 0.7 * share);
            }
            assert_eq!(profile.share(";main;(kernel|aside|library_kernel)|;odd|;even"), 0.0);
        };
        check();
        if compiler.ends_with("-g") {
            let line = format!("jumps.c:{}", marked_line("jumps.c", "first_half"));
            assert!(profile.seconds("", &line, "total") > 0.07);
        }
        sandbox.run(&format!("rm app libkernels.so; hpcrun-rs merge {}", profile.directory));
        check();
    }
}

#[test]
fn waiting_in_mpi_is_under_the_function_that_jumped_there() {
    let sandbox = Sandbox::with("mpicc.openmpi -O2 -g src/jumps_to_mpi.c -o app");
    let (ran, profile) = sandbox.record("mpiexec.openmpi -n 2 ./app");
    let row = format!("jumps_to_mpi.c:{} > MPI_Barrier", marked_line("jumps_to_mpi.c", "meet"));
    let waited = profile.seconds("--rank 0 --metric wall", &row, "self");
    assert!((waited / ran.truth("waited") - 1.0).abs() < 0.1, "{waited} in {ran:#?}");
}

#[test]
fn folded_functions_have_the_name_that_their_caller_meant() {
    let linked = "-DLINKAGE= -ffunction-sections -fuse-ld=gold -Wl,--icf=all";
    for (compiler, flags) in [
        ("gcc", ""),
        ("gcc", "-gsplit-dwarf"),
        ("gcc", linked),
        ("clang", &linked.replace("gold", "lld")),
    ] {
        let sandbox = Sandbox::with(&format!(
            "{compiler} -O2 -g {flags} src/twins.c -o app
            test $(nm app | awk '/stir_/ {{print $1}}' | sort -u | wc -l) = 1"
        ));
        let (_, profile) = sandbox.record("./app");
        profile.assert_mostly(";main;stir_salt$", 0.18);
        profile.assert_mostly(";main;stir_sugar$", 0.65);
        for (function, mark) in [("stir_salt", "salt"), ("stir_sugar", "sugar")] {
            let heading = marked_line("twins.c", mark) as u64;
            for row in profile.rows("").iter().filter(|row| row["function"] == function) {
                assert!((heading..heading + 4).contains(&row["line"].as_u64().unwrap()), "{row:#}");
            }
        }
        // Without the calling lines, nothing tells.
        sandbox.run("sed -i '1i /* A new line. */' src/twins.c; touch -d tomorrow src/twins.c");
        sandbox.record("./app").1.assert_mostly(r";main;stir_salt \| stir_sugar$", 0.9);
    }
    let sandbox = Sandbox::with("gcc -O2 -g -DBY_MACRO src/twins.c -o app");
    sandbox.record("./app").1.assert_mostly(r";main;stir_salt \| stir_sugar$", 0.65);
}

#[test]
fn unused_functions_are_no_twins_and_folded_overloads_are() {
    let sandbox = Sandbox::with(
        r#"cat >two.cc <<END
#include "src/truth.h"
template <int D> static NOINLINE void sweep(double seconds) { BURN_FOR(seconds * D) }
NOINLINE void total(const long *all) { BURN_FOR(*all * 0.01) }
NOINLINE void total(const long long *all) { BURN_FOR(*all * 0.01) }
volatile double unit = 0.05;
int main() {
    int dimensions = 3;
    if (dimensions == 2) sweep<2>(unit);
    else sweep<3>(unit);
    long ten = unit * 200;
    total(&ten);
}
END
        g++ -O2 -g -ffunction-sections -fuse-ld=gold -Wl,--icf=all two.cc -o app"#,
    );
    assert_eq!(
        sandbox.record("./app").1.names("--by function")[..2],
        ["sweep<3>", "total(long const*) | total(long long const*)"]
    );
}

#[test]
fn a_jump_that_was_not_taken_gets_no_time() {
    let sandbox = Sandbox::with("gcc -O2 -g src/jumps_aside.c -o app");
    let (_, profile) = sandbox.record("./app");
    assert_eq!(profile.share(";puts"), 0.0);
    let line = |mark| format!("jumps_aside.c:{}", marked_line("jumps_aside.c", mark));
    let rows = profile.names("");
    assert!(rows.contains(&(line("copy") + " > memcpy")), "{rows:#?}");
    assert!(!rows.iter().any(|row| row.starts_with(&line("never"))), "{rows:#?}");
    profile.assert_mostly(";main;dispatch;kernel", 0.2);
    assert!(profile.seconds("", &line("case"), "total") > 0.07);
}
