//! The screens that are tables of code: lines, functions, the call tree, source and callers.

use hpcrun_unwinder::short_name;
use ratatui::style::Stylize;
use rustc_hash::{FxHashMap, FxHashSet};

use super::page::{Page, Target, key_of, matches, table_lines, text};
use super::viewport::Viewport;
use crate::analysis::{self, Branch, By, Order, Row, Scope, Selected, Shape};
use crate::model::{FunctionId, SourceLine};
use crate::view::estimates::estimates;
use crate::view::table::{Costs, Figure, Fit, Part, Table, main_amount, plain};
use crate::view::text::{annotate, report, tree};
use crate::view::units::{nothing_matches, percent};

/// Rows beyond these can be reached with a filter.
const MOST_ROWS: usize = 300;
/// From this width on, there is room for seconds beside the shares.
const WIDE: usize = 110;
/// Branches below one part in this many are left out.
const THINNEST_BRANCH: u64 = 200;
/// The height of a sparkline's tallest bar. A full block would run into the row above.
const TALLEST: f64 = 0.74;
const CALLERS_SHOWN: usize = 5;

fn sparkline(shares: &[Option<f64>], viewport: Viewport) -> String {
    let highest = shares.iter().flatten().fold(0.01, |most, share| share.max(most));
    let glyph = |share: &Option<f64>| match share.filter(|&share| share > 0.0) {
        Some(share) => viewport.level(TALLEST * share / highest),
        None => ' ',
    };
    shares.iter().map(glyph).collect()
}

pub fn ranking(selected: &Selected, by: By, filter: &str, viewport: Viewport) -> Page {
    let mut costs = report::costs(selected, by, by != By::Line);
    if viewport.width < WIDE && selected.metric().is_time() {
        costs.remove(Figure::Amount(0));
    }
    let mut rows = analysis::rank_by(selected, by);
    rows.retain(|row| row.own > 0 || by != By::Line && row.total > 0);
    if !filter.is_empty() {
        let passes: Vec<_> = {
            let table = report::columns(&costs, by);
            let facts = report::facts(selected, &rows).into_iter();
            facts.map(|facts| table.any_word(&facts, |word| matches(word, filter))).collect()
        };
        rows = rows
            .into_iter()
            .zip(passes)
            .filter_map(|(row, passes)| passes.then_some(row))
            .collect();
    }
    rows.truncate(MOST_ROWS);
    if rows.is_empty() {
        let has_no_loops = by == By::Loop && filter.is_empty();
        return Page::message(
            &if has_no_loops { report::NO_LOOPS.into() } else { nothing_matches(selected) },
            viewport.width,
        );
    }
    let trends: FxHashMap<_, _> =
        rows.iter().map(|row| row.subject).zip(analysis::trends(selected, by, &rows)).collect();
    let mut table = report::columns(&costs, by);
    table.text(Fit::Optional, "Trend", |facts| {
        plain(sparkline(&trends[&facts.row.subject], viewport))
    });
    table.show_last_second();
    let (heading, lines) = table_lines(&table, &report::facts(selected, &rows), viewport.width);
    let mut page = Page { head: vec![heading], hint: "Enter source", ..Page::default() };
    for (line, &Row { subject, function, line: at, .. }) in lines.into_iter().zip(&rows) {
        let target = function.map_or(Target::Nothing, |function| Target::Code(function, at));
        page.push_row(line, key_of(subject), target);
    }
    page.push_notes(estimates(selected, Scope::Code), viewport.width);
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
    viewport: Viewport,
) -> Page {
    let whole: u64 =
        branches.iter().filter(|branch| branch.depth == 0).map(|branch| branch.total).sum();
    branches.retain(|branch| branch.total >= whole / THINNEST_BRANCH);
    let mut rows = Vec::new();
    let mut hidden_below = usize::MAX;
    let deepest = viewport.width / 3;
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
        let name = indent + mark + &short_name(&branch.label.name(selected.code));
        rows.push((branch, key, name));
    }
    let mut costs = Costs::new(selected, Scope::Code, Part::Total);
    costs.remove(Figure::Amount(0));
    let mut table = Table::<(&Branch, u64, String)>::new();
    costs.add_to(
        &mut table,
        |(branch, ..)| &branch.amounts,
        |figure, (branch, ..)| tree::is_blank(figure, branch),
    );
    table.text(Fit::Name, "Function", |(.., name)| plain(name.as_str()));
    let (heading, lines) = table_lines(&table, &rows, viewport.width);
    let mut page =
        Page { head: vec![heading], hint: "Enter source  Left/Right fold", ..Page::default() };
    for (line, (branch, key, _)) in lines.into_iter().zip(&rows) {
        page.push_row(line, *key, target_of(branch));
    }
    page
}

