//! The steps of a finished merge that need the whole job: those before its parts, and those after.

use anyhow::{bail, ensure};
use indicatif::ProgressBar;

use super::clocks::Axis;
use super::code::{CodeBuilder, JournalIds};
use super::grid::JobGrid;
use super::naming::{Names, Search};
use super::overview::Overview;
use super::plan::{Assignment, Part, Plan, add_grafts, number_threads};
use super::pool::pool_many;
use super::prefixes::PrefixSearch;
use super::progress::start_stage;
use super::usable::Usable;
use super::{counts, ranks, roles, warnings};
use crate::model::{CallTree, Code, LocationId, Profile, Readers, Thread};
use crate::store::{Directory, Journal, JournalFile, Log, Manifest, Merged, NameSettings};

/// With fewer threads, a query adds them up in no time.
const WORTH_POOLING: usize = 64;

/// A merge whose parts are still to be worked out.
pub struct MergeState {
    pub plan: Plan,
    pub code: Code,
    pub tree: CallTree<LocationId>,
    pub work: Vec<(Journal, Assignment)>,
    /// The result, but for its code, call tree, counters and threads.
    merged: Merged,
}

impl MergeState {
    /// `all` are the directory's journals, sorted by name. They need not have their sums.
    pub fn new(
        directory: &Directory,
        all: Vec<Journal>,
        more_settings: &NameSettings,
        earlier: Option<&Merged>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Self> {
        let manifest = Manifest::read(directory)?;
        let manifest = manifest.as_ref();
        let known = earlier.map(|earlier| &earlier.settings);
        let settings = more_settings.over(known.or(manifest.map(|manifest| &manifest.names)));
        let listed: Vec<_> = all.iter().collect();
        let Usable { positions, mut warnings, .. } = usable(directory, &listed, manifest)?;
        let journals: Vec<_> = positions.iter().map(|&position| listed[position]).collect();
        let overview = Overview::of(&journals, Axis::of(&journals), manifest);
        ensure!(
            manifest.is_some()
                || earlier
                    .is_none_or(|earlier| !ranks::are_apart(&earlier.profile.run, &overview.run)),
            "the journals in {} are of another run than its merged profile. Move them to a \
             directory of their own.",
            directory.path().display()
        );

        let mut names = Names::default();
        let paths: Vec<_> = journals.iter().map(|&journal| (journal, &journal.nodes[..])).collect();
        let earlier_images = earlier.map_or(&[][..], |earlier| &earlier.images);
        let search =
            Search { directory, settings: &settings, earlier: earlier_images, is_final: true };
        names.add(&paths, &search, progress);

        start_stage(progress, "joining call trees", 2 * journals.len());
        let grid = JobGrid::of(&journals, overview.axis, &overview.run);
        let (mut builder, mut gauges) = (CodeBuilder::default(), Vec::new());
        builder.tables.sources.maps.clone_from(&settings.source_maps);
        let earlier_code = earlier.map(|own| &own.profile.code);
        builder.tables.sources.keep_from(earlier_code.map_or(&[], |code| &code.files));
        let assignments = journals.iter().zip(&positions).map(|(journal, &file)| {
            let mut ids = JournalIds::default();
            builder.add(&names, journal, &mut ids);
            ids.last_frames = Vec::new();
            gauges.extend(overview.gauges_of(journal, &ids));
            progress.inc(1);
            let (host, thinning) = (overview.host_of(journal), grid.thinning(&journal.host));
            Assignment { file: file as u32, host, thinning, ids }
        });
        let assignments: Vec<_> = assignments.collect();
        let CodeBuilder { tables, tree, markers, measurements, .. } = builder;
        let prefixes = earlier_code.map(|code| code.prefixes.clone()).unwrap_or_default();
        let mut code = Code { prefixes, ..Code::default() };
        tables.update(&mut code);
        let (source_readers, source_warning) = tables.sources.attach(&mut code.files);
        tables.attach_listings(&mut code, &names, earlier_code.map(|code| &code.machine));
        PrefixSearch::default().update(&mut code, &overview.hosts);

        let (counters, lacks) = counts::counters_of(&journals);
        let planted = directory.planted_journals();
        warnings.extend(overview.warnings.iter().cloned());
        warnings.extend(ranks::nothing_measured(&journals, manifest));
        warnings.extend(incomplete_journals(directory, &listed, &journals, &overview));
        warnings.extend(planted.iter().map(|name| {
            format!("{name} was put here by another user, and is left out. To count it, make a copy of the directory.")
        }));
        warnings.extend(lacks);
        warnings
            .extend(manifest.iter().flat_map(|own| &own.end).flat_map(|end| end.warnings.clone()));
        warnings.extend(journals.iter().flat_map(|journal| &journal.warnings).cloned());
        warnings.extend(names.problems());
        warnings.extend(overview.numbering.missed_spawn(&code));

        // What is taken from the earlier merge is as private as that was.
        let readers = names.images.values().map(|image| image.readers).chain([source_readers]);
        let mut warnings = warnings::pool(&warnings, warnings::subjects(&listed).chain(planted));
        warnings.extend(source_warning);
        let profile = Profile {
            run: overview.run,
            hosts: overview.hosts,
            measurements: measurements.into_values(),
            gauges,
            grid: grid.grid,
            readers: Readers::of_all(readers.chain(earlier.map(|earlier| earlier.profile.readers))),
            warnings,
            ..Profile::default()
        };
        let file = |Journal { name, file, .. }: &Journal| {
            (JournalFile { name: name.clone(), bytes: file.bytes }, file.written)
        };
        let merged = Merged {
            journals: all.iter().map(file).collect(),
            settings,
            profile,
            images: names.images.into_values().map(|image| image.named).collect(),
            thread_count: 0,
        };
        let plan = Plan { counters, numbering: overview.numbering, markers };
        let work = pair_up(all, assignments);
        Ok(Self { plan, code, tree, work, merged })
    }

    /// The result does not depend on who made which part.
    pub fn finish(self, mut parts: Vec<Part>) -> Merged {
        let Self { plan, code, mut tree, mut merged, .. } = self;
        parts.sort_by_key(|part| part.file);
        add_grafts(&mut tree, parts.iter_mut().collect());
        let mut threads = Vec::with_capacity(parts.iter().map(|part| part.threads.len()).sum());
        threads.extend(parts.into_iter().flat_map(|part| part.threads));
        threads.sort_by_cached_key(|thread| thread.rank);
        number_threads(&mut threads);
        let nodes = tree.into_values();
        roles::mark(&mut threads, &code, &nodes);

        merged.thread_count = threads.len() as u32;
        let profile = &mut merged.profile;
        profile.pooled = pooled(&threads);
        (profile.code, profile.nodes) = (code, nodes);
        (profile.counters, profile.threads) = (plan.counters, threads);
        merged
    }
}

/// A finished merge refuses a directory that has no usable journal, or one of another run.
fn usable(
    directory: &Directory,
    journals: &[&Journal],
    manifest: Option<&Manifest>,
) -> anyhow::Result<Usable> {
    let (usable, shown) =
        (Usable::among(journals, manifest).without_copies(journals), directory.path().display());
    if let Some(name) = usable.foreign.first() {
        bail!("{name} in {shown} belongs to another run. Move it to a directory of its own.");
    }
    ensure!(
        !usable.positions.is_empty() || manifest.is_some() && usable.warnings.is_empty(),
        "no journal in {shown} has an intact chunk, so there is nothing to read. Record again."
    );
    Ok(usable)
}

/// Warns of the `used` journals that stop early, and of the `listed` ones that could never be written.
fn incomplete_journals(
    directory: &Directory,
    listed: &[&Journal],
    used: &[&Journal],
    overview: &Overview,
) -> Vec<String> {
    let failure = |journal: &Journal| Log::journal_failure(&directory.path().join(&journal.name));
    let mut warnings =
        ranks::open_journals(used, &overview.axis, overview.run.started_unix_nanos, failure);
    warnings.extend(listed.iter().filter(|journal| !journal.has_batches).filter_map(|journal| {
        let cause = failure(journal)?;
        Some(format!("{} has no samples: it could not be written ({cause})", journal.name))
    }));
    warnings
}

/// Gives each assignment its journal, without the call paths, which are in the job's tree by now.
fn pair_up(mut all: Vec<Journal>, assignments: Vec<Assignment>) -> Vec<(Journal, Assignment)> {
    let work = assignments.into_iter().map(|assignment| {
        let journal = std::mem::take(&mut all[assignment.file as usize]);
        (Journal { nodes: Vec::new(), ..journal }, assignment)
    });
    work.collect()
}

/// Nothing if there are few threads, or if their sum would overflow.
fn pooled(threads: &[Thread]) -> Vec<Thread> {
    let nanos = threads.iter().try_fold(0u64, |sum, thread| {
        sum.checked_add(thread.costs.total())?.checked_add(thread.waits.total())
    });
    match threads.len() >= WORTH_POOLING && nanos.is_some() {
        true => pool_many(threads).into(),
        false => Vec::new(),
    }
}
