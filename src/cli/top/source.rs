//! What `top` looks at: a job's journals while it runs, and then its merged profile.

use std::path::Path;

use indicatif::ProgressBar;

use crate::cli::arguments::PlaceArgument;
use crate::cli::read;
use crate::merge::{self, Follower};
use crate::model::{Profile, Stage};
use crate::store::{Directory, Manifest, NameSettings};
use crate::view::top::JobState;

pub struct Source {
    directory: Directory,
    quoted: String,
    notices: Vec<String>,
    follower: Follower,
    merged: Option<Profile>,
    /// The view merges the profile when the job ends. If the job is this process's own, the front end does.
    pub merges: bool,
    pub stage: Stage,
}

/// Unlike other views, this one takes a directory that a job has yet to write to.
pub fn directory(
    given: Option<&Path>,
    place: &PlaceArgument,
    waits: bool,
) -> anyhow::Result<Directory> {
    let is_empty = |path: &&Path| match path.read_dir() {
        Ok(mut entries) => entries.all(|entry| {
            entry.is_ok_and(|entry| entry.file_name().as_encoded_bytes().starts_with(b"."))
        }),
        Err(error) => waits && error.kind() == std::io::ErrorKind::NotFound,
    };
    let directory = given
        .filter(is_empty)
        .map_or_else(|| read::directory(given, place), |path| Ok(Directory::at(path)))?;
    Manifest::read(&directory)?;
    Ok(directory)
}

impl Source {
    pub fn new(
        directory: &Directory,
        names: NameSettings,
        notices: Vec<String>,
        merges: bool,
    ) -> Self {
        let (follower, quoted) = (Follower::new(directory, names), directory.quoted());
        Self {
            directory: directory.clone(),
            quoted,
            notices,
            follower,
            merged: None,
            merges,
            stage: Stage::NotStarted,
        }
    }

    /// Shows the profile of the job that has ended from now on.
    pub fn settle(&mut self, merged: Profile) {
        (self.merged, self.stage) = (Some(merged), Stage::Ended);
        self.follower = Follower::new(&self.directory, NameSettings::default());
    }

    /// Returns whether the profile's ids have changed their meaning.
    pub fn refresh(&mut self) -> anyhow::Result<bool> {
        if self.merged.is_some() {
            return Ok(false);
        }
        let generation = self.follower.generation;
        self.stage = self.follower.read_on();
        if self.stage == Stage::Ended && self.merges {
            self.settle(merge::load(&self.directory, &ProgressBar::hidden())?);
        }
        Ok(self.merged.is_some() || self.follower.generation != generation)
    }

    pub fn profile(&self) -> &Profile {
        self.merged.as_ref().unwrap_or(self.follower.profile())
    }

    pub fn has_samples(&self) -> bool {
        self.profile()
            .threads
            .iter()
            .any(|thread| !thread.costs.is_empty() || !thread.waits.is_empty())
    }

    pub fn job_state(&self) -> JobState<'_> {
        JobState {
            profile: self.profile(),
            stage: &self.stage,
            directory: &self.quoted,
            notices: &self.notices,
        }
    }
}
