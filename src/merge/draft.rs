//! The steps of a merge that need the whole job: those before its parts, and those after.

use std::collections::BTreeSet;
use std::mem::take;

use anyhow::{bail, ensure};
use indicatif::ProgressBar;
use rustc_hash::FxHashMap;

use super::code::{CodeBuilder, JournalPaths};
use super::plan::{Assignment, Part, Plan, pooled};
use super::sources::Build;
use super::{
    HostJournal, clocks, counts, hosts_of, naming, ranks, roles, sources, stage, subjects,
    timeline, warnings,
};
use crate::model::{Code, Host, HostId, Id, Profile, Readers, Run, SourceFile};
use crate::store::{
    Directory, Journal, JournalFile, Log, Manifest, Merged, NameSettings, NamedImage,
};

pub struct Draft {
    pub plan: Plan,
    pub work: Vec<(HostJournal, Assignment)>,
    files: Vec<(JournalFile, u64)>,
    settings: NameSettings,
    run: Run,
    hosts: Vec<Host>,
    images: Vec<NamedImage>,
    builds: Vec<Build>,
    readers: Readers,
    warnings: Vec<String>,
}

impl Draft {
    /// `read` has the journal of each of the `files`, or its outline. Names that can no longer be
    /// found are taken from the `earlier` merge.
    pub fn new(
        directory: &Directory,
        (files, read): (&[JournalFile], Vec<Journal>),
        more_settings: &NameSettings,
        earlier: Option<&Merged>,
        progress: &ProgressBar,
    ) -> anyhow::Result<Self> {
        let manifest = Manifest::read(directory)?;
        let known = earlier.map(|earlier| &earlier.settings);
        let settings =
            more_settings.over(known.or(manifest.as_ref().map(|manifest| &manifest.names)));
        let as_read = |(file, journal): (&JournalFile, &Journal)| {
            (JournalFile { name: file.name.clone(), bytes: journal.bytes }, journal.written)
        };
        let (files, mut warnings): (Vec<_>, _) =
            (files.iter().zip(&read).map(as_read).collect(), Vec::new());
        let (positions, mut journals) =
            usable(directory, &files, read, manifest.as_ref(), &mut warnings)?;

        let earlier_images = earlier.map_or(&[][..], |earlier| &earlier.images);
        let names = naming::name_all(directory, &journals, &settings, earlier_images, progress);
        let axis = clocks::Axis::of(&journals);
        let numbering = ranks::Numbering::of(&journals, &axis);
        let run = numbering.describe_run(&journals, &axis, manifest.as_ref(), &mut warnings);
        warnings.extend(ranks::nothing_measured(&journals, manifest.as_ref()));
        if let Some(earlier) = earlier.filter(|_| manifest.is_none()) {
            ensure!(
                !ranks::are_apart(&earlier.profile.run, &run),
                "the journals in {} are of another run than its merged profile. Move them to a \
                 directory of their own.",
                directory.path().display()
            );
        }
        let failure = |index: usize| {
            Log::journal_failure(&directory.path().join(&files[positions[index]].0.name))
        };
        warnings.extend(ranks::open_journals(&journals, (&axis, run.started_unix_nanos), failure));
        let used: BTreeSet<_> = positions.iter().collect();
        let empty = (0..files.len()).filter(|file| !used.contains(file));
        warnings.extend(empty.filter_map(|file| {
            let name = &files[file].0.name;
            let cause = Log::journal_failure(&directory.path().join(name))?;
            Some(format!("{name} has no samples: it could not be written ({cause})"))
        }));
        let planted = directory.planted_journals();
        warnings.extend(planted.iter().map(|name| {
            format!("{name} was put here by another user, and is left out. To count it, make a copy of the directory.")
        }));
        let (hosts, (counters, lacks)) =
            (hosts_of(&journals, &axis), counts::counters_of(&journals));
        warnings.extend(lacks);

        stage(progress, "joining call trees", 2 * journals.len());
        let mut builder = CodeBuilder::new(&settings.source_maps);
        let markers = builder.markers();
        let assignments =
            journals.iter_mut().zip(positions).map(|(HostJournal { host, journal }, file)| {
                let (mut paths, nodes) = (JournalPaths::default(), take(&mut journal.nodes));
                builder.add_paths(&mut &names[..], journal, &nodes, &mut paths);
                progress.inc(1);
                let host =
                    HostId::from_index(hosts.partition_point(|known| known.name < host.name));
                Assignment { file, host, paths: paths.places(0).collect() }
            });
        let assignments: Vec<_> = assignments.collect();
        let mut code = Code::default();
        builder.update(&mut code);
        builder.attach_listings(
            &mut code,
            &names,
            earlier.map(|earlier| &earlier.profile.code.machine),
        );

        warnings.extend(manifest.into_iter().flat_map(|m| m.end).flat_map(|end| end.warnings));
        warnings.extend(journals.iter().flat_map(|host| &host.journal.warnings).cloned());
        warnings.extend(names.iter().filter_map(|image| image.problem.clone()));
        warnings.extend(numbering.missed_spawn(&code));
        let names_of_files = files.iter().map(|file| &file.0.name).chain(&planted);
        let warnings = warnings::pool(&warnings, subjects(&journals, names_of_files));
        // What is taken from the earlier merge is as private as that was.
        let readers = names.iter().map(|image| image.readers);
        let readers =
            Readers::of_all(readers.chain(earlier.map(|earlier| earlier.profile.readers)));
        let (thinning, CodeBuilder { tree, builds, .. }) =
            (timeline::Thinning::of(&journals, axis, &run), builder);
        Ok(Self {
            plan: Plan { counters, numbering, thinning, code, tree, markers },
            work: journals.into_iter().zip(assignments).collect(),
            images: names.into_iter().map(|image| image.named).collect(),
            files,
            settings,
            run,
            hosts,
            builds,
            readers,
            warnings,
        })
    }

