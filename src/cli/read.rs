//! The commands that read a profile.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::Context;

use super::arguments::{
    AnnotateArguments, BalanceArguments, DiagnoseArguments, IoArguments, MessagesArguments,
    PlaceArgument, ProfileArguments, ReportArguments, SummaryArguments, TreeArguments,
};
use super::console;
use crate::analysis::{self, By, Metric, Order, Row, Scope, Selected, Shape};
use crate::merge;
use crate::model::Profile;
use crate::store::Directory;
use crate::view::{self, Format, Output};

const SUMMARY_LINES: usize = 10;
const SUMMARY_FINDINGS: usize = 3;
const TABLE_MIN_PERCENT: f64 = 0.5;

pub fn directory(given: Option<&Path>, place: &PlaceArgument) -> anyhow::Result<Directory> {
    let Some(given) = given else { return Directory::newest(&place.searched()) };
    let under = place
        .folder()
        .map(|folder| folder.join(given))
        .filter(|path| !given.exists() && path.exists());
    open(under.as_deref().unwrap_or(given))
}

/// A folder of several profiles, such as a script's launches, stands for its newest.
pub fn open(path: &Path) -> anyhow::Result<Directory> {
    Directory::open(path).or_else(|error| {
        let newest = Directory::newest(&[path.into()]).map_err(|_| error)?;
        console::complain(&format!(
            "this is {}, the newest run there. `hpcrun-rs list {}` shows all.",
            newest.quoted(),
            Directory::at(path).quoted()
        ));
        Ok(newest)
    })
}

/// The runs in a folder, which may be one itself.
pub fn runs_in(folder: &Path) -> anyhow::Result<Vec<Directory>> {
    let entries =
        std::fs::read_dir(folder).with_context(|| format!("cannot list {}", folder.display()))?;
    let mut paths: Vec<_> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.is_dir()).collect();
    paths.sort();
    // A directory that cannot be read may be a profile, so it is kept and gets an error message
    // later.
    let is_run = |run: &Directory| run.holds_records() || run.journals().is_err();
    Ok([folder.into()].into_iter().chain(paths).map(Directory::at).filter(is_run).collect())
}

pub fn load(directory: &Directory) -> anyhow::Result<Profile> {
    console::merging(None, |progress| merge::load(directory, progress))
}

/// Loads a profile, applies the selection and calls `show`. A view that lacks the summary's
/// warnings sets `warns_if_partial`, so that part of a run is not taken for the whole.
pub fn with_selected(
    source: ProfileArguments,
    warns_if_partial: bool,
    show: impl FnOnce(&Directory, &Selected) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    let directory = directory(source.profile.as_deref(), &source.place)?;
    // The profile is leaked: the process is about to end, and freeing a large job's threads takes a
    // while.
    let profile = &*Box::leak(Box::new(load(&directory)?));
    let selected = source.selection.into_selection().apply(profile)?;
    show(&directory, &selected)?;
    if let Some(counter) = selected.metric().counter(profile).filter(|counter| !counter.is_sampled)
    {
        let name = &counter.name;
        console::complain(&format!(
            "{name} has totals but no samples. For its lines, record with `-e {name}`."
        ));
    }
    if warns_if_partial && !profile.run.finished {
        console::complain(&format!(
            "warning: this is part of a run: it did not finish, or a journal is missing, cut or \
             damaged. See `hpcrun-rs summary {}`.",
            directory.quoted()
        ));
    }
    Ok(())
}

pub fn to_stdout(
    format: Format,
    write: impl FnOnce(&mut Output) -> io::Result<()>,
) -> anyhow::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    write(&mut Output { out: &mut out, format, screen: console::screen_of(io::stdout()) })?;
    Ok(out.flush()?)
}

/// Says on standard error which counts are estimates, for output that has no place to say so.
pub fn note_estimates(selected: &Selected, scope: Scope) {
    view::estimates(selected, scope)
        .iter()
        .for_each(|note| console::complain(&format!("an estimate: {note}")));
}

fn to_rows(
    selected: &Selected,
    format: Format,
    scope: Scope,
    write: impl FnOnce(&mut Output) -> io::Result<()>,
) -> anyhow::Result<()> {
    if format == Format::Csv {
        note_estimates(selected, scope);
    }
    to_stdout(format, write)
}

/// Refuses several metrics, for a view that can show only one.
pub fn check_one_metric(selected: &Selected) -> anyhow::Result<()> {
    anyhow::ensure!(
        selected.series.iter().filter(|series| series.is_chosen).count() < 2,
        "this takes one --metric at a time"
    );
    Ok(())
}

pub fn write_summary(
    output: &mut Output,
    selected: &Selected,
    flame_graph: Option<&Path>,
) -> io::Result<()> {
    let mut lines = analysis::rank_by(selected, By::Line);
    // A line with over a tenth of a counter's total is shown even if it takes little time.
    let beside = selected.extra_series(Scope::Code);
    let leads_a_counter = |row: &Row| {
        beside.iter().any(|&index| {
            row.amounts[index].is_some_and(|amount| amount.own > selected.series[index].total / 10)
        })
    };
    let mut places = 0..SUMMARY_LINES;
    // A line with less than 1/2000 of the total would show as 0.0%.
    lines.retain(|row| {
        places.next().is_some() && row.own > selected.total() / 2000 || leads_a_counter(row)
    });
    let mut findings = view::summary_findings(selected);
    let mut places = 0..SUMMARY_FINDINGS;
    findings.retain(|finding| !finding.is_about_time() || places.next().is_some());
    view::summary(output, selected, &analysis::summarise(selected), &findings, &lines, flame_graph)
}

