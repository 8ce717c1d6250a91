//! The flame graph, drawn by inferno.
//!
//! inferno reads `a;b;c 12` lines, and colours frames by name. So each frame ends in a private
//! character that gives its origin, and keeps a name such as `loop 7` from being read as a count.
//! Another stands in for `;`. Both are taken out of the finished SVG.

use std::io;

use hpcrun_unwinder::short_name;
use inferno::flamegraph::color::{BackgroundColor, Color, PaletteMap, StrokeColor};
use inferno::flamegraph::{self, Direction, Options};

use super::figures::row_caveat;
use super::palette::{self, ORIGINS};
use super::units::Unit;
use crate::analysis::{Branch, Scope, Selected};
use crate::model::{Origin, escaped};
use crate::store::shell_words;

const WHITE: Color = Color { r: 255, g: 255, b: 255 };
/// inferno all but hides its search button, and its outlines cover narrow frames.
const STYLE: &str = "#search { opacity:0.7; } #frames > g > rect { stroke-width:0.4; }</style>";
const FIRST_ORIGIN_MARK: u32 = 0xe000;
const SEMICOLON: char = '\u{e010}';
const LEGEND_SLOT: &str = "\u{e011}";
/// Frames below this share of the whole are left out: they would be 0.1 pixels wide.
const NARROWEST: u64 = 10_000;
const LONGEST_TITLE: usize = 100;

fn is_reserved(character: char) -> bool {
    ('\u{e000}'..='\u{e011}').contains(&character)
}

fn shade(colour: [u8; 3], name: &str) -> Color {
    let [r, g, b] = palette::shade(colour, name);
    Color { r, g, b }
}

/// `branches` must be in the order of their names. `None` if there is no time to show.
pub fn flame_graph(
    selected: &Selected,
    branches: &[Branch],
    hangs: bool,
) -> io::Result<Option<String>> {
    let (unit, per_unit) = match selected.total() {
        _ if !selected.metric().is_time() => ("events", 1),
        10_000_000_000.. => ("ms", 1_000_000),
        _ => ("µs", 1000),
    };
    let mut palette = PaletteMap::default();
    let lines = folded_lines(selected, branches, per_unit, &mut palette);
    if lines.is_empty() {
        return Ok(None);
    }
    palette.insert("", shade(ORIGINS[ORIGINS.len() - 1].2, ""));
    let command = shell_words(&selected.profile.run.command);
    let mut title: String = command.chars().take(LONGEST_TITLE).collect();
    title.extend((title.len() < command.len()).then_some('…'));
    let mut options = Options::default();
    options.title = format!(
        "{}{}{} of {}",
        if selected.is_narrowed { "Selected " } else { "" },
        escaped(Unit::main(selected).title(), is_reserved),
        row_caveat(selected, &selected.series[0], Scope::Code)
            .map(|caveat| format!(" ({caveat})"))
            .unwrap_or_default(),
        escaped(&title, is_reserved)
    );
    options.subtitle = Some(LEGEND_SLOT.into());
    options.count_name = unit.into();
    options.bgcolors = Some(BackgroundColor::Flat(WHITE));
    options.palette_map = Some(&mut palette);
    options.deterministic = true;
    options.min_width = 0.0;
    options.direction = if hangs { Direction::Inverted } else { Direction::Straight };
    options.stroke_color = StrokeColor::Color(WHITE);
    // This keeps our order, reversed. Sorting by bytes would split `f` around `f [omp ...]`.
    options.flame_chart = true;
    let mut svg = Vec::new();
    flamegraph::from_lines(&mut options, lines.iter().rev().map(String::as_str), &mut svg)?;
    let svg = String::from_utf8_lossy(&svg).replacen(LEGEND_SLOT, &legend(selected, branches), 1);
    Ok(Some(svg.replacen("</style>", STYLE, 1).replace(SEMICOLON, ";").replace(is_reserved, "")))
}

fn folded_lines(
    selected: &Selected,
    branches: &[Branch],
    per_unit: u64,
    palette: &mut PaletteMap,
) -> Vec<String> {
    // Each frame on the way to a branch: where its name ends, and its time less its drawn children's.
    let (mut path, mut open, mut lines) = (String::new(), Vec::<(usize, u64)>::new(), Vec::new());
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
    for branch in branches.iter().filter(|branch| branch.total >= selected.total() / NARROWEST) {
        close_to(branch.depth, &mut path, &mut open);
        let origin = ORIGINS
            .iter()
            .position(|entry| entry.0 == branch.label.origin(selected.code))
            .unwrap_or(0);
        let name = short_name(&branch.label.name(selected.code));
        let mut frame = escaped(&name, is_reserved).replace(';', &SEMICOLON.to_string());
        // inferno skips a line that starts like a comment.
        let mark = char::from_u32(FIRST_ORIGIN_MARK + origin as u32).unwrap_or(SEMICOLON);
        if frame.starts_with(['#', ' ']) {
            frame.insert(0, mark);
        }
        frame.push(mark);
        palette.insert(&frame, shade(ORIGINS[origin].2, &name));
        open.last_mut().into_iter().for_each(|(_, cost)| *cost -= branch.total);
        path.extend([";", &frame]);
        open.push((path.len(), branch.total));
    }
    close_to(0, &mut path, &mut open);
    lines
}

fn legend(selected: &Selected, branches: &[Branch]) -> String {
    let is_drawn =
        |origin| branches.iter().any(|branch| branch.label.origin(selected.code) == origin);
    let is_basic = |origin| origin <= Origin::OpenMp;
    let entries = ORIGINS.iter().filter(|(origin, ..)| is_basic(*origin) || is_drawn(*origin));
    let entries = entries.map(|(_, name, [r, g, b])| {
        format!(r#"<tspan dx="14" fill="rgb({r},{g},{b})" font-size="18">■</tspan><tspan dx="4">{name}</tspan>"#)
    });
    entries.collect()
}
