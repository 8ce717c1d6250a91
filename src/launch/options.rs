//! What the user asked to record, and the form in which the command is stored.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::model::Notes;
use crate::store::{Measure, NameSettings};

/// A stored command travels in one message to the collector, and messages have a size limit.
const STORED_COMMAND_BYTES: usize = 32 << 10;

/// The options of a recording, after validation.
#[derive(Clone)]
pub struct RecordOptions {
    pub output: Option<PathBuf>,
    /// Without `output`, the run gets a directory in this folder.
    pub output_under: Option<PathBuf>,
    pub measure: Measure,
    pub names: NameSettings,
    pub notes: Notes,
    /// What needs perf_event is only a default, so a host without that runs the job all the same.
    pub can_do_without_perf: bool,
}

/// A command as the profile stores it. One that is too long is cut, and ends in `...`.
pub fn stored_command(command: &[OsString]) -> Vec<String> {
    let mut room = STORED_COMMAND_BYTES;
    let mut words = command.iter().map(|word| word.to_string_lossy().into_owned());
    let mut fits =
        |word: &String| room.checked_sub(word.len() + 4).map(|left| room = left).is_some();
    let mut stored: Vec<_> = words.by_ref().take_while(&mut fits).collect();
    stored.extend((stored.len() < command.len()).then(|| "...".to_owned()));
    stored
}
