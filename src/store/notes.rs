//! `notes.json`: a run's tags and comment, once they have been edited.
//!
//! It is a file of its own, so that no running job or merge writes over an edit.

use std::path::PathBuf;
use std::{fs, io};

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::directory::Directory;
use super::privacy::write_atomically;
use super::wire::with_serde;
use crate::model::{Notes, Readers};

#[derive(Serialize, Deserialize)]
struct NotesFile(#[serde(with = "with_serde::Notes")] Notes);

impl Directory {
    fn notes(&self) -> PathBuf {
        self.path().join("notes.json")
    }

    /// Edited notes replace those that were given to the run.
    pub fn edited_notes(&self) -> anyhow::Result<Option<Notes>> {
        let path = self.notes();
        let bytes = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.with_context(|| format!("cannot read {}", path.display()))?,
        };
        serde_json::from_slice(&bytes).map(|NotesFile(notes)| Some(notes)).map_err(|error| {
            let path = path.display();
            anyhow::anyhow!("{path} is damaged ({error}). Mend it, or delete it to get back the tags that the run started with.")
        })
    }

    pub fn replace_notes(&self, notes: &Notes) -> io::Result<()> {
        write_atomically(
            &self.notes(),
            (serde_json::to_string_pretty(&NotesFile(notes.clone()))? + "\n").as_bytes(),
            Readers::Everyone,
        )
    }
}
