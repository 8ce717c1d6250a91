//! The words and keys that describe a loop.

use serde_json::Value;

use crate::analysis::{By, LoopFacts, Selected, Subject};
use crate::model::{Extent, LoopId, Marks, Width};
use crate::view::table::{Cell, Section, Table};
use crate::view::units::whole_percent;

const MARKS: [(Marks, &str); 4] = [
    (Marks::DIVISION, "div"),
    (Marks::ROOT, "sqrt"),
    (Marks::GATHER, "gather"),
    (Marks::CALL, "call"),
];
/// A loop's main vector width gets a percentage only if other widths have more than this share.
const NOTABLE_SHARE: f64 = 0.1;

fn width_name(width: Width) -> &'static str {
    match width {
        Width::Unknown => "unknown",
        Width::Scalar => "scalar",
        Width::Bits128 => "128-bit",
        Width::Bits256 => "256-bit",
        Width::Bits512 => "512-bit",
        Width::Neon => "NEON",
        Width::Sve => "SVE",
    }
}

fn mark_names(marks: Marks) -> Vec<&'static str> {
    MARKS.iter().filter(|mark| marks.contains(mark.0)).map(|mark| mark.1).collect()
}

fn shares(facts: &LoopFacts) -> impl Iterator<Item = (&'static str, f64)> {
    let whole = facts.widths.iter().map(|part| part.1).sum::<u64>().max(1);
    facts
        .widths
        .iter()
        .filter(|part| part.1 > 0)
        .map(move |&(width, cost)| (width_name(width), cost as f64 / whole as f64))
}

/// `256-bit`, `256-bit 70%` or `scalar div sqrt`.
pub fn vector_cell(facts: &LoopFacts) -> String {
    let share = shares(facts).next().filter(|most| most.1 < 1.0 - NOTABLE_SHARE);
    let share = share.map(|most| whole_percent(most.1));
    let words = [width_name(facts.width())]
        .into_iter()
        .chain(share.as_deref())
        .chain(mark_names(facts.marks));
    words.collect::<Vec<_>>().join(" ")
}

/// The name of the enclosing loop.
pub fn parent_name(
    selected: &Selected,
    facts: &LoopFacts,
    shorten: fn(&str) -> String,
) -> Option<String> {
    facts.parent.map(|parent| Subject::Loop(parent).name(selected, By::Loop, shorten))
}

/// Every loop has all of these keys, since `null` tells code that is unknown from scalar code.
pub fn add_keys<'a, R: 'a>(
    table: &mut Table<'a, R>,
    selected: &'a Selected,
    loop_of: fn(&R) -> (Subject, &LoopFacts),
) {
    type Getter = fn(&Selected, LoopId, &LoopFacts) -> Value;
    let keys: [(_, Getter); 8] = [
        ("first_line", |selected, id, _| lines(selected, id).map(|lines| lines.0).into()),
        ("last_line", |selected, id, _| lines(selected, id).map(|lines| lines.1).into()),
        ("vector", |_, _, facts| width_name(facts.width()).into()),
        ("vector_bits", |selected, _, facts| selected.vector_bits(facts.width()).into()),
        ("vector_shares", |_, _, facts| shares(facts).collect()),
        ("marks", |_, _, facts| mark_names(facts.marks).into()),
        ("depth", |_, _, facts| facts.depth.into()),
        ("parent", |selected, _, facts| parent_name(selected, facts, str::to_owned).into()),
    ];
    for (key, value) in keys {
        let column = table.data(key, move |row| match loop_of(row) {
            (Subject::Loop(id), facts) => Cell::Plain(value(selected, id, facts)),
            _ => Cell::Absent,
        });
        column.section(Section::Loop).in_csv(key != "vector_shares");
    }
}

/// The numbers of a loop's first and last lines.
fn lines(selected: &Selected, id: LoopId) -> Option<(u32, u32)> {
    match selected.shown_loop(id).extent {
        Extent::Lines(first, last) => Some((first.number, last)),
        _ => None,
    }
}
