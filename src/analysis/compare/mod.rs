//! Compares several runs: before and after a change (`diff`), and at several sizes (`scaling`).
//!
//! `matching` finds the same code in two builds, and `join` uses it to line up the runs' rows.
//! `caveats` warns where the runs are not comparable.

mod caveats;
mod diff;
mod join;
mod matching;
mod named;
mod scaling;
mod spread;

#[cfg(test)]
mod tests;

pub use caveats::caveats;
pub use diff::{Change, ChangedBranch, FALSE_ALARMS, changed_calls, diff};
pub use matching::Key;
pub use named::NamedRun;
pub use scaling::{Growth, Load, Scaling, ScalingRun, growth, scaling};
pub use spread::{Judgement, Rise};
