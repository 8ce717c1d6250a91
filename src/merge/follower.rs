//! Following the journals of a running job, and feeding what is new in them to the reducer.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::reducer::Reducer;
use crate::model::{Profile, Stage};
use crate::store::{Directory, JournalTail, Manifest, NameSettings};

/// One step reads about this many bytes of all journals together, so that an old job opens in steps.
const STEP_BYTES: u64 = 64 << 20;
const LARGEST_READ: u64 = 2 << 20;
/// A collector writes every 0.4 s, so a host that has written nothing for this long has stopped.
const SILENCE: Duration = Duration::from_secs(3);

/// One journal file.
struct Feed {
    tail: JournalTail,
    /// The name of its host, once it has had a batch.
    host: Option<String>,
    /// When we last saw it grow, or first saw it.
    heard: Instant,
}

pub struct Follower {
    /// This changes when the ids in the profile have changed their meaning.
    pub generation: u32,
    directory: Directory,
    settings: NameSettings,
    manifest: Option<Manifest>,
    feeds: BTreeMap<String, Feed>,
    reducer: Reducer,
}

impl Follower {
    pub fn new(directory: &Directory, settings: NameSettings) -> Self {
        let reducer = Reducer::for_snapshots(directory, &settings);
        let directory = directory.clone();
        Self { generation: 0, directory, settings, manifest: None, feeds: BTreeMap::new(), reducer }
    }

    pub fn profile(&self) -> &Profile {
        self.reducer.last_snapshot()
    }

    /// Reads what is new, or a step of it if that is much. What cannot be read becomes a warning.
    pub fn read_on(&mut self) -> Stage {
        let Ok(files) = self.directory.journals() else { return Stage::Absent };
        let is_there = |name: &String| files.binary_search_by(|file| file.name.cmp(name)).is_ok();
        if self.feeds.iter().any(|(name, feed)| feed.tail.is_replaced || !is_there(name))
            || self.reducer.has_better_names()
        {
            let generation = self.generation + 1;
            *self = Self { generation, ..Self::new(&self.directory, self.settings.clone()) };
        }
        let mut problems = Vec::new();
        match Manifest::read(&self.directory) {
            Ok(manifest) => self.manifest = manifest,
            Err(error) => problems.push(error),
        }
        for file in files {
            let tail = JournalTail::new(self.directory.path().join(&file.name));
            self.feeds.entry(file.name).or_insert(Feed { tail, host: None, heard: Instant::now() });
        }
        problems.extend(self.read_journals());
        let profile = self.reducer.snapshot(self.manifest.as_ref());
        profile.warnings.extend(problems.iter().map(|error| format!("{error:#}")));

        let tails = || self.feeds.values().map(|feed| &feed.tail);
        if tails().any(|tail| tail.is_behind) {
            let sum = |part: fn(&JournalTail) -> u64| tails().map(part).sum::<u64>() as f64;
            return Stage::Reading(sum(|tail| tail.offset) / sum(|tail| tail.file.bytes));
        }
        self.stage()
    }

    /// Returns the errors of the journals that could not be read.
    fn read_journals(&mut self) -> Vec<anyhow::Error> {
        let limit = (STEP_BYTES / self.feeds.len().max(1) as u64).clamp(4096, LARGEST_READ);
        let read: Vec<_> =
            self.feeds.par_iter_mut().map(|(_, feed)| feed.tail.read(limit)).collect();
        let mut errors = Vec::new();
        for ((name, feed), batches) in self.feeds.iter_mut().zip(read) {
            for batch in batches.map_err(|error| errors.push(error)).unwrap_or_default() {
                feed.heard = Instant::now();
                feed.host.get_or_insert_with(|| batch.host.name.clone());
                self.reducer.apply(name, batch);
            }
            self.reducer.note_file(name, feed.tail.file);
        }
        errors
    }

    fn stage(&self) -> Stage {
        let profile = self.profile();
        let are_all_closed = self.feeds.values().all(|feed| feed.tail.file.is_closed);
        if has_ended(&self.directory, self.manifest.as_ref())
            || !profile.hosts.is_empty() && are_all_closed && profile.run.absent_ranks == 0
        {
            return Stage::Ended;
        }
        if profile.hosts.is_empty() {
            return Stage::NotStarted;
        }
        // Our own clock decides, since the file server's can be anywhere.
        let silence = |feed: &Feed| {
            let unheard = Some(feed.heard.elapsed()).filter(|&time| time > SILENCE)?;
            Some((
                feed.host.clone()?,
                unheard.max(feed.tail.modified.elapsed().unwrap_or_default()),
            ))
        };
        let open =
            self.feeds.values().filter(|feed| feed.host.is_some() && !feed.tail.file.is_closed);
        let silent: Vec<_> = open.clone().filter_map(silence).collect();
        let is_all_silent = silent.len() == open.count()
            && self.feeds.values().all(|feed| feed.heard.elapsed() > SILENCE);
        Stage::Running { silent, is_all_silent }
    }
}

/// Whether the job is known to have ended, without reading a journal.
pub fn has_ended(directory: &Directory, manifest: Option<&Manifest>) -> bool {
    manifest.is_some_and(|manifest| manifest.end.is_some())
        || directory.merged().exists() && directory.journals_are_closed()
}
