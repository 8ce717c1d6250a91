//! The screens that are tables of code: lines, functions, the call tree, source and callers.

use hpcrun_unwinder::short_name;
use ratatui::style::Stylize;
use rustc_hash::FxHashSet;

use super::page::{Page, Target, key_of, table, text};
use super::{Look, matches};
use crate::analysis::{self, Branch, By, Order, Row, Scope, Selected, Shape};
use crate::model::{FunctionId, SourceLine};
use crate::view::figures::{Figures, estimates};
use crate::view::table::Column;
use crate::view::units::{nothing_matches, percent};
use crate::view::{annotate, report};

/// The rest can be reached by a filter.
const MOST_ROWS: usize = 300;
/// From this width on, there is room for seconds beside the shares.
const WIDE: usize = 110;
/// Branches below one part in this many are left out.
const THINNEST_BRANCH: u64 = 200;
/// Full blocks would run into the row above.
const TALLEST: f64 = 0.74;
const CALLERS_SHOWN: usize = 5;

fn sparkline(shares: &[Option<f64>], look: Look) -> String {
    let highest = shares.iter().flatten().fold(0.01, |most, share| share.max(most));
    let glyph = |share: &Option<f64>| match share.filter(|&share| share > 0.0) {
        Some(share) => look.level(TALLEST * share / highest),
        None => ' ',
    };
    shares.iter().map(glyph).collect()
}

pub fn ranking(selected: &Selected, by: By, filter: &str, look: Look) -> Page {
    let (figures, mut rows) = (report::figures(selected, by), analysis::rank_by(selected, by));
    rows.retain(|row| row.own > 0 || by != By::Line && row.total > 0);
    if !filter.is_empty() {
        let mut cells = report::grid(selected, &figures, by, &rows, false).1.into_iter();
        let names = 2 + figures.columns().count();
        rows.retain(|_| {
            cells.next().is_some_and(|row| row[names..].iter().any(|cell| matches(cell, filter)))
        });
    }
    rows.truncate(MOST_ROWS);
    if rows.is_empty() {
        let has_no_loops = by == By::Loop && filter.is_empty();
        return Page::saying(
            &if has_no_loops { report::NO_LOOPS.into() } else { nothing_matches(selected) },
            look.width,
        );
    }
    let (mut columns, mut cells) = report::grid(selected, &figures, by, &rows, by != By::Line);
    let amount = 1..if look.width < WIDE && selected.metric().is_time() { 2 } else { 1 };
    columns.splice(amount.clone(), [Column::Extra("Trend")]);
    for (cells, trend) in cells.iter_mut().zip(analysis::trends(selected, by, &rows)) {
        cells.splice(amount.clone(), [sparkline(&trend, look)]);
    }
    let (heading, lines) = table(&columns, &cells, look.width);
    let mut page = Page { head: vec![heading], hint: "Enter source", ..Page::default() };
    for (line, &Row { subject, function, line: at, .. }) in lines.into_iter().zip(&rows) {
        let target = function.map_or(Target::Nothing, |function| Target::Code(function, at));
        page.push_row(line, key_of(subject), target);
    }
    page.push_notes(estimates(selected, Scope::Code), look.width);
    page
}

/// For each branch, a key that stands for its whole path.
pub fn path_keys(branches: &[Branch]) -> Vec<u64> {
    let mut path = Vec::new();
    let key = |branch: &Branch| {
        path.truncate(branch.depth);
        path.push(key_of((path.last(), branch.label)));
        path[branch.depth]
    };
    branches.iter().map(key).collect()
}

pub fn target_of(branch: &Branch) -> Target {
    branch.label.function().map_or(Target::Nothing, |function| Target::Code(function, None))
}

