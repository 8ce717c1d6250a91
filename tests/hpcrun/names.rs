//! Names as the source has them.

use crate::rig::{Sandbox, marked_line};

#[test]
fn fortran_procedures_of_every_kind() {
    for optimisation in ["-O0", "-O2"] {
        let sandbox = Sandbox::with(&format!("gfortran {optimisation} -g src/names.f90 -o names"));
        let (_, profile) = sandbox.record("./names");
        for stack in [
            ";survey;shapes::host;shapes::host::inner$",
            ";survey;shapes::(details::)?separate;shapes::details::private_part$",
            ";survey;outside$",
        ] {
            profile.assert_mostly(stack, 0.2);
        }
    }
    let sandbox = Sandbox::with("gfortran -O0 src/names.f90 -o names");
    sandbox.record("./names").1.assert_mostly(";main program;shapes::host;inner$", 0.2);
}

#[test]
fn cpp_templates_overloads_and_regions_from_gcc_and_clang() {
    for compiler in ["g++", "clang++"] {
        let sandbox = Sandbox::with(&format!("{compiler} -O2 -g -fopenmp src/names.cpp -o names"));
        let (_, profile) = sandbox.record("./names");
        let names = profile.names("--by function");
        assert!(
            names.iter().any(|name| name.starts_with("physics::Grid<std::map<std::")
                && name.ends_with(">::sweep")),
            "{names:#?}"
        );
        assert!(profile.show("report --by function").contains(" physics::Grid<…>::sweep "));
        for overload in ["physics::scale(int)", "physics::scale(double)"] {
            assert!(names.iter().any(|name| name == overload), "{names:#?}");
        }
        assert_eq!(
            names.iter().filter(|name| name.ends_with("::operator()")).count(),
            2,
            "{names:#?}"
        );
        let region = marked_line("names.cpp", "region");
        profile.assert_mostly(&format!(r"[^\]];physics::step \[omp names.cpp:{region}\];physics::\(anonymous namespace\)::hidden"), 0.15);
    }
}

#[test]
fn mpi_has_its_own_names_from_fortran_too() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = Sandbox::with(&format!("mpif90.{mpi} -O0 -g src/waits.f90 -o waits"));
        let (_, profile) = sandbox.record(&format!("mpiexec.{mpi} -n 2 ./waits"));
        let barrier = format!("waits.f90:{} > MPI_Barrier", marked_line("waits.f90", "barrier"));
        assert!(profile.seconds("--rank 0", &barrier, "self") > 0.0, "{}", profile.show("report"));
        assert_eq!(profile.names("--by function --rank 1")[0], "mpi_setup");
    }
}

#[test]
fn rust_is_demangled() {
    let sandbox = Sandbox::with("gcc -O2 -g src/deep.c -o deep; hpcrun-rs -o p ./deep 5000 0.3");
    let (_, profile) = sandbox.record("-F 5000 hpcrun-rs merge p");
    profile.assert_mostly(";hpcrun_rs::main;.*hpcrun_rs::cli::finish::merge", 0.02);
    assert_eq!(profile.share("_ZN|::h[0-9a-f]{16}"), 0.0);
}

#[test]
fn line_zero_goes_to_a_real_line() {
    // The loop's instructions get line 0, as clang gives code that it has merged.
    let hot = marked_line("shares.c", "inlined");
    let sandbox = Sandbox::with(
        &format!(
            r"clang -O2 -g -S src/shares.c
        awk '/\.loc\t[0-9]+ {hot} / && seen++ {{ sub(/ {hot} /, \x22 0 \x22) }} 1' shares.s >zero.s
        clang zero.s -o app; ! cmp -s shares.s zero.s"
        )
        .replace(r"\x22", "\""),
    );
    let (_, profile) = sandbox.record("./app");
    assert_eq!(profile.names("")[0], format!("shares.c:{hot}"));
    let lines: Vec<_> = profile.rows("").iter().filter_map(|row| row["line"].as_u64()).collect();
    assert!(lines.contains(&(hot as u64)) && !lines.contains(&0), "{lines:?}");
}

#[test]
fn functions_of_one_name_stay_apart_without_debug_information() {
    let sandbox = Sandbox::with("gcc -O2 -c -Dmain=other -Dmajor=a -Dminor=b src/shares.c
        echo 'int other(int, char **), own(int, char **); int main(void) { return other(0, 0) & own(0, 0) & 0; }' >both.c
        gcc -O2 -Dmain=own src/shares.c -c -o own.o; gcc both.c own.o shares.o -o app");
    let mut names = sandbox.record("./app").1.names("--by function");
    names[..2].sort();
    assert_eq!(names[..2], ["leaf (copy 1)", "leaf (copy 2)"]);
}

#[test]
fn the_entry_points_of_mpi_f08_have_the_standards_names() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = Sandbox::with(&format!("mpif90.{mpi} -O2 -g src/modern.f90 -o app"));
        let (_, profile) = sandbox.record(&format!("mpiexec.{mpi} -n 2 ./app"));
        for (mark, call) in [("barrier", "MPI_Barrier"), ("bcast", "MPI_Bcast")] {
            let row = format!("modern.f90:{} > {call}", marked_line("modern.f90", mark));
            assert!(profile.seconds("--rank 0 --metric wall", &row, "self") > 0.2);
        }
    }
}

#[test]
#[ignore = "long: needs flang, which is slow to install"]
fn flangs_main_program_has_its_own_name() {
    let sandbox = Sandbox::with("flang-new-19 -O1 -g src/names.f90 -o app");
    let (_, profile) = sandbox.record("./app");
    profile.assert_mostly(";main;survey;", 0.9);
    sandbox.run("rm src/names.f90");
    sandbox.record("./app").1.assert_mostly(";main;main program;", 0.9);
}

#[test]
fn code_that_is_moved_off_its_file_keeps_its_names() {
    let sandbox = Sandbox::with(
        "gcc -O2 -g -DLIBRARY -shared -fPIC src/moved.c -o libmoved.so; gcc -O2 -g src/moved.c -o app",
    );
    sandbox.record("./app").1.assert_mostly("^_start;.*;main;smooth", 0.95);
    sandbox.record("./app altered").1.assert_mostly(r"\[generated code\]", 0.95);
}
