//! `diff` and `scaling`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::arguments::{DiffArguments, ScalingArguments};
use super::staging::is_stdout;
use super::{console, files, read};
use crate::analysis::{self, By, Change, Judgement, Load, NamedRun, Rise, Scope, Selection};
use crate::model::{Exit, Profile, Readers};
use crate::store::Directory;
use crate::view::{self, Comparison, Format, Gate};

/// The exit status of `diff --fail-over` for a rise over the limit.
const SLOWER: u8 = 3;
const GROWN_LINES: usize = 5;

/// A run's name in tables: its path without a leading `./` or a trailing `/`.
pub fn name_of(path: &Path) -> String {
    let plain: PathBuf = path
        .strip_prefix(".")
        .ok()
        .filter(|rest| *rest != Path::new(""))
        .unwrap_or(path)
        .components()
        .collect();
    plain.to_string_lossy().into()
}

fn select<'a>(
    path: &Path,
    profile: &'a Profile,
    selection: &Selection,
) -> anyhow::Result<NamedRun<'a>> {
    let name = name_of(path);
    let selected = selection.apply(profile).with_context(|| format!("in {name}"))?;
    read::check_one_metric(&selected)?;
    if let Some(counter) = selected.metric().counter(profile) {
        let event = &counter.name;
        ensure!(
            counter.is_sampled,
            "in {name}, {event} has totals but no samples. Record it with `-e {event}`."
        );
        read::note_estimates(&selected, Scope::Code);
    }
    Ok(NamedRun { name, selected })
}

/// A table shows the caveats under its heading. For any other output they go to standard error.
fn note_caveats(prints_table: bool, caveats: &[String]) {
    if !prints_table {
        caveats.iter().for_each(|caveat| console::complain(&format!("warning: {caveat}")));
    }
}

/// The runs before and after. With `--against`, a folder stands for all runs in it.
fn sides(runs: Vec<PathBuf>, against: Vec<PathBuf>) -> anyhow::Result<[Vec<PathBuf>; 2]> {
    if against.is_empty() {
        let pair = <[_; 2]>::try_from(runs)
            .ok()
            .context("give two runs, or several on each side: `diff A1 A2 --against B1 B2`")?;
        return Ok(pair.map(|run| vec![run]));
    }
    let expand = |path: PathBuf| {
        let inside = read::runs_in(&path)
            .ok()
            .filter(|all| !all.is_empty() && !Directory::at(&path).holds_profile());
        inside.map_or(vec![path], |all| all.iter().map(|run| run.path().into()).collect())
    };
    let (sides, mut seen) = (
        [runs, against].map(|side| Vec::from_iter(side.into_iter().flat_map(expand))),
        BTreeSet::new(),
    );
    for (at, path) in
        sides.iter().enumerate().flat_map(|(at, side)| side.iter().map(move |path| (at, path)))
    {
        let is_new = seen.insert((at, path.canonicalize().unwrap_or(path.clone())));
        ensure!(
            is_new,
            "{} is given twice, which would hide the spread between runs. Name it once.",
            path.display()
        );
    }
    Ok(sides)
}

fn compare(runs: &[NamedRun], before: usize, by: By) -> Vec<Change> {
    let all = Vec::from_iter(runs.iter().map(|run| &run.selected));
    analysis::diff([&all[..before], &all[before..]], by)
}

/// The lines that have grown most.
fn grown_lines(changes: Vec<Change>) -> Vec<Change> {
    let growth = |row: &Change| row.own[1].saturating_sub(row.own[0]);
    let most = changes.iter().map(growth).max().unwrap_or(0);
    changes.into_iter().filter(|row| growth(row) > most / 10).take(GROWN_LINES).collect()
}

