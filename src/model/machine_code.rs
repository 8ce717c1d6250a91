//! The machine code of the sampled functions, and the loops in it.

use hpcrun_unwinder::Listing;
pub use hpcrun_unwinder::{Marks, Optimisation, Width};

use super::ids::{
    FileId, FunctionId, Id, LocationId, LoopId, ModuleId, NodeId, RoutineId, SourceLine,
};
use super::tree::Node;

/// Which part of its function a loop is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Extent {
    /// The loop's first line, and the number of its last line that has code.
    Lines(SourceLine, u32),
    /// Where the loop starts, in bytes, in a function without lines.
    Offset(u32),
    /// The function could not be decoded, so this stands for all of it.
    NotDecoded,
}

/// A loop of the source, with all of its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Loop {
    pub function: FunctionId,
    pub extent: Extent,
}

/// One of the copies that the compiler has made of a loop, such as the vector body or the remainder.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LoopCopy {
    pub of: LoopId,
    pub width: Width,
    pub marks: Marks,
}

/// A real function, with all that is inlined into it.
#[derive(Clone, Debug, PartialEq)]
pub struct Routine {
    pub function: FunctionId,
    /// An index into [`MachineCode::builds`].
    pub build: u32,
    pub start: u64,
    /// An index into [`MachineCode::compilers`].
    pub compiler: Option<u32>,
    pub optimisation: Optimisation,
    /// The code, and for each of the listing's files its id, if the profile has that file.
    pub listing: Option<(Listing, Vec<Option<FileId>>)>,
}

/// The instruction at which a frame of the user's code is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Instruction {
    /// The same frame without an instruction, which the whole line shares.
    pub plain: LocationId,
    /// The routine and the offset in it. `None` if the binary was gone at the merge.
    pub routine: Option<(RoutineId, u32)>,
    /// The innermost loop around the instruction, as an id among [`MachineCode::nests`].
    pub nest: Option<NodeId>,
}

#[derive(Debug, Default, PartialEq)]
pub struct MachineCode {
    /// The sampled binaries, each with its build id, or a hash if it has none.
    pub builds: Vec<(ModuleId, String)>,
    pub compilers: Vec<String>,
    pub routines: Vec<Routine>,
    pub loops: Vec<Loop>,
    /// A tree of loops, in which a loop's parent is the loop around it.
    pub nests: Vec<Node<LoopCopy>>,
}

impl MachineCode {
    /// The loop `nest` and those around it, innermost first.
    pub fn loops_around(&self, nest: Option<NodeId>) -> impl Iterator<Item = LoopCopy> + Clone {
        let nests = std::iter::successors(nest, |inner| self.nests[inner.index()].parent);
        nests.map(|nest| self.nests[nest.index()].label)
    }
}
