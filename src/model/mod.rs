//! What a profile is: the run, its threads, the code and the call tree. No I/O.

mod code;
mod counter;
mod ids;
mod interner;
mod profile;
mod run;
mod text;
mod tree;

pub use code::{Code, Function, Location, Marker, Module, Origin, SourceFile, SourceLine};
pub use counter::{Count, Counter};
pub use ids::{FileId, FunctionId, HostId, Id, LocationId, ModuleId, NodeId, Rank, ranges};
pub use interner::Interner;
pub use profile::{Host, Profile, StackCounts, Thread};
pub use run::{Exit, Run};
pub use text::{escaped, inert, is_active};
pub use tree::{CallTree, Node};
