//! Whose code a library or function is, and what it does, by the one table in `table.rs`.

mod table;

use std::sync::OnceLock;

use regex::bytes::{Regex, RegexBuilder};
pub use table::{Detail, Property};
use table::{Fact, Subject, TABLE};

use crate::model::{FrameKind, Function, Marker, Naming, Origin};

/// The answer of the first row that matches `name`, among those for which `answer` has one, and
/// that row's pattern.
fn first_row<T>(
    subject: Subject,
    name: &str,
    answer: impl Fn(Fact) -> Option<T>,
) -> Option<(T, &'static Regex)> {
    // A command needs few of the patterns, so each is compiled on its first use.
    static COMPILED: [OnceLock<Regex>; TABLE.len()] = [const { OnceLock::new() }; TABLE.len()];
    let mut rows = TABLE.iter().zip(&COMPILED).filter(|(row, _)| row.0 == subject);
    rows.find_map(|(&(_, pattern, facts), compiled)| {
        let answer = facts.iter().copied().find_map(&answer)?;
        let compile = || RegexBuilder::new(pattern).ignore_whitespace(true).unicode(false).build();
        let regex = compiled.get_or_init(|| compile().expect("a test compiles every row"));
        regex.is_match(name.as_bytes()).then_some((answer, regex))
    })
}

fn look_up<T>(subject: Subject, name: &str, answer: impl Fn(Fact) -> Option<T>) -> Option<T> {
    first_row(subject, name, answer).map(|(answer, _)| answer)
}

fn origin(subject: Subject, name: &str) -> Option<Origin> {
    look_up(
        subject,
        name,
        |fact| if let Fact::OwnedBy(origin) = fact { Some(origin) } else { None },
    )
}

fn has(subject: Subject, name: &str, property: Property) -> bool {
    look_up(subject, name, |fact| (fact == Fact::Is(property)).then_some(())).is_some()
}

fn stem(file_name: &str) -> &str {
    file_name.split('.').next().unwrap_or(file_name)
}

pub fn library_origin(file_name: &str) -> Origin {
    origin(Subject::Library, stem(file_name)).unwrap_or(Origin::Library)
}

/// The runtime that a library with these exported functions is. Its interface has to be a fifth of
/// them, since other libraries have a runtime linked in. It also needs a function that only a runtime
/// has, since users call theirs `omp_saxpy` too.
pub fn runtime_exporting(functions: &[String]) -> Option<Origin> {
    functions.iter().find(|name| has(Subject::Export, name, Property::RuntimeEntry))?;
    let origins: Vec<_> =
        functions.iter().filter_map(|name| origin(Subject::Export, name)).collect();
    let is_mostly = |runtime: &Origin| {
        5 * origins.iter().filter(|&origin| origin == runtime).count() > functions.len()
    };
    [Origin::Mpi, Origin::OpenMp, Origin::Gpu].into_iter().find(is_mostly)
}

pub fn library_is(file_name: &str, property: Property) -> bool {
    has(Subject::Library, stem(file_name), property)
}

pub fn file_is(file_name: &str, property: Property) -> bool {
    has(Subject::FileName, file_name, property)
}

pub fn path_is(path: &str, property: Property) -> bool {
    has(Subject::Path, path, property)
}

/// The start of `path`, with its last slash, if that is by its name a place of installed software.
pub fn prefix_of(path: &str) -> Option<&str> {
    let is_prefix = |fact| (fact == Fact::Is(Property::Prefix)).then_some(());
    path.get(first_row(Subject::Path, path, is_prefix)?.1.find(path.as_bytes())?.range())
}

/// The directory of the well-known library that the header at `path` is part of, by its name.
pub fn vendored_in(path: &str) -> Option<&str> {
    let is_vendored = |fact| (fact == Fact::Is(Property::VendoredHeader)).then_some(());
    let groups = first_row(Subject::Path, path, is_vendored)?.1.captures(path.as_bytes())?;
    path.get(groups.get(1)?.range())
}

/// Whose code the Python file at `path` is.
pub fn script_origin(path: &str) -> Origin {
    origin(Subject::Script, path).unwrap_or(Origin::Program)
}

/// What a line of Python does, to judge by its text.
pub fn statement_is(text: &str, property: Property) -> bool {
    has(Subject::Statement, text, property)
}

