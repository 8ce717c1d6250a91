//! Names that tell apart the functions, and the files, that would otherwise look alike.
//!
//! A label adds no more than it takes: `solve(float)` beside `solve(double)`, or `fluid/util.c`
//! beside `solid/util.c`. Whatever has no namesake in the profile keeps its plain name.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::code::{Code, Function};
use super::frame::{FrameKind, Naming, Origin};
use super::ids::{FileId, FunctionId, Id, ModuleId, SourceLine};

/// The labels that differ from the plain names.
#[derive(Debug, Default)]
pub struct Labels {
    pub files: FxHashMap<FileId, String>,
    pub functions: FxHashMap<FunctionId, String>,
}

/// One function of the source, which can be compiled into several modules.
#[derive(Default)]
struct Namesake<'a> {
    ids: Vec<FunctionId>,
    parameters: Option<&'a str>,
    first_line: Option<SourceLine>,
    /// What has been found to set it apart so far.
    shown_parameters: &'a str,
    remarks: Vec<String>,
}

impl Labels {
    pub fn of(code: &Code) -> Self {
        let first_lines = code.first_lines();
        let mut labels = Self { files: file_labels(code), ..Self::default() };
        for (name, mut namesakes) in namesakes(code, &first_lines) {
            labels.set_apart(code, &mut namesakes);
            for Namesake { ids, shown_parameters, remarks, .. } in namesakes {
                let remarks = match remarks.join(", ") {
                    none if none.is_empty() => none,
                    all => format!(" ({all})"),
                };
                let label = format!("{name}{shown_parameters}{remarks}");
                labels.functions.extend(ids.into_iter().map(|id| (id, label.clone())));
            }
        }
        labels
    }

    pub fn file<'a>(&'a self, code: &'a Code, id: FileId) -> &'a str {
        self.files.get(&id).map_or(code.file(id).name(), String::as_str)
    }

    /// Tries the parameters first, then the file, the module and the line, and last a number.
    fn set_apart(&self, code: &Code, all: &mut [Namesake]) {
        if all.iter().filter_map(|own| own.parameters).collect::<BTreeSet<_>>().len() > 1 {
            all.iter_mut().for_each(|own| own.shown_parameters = own.parameters.unwrap_or(""));
        }
        add_remarks(all, |_, own| Some(self.file(code, own.first_line?.file).into()));
        add_remarks(all, |_, own| Some(code.module_of(own.ids[0])?.name().into()));
        add_remarks(all, |_, own| Some(format!("line {}", own.first_line?.number)));
        add_remarks(all, |position, own| {
            own.first_line.is_none().then(|| format!("copy {}", position + 1))
        });
    }
}

/// Adds a `remark` to the namesakes that still look alike, if it differs among them.
fn add_remarks(all: &mut [Namesake], remark: impl Fn(usize, &Namesake) -> Option<String>) {
    all.sort_by(|a, b| (a.shown_parameters, &a.remarks).cmp(&(b.shown_parameters, &b.remarks)));
    let look_alike = |a: &Namesake, b: &Namesake| {
        a.shown_parameters == b.shown_parameters && a.remarks == b.remarks
    };
    for alike in all.chunk_by_mut(look_alike) {
        let remarks: Vec<_> = alike.iter().enumerate().map(|(at, own)| remark(at, own)).collect();
        if remarks.iter().flatten().collect::<BTreeSet<_>>().len() > 1 {
            alike.iter_mut().zip(remarks).for_each(|(own, remark)| own.remarks.extend(remark));
        }
    }
}

/// What the copies of one function have in common. Without a variant, only the module tells.
fn identity(function: &Function) -> (u32, Option<ModuleId>) {
    (function.variant, function.module.filter(|_| function.variant == 0))
}

/// The names that several of the user's compiled functions have.
fn namesakes<'a>(
    code: &'a Code,
    first_lines: &[Option<SourceLine>],
) -> impl Iterator<Item = (&'a str, Vec<Namesake<'a>>)> {
    let mut by_name = FxHashMap::<&str, BTreeMap<_, Namesake>>::default();
    for (id, function) in (0..).map(FunctionId).zip(&code.functions) {
        let is_compiled =
            matches!(function.kind, FrameKind::Native(Naming::Symbol) | FrameKind::Region(_));
        if is_compiled && function.origin.is_users() {
            let own = by_name.entry(&function.name).or_default();
            let own = own.entry(identity(function)).or_default();
            own.ids.push(id);
            own.parameters = own.parameters.or(code.parameters.get(&id).map(String::as_str));
            own.first_line = own.first_line.or(first_lines[id.index()]);
        }
    }
    // Each program has its own `main`, and no stack has two of those.
    let program = |own: &Namesake| {
        let function = code.function(own.ids[0]);
        function.module.filter(|_| function.origin == Origin::Program)
    };
    let shared = by_name.into_iter().filter(move |(_, all)| {
        all.len() > 1 && all.values().filter_map(program).collect::<BTreeSet<_>>().len() < all.len()
    });
    shared.map(|(name, all)| (name, all.into_values().collect()))
}

