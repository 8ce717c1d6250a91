//! Explains why a job is slow: its efficiency, who waits, and which code they wait for.
//!
//! `verdict` drives these steps:
//!
//! - `worker_timelines` says what each worker did at each tick.
//! - `efficiency` compares the workers' useful work with each other and with the elapsed time.
//! - `waiting` sorts the waiting into kinds, and has `blame` trace it to the lines that caused it.
//! - `rules` turn whatever is large enough into `findings`.
//!
//! No message is seen, so who sent to whom is unknown: every busy rank shares the blame for every
//! waiting one. A spin loop in the program's own code looks like work.

mod blame;
mod efficiency;
mod findings;
mod rules;
mod sums;
mod verdict;
mod waiting;
mod worker_timelines;

#[cfg(test)]
mod tests;

pub use efficiency::Efficiency;
pub use findings::{Cost, Crowd, Doubt, Finding, HotLoop, Note, Pattern, Places, Problem};
pub use verdict::{Cause, Diagnosis, Verdict, diagnose};
pub use worker_timelines::{Site, WorkerId, extent};
