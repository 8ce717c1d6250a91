//! Merging a directory and storing the result: at the end of a run, or by `merge`.

use std::io::{self, ErrorKind};
use std::mem::take;
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::arguments::MergeArguments;
use super::top::LastFrame;
use super::{console, read};
use crate::analysis::{Order, Selected, Selection, Shape, calls};
use crate::launch::Identity;
use crate::merge::{self, MergeGroup};
use crate::model::{Profile, Run, Thread};
use crate::store::{Directory, Merged, NameSettings, RunEnd, write_atomically};
use crate::view::{self, Format, Output};

/// A summary of more ticks than this, on all threads together, would wait for its findings.
const QUICK_INSTANTS: usize = 1 << 21;

fn with_findings(mut merged: Merged) -> Merged {
    let profile = &mut merged.profile;
    if profile.threads.len() * profile.grid.ticks as usize > QUICK_INSTANTS {
        profile.findings = Selection::default()
            .apply(profile)
            .ok()
            .map(|selected| view::summary_findings(&selected));
    }
    merged
}

pub fn summarise_run(
    directory: &Directory,
    end: &RunEnd,
    quiet: bool,
    last_frame: Option<&LastFrame>,
) -> anyhow::Result<()> {
    let notices = &end.warnings;
    let merged = console::merging(None, |progress| {
        let mut merged =
            with_findings(merge::merge(directory, &NameSettings::default(), None, progress)?);
        // On a full disk, these may not have reached the manifest.
        (merged.profile.run.exit, merged.profile.run.wall_nanos) = (end.exit, end.wall_nanos);
        let unrecorded: Vec<_> =
            notices.iter().filter(|n| !merged.profile.warnings.contains(n)).cloned().collect();
        merged.profile.warnings.extend(unrecorded);
        Ok((merged.replace(directory), merged.profile))
    });
    let (stored, profile) =
        merged.inspect_err(|_| notices.iter().for_each(|n| console::complain(n)))?;
    // A closed pipe must not cost the flame graph and the summary.
    _ = last_frame.map(|frame| frame.print(&profile, directory));
    conclude(directory, &profile, stored, quiet)
}

/// Without a front end, whoever first finds every rank ended stores the profile and summarises.
pub fn summarise_if_last(directory: &Directory, quiet: bool) -> anyhow::Result<()> {
    if !directory.journals_are_closed() {
        return Ok(());
    }
    let merged = console::merging(None, |progress| {
        let merged = merge::merge(directory, &NameSettings::default(), None, progress)?;
        if merged.profile.run.absent_ranks > 0 {
            return Ok(None);
        }
        let merged = with_findings(merged);
        let stored = match merged.create(directory) {
            // Where the job's size is unknown, a host can finish before another has started.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                let is_same = Merged::read_head(directory)
                    .is_some_and(|stored| stored.journals == merged.journals);
                (!is_same).then(|| merged.replace(directory))
            }
            stored => Some(stored),
        };
        Ok(stored.map(|stored| (stored, merged.profile)))
    })?;
    merged.map_or(Ok(()), |(stored, profile)| conclude(directory, &profile, stored, quiet))
}

/// The summary comes from memory, so it appears even if the disk is full.
fn conclude(
    directory: &Directory,
    profile: &Profile,
    stored: io::Result<()>,
    quiet: bool,
) -> anyhow::Result<()> {
    let selected = Selection::default().apply(profile)?;
    let drawn = store_flame_graph(directory, &selected);
    if !quiet {
        let mut text = b"\n".to_vec();
        let mut output = Output {
            out: &mut text,
            format: Format::Table,
            screen: console::screen_of(io::stderr()),
        };
        read::write_summary(
            &mut output,
            &selected,
            drawn.as_ref().ok().and_then(Option::as_deref),
        )?;
        console::say(&String::from_utf8_lossy(&text));
    }
    stored.map_err(Into::into).and(drawn).map(drop).with_context(|| {
        let directory = directory.quoted();
        format!("cannot store the merged profile; `hpcrun-rs merge {directory}` tries again")
    })
}

