//! Making the header and the page from the state of the view and the latest profile.

use super::page::{Page, text};
use super::state::{RECENT_SECONDS, Screen, Tab, Top, Window};
use super::viewport::Viewport;
use super::{code, flame, hang, header, heat, texts};
use crate::analysis::{By, Selected, Selection};
use crate::model::{Profile, Stage};
use crate::view::units::{Unit, nothing_matches};

/// The job as it is known at one refresh.
#[derive(Clone, Copy)]
pub struct JobState<'a> {
    pub profile: &'a Profile,
    pub stage: &'a Stage,
    /// The output directory, as it would be typed.
    pub directory: &'a str,
    pub notices: &'a [String],
}

impl Top {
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
    pub fn update(&mut self, job: JobState, viewport: Viewport) {
        let JobState { profile, stage, directory, notices } = job;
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
        self.header = vec![header::title(profile, stage, self.is_paused, viewport)];
        self.header.extend((!profile.hosts.is_empty()).then(|| header::job(profile)));
        self.header
            .extend(selected.iter().flat_map(|selected| header::figures(selected, viewport)));
        self.header.push(text(&format!("Showing    {scope}")));
        self.header.extend(header::warning_line(&warnings));
        let viewport = Viewport { height: self.page_height(viewport.height), ..viewport };
        self.page = match (self.visit.screen, &selected) {
            (Screen::Help, _) => texts::help(&warnings, viewport),
            (Screen::Tab(Tab::Output), _) => {
                texts::output(self.output.as_deref(), &self.filter, viewport)
            }
            (_, Err(reason)) => Page::message(reason, viewport.width),
            (screen, Ok(selected)) => self.page_of(screen, selected, stage, viewport),
        };
        self.warnings = warnings;
    }

    fn page_of(
        &self,
        screen: Screen,
        selected: &Selected,
        stage: &Stage,
        viewport: Viewport,
    ) -> Page {
        let (filter, closed) = (&self.filter, &self.closed_branches);
        match screen {
            Screen::Tab(Tab::Hang) => {
                let silent =
                    if let Stage::Running { silent, .. } = stage { &silent[..] } else { &[] };
                let silent: Vec<_> = silent.iter().map(|host| &host.0[..]).collect();
                hang::hang(selected, &silent, filter, viewport)
            }
            Screen::Tab(Tab::Ranks) => heat::heat(selected, self.shows_threads, viewport),
            _ if selected.total() == 0 => {
                let advice = if filter.is_empty() {
                    " For a job that sleeps, see Hang or wall time."
                } else {
                    ""
                };
                Page::message(&(nothing_matches(selected) + advice), viewport.width)
            }
            Screen::Tab(Tab::Functions) => code::ranking(selected, By::Function, filter, viewport),
            Screen::Tab(Tab::Loops) => code::ranking(selected, By::Loop, filter, viewport),
            Screen::Tab(Tab::Tree) => code::tree(selected, closed, viewport),
            Screen::Tab(Tab::Flame) => flame::flame(selected, self.zoom, viewport),
            Screen::Source(function, line) => code::source(selected, function, line, viewport),
            Screen::Callers(function) => code::callers(selected, function, closed, viewport),
            Screen::Tab(Tab::Lines | Tab::Output) | Screen::Help => {
                code::ranking(selected, By::Line, filter, viewport)
            }
        }
    }
}
