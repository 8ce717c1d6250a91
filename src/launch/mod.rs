//! Starting the job: the front end, the launchers' command lines and the per-rank wrapper.

mod attach;
mod child;
mod counters;
mod descriptors;
mod doctor;
mod error;
mod front;
mod hydra;
mod identity;
mod launcher;
mod open_mpi;
mod output;
mod program;
mod relay;
mod session;
mod signals;
mod srun;
mod watch;
mod witness;
mod wrapper;

use std::ffi::OsString;
use std::path::PathBuf;

pub use attach::attach;
pub use child::in_own_process;
pub use doctor::{Check, Verdict, examine};
pub use error::LaunchError;
pub use identity::Identity;
#[cfg(any(test, feature = "fuzzing"))]
pub use launcher::wrap_as_each;
pub use signals::exit_like;
pub use watch::{Sharing, Watch};
pub use wrapper::{RANK_ROLE, run_launched_rank};

use crate::link::Link;
use crate::model::{Exit, Notes};
use crate::store::{Directory, Measure, NameSettings, RunEnd};

/// What the user asked to record, validated.
pub struct Settings {
    pub output: Option<PathBuf>,
    pub measure: Measure,
    pub names: NameSettings,
    pub notes: Notes,
}

/// What the user should hear before the program starts.
pub enum News<'a> {
    Notice(&'a str),
    /// The summary will have it too, so only a live view needs it now.
    Caveat(&'a str),
    /// The job's first rank says where all of them record to. It has no terminal of its own.
    Joined(&'a Directory),
    /// A front end is about to start the job. It has one thread.
    Starting(&'a Directory),
}

pub type Announce<'a> = &'a dyn Fn(News);

/// What is left to do once the command has ended.
pub enum Duty {
    None,
    /// With how the run ended, which a full disk may have kept out of the directory.
    Summarise(Directory, RunEnd),
    /// The last wrapper of a host: it summarises if all other hosts are done too.
    SummariseIfLast(Directory),
}

pub struct Finished {
    pub exit: Exit,
    pub duty: Duty,
    /// For standard error, even when quiet.
    pub notices: Vec<String>,
    /// While this is open, the host's failed ranks are kept from ending the job.
    pub hold: Option<Link>,
}

/// Runs `command` under the profiler: as a launcher, as one rank of a job, or on its own.
pub fn record(
    command: &[OsString],
    settings: &Settings,
    announce: Announce,
) -> Result<Finished, LaunchError> {
    let identity = identity::Identity::of_this_process(None);
    let identity = identity.filter(|identity| identity.world_size != Some(1));
    let search =
        if identity.is_some() { program::Search::AsLaunchers } else { program::Search::AsShells };
    let path = program::find(&command[0], search)?;
    match (launcher::Launcher::identify(&path, command)?, identity) {
        (Some(launcher), _) => front::run(launcher, &path, command, settings, announce),
        (None, Some(identity)) => wrapper::run_rank(identity, &path, command, settings, announce),
        (None, None) => wrapper::run_alone(&path, command, settings, announce),
    }
}

/// A command as the profile stores it. Messages between processes have a size limit.
fn stored_command(command: &[OsString]) -> Vec<String> {
    let mut room: usize = 32 << 10;
    let mut words = command.iter().map(|word| word.to_string_lossy().into_owned());
    let mut fits =
        |word: &String| room.checked_sub(word.len() + 4).map(|left| room = left).is_some();
    let mut stored: Vec<_> = words.by_ref().take_while(&mut fits).collect();
    stored.extend((stored.len() < command.len()).then(|| "...".to_owned()));
    stored
}
