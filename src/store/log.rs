//! `HOST.N.log`: a collector's few lines for a bug report. It also tells why a journal stops, which
//! the journal cannot.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::file_system::reserve;
use crate::model::inert;

const SIZE_LIMIT: usize = 16 << 10;
/// This much of the limit is kept for notes on the journal's failures.
const KEPT_FOR_JOURNAL: usize = 4 << 10;
const FAILURE: &str = "cannot write the journal: ";
const RECOVERY: &str = "the journal is written again";

/// Nothing depends on it, so its own failures pass in silence.
pub struct Log {
    file: Option<File>,
    bytes: usize,
    is_journal_failing: bool,
}

pub(super) fn path_beside(journal: &Path) -> PathBuf {
    journal.with_extension("log")
}

impl Log {
    pub fn beside(journal: &Path) -> Self {
        let file = File::options().append(true).create_new(true).open(path_beside(journal)).ok();
        file.iter().for_each(|file| reserve(file, SIZE_LIMIT));
        Self { file, bytes: 0, is_journal_failing: false }
    }

    /// Sends standard error here, so that the log gets the message of a crash.
    pub fn take_standard_error(&self) {
        self.file.iter().for_each(|file| _ = nix::unistd::dup2_stderr(file));
    }

    pub fn note(&mut self, text: &str) {
        self.write(text, SIZE_LIMIT - KEPT_FOR_JOURNAL);
    }

    /// Notes when writing the journal starts to fail, and when it works again.
    pub fn note_journal(&mut self, result: &io::Result<()>) {
        if std::mem::replace(&mut self.is_journal_failing, result.is_err()) != result.is_err() {
            let failure = result.as_ref().err().map(|error| format!("{FAILURE}{error}"));
            self.write(failure.as_deref().unwrap_or(RECOVERY), SIZE_LIMIT);
        }
    }

    fn write(&mut self, text: &str, limit: usize) {
        let line = format!("{:.3} {}\n", jiff::Timestamp::now(), inert(text));
        if let Some(file) = self.file.as_mut().filter(|_| self.bytes + line.len() <= limit) {
            self.bytes += line.len();
            _ = file.write_all(line.as_bytes());
        }
    }

    /// Why the last attempt to write `journal` failed, if it did.
    pub fn journal_failure(journal: &Path) -> Option<String> {
        let path = path_beside(journal);
        path.metadata().ok().filter(|log| log.is_file() && log.len() <= 2 * SIZE_LIMIT as u64)?;
        let text = String::from_utf8_lossy(&fs::read(path).ok()?).into_owned();
        let mut notes = text.lines().rev().filter_map(|line| Some(line.split_once(' ')?.1));
        let latest = notes.find(|note| note.starts_with(FAILURE) || *note == RECOVERY)?;
        latest.strip_prefix(FAILURE).map(Into::into)
    }
}
