//! A job at several sizes, as tables.

use std::io;

use serde_json::{Value, json};

use super::data::{extend, write_csv, write_json};
use super::diff::{name_cells, place};
use super::table::{Column, write_table};
use super::units::{Unit, percent};
use super::{Format, Sink, report};
use crate::analysis::{By, Growth, Load, Scaling, Step};
use crate::store::shell_words;

/// Beyond this many runs, a table of code has only the first and the last.
const MOST_COST_COLUMNS: usize = 5;
/// A smaller share of the last run is not worth a row of a table.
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

fn growth_records(unit: &Unit, rows: &[Growth]) -> Vec<Value> {
    let records = rows.iter().map(|Growth { key, function, costs, excess }| {
        let costs: Vec<_> = costs.iter().map(|&cost| unit.number(cost)).collect();
        let mut row =
            json!({"name": key.name, "excess": unit.number(*excess as u64), "costs": costs});
        extend(&mut row, place(key, function.as_ref()));
        row
    });
    records.collect()
}

/// `tables` has the rows that were asked for first, and those by line last.
pub fn scaling(
    sink: &mut Sink,
    scaling: &Scaling,
    tables: &[(By, Vec<Growth>)],
    caveats: &[String],
) -> io::Result<()> {
    let (steps, last) = (&scaling.steps, &scaling.steps[scaling.steps.len() - 1].run.selected);
    let unit = Unit::main(last);
    if sink.format != Format::Table {
        let runs = steps.iter().map(|Step { run, ranks, workers, size, seconds, speedup, efficiency, .. }| {
            json!({"profile": run.name, "ranks": ranks, "workers": workers, "size": size, "seconds": seconds, "speedup": speedup, "efficiency": efficiency})
        });
        let runs: Vec<_> = runs.collect();
        if sink.format == Format::Csv {
            return write_csv(
                sink.out,
                &["profile", "ranks", "workers", "size", "seconds", "speedup", "efficiency"],
                &runs,
            );
        }
        let kind = match scaling.load {
            Load::Fixed => "strong",
            Load::ByWorker => "weak",
            Load::Tagged(_) => "sized",
        };
        let [rows, lines] =
            [0, tables.len() - 1].map(|table| growth_records(&unit, &tables[table].1));
        let fields = json!({
            "kind": kind, "metric": last.metric().name(last.profile), "unit": unit.word(),
            "runs": runs, "warnings": caveats, "rows": rows, "lines": lines,
        });
        return write_json(sink.out, fields);
    }
    sink.screen.paragraph(
        sink.out,
        "",
        &format!("{}, against {}", title(&scaling.load), steps[0].run.name),
    )?;
    let rows = steps.iter().map(|step| {
        vec![
            step.workers.to_string(),
            layout(step.ranks, step.workers),
            format!("{:.3}", step.seconds),
            format!("{:.2}", step.speedup),
            format!("{:.0}%", 100.0 * step.efficiency),
            step.run.name.clone(),
            step.run.selected.profile.run.notes.tag_list(),
        ]
    });
    let columns =
        ["Workers", "Ranks x threads", "Elapsed s", "Speed-up", "Efficiency"].map(Column::Number);
    let columns = [&columns[..], &[Column::Name("Profile"), Column::Detail("Tags")]].concat();
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())?;
    caveats.iter().try_for_each(|caveat| sink.screen.paragraph(sink.out, "Warning  ", caveat))?;

    let meaning = format!(
        "Below is {} in {}, summed over workers. Excess is what the last run takes beyond perfect scaling of the first.",
        unit.title().replace("Wall", "wall"),
        unit.word()
    );
    writeln!(sink.out)?;
    sink.screen.paragraph(sink.out, "", &meaning)?;
    let shown: Vec<_> = (0..steps.len())
        .filter(|&at| steps.len() <= MOST_COST_COLUMNS || at == 0 || at == steps.len() - 1)
        .collect();
    let headings: Vec<_> =
        shown.iter().map(|&at| layout(steps[at].ranks, steps[at].workers)).collect();
    for (by, rows) in tables {
        let notable = rows.iter().filter(|row| row.excess >= LEAST_EXCESS * last.total() as f64);
        let rows = notable.map(|Growth { key, function, costs, excess }| {
            let excess = [percent(*excess as u64, last.total()), unit.cell(Some(*excess as u64))];
            let costs = shown.iter().map(|&at| unit.cell(Some(costs[at])));
            excess.into_iter().chain(costs).chain(name_cells(key, function.as_ref())).collect()
        });
        let rows: Vec<_> = rows.collect();
        let numbers = ["Of last", "Excess"]
            .into_iter()
            .chain(headings.iter().map(String::as_str))
            .map(Column::Number);
        let columns: Vec<_> = numbers
            .chain([Column::Name(report::heading(*by)), Column::Detail("Function")])
            .collect();
        writeln!(sink.out)?;
        match rows.is_empty() {
            true => {
                writeln!(sink.out, "No {} has any excess.", report::heading(*by).to_lowercase())?
            }
            false => write_table(sink.out, sink.screen, &columns, &rows)?,
        }
    }
    let run = shell_words(std::slice::from_ref(&steps[steps.len() - 1].run.name));
    writeln!(sink.out)?;
    sink.screen.paragraph(
        sink.out,
        "",
        &format!(
            "`hpcrun-rs diagnose {run}` names the code that waiting and idle workers wait for."
        ),
    )
}
