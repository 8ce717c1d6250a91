//! `diff` and `scaling`.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::arguments::{DiffArguments, ScalingArguments};
use super::staging::is_stdout;
use super::{console, files, read};
use crate::analysis::{self, By, Load, NamedRun, Scope, Selection};
use crate::model::{Profile, Readers};
use crate::view::{self, Format};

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

pub fn diff(DiffArguments { before, after, flame, rows }: DiffArguments) -> anyhow::Result<()> {
    let selection = rows.selection.into_selection();
    let profiles = [read::load(&read::open(&before)?)?, read::load(&read::open(&after)?)?];
    let runs =
        [select(&before, &profiles[0], &selection)?, select(&after, &profiles[1], &selection)?];
    let both = runs.each_ref().map(|run| &run.selected);
    let caveats = analysis::caveats(&runs, true);
    let is_drawing_only = flame.as_deref().is_some_and(is_stdout);
    note_caveats(!is_drawing_only && rows.format == Format::Table, &caveats);
    if let Some(path) = &flame {
        let svg = view::differential_flame_graph(&runs, &analysis::changed_calls(both))?;
        let svg = svg.with_context(|| {
            format!("there is nothing to draw. {}", view::nothing_matches(both[0]))
        })?;
        let readers = profiles[0].readers.and(profiles[1].readers);
        files::save("Flame graph", path, svg.as_bytes(), readers)?;
    }
    if is_drawing_only {
        return Ok(());
    }
    let mut changes = analysis::diff(both, rows.by);
    changes.truncate(rows.limit);
    read::to_stdout(rows.format, |output| view::diff(output, &runs, rows.by, &changes, &caveats))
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
