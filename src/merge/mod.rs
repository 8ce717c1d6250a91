//! From the journals of all hosts to one profile with names.

mod accounting;
mod clocks;
mod code;
mod counts;
mod draft;
mod live;
mod machine;
mod naming;
mod openmp;
mod origin;
mod plan;
mod ranks;
mod roles;
mod shared;
mod sources;
mod threads;
mod timeline;
mod totals;
mod warnings;

use anyhow::Context;
use draft::Draft;
use indicatif::ProgressBar;
pub use live::{Follower, has_ended};
use rayon::prelude::*;
pub use shared::{Crew, help, lead};

use crate::model::{Host, Profile, SourceFile};
use crate::store::{Directory, HostRecord, Journal, JournalFile, Merged, NameSettings};

/// A journal with at least one intact chunk.
struct HostJournal {
    host: HostRecord,
    journal: Journal,
}

/// The profile in `directory`, merged in memory if no merged file is up to date.
pub fn load(directory: &Directory, progress: &ProgressBar) -> anyhow::Result<Profile> {
    let mut profile = stored_or_merged(directory, progress)?;
    // What is made from it can go to any folder.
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
    let files = list(directory)?;
    let read = read_journals(directory, &files, progress)?;
    let mut draft = Draft::new(directory, (&files, read), settings, earlier, progress)?;
    let parts = draft.plan.parts(std::mem::take(&mut draft.work), || progress.inc(1));
    Ok(draft.finish(parts, earlier_files(earlier)))
}

fn earlier_files(earlier: Option<&Merged>) -> &[SourceFile] {
    earlier.map_or(&[], |earlier| &earlier.profile.code.files)
}

fn list(directory: &Directory) -> anyhow::Result<Vec<JournalFile>> {
    directory.journals().with_context(|| format!("cannot list {}", directory.path().display()))
}

fn read_journals(
    directory: &Directory,
    files: &[JournalFile],
    progress: &ProgressBar,
) -> anyhow::Result<Vec<Journal>> {
    stage(progress, "reading journals", files.len());
    let read = files.par_iter().map(|file| Journal::read(&directory.path().join(&file.name)));
    read.inspect(|_| progress.inc(1)).collect()
}

/// What a warning can be about: the images that the `journals` have, and the journals' own `names`.
fn subjects<'a>(
    journals: &'a [HostJournal],
    names: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = String> {
    let images = journals.iter().flat_map(|host| host.journal.images.values());
    images.map(|image| image.path().display().to_string()).chain(names.cloned())
}

/// The collector counts the periods in a gap, in which the CPU may also have been idle. Where
/// the ranks' CPU time is known, no more can be lost than that has room for.
fn lost_samples(HostJournal { host, journal }: &HostJournal) -> u64 {
    let mut usages = journal.ranks.iter().map(|rank| rank.outcome?.cpu);
    let waited_for = usages.try_fold(0u64, |sum, usage| {
        usage.map(|(user, system)| sum.saturating_add(user).saturating_add(system))
    });
    let Some(waited_for) = waited_for else { return host.lost_samples };
    let followed =
        journal.threads.values().fold(0u64, |sum, own| sum.saturating_add(own.cpu_nanos));
    let unsampled = waited_for.max(followed).saturating_sub(journal.sampled.total());
    let period = 1_000_000_000 / u64::from(host.frequency.max(1));
    host.lost_samples.min(unsampled.div_ceil(period.max(1)))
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
            lost_samples: own.iter().map(|own| lost_samples(own)).sum(),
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
