//! `list` and `tag`.

use std::path::Path;

use anyhow::{Context, ensure};

use super::arguments::{ListArguments, TagArguments};
use super::compare::name_of;
use super::{console, read};
use crate::analysis::{NamedRun, Selection};
use crate::model::{Notes, inert};
use crate::store::{Directory, Manifest};
use crate::view::{self, ListedRun};

/// Says which profiles a command has made.
pub fn list_launches(directories: &[Directory]) -> anyhow::Result<()> {
    let mut text = format!("\nThe command has made {} profiles:\n", directories.len());
    for directory in directories {
        let facts = read::load(directory)
            .map_or_else(|error| format!("{error:#}"), |profile| view::run_in_brief(&profile.run));
        text += &format!("  {}  {}\n", directory.quoted(), inert(&facts));
    }
    console::say(&format!(
        "{text}Read one with `hpcrun-rs summary DIR`, or compare two with `hpcrun-rs diff`.\n"
    ));
    Ok(())
}

pub fn list(
    ListArguments { mut folders, place, tag, long, format }: ListArguments,
) -> anyhow::Result<()> {
    if folders.is_empty() {
        let searched = place
            .searched()
            .into_iter()
            .map(|own| if own == Path::new("") { ".".into() } else { own });
        folders = searched
            .enumerate()
            .filter(|(at, own)| *at == 0 || own.exists())
            .map(|own| own.1)
            .collect();
    }
    let (mut runs, mut entries, mut damaged) = (Vec::new(), Vec::new(), Vec::new());
    for folder in &folders {
        match read::runs_in(folder) {
            Ok(found) => runs.extend(found),
            Err(error) if folders.len() > 1 => {
                damaged.push((name_of(folder), format!("{error:#}")))
            }
            Err(error) => return Err(error),
        }
    }
    let is_wanted = |notes: &Notes| {
        tag.iter().flatten().all(|(key, wanted)| {
            notes.tags.get(key).is_some_and(|own| {
                wanted.as_ref().is_none_or(|wanted| own.to_lowercase() == wanted.to_lowercase())
            })
        })
    };
    for directory in &runs {
        let name = name_of(directory.path());
        let entry =
            directory.edited_notes().and_then(|_| read::load(directory)).and_then(|profile| {
                let run = NamedRun {
                    name: name.clone(),
                    selected: Selection::default().apply(&profile)?,
                };
                Ok(is_wanted(&profile.run.notes).then(|| ListedRun::of(&run)))
            });
        match entry {
            Ok(entry) => entries.extend(entry),
            Err(error) => damaged.push((name, format!("{error:#}"))),
        }
    }
    entries.sort_by_key(|entry| entry.started);
    read::to_stdout(format, |output| view::list(output, &entries, &damaged, long))?;
    damaged
        .iter()
        .for_each(|(name, error)| console::complain(&format!("{name} is left out: {error}")));
    if runs.is_empty() {
        console::complain(
            "there is no profile there. Name the folder that holds the runs' output directories.",
        );
    } else if entries.is_empty() && damaged.len() < runs.len() {
        console::complain("no run has those tags. `hpcrun-rs list` shows the tags of each.");
    }
    Ok(())
}

pub fn tag(TagArguments { profile, tags, remove, comment }: TagArguments) -> anyhow::Result<()> {
    let directory = Directory::open(&profile)?;
    let before = match (directory.edited_notes()?, Manifest::read(&directory).ok().flatten()) {
        (Some(edited), _) => edited,
        (None, Some(manifest)) => manifest.notes,
        (None, None) => read::load(&directory)?.run.notes,
    };
    let mut notes = before.clone();
    for key in &remove {
        ensure!(
            before.tags.contains_key(key),
            "there is no tag `{key}` to remove. `hpcrun-rs tag {}` shows them.",
            directory.quoted()
        );
        notes.tags.remove(key);
    }
    notes.tags.extend(tags.into_iter().flatten());
    notes.comment = comment.or(notes.comment).filter(|comment| !comment.is_empty());
    if notes != before {
        directory.replace_notes(&notes).with_context(|| {
            format!("cannot write in {}. Copy it to a place of your own", profile.display())
        })?;
    }
    let tags = notes.tags.iter().map(|(key, value)| format!("{key}={value}"));
    let mut lines = tags.chain(notes.comment.iter().map(|comment| format!("# {comment}")));
    read::to_stdout(view::Format::Table, |output| {
        lines.try_for_each(|line| writeln!(output.out, "{}", inert(&line)))
    })
}
