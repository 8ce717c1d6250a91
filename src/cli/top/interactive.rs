//! `top` on a terminal: refreshing, drawing and taking keys.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use ratatui::crossterm::event::{self, Event};

use super::refresh::pause_before_next;
use super::source::Source;
use super::terminal::{Terminal, viewport_of};
use crate::analysis::{self, Order, Shape};
use crate::store::write_atomically;
use crate::view;
use crate::view::top::{Reaction, Top};

/// The output pane shows at most this much, from the end of the program's output.
const OUTPUT_BYTES: u64 = 128 << 10;
/// The whole screen is redrawn this often, since a program can write to `/dev/tty` and bypass the
/// relay.
const REPAINT_PAUSE: Duration = Duration::from_secs(5);
const OUTPUT_PAUSE: Duration = Duration::from_millis(500);

/// The file in which the relay collects the program's output.
struct Spool {
    file: File,
    shown_length: Option<u64>,
}

impl Spool {
    /// Returns the end of the file, if the file has changed since the last call.
    fn changed_tail(&mut self) -> Option<Vec<u8>> {
        let length = self.file.metadata().ok()?.len();
        if self.shown_length.replace(length) == Some(length) {
            return None;
        }
        let start = length.saturating_sub(OUTPUT_BYTES);
        let mut bytes = vec![0; (length - start) as usize];
        self.file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    }
}

/// Saves a flame graph under an unused name. It goes in the working directory, since the profile's
/// directory may be somebody else's.
fn save_flame_graph(top: &Top, source: &Source) -> anyhow::Result<String> {
    let selected = top.select(source.profile())?;
    let branches = analysis::calls(&selected, Shape::default(), Order::Name);
    let svg =
        view::flame_graph(&selected, &branches, false)?.context("there is nothing to draw")?;
    let mut names = (1u32..).map(|number| format!("flame-{number}.svg"));
    let name = names.find(|name| Path::new(name).symlink_metadata().is_err()).unwrap_or_default();
    write_atomically(&Path::new(".").join(&name), svg.as_bytes(), selected.profile.readers)
        .context("cannot write in the working directory")?;
    Ok(name)
}

pub fn run(
    terminal: &mut Terminal,
    top: &mut Top,
    source: &mut Source,
    spool: Option<File>,
    interval: Duration,
) -> anyhow::Result<()> {
    let mut spool = spool.map(|file| Spool { file, shown_length: None });
    let mut next_refresh = Instant::now();
    let mut drawn_size = None;
    let mut is_stale = true;
    let mut repainted = Instant::now();
    loop {
        if spool.is_some() && repainted.elapsed() > REPAINT_PAUSE {
            repainted = Instant::now();
            terminal.repaint();
        }
        if !top.is_paused() && Instant::now() >= next_refresh {
            let began = Instant::now();
            if source.refresh()? {
                top.forget_code();
            }
            next_refresh = began + pause_before_next(source, interval);
            is_stale = true;
        }
        if let Some(output) =
            spool.as_mut().filter(|_| !top.is_paused()).and_then(Spool::changed_tail)
        {
            is_stale |= top.set_output(&output);
        }
        let size = Terminal::size();
        let viewport = viewport_of(size);
        if std::mem::take(&mut is_stale) | (drawn_size.replace(size) != Some(size)) {
            top.update(source.job_state(), viewport);
        }
        let until_refresh = if top.is_paused() {
            OUTPUT_PAUSE
        } else {
            next_refresh.saturating_duration_since(Instant::now())
        };
        let pause = if spool.is_some() { until_refresh.min(OUTPUT_PAUSE) } else { until_refresh };
        if !terminal.draw(size, |buffer| top.draw(buffer, viewport))? {
            std::thread::sleep(pause.min(OUTPUT_PAUSE));
            continue;
        }
        if !event::poll(pause).context("cannot read the keyboard. Try --batch")? {
            continue;
        }
        let Event::Key(key) = event::read()? else { continue };
        match top.press(key, source.profile()) {
            Reaction::Draw => {}
            Reaction::Update => is_stale = true,
            Reaction::Repaint => terminal.repaint(),
            Reaction::Suspend => terminal.suspend(),
            Reaction::Save => top.tell(match save_flame_graph(top, source) {
                Ok(name) => format!("Saved {name}"),
                Err(error) => format!("Not saved: {error:#}"),
            }),
            Reaction::Quit => return Ok(()),
        }
    }
}
