//! The flame graph in the terminal. It hangs from its root, so that it can scroll.

use hpcrun_unwinder::short_name;
use ratatui::style::{Color, Style};
use ratatui::text::{Line, Span};

use super::code::{path_keys, target_of};
use super::page::{Item, Page, colour};
use super::viewport::Viewport;
use crate::analysis::{self, Order, Selected, Shape};
use crate::model::inert;
use crate::view::palette;
use crate::view::table::{Fit, pad};
use crate::view::units::percent;

/// With `zoom`, the frame of that key gets the whole width.
pub fn flame(selected: &Selected, zoom: Option<u64>, viewport: Viewport) -> Page {
    let branches = analysis::calls(selected, Shape::default(), Order::Name);
    let keys = path_keys(&branches);
    // Where each frame starts, in the metric's unit.
    let mut next = vec![0];
    let starts = branches.iter().map(|branch| {
        next.truncate(branch.depth + 1);
        let start = next[branch.depth];
        next[branch.depth] += branch.total;
        next.push(start);
        start
    });
    let starts: Vec<u64> = starts.collect();
    let zoomed = keys.iter().position(|&key| Some(key) == zoom);
    let (left, whole) = zoomed.map_or((0, selected.total()), |at| (starts[at], branches[at].total));
    let column = |cost: u64| {
        let share = cost.saturating_sub(left).min(whole) as f64 / whole.max(1) as f64;
        (share * viewport.width as f64).round() as usize
    };
    let mut page = Page { hint: "Enter source  z zoom", ..Page::default() };
    let mut widest = 0;
    for ((branch, key), start) in branches.iter().zip(keys).zip(starts) {
        let columns = column(start)..column(start + branch.total);
        if columns.is_empty() {
            continue;
        }
        let (row, name) = (branch.depth, short_name(&branch.label.name(selected.code)));
        page.lines.resize(page.lines.len().max(row + 1), Line::default());
        let shade = palette::shade(palette::of_origin(branch.label.origin(selected.code)), &name);
        let label = pad(&format!("|{}", inert(&name)), Fit::Detail, columns.len());
        let label = if columns.len() < 3 { format!("{:1$}", "|", columns.len()) } else { label };
        // Without colour, only underscores show how far a frame reaches.
        let label = if viewport.has_colour {
            label
        } else {
            format!("{:_<1$}", label.trim_end(), label.chars().count())
        };
        let line = &mut page.lines[row];
        line.push_span(" ".repeat(columns.start.saturating_sub(line.width())));
        line.push_span(Span::styled(label, Style::new().fg(Color::Indexed(16)).bg(colour(shade))));
        let [total, own] = [branch.total, branch.own].map(|cost| percent(cost, selected.total()));
        let note = format!("{total} in {name}, {own} in itself");
        if branch.own > widest {
            (widest, page.home) = (branch.own, page.items.len());
        }
        page.items.push(Item { row, columns: Some(columns), key, target: target_of(branch), note });
    }
    let home = page.items.get(page.home).map(|item| item.key);
    page.items.sort_by_key(|item| item.row);
    page.home = page.items.iter().position(|item| Some(item.key) == home).unwrap_or(0);
    page
}
