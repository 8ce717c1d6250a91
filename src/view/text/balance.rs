//! The spread of each row over ranks or threads.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::json;

use super::report::{self, Facts};
use crate::analysis::{Balance, By, Selected, Split};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Number};
use crate::view::table::{Cell, Section, Table, optional, plain};
use crate::view::units::{Unit, counted, nothing_matches};

pub fn balance(
    output: &mut Output,
    selected: &Selected,
    by: By,
    balance: &Balance,
) -> io::Result<()> {
    let unit = Unit::main(selected);
    let noun = if balance.across == Split::Rank { "rank" } else { "thread" };
    let spreads = &balance.rows;
    let facts = report::facts(selected, spreads.iter().map(|spread| &spread.row));
    let rows: Vec<_> = facts.into_iter().enumerate().collect();

    let mut table = Table::<(usize, Facts)>::new();
    table.data("name", |(_, facts)| plain(facts.row.subject.name(selected, by, str::to_owned)));
    table.column("min", Number, "Min", |&(at, _)| unit.cell(spreads[at].min));
    table
        .column("min_at", Number, "at", |&(at, _)| plain(&*spreads[at].min_at))
        .section(Section::Detail);
    table.column("mean", Number, "Mean", |&(at, _)| unit.cell(spreads[at].mean));
    table.column("max", Number, "Max", |&(at, _)| unit.cell(spreads[at].max));
    table
        .column("max_at", Number, "at", |&(at, _)| plain(&*spreads[at].max_at))
        .section(Section::Detail);
    table.text(Number, "Max/mean", |&(at, _)| {
        Cell::Decimal(spreads[at].max as f64 / spreads[at].mean.max(1) as f64, 2)
    });
    table.text(Name, report::heading(by), |(_, facts)| {
        plain(facts.row.subject.name(selected, by, short_name))
    });
    table.text(Detail, "Function", |(_, Facts { row, .. })| {
        let function = row.function.filter(|_| by == By::Line && row.line.is_some());
        optional(function.map(|id| short_name(selected.code.label(id))))
    });
    for (key, _, cell) in report::PLACE {
        table.data(key, move |(_, facts)| cell(facts)).section(Section::Detail);
    }

    if output.format != Format::Table {
        let metric = selected.metric().name(selected.profile);
        let fields = json!({"metric": metric, "unit": unit.word(), "across": noun});
        return table.write_data(output, fields, &rows);
    }
    if rows.is_empty() {
        return writeln!(output.out, "{}", nothing_matches(selected));
    }
    let across = counted(balance.participants, noun);
    output.paragraph("", &format!("{} in {}, across {across}", unit.title(), unit.word()))?;
    table.write_text(output, &rows)
}
