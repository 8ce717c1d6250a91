//! Lists of ranks, and places in the code, as they stand in a sentence.

use hpcrun_unwinder::short_name;

use crate::analysis::{By, Line, Places, Selected, Site};
use crate::model::{Code, ranges};

/// A list of ranks, threads or CPUs is cut after this many ranges.
const NAMED_RANGES: usize = 6;

/// `rank 3`, `ranks 0-2,5`
pub fn listed(noun: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    let mut numbers: Vec<_> = numbers.into_iter().collect();
    numbers.sort_unstable();
    numbers.dedup();
    let text = ranges(numbers.iter().copied());
    match text.match_indices(',').nth(NAMED_RANGES - 1) {
        Some((at, _)) => format!("{} {noun}s ({},…)", numbers.len(), &text[..at]),
        None => format!("{noun}{} {text}", if numbers.len() == 1 { "" } else { "s" }),
    }
}

/// `solve (a.c:12)`, `write in dump (a.c:40)`
pub fn site_name(code: &Code, site: &Site) -> String {
    let name = |id| short_name(code.label(id));
    let line = site.line.map(|line| format!(" ({})", code.line_name(line))).unwrap_or_default();
    let callee = site.callee.map(|callee| format!("{} in ", name(callee))).unwrap_or_default();
    format!("{callee}{}{line}", name(site.function))
}

pub fn place_names(code: &Code, places: &Places) -> String {
    let names = places.iter().map(|(site, percent)| {
        let name = site_name(code, site);
        if *percent < 90.0 { format!("{name} [{percent:.0}%]") } else { name }
    });
    let names = names.collect::<Vec<_>>().join(" and ");
    let is_most = places.iter().map(|place| place.1).sum::<f64>() >= 50.0;
    if is_most { names } else { format!("many places, led by {names}") }
}

/// Like `site_name`, for a row of the table of lines.
pub fn line_name(selected: &Selected, line: Line) -> String {
    match Site::of_line(selected.code, line) {
        Some(site) => site_name(selected.code, &site),
        None => line.0.name(selected, By::Line, short_name),
    }
}