    /// Sources that can no longer be found are taken from the `earlier` ones.
    pub fn finish(mut self, parts: Vec<Part>, earlier: &[SourceFile]) -> Merged {
        let mut threads = self.plan.join(parts);
        let Plan { counters, thinning, mut code, tree, .. } = self.plan;
        let nodes = tree.into_values();
        roles::mark(&mut threads, &code, &nodes);
        let (readers, warning) = sources::attach(&mut code.files, &self.builds, earlier);
        self.warnings.extend(warning);
        let profile = Profile {
            run: self.run,
            hosts: self.hosts,
            counters,
            grid: thinning.grid,
            pooled: pooled(&threads),
            threads,
            code,
            nodes,
            readers: self.readers.and(readers),
            warnings: self.warnings,
            ..Profile::default()
        };
        Merged { journals: self.files, settings: self.settings, profile, images: self.images }
    }
}

/// The journals that have an intact chunk and are no copy, with their positions among the `files`.
fn usable(
    directory: &Directory,
    files: &[(JournalFile, u64)],
    read: Vec<Journal>,
    manifest: Option<&Manifest>,
    warnings: &mut Vec<String>,
) -> anyhow::Result<(Vec<usize>, Vec<HostJournal>)> {
    let (shown, mut places) = (directory.path().display(), FxHashMap::default());
    let (mut journals, mut run) =
        (Vec::<(usize, HostJournal)>::new(), manifest.map(|manifest| manifest.run.clone()));
    let damaged = files.iter().zip(&read).filter(|(_, journal)| journal.damaged_bytes > 0);
    let bytes = damaged.clone().fold(0u64, |sum, (_, own)| sum.saturating_add(own.damaged_bytes));
    let names: BTreeSet<_> = damaged.map(|(file, _)| file.0.name.as_str()).collect();
    if !names.is_empty() {
        let (verb, names) = (if names.len() == 1 { "is" } else { "are" }, ranks::some_of(names));
        warnings.push(format!("{names} {verb} cut or damaged: {bytes} bytes are unreadable, and their samples are lost"));
    }
    for (position, mut journal) in read.into_iter().enumerate() {
        let name = &files[position].0.name;
        let Some(host) = journal.host.take() else { continue };
        if *run.get_or_insert_with(|| host.run.clone()) != host.run {
            bail!("{name} in {shown} belongs to another run. Move it to a directory of its own.");
        }
        // Journals that are gathered by hand can be there twice, and from different moments.
        let first =
            journal.ranks.first().map(|rank| (host.name.clone(), rank.key.clone(), rank.started));
        let own = (position, HostJournal { host, journal });
        match first
            .map(|first| *places.entry(first).or_insert(journals.len()))
            .and_then(|place| journals.get_mut(place))
        {
            None => journals.push(own),
            Some(twin) => {
                warnings.push(format!(
                    "{name} is a copy of another journal, and only the longer counts"
                ));
                if own.1.journal.written > twin.1.journal.written {
                    *twin = own;
                }
            }
        }
    }
    if journals.is_empty() && (manifest.is_none() || !warnings.is_empty()) {
        bail!(
            "no journal in {shown} has an intact chunk, so there is nothing to read. Record again."
        );
    }
    Ok(journals.into_iter().unzip())
}
