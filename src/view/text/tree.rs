//! A call tree as an indented table.

use std::io;

use hpcrun_unwinder::short_name;

use crate::analysis::{Branch, Scope, Selected};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name};
use crate::view::table::{Costs, Figure, Part, Table, optional, plain};
use crate::view::units::nothing_matches;

/// Deeper frames show their depth as a number.
const DEEPEST_INDENT: usize = 24;
/// The width that indentation must leave for the numbers and a name.
const OTHER_WIDTH: usize = 50;

/// Most frames of a tree have no cost of their own, and zeros would hide those that do.
pub fn is_blank(figure: Figure, branch: &Branch) -> bool {
    figure == Figure::Share(Part::Own) && branch.own == 0
}

pub fn tree(output: &mut Output, selected: &Selected, branches: &[Branch]) -> io::Result<()> {
    let code = selected.code;
    let deepest = output.screen.width.map_or(DEEPEST_INDENT, |width| {
        (width.saturating_sub(OTHER_WIDTH) / 2).clamp(3, DEEPEST_INDENT)
    });
    let costs = Costs::new(selected, Scope::Code, Part::Total);
    // JSON is a flat list with depths, since parsers refuse objects that are nested thousands deep.
    let mut table = Table::<Branch>::new();
    table.data("name", |branch| plain(branch.label.name(code)));
    table.data("depth", |branch| plain(branch.depth)).in_json(false);
    costs.add_to(&mut table, |branch| &branch.amounts, is_blank);
    table.data("depth", |branch| plain(branch.depth)).in_csv(false);
    table.text(Name, "Function", |branch| {
        let indent = match branch.depth {
            depth if depth <= deepest => " ".repeat(2 * depth),
            depth => format!("{:>1$} ", format!("[{depth}]"), 2 * deepest - 1),
        };
        plain(indent + &short_name(&branch.label.name(code)))
    });
    table.column("module", Detail, "Module", |branch| {
        optional(branch.label.function().and_then(|id| Some(code.module_of(id)?.name())))
    });
    if output.format != Format::Table {
        return costs.write_data(output, &table, branches);
    }
    if branches.is_empty() {
        return writeln!(output.out, "{}", nothing_matches(selected));
    }
    table.write_text(output, branches)?;
    costs.write_notes(output)
}
