//! Instructions between their source lines, with a cost beside each.

use std::io;

use hpcrun_unwinder::short_name;

use super::annotate;
use super::source::SourceTexts;
use crate::analysis::{Amount, AnnotatedInstruction, AnnotatedRoutine, Scope, Selected};
use crate::model::inert;
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Number};
use crate::view::table::{Costs, Figure, Part, Table, optional, plain};

const NOT_DECODED: &str = "(unknown)";
/// Each enclosing loop is drawn as a bar, up to this many.
const MOST_BARS: usize = 16;
const SKID: &str = "A sample usually lands on the instruction after the one that took the time.";

#[derive(Clone, Copy)]
struct AssemblyRow<'a> {
    function: &'a str,
    instruction: &'a AnnotatedInstruction<'a>,
    source: Option<&'a str>,
    /// The row shows the source line that starts at the instruction, and not the instruction.
    is_source: bool,
}

impl AssemblyRow<'_> {
    fn text(&self) -> String {
        let AnnotatedInstruction { code, line, .. } = self.instruction;
        let bars = "| ".repeat(MOST_BARS.min(code.depth as usize));
        if let Some((path, number, _)) = line.filter(|_| self.is_source) {
            let name = path.rsplit('/').next().unwrap_or(path);
            return format!(
                "{bars}{name}:{number}  {}",
                self.source.unwrap_or_default().replace('\t', " ")
            );
        }
        let callee = code.callee.map(|callee| format!(" <{}>", short_name(callee)));
        format!(
            "{bars}    {}{}",
            code.text.as_deref().unwrap_or(NOT_DECODED),
            callee.unwrap_or_default()
        )
    }
}

/// Only a call has a total that differs from its own cost.
fn is_blank(figure: Figure, row: &AssemblyRow) -> bool {
    let Amount { own, total } = row.instruction.main();
    match figure {
        _ if row.is_source => true,
        Figure::Share(Part::Total) => total <= own,
        _ => annotate::is_blank(figure, &row.instruction.amounts),
    }
}

fn columns<'a>(costs: &'a Costs) -> Table<'a, AssemblyRow<'a>> {
    let mut table = Table::<AssemblyRow>::new();
    table.data("name", |row| plain(format!("{:#x}", row.instruction.code.address)));
    costs.add_to(&mut table, |row| &row.instruction.amounts, is_blank);
    table.data("function", |row| plain(row.function));
    table.data("instruction", |row| {
        plain(row.instruction.code.text.as_deref().unwrap_or(NOT_DECODED))
    });
    table.data("callee", |row| optional(row.instruction.code.callee));
    table.data("depth", |row| plain(row.instruction.code.depth));
    table.data("file", |row| optional(row.instruction.line.map(|line| line.0)));
    table.data("line", |row| optional(row.instruction.line.map(|line| line.1)));
    table.data("source", |row| optional(row.source));
    table
        .text(Number, "Address", |row| plain(format!("{:x}", row.instruction.code.address)))
        .blank_if(|row| row.is_source);
    table.text(Detail, "Loops and instructions", |row| plain(row.text()));
    table
}

fn rows_of<'a>(
    selected: &Selected<'a>,
    annotated: &'a AnnotatedRoutine,
    texts: &mut SourceTexts<'a>,
) -> Vec<AssemblyRow<'a>> {
    let function = &selected.code.function(annotated.routine.function).name;
    let mut rows = Vec::new();
    let mut shown_line = None;
    for instruction in &annotated.instructions {
        let source = instruction.line.and_then(|(_, number, file)| texts.line(file?, number));
        let row = AssemblyRow { function, instruction, source, is_source: false };
        if instruction.line.is_some() && instruction.line != shown_line {
            rows.push(AssemblyRow { is_source: true, ..row });
            shown_line = instruction.line;
        }
        rows.push(row);
    }
    rows
}

pub fn assembly(
    output: &mut Output,
    selected: &Selected,
    routines: &[AnnotatedRoutine],
) -> io::Result<()> {
    let code = selected.code;
    let costs = Costs::new(selected, Scope::Code, Part::Own);
    let table = columns(&costs);
    let mut texts = SourceTexts::new(code);
    if output.format != Format::Table {
        let rows = routines.iter().flat_map(|routine| rows_of(selected, routine, &mut texts));
        let rows: Vec<_> = rows.filter(|row| !row.is_source).collect();
        return costs.write_data(output, &table, &rows);
    }
    for (index, annotated) in routines.iter().enumerate() {
        let function = annotated.routine.function;
        let module = code.module_of(function).map_or("", |module| module.name());
        let title = format!("{} in {module}", short_name(code.label(function)));
        let gap = if index > 0 { "\n" } else { "" };
        writeln!(output.out, "{gap}{}", output.screen.bold(&inert(&title)))?;
        table.write_text(output, &rows_of(selected, annotated, &mut texts))?;
    }
    output.paragraph("", SKID)?;
    costs.write_notes(output)
}
