//! Instructions between their source lines, with a cost beside each.

use std::io;

use hpcrun_unwinder::short_name;
use rustc_hash::FxHashMap;
use serde_json::json;

use super::figures::Figures;
use super::table::{Column, write_table};
use super::units::{Unit, percent};
use super::{Format, Sink};
use crate::analysis::{Amount, AnnotatedRoutine, Instruction, Scope, Selected};
use crate::model::{Code, FileId, inert};

const NOT_DECODED: &str = "(unknown)";
/// Deeper loops get no more bars.
const DEEPEST: usize = 16;

struct Texts<'a>(&'a Code, FxHashMap<FileId, Vec<&'a str>>);

impl<'a> Texts<'a> {
    fn of(&mut self, instruction: &Instruction) -> Option<&'a str> {
        let (_, number, file) = instruction.line?;
        let (file, code) = (file?, self.0);
        let lines = self
            .1
            .entry(file)
            .or_insert_with(|| code.file(file).text.iter().flat_map(|text| text.lines()).collect());
        Some(lines.get((number as usize).wrapping_sub(1))?.trim())
    }
}

pub fn assembly(
    sink: &mut Sink,
    selected: &Selected,
    routines: &[AnnotatedRoutine],
) -> io::Result<()> {
    let (code, figures) = (selected.code, Figures::new(selected, Scope::Code, |amount| amount.own));
    let mut texts = Texts(code, FxHashMap::default());
    if sink.format != Format::Table {
        let all = routines
            .iter()
            .flat_map(|one| one.instructions.iter().map(move |own| (one.routine, own)));
        let rows = all.map(|(routine, own)| {
            let facts = json!({
                "function": code.function(routine.function).name,
                "instruction": own.code.text.as_deref().unwrap_or(NOT_DECODED),
                "callee": own.code.callee,
                "depth": own.code.depth,
                "file": own.line.map(|line| line.0),
                "line": own.line.map(|line| line.1),
                "source": texts.of(own),
            });
            figures.row(format!("{:#x}", own.code.address), &own.amounts, facts)
        });
        let columns = [
            "name",
            "self",
            "total",
            "function",
            "instruction",
            "callee",
            "depth",
            "file",
            "line",
            "source",
        ];
        return figures.write_rows(sink, &columns, rows.collect());
    }
    let mut columns = Vec::from(["Self", &figures.main_heading, "Total"].map(Column::Number));
    columns.extend(
        figures
            .columns()
            .chain([Column::Number("Address"), Column::Detail("Loops and instructions")]),
    );
    for (index, AnnotatedRoutine { routine, instructions }) in routines.iter().enumerate() {
        let module = code.module_of(routine.function).map_or("", |module| module.name());
        let title = format!("{} in {module}", short_name(&code.function(routine.function).name));
        writeln!(
            sink.out,
            "{}{}",
            if index > 0 { "\n" } else { "" },
            sink.screen.bold(&inert(&title))
        )?;
        let (mut rows, mut shown) = (Vec::new(), None);
        for own in instructions {
            let bars = "| ".repeat(DEEPEST.min(own.code.depth as usize));
            if let Some((path, number, _)) = own.line.filter(|_| own.line != shown) {
                let (name, text) =
                    (path.rsplit('/').next().unwrap_or(path), texts.of(own).unwrap_or_default());
                let source = format!("{bars}{name}:{number}  {}", text.replace('\t', " "));
                rows.push([vec![String::new(); columns.len() - 1], vec![source]].concat());
                shown = own.line;
            }
            let callee = own
                .code
                .callee
                .map(|callee| format!(" <{}>", short_name(callee)))
                .unwrap_or_default();
            let text =
                format!("{bars}    {}{callee}", own.code.text.as_deref().unwrap_or(NOT_DECODED));
            rows.push(
                [costs(selected, &figures, own), vec![format!("{:x}", own.code.address), text]]
                    .concat(),
            );
        }
        write_table(sink.out, sink.screen, &columns, &rows)?;
    }
    let skid = "A sample usually lands on the instruction after the one that took the time.";
    sink.screen.paragraph(sink.out, "", skid)?;
    figures.write_notes(sink)
}

fn costs(selected: &Selected, figures: &Figures, instruction: &Instruction) -> Vec<String> {
    let Amount { own, total } = instruction.main();
    let has_cost = instruction.amounts.iter().flatten().any(|amount| amount.own > 0);
    let main = [
        (own > 0, percent(own, selected.total())),
        (own > 0, Unit::main(selected).cell(Some(own))),
        (total > own, percent(total, selected.total())),
    ];
    let beside = figures.cells(&instruction.amounts).into_iter().map(|cell| (has_cost, cell));
    main.into_iter()
        .chain(beside)
        .map(|(is_shown, cell)| if is_shown { cell } else { String::new() })
        .collect()
}
