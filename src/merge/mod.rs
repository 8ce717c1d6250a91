//! From the journals of all hosts to one profile with names.

mod accounting;
mod clocks;
mod code;
mod counts;
mod live;
mod machine;
mod naming;
mod openmp;
mod origin;
mod ranks;
mod roles;
mod sources;
mod threads;
mod timeline;
mod totals;

use anyhow::{Context, bail};
use code::CodeBuilder;
use indicatif::ProgressBar;
pub use live::{Follower, has_ended};
use rayon::prelude::*;

use crate::model::{Code, Host, Profile};
use crate::store::{Directory, HostRecord, Journal, JournalFile, Manifest, Merged, NameSettings};

/// A journal with at least one intact chunk.
struct HostJournal {
    host: HostRecord,
    journal: Journal,
}

/// The profile in `directory`, merged in memory if no merged file is up to date.
pub fn load(directory: &Directory, progress: &ProgressBar) -> anyhow::Result<Profile> {
    let mut profile = stored_or_merged(directory, progress)?;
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
    if let Some(name) = shrunk_journal(&stored, &journals).filter(|_| !journals.is_empty()) {
        let warning =
            format!("{name} is gone, cut or damaged since the merge, whose result this is");
        stored.profile.warnings.push(warning);
    } else if !journals.is_empty() && journals != stored.journals {
        return Ok(merge(directory, &NameSettings::default(), Some(stored), progress)?.profile);
    }
    Ok(stored.profile)
}

/// A journal that now holds less than went into `merged`.
fn shrunk_journal(merged: &Merged, journals: &[JournalFile]) -> Option<String> {
    let is_whole = |then: &&JournalFile| {
        let now = journals.binary_search_by(|now| now.name.cmp(&then.name));
        now.is_ok_and(|index| journals[index].bytes >= then.bytes)
    };
    merged.journals.iter().find(|then| !is_whole(then)).map(|journal| journal.name.clone())
}

/// Names and sources that can no longer be found are taken from the `earlier` merge.
pub fn merge(
    directory: &Directory,
    more_settings: &NameSettings,
    earlier: Option<Merged>,
    progress: &ProgressBar,
) -> anyhow::Result<Merged> {
    let manifest = Manifest::read(directory)?;
    let known = earlier.as_ref().map(|earlier| &earlier.settings);
    let settings = more_settings.over(known.or(manifest.as_ref().map(|manifest| &manifest.names)));
    let mut warnings = Vec::new();
    let (files, journals) = read_journals(directory, manifest.as_ref(), progress, &mut warnings)?;
    let (earlier_images, earlier_code) =
        earlier.map(|earlier| (earlier.images, earlier.profile.code)).unwrap_or_default();

    let names = naming::name_all(directory, &journals, &settings, earlier_images, progress);
    let axis = clocks::Axis::of(&journals);
    let numbering = ranks::Numbering::of(&journals, &axis);
    let run = numbering.describe_run(&journals, &axis, manifest.as_ref(), &mut warnings);
    warnings.extend(ranks::nothing_measured(&journals, manifest.as_ref()));
    warnings.extend(ranks::open_journals(&journals, &axis, run.started_unix_nanos));
    let hosts = hosts_of(&journals, &axis);
    let mut builder = CodeBuilder::new(&settings.source_maps);
    let (counters, lacks) = counts::counters_of(&journals);
    warnings.extend(lacks);
    let thinning = timeline::Thinning::of(&journals, &axis, &run);
    let job = threads::Job {
        hosts: &hosts,
        counters: &counters,
        numbering: &numbering,
        thinning: &thinning,
    };
    let mut threads = threads::combine(&journals, job, &names, &mut builder, progress);
    let mut code = Code::default();
    builder.update(&mut code);
    builder.attach_listings(&mut code, &names, earlier_code.machine);
    let CodeBuilder { mut tree, builds, .. } = builder;
    openmp::place_workers(&mut threads, &code, &mut tree);
    let nodes = tree.into_values();
    roles::mark(&mut threads, &code, &nodes);

    warnings.extend(manifest.into_iter().flat_map(|m| m.end).flat_map(|end| end.warnings));
    warnings.extend(journals.iter().flat_map(|host| &host.journal.warnings).cloned());
    warnings.extend(names.iter().filter_map(|image| image.problem.clone()));
    warnings.extend(numbering.missed_spawn(&code));
    warnings.extend(sources::attach(&mut code.files, &builds, earlier_code.files));
    let warnings = without_repeats(warnings);
    let profile = Profile {
        run,
        hosts,
        counters,
        grid: thinning.grid,
        threads,
        code,
        nodes,
        warnings,
        ..Profile::default()
    };
    let images = names.into_iter().map(|image| image.named).collect();
    Ok(Merged { journals: files, settings, profile, images })
}

