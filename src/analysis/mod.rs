//! Pure queries on a profile. Views draw these results and compute nothing themselves.

mod annotate;
mod assembly;
mod balance;
mod calls;
mod category;
mod compare;
mod condense;
mod diagnose;
mod figures;
mod fold;
mod heat;
mod lines;
mod lookup;
mod loops;
mod metrics;
mod moments;
mod numbers;
mod ranking;
mod selection;
mod setup;
mod summary;
mod totals;
mod trend;
mod whereabouts;
mod window;

#[cfg(test)]
pub mod sketch;

pub use annotate::{AnnotatedFile, annotate};
pub use assembly::{AnnotatedRoutine, Instruction, annotate_assembly};
pub use balance::{Balance, balance};
pub use calls::{Branch, Order, Shape, Split, callers, calls};
pub use category::{Category, Detail};
pub use compare::{
    Change, ChangedBranch, FALSE_ALARMS, Growth, Key, Load, Named, Scaling, Step, caveats,
    changed_calls, diff, growth, scaling,
};
pub use condense::{Condensed, Lane, Limits, condense};
pub use diagnose::{Cause, Diagnosis, Efficiency, Finding, Verdict, diagnose, extent, remarks};
pub use figures::{Amount, Amounts, Ratio, Scope};
pub use heat::{Heat, HeatMap, Scale, heat_map};
pub use lookup::{find_files, find_functions};
pub use loops::{LoopFacts, loop_facts};
pub use metrics::{Metric, Series};
pub use moments::Moment;
pub use numbers::NumberSet;
pub use ranking::{By, Row, Subject, details, rank_by, shown_subjects};
pub use selection::{Selected, Selection, check_exist};
pub use setup::setup;
pub use summary::{Part, Summary, summarise, wall_by_category};
pub use totals::{inclusive, preorder};
pub use trend::trends;
pub use whereabouts::{Doing, Group, LONGEST_STAY, Stay, whereabouts};
