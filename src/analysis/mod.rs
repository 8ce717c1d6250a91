//! Pure functions of a profile. The views draw their results and compute nothing themselves.
//!
//! - `query` selects part of one run and sums it into tables, trees and summaries.
//! - `diagnose` explains why one run is slow. It builds on `query`.
//! - `compare` sets several runs side by side. It builds on both.

mod compare;
mod diagnose;
mod query;

#[cfg(test)]
pub mod fixtures;

pub use compare::{
    Change, ChangedBranch, FALSE_ALARMS, Growth, Judgement, Key, Load, NamedRun, Rise, Scaling,
    ScalingRun, caveats, changed_calls, diff, growth, scaling,
};
pub use diagnose::{
    Among, Bound, Cause, Caveat, Cost, Crowd, Diagnosis, Efficiency, Finding, HotLoop, IdleGpus,
    Interval, IoHabits, Memory, MessageHabits, Note, Pattern, Places, Problem, Remedy, Scattering,
    Site, Verdict, WorkerId, bounds, diagnose, extent,
};
pub use query::amounts::{Amount, Scope};
pub use query::annotate::{AnnotatedFile, annotate};
pub use query::assembly::{AnnotatedInstruction, AnnotatedRoutine, annotate_assembly};
pub use query::balance::{Balance, balance};
pub use query::border::{Border, PathPattern};
pub use query::call_tree::{Branch, Order, Shape, callers, calls};
pub use query::category::Category;
pub use query::condense::{Condensed, Lane, Limits, condense};
pub use query::files::{FileTime, file_times};
pub use query::hang::{HangGroup, LONGEST_STAY, Occupation, Stay, hang_groups};
pub use query::heat_map::{HeatCell, HeatMap, Scale, heat_map};
pub use query::lookup::{find_files, find_functions};
pub use query::loops::{LoopFacts, loop_facts};
pub use query::messages::{Bounded, CallSite, MessageUse, Pair, Traffic};
pub use query::metrics::{Metric, Series};
pub use query::number_set::NumberSet;
pub use query::ranking::{By, Row, Subject, details, rank_by, shown_subjects, wall_of_threads};
pub use query::ratios::Ratio;
pub use query::resources::{Gpu, Line, Lines, MemoryLimit};
pub use query::selected::{Selected, Split};
pub use query::selection::{Selection, check_exist};
pub use query::setup::setup;
pub use query::summary::{Part, Summary, summarise, wall_by_category};
pub use query::thread_costs::TimedSample;
pub use query::tree_sums::{inclusive, preorder};
pub use query::trend::trends;
