//! A call tree as an indented table.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::json;

use super::data::{record, write_rows};
use super::report::NO_TIME;
use super::table::{Column, write_table};
use super::units::{percent, seconds, seconds_of};
use super::{Format, Sink};
use crate::analysis::{Branch, Selected};

/// Deeper frames show their depth as a number.
const DEEPEST_INDENT: usize = 24;
/// The numbers, and room for a name.
const OTHER_WIDTH: usize = 50;

pub fn tree(sink: &mut Sink, selected: &Selected, branches: &[Branch]) -> io::Result<()> {
    let (code, total) = (selected.code, selected.total);
    let module = |branch: &Branch| Some(code.module_of(branch.label.function()?)?.name());
    if sink.format != Format::Table {
        // A flat list, since parsers refuse objects that are nested thousands deep.
        let rows = branches.iter().map(|branch| {
            record(json!({
                "name": branch.label.name(code),
                "depth": branch.depth,
                "self": seconds(branch.own),
                "total": seconds(branch.total),
                "module": module(branch),
            }))
        });
        return write_rows(
            sink,
            total,
            &["name", "depth", "self", "total", "module"],
            rows.collect(),
        );
    }
    if branches.is_empty() {
        return writeln!(sink.out, "{NO_TIME}");
    }
    let deepest = sink.screen.width.map_or(DEEPEST_INDENT, |width| {
        (width.saturating_sub(OTHER_WIDTH) / 2).clamp(3, DEEPEST_INDENT)
    });
    let rows = branches.iter().map(|branch| {
        let indent = match branch.depth {
            depth if depth <= deepest => " ".repeat(2 * depth),
            depth => format!("{:>1$} ", format!("[{depth}]"), 2 * deepest - 1),
        };
        vec![
            percent(branch.total, total),
            seconds_of(branch.total, total),
            if branch.own > 0 { percent(branch.own, total) } else { String::new() },
            indent + &short_name(&branch.label.name(code)),
            module(branch).unwrap_or_default().into(),
        ]
    });
    let numbers = ["Total", "CPU s", "Self"].map(Column::Number);
    let columns = [&numbers[..], &[Column::Name("Function"), Column::Detail("Module")]].concat();
    write_table(sink.out, sink.screen, &columns, &rows.collect::<Vec<_>>())
}
