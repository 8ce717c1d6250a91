//! Getting a directory's profile: the stored one if it is up to date, or else a new merge.

use anyhow::Context;
use indicatif::ProgressBar;
use rayon::prelude::*;

use super::progress::start_stage;
use super::reducer::Reducer;
use crate::model::Profile;
use crate::store::{Directory, Journal, JournalFile, Merged, NameSettings};

/// The profile in `directory`, merged in memory if no merged file is up to date.
pub fn load(directory: &Directory, progress: &ProgressBar) -> anyhow::Result<Profile> {
    let mut profile = stored_or_merged(directory, progress)?;
    // An export can go to any folder, so it must not get more readers than this directory has.
    profile.readers = profile.readers.and(directory.readers());
    match directory.edited_notes() {
        Ok(edited) => profile.run.notes = edited.unwrap_or(profile.run.notes),
        Err(error) => profile.warnings.push(format!("{error:#}")),
    }
    Ok(profile)
}

fn stored_or_merged(directory: &Directory, progress: &ProgressBar) -> anyhow::Result<Profile> {
    let Some(mut stored) = Merged::read(directory)?.transpose()? else {
        return Ok(merge(directory, &NameSettings::default(), None, progress)?.profile);
    };
    let journals = directory.journals()?;
    if let Some(name) =
        shrunk_journal(directory, &stored, &journals).filter(|_| !journals.is_empty())
    {
        let warning =
            format!("{name} is gone, cut or damaged since the merge, whose result this is");
        stored.profile.warnings.push(warning);
    } else if !journals.is_empty() && journals.iter().ne(stored.journals.iter().map(|then| &then.0))
    {
        stored.profile.threads.clear();
        return Ok(merge(directory, &NameSettings::default(), Some(&stored), progress)?.profile);
    }
    Ok(stored.profile)
}

/// A journal that now holds less than went into `merged`.
fn shrunk_journal(
    directory: &Directory,
    merged: &Merged,
    journals: &[JournalFile],
) -> Option<String> {
    let is_whole = |(then, written): &&(JournalFile, u64)| {
        let now = journals.binary_search_by(|now| now.name.cmp(&then.name));
        // A checkpoint makes it shorter too.
        let has_more =
            || Journal::written_at(&directory.path().join(&then.name)) >= Some((*written).max(1));
        now.is_ok_and(|index| journals[index].bytes >= then.bytes || has_more())
    };
    merged.journals.iter().find(|then| !is_whole(then)).map(|then| then.0.name.clone())
}

/// Names and sources that can no longer be found are taken from the `earlier` merge.
pub fn merge(
    directory: &Directory,
    settings: &NameSettings,
    earlier: Option<&Merged>,
    progress: &ProgressBar,
) -> anyhow::Result<Merged> {
    let journals = read_journals(directory, &list_journals(directory)?, progress)?;
    Reducer::with_journals(directory, settings, journals).finish(earlier, progress)
}

pub fn list_journals(directory: &Directory) -> anyhow::Result<Vec<JournalFile>> {
    directory.journals().with_context(|| format!("cannot list {}", directory.path().display()))
}

pub fn read_journals(
    directory: &Directory,
    files: &[JournalFile],
    progress: &ProgressBar,
) -> anyhow::Result<Vec<Journal>> {
    start_stage(progress, "reading journals", files.len());
    let read = files.par_iter().map(|file| Journal::read(&directory.path().join(&file.name)));
    read.inspect(|_| progress.inc(1)).collect()
}
