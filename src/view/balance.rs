//! The spread of each row over ranks or threads.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Value, json};

use super::data::{write_csv, write_json};
use super::table::{Column, write_table};
use super::units::{Unit, counted, nothing_matches};
use super::{Format, Sink, report};
use crate::analysis::{Balance, By, Selected, Split};

pub fn balance(sink: &mut Sink, selected: &Selected, by: By, balance: &Balance) -> io::Result<()> {
    let (unit, party) =
        (Unit::main(selected), if balance.across == Split::Rank { "rank" } else { "thread" });
    if sink.format != Format::Table {
        let rows: Vec<_> = balance.rows.iter().map(|spread| spread.row.clone()).collect();
        let rows = report::records(selected, by, &rows).into_iter().zip(&balance.rows).map(
            |(facts, spread)| {
                let mut row = json!({
                    "name": facts["name"],
                    "min": unit.number(spread.min),
                    "mean": unit.number(spread.mean),
                    "max": unit.number(spread.max),
                    "min_at": spread.min_at,
                    "max_at": spread.max_at,
                });
                let known = PLACE.into_iter().filter(|&key| !facts[key].is_null());
                known.for_each(|key| row[key] = facts[key].clone());
                row
            },
        );
        let (rows, metric): (Vec<Value>, _) =
            (rows.collect(), selected.metric().name(selected.profile));
        return match sink.format {
            Format::Csv => write_csv(
                sink.out,
                &[&["name", "min", "mean", "max", "min_at", "max_at"][..], &PLACE].concat(),
                &rows,
            ),
            _ => write_json(
                sink.out,
                json!({"metric": metric, "unit": unit.word(), "across": party, "rows": rows}),
            ),
        };
    }
    if balance.rows.is_empty() {
        return writeln!(sink.out, "{}", nothing_matches(selected));
    }
    let title =
        format!("{} in {}, across {}", unit.title(), unit.word(), counted(balance.parties, party));
    sink.screen.paragraph(sink.out, "", &title)?;
    let rows = balance.rows.iter().map(|spread| {
        let function = spread.row.function.filter(|_| by == By::Line && spread.row.line.is_some());
        vec![
            unit.cell(Some(spread.min)),
            spread.min_at.clone(),
            unit.cell(Some(spread.mean)),
            unit.cell(Some(spread.max)),
            spread.max_at.clone(),
            format!("{:.2}", spread.max as f64 / spread.mean.max(1) as f64),
            spread.row.subject.name(selected, by, short_name),
            function.map(|id| short_name(&selected.code.function(id).name)).unwrap_or_default(),
        ]
    });
    let numbers = ["Min", "at", "Mean", "Max", "at", "Max/mean"].map(Column::Number);
    let columns =
        [&numbers[..], &[Column::Name(report::heading(by)), Column::Detail("Function")]].concat();
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())
}

const PLACE: [&str; 5] = ["function", "file", "line", "module", "callee"];
