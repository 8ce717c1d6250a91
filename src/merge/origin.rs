//! Whose code a function is, from the names of its library and of itself.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::Origin;

/// Matched against the name up to its first dot.
static MPI_LIBRARY: LazyLock<Regex> = LazyLock::new(|| {
    let mpi = "mpi(ch)?(fort|cxx)?(_(mpifh|usempi|cxx|cray|gnu|intel|ibm|nvidia|amd|aocc|gtl).*)?";
    let parts =
        "open-(pal|rte)|pmi[2x]?|prrte|mca_common_.*|uc[ptsmc](_.*)?|fabric|psm2|hcoll|oshmem";
    let components = "mca_(btl|pml|mtl|coll|osc|io|fcoll|pmix|gds|ptl|mpool|rcache|op|bml|ess)_.*";
    Regex::new(&format!("^(lib({mpi}|{parts})(-[0-9a-f]+)?|{components})$")).expect("it is fixed")
});
const OPENMP_LIBRARIES: [&str; 4] = ["libgomp", "libomp", "libiomp5", "libnvomp"];
/// With the runtimes of C++ and Fortran, which programs call in the same way.
const C_LIBRARIES: [&str; 16] = [
    "libc",
    "libm",
    "libmvec",
    "libpthread",
    "libdl",
    "librt",
    "ld",
    "[vdso]",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libgfortran",
    "libquadmath",
    "libimf",
    "libsvml",
    "libifcore",
];
/// For runtimes that are linked in.
const OPENMP_FUNCTIONS: [&str; 3] = ["GOMP_", "gomp_", "__kmp"];
const C_FUNCTIONS: [&str; 6] = [
    "__libc_start_main",
    "__libc_start_call_main",
    "start_thread",
    "clone3",
    "__clone",
    "__clone3",
];

pub fn of_module(file_name: &str, is_program: bool) -> Origin {
    // `libc.so.6`, `libc-2.28.so` and `libgomp-a34b3233.so.1`, but not `libcurl.so`.
    let stem = file_name.split(['.', '-']).next().unwrap_or(file_name);
    if is_program {
        Origin::Program
    } else if MPI_LIBRARY.is_match(file_name.split('.').next().unwrap_or(file_name)) {
        Origin::Mpi
    } else if OPENMP_LIBRARIES.contains(&stem) {
        Origin::OpenMp
    } else if C_LIBRARIES.contains(&stem) {
        Origin::Libc
    } else {
        Origin::Library
    }
}

pub fn of_function(name: &str, module: Origin) -> Origin {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
    match module {
        Origin::Program if name.ends_with("@plt") => module,
        // MPI reserves this prefix, but Fortran's `mpi_x_` is anyone's.
        Origin::Program if name.starts_with("MPI_") => Origin::Mpi,
        Origin::Program if starts(&OPENMP_FUNCTIONS) => Origin::OpenMp,
        Origin::Program if C_FUNCTIONS.contains(&name) => Origin::Libc,
        _ => module,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_told_by_their_whole_stem() {
        for (name, origin) in [
            ("libmpich.so.12", Origin::Mpi),
            ("mca_pml_ob1.so", Origin::Mpi),
            ("libgomp-a34b3233.so.1", Origin::OpenMp),
            ("libc-2.28.so", Origin::Libc),
            ("ld-linux-x86-64.so.2", Origin::Libc),
            ("libcurl.so.4", Origin::Library),
            ("libmetis.so", Origin::Library),
            ("libpsmile.so", Origin::Library),
            ("libmpiwrap.so", Origin::Library),
            ("libmpi_mpifh.so.40", Origin::Mpi),
        ] {
            assert_eq!(of_module(name, false), origin, "{name}");
        }
    }

    #[test]
    fn a_programs_own_mpi_routine_is_not_mpis() {
        for name in ["mpi_setup_", "MPIDomain_update", "mca_step"] {
            assert_eq!(of_function(name, Origin::Program), Origin::Program);
        }
        assert_eq!(of_function("MPI_Barrier", Origin::Program), Origin::Mpi);
    }
}