fn without_repeats(mut warnings: Vec<String>) -> Vec<String> {
    let mut seen = rustc_hash::FxHashSet::default();
    warnings.retain(|warning| seen.insert(warning.clone()));
    warnings
}

fn read_journals(
    directory: &Directory,
    manifest: Option<&Manifest>,
    progress: &ProgressBar,
    warnings: &mut Vec<String>,
) -> anyhow::Result<(Vec<JournalFile>, Vec<HostJournal>)> {
    let shown = directory.path().display();
    let mut files = directory.journals().with_context(|| format!("cannot list {shown}"))?;
    stage(progress, "reading journals", files.len());
    let read = files.par_iter().map(|file| Journal::read(&directory.path().join(&file.name)));
    let read = read.inspect(|_| progress.inc(1)).collect::<anyhow::Result<Vec<_>>>()?;
    let mut places = rustc_hash::FxHashMap::default();
    let (mut journals, mut run) =
        (Vec::<HostJournal>::new(), manifest.map(|manifest| manifest.run.clone()));
    for (file, mut journal) in files.iter_mut().zip(read) {
        let (name, damaged) = (&file.name, journal.damaged_bytes);
        file.bytes = journal.bytes;
        if damaged > 0 {
            warnings.push(format!(
                "{name} is cut or damaged: {damaged} bytes are unreadable, and their samples are lost"
            ));
        }
        let Some(host) = journal.host.take() else { continue };
        if *run.get_or_insert_with(|| host.run.clone()) != host.run {
            bail!("{name} in {shown} belongs to another run. Move it to a directory of its own.");
        }
        // Journals that are gathered by hand can be there twice, and from different moments.
        let first =
            journal.ranks.first().map(|rank| (host.name.clone(), rank.key.clone(), rank.started));
        let own = HostJournal { host, journal };
        match first
            .map(|first| *places.entry(first).or_insert(journals.len()))
            .and_then(|place| journals.get_mut(place))
        {
            None => journals.push(own),
            Some(twin) => {
                warnings.push(format!(
                    "{name} is a copy of another journal, and only the longer counts"
                ));
                if own.journal.bytes > twin.journal.bytes {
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
    Ok((files, journals))
}

/// By name. A host has several journals if several collectors ran on it.
fn hosts_of(journals: &[HostJournal], axis: &clocks::Axis) -> Vec<Host> {
    let mut journals: Vec<_> = journals.iter().collect();
    journals.sort_by_key(|journal| &journal.host.name);
    let hosts = journals.chunk_by(|a, b| a.host.name == b.host.name).map(|own| {
        let sum =
            |field: fn(&HostRecord) -> u64| own.iter().map(|journal| field(&journal.host)).sum();
        let HostJournal { host: first, journal } = own[0];
        Host {
            name: first.name.clone(),
            cores: first.cores,
            has_other_cores: first.has_other_cores,
            cpu: journal.cpu.clone(),
            settings: own.iter().flat_map(|own| own.journal.settings.iter().cloned()).collect(),
            lost_samples: sum(|host| host.lost_samples),
            throttled_samples: sum(|host| host.throttled_samples),
            clock_error_nanos: axis.error(first),
            collector_cpu_nanos: sum(|host| host.collector_cpu_nanos),
            collector_peak_bytes: sum(|host| host.collector_peak_bytes),
        }
    });
    hosts.collect()
}

fn stage(progress: &ProgressBar, name: &'static str, steps: usize) {
    progress.set_message(name);
    progress.set_position(0);
    progress.set_length(steps as u64);
}
