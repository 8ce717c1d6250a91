//! The profile of a job that is still running, kept up from what is new in its journals.
//!
//! It has each thread's totals, and its last few seconds. Timelines are never unpacked.

mod ledger;
mod names;
mod threads;

use std::collections::BTreeMap;
use std::mem::take;
use std::time::{Duration, Instant};

use ledger::{Ledger, Measured, Slices, TICK_NANOS};
use names::LiveNames;
use rayon::prelude::*;
use threads::News;

use super::clocks::Axis;
use super::code::{CodeBuilder, JournalPaths, Markers};
use super::openmp::{Known, Placer};
use super::ranks::Numbering;
use super::{HostJournal, counts, hosts_of, roles, sources};
use crate::model::{Grid, Profile, Stage};
use crate::store::{Batch, Directory, Journal, JournalTail, Manifest, NameSettings, ThreadRecord};

/// One step reads about this much of all journals together, so that an old job opens in steps.
const STEP_BYTES: u64 = 64 << 20;
const LARGEST_READ: u64 = 2 << 20;
/// A thread seldom changes its role, and finding that takes all of its totals.
const ROLE_TICKS: u32 = 10;
/// A collector writes every 0.4 s.
const SILENCE: Duration = Duration::from_secs(3);

/// One journal file.
struct Feed {
    tail: JournalTail,
    /// Its position among those that have had a chunk.
    journal: Option<usize>,
    /// When we last saw it grow, or first saw it.
    heard: Instant,
    /// Why the last read gave nothing.
    problem: Option<String>,
}

pub struct Follower {
    pub profile: Profile,
    /// It changes when ids in `profile` have changed their meaning.
    pub generation: u32,
    directory: Directory,
    settings: NameSettings,
    manifest: Option<Manifest>,
    feeds: BTreeMap<String, Feed>,
    journals: Vec<HostJournal>,
    /// These three are by journal too.
    paths: Vec<JournalPaths>,
    ledgers: Vec<Ledger>,
    positions: threads::Positions,
    /// Made with the first chunk, since the manifest has their settings.
    naming: Option<(LiveNames, CodeBuilder, Markers)>,
    /// The grid's tick 0, in ticks since 1970.
    first_tick: Option<u64>,
    has_new_members: bool,
    /// The tick at which to tell helpers from workers again.
    roles_are_due: Option<u32>,
    run_warnings: Vec<String>,
    source_warning: Option<String>,
}

/// Hosts that can be followed share a directory, whose clock they have all compared with theirs.
fn time_of(host: &crate::store::HostRecord) -> u64 {
    Axis::Reference.place(host, host.now)
}

impl Follower {
    pub fn new(directory: &Directory, settings: NameSettings) -> Self {
        Self {
            profile: Profile {
                is_live: true,
                pooled: threads::pool_afresh(&[], 0),
                ..Profile::default()
            },
            generation: 0,
            directory: directory.clone(),
            settings,
            manifest: None,
            feeds: BTreeMap::new(),
            journals: Vec::new(),
            paths: Vec::new(),
            ledgers: Vec::new(),
            positions: Vec::new(),
            naming: None,
            first_tick: None,
            has_new_members: true,
            roles_are_due: None,
            run_warnings: Vec::new(),
            source_warning: None,
        }
    }

    /// Reads what is new, or a step of it if that is much. What cannot be read becomes a warning.
    pub fn read_on(&mut self) -> Stage {
        let Ok(files) = self.directory.journals() else { return Stage::Absent };
        let is_there = |name: &String| files.binary_search_by(|file| file.name.cmp(name)).is_ok();
        if self.feeds.iter().any(|(name, feed)| feed.tail.is_replaced || !is_there(name))
            || self.naming.as_ref().is_some_and(|naming| naming.0.have_improved())
        {
            let generation = self.generation + 1;
            *self = Self { generation, ..Self::new(&self.directory, take(&mut self.settings)) };
        }
        let unreadable = Manifest::read(&self.directory).map(|manifest| {
            self.has_new_members |= manifest != self.manifest;
            self.manifest = manifest;
        });
        for file in files {
            let tail = JournalTail::new(self.directory.path().join(&file.name));
            self.feeds.entry(file.name).or_insert(Feed {
                tail,
                journal: None,
                heard: Instant::now(),
                problem: None,
            });
        }
        let measured = self.read_journals();
        self.describe_job();
        self.add_up(measured);
        self.gather_warnings(unreadable.err());
        self.stage()
    }

