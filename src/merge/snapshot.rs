//! The profile of a job that is still running, brought up to date second by second.
//!
//! Each new second of each journal goes through the steps of a finished merge, and the threads that
//! come out are added to the profile's. A tick of the profile is one second. Its threads have their
//! totals and their last few seconds, but no timelines.

use std::collections::BTreeMap;
use std::mem::take;

use indicatif::ProgressBar;
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::clocks::Axis;
use super::code::{CodeBuilder, JournalIds};
use super::input::{Input, RECENT_SECONDS, SECOND_NANOS, time_of};
use super::naming::{Names, Search};
use super::openmp::JobPaths;
use super::overview::{Overview, hosts_of};
use super::plan::{Plan, add_grafts, number_threads};
use super::pool::pool_many;
use super::prefixes::PrefixSearch;
use super::reported::Reported;
use super::second::{PoolSums, Second, When, add_to_pool};
use super::threads::{Interval, held_by, ranks_of};
use super::usable::Usable;
use super::{counts, roles, warnings};
use crate::model::{Block, Grid, Id, MeasurementId, PathSums, Profile, Quantity, Thinning, Thread};
use crate::store::{Directory, Journal, Manifest, NameSettings};

/// A thread seldom changes its role, and finding that takes all of its totals, so it is done at most
/// this many seconds apart.
const ROLE_SECONDS: u32 = 10;

#[derive(Default)]
pub struct Snapshot {
    pub profile: Profile,
    pub names: Names,
    /// The journals keep only their totals once their samples are in the profile.
    pub drops_samples: bool,
    builder: CodeBuilder,
    /// One for each of the reducer's inputs.
    followed: Vec<Followed>,
    /// The job's ranks, as of the last change to them or to the manifest.
    overview: Option<Overview>,
    manifest: Option<Manifest>,
    /// For each of the profile's threads, the position of its input and its id there.
    owners: Vec<(usize, u32)>,
    /// The profile's tick 0, in seconds since 1970.
    first_second: Option<u64>,
    /// The tick at which to tell helpers from workers again.
    roles_are_due: u32,
    source_warning: Option<String>,
    prefixes: PrefixSearch,
}

/// What the snapshots have made of one journal so far.
#[derive(Default)]
struct Followed {
    is_used: bool,
    ids: JournalIds,
    reported: Reported,
    /// The journal's `held_changes`, as of the last snapshot.
    held_changes: usize,
    /// The seconds that are still to be added to the profile.
    seconds: Vec<Second>,
}

impl Snapshot {
    pub fn update(
        &mut self,
        inputs: &mut [Input],
        directory: &Directory,
        settings: &NameSettings,
        manifest: Option<&Manifest>,
    ) {
        let listed: Vec<_> = inputs.iter().map(|input| &input.journal).collect();
        let Usable { positions, foreign, mut warnings } = Usable::among(&listed, manifest);
        self.followed.resize_with(inputs.len(), Followed::default);
        for (position, followed) in self.followed.iter_mut().enumerate() {
            followed.is_used = positions.binary_search(&position).is_ok();
        }
        self.add_code(&listed, &Search { directory, settings, earlier: &[], is_final: false });
        let (counters, lacks) = counts::counters_of(&self.used(inputs));
        let plan = Plan { counters, markers: self.builder.markers, ..Plan::default() };
        self.make_seconds(inputs, &plan);
        self.profile.counters = plan.counters;

        let changes = inputs.iter_mut().map(|input| take(&mut input.has_new_members));
        let has_changed = changes.fold(self.manifest.as_ref() != manifest, |any, one| any | one);
        let journals = self.used(inputs);
        let overview = self.overview.take().filter(|_| !has_changed).unwrap_or_else(|| {
            let overview = Overview::of(&journals, Axis::Reference, manifest);
            self.arrange(inputs, &positions, &overview);
            (self.manifest, self.roles_are_due) = (manifest.cloned(), 0);
            overview
        });
        self.advance_grid(journals.iter().map(|journal| time_of(&journal.host)).max());
        self.add_seconds();
        self.replace_held(inputs);
        if self.mark_roles() {
            self.pool_afresh();
        }

        let left_out = |name| format!("{name} belongs to another run, and is left out");
        warnings.extend(foreign.iter().map(left_out));
        warnings.extend(overview.warnings.iter().cloned().chain(lacks));
        warnings.extend(journals.iter().flat_map(|journal| &journal.warnings).cloned());
        warnings.extend(self.names.problems().chain(self.source_warning.clone()));
        self.profile.warnings = warnings::pool(&warnings, warnings::subjects(&journals));
        let gauges = |&at: &usize| overview.gauges_of(&inputs[at].journal, &self.followed[at].ids);
        self.profile.gauges = positions.iter().flat_map(gauges).collect();
        self.profile.hosts = hosts_of(&journals);
        self.prefixes.update(&mut self.profile.code, &self.profile.hosts);
        self.overview = Some(overview);
    }

