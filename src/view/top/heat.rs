//! The heat map: a bar for each of a few ranks or threads, and a grid for many.

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};

use super::page::{Item, MARGIN, Page, Pick, Target, colour, key_of, text, wrapped};
use super::viewport::Viewport;
use crate::analysis::{self, HeatCell, HeatMap, Scale, Selected, Split};
use crate::model::{Id, inert};
use crate::view::units::{Unit, whole_percent};

/// From dark blue to yellow, which colour-blind readers can order too.
const RAMP: [[u8; 3]; 6] =
    [[0, 95, 175], [0, 135, 175], [95, 175, 175], [175, 175, 135], [215, 215, 95], [255, 215, 0]];
const STRAGGLER: [u8; 3] = [215, 0, 0];
const NAMED_OUTLIERS: usize = 4;
/// The rows taken by the title, the legend, the outliers and the note.
const OTHER_ROWS: usize = 4;

struct Map<'a> {
    selected: &'a Selected<'a>,
    across: Split,
    heat: HeatMap<'a>,
    viewport: Viewport,
}

impl Map<'_> {
    fn noun(&self) -> &'static str {
        if self.across == Split::Rank { "rank" } else { "thread" }
    }

    fn label(&self, cell: &HeatCell) -> String {
        let thread = cell.thread.filter(|_| self.across == Split::Thread);
        thread.map_or_else(|| cell.rank.to_string(), |thread| thread.label())
    }

    fn host(&self, cell: &HeatCell) -> &str {
        cell.thread.map_or("", |thread| &self.selected.profile.hosts[thread.host.index()].name)
    }

    fn value(cell: &HeatCell) -> String {
        cell.value.map_or("no data".into(), whole_percent)
    }

    fn target(&self, cell: &HeatCell) -> Target {
        cell.thread.map_or(Target::Nothing, |thread| {
            let threads =
                (self.across == Split::Thread).then(|| [thread.number].into_iter().collect());
            Target::Pick(Pick { ranks: Some([cell.rank.0].into_iter().collect()), threads })
        })
    }

    fn style(cell: &HeatCell) -> Style {
        let step = (cell.value.unwrap_or(0.0) * RAMP.len() as f64) as usize;
        Style::new().fg(colour(if cell.excess.is_some() {
            STRAGGLER
        } else {
            RAMP[step.min(RAMP.len() - 1)]
        }))
    }

    fn glyph(&self, cell: &HeatCell, width: usize) -> Span<'static> {
        let (glyph, style) = match (cell.value, cell.excess) {
            (None, _) => ('?', Style::new()),
            (_, Some(excess)) => {
                let style = Style::new().bold().fg(Color::Indexed(231)).bg(colour(STRAGGLER));
                (if excess > 0.0 { '^' } else { 'v' }, style)
            }
            (Some(value), None) => (self.viewport.level(value), Self::style(cell)),
        };
        Span::styled(glyph.to_string().repeat(width), style)
    }

    fn bars(&self, page: &mut Page) {
        let cells = &self.heat.cells;
        let labels = cells.iter().map(|cell| self.label(cell).len()).max().unwrap_or(0);
        let room = (self.viewport.width * 3 / 4).saturating_sub(labels + 22).max(1);
        for cell in cells {
            let filled = (cell.value.unwrap_or(0.0) * room as f64).round() as usize;
            let (label, value) = (self.label(cell), Self::value(cell));
            let mut line =
                Line::from(format!("{MARGIN}{} {label:>labels$} {value:>7} ", self.noun()));
            line.push_span(if cell.excess.is_some() { self.glyph(cell, 1) } else { " ".into() });
            let [full, empty] = if self.viewport.has_unicode { ["█", "·"] } else { ["#", "."] };
            line.push_span(Span::styled(format!(" {}", full.repeat(filled)), Self::style(cell)));
            line.push_span(empty.repeat(room.saturating_sub(filled)).dim());
            line.push_span(format!("  {}", inert(self.host(cell))));
            page.push_row(line, key_of(label), self.target(cell));
        }
    }

    /// A cell that stands for several shows the one furthest from the median.
    fn grid(&self, page: &mut Page) {
        let cells = &self.heat.cells;
        let rows = self.viewport.height.saturating_sub(OTHER_ROWS).max(1);
        let labels = cells.last().map_or(0, |cell| self.label(cell).len());
        // A row holds a power of two, since the sizes of hosts and decompositions mostly are one.
        let room = 1 << self.viewport.width.saturating_sub(labels + 2).max(1).ilog2();
        let each = cells.len().div_ceil(room * rows).next_power_of_two();
        let fits = |width: &usize| cells.len() * width <= room * rows;
        let width = [4, 2].into_iter().filter(|&width| width <= room).find(fits).unwrap_or(1);
        let unusualness = |cell: &&HeatCell| {
            let gap = cell.value.map_or(0.0, |value| (value - self.heat.median).abs());
            (cell.excess.is_some(), cell.value.is_none(), (gap * 1e6) as u64)
        };
        let mut most_unusual = Default::default();
        for (row, cells) in cells.chunks(each * room / width).enumerate() {
            let mut line = Line::from(format!("{:>labels$} ", self.label(&cells[0])).dim());
            for (place, group) in cells.chunks(each).enumerate() {
                let Some(cell) = group.iter().max_by_key(unusualness) else { continue };
                let start = labels + 1 + place * width;
                let [first, last] = [0, group.len() - 1].map(|at| self.label(&group[at]));
                let among = if each > 1 {
                    format!(", the most unusual of {first} to {last}")
                } else {
                    String::new()
                };
                let host =
                    cell.thread.map(|_| format!(" on {}", self.host(cell))).unwrap_or_default();
                let note = format!(
                    "{} {}{host}: {}{among}",
                    self.noun(),
                    self.label(cell),
                    Self::value(cell)
                );
                if cell.excess.is_some() && unusualness(&cell) > most_unusual {
                    (most_unusual, page.home) = (unusualness(&cell), page.items.len());
                }
                line.push_span(self.glyph(cell, width));
                let (columns, target) = (Some(start..start + width), self.target(cell));
                page.items.push(Item { row, columns, key: key_of(first), target, note });
            }
            page.lines.push(line);
        }
        let mut legend = Line::from("0% ");
        for step in 0..8 {
            let value = Some((f64::from(step) + 0.5) / 8.0);
            legend.push_span(
                self.glyph(&HeatCell { rank: cells[0].rank, thread: None, value, excess: None }, 1),
            );
        }
        legend.push_span(" 100%  ^ v stands out  ? no data");
        legend.extend((each > 1).then(|| format!("  {each} {}s to a cell", self.noun()).into()));
        page.foot.push(legend);
    }

    fn outliers(&self) -> String {
        let mut outliers: Vec<_> =
            self.heat.cells.iter().filter(|cell| cell.excess.is_some()).collect();
        outliers.sort_by_key(|cell| (-1e6 * cell.excess.unwrap_or(0.0).abs()) as i64);
        let named = outliers
            .iter()
            .take(NAMED_OUTLIERS)
            .map(|cell| format!("{} ({})", self.label(cell), Self::value(cell)));
        let more = outliers
            .len()
            .checked_sub(NAMED_OUTLIERS + 1)
            .map(|more| format!(" and {} more", more + 1));
        let sentence = match named.collect::<Vec<_>>().join(", ") {
            named if named.is_empty() => "None stands out".into(),
            named => format!("Stands out: {} {named}{}", self.noun(), more.unwrap_or_default()),
        };
        format!("Median {}. {sentence}.", whole_percent(self.heat.median))
    }
}

pub fn heat(selected: &Selected, wants_threads: bool, viewport: Viewport) -> Page {
    let is_one_rank =
        selected.threads.first().map(|t| t.rank) == selected.threads.last().map(|t| t.rank);
    let across = if wants_threads || is_one_rank { Split::Thread } else { Split::Rank };
    let map = Map { selected, across, heat: analysis::heat_map(selected, across), viewport };
    let title = match map.heat.scale {
        Scale::NotInMpi => "Wall time outside MPI".into(),
        Scale::NotWaiting => "Wall time outside MPI and the OpenMP runtime".into(),
        Scale::NotBlocked => "Wall time that is not blocked".into(),
        Scale::InFocus => "Wall time in and under the matching functions".into(),
        Scale::Counted => format!("{}, as a share of the largest", Unit::main(selected).title()),
    };
    let head = vec![text(&format!("{title}, by {}", map.noun())).bold()];
    let mut page = Page { head, hint: "Enter pick  t threads", ..Page::default() };
    if map.heat.cells.len() + OTHER_ROWS <= viewport.height.max(OTHER_ROWS + 1) {
        map.bars(&mut page);
    } else {
        map.grid(&mut page);
    }
    page.foot.extend(wrapped(&map.outliers(), viewport.width));
    page
}
