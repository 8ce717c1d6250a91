//! Merging a directory and storing the result: at the end of a run, or by `merge`.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::arguments::MergeArguments;
use super::{console, read};
use crate::analysis::{Order, Selected, Selection, Shape, calls};
use crate::merge;
use crate::model::Profile;
use crate::store::{Directory, Merged, NameSettings, write_atomically};
use crate::view::{self, Format, Sink};

fn merge_afresh(directory: &Directory) -> anyhow::Result<Merged> {
    console::merging(None, |progress| {
        merge::merge(directory, &NameSettings::default(), None, progress)
    })
}

pub fn summarise_run(directory: &Directory, notices: &[String], quiet: bool) -> anyhow::Result<()> {
    let mut merged = merge_afresh(directory)
        .inspect_err(|_| notices.iter().for_each(|n| console::complain(n)))?;
    // On a full disk they did not reach the manifest.
    let unrecorded: Vec<_> =
        notices.iter().filter(|n| !merged.profile.warnings.contains(n)).cloned().collect();
    merged.profile.warnings.extend(unrecorded);
    let stored = merged.replace(directory);
    conclude(directory, &merged.profile, stored, quiet)
}

/// Without a front end, whoever first finds every rank ended stores the profile and summarises.
pub fn summarise_if_last(directory: &Directory, quiet: bool) -> anyhow::Result<()> {
    if !directory.journals_are_closed() {
        return Ok(());
    }
    let merged = merge_afresh(directory)?;
    if merged.profile.run.absent_ranks > 0 {
        return Ok(());
    }
    match merged.create(directory) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            // Where the job's size is unknown, a host can finish before another has started.
            let stored = Merged::read(directory)?.and_then(Result::ok);
            if stored.is_some_and(|stored| stored.journals == merged.journals) {
                return Ok(());
            }
            conclude(directory, &merged.profile, merged.replace(directory), quiet)
        }
        stored => conclude(directory, &merged.profile, stored, quiet),
    }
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
        let mut sink = Sink {
            out: &mut text,
            format: Format::Table,
            screen: console::screen_of(io::stderr()),
        };
        read::write_summary(&mut sink, &selected, drawn.as_ref().ok().and_then(Option::as_deref))?;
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
    write_atomically(&directory.flame_graph(), svg.as_bytes())?;
    Ok(Some(directory.flame_graph()))
}

fn whole_stacks(profile: &Profile) -> u64 {
    profile.threads.iter().map(|thread| thread.stacks.samples() - thread.stacks.broken).sum()
}

pub fn merge(arguments: MergeArguments) -> anyhow::Result<()> {
    let directory = read::directory(arguments.profile.as_deref())?;
    let (journals, shown) = (directory.journals()?, directory.path().display());
    ensure!(
        !journals.is_empty(),
        "{shown} has no journals to merge. Copy them there, or read its merged profile as it is."
    );
    let earlier = Merged::read(&directory)?.and_then(Result::ok);
    let known_before = earlier.as_ref().map_or(0, |earlier| whole_stacks(&earlier.profile));
    let settings = arguments.names.into();
    let merged = console::merging(arguments.jobs, |progress| {
        merge::merge(&directory, &settings, earlier, progress)
    })?;
    let unwritable = || format!("cannot write in {shown}. Copy it to a place of your own");
    if whole_stacks(&merged.profile) < known_before {
        let kept = directory.set_merged_aside().with_context(unwritable)?;
        let kept = kept.display();
        console::complain(&format!(
            "the journals now hold less than the last merge did, which is kept as {kept}"
        ));
    }
    merged.replace(&directory).with_context(unwritable)?;
    conclude(&directory, &merged.profile, Ok(()), false)
}
