//! Gets the wrapper in front of each rank that a launcher starts.
//!
//! Open MPI has a hook for this. For Hydra and `srun`, the command line is parsed to find each
//! program, and the wrapper is inserted before it. An unknown option may or may not take a value,
//! so nothing is guessed: the job does not start, and the error advises the per-rank form,
//! `LAUNCHER hpcrun-rs ./app`.

pub mod hydra;
mod launcher;
pub mod open_mpi;
mod plan;
mod rewrite;
mod srun;

#[cfg(any(test, feature = "fuzzing"))]
pub use launcher::wrap_as_each;
pub use launcher::{Launcher, advise_per_rank_form, has_profiler, may_leave_host};
pub use plan::{Plan, has_other_hosts};
