//! The table of the most costly lines, functions, loops, ranks and so on.

use std::cell::LazyCell;
use std::io;

use hpcrun_unwinder::short_name;
use serde_json::{Map, Value};

use super::loops;
use super::source::SourceTexts;
use crate::analysis::{self, By, LoopFacts, Row, Scope, Selected, Subject, loop_facts};
use crate::model::{Id, Thread};
use crate::view::output::{Format, Output};
use crate::view::table::Fit::{Detail, Name, Word};
use crate::view::table::{Cell, Costs, Figure, Part, Table, optional, plain};
use crate::view::units::{Unit, nothing_matches, percent, seconds};

pub const NO_LOOPS: &str =
    "No sample of this selection is in a loop of the program or its libraries.";

/// A row, with what is known about its subject.
pub struct Facts<'a> {
    pub row: &'a Row,
    function: Option<&'a str>,
    callee: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    source: Option<&'a str>,
    module: Option<&'a str>,
    host: Option<&'a str>,
    thread: Option<&'a Thread>,
    /// What a category of time consists of.
    parts: Vec<(crate::classify::Detail, u64)>,
    of_loop: LoopFacts,
}

/// A key, the kinds of table whose CSV has it, and its value. JSON has it wherever it applies.
type Key = (&'static str, &'static [By], fn(&Facts) -> Cell<'static>);

/// The keys that say where in the code a row is.
pub const PLACE: [Key; 5] = [
    ("function", &[By::Line, By::Function, By::Loop], |facts| optional(facts.function)),
    ("file", &[By::Line, By::Function, By::Loop, By::File], |facts| optional(facts.file)),
    ("line", &[By::Line], |facts| optional(facts.line)),
    ("module", &[By::Line, By::Function, By::Loop, By::File, By::Module], |facts| {
        optional(facts.module)
    }),
    ("callee", &[By::Line], |facts| optional(facts.callee)),
];
const OTHER_KEYS: [Key; 6] = [
    ("source", &[By::Line], |facts| optional(facts.source)),
    ("host", &[By::Rank, By::Thread], |facts| optional(facts.host)),
    ("thread_name", &[By::Thread], |facts| optional(facts.thread.map(|t| t.name.as_str()))),
    ("pid", &[By::Thread], |facts| optional(facts.thread.map(|thread| thread.pid))),
    ("tid", &[By::Thread], |facts| optional(facts.thread.map(|thread| thread.tid))),
    ("helper", &[By::Thread], |facts| optional(facts.thread.map(|thread| thread.is_helper))),
];

pub fn facts<'a>(
    selected: &Selected<'a>,
    rows: impl IntoIterator<Item = &'a Row>,
) -> Vec<Facts<'a>> {
    let (code, hosts) = (selected.code, &selected.profile.hosts);
    let mut texts = SourceTexts::new(code);
    let of_loops = LazyCell::new(|| loop_facts(selected, 0));
    let facts_of = |row: &'a Row| {
        let mut facts = Facts {
            row,
            function: row.function.map(|id| code.function(id).name.as_str()),
            module: row.function.and_then(|id| code.module_of(id)).map(|module| module.name()),
            file: row.line.map(|line| code.file(line.file).path.as_str()),
            callee: None,
            line: None,
            source: None,
            host: None,
            thread: None,
            parts: Vec::new(),
            of_loop: LoopFacts::default(),
        };
        match row.subject {
            Subject::Line { line, callee } => {
                facts.source = texts.line(line.file, line.number);
                facts.line = Some(line.number);
                facts.callee = callee.map(|id| code.function(id).name.as_str());
            }
            Subject::File(file) => facts.file = Some(&code.file(file).path),
            Subject::Module(module) => facts.module = Some(code.modules[module.index()].name()),
            Subject::Rank(_, host) => facts.host = Some(&hosts[host.index()].name),
            Subject::Thread(index) => {
                let thread = selected.threads[index];
                facts.thread = Some(thread);
                facts.host = Some(&hosts[thread.host.index()].name);
            }
            Subject::Category(category) => facts.parts = analysis::details(selected, category),
            Subject::Loop(id) => facts.of_loop = of_loops[id.index()].clone(),
            Subject::Function(_) | Subject::Host(_) => {}
        }
        facts
    };
    rows.into_iter().map(facts_of).collect()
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

/// Only code has callees, so other rows never show a total.
pub fn costs<'a>(selected: &'a Selected, by: By, shows_totals: bool) -> Costs<'a> {
    let mut costs = Costs::new(selected, by.scope(), Part::Own);
    if !shows_totals || by.scope() != Scope::Code || by == By::Category {
        costs.remove(Figure::Share(Part::Total));
    }
    costs
}

