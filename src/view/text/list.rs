//! A folder's runs, and what each was built with and ran on.

use std::collections::BTreeSet;
use std::io;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::scaling::layout;
use crate::analysis::{NamedRun, extent, setup};
use crate::model::{Exit, Notes, Profile, ranges};
use crate::store::shell_words;
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number, Word};
use crate::view::table::{Cell, Table, extend, optional, plain, write_json};
use crate::view::units::seconds;

const NAMED_HOSTS: usize = 8;
const NAMED_BINDINGS: usize = 8;

/// All that is shown of one run, so that its profile need not stay in memory.
pub struct ListedRun {
    pub started: u64,
    name: String,
    command: String,
    ranks: usize,
    workers: usize,
    finished: bool,
    exit: Option<Exit>,
    notes: Notes,
    wall_nanos: u64,
    cpu_nanos: u64,
    /// The JSON form, which is a whole description and no row of the table.
    record: Value,
    details: Vec<(&'static str, String)>,
}

fn date(unix_nanos: u64) -> Timestamp {
    Timestamp::from_second((unix_nanos / 1_000_000_000) as i64).unwrap_or_default()
}

/// The keys that describe the experiment, in `list` and `summary`.
pub fn experiment(profile: &Profile) -> Value {
    let setup = setup(profile);
    let notes = &profile.run.notes;
    let binaries = setup
        .binaries
        .iter()
        .map(|one| json!({"path": one.path, "build_id": one.build_id, "compilers": one.compilers}));
    let binding = setup.binding.iter().map(|(cpus, [ranks, threads])| {
        json!({"cpus": cpus.to_string(), "ranks": ranges(ranks.iter().copied()), "threads": ranges(threads.iter().copied())})
    });
    json!({
        "tags": notes.tags,
        "comment": notes.comment,
        "date": date(profile.run.started_unix_nanos).to_string(),
        "cpu_models": setup.cpus,
        "binaries": binaries.collect::<Vec<_>>(),
        "environment": setup.variables.iter().map(|(&name, values)| (name.into(), json!(values))).collect::<Map<_, _>>(),
        "binding": binding.collect::<Vec<_>>(),
    })
}

fn abridged_list(
    all: impl ExactSizeIterator<Item = String>,
    most: usize,
    separator: &str,
) -> String {
    let more = (all.len() > most).then(|| format!("and {} more", all.len() - most));
    all.take(most).chain(more).collect::<Vec<_>>().join(separator)
}

fn details(profile: &Profile) -> Vec<(&'static str, String)> {
    let setup = setup(profile);
    let variables = setup
        .variables
        .iter()
        .flat_map(|(name, values)| values.iter().map(move |value| format!("{name}={value}")));
    let binding = setup.binding.iter().map(|(cpus, [ranks, threads])| {
        format!(
            "thread {} of rank {} on CPU {cpus}",
            ranges(threads.iter().copied()),
            ranges(ranks.iter().copied())
        )
    });
    let mut details = vec![
        (
            "Hosts",
            abridged_list(profile.hosts.iter().map(|host| host.name.clone()), NAMED_HOSTS, ", "),
        ),
        ("CPU", setup.cpus.iter().copied().collect::<Vec<_>>().join(", ")),
        ("Settings", variables.collect::<Vec<_>>().join(" ")),
        ("Binding", abridged_list(binding, NAMED_BINDINGS, "; ")),
    ];
    for binary in setup.binaries.iter().filter(|binary| binary.is_users) {
        details.push(("Binary", format!("{}, build {}", binary.path, binary.build_id)));
        details.extend(binary.compilers.iter().map(|&compiler| ("Compiler", compiler.into())));
    }
    details
}

impl ListedRun {
    pub fn of(NamedRun { name, selected }: &NamedRun) -> Self {
        let profile = selected.profile;
        let run = &profile.run;
        let (_, workers, _) = extent(selected);
        let mut record = json!({
            "name": name,
            "command": run.command,
            "finished": run.finished,
            "exit_status": run.exit.map(Exit::status),
            "wall_seconds": seconds(run.wall_nanos),
            "cpu_seconds": seconds(selected.total()),
            "ranks": run.ranks.len(),
            "workers": workers,
            "hosts": profile.hosts.iter().map(|host| &host.name).collect::<Vec<_>>(),
        });
        extend(&mut record, experiment(profile));
        Self {
            started: run.started_unix_nanos,
            name: name.clone(),
            command: shell_words(&run.command),
            ranks: run.ranks.len(),
            finished: run.finished,
            exit: run.exit,
            notes: run.notes.clone(),
            wall_nanos: run.wall_nanos,
            workers,
            cpu_nanos: selected.total(),
            record,
            details: details(profile),
        }
    }
}

/// CSV has a column for each tag that any of `entries` has.
fn columns(entries: &[ListedRun]) -> Table<'_, ListedRun> {
    let mut table = Table::<ListedRun>::new();
    table.column("name", Name, "Profile", |entry| plain(&*entry.name));
    table.data("date", |entry| plain(date(entry.started).to_string()));
    table.text(Word, "Date", |entry| {
        plain(date(entry.started).to_zoned(TimeZone::system()).strftime("%F %R").to_string())
    });
    table.data("ranks", |entry| plain(entry.ranks));
    table.data("workers", |entry| plain(entry.workers));
    table.text(Number, "Workers", |entry| plain(layout(entry.ranks, entry.workers)));
    let time = |entry: &ListedRun, nanos| Cell::Seconds { nanos, scale: entry.wall_nanos };
    table.column("wall_seconds", Number, "Elapsed s", move |entry| time(entry, entry.wall_nanos));
    table.column("cpu_seconds", Number, "CPU s", move |entry| time(entry, entry.cpu_nanos));
    table.data("finished", |entry| plain(entry.finished));
    table.data("exit_status", |entry| plain(entry.exit.map(Exit::status)));
    table.text(Detail, "Ending", |entry| match entry.exit.filter(|&exit| exit != Exit::SUCCESS) {
        _ if !entry.finished => plain("not finished"),
        failure => optional(failure.map(|exit| exit.to_string())),
    });
    table.text(Detail, "Tags", |entry| plain(entry.notes.tag_list()));
    table.column("comment", Detail, "Comment", |entry| plain(entry.notes.comment.clone()));
    table.column("command", Detail, "Command", |entry| plain(&*entry.command));
    for tag in entries.iter().flat_map(|entry| entry.notes.tags.keys()).collect::<BTreeSet<_>>() {
        table.data(&format!("tags.{tag}"), move |entry| plain(entry.notes.tags.get(tag).cloned()));
    }
    table
}

/// `damaged` has each unreadable profile's name and fault.
pub fn list(
    output: &mut Output,
    entries: &[ListedRun],
    damaged: &[(String, String)],
    is_long: bool,
) -> io::Result<()> {
    let table = columns(entries);
    match output.format {
        Format::Json => {
            let rows: Vec<_> = entries.iter().map(|entry| &entry.record).collect();
            let damaged: Vec<_> =
                damaged.iter().map(|(name, error)| json!({"name": name, "error": error})).collect();
            write_json(output.out, json!({"rows": rows, "damaged": damaged}))
        }
        Format::Csv => table.write_csv(output.out, entries),
        Format::Table if entries.is_empty() => Ok(()),
        Format::Table if is_long => entries.iter().enumerate().try_for_each(|(index, entry)| {
            write!(output.out, "{}", if index > 0 { "\n" } else { "" })?;
            let facts = table.labelled(entry).into_iter().chain(entry.details.clone());
            facts
                .filter(|fact| !fact.1.is_empty())
                .try_for_each(|(label, text)| output.paragraph(&format!("{label:10}"), &text))
        }),
        Format::Table => table.write_text(output, entries),
    }
}
