//! Source files with a cost beside each line.

use std::io;

use hpcrun_unwinder::short_name;

use crate::analysis::{Amount, AnnotatedFile, Scope, Selected};
use crate::model::{SourceFile, inert};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Number};
use crate::view::table::{Costs, Figure, Part, Table, main_amount, optional, plain};

const NO_TEXT: &str = "The merge did not find this file as it was compiled. Point it there with \
    `hpcrun-rs merge --source-map OLD=NEW`.";
const NEWER: &str = "This file was changed after the build, so its text may not match the lines.";

pub struct SourceRow<'a> {
    file: &'a SourceFile,
    label: &'a str,
    /// `None` stands for lines that are left out.
    pub number: Option<u32>,
    text: Option<&'a str>,
    pub amounts: &'a [Option<Amount>],
}

/// In a listing most lines cost nothing, and zeros would hide those that do.
pub fn is_blank(figure: Figure, amounts: &[Option<Amount>]) -> bool {
    match figure {
        Figure::Share(Part::Own) | Figure::Amount(0) => main_amount(amounts).own == 0,
        Figure::Share(Part::Total) => main_amount(amounts).total == 0,
        _ => amounts.iter().flatten().all(|amount| amount.own == 0),
    }
}

pub fn columns<'a>(costs: &'a Costs) -> Table<'a, SourceRow<'a>> {
    let mut table = Table::<SourceRow>::new();
    table.data("name", |row| optional(row.number.map(|number| format!("{}:{number}", row.label))));
    costs.add_to(&mut table, |row| row.amounts, |figure, row| is_blank(figure, row.amounts));
    table.data("file", |row| plain(&*row.file.path));
    table.column("line", Number, "Line", |row| row.number.map_or_else(|| plain("…"), plain));
    table.data("source", |row| optional(row.text));
    table.text(Detail, "Source", |row| optional(row.text.map(|text| text.replace('\t', "    "))));
    table
}

/// The lines of a file, with a row for each gap in its text.
pub fn rows_of<'a>(selected: &Selected<'a>, annotated: &'a AnnotatedFile) -> Vec<SourceRow<'a>> {
    let (file, label) =
        (selected.code.file(annotated.file), selected.code.file_label(annotated.file));
    let mut rows = Vec::new();
    for run in annotated.lines.chunk_by(|a, b| b.number - a.number == 1) {
        if file.text.is_some() && !rows.is_empty() {
            rows.push(SourceRow { file, label, number: None, text: None, amounts: &[] });
        }
        rows.extend(run.iter().map(|line| SourceRow {
            file,
            label,
            number: Some(line.number),
            text: line.text,
            amounts: &line.amounts,
        }));
    }
    rows
}

pub fn annotate(
    output: &mut Output,
    selected: &Selected,
    files: &[AnnotatedFile],
) -> io::Result<()> {
    let code = selected.code;
    let costs = Costs::new(selected, Scope::Code, Part::Own);
    let table = columns(&costs);
    if output.format != Format::Table {
        let rows = files.iter().flat_map(|file| rows_of(selected, file));
        let rows: Vec<_> = rows.filter(|row| row.number.is_some()).collect();
        return costs.write_data(output, &table, &rows);
    }
    for (index, file) in files.iter().enumerate() {
        let source = code.file(file.file);
        let function = file.function.map(|id| format!("{} in ", short_name(code.label(id))));
        let title = output.screen.bold(&inert(&(function.unwrap_or_default() + &source.path)));
        writeln!(output.out, "{}{title}", if index > 0 { "\n" } else { "" })?;
        if source.text.is_none() {
            output.paragraph("", NO_TEXT)?;
        } else if source.is_newer {
            output.paragraph("", NEWER)?;
        }
        table.write_text(output, &rows_of(selected, file))?;
    }
    costs.write_notes(output)
}
