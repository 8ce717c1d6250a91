//! The live view: its state, and which page that state shows.

mod code;
mod draw;
mod flame;
mod hang;
mod header;
mod heat;
mod keys;
mod page;
#[cfg(test)]
mod tests;
mod texts;

use std::ops::Range;

pub use keys::Reaction;
use page::{Page, Pick, text};
use ratatui::text::Line;
use regex::RegexBuilder;
use rustc_hash::FxHashSet;

use super::units::{Unit, nothing_matches};
use crate::analysis::{By, Selected, Selection};
use crate::model::{FunctionId, Profile, SourceLine, Stage};

const RECENT_SECONDS: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Tab {
    Lines,
    Functions,
    Loops,
    Tree,
    Flame,
    Ranks,
    Hang,
    #[value(skip)]
    Output,
}

impl Tab {
    const ALL: [Self; 8] = [
        Self::Lines,
        Self::Functions,
        Self::Loops,
        Self::Tree,
        Self::Flame,
        Self::Ranks,
        Self::Hang,
        Self::Output,
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Window {
    /// The last 5 s
    Recent,
    /// The whole run so far
    Whole,
}

/// What the terminal has room for, and can show.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub width: usize,
    pub height: usize,
    pub has_colour: bool,
    pub has_unicode: bool,
}

impl Look {
    /// For a value from 0 to 1.
    fn level(self, value: f64) -> char {
        let ramp = if self.has_unicode {
            ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█']
        } else {
            ['_', '.', ':', '-', '=', '+', '*', '#']
        };
        ramp[((value * ramp.len() as f64) as usize).min(ramp.len() - 1)]
    }
}

/// What there is to show.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    pub profile: &'a Profile,
    pub stage: &'a Stage,
    /// The output directory, as it would be typed.
    pub directory: &'a str,
    pub notices: &'a [String],
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Screen {
    Tab(Tab),
    Source(FunctionId, Option<SourceLine>),
    Callers(FunctionId),
    Help,
}

/// A screen, and where one is on it.
struct Visit {
    screen: Screen,
    /// The key and position of the cursor's spot, once it has been moved.
    cursor: Option<(u64, usize)>,
    scroll: usize,
}

impl From<Screen> for Visit {
    fn from(screen: Screen) -> Self {
        Self { screen, cursor: None, scroll: 0 }
    }
}

enum Prompt {
    /// The filter is edited in place.
    Filter,
    Pick(String),
}

pub struct Top {
    selection: Selection,
    /// `None` is the last seconds of a running job, and the whole of one that has ended.
    window: Option<Window>,
    filter: String,
    is_paused: bool,
    tab: Tab,
    visit: Visit,
    /// Those that Esc goes back to.
    earlier: Vec<Visit>,
    prompt: Option<Prompt>,
    message: Option<String>,
    closed_branches: FxHashSet<u64>,
    zoom: Option<u64>,
    shows_threads: bool,
    /// `None` unless it is kept from the terminal.
    output: Option<Vec<String>>,
    /// If there are warnings, its last line has the first.
    header: Vec<Line<'static>>,
    warnings: Vec<String>,
    page: Page,
}

fn matches(text: &str, filter: &str) -> bool {
    text.to_lowercase().contains(&filter.trim().to_lowercase())
}

impl Top {
    pub fn new(selection: Selection, tab: Tab, window: Option<Window>) -> Self {
        Self {
            selection,
            window,
            filter: String::new(),
            is_paused: false,
            tab,
            visit: Screen::Tab(tab).into(),
            earlier: Vec::new(),
            prompt: None,
            message: None,
            closed_branches: FxHashSet::default(),
            zoom: None,
            shows_threads: false,
            output: None,
            header: Vec::new(),
            warnings: Vec::new(),
            page: Page::default(),
        }
    }

    pub fn is_paused(&self) -> bool {
        self.is_paused
    }

    /// It stays until the next key.
    pub fn tell(&mut self, message: String) {
        self.message = Some(message);
    }

    /// `bytes` are the end of all that the program has written. Returns whether to `update`.
    pub fn set_output(&mut self, bytes: &[u8]) -> bool {
        let before = self.output.replace(texts::transcript(bytes));
        self.tab == Tab::Output || before.is_none_or(|lines| lines.is_empty())
    }

    pub fn open(&mut self, tab: Tab) {
        (self.tab, self.visit) = (tab, Screen::Tab(tab).into());
        self.earlier.clear();
    }

    /// For a profile whose ids are not those of the one before.
    pub fn forget_code(&mut self) {
        self.open(self.tab);
        (self.closed_branches, self.zoom) = Default::default();
    }

    fn window(&self, profile: &Profile) -> Window {
        self.window.unwrap_or(if profile.is_live { Window::Recent } else { Window::Whole })
    }

    fn time(&self, profile: &Profile) -> Option<Range<u64>> {
        let end = u64::from(profile.grid.ticks).saturating_mul(profile.grid.tick_nanos);
        let start = end.checked_sub(RECENT_SECONDS * 1_000_000_000).filter(|&start| start > 0);
        let recent =
            start.filter(|_| self.window(profile) == Window::Recent).map(|start| start..end);
        self.selection.time.clone().or(recent)
    }

