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
use super::input::{Input, RECENT_SECONDS, SECOND_NANOS, second_of, time_of};
use super::naming::{Names, Search};
use super::openmp::JobPaths;
use super::overview::Overview;
use super::plan::{Part, Plan, add_grafts, number_threads};
use super::pool::{pool, pool_many, sum_of};
use super::reported::Reported;
use super::threads::{Interval, ranks_of};
use super::usable::Usable;
use super::{counts, roles, sources, warnings};
use crate::model::{Burst, Grid, Profile, Thinning, Thread};
use crate::store::{Directory, Journal, Manifest, NameSettings, Sums};

/// A thread seldom changes its role, and finding that takes all of its totals, so it is done at most
/// this many seconds apart.
const ROLE_SECONDS: u32 = 10;

#[derive(Default)]
pub struct Snapshot {
    pub profile: Profile,
    pub names: Names,
    builder: CodeBuilder,
    /// One for each of the reducer's inputs.
    followed: Vec<Followed>,
    /// For each of the profile's threads, the position of its input and its id there.
    owners: Vec<(usize, u32)>,
    /// The profile's tick 0, in seconds since 1970.
    first_second: Option<u64>,
    /// The tick at which to tell helpers from workers again.
    roles_are_due: u32,
    source_warning: Option<String>,
}

/// What the snapshots have made of one journal so far.
#[derive(Default)]
struct Followed {
    is_used: bool,
    ids: JournalIds,
    reported: Reported,
    /// The parts that are still to be added, each with its second. `None` is the whole past, which
    /// replaces the totals.
    parts: Vec<(Option<u64>, Part)>,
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
        let journals: Vec<_> = positions.iter().map(|&position| listed[position]).collect();
        self.followed.resize_with(inputs.len(), Followed::default);
        self.followed.iter_mut().for_each(|followed| followed.is_used = false);
        positions.iter().for_each(|&position| self.followed[position].is_used = true);
        self.add_code(&listed, &Search { directory, settings, earlier: &[], is_final: false });

        let (counters, lacks) = counts::counters_of(&journals);
        // Counts are kept by position, so they start again if the counters have changed.
        let starts_again = counters.iter().map(|own| &own.name).ne(self
            .profile
            .counters
            .iter()
            .map(|own| &own.name));
        let plan = Plan { counters, markers: self.builder.markers, ..Plan::default() };
        self.make_parts(inputs, &plan, starts_again);
        self.profile.counters = plan.counters;

        let listed: Vec<_> = inputs.iter().map(|input| &input.journal).collect();
        let journals: Vec<_> = positions.iter().map(|&position| listed[position]).collect();
        let (overview, order) = rayon::join(
            || Overview::of(&journals, Axis::Reference, manifest),
            || journals.par_iter().map(|journal| ranks_of(journal)).collect::<Vec<_>>(),
        );
        let ranks = positions.iter().zip(order).flat_map(|(&position, ranks)| {
            ranks.into_iter().map(move |records| (position, records))
        });
        let mut ranks: Vec<_> = ranks
            .map(|(at, records)| (overview.numbering.rank(&records[0].rank), at, records))
            .collect();
        ranks.sort_by_key(|rank| rank.0);
        let members = ranks
            .iter()
            .flat_map(|(rank, at, records)| records.iter().map(|own| (*rank, *at, own.id)));
        let has_new_members = self.arrange(members.clone().map(|(_, at, id)| (at, id)).collect());
        let hosts: Vec<_> = listed.iter().map(|journal| overview.host_of(journal)).collect();
        for (thread, (rank, position, _)) in self.profile.threads.iter_mut().zip(members) {
            (thread.rank, thread.host) = (rank, hosts[position]);
        }
        number_threads(&mut self.profile.threads);

        warnings.extend(
            foreign.iter().map(|name| format!("{name} belongs to another run, and is left out")),
        );
        warnings.extend(overview.warnings.iter().cloned().chain(lacks));
        warnings.extend(journals.iter().flat_map(|journal| &journal.warnings).cloned());
        warnings.extend(self.names.problems().chain(self.source_warning.clone()));
        let profile = &mut self.profile;
        profile.warnings = warnings::pool(&warnings, warnings::subjects(&listed));
        let gauges =
            positions.iter().map(|&at| overview.gauges_of(listed[at], &self.followed[at].ids));
        profile.gauges = gauges.flatten().collect();
        (profile.run, profile.hosts, profile.is_live) = (overview.run, overview.hosts, true);
        self.advance_grid(journals.iter().map(|journal| time_of(&journal.host)).max());