pub fn tree(selected: &Selected, closed: &FxHashSet<u64>, viewport: Viewport) -> Page {
    tree_of(selected, analysis::calls(selected, Shape::default(), Order::Cost), closed, viewport)
}

pub fn callers(
    selected: &Selected,
    function: FunctionId,
    closed: &FxHashSet<u64>,
    viewport: Viewport,
) -> Page {
    let mut page = tree_of(selected, analysis::callers(selected, &[function]), closed, viewport);
    let name = short_name(selected.code.label(function));
    page.head.insert(0, text(&format!("Callers of {name}")).bold());
    page
}

pub fn source(
    selected: &Selected,
    function: FunctionId,
    at: Option<SourceLine>,
    viewport: Viewport,
) -> Page {
    let code = selected.code;
    let name = short_name(code.label(function));
    let files = analysis::annotate(selected, Some(vec![function]), None).unwrap_or_default();
    let costs = Costs::new(selected, Scope::Code, Part::Own);
    let holds_line = |file: &&analysis::AnnotatedFile| at.is_some_and(|at| at.file == file.file);
    let mut page = match files.iter().find(holds_line).or(files.first()) {
        None => Page::message(
            &format!("{name} has no source line with any cost in this selection."),
            viewport.width,
        ),
        Some(file) => {
            let source = code.file(file.file);
            let rows = annotate::rows_of(selected, file);
            let (heading, lines) = table_lines(&annotate::columns(&costs), &rows, viewport.width);
            let absence = if source.text.is_none() { ", which is not on this host" } else { "" };
            let title = text(&format!("{name} in {}{absence}", source.path)).bold();
            let mut page = Page { head: vec![title, heading], ..Page::default() };
            let hottest = file.lines.iter().max_by_key(|line| (line.own, line.total));
            let home = at.map(|at| at.number).or(hottest.map(|line| line.number));
            for (line, row) in lines.into_iter().zip(&rows) {
                let Some(number) = row.number else {
                    page.lines.push(line);
                    continue;
                };
                if Some(number) == home {
                    page.home = page.items.len();
                }
                let line = if main_amount(row.amounts).own > 0 { line.bold() } else { line };
                page.push_row(line, number.into(), Target::Nothing);
            }
            page
        }
    };
    let branches = analysis::callers(selected, &[function]);
    let callers: Vec<_> = branches.iter().filter(|branch| branch.depth == 1).collect();
    let shown = CALLERS_SHOWN.min(viewport.height / 4).max(1);
    let more = callers.len().checked_sub(shown).filter(|&more| more > 0);
    let more = more.map(|more| format!(" (c shows {more} more)")).unwrap_or_default();
    page.foot.extend((!callers.is_empty()).then(|| text(&format!("Callers{more}")).bold()));
    page.foot.extend(callers.iter().take(shown).map(|caller| {
        let share = percent(caller.total, selected.total());
        text(&format!("{share:>8}  {}", short_name(&caller.label.name(code))))
    }));
    Page { hint: "c callers  Esc back", ..page }
}
