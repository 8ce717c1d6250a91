//! Making the header and the page from the state of the view and the latest profile.

use super::look::Look;
use super::page::{Page, text};
use super::state::{RECENT_SECONDS, Screen, Tab, Top, Window};
use super::{code, flame, hang, header, heat, texts};
use crate::analysis::{By, Selected, Selection};
use crate::model::{Profile, Stage};
use crate::view::units::{Unit, nothing_matches};

/// The job as it is known at one refresh.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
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
            (_, Err(reason)) => Page::message(reason, look.width),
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
                Page::message(&(nothing_matches(selected) + advice), look.width)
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
}
