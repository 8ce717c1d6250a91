//! Starts a job under the profiler, and ends as the job ended.
//!
//! ```text
//! hpcrun-rs mpiexec ...      front end: puts the wrapper before each rank, and waits
//!   mpiexec ...
//!     hpcrun-rs __rank       wrapper: forks the rank, registers it, and mirrors its exit
//!       ./app
//!     hpcrun-rs __collect    collector: samples all of the run's ranks on this host
//! ```
//!
//! For a plain command, one process is both front end and wrapper. With `mpiexec hpcrun-rs ./app`,
//! the per-rank form, there is no front end, and the last wrapper of the last host summarises.

mod announcement;
mod attach;
mod connection;
mod doctor;
mod error;
mod finished;
mod front_end;
mod identity;
mod inner;
mod julia;
mod launchers;
mod live_view;
mod options;
mod output;
mod preflight;
mod process;
mod stopping;
mod wrapper;

use std::ffi::OsString;

use announcement::Announce;
pub use announcement::Announcement;
pub use attach::attach;
pub use doctor::{Check, Verdict, run_checks};
pub use error::LaunchError;
pub use finished::{Finished, NextStep};
pub use identity::Identity;
pub use inner::stand_in;
use launchers::Launcher;
#[cfg(any(test, feature = "fuzzing"))]
pub use launchers::wrap_as_each;
pub use live_view::{LiveView, ViewMode};
pub use options::RecordOptions;
pub use process::child::in_own_process;
use process::program::{self, Search};
pub use process::signals::exit_like;
pub use wrapper::{RANK_ROLE, run_launched_rank};

/// Runs `command` under the profiler: as a launcher, as one rank of a job, or on its own.
pub fn record(
    command: &[OsString],
    options: &RecordOptions,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    stand_in::leave_search_path();
    let identity = Identity::of_this_process(None);
    let identity = identity.filter(|identity| identity.world_size != Some(1));
    let search = if identity.is_some() { Search::LikeLauncher } else { Search::LikeShell };
    let path = program::find(&command[0], search)?;
    match (Launcher::identify(&path, command)?, identity) {
        (Some(launcher), _) => front_end::run(launcher, &path, command, options, announce),
        (None, Some(identity)) => wrapper::run_rank(identity, &path, command, options, announce),
        (None, None) => wrapper::run_alone(&path, command, options, announce),
    }
}
