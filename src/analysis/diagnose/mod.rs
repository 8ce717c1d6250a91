//! Explains why a job is slow: its efficiency, who waits, and which code they wait for.
//!
//! `verdict` drives these steps:
//!
//! - `worker_timelines` says which `activity` each worker had at each tick.
//! - `waiting` sorts the waiting into kinds, and has the estimator in `estimate` trace it to its causes.
//!   `placement` finds who waited for a CPU. Together they are the `evidence`.
//! - `rules` turn whatever is large enough into `findings`.
//! - `efficiency` compares the workers' useful time with each other and with the elapsed time.
//!
//! Unless messages were watched, who sent to whom is unknown, and every busy rank shares the blame for every
//! waiting one. See `circles`. A spin loop in the program's own code looks like work.

mod activity;
mod bound;
mod circles;
mod efficiency;
mod estimate;
mod evidence;
mod findings;
mod interval;
mod io_habits;
mod message_habits;
mod placement;
mod rules;
mod sums;
mod verdict;
mod waiting;
mod worker_timelines;

#[cfg(test)]
mod tests;

pub use activity::Site;
pub use bound::{Bound, bounds};
pub use efficiency::Efficiency;
pub use findings::{
    Among, Caveat, Cost, Crowd, Finding, HotLoop, IdleGpus, Memory, Note, Pattern, Places, Problem,
    Remedy, Scattering,
};
pub use interval::Interval;
pub use io_habits::IoHabits;
pub use message_habits::MessageHabits;
pub use verdict::{Cause, Diagnosis, Verdict, diagnose};
pub use worker_timelines::{WorkerId, extent};
