//! The reducer, which turns the batches of all hosts into a profile, for `merge` and for `top`.
//!
//! ```text
//! apply      batch -> its journal's sums                        store/journal.rs
//!            addresses -> names -> the job's call tree          naming.rs, code.rs
//!            sums -> threads with times, counts and callers     threads.rs, openmp/
//! finish     does those steps once, on the whole run            state.rs
//! snapshot   does them on each new second, and adds that up     snapshot.rs
//! ```
//!
//! A journal's sums do not depend on how its samples were split into batches, and `finish` takes the
//! journals in the order of their names. So its result depends only on what was measured.

use indicatif::ProgressBar;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::input::Input;
use super::snapshot::Snapshot;
use super::state::MergeState;
use crate::model::Profile;
use crate::store::{Batch, Directory, FileState, Journal, Manifest, Merged, NameSettings};

pub struct Reducer {
    directory: Directory,
    settings: NameSettings,
    inputs: Vec<Input>,
    /// Each input's position, by the name of its file.
    positions: FxHashMap<String, usize>,
    snapshot: Snapshot,
}

impl Reducer {
    /// `settings` come before those that the run was recorded with.
    pub fn new(directory: &Directory, settings: &NameSettings) -> Self {
        Self {
            directory: directory.clone(),
            settings: settings.clone(),
            inputs: Vec::new(),
            positions: FxHashMap::default(),
            snapshot: Snapshot::default(),
        }
    }

    /// A reducer that will never be finished. It drops the samples that a snapshot has taken, which
    /// halves its memory.
    pub fn for_snapshots(directory: &Directory, settings: &NameSettings) -> Self {
        let mut reducer = Self::new(directory, settings);
        reducer.snapshot.drops_samples = true;
        reducer
    }

    /// Starts from journals whose batches have been added up already, each on a core of its own.
    pub fn with_journals(
        directory: &Directory,
        settings: &NameSettings,
        journals: Vec<Journal>,
    ) -> Self {
        let mut reducer = Self::new(directory, settings);
        for journal in journals {
            let input = reducer.input(&journal.name);
            *input = Input { journal, is_added_up: true, ..Input::default() };
        }
        reducer
    }

    fn input(&mut self, name: &str) -> &mut Input {
        let position = *self.positions.entry(name.into()).or_insert_with(|| {
            let journal = Journal { name: name.into(), ..Journal::default() };
            self.inputs.push(Input { journal, ..Input::default() });
            self.inputs.len() - 1
        });
        &mut self.inputs[position]
    }

    /// Takes the next batch of the journal with this `name`.
    pub fn apply(&mut self, name: &str, mut batch: Batch) {
        let input = self.input(name);
        input.journal.add_definitions(&mut batch);
        input.waiting.push_back(batch);
        input.is_added_up = false;
    }

    pub fn note_file(&mut self, name: &str, file: FileState) {
        let input = self.input(name);
        input.has_new_members |= input.journal.file.is_closed != file.is_closed;
        input.journal.file = file;
    }

    /// Adds the batches that were applied since the last snapshot to the profile of the job so far.
    /// Ids keep their meaning from one snapshot to the next.
    pub fn snapshot(&mut self, manifest: Option<&Manifest>) -> &mut Profile {
        let settings = self.settings.over(manifest.map(|manifest| &manifest.names));
        self.snapshot.update(&mut self.inputs, &self.directory, &settings, manifest);
        &mut self.snapshot.profile
    }

    pub fn last_snapshot(&self) -> &Profile {
        &self.snapshot.profile
    }

    /// Whether a binary that the snapshots had no names for has turned up.
    pub fn has_better_names(&self) -> bool {
        self.snapshot.names.have_improved(&self.directory)
    }

    /// The profile of the whole run. Names and sources that can no longer be found are taken from the
    /// `earlier` merge.
    pub fn finish(
        self,
        earlier: Option<&Merged>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Merged> {
        let mut state = self.prepare_to_finish(earlier, progress)?;
        let work = std::mem::take(&mut state.work);
        let parts = state.plan.parts(work, &state.code, &state.tree, || progress.inc(1));
        Ok(state.finish(parts))
    }

    /// The first half of `finish`, for a merge that shares the rest among ranks.
    pub fn prepare_to_finish(
        self,
        earlier: Option<&Merged>,
        progress: &ProgressBar,
    ) -> anyhow::Result<MergeState> {
        let mut journals: Vec<_> = self.inputs.into_par_iter().map(Input::into_journal).collect();
        journals.sort_by(|a, b| a.name.cmp(&b.name));
        MergeState::new(&self.directory, journals, &self.settings, earlier, progress)
    }
}
