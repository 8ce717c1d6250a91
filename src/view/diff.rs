//! Two runs side by side, as a table and as a flame graph.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use super::data::{extend, record, write_csv, write_json};
use super::flame::{self, Caption, Frame};
use super::table::{Column, write_table};
use super::units::{Unit, nothing_matches, seconds, seconds_of};
use super::{Format, Sink, report};
use crate::analysis::{By, Change, ChangedBranch, FALSE_ALARMS, Key, Named};

const NOISE: &str = "One pair of runs cannot rule out noise from the machine: repeat both before you trust a small change.";
const GREW: [u8; 3] = [226, 104, 40];
const SHRANK: [u8; 3] = [70, 150, 220];
const UNCHANGED: [u8; 3] = [226, 226, 230];

/// The keys that say where a row is.
pub fn place(key: &Key, function: Option<&String>) -> Value {
    record(json!({"function": function, "file": key.file, "line": key.line}))
}

/// The name of a row, and its function unless that is the name.
pub fn name_cells(key: &Key, function: Option<&String>) -> [String; 2] {
    [
        short_name(&key.name),
        function.filter(|_| key.line.is_some()).map(|name| short_name(name)).unwrap_or_default(),
    ]
}

fn signed(unit: &Unit, [before, after]: [u64; 2]) -> String {
    format!("{}{}", if after < before { '-' } else { '+' }, unit.cell(Some(before.abs_diff(after))))
}

fn relative([before, after]: [u64; 2]) -> String {
    match (before, after) {
        (0, 0) => "+0%".into(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("{:+.0}%", 100.0 * (after as f64 / before as f64 - 1.0)),
    }
}

fn larger<'a>(runs: &'a [Named; 2]) -> Unit<'a> {
    Unit::main(&runs[usize::from(runs[1].selected.total() > runs[0].selected.total())].selected)
}

pub fn diff(
    sink: &mut Sink,
    runs: &[Named; 2],
    by: By,
    changes: &[Change],
    caveats: &[String],
) -> io::Result<()> {
    let (unit, first) = (larger(runs), &runs[0].selected);
    if sink.format != Format::Table {
        let rows = changes.iter().map(|Change { key, function, own, total, is_significant }| {
            let mut row = json!({
                "name": key.name,
                "before": unit.number(own[0]),
                "after": unit.number(own[1]),
                "significant": is_significant,
                "before_total": unit.number(total[0]),
                "after_total": unit.number(total[1]),
            });
            extend(&mut row, place(key, function.as_ref()));
            row
        });
        let rows: Vec<_> = rows.collect();
        if sink.format == Format::Csv {
            let columns = [
                "name",
                "before",
                "after",
                "significant",
                "before_total",
                "after_total",
                "function",
                "file",
                "line",
            ];
            return write_csv(sink.out, &columns, &rows);
        }
        let [before, after] = runs.each_ref().map(|Named { name, selected }| {
            json!({"profile": name, "total": unit.number(selected.total()), "wall_seconds": seconds(selected.profile.run.wall_nanos)})
        });
        let fields = json!({
            "metric": first.metric().name(first.profile), "unit": unit.word(), "before": before, "after": after,
            "false_alarm_rate": FALSE_ALARMS, "note": NOISE, "warnings": caveats, "rows": rows,
        });
        return write_json(sink.out, fields);
    }
    let (totals, walls) = (
        runs.each_ref().map(|run| run.selected.total()),
        runs.each_ref().map(|run| run.selected.profile.run.wall_nanos),
    );
    for (label, Named { name, selected }) in ["Before   ", "After    "].into_iter().zip(runs) {
        let (run, tags) = (&selected.profile.run, selected.profile.run.notes.tag_list());
        let tags = if tags.is_empty() { tags } else { format!(" ({tags})") };
        let (elapsed, total) =
            (seconds_of(run.wall_nanos, walls[0]), unit.amount(selected.total()));
        sink.screen.paragraph(
            sink.out,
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
    sink.screen.paragraph(sink.out, "Change   ", &change)?;
    caveats.iter().try_for_each(|caveat| sink.screen.paragraph(sink.out, "Warning  ", caveat))?;
    writeln!(sink.out)?;
    if changes.is_empty() {
        return writeln!(sink.out, "{}", nothing_matches(first));
    }
    let rows = changes.iter().map(|Change { key, function, own, is_significant, .. }| {
        let mark = if *is_significant { "*" } else { "" };
        let figures = [
            unit.cell(Some(own[0])),
            unit.cell(Some(own[1])),
            signed(&unit, *own),
            relative(*own),
            mark.into(),
        ];
        [&figures[..], &name_cells(key, function.as_ref())].concat()
    });
    let columns = ["Before", "After", "Change", "", ""].map(Column::Number);
    let columns =
        [&columns[..], &[Column::Name(report::heading(by)), Column::Detail("Function")]].concat();
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())?;
    let meaning = format!(
        "More than sampling error explains: that alone marks any row in at most {:.0}% of comparisons. {NOISE}",
        100.0 * FALSE_ALARMS
    );
    writeln!(sink.out)?;
    sink.screen.paragraph(sink.out, "* ", &meaning)
}

/// A frame is as wide as its code was in the run that gave it more, so what is gone shows too.
pub fn differential_flame_graph(
    runs: &[Named; 2],
    branches: &[ChangedBranch],
) -> io::Result<Option<String>> {
    let (unit, whole) = (
        larger(runs),
        branches.iter().filter(|branch| branch.depth == 0).map(|root| root.room).sum::<u64>(),
    );
    let frames = branches.iter().map(|branch| {
        let [before, after] = branch.total;
        let change = before.abs_diff(after) as f64 / before.max(after) as f64;
        let (full, strength) = (
            if after > before { GREW } else { SHRANK },
            if branch.is_significant { 0.2 + 0.8 * change } else { 0.0 },
        );
        let colour = [0, 1, 2].map(|at| {
            (f64::from(UNCHANGED[at]) * (1.0 - strength) + f64::from(full[at]) * strength) as u8
        });
        let name = format!(
            "{}: {} to {}",
            short_name(&branch.name),
            unit.cell(Some(before)),
            unit.amount(after)
        );
        Frame { depth: branch.depth, name, total: branch.room, colour }
    });
    let [before, after] =
        runs.each_ref().map(|run| flame::shortened(std::slice::from_ref(&run.name)));
    let legend = vec![
        ("grew", GREW),
        ("shrank", SHRANK),
        ("within sampling error. Widths are the larger of the two runs", UNCHANGED),
    ];
    let (title, is_time) =
        (format!("{} from {before} to {after}", unit.title()), runs[0].selected.metric().is_time());
    flame::draw(frames, whole, Caption { title, legend, is_time, hangs: false, has_figures: true })
}
