//! The screens that are plain text: the program's output, and the help.

use ratatui::style::Stylize;
use ratatui::text::Line;

use super::page::{MARGIN, Page, Target, matches, text, wrapped};
use super::viewport::Viewport;

const KEYS: [(&str, &str); 14] = [
    ("1-8 Tab", "Go to a screen"),
    ("arrows PgUp PgDn", "Move; also h j k l, Home and End"),
    ("Enter", "Open source and callers, or pick the rank or thread"),
    ("Esc Backspace", "Go back, or else clear the filter, or else the pick"),
    ("/", "Filter by any part of a name or source line"),
    ("r  x", "Pick ranks or threads, such as 3, 0-7 or 3.1; clear the pick"),
    ("m", "Next metric: CPU time, wall time, each counter"),
    ("w", "The last seconds, or the whole run"),
    ("i", "Show the insides of MPI, OpenMP and libc"),
    ("p Space", "Pause the view, and not the job"),
    ("s", "Save what is selected as an SVG flame graph"),
    ("c  z  t", "Callers; zoom the flame graph; threads in the heat map"),
    ("q", "Leave the view. The job runs on"),
    ("Ctrl-C", "Interrupt a job that was launched here"),
];

/// The lines of `bytes` as a terminal would have left them, but with no escape sequence acted on.
pub fn transcript(bytes: &[u8]) -> Vec<String> {
    let last_state = |line: &str| {
        line.trim_end_matches('\r').rsplit('\r').next().unwrap_or_default().replace('\t', "    ")
    };
    String::from_utf8_lossy(bytes).lines().map(last_state).collect()
}

pub fn output(lines: Option<&[String]>, filter: &str, viewport: Viewport) -> Page {
    let Some(lines) = lines else {
        return Page::message(
            "The program's output goes where it was sent. It shows here if `top` launches the job on this terminal.",
            viewport.width,
        );
    };
    let head = vec![text("The end of the output. All of it is printed when you leave.").bold()];
    let mut page = Page { head, ..Page::default() };
    for (number, line) in (0..).zip(lines).filter(|(_, line)| matches(line, filter)) {
        for (part, mut line) in
            (0..).zip(wrapped(line, viewport.width.saturating_sub(MARGIN.len())))
        {
            line.spans.insert(0, MARGIN.into());
            page.push_row(line, number << 20 | part, Target::Nothing);
        }
    }
    page.home = page.items.len().saturating_sub(1);
    page
}

pub fn help(warnings: &[String], viewport: Viewport) -> Page {
    let keys = KEYS.map(|(keys, meaning)| {
        Line::from(vec![format!("{MARGIN}{keys:<17}").bold(), meaning.into()])
    });
    let warnings = warnings.iter().flat_map(|warning| {
        wrapped(&format!("Warning: {warning}"), viewport.width.saturating_sub(MARGIN.len()))
    });
    let warnings = warnings.map(|line| Line::from(format!("{MARGIN}{line}")));
    let mut page = Page { hint: "Esc back", ..Page::default() };
    (0..)
        .zip(keys.into_iter().chain(warnings))
        .for_each(|(row, line)| page.push_row(line, row, Target::Nothing));
    page
}
