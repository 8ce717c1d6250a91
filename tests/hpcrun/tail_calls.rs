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
    for (compiler, flags) in
        [("gcc", ""), ("gcc", linked), ("clang", &linked.replace("gold", "lld"))]
    {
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
        sandbox.run("rm src/twins.c");
        sandbox.record("./app").1.assert_mostly(r";main;stir_salt \| stir_sugar$", 0.9);
    }
}