fn tree_of(
    selected: &Selected,
    mut branches: Vec<Branch>,
    closed: &FxHashSet<u64>,
    look: Look,
) -> Page {
    let whole: u64 =
        branches.iter().filter(|branch| branch.depth == 0).map(|branch| branch.total).sum();
    branches.retain(|branch| branch.total >= whole / THINNEST_BRANCH);
    let (figures, total) =
        (Figures::new(selected, Scope::Code, |amount| amount.total), selected.total());
    let (mut shown, mut rows, mut hidden_below) = (Vec::new(), Vec::new(), usize::MAX);
    let deepest = look.width / 3;
    for (index, (branch, key)) in branches.iter().zip(path_keys(&branches)).enumerate() {
        if branch.depth > hidden_below {
            continue;
        }
        let has_children = branches.get(index + 1).is_some_and(|next| next.depth > branch.depth);
        let is_closed = has_children && closed.contains(&key);
        hidden_below = if is_closed { branch.depth } else { usize::MAX };
        let indent = match branch.depth {
            depth if depth <= deepest => " ".repeat(depth),
            depth => format!("{:>deepest$}", format!("[{depth}]")),
        };
        let mark = if is_closed {
            "+ "
        } else if has_children {
            "- "
        } else {
            "  "
        };
        let own = if branch.own > 0 { percent(branch.own, total) } else { String::new() };
        let name = indent + mark + &short_name(&branch.label.name(selected.code));
        rows.push(
            [vec![percent(branch.total, total), own], figures.cells(&branch.amounts), vec![name]]
                .concat(),
        );
        shown.push((key, target_of(branch)));
    }
    let mut columns = Vec::from(["Total", "Self"].map(Column::Number));
    columns.extend(figures.columns().chain([Column::Name("Function")]));
    let (heading, lines) = table(&columns, &rows, look.width);
    let mut page =
        Page { head: vec![heading], hint: "Enter source  Left/Right fold", ..Page::default() };
    lines.into_iter().zip(shown).for_each(|(line, (key, target))| page.push_row(line, key, target));
    page
}

pub fn tree(selected: &Selected, closed: &FxHashSet<u64>, look: Look) -> Page {
    tree_of(selected, analysis::calls(selected, Shape::default(), Order::Cost), closed, look)
}

pub fn callers(
    selected: &Selected,
    function: FunctionId,
    closed: &FxHashSet<u64>,
    look: Look,
) -> Page {
    let mut page = tree_of(selected, analysis::callers(selected, &[function]), closed, look);
    let name = short_name(&selected.code.function(function).name);
    page.head.insert(0, text(&format!("Callers of {name}")).bold());
    page
}

pub fn source(
    selected: &Selected,
    function: FunctionId,
    at: Option<SourceLine>,
    look: Look,
) -> Page {
    let (code, name) = (selected.code, short_name(&selected.code.function(function).name));
    let files = analysis::annotate(selected, Some(vec![function]), None).unwrap_or_default();
    let figures = Figures::new(selected, Scope::Code, |amount| amount.own);
    let holds_line = |file: &&analysis::AnnotatedFile| at.is_some_and(|at| at.file == file.file);
    let mut page = match files.iter().find(holds_line).or(files.first()) {
        None => Page::saying(
            &format!("{name} has no source line with any cost in this selection."),
            look.width,
        ),
        Some(file) => {
            let (source, rows) =
                (code.file(file.file), annotate::rows_of(selected, &figures, file));
            let (heading, lines) = table(&annotate::columns(&figures), &rows, look.width);
            let absence = if source.text.is_none() { ", which is not on this host" } else { "" };
            let title = text(&format!("{name} in {}{absence}", source.path)).bold();
            let mut page = Page { head: vec![title, heading], ..Page::default() };
            let hottest = file.lines.iter().max_by_key(|line| (line.own, line.total));
            let home = at.map(|at| at.number).or(hottest.map(|line| line.number));
            for (line, cells) in lines.into_iter().zip(&rows) {
                let Ok(number) = cells[cells.len() - 2].parse::<u32>() else {
                    page.lines.push(line);
                    continue;
                };
                if Some(number) == home {
                    page.home = page.spots.len();
                }
                let line = if cells[0].is_empty() { line } else { line.bold() };
                page.push_row(line, number.into(), Target::Nothing);
            }
            page
        }
    };
    let branches = analysis::callers(selected, &[function]);
    let callers: Vec<_> = branches.iter().filter(|branch| branch.depth == 1).collect();
    let shown = CALLERS_SHOWN.min(look.height / 4).max(1);
    let more = callers.len().checked_sub(shown).filter(|&more| more > 0);
    let more = more.map(|more| format!(" (c shows {more} more)")).unwrap_or_default();
    page.foot.extend((!callers.is_empty()).then(|| text(&format!("Callers{more}")).bold()));
    page.foot.extend(callers.iter().take(shown).map(|caller| {
        let (share, name) = (percent(caller.total, selected.total()), caller.label.name(code));
        text(&format!("{share:>8}  {}", short_name(&name)))
    }));
    Page { hint: "c callers  Esc back", ..page }
}
