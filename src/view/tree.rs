//! A call tree as an indented table.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::json;

use super::figures::Figures;
use super::table::{Column, write_table};
use super::units::{Unit, nothing_matches, percent};
use super::{Format, Sink};
use crate::analysis::{Branch, Scope, Selected};

/// Deeper frames show their depth as a number.
const DEEPEST_INDENT: usize = 24;
/// The numbers, and room for a name.
const OTHER_WIDTH: usize = 50;

pub fn tree(sink: &mut Sink, selected: &Selected, branches: &[Branch]) -> io::Result<()> {
    let (code, total) = (selected.code, selected.total());
    let module = |branch: &Branch| Some(code.module_of(branch.label.function()?)?.name());
    let (figures, unit) =
        (Figures::new(selected, Scope::Code, |amount| amount.total), Unit::main(selected));
    if sink.format != Format::Table {
        // A flat list, since parsers refuse objects that are nested thousands deep.
        let rows = branches.iter().map(|branch| {
            let facts = json!({"depth": branch.depth, "module": module(branch)});
            figures.row(branch.label.name(code), &branch.amounts, facts)
        });
        return figures.write_rows(
            sink,
            &["name", "depth", "self", "total", "module"],
            rows.collect(),
        );
    }
    if branches.is_empty() {
        return writeln!(sink.out, "{}", nothing_matches(selected));
    }
    let deepest = sink.screen.width.map_or(DEEPEST_INDENT, |width| {
        (width.saturating_sub(OTHER_WIDTH) / 2).clamp(3, DEEPEST_INDENT)
    });
    let rows = branches.iter().map(|branch| {
        let indent = match branch.depth {
            depth if depth <= deepest => " ".repeat(2 * depth),
            depth => format!("{:>1$} ", format!("[{depth}]"), 2 * deepest - 1),
        };
        let own = if branch.own > 0 { percent(branch.own, total) } else { String::new() };
        let name = indent + &short_name(&branch.label.name(code));
        [
            vec![percent(branch.total, total), unit.cell(Some(branch.total)), own],
            figures.cells(&branch.amounts),
            vec![name, module(branch).unwrap_or_default().into()],
        ]
        .concat()
    });
    let main = &figures.main_heading;
    let mut columns = Vec::from(["Total", main, "Self"].map(Column::Number));
    columns.extend(figures.columns().chain([Column::Name("Function"), Column::Detail("Module")]));
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())?;
    figures.write_notes(sink)
}
