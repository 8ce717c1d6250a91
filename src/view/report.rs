//! The top-N table.

use std::cell::LazyCell;
use std::io;

use hpcrun_unwinder::short_name;
use rustc_hash::FxHashMap;
use serde_json::{Map, Value, json};

use super::data::extend;
use super::figures::Figures;
use super::table::{Column, write_table};
use super::units::{Unit, nothing_matches, percent};
use super::{Format, Sink, loops};
use crate::analysis::{By, Detail, LoopFacts, Row, Scope, Selected, Subject, details, loop_facts};
use crate::model::{FileId, Id};

pub const NO_LOOPS: &str =
    "No sample of this selection is in a loop of the program or its libraries.";

/// What is known of a row besides its name.
#[derive(Default)]
struct Facts<'a> {
    function: Option<&'a str>,
    callee: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    source: Option<&'a str>,
    module: Option<&'a str>,
    host: Option<&'a str>,
    thread: Option<&'a crate::model::Thread>,
    parts: Vec<(Detail, u64)>,
    of_loop: LoopFacts,
}

fn facts<'a>(selected: &Selected<'a>, rows: &[Row]) -> Vec<Facts<'a>> {
    let (code, hosts) = (selected.code, &selected.profile.hosts);
    let mut texts = FxHashMap::<FileId, Vec<&str>>::default();
    let of_loops = LazyCell::new(|| loop_facts(selected, 0));
    let facts_of = |row: &Row| {
        let mut facts = Facts {
            function: row.function.map(|id| code.function(id).name.as_str()),
            module: row.function.and_then(|id| code.module_of(id)).map(|module| module.name()),
            file: row.line.map(|line| code.file(line.file).path.as_str()),
            ..Facts::default()
        };
        match row.subject {
            Subject::Line { line, callee } => {
                let lines =
                    || code.file(line.file).text.iter().flat_map(|text| text.lines()).collect();
                let text = texts.entry(line.file).or_insert_with(lines);
                facts.source =
                    text.get((line.number as usize).wrapping_sub(1)).map(|text| text.trim());
                facts.line = Some(line.number);
                facts.callee = callee.map(|id| code.function(id).name.as_str());
            }
            Subject::File(file) => facts.file = Some(&code.file(file).path),
            Subject::Module(module) => facts.module = Some(code.modules[module.index()].name()),
            Subject::Rank(_, host) => facts.host = Some(&hosts[host.index()].name),
            Subject::Thread(index) => {
                let thread = selected.threads[index];
                (facts.thread, facts.host) =
                    (Some(thread), Some(hosts[thread.host.index()].name.as_str()));
            }
            Subject::Category(category) => facts.parts = details(selected, category),
            Subject::Loop(id) => facts.of_loop = of_loops[id.index()].clone(),
            Subject::Function(_) | Subject::Host(_) => {}
        }
        facts
    };
    rows.iter().map(facts_of).collect()
}

pub fn figures<'a>(selected: &'a Selected, by: By) -> Figures<'a> {
    Figures::new(selected, by.scope(), |amount| amount.own)
}

pub fn records(selected: &Selected, by: By, rows: &[Row]) -> Vec<Value> {
    let figures = figures(selected, by);
    let records = rows.iter().zip(facts(selected, rows)).map(|(row, facts)| {
        let unit = Unit::main(selected);
        let parts: Map<_, _> = facts
            .parts
            .iter()
            .map(|&(part, cost)| (part.name().into(), unit.number(cost)))
            .collect();
        let place = json!({
            "function": facts.function,
            "file": facts.file,
            "line": facts.line,
            "module": facts.module,
            "callee": facts.callee,
            "source": facts.source,
            "host": facts.host,
            "thread_name": facts.thread.map(|thread| &thread.name),
            "pid": facts.thread.map(|thread| thread.pid),
            "tid": facts.thread.map(|thread| thread.tid),
            "helper": facts.thread.map(|thread| thread.is_helper),
            "parts": (!parts.is_empty()).then_some(parts),
        });
        let mut record =
            figures.row(row.subject.name(selected, by, str::to_owned), &row.amounts, place);
        if let Subject::Loop(id) = row.subject {
            extend(&mut record, loops::record(selected, id, &facts.of_loop));
        }
        record
    });
    records.collect()
}

