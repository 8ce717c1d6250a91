//! A job at several sizes, as tables.

use std::io;

use serde_json::json;

use super::{diff, report};
use crate::analysis::{By, Growth, Load, Scaling, ScalingRun};
use crate::store::shell_words;
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Section, Table, plain, write_json};
use crate::view::units::Unit;

/// Beyond this many runs, a table of code has only the first and the last.
const MOST_COST_COLUMNS: usize = 5;
/// Text leaves out a row whose excess is below this share of the last run's total.
const LEAST_EXCESS: f64 = 0.002;

pub fn title(load: &Load) -> String {
    match load {
        Load::Fixed => "Strong scaling".into(),
        Load::ByWorker => "Weak scaling".into(),
        Load::Tagged(key) => format!("Scaling, with the work in proportion to {key}"),
    }
}

/// `4x2` for four ranks of two threads each.
pub fn layout(ranks: usize, workers: usize) -> String {
    if ranks > 0 && workers.is_multiple_of(ranks) {
        format!("{ranks}x{}", workers / ranks)
    } else {
        format!("{workers} in {ranks}")
    }
}

fn run_columns<'a>() -> Table<'a, ScalingRun<'a>> {
    let mut table = Table::<ScalingRun>::new();
    table.data("ranks", |step| plain(step.ranks));
    table.column("workers", Number, "Workers", |step| plain(step.workers));
    table.text(Number, "Ranks x threads", |step| plain(layout(step.ranks, step.workers)));
    table.data("size", |step| plain(step.size));
    table.column("seconds", Number, "Elapsed s", |step| Cell::Decimal(step.seconds, 3));
    table.column("speedup", Number, "Speed-up", |step| Cell::Decimal(step.speedup, 2));
    table.column("efficiency", Number, "Efficiency", |step| Cell::Percent(step.efficiency));
    table.column("profile", Name, "Profile", |step| plain(&*step.run.name)).section(Section::Name);
    table.text(Detail, "Tags", |step| plain(step.run.selected.profile.run.notes.tag_list()));
    table
}

fn growth_columns<'a>(steps: &'a [ScalingRun], by: By) -> Table<'a, &'a Growth> {
    let last = &steps[steps.len() - 1].run.selected;
    let (unit, whole) = (Unit::main(last), last.total());
    let mut table = Table::<&Growth>::new();
    table.text(Number, "Of last", move |row| Cell::Share { part: row.excess as u64, whole });
    table.column("excess", Number, "Excess", move |row| unit.cell(row.excess as u64));
    table.data("costs", move |row| {
        Cell::Plain(row.costs.iter().map(|&cost| unit.number(cost)).collect())
    });
    for (at, step) in steps.iter().enumerate() {
        if steps.len() <= MOST_COST_COLUMNS || at == 0 || at == steps.len() - 1 {
            table.text(Number, &layout(step.ranks, step.workers), move |row| {
                unit.cell(row.costs[at])
            });
        }
    }
    diff::add_names(&mut table, by, |row| (&row.key, row.function.as_deref()));
    table
}

/// `tables` has the rows that were asked for first, and those by line last.
pub fn scaling(
    output: &mut Output,
    scaling: &Scaling,
    tables: &[(By, Vec<Growth>)],
    caveats: &[String],
) -> io::Result<()> {
    let steps = &scaling.steps;
    let last = &steps[steps.len() - 1].run.selected;
    let unit = Unit::main(last);
    if output.format == Format::Csv {
        return run_columns().write_csv(output.out, steps);
    }
    if output.format == Format::Json {
        let kind = match scaling.load {
            Load::Fixed => "strong",
            Load::ByWorker => "weak",
            Load::Tagged(_) => "sized",
        };
        let [rows, lines] = [&tables[0], &tables[tables.len() - 1]]
            .map(|(by, rows)| growth_columns(steps, *by).records(&Vec::from_iter(rows)));
        let fields = json!({
            "kind": kind, "metric": last.metric().name(last.profile), "unit": unit.word(),
            "runs": run_columns().records(steps), "warnings": caveats, "rows": rows, "lines": lines,
        });
        return write_json(output.out, fields);
    }
    output.paragraph("", &format!("{}, against {}", title(&scaling.load), steps[0].run.name))?;
    run_columns().write_text(output, steps)?;
    caveats.iter().try_for_each(|caveat| output.paragraph("Warning  ", caveat))?;

    let meaning = format!(
        "Below is {} in {}, summed over workers. Excess is what the last run takes beyond perfect scaling of the first.",
        unit.title().replace("Wall", "wall"),
        unit.word()
    );
    writeln!(output.out)?;
    output.paragraph("", &meaning)?;
    for (by, rows) in tables {
        let least = LEAST_EXCESS * last.total() as f64;
        let rows: Vec<_> = rows.iter().filter(|row| row.excess >= least).collect();
        writeln!(output.out)?;
        if rows.is_empty() {
            writeln!(output.out, "No {} has any excess.", report::heading(*by).to_lowercase())?;
        } else {
            growth_columns(steps, *by).write_text(output, &rows)?;
        }
    }
    let run = shell_words(std::slice::from_ref(&steps[steps.len() - 1].run.name));
    writeln!(output.out)?;
    output.paragraph(
        "",
        &format!(
            "`hpcrun-rs diagnose {run}` names the code that waiting and idle workers wait for."
        ),
    )
}