fn store_flame_graph(
    directory: &Directory,
    selected: &Selected,
) -> anyhow::Result<Option<PathBuf>> {
    if selected.threads.iter().all(|thread| thread.stacks.samples() == 0) {
        return Ok(None);
    }
    let branches = calls(selected, Shape::default(), Order::Name);
    let Some(svg) = view::flame_graph(selected, &branches, false)? else { return Ok(None) };
    write_atomically(&directory.flame_graph(), svg.as_bytes(), selected.profile.readers)?;
    Ok(Some(directory.flame_graph()))
}

/// Orders merges by how much they hold. Whole stacks count most, but the end of a journal can have no
/// stack, and still hold the exact totals and how the ranks ended.
fn completeness(threads: &[Thread], run: &Run) -> (u64, bool, bool) {
    let whole = threads.iter().map(|thread| thread.stacks.samples() - thread.stacks.broken);
    (whole.sum(), run.finished, !run.is_damaged)
}

/// The ranks of this merge. `None` unless a launcher has started it on several.
fn group() -> Option<MergeGroup> {
    let Identity { key, world_size, job, .. } = Identity::of_this_process(None)?;
    let group = MergeGroup {
        job: job.unwrap_or_default(),
        rank: key.rank.0,
        size: world_size.unwrap_or(1),
    };
    (group.rank > 0 || group.size > 1).then_some(group)
}

pub fn merge(arguments: MergeArguments) -> anyhow::Result<()> {
    let directory = read::directory(arguments.profile.as_deref(), &arguments.place)?;
    let (journals, shown) = (directory.journals()?, directory.path().display());
    ensure!(
        !journals.is_empty(),
        "{shown} has no journals to merge. Copy them there, or read its merged profile as it is."
    );
    let (settings, jobs) = (arguments.names.into(), arguments.jobs);
    let profile = match group() {
        Some(group) if group.rank > 0 => {
            let helped = console::pool_of(jobs.unwrap_or(0).into())?
                .install(|| merge::help(&directory, &group, &settings));
            return helped.with_context(|| format!(
                "cannot merge {shown} without rank 0. Merge one directory on all ranks, or run the merge outside the launcher"
            ));
        }
        Some(group) => {
            group.gather(&directory, || merge_again(&directory, &settings, Some(&group), jobs))?
        }
        None => {
            directory.clear_exchanges();
            merge_again(&directory, &settings, None, jobs)?
        }
    };
    conclude(&directory, &profile, Ok(()), false)
}

fn merge_again(
    directory: &Directory,
    settings: &NameSettings,
    group: Option<&MergeGroup>,
    jobs: Option<u16>,
) -> anyhow::Result<Profile> {
    let shown = directory.path().display();
    console::merging(jobs, |progress| {
        let mut earlier = Merged::read(directory)?.and_then(Result::ok);
        let known_before = earlier
            .as_mut()
            .map(|earlier| completeness(&take(&mut earlier.profile.threads), &earlier.profile.run));
        let led =
            group.map(|group| merge::lead(directory, group, settings, earlier.as_ref(), progress));
        let merged = match led {
            Some(Ok(merged)) => merged,
            failed => {
                failed
                    .and_then(Result::err)
                    .inspect(|error| console::complain(&format!("rank 0 merges alone: {error:#}")));
                merge::merge(directory, settings, earlier.as_ref(), progress)?
            }
        };
        let (merged, unwritable) = (with_findings(merged), || {
            format!("cannot write in {shown}. Copy it to a place of your own")
        });
        if Some(completeness(&merged.profile.threads, &merged.profile.run)) < known_before {
            let kept = directory.set_merged_aside().with_context(unwritable)?;
            let kept = kept.display();
            console::complain(&format!(
                "the journals now hold less than the last merge did, which is kept as {kept}"
            ));
        }
        merged.replace(directory).with_context(unwritable)?;
        Ok(merged.profile)
    })
}
