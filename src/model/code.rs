//! The program's modules, functions, files and lines.

use serde::{Deserialize, Serialize};

use super::{FileId, FunctionId, Id, LocationId, Machine, ModuleId, Spot, bounded};

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Origin {
    Program,
    Library,
    Mpi,
    OpenMp,
    Libc,
    Kernel,
    /// Not code: see [`Marker`].
    Marker,
}

impl Origin {
    /// Whether its insides are of no interest unless asked for.
    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Mpi | Self::OpenMp | Self::Libc)
    }
}

/// A frame that says something about a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Marker {
    Kernel,
    Unsampled,
    UncertainCaller,
    Hidden,
    BrokenStack,
    OutsideCode,
    NoUnwindInfo,
    BadUnwindInfo,
    TooDeep,
    LiveReadForbidden,
    StackGone,
    NoRegisters,
    DamagedJournal,
    Blocked,
    Runnable,
    OpenMpIdle,
    UnknownCaller,
    TooManyPaths,
    NoTime,
    PooledRecursion,
}

impl Marker {
    pub fn origin(self) -> Origin {
        match self {
            Self::Kernel => Origin::Kernel,
            Self::OpenMpIdle | Self::UnknownCaller => Origin::OpenMp,
            _ => Origin::Marker,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "[kernel]",
            Self::Unsampled => "[unsampled]",
            Self::UncertainCaller => "[uncertain caller]",
            Self::Hidden => "[hidden]",
            Self::BrokenStack => "[broken stack]",
            Self::OutsideCode => "[address outside any code]",
            Self::NoUnwindInfo => "[no unwind information]",
            Self::BadUnwindInfo => "[unusable unwind information]",
            Self::TooDeep => "[past the depth limit]",
            Self::LiveReadForbidden => "[live stack not readable]",
            Self::StackGone => "[outer frames already gone]",
            Self::NoRegisters => "[not a 64-bit program]",
            Self::DamagedJournal => "[damaged journal]",
            Self::TooManyPaths => "[too many call paths]",
            Self::NoTime => "[no time to unwind]",
            Self::PooledRecursion => "[pooled recursion]",
            Self::Blocked => "[blocked]",
            Self::Runnable => "[runnable]",
            Self::OpenMpIdle => "[OpenMP idle]",
            Self::UnknownCaller => "[unknown OpenMP caller]",
        }
    }
}

/// The path of the module that stands for all code without a file.
pub const GENERATED_CODE: &str = "generated code";

/// An executable or a library.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Module {
    pub path: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: String,
    /// Tells apart overloads, and statics of different files.
    pub variant: u32,
    pub module: Option<ModuleId>,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SourceFile {
    pub path: String,
    /// The file as it was at the merge, if it was there.
    pub text: Option<String>,
    /// That was changed after the build, so it may not match the lines.
    pub is_newer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: FileId,
    pub number: u32,
}

/// One frame of a stack, real or inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub function: FunctionId,
    pub line: Option<SourceLine>,
    pub is_inlined: bool,
    /// Only the innermost frame at an address has one.
    pub spot: Option<Spot>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Code {
    #[serde(deserialize_with = "bounded")]
    pub modules: Vec<Module>,
    #[serde(deserialize_with = "bounded")]
    pub functions: Vec<Function>,
    #[serde(deserialize_with = "bounded")]
    pub files: Vec<SourceFile>,
    #[serde(deserialize_with = "bounded")]
    pub locations: Vec<Location>,
    pub machine: Machine,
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
    /// It ends a path off the CPU, and is no place in the code.
    pub fn is_state(&self) -> bool {
        self.is(Marker::Blocked) || self.is(Marker::Runnable)
    }

    pub fn is(&self, marker: Marker) -> bool {
        self.module.is_none() && self.name == marker.name()
    }
}

impl Code {
    pub fn location(&self, id: LocationId) -> Location {
        self.locations[id.index()]
    }

    /// The location that all instructions of its line share.
    pub fn plain(&self, id: LocationId) -> LocationId {
        self.location(id).spot.map_or(id, |spot| spot.plain)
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

    /// `solve.c:12`
    pub fn line_name(&self, line: SourceLine) -> String {
        format!("{}:{}", self.file(line.file).name(), line.number)
    }

    pub fn marker(&self, marker: Marker) -> Option<LocationId> {
        let is_marker = |location: &Location| self.function(location.function).is(marker);
        self.locations.iter().position(is_marker).map(LocationId::from_index)
    }

    /// Whether every id points into its table.
    pub fn is_consistent(&self) -> bool {
        let module_exists = |module: ModuleId| module.index() < self.modules.len();
        self.functions.iter().all(|function| function.module.is_none_or(module_exists))
            && self.machine.is_consistent(self)
            && self.locations.iter().all(|location| {
                location.function.index() < self.functions.len()
                    && location.line.is_none_or(|line| line.file.index() < self.files.len())
            })
    }
}
