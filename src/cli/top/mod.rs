//! Runs the view of `top`: on the whole terminal, or as frames of text.

mod batch;
mod interactive;
mod refresh;
mod source;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::Context;
pub use batch::LastFrame;
use clap::{Args, FromArgMatches};
use nix::sys::stat::{SFlag, fstat};
use source::Source;
use terminal::Terminal;

use super::arguments::DisplayArguments;
use super::console;
use super::exit::exit_of;
use crate::analysis::Selection;
use crate::launch::{LiveView, ViewMode};
use crate::merge::{self, has_ended};
use crate::model::{Exit, Stage};
use crate::store::{Directory, Manifest, NameSettings};
use crate::view::top::{Tab, Top};

/// The view uses few threads, since it often runs on a login node that many people share.
const MAX_THREADS: usize = 4;

/// The settings of a view that has not started yet.
pub struct Viewer {
    display: DisplayArguments,
    selection: Selection,
    pub notices: Vec<String>,
}

impl Default for Viewer {
    fn default() -> Self {
        let defaults =
            DisplayArguments::augment_args(clap::Command::new("")).get_matches_from([""]);
        let display = DisplayArguments::from_arg_matches(&defaults).expect("all have defaults");
        Self::new(display, Selection::default())
    }
}

fn is_pipe(stream: impl AsFd) -> bool {
    fstat(stream).is_ok_and(|status| status.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits())
}

impl Viewer {
    pub fn new(display: DisplayArguments, selection: Selection) -> Self {
        Self { display, selection, notices: Vec::new() }
    }

    /// Shows a job that another process records, or one that has ended.
    pub fn follow(
        self,
        profile: Option<&Path>,
        place: &super::arguments::PlaceArgument,
        names: NameSettings,
    ) -> anyhow::Result<()> {
        let is_interactive = self.can_draw(&io::stdout());
        let directory = source::directory(profile, place, is_interactive)?;
        self.show(&directory, Some(names), is_interactive, None)
    }

    fn can_draw(&self, stream: &impl IsTerminal) -> bool {
        !self.display.batch && console::is_capable(stream)
    }

    /// Starts the view beside a job that this process records. The job goes on if the view cannot
    /// start. Frames of text that go on until the job ends also have a last one.
    pub fn start(
        self,
        directory: &Directory,
        is_attached: bool,
    ) -> Option<(LiveView, Option<LastFrame>)> {
        let (out, error) = (io::stdout(), io::stderr());
        // Whatever reads a pipe, such as `tee` or `less`, is likely to use the terminal too.
        let is_interactive = match is_attached {
            true => self.can_draw(&out),
            false => {
                (self.can_draw(&out) || self.can_draw(&error)) && !is_pipe(&out) && !is_pipe(&error)
            }
        };
        let mode = match (is_attached, is_interactive) {
            (true, _) => ViewMode::Attached,
            (_, true) => ViewMode::FullScreen,
            _ => ViewMode::Interleaved,
        };
        let last_frame =
            (!is_interactive && self.display.frames == usize::MAX).then(|| LastFrame {
                display: self.display.clone(),
                selection: self.selection.clone(),
                is_on_stdout: is_attached,
            });
        let live_view = LiveView::start(mode, |spool| {
            if exit_of(self.show(directory, None, is_interactive, spool)) == Exit::SUCCESS
                && mode == ViewMode::FullScreen
            {
                let directory = directory.quoted();
                console::complain(&format!(
                    "the job runs on. `hpcrun-rs top {directory}` shows it again."
                ));
            }
        });
        let complain = |error| {
            console::complain(&format!(
                "the job runs without a live view: {error}. Is TMPDIR writable?"
            ))
        };
        Some((live_view.map_err(complain).ok()?, last_frame))
    }

    /// `names` is given for a job that another process records. The view then merges the profile
    /// when the job ends, and stays open.
    fn show(
        self,
        directory: &Directory,
        names: Option<NameSettings>,
        is_interactive: bool,
        spool: Option<File>,
    ) -> anyhow::Result<()> {
        let Self { display, selection, notices } = self;
        let mut terminal = is_interactive
            .then(Terminal::new)
            .transpose()
            .context("cannot use the terminal. Try --batch")?;
        let threads =
            std::thread::available_parallelism().map_or(1, |cpus| MAX_THREADS.min(cpus.get()));
        console::pool_of(threads)?.install(|| {
            let merges = names.is_some();
            let mut source = Source::new(directory, names.unwrap_or_default(), notices, merges);
            if merges && has_ended(directory, Manifest::read(directory)?.as_ref()) {
                source.settle(console::merging(None, |progress| merge::load(directory, progress))?);
            }
            let mut top = Top::new(
                selection,
                display.screen.first().copied().unwrap_or(Tab::Lines),
                display.window,
            );
            if source.stage == Stage::Ended {
                top.select(source.profile())?;
            }
            match &mut terminal {
                Some(terminal) => {
                    interactive::run(terminal, &mut top, &mut source, spool, display.interval)
                }
                None => batch::print_frames(&mut top, &mut source, &display),
            }
        })
    }
}
