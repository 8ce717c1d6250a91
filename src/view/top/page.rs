//! What a screen shows: lines of text, and the items in them that the cursor can be on.

use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use rustc_hash::FxBuildHasher;

use crate::analysis::NumberSet;
use crate::model::{FunctionId, SourceLine, inert};
use crate::view::table::Table;

/// Room for the cursor's mark.
pub const MARGIN: &str = "  ";
/// At 80 columns, this leaves room for a function and some source text.
const GOOD_NAME_WIDTH: usize = 26;

/// The ranks and threads that the view is narrowed to. `None` is all of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pick {
    pub ranks: Option<NumberSet>,
    pub threads: Option<NumberSet>,
}

/// What Enter leads to.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Code(FunctionId, Option<SourceLine>),
    Pick(Pick),
    Nothing,
}

/// A row, or a part of one, that the cursor can be on.
pub struct Item {
    pub row: usize,
    /// `None` for the whole row.
    pub columns: Option<Range<usize>>,
    /// Identifies the item from one refresh to the next, so that the cursor can follow it.
    pub key: u64,
    pub target: Target,
    /// Shown while the cursor is on the item.
    pub note: String,
}

#[derive(Default)]
pub struct Page {
    /// `head` and `foot` stay in place while `lines` scroll.
    pub head: Vec<Line<'static>>,
    pub foot: Vec<Line<'static>>,
    pub lines: Vec<Line<'static>>,
    /// Ordered by row, then by column.
    pub items: Vec<Item>,
    /// The item that the cursor is on until it is moved.
    pub home: usize,
    /// Help on the keys that only this screen has.
    pub hint: &'static str,
}

pub fn key_of(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The nearest colour in the 6x6x6 cube, since many terminals have no true colour.
pub fn colour(channels: [u8; 3]) -> Color {
    let [r, g, b] = channels.map(|value| if value < 48 { 0 } else { ((value - 35) / 40).max(1) });
    Color::Indexed(16 + 36 * r + 6 * g + b)
}

pub fn text(words: &str) -> Line<'static> {
    Line::from(inert(words).into_owned())
}

/// As many whole `items` as there is room for.
pub fn fitting(items: impl Iterator<Item = Vec<Span<'static>>>, mut room: usize) -> Line<'static> {
    let fits = |item: &Vec<Span>| {
        room.checked_sub(item.iter().map(Span::width).sum()).map(|left| room = left).is_some()
    };
    items.take_while(fits).flatten().collect()
}

pub fn wrapped(words: &str, width: usize) -> Vec<Line<'static>> {
    let words = inert(words);
    textwrap::wrap(&words, width.max(1)).into_iter().map(|line| line.into_owned().into()).collect()
}

/// Whether `text` passes the filter that the user typed.
pub fn matches(text: &str, filter: &str) -> bool {
    text.to_lowercase().contains(&filter.trim().to_lowercase())
}

/// A table's heading and rows, indented by the margin.
pub fn table_lines<R>(
    table: &Table<R>,
    rows: &[R],
    width: usize,
) -> (Line<'static>, Vec<Line<'static>>) {
    let table = table.lay_out(rows, width.saturating_sub(MARGIN.len()), GOOD_NAME_WIDTH);
    let indented = |line: String| Line::from(format!("{MARGIN}{line}"));
    (indented(table.heading).bold(), table.lines.into_iter().map(indented).collect())
}

impl Page {
    pub fn message(words: &str, width: usize) -> Self {
        Self { lines: [vec![Line::default()], wrapped(words, width)].concat(), ..Self::default() }
    }

    pub fn push_row(&mut self, line: Line<'static>, key: u64, target: Target) {
        let (row, note) = (self.lines.len(), String::new());
        self.items.push(Item { row, columns: None, key, target, note });
        self.lines.push(line);
    }

    pub fn push_notes(&mut self, notes: impl IntoIterator<Item = String>, width: usize) {
        let lines = notes.into_iter().flat_map(|note| wrapped(&format!("~ {note}"), width));
        self.foot.extend(lines.map(|line| line.style(Style::new().dim())));
    }

    /// The item `rows` rows below or above `from` that is most in line with it.
    pub fn item_across(&self, from: usize, rows: isize) -> usize {
        let Item { row, columns, .. } = &self.items[from];
        let wanted = row.saturating_add_signed(rows);
        let others =
            self.items.iter().enumerate().filter(|(_, item)| item.row.cmp(row) == rows.cmp(&0));
        let nearest = others.min_by_key(|(_, item)| {
            let overlap = columns.as_ref().zip(item.columns.as_ref()).map(|(one, other)| {
                one.end.min(other.end) as isize - one.start.max(other.start) as isize
            });
            (item.row.abs_diff(wanted), -overlap.unwrap_or(0))
        });
        nearest.map_or(from, |(index, _)| index)
    }
}