/// The shortest ending of each path that no other file of its name has. The sources of MPI and libc
/// are seldom shown, so they do not lengthen the user's.
fn file_labels(code: &Code) -> FxHashMap<FileId, String> {
    let mut is_users = vec![false; code.files.len()];
    for location in &code.locations {
        let origin = code.function(location.function).origin;
        location.line.inspect(|line| is_users[line.file.index()] |= origin.is_users());
    }
    let mut by_name = FxHashMap::<_, Vec<(Vec<&str>, FileId)>>::default();
    for (id, file) in (0..).map(FileId).zip(&code.files) {
        let backwards = file.path.rsplit('/').collect();
        by_name.entry((file.name(), is_users[id.index()])).or_default().push((backwards, id));
    }
    let mut labels = FxHashMap::default();
    for mut files in by_name.into_values().filter(|files| files.len() > 1) {
        // In this order, the path that shares the longest ending is a neighbour.
        files.sort_unstable();
        for (at, (own, id)) in files.iter().enumerate() {
            let neighbours =
                [at.wrapping_sub(1), at + 1].into_iter().filter_map(|at| files.get(at));
            let shared = |other: &[&str]| own.iter().zip(other).take_while(|(a, b)| a == b).count();
            let length = 1 + neighbours.map(|other| shared(&other.0)).max().unwrap_or(0);
            let ending: Vec<_> = own.iter().take(length).rev().copied().collect();
            labels.insert(*id, ending.join("/"));
        }
    }
    labels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Location, Module, SourceFile};

    /// Each function is called `f`, and has its parameters, module, file and line.
    fn labels(functions: &[(&str, u32, &str, u32)]) -> Vec<String> {
        let mut code = Code::default();
        code.modules.extend(["liba.so", "libb.so"].map(|path| Module { path: path.into() }));
        for (id, &(parameters, module, path, number)) in (0..).map(FunctionId).zip(functions) {
            let known = code.files.iter().position(|file| file.path == path);
            let file = FileId::from_index(known.unwrap_or(code.files.len()));
            let new = SourceFile { path: path.into(), text: None, is_newer: false };
            code.files.extend(known.is_none().then_some(new));
            code.parameters.extend((!parameters.is_empty()).then(|| (id, parameters.into())));
            code.functions.push(Function {
                name: "f".into(),
                variant: id.0 + 1,
                kind: FrameKind::Native(Naming::Symbol),
                module: Some(ModuleId(module)),
                origin: Origin::Library,
            });
            let line = (number > 0).then_some(SourceLine { file, number });
            let location = Location { function: id, line, is_inlined: false, instruction: None };
            code.locations.push(location);
        }
        (0..functions.len()).map(|at| code.label(FunctionId::from_index(at)).into()).collect()
    }

    #[test]
    fn a_label_adds_only_what_sets_its_function_apart() {
        assert_eq!(labels(&[("(int)", 0, "a.c", 1)]), ["f"]);
        assert_eq!(
            labels(&[("(int)", 0, "a.c", 1), ("(char)", 0, "a.c", 2), ("(int)", 0, "b.c", 1)]),
            ["f(int) (a.c)", "f(char)", "f(int) (b.c)"]
        );
        assert_eq!(
            labels(&[("", 0, "/p/x/u/a.c", 1), ("", 0, "/p/y/u/a.c", 1), ("", 0, "/p/v/a.c", 1)]),
            ["f (x/u/a.c)", "f (y/u/a.c)", "f (v/a.c)"]
        );
        assert_eq!(labels(&[("", 0, "a.c", 1), ("", 0, "a.c", 9)]), ["f (line 1)", "f (line 9)"]);
        assert_eq!(
            labels(&[("", 0, "", 0), ("", 1, "", 0), ("", 1, "", 0)]),
            ["f (liba.so)", "f (libb.so, copy 1)", "f (libb.so, copy 2)"]
        );
    }
}