pub fn diff(
    DiffArguments { runs, against, fail_over, flame, rows }: DiffArguments,
) -> anyhow::Result<Exit> {
    let (selection, sides) = (rows.selection.into_selection(), sides(runs, against)?);
    let (paths, before) = (sides.concat(), sides[0].len());
    let profiles = paths
        .iter()
        .map(|path| read::load(&read::open(path)?))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let select_all = |selection: &Selection| {
        paths
            .iter()
            .zip(&profiles)
            .map(|(path, profile)| select(path, profile, selection))
            .collect::<anyhow::Result<Vec<_>>>()
    };
    let (runs, elapsed) =
        (select_all(&selection)?, Vec::from_iter(profiles.iter().map(|own| own.run.wall_nanos)));
    let gate = fail_over.map(|percent| {
        for (path, Profile { run, .. }) in paths.iter().zip(&profiles) {
            let is_whole = run.finished && run.exit.is_none_or(|exit| exit == Exit::SUCCESS);
            ensure!(is_whole, "{} failed or did not finish, so its elapsed time cannot be judged. Record it again.", path.display());
        }
        // The gate judges the whole run, whatever the table selects.
        let in_wall_time = select_all(&Selection { metrics: vec!["wall".into()], border: selection.border.clone(), ..Selection::default() })?;
        Ok(Gate { limit: percent / 100.0, lines: grown_lines(compare(&in_wall_time, before, By::Line)) })
    });
    let mut comparison = Comparison {
        sides: [&runs[..before], &runs[before..]],
        rise: Rise::of([&elapsed[..before], &elapsed[before..]]),
        gate: gate.transpose()?,
        by: rows.by,
        changes: compare(&runs, before, rows.by),
        caveats: analysis::caveats(&runs, true),
    };
    comparison.changes.truncate(rows.limit);
    let is_drawing_only = flame.as_deref().is_some_and(is_stdout);
    let prints_table = !is_drawing_only && rows.format == Format::Table;
    note_caveats(prints_table, &comparison.caveats);
    comparison
        .gate_sentences()
        .iter()
        .filter(|_| !prints_table)
        .for_each(|sentence| console::complain(sentence));
    if let Some(path) = &flame {
        // Of several runs, the one of the median elapsed time is drawn.
        let pair = comparison.sides.map(|side| {
            let mut side = Vec::from_iter(side);
            side.sort_by_key(|run| run.selected.profile.run.wall_nanos);
            side[side.len() / 2]
        });
        let svg = view::differential_flame_graph(
            pair,
            &analysis::changed_calls(pair.map(|run| &run.selected)),
        )?;
        let svg = svg.with_context(|| {
            format!("there is nothing to draw. {}", view::nothing_matches(&pair[0].selected))
        })?;
        files::save(
            "Flame graph",
            path,
            svg.as_bytes(),
            Readers::of_all(profiles.iter().map(|own| own.readers)),
        )?;
    }
    // A pipe that closes early must not let a slowdown pass.
    let printed = if is_drawing_only {
        Ok(())
    } else {
        read::to_stdout(rows.format, |output| view::diff(output, &comparison))
    };
    match comparison.gate.as_ref().map(|gate| comparison.rise.judge(gate.limit)) {
        Some(Judgement::Over) => Ok(Exit::Code(SLOWER)),
        _ => printed.map(|()| Exit::SUCCESS),
    }
}

pub fn scaling(
    ScalingArguments { profiles: paths, weak, size, plot, rows }: ScalingArguments,
) -> anyhow::Result<()> {
    ensure!(
        rows.by.scope() == Scope::Code,
        "scaling compares code, so its rows cannot be ranks, threads or hosts"
    );
    let mut selection = rows.selection.into_selection();
    // The default metric is wall time: idle workers are most of what stops scaling, and they may
    // sleep.
    selection.metrics.extend(selection.metrics.is_empty().then(|| "wall".into()));
    let profiles = paths
        .iter()
        .map(|path| read::load(&read::open(path)?))
        .collect::<anyhow::Result<Vec<_>>>()?;
    let runs = paths.iter().zip(&profiles).map(|(path, profile)| select(path, profile, &selection));
    let runs = runs.collect::<anyhow::Result<Vec<_>>>()?;
    let load = size.map_or(if weak { Load::ByWorker } else { Load::Fixed }, Load::Tagged);
    let scaling = analysis::scaling(&runs, load)?;
    let mut caveats = analysis::caveats(&runs, false);
    caveats.extend(scaling.caveat());
    let is_drawing_only = plot.as_deref().is_some_and(is_stdout);
    note_caveats(!is_drawing_only && rows.format == Format::Table, &caveats);
    let readers = Readers::of_all(profiles.iter().map(|profile| profile.readers));
    plot.map(|path| files::save("Plot", &path, view::scaling_plot(&scaling).as_bytes(), readers))
        .transpose()?;
    if is_drawing_only {
        return Ok(());
    }
    let kinds = [rows.by].into_iter().chain((rows.by != By::Line).then_some(By::Line));
    let tables =
        kinds.map(|by| (by, analysis::growth(&scaling, by).into_iter().take(rows.limit).collect()));
    read::to_stdout(rows.format, |output| {
        view::scaling(output, &scaling, &tables.collect::<Vec<_>>(), &caveats)
    })
}
