//! What kind of thing a frame of a stack is, and whose code it is.

use hpcrun_unwinder::FunctionName;
pub use hpcrun_unwinder::{Naming, Region};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// A function of an executable or a library.
    Native(Naming),
    /// The body of an OpenMP region or task.
    Region(Region),
    /// A function that an interpreter runs.
    Interpreted,
    /// Machine code that the program made while it ran.
    Generated,
    Kernel,
    Marker(Marker),
}

impl FrameKind {
    /// The kind of a function of an executable or a library.
    pub fn of(name: &FunctionName) -> Self {
        name.region.clone().map_or(Self::Native(name.naming), Self::Region)
    }
}

/// Whose code a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Origin {
    Program,
    Library,
    Mpi,
    OpenMp,
    Libc,
    Kernel,
    /// Not code: see [`Marker`].
    Marker,
    /// The runtime or driver of a GPU.
    Gpu,
    /// The insides of Python.
    Interpreter,
}

impl Origin {
    /// Views fold the internal functions of a runtime into the entry point that was called.
    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Mpi | Self::OpenMp | Self::Libc | Self::Gpu)
    }

    /// Whether users may build or change the code, so that its lines and loops matter to them.
    pub fn is_users(self) -> bool {
        matches!(self, Self::Program | Self::Library)
    }
}

/// A frame that is no code, but says something about the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    UnreadPython,
    TailCalls,
    MappedFiles,
    NoFault,
    /// A later release has recorded a kind of frame that this one does not know.
    Unknown,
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
            Self::UnreadPython => "[Python frames not read]",
            Self::TailCalls => "[one of several tail calls]",
            Self::MappedFiles => "[program, libraries and mapped files]",
            Self::NoFault => "[no page fault seen]",
            Self::Unknown => "[unknown kind of frame]",
            Self::Blocked => "[blocked]",
            Self::Runnable => "[runnable]",
            Self::OpenMpIdle => "[OpenMP idle]",
            Self::UnknownCaller => "[unknown OpenMP caller]",
        }
    }
}
