//! The words and keys that describe a loop.

use serde_json::{Map, Value, json};

use crate::analysis::{By, LoopFacts, Selected, Subject};
use crate::model::{Extent, Id, LoopId, Marks, Width};

pub const KEYS: [&str; 7] =
    ["first_line", "last_line", "vector", "vector_bits", "marks", "depth", "parent"];
const MARKS: [(Marks, &str); 4] = [
    (Marks::DIVISION, "div"),
    (Marks::ROOT, "sqrt"),
    (Marks::GATHER, "gather"),
    (Marks::CALL, "call"),
];
/// A width with less than this share is not worth a word.
const NOTABLE_SHARE: f64 = 0.1;

pub fn width_name(width: Width) -> &'static str {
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

pub fn mark_names(marks: Marks) -> Vec<&'static str> {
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
    let share = share.map(|most| format!("{:.0}%", 100.0 * most.1));
    let words = [width_name(facts.width())]
        .into_iter()
        .chain(share.as_deref())
        .chain(mark_names(facts.marks));
    words.collect::<Vec<_>>().join(" ")
}

/// The loop that it runs in.
pub fn parent_name(
    selected: &Selected,
    facts: &LoopFacts,
    shorten: fn(&str) -> String,
) -> Option<String> {
    facts.parent.map(|parent| Subject::Loop(parent).name(selected, By::Loop, shorten))
}

/// All keys are there, since `null` tells unknown code from scalar.
pub fn record(selected: &Selected, id: LoopId, facts: &LoopFacts) -> Value {
    let lines = match selected.code.machine.loops[id.index()].extent {
        Extent::Lines(first, last) => Some((first.number, last)),
        _ => None,
    };
    json!({
        "first_line": lines.map(|lines| lines.0),
        "last_line": lines.map(|lines| lines.1),
        "vector": width_name(facts.width()),
        "vector_bits": selected.vector_bits(facts.width()),
        "vector_shares": shares(facts).map(|(name, share)| (name.into(), share.into())).collect::<Map<_, _>>(),
        "marks": mark_names(facts.marks),
        "depth": facts.depth,
        "parent": parent_name(selected, facts, str::to_owned),
    })
}
