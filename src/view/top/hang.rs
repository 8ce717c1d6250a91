//! The hang view: ranks grouped by where they are now.

use hpcrun_unwinder::short_name;
use ratatui::style::Stylize;

use super::page::{MARGIN, Page, Pick, Target, key_of, matches, text, wrapped};
use super::viewport::Viewport;
use crate::analysis::{self, HangGroup, LONGEST_STAY, Occupation, Selected, Split, Stay};
use crate::model::{Code, ranges};

/// Longer lists of ranks are cut.
const LONGEST_LIST: usize = 48;
const INNERMOST_FRAMES: usize = 6;

fn members(group: &HangGroup, across: Split) -> String {
    let (count, mut list) = (group.members.len(), ranges(group.members.iter().copied()));
    if list.len() > LONGEST_LIST {
        list = format!(
            "{},... ({count} in all)",
            &list[..list[..LONGEST_LIST].rfind(',').unwrap_or(0)]
        );
    }
    let noun = if across == Split::Rank { "rank" } else { "thread" };
    format!("{noun}{} {list}", if count > 1 { "s" } else { "" })
}

fn sentence(code: &Code, group: &HangGroup, across: Split) -> String {
    let who = members(group, across);
    let Some((function, line)) = group.place else {
        let state = if group.occupation == Occupation::Ended {
            "ended"
        } else {
            "not measured: not started, paused or gone"
        };
        return format!("{who} {state}");
    };
    let at = line.map(|line| format!(" at {}", code.line_name(line))).unwrap_or_default();
    let occupation = match group.occupation {
        Occupation::Io => "doing I/O",
        Occupation::Spinning => "spinning",
        Occupation::Blocked => "blocked",
        Occupation::Silent => "when last heard of",
        _ => "computing",
    };
    let is_in_call = !matches!(group.occupation, Occupation::Computing | Occupation::Silent);
    let callee = group.stack.last().filter(|leaf| is_in_call && leaf.0 != function);
    let callee =
        callee.map(|leaf| format!(" in {}", short_name(code.label(leaf.0)))).unwrap_or_default();
    let stay = match group.stay {
        _ if group.occupation == Occupation::Silent => String::new(),
        Stay::Share(share) => format!(" for {:.0}% of the last second", 100.0 * share),
        Stay::Seconds(0) => " just now".into(),
        Stay::Seconds(LONGEST_STAY) => format!(" for {LONGEST_STAY} s or more"),
        Stay::Seconds(seconds) => format!(" for {seconds} s"),
    };
    format!("{who} in {}{at}, {occupation}{callee}{stay}", short_name(code.label(function)))
}

fn path(code: &Code, group: &HangGroup) -> String {
    let outer = group.stack.len().saturating_sub(INNERMOST_FRAMES);
    let frames = group.stack[outer..].iter().map(|&(function, line)| {
        let line = line.map(|line| format!(" ({})", code.line_name(line)));
        short_name(code.label(function)) + &line.unwrap_or_default()
    });
    (outer > 0).then(|| "...".into()).into_iter().chain(frames).collect::<Vec<_>>().join(" > ")
}

pub fn hang(selected: &Selected, silent: &[&str], filter: &str, viewport: Viewport) -> Page {
    let code = selected.code;
    let (across, groups) = analysis::hang_groups(selected, silent);
    let who = match across {
        Split::Rank => "each rank".into(),
        Split::Thread => format!("each thread of rank {}", selected.threads[0].rank),
    };
    let when = if selected.profile.is_live { "is now" } else { "was at the end" };
    let head = vec![text(&format!("Where {who} {when}")).bold()];
    let mut page = Page { head, hint: "Enter pick", ..Page::default() };
    for group in &groups {
        let (sentence, path) = (sentence(code, group, across), path(code, group));
        if !matches(&sentence, filter) && !matches(&path, filter) {
            continue;
        }
        let numbers = Some(group.members.iter().copied().collect());
        let target = match across {
            _ if group.occupation == Occupation::Unknown => Target::Nothing,
            Split::Rank => Target::Pick(Pick { ranks: numbers, threads: None }),
            Split::Thread => Target::Pick(Pick {
                ranks: Some([selected.threads[0].rank.0].into_iter().collect()),
                threads: numbers,
            }),
        };
        let indented = |words: &str, indent: &str| {
            let mut lines = wrapped(words, viewport.width.saturating_sub(indent.len()));
            lines.iter_mut().for_each(|line| line.spans.insert(0, indent.to_owned().into()));
            lines.into_iter()
        };
        let mut lines = indented(&sentence, MARGIN);
        page.push_row(lines.next().unwrap_or_default(), key_of(group.members[0]), target);
        page.lines.extend(lines);
        page.lines.extend(indented(&path, "      ").filter(|_| !path.is_empty()).map(Stylize::dim));
    }
    page
}
