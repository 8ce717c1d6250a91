//! What a profile is: the run, its threads, the code and the call tree. Nothing here knows a file.

mod code;
mod consistency;
mod costs;
mod counter;
mod cpus;
mod frame;
mod ids;
mod interner;
mod labels;
mod limits;
mod machine_code;
mod measurement;
mod notes;
mod profile;
mod quantity;
mod readers;
mod recent;
mod run;
mod text;
mod thinning;
mod timeline;
mod tree;
pub mod varint;

pub use code::{Code, Function, GENERATED_CODE, Location, Module, SourceFile};
pub use costs::{Costs, PathSums};
pub use counter::{Count, Counter};
pub use cpus::{Cpu, Cpus};
pub use frame::{FrameKind, Marker, Naming, Origin, Region};
pub use ids::{
    FileId, FunctionId, HostId, Id, LocationId, LoopId, MeasurementId, ModuleId, NodeId, Rank,
    RoutineId, SourceLine, ranges,
};
pub use interner::Interner;
pub use limits::{COUNT_LIMIT, PATH_DEPTH_LIMIT, TICK_LIMIT};
pub use machine_code::{
    Extent, Instruction, Loop, LoopCopy, MachineCode, Marks, Optimisation, Routine, Width,
};
pub use measurement::{Gauge, LabelledSamples, Measurement, Points, file_pattern};
pub use notes::Notes;
pub use profile::{FORBIDDEN_PROGRAM, Host, Profile, StackCounts, StoredFinding, Thread};
pub use quantity::{Quantity, Unwatched};
pub use readers::Readers;
pub use recent::Block;
pub use run::{Easing, Exit, Failure, Run, Stage};
pub use text::{escaped, inert, is_active};
pub use thinning::{FEWEST_TICKS, JOB_INSTANTS, Thinning, thin_points};
pub use timeline::{Burst, Delay, Grid, Outline, Span, Timeline, extend_timeline};
pub use tree::{CallTree, Node};
