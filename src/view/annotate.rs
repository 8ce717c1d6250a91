//! Source files with a cost beside each line.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::json;

use super::figures::Figures;
use super::table::{Column, write_table};
use super::units::{Unit, percent};
use super::{Format, Sink};
use crate::analysis::{AnnotatedFile, Scope, Selected};

pub fn annotate(sink: &mut Sink, selected: &Selected, files: &[AnnotatedFile]) -> io::Result<()> {
    let (code, figures) = (selected.code, Figures::new(selected, Scope::Code, |amount| amount.own));
    if sink.format != Format::Table {
        let lines = files
            .iter()
            .flat_map(|file| file.lines.iter().map(move |line| (code.file(file.file), line)));
        let rows = lines.map(|(file, line)| {
            let facts = json!({"file": file.path, "line": line.number, "source": line.text});
            figures.row(format!("{}:{}", file.name(), line.number), &line.amounts, facts)
        });
        return figures.write_rows(
            sink,
            &["name", "self", "total", "file", "line", "source"],
            rows.collect(),
        );
    }
    let columns = columns(&figures);
    for (index, file) in files.iter().enumerate() {
        let source = code.file(file.file);
        let function =
            file.function.map(|id| format!("{} in ", short_name(&code.function(id).name)));
        writeln!(
            sink.out,
            "{}",
            if index > 0 { "\n" } else { "" }.to_owned()
                + &sink
                    .screen
                    .bold(&crate::model::inert(&(function.unwrap_or_default() + &source.path)))
        )?;
        if source.text.is_none() {
            let advice = "The merge did not find this file. Point it there with `hpcrun-rs merge --source-map OLD=NEW`.";
            sink.screen.paragraph(sink.out, "", advice)?;
        }
        write_table(sink.out, sink.screen, &columns, &rows_of(selected, &figures, file))?;
    }
    figures.write_notes(sink)
}

pub fn columns<'a>(figures: &'a Figures) -> Vec<Column<'a>> {
    let mut columns = Vec::from(["Self", &figures.main_heading, "Total"].map(Column::Number));
    columns.extend(figures.columns().chain([Column::Number("Line"), Column::Detail("Source")]));
    columns
}

/// The last cell but one has the line's number.
pub fn rows_of(selected: &Selected, figures: &Figures, file: &AnnotatedFile) -> Vec<Vec<String>> {
    let (total, unit, mut rows) = (selected.total(), Unit::main(selected), Vec::new());
    let blanks = |count| vec![String::new(); count + figures.columns().count()];
    for run in file.lines.chunk_by(|a, b| b.number - a.number == 1) {
        if selected.code.file(file.file).text.is_some() && !rows.is_empty() {
            rows.push([blanks(3), vec!["…".into(), String::new()]].concat());
        }
        rows.extend(run.iter().map(|line| {
            let unless_zero = |cost, text: String| if cost > 0 { text } else { String::new() };
            let has_cost = line.amounts.iter().flatten().any(|amount| amount.own > 0);
            let main = vec![
                unless_zero(line.own, percent(line.own, total)),
                unless_zero(line.own, unit.cell(Some(line.own))),
                unless_zero(line.total, percent(line.total, total)),
            ];
            let beside = if has_cost { figures.cells(&line.amounts) } else { blanks(0) };
            let text = line.text.unwrap_or_default().replace('\t', "    ");
            [main, beside, vec![line.number.to_string(), text]].concat()
        }));
    }
    rows
}
