//! An SQLite database of any number of runs. `schema.sql` describes it.

use std::path::Path;

use anyhow::ensure;
use rusqlite::{Connection, OpenFlags, Transaction, TransactionBehavior, params};

use super::MESSAGE_METRICS;
use crate::analysis::{By, Pair, Selected, shown_subjects};
use crate::model::{Exit, Id, inert};
use crate::store::shell_words;

/// The bytes `hpcr`, which mark a database as this program's.
const APPLICATION_ID: i32 = 0x6870_6372;
const VERSION: i32 = 1;

fn prepare(database: &Transaction) -> anyhow::Result<()> {
    let number = |query: &str| database.query_row(query, [], |row| row.get::<_, i32>(0));
    if number("SELECT count(*) FROM sqlite_master")? == 0 {
        database.execute_batch(include_str!("schema.sql"))?;
        database.pragma_update(None, "application_id", APPLICATION_ID)?;
        database.pragma_update(None, "user_version", VERSION)?;
    }
    ensure!(number("PRAGMA application_id")? == APPLICATION_ID, "it is another program's database");
    ensure!(number("PRAGMA user_version")? == VERSION, "a newer hpcrun-rs made it");
    // A database of the first release lacks this table.
    Ok(database.execute_batch(include_str!("pairs.sql"))?)
}

fn add_run(database: &Transaction, selected: &Selected, directory: &str) -> rusqlite::Result<()> {
    let (profile, code, run) = (selected.profile, selected.code, &selected.profile.run);
    let started = run.started_unix_nanos as i64;
    let command = shell_words(&run.command);
    let (command, directory) = (inert(&command), inert(directory));
    database.execute(
        "DELETE FROM runs WHERE command = ? AND started_unix_nanos = ? AND narrowed = ?",
        params![command, started, selected.is_narrowed],
    )?;
    let row = params![
        directory,
        command,
        started,
        run.wall_nanos as f64 / 1e9,
        run.frequency,
        run.easing.map(|easing| easing.after_nanos as f64 / 1e9),
        run.easing.map(|easing| 1e9 / easing.period_nanos as f64),
        run.exit.map(Exit::status),
        run.finished,
        selected.is_narrowed
    ];
    database.execute("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
    let run = database.last_insert_rowid();

    let first: i64 =
        database.query_row("SELECT coalesce(max(id), 0) + 1 FROM nodes", [], |row| row.get(0))?;
    let mut add = database.prepare("INSERT INTO nodes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let subjects = [By::Function, By::Line].map(|by| (by, shown_subjects(selected, by)));
    for (index, node) in selected.nodes.iter().enumerate() {
        let location = code.location(node.label);
        let parent = node.parent.map(|parent| first + i64::from(parent.0));
        let function = inert(&code.function(location.function).name);
        let module = code.module_of(location.function).map(|module| inert(module.name()));
        let (file, line) =
            location.line.map(|line| (inert(&code.file(line.file).path), line.number)).unzip();
        let [function_row, line_row] = subjects.each_ref().map(|(by, subjects)| {
            subjects[index]
                .map(|(subject, _)| inert(&subject.name(selected, *by, str::to_owned)).into_owned())
        });
        add.execute(params![
            first + index as i64,
            run,
            parent,
            function,
            module,
            file,
            line,
            location.is_inlined,
            function_row,
            line_row
        ])?;
    }

    let mut add_thread = database.prepare("INSERT INTO threads VALUES (NULL, ?, ?, ?, ?, ?, ?)")?;
    let mut add_cost = database.prepare("INSERT INTO costs VALUES (?, ?, ?, ?, ?)")?;
    for thread in &selected.threads {
        let (host, name) = (inert(&profile.hosts[thread.host.index()].name), inert(&thread.name));
        let id = add_thread.insert(params![
            run,
            thread.rank.0,
            thread.number,
            host,
            name,
            thread.is_helper
        ])?;
        for metric in selected.measured().map(|series| series.metric) {
            for ((node, category), cost) in selected.costs_by_category(metric, thread) {
                let value = cost as f64 / if metric.is_time() { 1e9 } else { 1.0 };
                add_cost.execute(params![
                    id,
                    metric.name(profile),
                    first + i64::from(node.0),
                    category.name(),
                    value
                ])?;
            }
        }
        for (node, amounts) in selected.calls_by_node(thread) {
            for (metric, value) in MESSAGE_METRICS.into_iter().zip(amounts) {
                add_cost.execute(params![
                    id,
                    metric,
                    first + i64::from(node.0),
                    "mpi",
                    value as f64
                ])?;
            }
        }
    }
    let mut add = database.prepare("INSERT INTO pairs VALUES (?, ?, ?, ?, ?, ?)")?;
    for Pair { from, to, traffic } in selected.messages().into_iter().flat_map(|own| own.pairs) {
        let [calls, bytes] = [traffic.calls, traffic.bytes].map(|own| own.value as i64);
        add.execute(params![run, from.0, to.0, calls, bytes, traffic.is_exact()])?;
    }
    Ok(())
}

/// Adds the run to the database at `path`, which must exist, in one transaction.
pub fn sqlite(path: &Path, selected: &Selected, directory: &str) -> anyhow::Result<()> {
    let mut database =
        Connection::open_with_flags(std::path::absolute(path)?, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    database.pragma_update(None, "foreign_keys", true)?;
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    prepare(&transaction)?;
    add_run(&transaction, selected, directory)?;
    Ok(transaction.commit()?)
}
