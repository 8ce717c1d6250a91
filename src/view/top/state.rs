//! The state of the live view: what is selected, and which screen is open.

use std::ops::Range;

use ratatui::text::Line;
use regex::RegexBuilder;
use rustc_hash::FxHashSet;

use super::page::{Page, Pick};
use super::texts;
use crate::analysis::{Selected, Selection};
use crate::model::{FunctionId, Profile, SourceLine};

pub(super) const RECENT_SECONDS: u64 = 5;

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
    pub(super) const ALL: [Self; 8] = [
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Screen {
    Tab(Tab),
    Source(FunctionId, Option<SourceLine>),
    Callers(FunctionId),
    Help,
}

/// A screen, with the place of the cursor on it.
pub(super) struct Visit {
    pub(super) screen: Screen,
    /// The key and position of the cursor's item, once it has been moved.
    pub(super) cursor: Option<(u64, usize)>,
    pub(super) scroll: usize,
}

impl From<Screen> for Visit {
    fn from(screen: Screen) -> Self {
        Self { screen, cursor: None, scroll: 0 }
    }
}

pub(super) enum Prompt {
    /// The filter is edited in place.
    Filter,
    Pick(String),
}

pub struct Top {
    pub(super) selection: Selection,
    /// `None` is the last seconds of a running job, and the whole of one that has ended.
    pub(super) window: Option<Window>,
    pub(super) filter: String,
    pub(super) is_paused: bool,
    pub(super) tab: Tab,
    pub(super) visit: Visit,
    /// The screens that Esc goes back to.
    pub(super) earlier: Vec<Visit>,
    pub(super) prompt: Option<Prompt>,
    pub(super) message: Option<String>,
    pub(super) closed_branches: FxHashSet<u64>,
    pub(super) zoom: Option<u64>,
    pub(super) shows_threads: bool,
    /// The program's output, or `None` if it does not pass through the view.
    pub(super) output: Option<Vec<String>>,
    /// If there are warnings, the last line of the header has the first of them.
    pub(super) header: Vec<Line<'static>>,
    pub(super) warnings: Vec<String>,
    pub(super) page: Page,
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

    /// Shows a message until the next key is pressed.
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

    /// Forgets all that refers to code by id, for when the next profile numbers its code anew.
    pub fn forget_code(&mut self) {
        self.open(self.tab);
        (self.closed_branches, self.zoom) = Default::default();
    }

    pub(super) fn window(&self, profile: &Profile) -> Window {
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

    pub(super) fn cursor(&self) -> Option<usize> {
        let items = &self.page.items;
        let moved = self
            .visit
            .cursor
            .map(|(key, was)| items.iter().position(|item| item.key == key).unwrap_or(was));
        Some(moved.unwrap_or(self.page.home).min(items.len().checked_sub(1)?))
    }

    pub(super) fn pick(&mut self, Pick { ranks, threads }: Pick) {
        (self.selection.ranks, self.selection.threads) = (ranks, threads);
    }
}