    fn used<'a>(&self, inputs: &'a [Input]) -> Vec<&'a Journal> {
        let used = inputs.iter().zip(&self.followed).filter(|(_, followed)| followed.is_used);
        used.map(|(input, _)| &input.journal).collect()
    }

    /// Names the new addresses, and adds the new paths to the job's tree.
    fn add_code(&mut self, journals: &[&Journal], search: &Search) {
        let Self { profile, names, builder, followed, .. } = self;
        let mut used: Vec<_> =
            journals.iter().zip(followed).filter(|(_, own)| own.is_used).collect();
        let paths =
            used.iter().map(|(journal, own)| (**journal, &journal.nodes[own.ids.nodes_added..]));
        names.add(&paths.collect::<Vec<_>>(), search, &ProgressBar::hidden());
        builder.tables.sources.maps.clone_from(&search.settings.source_maps);
        used.iter_mut().for_each(|(journal, own)| builder.add(names, journal, &mut own.ids));

        builder.tables.update(&mut profile.code);
        let warning = builder.tables.sources.attach(&mut profile.code.files).1;
        self.source_warning = warning.or(self.source_warning.take());
        let measurements = &builder.measurements.values()[profile.measurements.len()..];
        profile.measurements.extend_from_slice(measurements);
    }

    /// Adds each input's waiting batches to its journal, and makes a part of each second of them.
    fn make_seconds(&mut self, inputs: &mut [Input], plan: &Plan) {
        let openmp = JobPaths::of(&self.profile.code, &self.builder.tree);
        inputs.par_iter_mut().zip(&mut self.followed).for_each(|(input, followed)| {
            let Followed { is_used, ids, reported, seconds, .. } = followed;
            input.waiting.retain(|_| *is_used);
            while let Some((number, sums)) = input.next_second(!self.drops_samples) {
                let (journal, thinning) = (&input.journal, Thinning::default());
                let interval =
                    Interval { journal, sums: &sums, ids, thinning, reported: Some(reported) };
                seconds.push(Second::new(number, plan.part(interval, openmp.as_ref())));
            }
        });
        let seconds = self.followed.iter_mut().flat_map(|own| &mut own.seconds);
        add_grafts(&mut self.builder.tree, seconds.map(|second| &mut second.part).collect());
        let nodes = &self.builder.tree.values()[self.profile.nodes.len()..];
        self.profile.nodes.extend_from_slice(nodes);
    }

    /// Describes the run, and orders and numbers the threads as a finished merge does. `positions`
    /// are those of the inputs that count.
    fn arrange(&mut self, inputs: &[Input], positions: &[usize], overview: &Overview) {
        let profile = &mut self.profile;
        (profile.run, profile.is_live) = (overview.run.clone(), true);
        let ranks = positions.iter().flat_map(|&at| {
            let ranks = ranks_of(&inputs[at].journal).into_iter();
            ranks.map(move |records| (overview.numbering.rank(&records[0].rank), at, records))
        });
        let mut ranks: Vec<_> = ranks.collect();
        ranks.sort_by_key(|rank| rank.0);
        let places: FxHashMap<_, _> = take(&mut self.owners).into_iter().zip(0..).collect();
        let mut known: Vec<Thread> = take(&mut profile.threads);
        for (rank, at, records) in ranks {
            let host = overview.host_of(&inputs[at].journal);
            for record in records {
                let place = places.get(&(at, record.id));
                let mut thread =
                    place.map(|&place: &usize| take(&mut known[place])).unwrap_or_default();
                (thread.rank, thread.host) = (rank, host);
                (thread.pid, thread.tid) = (record.pid, record.tid);
                thread.name.clone_from(&record.name);
                thread.counts.resize(profile.counters.len(), None);
                profile.threads.push(thread);
                self.owners.push((at, record.id));
            }
        }
        number_threads(&mut profile.threads);
        if profile.pooled.is_empty() || profile.threads.len() < known.len() {
            self.pool_afresh();
        }
    }

    /// `now` is when any host last wrote.
    fn advance_grid(&mut self, now: Option<u64>) {
        let (Some(now), Profile { run, grid, .. }) = (now, &mut self.profile) else { return };
        let started = Some(run.started_unix_nanos).filter(|&time| time > 0).unwrap_or(now);
        let first = *self.first_second.get_or_insert(started / SECOND_NANOS);
        run.wall_nanos = now.saturating_sub(started);
        let latest = (now / SECOND_NANOS).saturating_sub(first).min(i32::MAX as u64) as u32;
        *grid = Grid { tick_nanos: SECOND_NANOS, ticks: latest + 1 };
    }

    fn add_seconds(&mut self) {
        let Profile { threads, pooled, grid, .. } = &mut self.profile;
        let (first, latest) = (self.first_second.unwrap_or(0), grid.ticks.saturating_sub(1));
        let mut by_input: Vec<_> = self.followed.iter().map(|_| FxHashMap::default()).collect();
        for (&(input, id), thread) in self.owners.iter().zip(threads) {
            by_input[input].insert(id, thread);
        }
        // All seconds that are too old to keep share one tick.
        let oldest = latest.saturating_sub(RECENT_SECONDS).into();
        let each = self.followed.par_iter_mut().zip(by_input);
        let pools =
            each.fold(BTreeMap::<u32, PoolSums>::new, |mut pools, (followed, mut totals)| {
                for second in take(&mut followed.seconds) {
                    let tick =
                        second.number.saturating_sub(first).clamp(oldest, latest.into()) as u32;
                    second.add_to(
                        &mut totals,
                        pools.entry(tick).or_default(),
                        When { tick, latest },
                    );
                }
                pools
            });
        for (tick, sums) in pools.collect::<Vec<_>>().into_iter().flatten() {
            for (pooled, [mut costs, mut waits]) in pooled.iter_mut().zip(sums) {
                add_to_pool(pooled, costs.take_list(), waits.take_list(), When { tick, latest });
            }
        }
    }

    /// What a rank held at its peak is no sum over the seconds.
    fn replace_held(&mut self, inputs: &[Input]) {
        let Profile { threads, measurements, .. } = &mut self.profile;
        for (&(at, id), thread) in self.owners.iter().zip(threads) {
            let (journal, followed) = (&inputs[at].journal, &self.followed[at]);
            if followed.held_changes != journal.held_changes {
                let is_held = |id: MeasurementId| {
                    [Quantity::Held, Quantity::Grown]
                        .iter()
                        .any(|&own| measurements[id.index()].is(own))
                };
                thread.labelled.retain(|own| !is_held(own.measurement));
                thread.labelled.extend(held_by(
                    journal,
                    &journal.threads[&id],
                    &followed.ids,
                    self.builder.markers,
                ));
                thread.labelled.sort_by_key(|own| own.measurement);
            }
        }
        self.followed
            .iter_mut()
            .zip(inputs)
            .for_each(|(own, input)| own.held_changes = input.journal.held_changes);
    }

    /// Returns whether any thread has changed its role.
    fn mark_roles(&mut self) -> bool {
        let Profile { threads, code, nodes, grid, .. } = &mut self.profile;
        let latest = grid.ticks.saturating_sub(1);
        if latest < self.roles_are_due {
            return false;
        }
        self.roles_are_due = latest + (latest / 2).min(ROLE_SECONDS);
        let before: Vec<_> = threads.iter().map(|thread| thread.is_helper).collect();
        roles::mark(threads, code, nodes);
        threads.iter().map(|thread| thread.is_helper).ne(before)
    }

    fn pool_afresh(&mut self) {
        let Profile { threads, pooled, grid, .. } = &mut self.profile;
        *pooled = pool_many(threads).into();
        let mut sums = PathSums::default();
        for pool in pooled {
            let own = threads.iter().filter(|thread| thread.is_helper == pool.is_helper);
            for tick in grid.ticks.saturating_sub(RECENT_SECONDS)..grid.ticks {
                let pieces = own.clone().flat_map(|thread| thread.recent.between(tick..tick + 1));
                sums.add_all(pieces.flatten().copied());
                let block = Block::new(sums.take_list().into());
                pool.recent.add(tick, &block, 0..block.len());
            }
        }
    }
}