    /// Returns what there is to add up, by journal.
    fn read_journals(&mut self) -> Vec<Vec<Measured>> {
        let limit = (STEP_BYTES / self.feeds.len().max(1) as u64).clamp(4096, LARGEST_READ);
        let read = self.feeds.par_iter_mut().map(|(_, feed)| feed.tail.read(limit));
        let read = read.collect::<Vec<_>>();
        let (mut feeds, mut measured) = (take(&mut self.feeds), Vec::new());
        for ((name, feed), batches) in feeds.iter_mut().zip(read) {
            if !batches.as_ref().is_ok_and(Vec::is_empty) || feed.journal.is_some() {
                feed.problem = batches.as_ref().err().map(|error| format!("{error:#}"));
            }
            for batch in batches.unwrap_or_default() {
                let run = self.manifest.as_ref().map(|manifest| &manifest.run);
                let run = run.or(self.journals.first().map(|first| &first.host.run));
                if run.is_some_and(|run| *run != batch.host.run) {
                    feed.problem = Some(format!("{name} belongs to another run, and is left out"));
                    break;
                }
                let index = *feed.journal.get_or_insert(self.journals.len());
                feed.heard = Instant::now();
                measured.resize_with(measured.len().max(index + 1), Vec::new);
                measured[index].push(self.take_in(index, batch));
            }
            if let Some(HostJournal { journal, .. }) = feed.journal.map(|at| &mut self.journals[at])
            {
                self.has_new_members |= journal.is_closed != feed.tail.is_closed;
                (journal.is_closed, journal.damaged_bytes) =
                    (feed.tail.is_closed, feed.tail.damaged_bytes);
            }
        }
        self.feeds = feeds;
        measured
    }

    /// Keeps what describes the host's ranks and code, and returns the rest.
    fn take_in(&mut self, index: usize, mut batch: Batch) -> Measured {
        if index == self.journals.len() {
            self.journals
                .push(HostJournal { host: batch.host.clone(), journal: Journal::default() });
            self.paths.push(JournalPaths::default());
            self.ledgers.push(Ledger::default());
        }
        let HostJournal { host, journal } = &mut self.journals[index];
        // The journal needs only who the threads are. Their clocks go to the ledger.
        let threads = take(&mut batch.threads);
        let is_new = |new: &&ThreadRecord| {
            journal.threads.get(&new.id).is_none_or(|old| old.name != new.name)
        };
        batch.threads.extend(threads.iter().filter(is_new).cloned());
        batch.processes.retain(|new| {
            journal.processes.get(&new.id).is_none_or(|old| old.loads_mpi != new.loads_mpi)
        });
        self.has_new_members |=
            batch.ranks.len() + batch.counters.len() + batch.threads.len() + batch.processes.len()
                > 0;
        let measured = Batch {
            host: batch.host.clone(),
            threads,
            times: take(&mut batch.times),
            overflows: take(&mut batch.overflows),
            readings: take(&mut batch.readings),
            ..Batch::default()
        };
        host.clone_from(&batch.host);
        // A checkpoint has all that went before, which is not recent.
        let tick = batch.checkpoint.map_or(time_of(host) / TICK_NANOS, |_| 0);
        journal.add(batch);
        let (names, builder, _) = self.naming.get_or_insert_with(|| {
            let settings =
                self.settings.over(self.manifest.as_ref().map(|manifest| &manifest.names));
            let mut builder = CodeBuilder::new(&settings.source_maps);
            let markers = builder.markers();
            (LiveNames::new(&self.directory, &settings), builder, markers)
        });
        let (nodes, places) = (take(&mut journal.nodes), &mut self.ledgers[index].places);
        builder.add_paths(names, journal, &nodes, &mut self.paths[index]);
        places.extend(self.paths[index].places(places.len()));
        Measured { tick, batch: measured }
    }

    fn describe_job(&mut self) {
        let (profile, journals) = (&mut self.profile, &self.journals);
        profile.hosts = hosts_of(journals, &Axis::of(journals));
        if take(&mut self.has_new_members) {
            let numbering = Numbering::of(journals, &Axis::Reference);
            (profile.counters, self.run_warnings) = counts::counters_of(journals);
            let manifest = self.manifest.as_ref();
            profile.run = numbering.describe_run(
                journals,
                &Axis::Reference,
                manifest,
                &mut self.run_warnings,
            );
            self.roles_are_due = None;
            self.positions = threads::arrange(profile, journals, &numbering, &self.positions);
        }
        let Some(now) = journals.iter().map(|journal| time_of(&journal.host)).max() else { return };
        let started = Some(profile.run.started_unix_nanos).filter(|&time| time > 0).unwrap_or(now);
        let first = *self.first_tick.get_or_insert(started / TICK_NANOS);
        profile.run.wall_nanos = now.saturating_sub(started);
        profile.grid = Grid {
            tick_nanos: TICK_NANOS,
            ticks: (now / TICK_NANOS).saturating_sub(first) as u32 + 1,
        };
    }

