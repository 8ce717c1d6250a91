//! Two runs side by side.

use std::io;

use serde_json::json;

use super::report;
use crate::analysis::{By, Change, FALSE_ALARMS, Key, NamedRun};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Section, Table, optional, plain};
use crate::view::units::{Unit, nothing_matches, seconds, seconds_of};

const NOISE: &str = "One pair of runs cannot rule out noise from the machine: repeat both before you trust a small change.";

/// Adds the columns that name a row of a comparison. `place` gives the row's key and function.
pub fn add_names<'a, R: 'a>(
    table: &mut Table<'a, R>,
    by: By,
    place: fn(&R) -> (&Key, Option<&str>),
) {
    let name = move |row: &R| Cell::Symbol(place(row).0.name.clone());
    table.column("name", Name, report::heading(by), name).section(Section::Name);
    let function =
        move |row: &R| place(row).1.map_or(Cell::Absent, |name| Cell::Symbol(name.into()));
    table
        .column("function", Detail, "Function", function)
        .blank_if(move |row| place(row).0.line.is_none());
    table.data("file", move |row| optional(place(row).0.file.as_deref()));
    table.data("line", move |row| optional(place(row).0.line));
}

fn signed(unit: &Unit, [before, after]: [u64; 2]) -> String {
    format!("{}{}", if after < before { '-' } else { '+' }, unit.text(Some(before.abs_diff(after))))
}

fn relative([before, after]: [u64; 2]) -> String {
    match (before, after) {
        (0, 0) => "+0%".into(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.0}%", 100.0 * (after as f64 / before as f64 - 1.0)),
    }
}

fn columns(unit: Unit, by: By) -> Table<Change> {
    let mut table = Table::<Change>::new();
    table.column("before", Number, "Before", move |row| unit.cell(row.own[0]));
    table.column("after", Number, "After", move |row| unit.cell(row.own[1]));
    table.text(Number, "Change", move |row| plain(signed(&unit, row.own)));
    table.text(Number, "", |row| plain(relative(row.own)));
    table.text(Number, "", |row| optional(row.is_significant.then_some("*")));
    table.data("significant", |row| plain(row.is_significant));
    table.data("before_total", move |row| unit.cell(row.total[0]));
    table.data("after_total", move |row| unit.cell(row.total[1]));
    add_names(&mut table, by, |row| (&row.key, row.function.as_deref()));
    table
}

pub fn diff(
    output: &mut Output,
    runs: &[NamedRun; 2],
    by: By,
    changes: &[Change],
    caveats: &[String],
) -> io::Result<()> {
    let unit = Unit::of_larger(runs);
    let first = &runs[0].selected;
    let table = columns(unit, by);
    if output.format != Format::Table {
        let [before, after] = runs.each_ref().map(|NamedRun { name, selected }| {
            json!({"profile": name, "total": unit.number(selected.total()), "wall_seconds": seconds(selected.profile.run.wall_nanos)})
        });
        let fields = json!({
            "metric": first.metric().name(first.profile), "unit": unit.word(), "before": before, "after": after,
            "false_alarm_rate": FALSE_ALARMS, "note": NOISE, "warnings": caveats,
        });
        return table.write_data(output, fields, changes);
    }
    let totals = runs.each_ref().map(|run| run.selected.total());
    let walls = runs.each_ref().map(|run| run.selected.profile.run.wall_nanos);
    for (label, NamedRun { name, selected }) in ["Before   ", "After    "].into_iter().zip(runs) {
        let run = &selected.profile.run;
        let tags = run.notes.tag_list();
        let tags = if tags.is_empty() { tags } else { format!(" ({tags})") };
        let elapsed = seconds_of(run.wall_nanos, walls[0]);
        let total = unit.amount(selected.total());
        output.paragraph(
            label,
            &format!("{name}{tags}: {elapsed} s elapsed, {} {total}", unit.title()),
        )?;
    }
    let speed = walls[0] as f64 / walls[1].max(1) as f64;
    let change = format!(
        "elapsed {}, {} {}: a speed-up of {speed:.2}",
        relative(walls),
        unit.title(),
        relative(totals)
    );
    output.paragraph("Change   ", &change)?;
    caveats.iter().try_for_each(|caveat| output.paragraph("Warning  ", caveat))?;
    writeln!(output.out)?;
    if changes.is_empty() {
        return writeln!(output.out, "{}", nothing_matches(first));
    }
    table.write_text(output, changes)?;
    let meaning = format!(
        "More than sampling error explains: that alone marks any row in at most {:.0}% of comparisons. {NOISE}",
        100.0 * FALSE_ALARMS
    );
    writeln!(output.out)?;
    output.paragraph("* ", &meaning)
}