pub fn summary(SummaryArguments { format, source }: SummaryArguments) -> anyhow::Result<()> {
    with_selected(source, false, |directory, selected| {
        let flame_graph = Some(directory.flame_graph()).filter(|path| path.exists());
        to_stdout(format, |output| write_summary(output, selected, flame_graph.as_deref()))
    })
}

pub fn report(ReportArguments { by, limit, table }: ReportArguments) -> anyhow::Result<()> {
    with_selected(table.source, true, |_, selected| {
        let mut rows = analysis::rank_by(selected, by);
        rows.truncate(limit);
        to_rows(selected, table.format, by.scope(), |output| {
            view::report(output, selected, by, &rows)
        })
    })
}

pub fn balance(BalanceArguments { across, rows }: BalanceArguments) -> anyhow::Result<()> {
    let ReportArguments { by, limit, table } = rows;
    with_selected(table.source, true, |_, selected| {
        check_one_metric(selected)?;
        if !selected.metric().is_time() {
            note_estimates(selected, Scope::Code);
        }
        let mut balance = analysis::balance(selected, by, across)?;
        balance.rows.truncate(limit);
        to_stdout(table.format, |output| view::balance(output, selected, by, &balance))
    })
}

pub fn diagnose(
    DiagnoseArguments { coordinators, limit, table }: DiagnoseArguments,
) -> anyhow::Result<()> {
    anyhow::ensure!(
        !table.source.selection.picks_code(),
        "a diagnosis is of all wall time, so it takes no --focus or --metric. Select by --time or --phase."
    );
    with_selected(table.source, table.format == Format::Csv, |_, selected| {
        let ranks = selected.threads.iter().map(|thread| thread.rank.0);
        analysis::check_exist("rank", coordinators.as_ref(), ranks.clone())?;
        let are_all = |set: &analysis::NumberSet| ranks.clone().all(|rank| set.contains(rank));
        anyhow::ensure!(
            !coordinators.as_ref().is_some_and(are_all),
            "--coordinators leaves no rank to judge"
        );
        let diagnosis = analysis::diagnose(selected, coordinators.as_ref());
        to_stdout(table.format, |output| view::diagnosis(output, selected, &diagnosis, limit))
    })
}

pub fn io(IoArguments { limit, table }: IoArguments) -> anyhow::Result<()> {
    with_selected(table.source, true, |_, selected| {
        anyhow::ensure!(
            selected.series.iter().all(|series| !series.is_chosen || series.metric == Metric::Wall),
            "files take wall time, so `io` takes no other --metric"
        );
        let files = analysis::file_times(selected);
        to_stdout(table.format, |output| view::io(output, selected, &files, limit))?;
        if selected.is_timed {
            console::complain(
                "an estimate: a line's time is split among its files as it was in the whole run",
            );
        }
        Ok(())
    })
}

pub fn messages(
    MessagesArguments { limit, pairs, table }: MessagesArguments,
) -> anyhow::Result<()> {
    with_selected(table.source, true, |directory, selected| {
        anyhow::ensure!(
            selected.series.iter().all(|series| !series.is_chosen),
            "messages have calls and bytes, so `messages` takes no --metric"
        );
        let all = selected.messages().with_context(|| {
            format!(
                "messages were not watched in this run. Record with `--messages`, or if you did, see the warnings of `hpcrun-rs summary {}`",
                directory.quoted()
            )
        })?;
        to_stdout(table.format, |output| view::messages(output, selected, &all, limit, pairs))
    })
}

pub fn tree(TreeArguments { callers, min_percent, table }: TreeArguments) -> anyhow::Result<()> {
    with_selected(table.source, true, |_, selected| {
        let mut branches = match &callers {
            Some(name) => {
                analysis::callers(selected, &analysis::find_functions(selected.code, name)?)
            }
            None => analysis::calls(selected, Shape::default(), Order::Cost),
        };
        let default = if table.format == Format::Table { TABLE_MIN_PERCENT } else { 0.0 };
        let shown: u64 =
            branches.iter().filter(|branch| branch.depth == 0).map(|branch| branch.total).sum();
        branches.retain(|branch| {
            100.0 * branch.total as f64 >= min_percent.unwrap_or(default) * shown as f64
        });
        to_rows(selected, table.format, Scope::Code, |output| {
            view::tree(output, selected, &branches)
        })
    })
}

pub fn annotate(
    AnnotateArguments { function, file, asm, table }: AnnotateArguments,
) -> anyhow::Result<()> {
    with_selected(table.source, true, |_, selected| {
        let functions =
            function.map(|name| analysis::find_functions(selected.code, &name)).transpose()?;
        let files = file.map(|name| analysis::find_files(selected.code, &name)).transpose()?;
        if asm {
            let annotated = analysis::annotate_assembly(selected, functions, files)?;
            return to_rows(selected, table.format, Scope::Code, |output| {
                view::assembly(output, selected, &annotated)
            });
        }
        let annotated = analysis::annotate(selected, functions, files)?;
        to_rows(selected, table.format, Scope::Code, |output| {
            view::annotate(output, selected, &annotated)
        })
    })
}
