//! The program's modules, functions, files and lines.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use super::frame::{FrameKind, Marker, Naming, Origin, Region};
use super::ids::{FileId, FunctionId, Id, LocationId, ModuleId, SourceLine};
use super::labels::Labels;
use super::machine_code::{Instruction, MachineCode};

/// The path of the module that stands for all code without a file.
pub const GENERATED_CODE: &str = "generated code";

/// An executable or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Module {
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Function {
    pub name: String,
    /// Tells apart overloads, and statics of different files.
    pub variant: u32,
    pub kind: FrameKind,
    pub module: Option<ModuleId>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SourceFile {
    pub path: String,
    /// The file as it was at the merge, if it was there.
    pub text: Option<String>,
    /// The file was changed after the build, so its text may not match the lines. If a checksum has
    /// shown that it does not, there is no text.
    pub is_newer: bool,
}

/// One frame of a stack, real or inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Location {
    pub function: FunctionId,
    pub line: Option<SourceLine>,
    pub is_inlined: bool,
    /// Only the innermost frame at an address in the user's code has an instruction.
    pub instruction: Option<Instruction>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Code {
    pub modules: Vec<Module>,
    pub functions: Vec<Function>,
    pub files: Vec<SourceFile>,
    pub locations: Vec<Location>,
    pub machine: MachineCode,
    /// The parameter lists of the C++ functions, such as `(int) const`.
    pub parameters: BTreeMap<FunctionId, String>,
    /// The directories among the paths above into which conda, Spack or a module has installed software.
    pub prefixes: Vec<String>,
    pub labels: LazyLabels,
}

/// Labels follow from the rest of the code, and have to be reset when that grows.
#[derive(Debug, Default)]
pub struct LazyLabels(OnceLock<Labels>);

impl PartialEq for LazyLabels {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

fn last_component(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Module {
    pub fn name(&self) -> &str {
        last_component(&self.path)
    }
}

impl SourceFile {
    pub fn name(&self) -> &str {
        last_component(&self.path)
    }
}

impl Function {
    pub fn of_marker(marker: Marker) -> Self {
        let (name, kind) = (marker.name().into(), FrameKind::Marker(marker));
        Self { name, variant: 0, kind, module: None, origin: marker.origin() }
    }

    pub fn marker(&self) -> Option<Marker> {
        if let FrameKind::Marker(marker) = self.kind { Some(marker) } else { None }
    }

    pub fn is(&self, marker: Marker) -> bool {
        self.marker() == Some(marker)
    }

    /// Whether this is the marker that ends a path off the CPU.
    pub fn is_state(&self) -> bool {
        matches!(self.marker(), Some(Marker::Blocked | Marker::Runnable))
    }

    pub fn region(&self) -> Option<&Region> {
        if let FrameKind::Region(region) = &self.kind { Some(region) } else { None }
    }

    /// The name of the function in the source. For an OpenMP region, that is the one around it.
    pub fn host_name(&self) -> &str {
        let host = self.region().map(|region| region.host.as_str());
        host.filter(|host| !host.is_empty()).unwrap_or(&self.name)
    }

    /// Whether the name says which module the code is in, for lack of anything better.
    pub fn is_named_by_module(&self) -> bool {
        matches!(
            self.kind,
            FrameKind::Native(Naming::Address | Naming::Image) | FrameKind::Generated
        )
    }

    /// Whether the name is one that a programmer gave, and not a stub's or an address.
    pub fn has_source_name(&self) -> bool {
        !matches!(self.kind, FrameKind::Native(Naming::Stub | Naming::Address | Naming::Image))
    }
}

impl Code {
    pub fn location(&self, id: LocationId) -> Location {
        self.locations[id.index()]
    }

    /// The location that all instructions of its line share.
    pub fn plain(&self, id: LocationId) -> LocationId {
        self.location(id).instruction.map_or(id, |instruction| instruction.plain)
    }

    pub fn function(&self, id: FunctionId) -> &Function {
        &self.functions[id.index()]
    }

    pub fn function_at(&self, id: LocationId) -> &Function {
        self.function(self.location(id).function)
    }

    pub fn file(&self, id: FileId) -> &SourceFile {
        &self.files[id.index()]
    }

    pub fn module_of(&self, id: FunctionId) -> Option<&Module> {
        self.function(id).module.map(|module| &self.modules[module.index()])
    }

    fn labels(&self) -> &Labels {
        self.labels.0.get_or_init(|| Labels::of(self))
    }

    /// A function as users see it: its name, and what sets it apart from others of that name.
    pub fn label(&self, id: FunctionId) -> &str {
        self.labels().functions.get(&id).unwrap_or(&self.function(id).name)
    }

    /// A file as users see it: its name, and enough of its path to tell it from others.
    pub fn file_label(&self, id: FileId) -> &str {
        self.labels().file(self, id)
    }

    /// A line as users see it, such as `solve.c:12`.
    pub fn line_name(&self, line: SourceLine) -> String {
        format!("{}:{}", self.file_label(line.file), line.number)
    }

    /// For each function, the first of its sampled lines.
    pub fn first_lines(&self) -> Vec<Option<SourceLine>> {
        let mut lines = vec![None; self.functions.len()];
        for location in &self.locations {
            let first = &mut lines[location.function.index()];
            *first = first.iter().copied().chain(location.line).min();
        }
        lines
    }

    /// The text of a line, if its file was there at the merge.
    pub fn text_of(&self, line: SourceLine) -> Option<&str> {
        self.file(line.file).text.as_ref()?.lines().nth(line.number.checked_sub(1)? as usize)
    }

    pub fn marker(&self, marker: Marker) -> Option<LocationId> {
        let is_marker = |location: &Location| self.function(location.function).is(marker);
        self.locations.iter().position(is_marker).map(LocationId::from_index)
    }
}
