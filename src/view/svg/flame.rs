//! The flame graph, drawn by inferno.
//!
//! inferno reads `a;b;c 12` lines, and colours frames by name. So each frame ends in private
//! characters that give its colour, and keep a name such as `loop 7` from being read as a count.
//! Another private character stands in for `;`. All of them are taken out of the finished SVG.

use std::io;

use hpcrun_unwinder::short_name;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{self, Direction, Options};

use super::pooling::{self, Frame};
use crate::analysis::{Branch, Metric, Scope, Selected};
use crate::model::{Origin, escaped};
use crate::store::shell_words;
use crate::view::estimates::row_caveat;
use crate::view::palette::{self, ORIGINS};
use crate::view::units::Unit;

const WHITE: Color = Color { r: 255, g: 255, b: 255 };
/// inferno all but hides its search button, and its outlines cover narrow frames.
const STYLE: &str = "#search { opacity:0.7; } #frames > g > rect { stroke-width:0.4; }</style>";
/// Sixteen private characters from here on are the hexadecimal digits of a frame's colour.
const FIRST_DIGIT: u32 = 0xe000;
const SEMICOLON: char = '\u{e010}';
const LEGEND_SLOT: &str = "\u{e011}";
const LONGEST_TITLE: usize = 100;

fn is_reserved(character: char) -> bool {
    ('\u{e000}'..='\u{e011}').contains(&character)
}

/// All that is on the page besides the frames.
pub struct Caption<'a> {
    pub title: String,
    pub legend: Vec<(&'a str, [u8; 3])>,
    pub metric: Metric,
    /// The graph hangs from its root.
    pub is_inverted: bool,
    /// Each name is followed by figures, so a narrow frame cuts its text at the right.
    pub has_figures: bool,
}

pub fn shortened(command: &[String]) -> String {
    let command = shell_words(command);
    let mut title: String = command.chars().take(LONGEST_TITLE).collect();
    title.extend((title.len() < command.len()).then_some('…'));
    title
}

/// `branches` must be in the order of their names. Returns `None` if there is nothing to draw.
pub fn flame_graph(
    selected: &Selected,
    branches: &[Branch],
    is_inverted: bool,
) -> io::Result<Option<String>> {
    let caveat = row_caveat(selected, &selected.series[0], Scope::Code);
    let title = format!(
        "{}{}{} of {}",
        if selected.is_narrowed { "Selected " } else { "" },
        Unit::main(selected).title(),
        caveat.map(|caveat| format!(" ({caveat})")).unwrap_or_default(),
        shortened(&selected.profile.run.command)
    );
    let is_drawn =
        |origin| branches.iter().any(|branch| branch.label.origin(selected.code) == origin);
    let legend =
        ORIGINS.iter().filter(|(origin, ..)| *origin <= Origin::OpenMp || is_drawn(*origin));
    let legend = legend.map(|&(_, name, colour)| (name, colour)).collect();
    let frames = branches.iter().map(|&Branch { depth, label, total, .. }| {
        let name = short_name(&label.name(selected.code));
        Frame {
            depth,
            total,
            colour: palette::shade(palette::of_origin(label.origin(selected.code)), &name),
            name,
        }
    });
    draw(
        frames,
        selected.total(),
        Caption { title, legend, metric: selected.metric(), is_inverted, has_figures: false },
    )
}

pub fn draw(
    frames: impl Iterator<Item = Frame>,
    total: u64,
    caption: Caption,
) -> io::Result<Option<String>> {
    let (unit, per_unit) = match total {
        _ if caption.metric.is_counter() => ("events", 1),
        _ if caption.metric.is_memory() => ("KB", 1024),
        10_000_000_000.. => ("ms", 1_000_000),
        _ => ("µs", 1000),
    };
    let mut palette = PaletteMap::default();
    let lines = folded_lines(pooling::visible(frames.collect(), total), per_unit, &mut palette);
    if lines.is_empty() {
        return Ok(None);
    }
    let [r, g, b] = palette::of_origin(Origin::Marker);
    palette.insert("", Color { r, g, b });
    let mut options = Options::default();
    options.title = escaped(&caption.title, is_reserved).into();
    options.subtitle = Some(LEGEND_SLOT.into());
    options.count_name = unit.into();
    options.bgcolors = Some(BackgroundColor::Flat(WHITE));
    options.palette_map = Some(&mut palette);
    options.deterministic = true;
    if caption.has_figures {
        options.text_truncate_direction = flamegraph::TextTruncateDirection::Right;
    }
    options.min_width = 0.0;
    options.direction = if caption.is_inverted { Direction::Inverted } else { Direction::Straight };
    options.stroke_color = StrokeColor::Color(WHITE);
    // This keeps our order, reversed. Sorting by bytes would split `f` around `f [omp ...]`.
    options.flame_chart = true;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
    let legend = caption.legend.iter().map(|(name, [r, g, b])| {
        format!(r#"<tspan dx="14" fill="rgb({r},{g},{b})" font-size="18">■</tspan><tspan dx="4">{name}</tspan>"#)
    });
    let svg = String::from_utf8_lossy(&svg).replacen(LEGEND_SLOT, &legend.collect::<String>(), 1);
    Ok(Some(svg.replacen("</style>", STYLE, 1).replace(SEMICOLON, ";").replace(is_reserved, "")))
}

fn folded_lines(frames: Vec<Frame>, per_unit: u64, palette: &mut PaletteMap) -> Vec<String> {
    // Each frame on the way to a branch: where its name ends, and its time less its drawn children's.
    let mut open = Vec::<(usize, u64)>::new();
    let mut path = String::new();
    let mut lines = Vec::new();
    // Rounding the running sum keeps errors from adding up.
    let mut drawn = 0;
    let mut close_to = |depth: usize, path: &mut String, open: &mut Vec<(usize, u64)>| {
        for (end, cost) in open.drain(depth..).rev() {
            let units = (drawn + cost) / per_unit - drawn / per_unit;
            drawn += cost;
            lines.extend((units > 0).then(|| format!("{} {units}", &path[1..end])));
        }
        path.truncate(open.last().map_or(0, |(end, _)| *end));
    };
    for Frame { depth, name, total, colour } in frames {
        close_to(depth, &mut path, &mut open);
        let mut frame = escaped(&name, is_reserved).replace(';', &SEMICOLON.to_string());
        let marks = colour.into_iter().flat_map(|channel| [channel >> 4, channel & 15]);
        let marks: String =
            marks.filter_map(|digit| char::from_u32(FIRST_DIGIT + u32::from(digit))).collect();
        // inferno skips a line that starts like a comment.
        if frame.starts_with(['#', ' ']) {
            frame.insert_str(0, &marks);
        }
        frame += &marks;
        let [r, g, b] = colour;
        palette.insert(&frame, Color { r, g, b });
        open.last_mut().into_iter().for_each(|(_, cost)| *cost -= total);
        path.extend([";", &frame]);
        open.push((path.len(), total));
    }
    close_to(0, &mut path, &mut open);
    lines
}
