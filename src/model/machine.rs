//! The machine code of the sampled functions, and the loops in it.

use hpcrun_unwinder::Listing;
pub use hpcrun_unwinder::{Marks, Optimisation, Width};
use serde::{Deserialize, Serialize};

use super::{
    Code, FileId, FunctionId, Id, LocationId, LoopId, ModuleId, Node, NodeId, RoutineId, SourceLine,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Extent {
    /// Its first line, and the last that has code.
    Lines(SourceLine, u32),
    /// Where it starts in a function without lines.
    Offset(u32),
    /// It stands for all of a function, which may have loops.
    NotDecoded,
}

/// A loop of the source, with all of its copies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Loop {
    pub function: FunctionId,
    pub extent: Extent,
}

/// One copy of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Turn {
    pub of: LoopId,
    pub width: Width,
    pub marks: Marks,
}

/// A real function, with all that is inlined into it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routine {
    pub function: FunctionId,
    /// A position among the builds.
    pub build: u32,
    pub start: u64,
    /// A position among the compilers.
    pub compiler: Option<u32>,
    pub optimisation: Optimisation,
    /// With those of its files that are in the profile.
    pub listing: Option<(Listing, Vec<Option<FileId>>)>,
}

/// The instruction of a frame in the user's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Spot {
    /// The same frame without this.
    pub plain: LocationId,
    /// With the offset in it. `None` if the code was not to be had.
    pub routine: Option<(RoutineId, u32)>,
    /// The innermost of its loops, among the nests.
    pub nest: Option<NodeId>,
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Machine {
    /// The sampled binaries, each with its build id, or a hash if it has none.
    pub builds: Vec<(ModuleId, String)>,
    pub compilers: Vec<String>,
    pub routines: Vec<Routine>,
    pub loops: Vec<Loop>,
    pub nests: Vec<Node<Turn>>,
}

impl Machine {
    /// Innermost first.
    pub fn turns(&self, nest: Option<NodeId>) -> impl Iterator<Item = Turn> + Clone {
        let nests = std::iter::successors(nest, |inner| self.nests[inner.index()].parent);
        nests.map(|nest| self.nests[nest.index()].label)
    }

    /// Whether every id points into its table.
    pub fn is_consistent(&self, code: &Code) -> bool {
        let function_exists = |function: FunctionId| function.index() < code.functions.len();
        let routine_is_sound = |routine: &Routine| {
            function_exists(routine.function)
                && (routine.build as usize) < self.builds.len()
                && routine
                    .compiler
                    .is_none_or(|compiler| (compiler as usize) < self.compilers.len())
                && routine.listing.as_ref().is_none_or(|(listing, files)| {
                    listing.files.len() == files.len()
                        && files.iter().flatten().all(|file| file.index() < code.files.len())
                })
        };
        let loop_is_sound = |one: &Loop| {
            function_exists(one.function)
                && !matches!(one.extent, Extent::Lines(first, _) if first.file.index() >= code.files.len())
        };
        let nest_is_sound = |(index, nest): (usize, &Node<Turn>)| {
            nest.parent.is_none_or(|parent| parent.index() < index)
                && nest.label.of.index() < self.loops.len()
        };
        let spot_is_sound = |spot: Spot| {
            spot.plain.index() < code.locations.len()
                && spot.routine.is_none_or(|(routine, _)| routine.index() < self.routines.len())
                && spot.nest.is_none_or(|nest| nest.index() < self.nests.len())
        };
        self.builds.iter().all(|build| build.0.index() < code.modules.len())
            && self.routines.iter().all(routine_is_sound)
            && self.loops.iter().all(loop_is_sound)
            && self.nests.iter().enumerate().all(nest_is_sound)
            && code.locations.iter().filter_map(|location| location.spot).all(spot_is_sound)
    }
}
