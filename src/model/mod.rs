//! What a profile is: the run, its threads, the code and the call tree. No I/O.

mod code;
mod costs;
mod counter;
mod cpus;
mod ids;
mod interner;
mod limits;
mod machine;
mod notes;
mod packed_spans;
mod profile;
mod readers;
mod recent;
mod run;
mod spans;
mod text;
mod timeline;
mod tree;
mod varint;

pub use code::{
    Code, Function, GENERATED_CODE, Location, Marker, Module, Origin, SourceFile, SourceLine,
};
pub use costs::{Costs, PathSums};
pub use counter::{Count, Counter};
pub use cpus::{Cpu, Cpus};
pub use ids::{
    FileId, FunctionId, HostId, Id, LocationId, LoopId, ModuleId, NodeId, Rank, RoutineId, ranges,
};
pub use interner::Interner;
pub use limits::{COUNT_LIMIT, PATH_DEPTH_LIMIT, TICK_LIMIT, bounded, is_too_deep};
pub use machine::{Extent, Loop, Machine, Marks, Optimisation, Routine, Spot, Turn, Width};
pub use notes::Notes;
pub use packed_spans::PackedSpans;
pub use profile::{FORBIDDEN_PROGRAM, Host, Profile, Remark, StackCounts, Thread};
pub use readers::Readers;
pub use recent::{Block, Recent};
pub use run::{Easing, Exit, Run, Stage};
pub use spans::Spans;
pub use text::{escaped, inert, is_active};
pub use timeline::{Burst, FEWEST_TICKS, Grid, JOB_INSTANTS, Span, extend_timeline};
pub use tree::{CallTree, Node};
