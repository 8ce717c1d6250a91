//! The runs before and after a change, side by side.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use super::report;
use crate::analysis::{By, Change, FALSE_ALARMS, Judgement, Key, NamedRun, Rise};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Section, Table, optional, plain};
use crate::view::units::{Unit, nothing_matches, seconds, seconds_of};

const NOISE: &str = "One pair of runs cannot rule out noise from the machine: repeat both before you trust a small change.";
const SPREAD: &str =
    "The figures are means, and a marked change is also beyond the spread between the runs.";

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

pub struct Comparison<'a> {
    /// The runs before, and those after.
    pub sides: [&'a [NamedRun<'a>]; 2],
    pub rise: Rise,
    pub gate: Option<Gate>,
    pub by: By,
    pub changes: Vec<Change>,
    pub caveats: Vec<String>,
}

pub struct Gate {
    /// The rise of the elapsed time that is allowed, as a fraction.
    pub limit: f64,
    /// The lines whose wall time has grown most.
    pub lines: Vec<Change>,
}

fn mean(side: &[NamedRun], of: fn(&NamedRun) -> u64) -> u64 {
    side.iter().map(of).sum::<u64>() / side.len() as u64
}

fn total(run: &NamedRun) -> u64 {
    run.selected.total()
}

fn elapsed(run: &NamedRun) -> u64 {
    run.selected.profile.run.wall_nanos
}

impl Comparison<'_> {
    fn note(&self) -> &'static str {
        if self.rise.interval.is_some() { SPREAD } else { NOISE }
    }

    fn interval_text(&self) -> String {
        let text = |[low, high]: [f64; 2]| {
            format!(" (95% interval {:+.1}% to {:+.1}%)", 100.0 * low, 100.0 * high)
        };
        self.rise.interval.map(text).unwrap_or_default()
    }

    /// The gate's outcome, and then the lines that account for a rise.
    pub fn gate_sentences(&self) -> Vec<String> {
        let Some(Gate { limit, lines }) = &self.gate else { return Vec::new() };
        let change = format!(
            "the elapsed time changed by {:+.1}%{}",
            100.0 * self.rise.value,
            self.interval_text()
        );
        let (judgement, limit) =
            (self.rise.judge(*limit), format!("the limit of {}%", (1e4 * limit).round() / 100.0));
        let outcome = match judgement {
            Judgement::Within => format!("passed: {change}, which is within {limit}."),
            Judgement::Over => format!("FAILED: {change}, which is over {limit}."),
            Judgement::TooNoisy => format!(
                "the runs are too noisy to judge: {change}, against {limit}. Record more runs, or use a quieter machine."
            ),
        };
        let line = |row: &Change| {
            format!(
                "{} +{:.2} s ({})",
                short_name(&row.key.name),
                seconds(row.own[1] - row.own[0]),
                relative(row.own)
            )
        };
        let lines = Some(Vec::from_iter(lines.iter().map(line)))
            .filter(|own| !own.is_empty() && judgement != Judgement::Within);
        [outcome]
            .into_iter()
            .chain(lines.map(|own| {
                format!("The wall time of all workers grew most in {}.", own.join(", "))
            }))
            .collect()
    }

    fn fields(&self, unit: Unit) -> Value {
        let [before, after] = self.sides.map(|side| {
            let runs = side.iter().map(|run| json!({"profile": run.name, "total": unit.number(total(run)), "wall_seconds": seconds(elapsed(run))}));
            json!({"profile": side[0].name, "total": unit.number(mean(side, total)), "wall_seconds": seconds(mean(side, elapsed)), "runs": Value::from_iter(runs)})
        });
        let gate = self.gate.as_ref().map(|Gate { limit, lines }| {
            let line = |row: &Change| json!({"name": row.key.name, "file": row.key.file, "line": row.key.line, "before": seconds(row.own[0]), "after": seconds(row.own[1])});
            let result = ["passed", "failed", "too_noisy"][self.rise.judge(*limit) as usize];
            json!({"limit": limit, "result": result, "lines": Value::from_iter(lines.iter().map(line))})
        });
        let (first, Rise { value, interval }) = (&self.sides[0][0].selected, self.rise);
        json!({
            "metric": first.metric().name(first.profile), "unit": unit.word(), "before": before, "after": after,
            "elapsed_change": {"value": value, "low": interval.map(|own| own[0]), "high": interval.map(|own| own[1])},
            "gate": gate, "false_alarm_rate": FALSE_ALARMS, "note": self.note(), "warnings": self.caveats,
        })
    }
}

pub fn diff(output: &mut Output, comparison: &Comparison) -> io::Result<()> {
    let Comparison { sides, changes, .. } = comparison;
    let unit = Unit::of_larger(sides.map(|side| &side[0]));
    let table = columns(unit, comparison.by);
    if output.format != Format::Table {
        return table.write_data(output, comparison.fields(unit), changes);
    }
    let [totals, walls] =
        [total, elapsed].map(|of: fn(&NamedRun) -> u64| sides.map(|side| mean(side, of)));
    for (at, label) in ["Before   ", "After    "].into_iter().enumerate() {
        let (side, time) =
            (sides[at], |nanos: Option<u64>| seconds_of(nanos.unwrap_or(0), walls[0]));
        let tags = side[0].selected.profile.run.notes.tag_list();
        let (name, range) = match side.len() - 1 {
            0 => (
                side[0].name.clone() + &if tags.is_empty() { tags } else { format!(" ({tags})") },
                String::new(),
            ),
            more => (
                format!("{} and {more} more", side[0].name),
                format!(
                    " on average ({} to {})",
                    time(side.iter().map(elapsed).min()),
                    time(side.iter().map(elapsed).max())
                ),
            ),
        };
        output.paragraph(
            label,
            &format!(
                "{name}: {} s elapsed{range}, {} {}",
                time(Some(walls[at])),
                unit.title(),
                unit.amount(totals[at])
            ),
        )?;
    }
    let speed = walls[0] as f64 / walls[1].max(1) as f64;
    let change = format!(
        "elapsed {}{}, {} {}: a speed-up of {speed:.2}",
        relative(walls),
        comparison.interval_text(),
        unit.title(),
        relative(totals)
    );
    output.paragraph("Change   ", &change)?;
    ["Gate     ", "Cause    "]
        .into_iter()
        .zip(comparison.gate_sentences())
        .try_for_each(|own| output.paragraph(own.0, &own.1))?;
    comparison.caveats.iter().try_for_each(|caveat| output.paragraph("Warning  ", caveat))?;
    writeln!(output.out)?;
    if changes.is_empty() {
        return writeln!(output.out, "{}", nothing_matches(&sides[0][0].selected));
    }
    table.write_text(output, changes)?;
    let meaning = format!(
        "More than sampling error explains: that alone marks any row in at most {:.0}% of comparisons. {}",
        100.0 * FALSE_ALARMS,
        comparison.note()
    );
    writeln!(output.out)?;
    output.paragraph("* ", &meaning)
}