pub fn report(sink: &mut Sink, selected: &Selected, by: By, rows: &[Row]) -> io::Result<()> {
    if sink.format == Format::Table {
        return table(sink, selected, by, rows, true);
    }
    let details: &[&str] = match by {
        By::Line => &["function", "file", "line", "module", "callee", "source"],
        By::Function => &["function", "file", "module"],
        By::File => &["file", "module"],
        By::Module => &["module"],
        By::Rank => &["host"],
        By::Thread => &["host", "thread_name", "pid", "tid", "helper"],
        By::Host => &[],
        By::Category => &["parts"],
        By::Loop => &[&["function", "file", "module"][..], &loops::KEYS].concat(),
    };
    let columns = [&["name", "self", "total"], details].concat();
    figures(selected, by).write_rows(sink, &columns, records(selected, by, rows))
}

pub fn heading(by: By) -> &'static str {
    match by {
        By::Line => "Line",
        By::Function => "Function",
        By::File => "File",
        By::Module => "Module",
        By::Rank => "Rank",
        By::Thread => "Thread",
        By::Host => "Host",
        By::Category => "Category",
        By::Loop => "Loop",
    }
}

pub fn table(
    sink: &mut Sink,
    selected: &Selected,
    by: By,
    rows: &[Row],
    shows_totals: bool,
) -> io::Result<()> {
    if selected.total() == 0 {
        return writeln!(sink.out, "{}", nothing_matches(selected));
    }
    if by == By::Loop && rows.is_empty() {
        return sink.screen.paragraph(sink.out, "", NO_LOOPS);
    }
    let figures = figures(selected, by);
    let (columns, cells) = grid(selected, &figures, by, rows, shows_totals);
    write_table(sink.out, sink.screen, &columns, &cells)?;
    figures.write_notes(sink)
}

/// The columns start with the share and the amount.
pub fn grid<'a>(
    selected: &Selected,
    figures: &'a Figures,
    by: By,
    rows: &[Row],
    shows_totals: bool,
) -> (Vec<Column<'a>>, Vec<Vec<String>>) {
    let details: &[_] = match by {
        By::Line => &["Function", "Source"],
        By::Function => &["Module"],
        By::File => &["Path"],
        By::Rank => &["Host"],
        By::Thread => &["Name", "Host"],
        By::Category => &["Parts"],
        By::Loop => &["Function", "Inside"],
        By::Module | By::Host => &[],
    };
    let shows_totals = shows_totals && by.scope() == Scope::Code && by != By::Category;
    let (unit, main) = (Unit::main(selected), &figures.main_heading);
    let mut columns = vec![Column::Number("Self"), Column::Number(main)];
    columns.extend(shows_totals.then_some(Column::Number("Total")));
    columns.extend(figures.columns());
    columns.extend((by == By::Loop).then_some(Column::Word("Vectors")));
    columns.push(Column::Name(heading(by)));
    columns.extend(details.iter().copied().map(Column::Detail));
    let cells = rows.iter().zip(facts(selected, rows)).map(|(row, facts)| {
        let mut cells = vec![
            percent(row.own, selected.total()),
            unit.cell(row.amounts[0].map(|amount| amount.own)),
        ];
        cells.extend(shows_totals.then(|| percent(row.total, selected.total())));
        cells.extend(figures.cells(&row.amounts));
        cells.extend((by == By::Loop).then(|| loops::vector_cell(&facts.of_loop)));
        cells.push(row.subject.name(selected, by, short_name));
        let details = match by {
            By::Line => [
                facts.function.filter(|_| facts.line.is_some()).map(short_name),
                facts.source.map(|source| source.split_whitespace().collect::<Vec<_>>().join(" ")),
            ],
            By::Function => [facts.module.map(Into::into), None],
            By::File => [facts.file.map(Into::into), None],
            By::Thread => [
                facts.thread.map(|thread| {
                    thread.name.clone() + if thread.is_helper { " (helper)" } else { "" }
                }),
                facts.host.map(Into::into),
            ],
            By::Category => {
                let parts = facts.parts.iter().map(|&(part, cost)| {
                    format!("{} {}", part.name(), percent(cost, selected.total()))
                });
                [Some(parts.collect::<Vec<_>>().join(", ")), None]
            }
            By::Loop => [
                facts.function.filter(|_| row.line.is_some()).map(short_name),
                loops::parent_name(selected, &facts.of_loop, short_name),
            ],
            By::Rank | By::Module | By::Host => [facts.host.map(Into::into), None],
        };
        cells.extend(details.map(Option::unwrap_or_default));
        cells.truncate(columns.len());
        cells
    });
    let cells = cells.collect();
    (columns, cells)
}
