//! The border between the user's own code and library code, whose time goes to the line that called it.
//!
//! Some code is a library wherever it is, such as Eigen's headers. Other code is one because it was
//! installed, but a program can be installed too. So the first of the user's lines on a stack tells
//! which prefixes are the program's own, and only the code from other prefixes is a library.

use std::path::PathBuf;

use anyhow::ensure;

use crate::classify::{self, Property};
use crate::model::{
    Code, FileId, FrameKind, Id, Interner, Location, LocationId, NodeId, Origin, Profile,
};

/// The user's changes to the border.
#[derive(Clone, Debug, Default)]
pub struct Border {
    pub library: Vec<PathPattern>,
    pub own: Vec<PathPattern>,
}

/// A file or a directory, as given to `--library` or `--own`.
#[derive(Clone, Debug)]
pub struct PathPattern {
    /// A relative path matches anywhere in a file's path, since profiles are read on other machines too.
    pub typed: String,
    /// Where that leads on this machine, if anywhere.
    pub resolved: Option<PathBuf>,
}

impl PathPattern {
    /// How many components of `path` lie within the match. The deepest match decides.
    fn depth_in(&self, path: &str) -> Option<usize> {
        let split = |path| str::split(path, '/').filter(|part| !["", "."].contains(part));
        let path: Vec<_> = split(path).collect();
        let resolved = self.resolved.as_ref().and_then(|resolved| resolved.to_str());
        let depths = resolved.into_iter().chain([self.typed.as_str()]).filter_map(|pattern| {
            let parts: Vec<_> = split(pattern).collect();
            let start = match pattern.starts_with('/') {
                true => path.starts_with(&parts).then_some(0),
                false if parts.is_empty() => None,
                false => path.windows(parts.len()).rposition(|window| window == parts),
            };
            Some(start? + parts.len())
        });
        depths.max()
    }
}

impl Border {
    /// Fails for a path that must be a typing mistake.
    pub fn check(&self, code: &Code) -> anyhow::Result<()> {
        let modules = code.modules.iter().map(|module| &module.path);
        let paths = modules.chain(code.files.iter().map(|file| &file.path));
        for pattern in self.library.iter().chain(&self.own) {
            ensure!(
                pattern.resolved.is_some()
                    || paths.clone().any(|path| pattern.depth_in(path).is_some()),
                "{} does not exist, and no sampled file has it in its path. See `hpcrun-rs report \
                 --by file --internals -n 0`.",
                pattern.typed
            );
        }
        Ok(())
    }

    fn side_of(&self, path: &str) -> Option<Side> {
        let deepest = |all: &[PathPattern]| all.iter().filter_map(|one| one.depth_in(path)).max();
        match (deepest(&self.library), deepest(&self.own)) {
            (None, None) => None,
            (library, own) => Some(if library > own { Side::Library } else { Side::Own }),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Own,
    Library,
}

/// What the path of a file or a module says.
#[derive(Clone, Copy, Default)]
struct PathFacts<'a> {
    /// The side that the user has asked for.
    asked: Option<Side>,
    is_library: bool,
    /// It is a library's header, unless the program's own source is in this directory too.
    header_of: Option<&'a str>,
    /// A number for the prefix that it is installed in.
    prefix: Option<NodeId>,
}

/// Where the first of the user's lines on a stack is.
#[derive(Clone, Copy)]
pub struct Home {
    file: FileId,
    /// The prefixes of its source file and of its module.
    prefixes: [Option<NodeId>; 2],
}

/// The side of each of a profile's files and modules.
pub struct Sides<'a> {
    code: &'a Code,
    files: Vec<PathFacts<'a>>,
    modules: Vec<PathFacts<'a>>,
}