pub fn columns<'a>(costs: &'a Costs, by: By) -> Table<'a, Facts<'a>> {
    let selected = costs.selected;
    let unit = Unit::main(selected);
    let name = move |facts: &Facts, shorten| plain(facts.row.subject.name(selected, by, shorten));
    let mut table = Table::<Facts>::new();
    table.data("name", move |facts| name(facts, str::to_owned as fn(&str) -> String));
    costs.add_to(&mut table, |facts| &facts.row.amounts, |_, _| false);
    for (key, in_csv, cell) in PLACE.into_iter().chain(OTHER_KEYS) {
        table.data(key, move |facts| cell(facts)).in_csv(in_csv.contains(&by));
    }
    if by == By::Loop {
        loops::add_keys(&mut table, selected, |facts| (facts.row.subject, &facts.of_loop));
        table.text(Word, "Vectors", |facts| plain(loops::vector_cell(&facts.of_loop)));
    }
    table.text(Name, heading(by), move |facts| name(facts, short_name));
    let function = move |facts: &Facts| {
        optional(facts.row.function.map(|id| short_name(selected.code.label(id))))
    };
    match by {
        By::Line => {
            table.text(Detail, "Function", function).blank_if(|facts| facts.line.is_none());
            let squeezed = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
            table.text(Detail, "Source", move |facts| optional(facts.source.map(squeezed)));
        }
        By::Function => _ = table.text(Detail, "Module", |facts| optional(facts.module)),
        By::File => _ = table.text(Detail, "Path", |facts| optional(facts.file)),
        By::Rank => {
            table.text(Detail, "Host", |facts| optional(facts.host));
            table
                .data("worker_seconds_in", |facts| worker_seconds_in(selected, facts.row))
                .in_csv(false);
        }
        By::Thread => {
            let name = |thread: &Thread| {
                thread.name.clone() + if thread.is_helper { " (helper)" } else { "" }
            };
            table.text(Detail, "Name", move |facts| optional(facts.thread.map(name)));
            table.text(Detail, "Host", |facts| optional(facts.host));
        }
        By::Category => {
            table.data("parts", move |facts| {
                let parts =
                    facts.parts.iter().map(|&(part, cost)| (part.name().into(), unit.number(cost)));
                optional(Some(parts.collect::<Map<_, _>>()).filter(|parts| !parts.is_empty()))
            });
            table.text(Detail, "Parts", move |facts| {
                let parts = facts.parts.iter().map(|&(part, cost)| {
                    format!("{} {}", part.name(), percent(cost, selected.total()))
                });
                plain(parts.collect::<Vec<_>>().join(", "))
            });
        }
        By::Loop => {
            table.text(Detail, "Function", function).blank_if(|facts| facts.row.line.is_none());
            table.text(Detail, "Inside", move |facts| {
                optional(loops::parent_name(selected, &facts.of_loop, short_name))
            });
        }
        By::Module | By::Host => {}
    }
    table
}

/// A rank's wall time by category.
fn worker_seconds_in(selected: &Selected, row: &Row) -> Cell<'static> {
    let Subject::Rank(rank, host) = row.subject else { return plain(Value::Null) };
    let later = &selected.threads[selected.threads.partition_point(|thread| thread.rank < rank)..];
    let own = later.iter().copied().take_while(|thread| thread.rank == rank);
    let own: Vec<_> = own.filter(|thread| thread.host == host).collect();
    let sums = analysis::wall_of_threads(selected, &own).into_iter();
    plain(
        sums.map(|(category, nanos)| (category.name().into(), seconds(nanos).into()))
            .collect::<Map<_, _>>(),
    )
}

pub fn records(selected: &Selected, by: By, rows: &[Row]) -> Value {
    columns(&costs(selected, by, true), by).records(&facts(selected, rows))
}

pub fn write_text(output: &mut Output, costs: &Costs, by: By, rows: &[Row]) -> io::Result<()> {
    if costs.selected.total() == 0 {
        return writeln!(output.out, "{}", nothing_matches(costs.selected));
    }
    if by == By::Loop && rows.is_empty() {
        return output.paragraph("", NO_LOOPS);
    }
    columns(costs, by).write_text(output, &facts(costs.selected, rows))?;
    costs.write_notes(output)
}

pub fn report(output: &mut Output, selected: &Selected, by: By, rows: &[Row]) -> io::Result<()> {
    let costs = costs(selected, by, true);
    match output.format {
        Format::Table => write_text(output, &costs, by, rows),
        _ => costs.write_data(output, &columns(&costs, by), &facts(selected, rows)),
    }
}
