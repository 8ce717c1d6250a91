//! What a profile is: the run, its threads, the code and the call tree. No I/O.

mod code;
mod counter;
mod cpus;
mod ids;
mod interner;
mod machine;
mod notes;
mod profile;
mod recent;
mod run;
mod text;
mod timeline;
mod tree;

pub use code::{Code, Function, Location, Marker, Module, Origin, SourceFile, SourceLine};
pub use counter::{Count, Counter};
pub use cpus::{Cpu, Cpus};
pub use ids::{
    FileId, FunctionId, HostId, Id, LocationId, LoopId, ModuleId, NodeId, Rank, RoutineId, ranges,
};
pub use interner::Interner;
pub use machine::{Extent, Loop, Machine, Marks, Optimisation, Routine, Spot, Turn, Width};
pub use notes::Notes;
pub use profile::{Host, Profile, StackCounts, Thread};
pub use recent::{Block, Recent};
pub use run::{Exit, Run, Stage};
pub use text::{escaped, inert, is_active};
pub use timeline::{Burst, Grid, Span, extend_timeline};
pub use tree::{CallTree, Node};
