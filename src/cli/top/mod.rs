//! `top`: the three ways in, and frames as text.

mod interactive;
mod source;
mod terminal;

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::Context;
use clap::{Args, FromArgMatches};
use nix::sys::stat::{SFlag, fstat};
use source::Source;
use terminal::Terminal;

use super::arguments::{DisplayArguments, TopArguments};
use super::{conclude, console, record};
use crate::analysis::Selection;
use crate::launch::{Sharing, Watch};
use crate::merge::{self, has_ended};
use crate::model::{Exit, Stage};
use crate::store::{Directory, Manifest, NameSettings};
use crate::view::top::{Look, Tab, Top};

/// A login node is shared, and has many cores.
const MOST_THREADS: usize = 4;
/// Until there is something to show.
const EAGER_PAUSE: Duration = Duration::from_millis(200);
/// Frames end once every host has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The columns and rows that a frame is laid out for, unless the terminal says otherwise.
const FRAME: (u16, u16) = (120, 32);

/// A view that is yet to start.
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
        Self { display, selection: Selection::default(), notices: Vec::new() }
    }
}

pub fn top(TopArguments { display, source, program, options }: TopArguments) -> Exit {
    let given = source.profile.clone();
    let viewer =
        Viewer { display, selection: source.selection.into_selection(), notices: Vec::new() };
    if program.is_empty() && options.pid.is_empty() {
        let is_interactive = viewer.can_draw(&io::stdout());
        let directory = source::directory(given.as_deref(), is_interactive);
        let names = options.names.into();
        return conclude(
            directory
                .and_then(|directory| viewer.show(&directory, Some(names), is_interactive, None)),
        );
    }
    if given.is_some() {
        console::complain(
            "give a profile to follow or -p, not both. To name the new profile, use -o.",
        );
        return Exit::Code(super::USAGE_ERROR);
    }
    record::record(options, &program, Some(viewer))
}

fn is_pipe(stream: impl AsFd) -> bool {
    fstat(stream).is_ok_and(|status| status.st_mode & SFlag::S_IFMT.bits() == SFlag::S_IFIFO.bits())
}

fn look_of((width, height): (u16, u16)) -> Look {
    let has_colour = console::screen_of(io::stdout()).has_colour;
    Look {
        width: width.into(),
        height: height.into(),
        has_colour,
        has_unicode: console::has_unicode(),
    }
}

fn pause_before_next(source: &Source, interval: Duration) -> Duration {
    match source.stage {
        Stage::Reading(_) => Duration::ZERO,
        Stage::NotStarted | Stage::Running { .. } if !source.has_samples() => {
            interval.min(EAGER_PAUSE)
        }
        _ => interval,
    }
}

impl Viewer {
    fn can_draw(&self, stream: &impl IsTerminal) -> bool {
        !self.display.batch && console::is_capable(stream)
    }

    /// Beside a job of this process, which goes on if the view cannot start.
    pub fn start(self, directory: &Directory, is_attached: bool) -> Option<Watch> {
        let (out, error) = (io::stdout(), io::stderr());
        // Whatever reads a pipe, such as `tee` or `less`, is likely to use the terminal too.
        let is_interactive = match is_attached {
            true => self.can_draw(&out),
            false => {
                (self.can_draw(&out) || self.can_draw(&error)) && !is_pipe(&out) && !is_pipe(&error)
            }
        };
        let sharing = match (is_attached, is_interactive) {
            (true, _) => Sharing::Attached,
            (_, true) => Sharing::Instead,
            _ => Sharing::Beside,
        };
        let watch = Watch::start(sharing, |spool| {
            if conclude(self.show(directory, None, is_interactive, spool)) == Exit::SUCCESS
                && sharing == Sharing::Instead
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
        watch.map_err(complain).ok()
    }

    /// With `names`, the job is not ours, and the view outlasts it.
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
            std::thread::available_parallelism().map_or(1, |cpus| MOST_THREADS.min(cpus.get()));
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
                None => print_frames(&mut top, &mut source, &display),
            }
        })
    }
}

fn print_frames(
    top: &mut Top,
    source: &mut Source,
    display: &DisplayArguments,
) -> anyhow::Result<()> {
    let width = console::screen_of(io::stdout()).width.and_then(|width| width.try_into().ok());
    let look = Look { has_colour: false, ..look_of((width.unwrap_or(FRAME.0), FRAME.1)) };
    for frames_left in (0..display.frames).rev() {
        let mut began = Instant::now();
        let deadline = began + display.interval.min(Duration::from_secs(2));
        source.refresh()?;
        // A frame that says nothing yet is worth a short wait.
        while let pause = pause_before_next(source, display.interval)
            && (pause.is_zero() || pause < display.interval && Instant::now() < deadline)
        {
            std::thread::sleep(pause);
            began = Instant::now();
            source.refresh()?;
        }
        let mut frame = String::new();
        for (index, &tab) in display.screen.iter().enumerate() {
            top.open(tab);
            top.update(source.scene(), look);
            frame += &(top.text(display.limit, index == 0, look) + "\n");
        }
        io::stdout().write_all(frame.as_bytes())?;
        let is_gone = matches!(&source.stage, Stage::Running { silent, is_all_silent: true } if silent.iter().all(|host| host.1 > LONGEST_SILENCE));
        if frames_left == 0 || source.stage == Stage::Ended || is_gone {
            break;
        }
        std::thread::sleep(display.interval.saturating_sub(began.elapsed()));
    }
    Ok(())
}
