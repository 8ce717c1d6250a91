//! `top --batch`: prints frames as text.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::refresh::pause_before_next;
use super::source::Source;
use super::terminal::viewport_of;
use crate::analysis::Selection;
use crate::cli::arguments::DisplayArguments;
use crate::cli::console;
use crate::model::{Profile, Stage};
use crate::store::Directory;
use crate::view::top::{JobState, Tab, Top, Viewport};

/// Frames end once every host has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The columns and rows that a frame is laid out for, unless the terminal says otherwise.
const FRAME: (u16, u16) = (120, 32);

/// The last frame of a job that this process records, which waits for the merged profile.
pub struct LastFrame {
    pub display: DisplayArguments,
    pub selection: Selection,
    pub is_on_stdout: bool,
}

impl LastFrame {
    pub fn print(&self, profile: &Profile, directory: &Directory) -> io::Result<()> {
        let mut top = Top::new(self.selection.clone(), Tab::Lines, self.display.window);
        let directory = &directory.quoted();
        let job = JobState { profile, stage: &Stage::Ended, directory, notices: &[] };
        match self.is_on_stdout {
            true => print_frame(&mut top, job, &self.display, &mut io::stdout()),
            false => print_frame(&mut top, job, &self.display, &mut io::stderr()),
        }
    }
}

fn print_frame(
    top: &mut Top,
    job: JobState,
    display: &DisplayArguments,
    out: &mut (impl Write + AsFd),
) -> io::Result<()> {
    let width = console::screen_of(out.as_fd()).width.and_then(|width| width.try_into().ok());
    let viewport =
        Viewport { has_colour: false, ..viewport_of((width.unwrap_or(FRAME.0), FRAME.1)) };
    let mut frame = String::new();
    for (index, &tab) in display.screen.iter().enumerate() {
        top.open(tab);
        top.update(job, viewport);
        frame += &(top.text(display.limit, index == 0, viewport) + "\n");
    }
    out.write_all(frame.as_bytes())
}

pub fn print_frames(
    top: &mut Top,
    source: &mut Source,
    display: &DisplayArguments,
) -> anyhow::Result<()> {
    for frames_left in (0..display.frames).rev() {
        let mut began = Instant::now();
        let deadline = began + display.interval.min(Duration::from_secs(2));
        source.refresh()?;
        // Wait briefly for the first samples, so that the frame is not empty.
        while let pause = pause_before_next(source, display.interval)
            && (pause.is_zero() || pause < display.interval && Instant::now() < deadline)
        {
            std::thread::sleep(pause);
            began = Instant::now();
            source.refresh()?;
        }
        // The process that records a job prints its last frame, from the merged profile.
        if source.stage == Stage::Ended && !source.merges {
            break;
        }
        print_frame(top, source.job_state(), display, &mut io::stdout())?;
        let is_gone = match &source.stage {
            Stage::Running { silent, is_all_silent: true } => {
                silent.iter().all(|(_, silence)| *silence > LONGEST_SILENCE)
            }
            _ => false,
        };
        if frames_left == 0 || source.stage == Stage::Ended || is_gone {
            break;
        }
        std::thread::sleep(display.interval.saturating_sub(began.elapsed()));
    }
    Ok(())
}
