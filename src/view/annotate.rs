//! Source files with a cost beside each line.

use std::io;

use hpcrun_unwinder::short_name;
use serde_json::json;

use super::data::{record, write_rows};
use super::table::{Column, write_table};
use super::units::{percent, seconds, seconds_of};
use super::{Format, Sink};
use crate::analysis::{AnnotatedFile, Selected};

pub fn annotate(sink: &mut Sink, selected: &Selected, files: &[AnnotatedFile]) -> io::Result<()> {
    let (code, total) = (selected.code, selected.total);
    if sink.format != Format::Table {
        let lines = files
            .iter()
            .flat_map(|file| file.lines.iter().map(move |line| (code.file(file.file), line)));
        let rows = lines.map(|(file, line)| {
            record(json!({
                "name": format!("{}:{}", file.name(), line.number),
                "self": seconds(line.own),
                "total": seconds(line.total),
                "file": file.path,
                "line": line.number,
                "source": line.text,
            }))
        });
        return write_rows(
            sink,
            total,
            &["name", "self", "total", "file", "line", "source"],
            rows.collect(),
        );
    }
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
        let columns = [
            &["Self", "CPU s", "Total", "Line"].map(Column::Number)[..],
            &[Column::Detail("Source")],
        ]
        .concat();
        write_table(sink.out, sink.screen, &columns, &rows_of(file, total, source.text.is_some()))?;
    }
    Ok(())
}

fn rows_of(file: &AnnotatedFile, total: u64, marks_gaps: bool) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for run in file.lines.chunk_by(|a, b| b.number - a.number == 1) {
        if marks_gaps && !rows.is_empty() {
            rows.push(["", "", "", "…", ""].map(String::from).into());
        }
        rows.extend(run.iter().map(|line| {
            let unless_zero = |nanos, text: String| if nanos > 0 { text } else { String::new() };
            vec![
                unless_zero(line.own, percent(line.own, total)),
                unless_zero(line.own, seconds_of(line.own, total)),
                unless_zero(line.total, percent(line.total, total)),
                line.number.to_string(),
                line.text.unwrap_or_default().replace('\t', "    "),
            ]
        }));
    }
    rows
}