impl<'a> Sides<'a> {
    pub fn new(profile: &'a Profile, border: &Border) -> Self {
        let (code, packages) = (&profile.code, launched_packages(profile));
        let mut prefixes = Interner::<&str, NodeId>::default();
        let mut facts = |path: &'a str| {
            let found =
                code.prefixes.iter().map(String::as_str).filter(|own| path.starts_with(own));
            let prefix = found.chain(classify::prefix_of(path)).max_by_key(|prefix| prefix.len());
            let is_program = classify::path_is(path, Property::Application)
                || packages.iter().any(|package| path.starts_with(package));
            let installed = prefix.filter(|own| path[own.len()..].starts_with("include/"));
            PathFacts {
                asked: border.side_of(path).or(is_program.then_some(Side::Own)),
                is_library: classify::path_is(path, Property::LibraryCode),
                header_of: classify::vendored_in(path).or(installed),
                prefix: prefix.map(|prefix| prefixes.id(prefix)),
            }
        };
        let files = code.files.iter().map(|file| facts(&file.path)).collect();
        Self { code, files, modules: code.modules.iter().map(|own| facts(&own.path)).collect() }
    }

    /// Whether a frame is library code. `program` is its stack's home, and is set if this frame is the
    /// first of the user's lines.
    pub fn is_library(&self, location: Location, program: &mut Option<Home>) -> bool {
        let function = self.code.function(location.function);
        let file = location.line.map(|line| self.files[line.file.index()]).unwrap_or_default();
        let module = function.module.map(|id| self.modules[id.index()]).unwrap_or_default();
        let prefixes = [file.prefix, module.prefix];
        let home = program.map(|own| &self.code.files[own.file.index()].path);
        let is_header =
            file.header_of.is_some_and(|own| !home.is_some_and(|home| home.starts_with(own)));
        let is_library = match (file.asked, module.asked) {
            (Some(side), _) => side == Side::Library,
            _ if file.is_library || is_header => true,
            (_, Some(side)) => side == Side::Library,
            _ if module.is_library => true,
            _ => {
                let is_foreign = |prefix: &Option<NodeId>| {
                    prefix.is_some() && program.is_some_and(|own| !own.prefixes.contains(prefix))
                };
                prefixes.iter().any(is_foreign)
                    || location.line.is_none()
                        && classify::name_is(&function.name, Origin::Program, Property::LibraryCode)
            }
        };
        if let Some(line) = location.line.filter(|_| !is_library) {
            program.get_or_insert(Home { file: line.file, prefixes });
        }
        is_library
    }
}

/// The directory of the installed Python package that holds `path`.
fn package_of(path: &str) -> Option<&str> {
    const PACKAGES: &str = "-packages/";
    let start = path.rfind(PACKAGES)? + PACKAGES.len();
    Some(path[start..].find('/').map_or(path, |end| &path[..=start + end]))
}

