//! A folder's runs, and what each was built with and ran on.

use std::io;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde_json::{Map, Value, json};

use super::data::{extend, write_csv, write_json};
use super::scaling::layout;
use super::table::{Column, write_table};
use super::units::{seconds, seconds_of};
use super::{Format, Sink};
use crate::analysis::{Named, extent, setup};
use crate::model::{Exit, Profile, ranges};
use crate::store::shell_words;

const NAMED_HOSTS: usize = 8;
const NAMED_BINDINGS: usize = 8;

/// All that is shown of one run, so that its profile need not stay in memory.
pub struct Entry {
    pub started: u64,
    record: Value,
    cells: Vec<String>,
    details: Vec<(&'static str, String)>,
}

fn date(profile: &Profile) -> Timestamp {
    Timestamp::from_second((profile.run.started_unix_nanos / 1_000_000_000) as i64)
        .unwrap_or_default()
}

/// The keys that describe the experiment, in `list` and `summary`.
pub fn experiment(profile: &Profile) -> Value {
    let (setup, notes) = (setup(profile), &profile.run.notes);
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
        "date": date(profile).to_string(),
        "cpu_models": setup.cpus,
        "binaries": binaries.collect::<Vec<_>>(),
        "environment": setup.variables.iter().map(|(&name, values)| (name.into(), json!(values))).collect::<Map<_, _>>(),
        "binding": binding.collect::<Vec<_>>(),
    })
}

fn some_of(all: impl ExactSizeIterator<Item = String>, most: usize, separator: &str) -> String {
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
        ("Hosts", some_of(profile.hosts.iter().map(|host| host.name.clone()), NAMED_HOSTS, ", ")),
        ("CPU", setup.cpus.iter().copied().collect::<Vec<_>>().join(", ")),
        ("Settings", variables.collect::<Vec<_>>().join(" ")),
        ("Binding", some_of(binding, NAMED_BINDINGS, "; ")),
    ];
    for binary in setup.binaries.iter().filter(|binary| binary.is_users) {
        details.push(("Binary", format!("{}, build {}", binary.path, binary.build_id)));
        details.extend(binary.compilers.iter().map(|&compiler| ("Compiler", compiler.into())));
    }
    details
}

const HEADINGS: [&str; 9] =
    ["Profile", "Date", "Workers", "Elapsed s", "CPU s", "Ending", "Tags", "Comment", "Command"];

impl Entry {
    pub fn of(Named { name, selected }: &Named) -> Self {
        let (profile, run, (_, workers, _)) =
            (selected.profile, &selected.profile.run, extent(selected));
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
        let ending = match run.exit.filter(|&exit| exit != Exit::SUCCESS) {
            _ if !run.finished => "not finished".into(),
            failure => failure.map(|exit| exit.to_string()).unwrap_or_default(),
        };
        let cells = vec![
            name.clone(),
            date(profile).to_zoned(TimeZone::system()).strftime("%F %R").to_string(),
            layout(run.ranks.len(), workers),
            seconds_of(run.wall_nanos, run.wall_nanos),
            seconds_of(selected.total(), run.wall_nanos),
            ending,
            run.notes.tag_list(),
            run.notes.comment.clone().unwrap_or_default(),
            shell_words(&run.command),
        ];
        Self { started: run.started_unix_nanos, record, cells, details: details(profile) }
    }
}

/// `damaged` has each unreadable profile's name and fault.
pub fn list(
    sink: &mut Sink,
    entries: &[Entry],
    damaged: &[(String, String)],
    is_long: bool,
) -> io::Result<()> {
    let records = entries.iter().map(|entry| entry.record.clone());
    match sink.format {
        Format::Json => {
            let damaged: Vec<_> =
                damaged.iter().map(|(name, error)| json!({"name": name, "error": error})).collect();
            write_json(sink.out, json!({"rows": records.collect::<Vec<_>>(), "damaged": damaged}))
        }
        Format::Csv => {
            let mut rows: Vec<_> = records.collect();
            let mut tags = std::collections::BTreeSet::new();
            for (row, entry) in rows.iter_mut().zip(entries) {
                row["command"] = entry.cells[HEADINGS.len() - 1].clone().into();
                for (key, value) in entry.record["tags"].as_object().into_iter().flatten() {
                    row[format!("tags.{key}")] = value.clone();
                    tags.insert(format!("tags.{key}"));
                }
            }
            let columns = [
                "name",
                "date",
                "ranks",
                "workers",
                "wall_seconds",
                "cpu_seconds",
                "finished",
                "exit_status",
                "comment",
                "command",
            ];
            write_csv(
                sink.out,
                &columns.into_iter().chain(tags.iter().map(String::as_str)).collect::<Vec<_>>(),
                &rows,
            )
        }
        Format::Table if entries.is_empty() => Ok(()),
        Format::Table if is_long => entries.iter().enumerate().try_for_each(|(index, entry)| {
            write!(sink.out, "{}", if index > 0 { "\n" } else { "" })?;
            let facts = HEADINGS
                .into_iter()
                .zip(&entry.cells)
                .chain(entry.details.iter().map(|(label, text)| (*label, text)));
            facts.filter(|fact| !fact.1.is_empty()).try_for_each(|(label, text)| {
                sink.screen.paragraph(sink.out, &format!("{label:10}"), text)
            })
        }),
        Format::Table => {
            let column = |(index, heading)| match index {
                0 => Column::Name(heading),
                1 => Column::Word(heading),
                2..5 => Column::Number(heading),
                _ => Column::Detail(heading),
            };
            let columns: Vec<_> = HEADINGS.into_iter().enumerate().map(column).collect();
            write_table(
                sink.out,
                sink.screen,
                &columns,
                &entries.iter().map(|entry| entry.cells.clone()).collect::<Vec<_>>(),
            )
        }
    }
}
