//! `top --batch`: prints frames as text.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::refresh::pause_before_next;
use super::source::Source;
use super::terminal::look_of;
use crate::cli::arguments::DisplayArguments;
use crate::cli::console;
use crate::model::Stage;
use crate::view::top::{Look, Top};

/// Frames end once every host has been silent for this long.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The columns and rows that a frame is laid out for, unless the terminal says otherwise.
const FRAME: (u16, u16) = (120, 32);

pub fn print_frames(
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
        // Wait briefly for the first samples, so that the frame is not empty.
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