/// Whose code a function is, in a module of the origin `module`. Runtimes can be linked in.
pub fn function_origin(name: &str, kind: &FrameKind, module: Origin) -> Origin {
    let is_stub = *kind == FrameKind::Native(Naming::Stub);
    origin(Subject::FunctionOf(module), name).filter(|_| !is_stub).unwrap_or(module)
}

pub fn function_is(function: &Function, property: Property) -> bool {
    name_is(&function.name, function.origin, property)
}

/// Like `function_is`, for a function of which only the name is known.
pub fn name_is(name: &str, origin: Origin, property: Property) -> bool {
    has(Subject::FunctionOf(origin), name, property)
}

/// What a function does, if the table says. `module` is the file name of its module.
pub fn detail(function: &Function, module: &str) -> Option<Detail> {
    let does = |fact| if let Fact::Does(detail) = fact { Some(detail) } else { None };
    match (&function.kind, function.origin) {
        (FrameKind::Marker(marker), _) => (*marker == Marker::OpenMpIdle).then_some(Detail::Idle),
        // Programs reach a stripped runtime by a tail call, which is nearly always a fork or a barrier.
        (FrameKind::Native(Naming::Address), Origin::OpenMp) => Some(Detail::Barrier),
        (_, Origin::Library) => look_up(Subject::FunctionOf(Origin::Program), &function.name, does)
            .or_else(|| look_up(Subject::Library, stem(module), does)),
        (_, origin) => look_up(Subject::FunctionOf(origin), &function.name, does),
    }
}

pub fn is_launcher(program: &str) -> bool {
    has(Subject::Executable, program, Property::Launcher)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_compiles_and_none_matches_any_name() {
        for &(subject, ..) in TABLE {
            assert!(look_up(subject, "solver", Some).is_none());
        }
    }

    #[test]
    fn libraries_are_told_by_their_whole_stem() {
        for (name, origin) in [
            ("libmpich.so.12", Origin::Mpi),
            ("mca_pml_ob1.so", Origin::Mpi),
            ("libopen-pal-3f2a.so.40", Origin::Mpi),
            ("libgomp-a34b3233.so.1", Origin::OpenMp),
            ("libc-2.28.so", Origin::Libc),
            ("libstdc++.so.6", Origin::Libc),
            ("[vdso]", Origin::Libc),
            ("ld-linux-x86-64.so.2", Origin::Libc),
            ("libcurl.so.4", Origin::Library),
            ("libmetis.so", Origin::Library),
            ("libpsmile.so", Origin::Library),
            ("libmpiwrap.so", Origin::Library),
            ("libmpi_mpifh.so.40", Origin::Mpi),
            ("libcuda.so.1", Origin::Gpu),
            ("libamdhip64.so.6", Origin::Gpu),
            ("libze_loader.so.1", Origin::Gpu),
            ("libcudalign.so", Origin::Library),
        ] {
            assert_eq!(library_origin(name), origin, "{name}");
        }
    }

    #[test]
    fn a_runtime_is_told_by_most_of_what_it_exports() {
        let runtime =
            |names: &str| runtime_exporting(&names.split(' ').map(Into::into).collect::<Vec<_>>());
        assert_eq!(runtime("MPI_Init PMPI_Init MPIR_Err"), Some(Origin::Mpi));
        assert_eq!(runtime("_cray$mt_execute_parallel omp_get_thread_num"), Some(Origin::OpenMp));
        assert_eq!(runtime("hipMalloc hipFree"), Some(Origin::Gpu));
        assert_eq!(runtime("GOMP_parallel solve factor scale dot norm"), None);
        assert_eq!(runtime("cublasDgemm zero_fill"), None);
        assert_eq!([runtime("omp_saxpy serial_saxpy"), runtime("cudaSolve")], [None; 2]);
    }

    #[test]
    fn a_programs_own_mpi_routine_is_not_mpis() {
        let origin =
            |name, naming| function_origin(name, &FrameKind::Native(naming), Origin::Program);
        for name in ["mpi_setup_", "MPIDomain_update", "mca_step", "Pyramid_build"] {
            assert_eq!(origin(name, Naming::Symbol), Origin::Program);
        }
        assert_eq!(origin("MPI_Barrier@plt", Naming::Stub), Origin::Program);
        assert_eq!(origin("MPI_Barrier", Naming::Symbol), Origin::Mpi);
    }
}