    /// On the screens that show stacks, the filter keeps those that have a matching function.
    pub fn select<'a>(&self, profile: &'a Profile) -> anyhow::Result<Selected<'a>> {
        anyhow::ensure!(
            !profile.is_live || self.selection.time.is_none() && self.selection.phases.is_none(),
            "--time and --phase need a job that has ended. Start `top` without them."
        );
        let shows_stacks =
            matches!(self.visit.screen, Screen::Tab(Tab::Tree | Tab::Flame | Tab::Ranks));
        let filter = Some(self.filter.trim()).filter(|filter| shows_stacks && !filter.is_empty());
        let focus = filter
            .map(|filter| RegexBuilder::new(&regex::escape(filter)).case_insensitive(true).build());
        let focus = focus.transpose()?.or(self.selection.focus.clone());
        // The insides of one barrier would split the ranks that wait in it.
        let internals = self.selection.internals && self.visit.screen != Screen::Tab(Tab::Hang);
        Selection { time: self.time(profile), focus, internals, ..self.selection.clone() }
            .apply(profile)
    }

    fn describe_scope(&self, profile: &Profile, selected: Option<&Selected>) -> String {
        let Selection { ranks, threads, hosts, time, phases, focus, hide, internals, .. } =
            &self.selection;
        let window = match self.window(profile) {
            _ if time.is_some() => "--time".into(),
            Window::Recent => format!("last {RECENT_SECONDS} s"),
            Window::Whole => "whole run".into(),
        };
        let parts = [
            selected.map(|selected| {
                let unit = Unit::main(selected);
                format!("{} {}", unit.title(), unit.amount(selected.total()))
            }),
            Some(window),
            phases.as_ref().map(|phases| format!("phase {phases}")),
            (!hosts.is_empty()).then(|| format!("host {}", hosts.join(","))),
            ranks.as_ref().map(|ranks| format!("rank {ranks}")),
            threads.as_ref().map(|threads| format!("thread {threads}")),
            focus.as_ref().map(|focus| format!("focus {focus}")),
            hide.as_ref().map(|hide| format!("without {hide}")),
            internals.then(|| "internals".into()),
            (!self.filter.is_empty()).then(|| format!("filter /{}", self.filter)),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }

    /// Works out what the screen shows. `draw` and `text` then need nothing else.
    pub fn update(&mut self, scene: Scene, look: Look) {
        let Scene { profile, stage, directory, notices } = scene;
        let selected = match stage {
            Stage::Absent => Err(format!("Waiting for {directory}, which does not exist yet.")),
            Stage::Reading(_) => Err("Reading what the job has recorded so far.".into()),
            Stage::Ended if profile.threads.is_empty() => Err("Nothing was recorded.".into()),
            _ if profile.threads.is_empty() => {
                Err(format!("Waiting for the first rank to write to {directory}."))
            }
            _ => self.select(profile).map_err(|error| format!("{error:#}")),
        };
        let warnings = header::warnings(profile, stage, notices);
        let scope = self.describe_scope(profile, selected.as_ref().ok());
        self.header = vec![header::title(profile, stage, self.is_paused, look)];
        self.header.extend((!profile.hosts.is_empty()).then(|| header::job(profile)));
        self.header.extend(selected.iter().flat_map(|selected| header::figures(selected, look)));
        self.header.push(text(&format!("Showing    {scope}")));
        self.header.extend(header::warning_line(&warnings));
        let look = Look { height: self.page_height(look.height), ..look };
        self.page = match (self.visit.screen, &selected) {
            (Screen::Help, _) => texts::help(&warnings, look),
            (Screen::Tab(Tab::Output), _) => {
                texts::output(self.output.as_deref(), &self.filter, look)
            }
            (_, Err(reason)) => Page::saying(reason, look.width),
            (screen, Ok(selected)) => self.page_of(screen, selected, stage, look),
        };
        self.warnings = warnings;
    }

    fn page_of(&self, screen: Screen, selected: &Selected, stage: &Stage, look: Look) -> Page {
        let (filter, closed) = (&self.filter, &self.closed_branches);
        match screen {
            Screen::Tab(Tab::Hang) => {
                let silent =
                    if let Stage::Running { silent, .. } = stage { &silent[..] } else { &[] };
                let silent: Vec<_> = silent.iter().map(|host| &host.0[..]).collect();
                hang::hang(selected, &silent, filter, look)
            }
            Screen::Tab(Tab::Ranks) => heat::heat(selected, self.shows_threads, look),
            _ if selected.total() == 0 => {
                let advice = if filter.is_empty() {
                    " For a job that sleeps, see Hang or wall time."
                } else {
                    ""
                };
                Page::saying(&(nothing_matches(selected) + advice), look.width)
            }
            Screen::Tab(Tab::Functions) => code::ranking(selected, By::Function, filter, look),
            Screen::Tab(Tab::Loops) => code::ranking(selected, By::Loop, filter, look),
            Screen::Tab(Tab::Tree) => code::tree(selected, closed, look),
            Screen::Tab(Tab::Flame) => flame::flame(selected, self.zoom, look),
            Screen::Source(function, line) => code::source(selected, function, line, look),
            Screen::Callers(function) => code::callers(selected, function, closed, look),
            Screen::Tab(Tab::Lines | Tab::Output) | Screen::Help => {
                code::ranking(selected, By::Line, filter, look)
            }
        }
    }

    fn cursor(&self) -> Option<usize> {
        let spots = &self.page.spots;
        let moved = self
            .visit
            .cursor
            .map(|(key, was)| spots.iter().position(|spot| spot.key == key).unwrap_or(was));
        Some(moved.unwrap_or(self.page.home).min(spots.len().checked_sub(1)?))
    }

    fn pick(&mut self, Pick { ranks, threads }: Pick) {
        (self.selection.ranks, self.selection.threads) = (ranks, threads);
    }
}