        let has_new_past =
            self.followed.iter().flat_map(|own| &own.parts).any(|part| part.0.is_none());
        self.add_parts();
        if self.mark_roles(has_new_members || has_new_past) || has_new_past {
            self.pool_afresh();
        }
    }

    /// Names the new addresses, and adds the new paths to the job's tree.
    fn add_code(&mut self, journals: &[&Journal], search: &Search) {
        let Self { profile, names, builder, followed, .. } = self;
        let mut used: Vec<_> =
            journals.iter().zip(followed).filter(|(_, own)| own.is_used).collect();
        let paths =
            used.iter().map(|(journal, own)| (**journal, &journal.nodes[own.ids.nodes_added..]));
        names.add(&paths.collect::<Vec<_>>(), search, &ProgressBar::hidden());
        builder.tables.source_maps.clone_from(&search.settings.source_maps);
        used.iter_mut().for_each(|(journal, own)| builder.add(names, journal, &mut own.ids));

        let known = profile.code.files.len();
        builder.tables.update(&mut profile.code);
        let (files, builds) = (&mut profile.code.files[known..], &builder.tables.builds[known..]);
        self.source_warning = sources::attach(files, builds, &[]).1.or(self.source_warning.take());
        let measurements = &builder.measurements.values()[profile.measurements.len()..];
        profile.measurements.extend_from_slice(measurements);
    }

    /// Adds each input's waiting batches to its journal, and makes a part of each second of them.
    fn make_parts(&mut self, inputs: &mut [Input], plan: &Plan, starts_again: bool) {
        let openmp = JobPaths::of(&self.profile.code, &self.builder.tree);
        inputs.par_iter_mut().zip(&mut self.followed).for_each(|(input, followed)| {
            let Followed { is_used, ids, reported, parts } = followed;
            input.has_unseen_past |= starts_again || !*is_used;
            if !*is_used {
                return;
            }
            let part = |journal: &Journal, sums: &Sums, reported: &mut Reported| {
                let (thinning, reported) = (Thinning::default(), Some(reported));
                plan.part(Interval { journal, sums, ids, thinning, reported }, openmp.as_ref())
            };
            if take(&mut input.has_unseen_past) {
                reported.clear();
                parts.push((None, part(&input.journal, &input.journal.sums, reported)));
            }
            let mut waiting = take(&mut input.waiting).into_iter().peekable();
            while let Some(second) = waiting.peek().map(second_of) {
                let mut sums = Sums::default();
                while let Some(batch) = waiting.next_if(|batch| second_of(batch) == second) {
                    sums.add(batch.times.clone(), batch.overflows.clone(), batch.labelled.clone());
                    input.journal.add(batch);
                }
                parts.push((Some(second), part(&input.journal, &sums, reported)));
            }
        });
        let parts = self.followed.iter_mut().flat_map(|own| &mut own.parts).map(|part| &mut part.1);
        add_grafts(&mut self.builder.tree, parts.collect());
        let nodes = &self.builder.tree.values()[self.profile.nodes.len()..];
        self.profile.nodes.extend_from_slice(nodes);
    }

    /// Puts the profile's threads in the order of `owners`. Returns whether that has changed.
    fn arrange(&mut self, owners: Vec<(usize, u32)>) -> bool {
        if owners == self.owners {
            return false;
        }
        let mut known: FxHashMap<_, _> =
            self.owners.iter().zip(take(&mut self.profile.threads)).collect();
        self.profile.threads =
            owners.iter().map(|owner| known.remove(owner).unwrap_or_default()).collect();
        let has_lost_some = !known.is_empty();
        self.owners = owners;
        if has_lost_some {
            self.pool_afresh();
        }
        true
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

    fn add_parts(&mut self) {
        let Profile { threads, pooled, grid, .. } = &mut self.profile;
        let (first, latest) = (self.first_second.unwrap_or(0), grid.ticks.saturating_sub(1));
        let tick_of = |second: u64| second.saturating_sub(first).min(latest.into()) as u32;
        let mut by_input: Vec<_> = self.followed.iter().map(|_| FxHashMap::default()).collect();
        for (&(input, id), thread) in self.owners.iter().zip(threads) {
            by_input[input].insert(id, thread);
        }
        let pools =
            self.followed.par_iter_mut().zip(by_input).flat_map_iter(|(followed, mut totals)| {
                take(&mut followed.parts).into_iter().filter_map(move |(second, mut part)| {
                    for (id, thread) in part.thread_ids.iter().zip(&mut part.threads) {
                        thread.is_helper = totals.get(id).is_some_and(|total| total.is_helper);
                    }
                    let tick = second.map(tick_of);
                    let pools = tick.map(|tick| (tick, pool(part.threads.iter())));
                    for (id, thread) in part.thread_ids.iter().zip(part.threads) {
                        totals
                            .get_mut(id)
                            .into_iter()
                            .zip([thread])
                            .for_each(|(total, more)| add(total, more, tick, latest));
                    }
                    pools
                })
            });
        let mut by_tick = BTreeMap::<u32, Vec<Thread>>::new();
        for (tick, pools) in pools.collect::<Vec<_>>() {
            by_tick.entry(tick).or_default().extend(pools);
        }
        if pooled.is_empty() {
            *pooled = pool([].iter()).into();
        }
        for (tick, pools) in by_tick {
            pooled
                .iter_mut()
                .zip(pool(pools.iter()))
                .for_each(|(total, more)| add(total, more, Some(tick), latest));
        }
    }

    /// Returns whether any thread has changed its role.
    fn mark_roles(&mut self, is_urgent: bool) -> bool {
        let Profile { threads, code, nodes, grid, .. } = &mut self.profile;
        let latest = grid.ticks.saturating_sub(1);
        if latest < self.roles_are_due && !is_urgent {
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
        for pool in pooled {
            let own = threads.iter().filter(|thread| thread.is_helper == pool.is_helper);
            for tick in grid.ticks.saturating_sub(RECENT_SECONDS)..grid.ticks {
                let pieces = own.clone().flat_map(|thread| thread.recent.between(tick..tick + 1));
                pool.recent.add(tick, sum_of(pieces));
            }
        }
    }
}

/// Adds what a thread did at one `tick` to its `total`. Without a tick, `more` is the whole past.
fn add(total: &mut Thread, more: Thread, tick: Option<u32>, latest: u32) {
    let Thread { rank, number, host, is_helper, .. } = *total;
    let Some(tick) = tick else {
        *total = Thread { rank, number, host, is_helper, recent: take(&mut total.recent), ..more };
        return;
    };
    (total.pid, total.tid, total.creator) = (more.pid, more.tid, more.creator);
    (total.name, total.cpus) = (more.name, more.cpus);
    total.stacks += more.stacks;
    total.costs.add(&more.costs);
    total.waits.add(&more.waits);
    let oldest = (latest + 1).saturating_sub(RECENT_SECONDS);
    total.recent.add(tick, more.costs);
    total.recent.add(tick, more.waits);
    total.recent.forget_before(oldest);

    total.counts.resize(more.counts.len(), None);
    for (sum, mut count) in
        total.counts.iter_mut().zip(more.counts).filter_map(|(sum, own)| Some((sum, own?)))
    {
        // A count's times are those of the whole run so far, and its samples those of this tick.
        let before = sum.take().unwrap_or_default();
        let new = std::mem::replace(&mut count.costs, before.costs);
        count.costs.add(&new);
        count.samples += before.samples;
        count.bursts = before.bursts;
        count.bursts.extend(new.iter().map(|(node, events)| Burst {
            tick: tick.into(),
            node,
            phase: 1,
            events,
        }));
        count.bursts.retain(|burst| burst.tick >= oldest.into());
        *sum = Some(count);
    }
    for samples in more.labelled {
        match total.labelled.binary_search_by_key(&samples.measurement, |own| own.measurement) {
            Ok(known) => {
                total.labelled[known].counts.add(&samples.counts);
                total.labelled[known].amounts.add(&samples.amounts);
            }
            Err(place) => total.labelled.insert(place, samples),
        }
    }
}
