//! How a recording ended, and what is left for the caller to do.

use crate::link::Link;
use crate::model::Exit;
use crate::store::{Directory, RunEnd};

pub enum NextStep {
    None,
    /// Merge and summarise. The run's end is passed along, since a full disk may have kept it out
    /// of the directory.
    Summarise(Directory, RunEnd),
    /// This is the last wrapper of its host. It summarises if all other hosts are done too.
    SummariseIfLast(Directory),
    /// The command has made several profiles. Merge each, and list them.
    List(Vec<Directory>),
}

pub struct Finished {
    pub exit: Exit,
    pub next_step: NextStep,
    /// Messages for standard error, which are printed even with `--quiet`.
    pub notices: Vec<String>,
    /// While this link is open, the collector holds back the host's failed ranks. Their exit would
    /// make the launcher kill the job, and the summary with it.
    pub hold: Option<Link>,
}