    fn add_up(&mut self, measured: Vec<Vec<Measured>>) {
        let (Some((_, builder, markers)), profile) = (&mut self.naming, &mut self.profile) else {
            return;
        };
        let known_files = profile.code.files.len();
        builder.update(&mut profile.code);
        let (files, builds) =
            (&mut profile.code.files[known_files..], &builder.builds[known_files..]);
        self.source_warning = sources::attach(files, builds, &[]).1.or(self.source_warning.take());

        let each = measured.into_par_iter().zip(&mut self.ledgers).zip(&self.journals);
        let slices = each.map(|((measured, ledger), journal)| {
            let ticks = measured.chunk_by(|a, b| a.tick == b.tick);
            ticks
                .map(|batches| ledger.slices(batches, &journal.journal.counters, *markers))
                .collect()
        });
        let mut slices: Vec<Vec<Slices>> = slices.collect();
        if let Some(known) = Known::of(&profile.code, &builder.tree) {
            let mut placer = Placer::new(&known);
            for (slices, journal) in slices.iter_mut().zip(&self.journals) {
                slices
                    .iter_mut()
                    .for_each(|slices| threads::place_workers(slices, journal, &mut placer));
            }
            placer.into_added().into_iter().for_each(|node| _ = builder.tree.id(node));
        }
        profile.nodes.extend_from_slice(&builder.tree.values()[profile.nodes.len()..]);

        let ticks = [self.first_tick.unwrap_or(0), profile.grid.ticks.saturating_sub(1).into()];
        let mut news = Vec::new();
        for ((slices, positions), journal) in slices.iter().zip(&self.positions).zip(&self.journals)
        {
            for Slices { tick, block, each } in slices {
                let tick = tick.saturating_sub(ticks[0]).min(ticks[1]) as u32;
                let placed =
                    each.iter().filter_map(|slice| Some((*positions.get(&slice.thread)?, slice)));
                news.extend(placed.map(|(position, slice)| News {
                    position,
                    tick,
                    slice,
                    block,
                    journal,
                }));
            }
        }
        threads::add_all(profile, news);
        self.mark_roles();
    }

    fn mark_roles(&mut self) {
        let Profile { threads, code, nodes, grid, pooled, .. } = &mut self.profile;
        let latest = grid.ticks.saturating_sub(1);
        if self.roles_are_due.is_some_and(|due| latest < due) {
            return;
        }
        let before: Vec<_> = threads.iter().map(|thread| thread.is_helper).collect();
        roles::mark(threads, code, nodes);
        if threads.iter().map(|thread| thread.is_helper).ne(before) {
            *pooled = threads::pool_afresh(threads, latest);
        }
        self.roles_are_due = Some(latest + (latest / 2).min(ROLE_TICKS));
    }

    fn gather_warnings(&mut self, unreadable: Option<anyhow::Error>) {
        let damaged = self.feeds.iter().filter(|(_, feed)| feed.tail.damaged_bytes > 0);
        let mut warnings = self.run_warnings.clone();
        warnings.extend(unreadable.map(|error| format!("{error:#}")));
        warnings.extend(self.feeds.values().filter_map(|feed| feed.problem.clone()));
        warnings.extend(
            damaged.map(|(name, _)| format!("{name} is damaged, so some samples are lost")),
        );
        warnings.extend(self.journals.iter().flat_map(|host| &host.journal.warnings).cloned());
        warnings.extend(self.naming.iter().flat_map(|naming| naming.0.problems()));
        warnings.extend(self.source_warning.clone());
        self.profile.warnings =
            super::warnings::pool(&warnings, super::subjects(&self.journals, self.feeds.keys()));
    }

    fn stage(&self) -> Stage {
        let tails = || self.feeds.values().map(|feed| &feed.tail);
        if tails().any(|tail| tail.is_behind) {
            let sum = |part: fn(&JournalTail) -> u64| tails().map(part).sum::<u64>() as f64;
            return Stage::Reading(sum(|tail| tail.offset) / sum(|tail| tail.length));
        }
        if has_ended(&self.directory, self.manifest.as_ref())
            || !self.journals.is_empty()
                && tails().all(|tail| tail.is_closed)
                && self.profile.run.absent_ranks == 0
        {
            return Stage::Ended;
        }
        if self.journals.is_empty() {
            return Stage::NotStarted;
        }
        // Our own clock decides, since the file server's can be anywhere.
        let silence = |feed: &Feed| {
            let unheard = Some(feed.heard.elapsed()).filter(|&time| time > SILENCE)?;
            let name = self.journals[feed.journal?].host.name.clone();
            Some((name, unheard.max(feed.tail.modified.elapsed().unwrap_or_default())))
        };
        let open =
            self.feeds.values().filter(|feed| feed.journal.is_some() && !feed.tail.is_closed);
        let silent: Vec<_> = open.clone().filter_map(silence).collect();
        let is_all_silent = silent.len() == open.count()
            && self.feeds.values().all(|feed| feed.heard.elapsed() > SILENCE);
        Stage::Running { silent, is_all_silent }
    }
}

/// Whether that is plain without reading a journal.
pub fn has_ended(directory: &Directory, manifest: Option<&Manifest>) -> bool {
    manifest.is_some_and(|manifest| manifest.end.is_some())
        || directory.merged().exists() && directory.journals_are_closed()
}