/// The Python packages that were run as programs: by `python -m`, or by a command that was installed
/// with them.
fn launched_packages(profile: &Profile) -> Vec<&str> {
    #[derive(Clone, Copy)]
    enum Start<'a> {
        Awaited,
        /// In a command of this prefix's `bin`.
        Command(&'a str),
        Past,
    }
    let code = &profile.code;
    let script = |label: LocationId| {
        let function = code.function_at(label);
        let is_script = function.kind == FrameKind::Interpreted && function.origin.is_users();
        function.module.filter(|_| is_script).map(|id| code.modules[id.index()].path.as_str())
    };
    let (mut starts, mut packages) = (Vec::<Start>::new(), Vec::new());
    for node in &profile.nodes {
        let above = node.parent.map_or(Start::Awaited, |parent| starts[parent.index()]);
        let is_module = || code.function_at(node.label).name == "<module>";
        let (start, package) = match (above, script(node.label)) {
            (Start::Past, _) | (_, None) => (above, None),
            (Start::Awaited, Some(path)) if is_module() => match path.rsplit_once("/bin/") {
                Some((prefix, name)) if !name.contains('/') => (Start::Command(prefix), None),
                _ => (Start::Past, package_of(path)),
            },
            (Start::Awaited, _) => (Start::Past, None),
            (Start::Command(prefix), Some(path)) => {
                let is_beside =
                    path.strip_prefix(prefix).is_some_and(|own| own.starts_with("/lib"));
                (Start::Past, package_of(path).filter(|_| is_beside))
            }
        };
        starts.push(start);
        packages.extend(package.filter(|package| !packages.contains(package)));
    }
    packages
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::SourceLine;
    use crate::model::{Function, FunctionId, Module, ModuleId, Naming, Node, SourceFile};

    /// Which frames of one stack are library code. A frame is `module file`, or a Python file.
    fn sides(border: &Border, stack: &[&str]) -> String {
        let mut profile = Profile::default();
        profile.code.prefixes.push("/site/fftw/3.3/".into());
        for (at, frame) in (0..).zip(stack) {
            let (code, native) = (&mut profile.code, frame.split_once(' '));
            let (module, file) = native.unwrap_or((frame, frame));
            code.modules.push(Module { path: module.into() });
            code.files.push(SourceFile { path: file.into(), text: None, is_newer: false });
            code.functions.push(Function {
                name: "<module>".into(),
                variant: 0,
                kind: native.map_or(FrameKind::Interpreted, |_| FrameKind::Native(Naming::Symbol)),
                module: Some(ModuleId(at)),
                origin: Origin::Library,
            });
            let (function, line) = (FunctionId(at), SourceLine { file: FileId(at), number: 1 });
            let line = Some(line).filter(|_| !file.is_empty());
            code.locations.push(Location { function, line, is_inlined: false, instruction: None });
            profile
                .nodes
                .push(Node { parent: at.checked_sub(1).map(NodeId), label: LocationId(at) });
        }
        let (sides, mut program) = (Sides::new(&profile, border), None);
        let side = |&frame| if sides.is_library(frame, &mut program) { 'L' } else { 'o' };
        profile.code.locations.iter().map(side).collect()
    }

    #[test]
    fn installed_and_well_known_code_is_library_code() {
        let spack = format!("/s/petsc-3.20-{}/lib/libpetsc.so /tmp/vec.c", "a2".repeat(16));
        for frame in [
            "/u/app /usr/include/c++/12/bits/stl_algo.h",
            "/u/app /u/extern/eigen/Eigen/src/Core/Assign.h",
            "/u/app tpl/core/src/Serial/Kokkos_Serial.hpp",
            "/u/app /u/RAJA/include/RAJA/pattern/forall.hpp",
            "/u/app /u/miniforge3/envs/x/include/gsl/gsl_vector.h",
            "/u/app /site/fftw/3.3/include/fftw3.f03",
            "/usr/lib/x86_64-linux-gnu/libopenblas.so.0 ",
            "/site/fftw/3.3/lib/libfftw3.so /build/plan.c",
            "/u/app sort/zsortfunc.go",
            &spack,
        ] {
            let stack = ["/u/app /u/main.cc", frame, "/u/app /u/functor.h"];
            assert_eq!(sides(&Border::default(), &stack), "oLo", "{frame}");
        }
        for frame in ["/u/libown.so ", "/u/app /u/include/grid.h", "/u/app /u/boost/lorentz.cc"] {
            assert_eq!(sides(&Border::default(), &["/u/app /u/main.cc", frame]), "oo", "{frame}");
        }
    }

    #[test]
    fn an_installed_program_is_still_the_users() {
        let native = [
            "/opt/md/bin/md /opt/md/src/main.cc",
            "/opt/md/lib/libmd.so /opt/md/src/pair.cc",
            "/opt/md/lib/libmd.so /usr/include/c++/12/vector",
            "/opt/blas/lib/libblas.so ",
        ];
        assert_eq!(sides(&Border::default(), &native), "ooLL");
        for (source, header) in [
            ("/opt/md/src/main.c", "/opt/md/include/pair.h"),
            ("/home/camp/md/main.c", "/home/camp/md/pair.h"),
            ("/u/md/main.cc", "/u/md/Kokkos_stencil.hpp"),
        ] {
            let stack = [source, header, "/home/camp/md/boost/any.hpp"]
                .map(|file| format!("/u/app {file}"));
            assert_eq!(
                sides(&Border::default(), &stack.each_ref().map(String::as_str)),
                "ooL",
                "{header}"
            );
        }
        let [own, other] = ["md/run.py", "numpy/a.py"]
            .map(|file| format!("/u/venv/lib/python3.12/site-packages/{file}"));
        assert_eq!(sides(&Border::default(), &["/u/venv/bin/md", &own, &other]), "ooL");
        assert_eq!(sides(&Border::default(), &[&own, &other, &own]), "oLo");
        assert_eq!(sides(&Border::default(), &["/u/bin/job", &other]), "oL");
    }

    #[test]
    fn the_deepest_option_moves_the_border() {
        let patterns = |typed: &[&str]| {
            typed.iter().map(|&typed| PathPattern { typed: typed.into(), resolved: None }).collect()
        };
        let stack = [
            "/u/app /u/a.c",
            "/u/app /u/tpl/b.h",
            "/u/app /u/tpl/my/c.h",
            "/u/app /usr/include/d.h",
        ];
        for (library, own, expected) in [
            (&["./tpl/"][..], &[][..], "oLLL"),
            (&["/u/tpl"], &["tpl/my", "d.h"], "oLoo"),
            (&["tp", "/tpl"], &["/u/app"], "oooL"),
            (&[], &["/"], "oooo"),
        ] {
            let border = Border { library: patterns(library), own: patterns(own) };
            assert_eq!(sides(&border, &stack), expected, "{border:?}");
        }
    }
}
