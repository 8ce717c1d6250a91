//! Putting the header, the page and the output on the terminal, or into text.

use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;

use super::page::{fitting, text};
use super::state::{Prompt, Screen, Tab, Top};
use super::viewport::Viewport;

/// The height of the pane of the program's output, with its title.
const OUTPUT_ROWS: usize = 4;
/// In a small window, the header and the output give way to this much of the page.
const LEAST_PAGE_ROWS: usize = 6;
/// How much of the cursor's row is in reverse video. All of it would turn its bars inside out.
const MARKED_COLUMNS: usize = 1;
/// The rows taken by the tabs and the last line.
const BAR_ROWS: usize = 2;

/// A stand-in for a terminal without Unicode, which could show anything for other characters.
fn in_ascii(symbol: &str) -> &str {
    match symbol {
        "…" => "~",
        _ if symbol.is_ascii() => symbol,
        _ => "?",
    }
}

impl Top {
    fn header_rows(&self, height: usize) -> usize {
        self.header.len().min(height.saturating_sub(BAR_ROWS + LEAST_PAGE_ROWS).max(1))
    }

    fn output_rows(&self, height: usize) -> usize {
        let is_elsewhere = matches!(self.visit.screen, Screen::Tab(Tab::Output) | Screen::Help);
        let has_room = height >= self.header.len() + BAR_ROWS + LEAST_PAGE_ROWS + OUTPUT_ROWS;
        let has_output = self.output.as_ref().is_some_and(|lines| !lines.is_empty());
        if has_output && has_room && !is_elsewhere { OUTPUT_ROWS } else { 0 }
    }

    pub(super) fn page_height(&self, height: usize) -> usize {
        height.saturating_sub(self.header_rows(height) + BAR_ROWS + self.output_rows(height))
    }

    fn tabs(&self) -> Line<'static> {
        let tab = |(number, tab): (usize, Tab)| match tab == self.tab {
            true => format!("[{number} {tab:?}]").bold().reversed(),
            false => format!(" {number} {tab:?} ").into(),
        };
        (1..).zip(Tab::ALL).map(tab).collect()
    }

    fn last_line(&self, width: usize) -> Line<'static> {
        let pick = if self.selection.ranks.is_some() || self.selection.threads.is_some() {
            "x all ranks"
        } else {
            "r rank"
        };
        match (&self.prompt, &self.message) {
            (Some(Prompt::Filter), _) => text(&format!("Filter: {}_", self.filter)).bold(),
            (Some(Prompt::Pick(typed)), _) => {
                text(&format!("Pick rank or rank.thread: {typed}_")).bold()
            }
            (None, Some(message)) => text(message).bold(),
            (None, None) => {
                let own = self.page.hint.split("  ").filter(|hint| !hint.is_empty());
                let general = ["/ filter", pick, "m metric", "w window", "p pause", "s save"];
                let hints = ["q quit", "? help"].into_iter().chain(own).chain(general);
                fitting(hints.map(|hint| vec![format!("{hint}  ").dim()]), width + 2)
            }
        }
    }

    fn output_pane(&self, rows: usize, viewport: Viewport) -> impl Iterator<Item = Line<'static>> {
        let lines = self.output.as_deref().unwrap_or_default();
        let rule = if viewport.has_unicode { "─" } else { "-" };
        let title =
            Line::from(format!("{} Output {}", rule.repeat(2), rule.repeat(viewport.width))).dim();
        let last =
            lines[lines.len().saturating_sub(OUTPUT_ROWS - 1)..].iter().map(|line| text(line));
        [title].into_iter().chain(last).chain(std::iter::repeat_with(Line::default)).take(rows)
    }

    pub fn draw(&mut self, buffer: &mut Buffer, viewport: Viewport) {
        let page = &self.page;
        let height = self.page_height(viewport.height);
        let item = self.cursor().map(|at| &page.items[at]);
        let note = item.filter(|item| !item.note.is_empty()).map(|item| text(&item.note).bold());
        let head = &page.head[page.head.len().saturating_sub(height / 2)..];
        let foot: Vec<_> = note.iter().chain(&page.foot).take(height / 2).collect();
        let room = height - head.len() - foot.len();
        // A few rows stay visible on each side of the cursor.
        let margin = (room.saturating_sub(1) / 2).min(3);
        let row = item.map_or(0, |item| item.row);
        let scroll = self
            .visit
            .scroll
            .min(row.saturating_sub(margin))
            .max((row + margin + 1).saturating_sub(room));
        let scroll = scroll.min(page.lines.len().saturating_sub(room));

        let (tabs, last, blank) = (self.tabs(), self.last_line(viewport.width), Line::default());
        let output: Vec<_> =
            self.output_pane(self.output_rows(viewport.height), viewport).collect();
        let above: Vec<_> = self.header[..self.header_rows(viewport.height)]
            .iter()
            .chain([&tabs])
            .chain(head)
            .collect();
        let body = page.lines[scroll..].iter().chain(std::iter::repeat(&blank)).take(room);
        let lines = above.iter().copied().chain(body).chain(foot).chain(&output).chain([&last]);
        for (y, line) in (0..buffer.area.height).zip(lines) {
            buffer.set_line(0, y, line, buffer.area.width);
        }
        if let Some(item) = item.filter(|item| (scroll..scroll + room).contains(&item.row)) {
            let y = above.len() + item.row - scroll;
            let columns = item.columns.clone().unwrap_or(0..MARKED_COLUMNS);
            let [row, marked] = [0..viewport.width, columns].map(|columns| {
                Rect::new(columns.start as u16, y as u16, columns.len() as u16, 1)
                    .intersection(buffer.area)
            });
            buffer.set_style(marked, Style::reset().reversed());
            buffer
                .set_style(if item.columns.is_none() { row } else { marked }, Style::new().bold());
            if let Some(cell) = buffer.cell_mut((0, y as u16)).filter(|_| item.columns.is_none()) {
                cell.set_char('>');
            }
        }
        for cell in &mut buffer.content {
            if !viewport.has_colour {
                (cell.fg, cell.bg) = (Color::Reset, Color::Reset);
            }
            if !viewport.has_unicode && !cell.symbol().is_ascii() {
                let symbol = in_ascii(cell.symbol()).to_owned();
                cell.set_symbol(&symbol);
            }
        }
        self.visit.scroll = scroll;
    }

    /// The page, with at most `rows` of its rows, and the header if it is `with_header`.
    pub fn text(&self, rows: usize, with_header: bool, viewport: Viewport) -> String {
        let page = &self.page;
        let is_table = page.items.first().is_some_and(|item| item.columns.is_none());
        let end =
            page.items.get(rows).filter(|_| is_table).map_or(page.lines.len(), |item| item.row);
        let more = (end < page.lines.len())
            .then(|| text(&format!("  and {} more", page.items.len() - rows)));
        let warnings: Vec<_> =
            self.warnings.iter().map(|warning| text(&format!("Warning: {warning}"))).collect();
        let header = &self.header[..self.header.len() - warnings.len().min(1)];
        let header = header.iter().chain(&warnings).filter(|_| with_header);
        let lines =
            header.chain(&page.head).chain(&page.lines[..end]).chain(&more).chain(&page.foot);
        let all: String = lines.map(|line| line.to_string().trim_end().to_owned() + "\n").collect();
        let plain = |character: char| in_ascii(character.encode_utf8(&mut [0; 4])).to_owned();
        if viewport.has_unicode { all } else { all.chars().map(plain).collect() }
    }
}
