//! `top` on a terminal: refreshing, drawing and taking keys.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use ratatui::crossterm::event::{self, Event};

use super::source::Source;
use super::terminal::Terminal;
use super::{look_of, pause_before_next};
use crate::analysis::{self, Order, Shape};
use crate::store::write_atomically;
use crate::view;
use crate::view::top::{Reaction, Top};

/// The pane has this much of the end of the output.
const OUTPUT_BYTES: u64 = 128 << 10;
/// A program can write to `/dev/tty`, past the relay.
const REPAINT_PAUSE: Duration = Duration::from_secs(5);
const OUTPUT_PAUSE: Duration = Duration::from_millis(500);

/// The file that the program's output grows in.
struct Spool {
    file: File,
    shown: Option<u64>,
}

impl Spool {
    /// Its end, if that has changed.
    fn news(&mut self) -> Option<Vec<u8>> {
        let length = self.file.metadata().ok()?.len();
        if self.shown.replace(length) == Some(length) {
            return None;
        }
        let start = length.saturating_sub(OUTPUT_BYTES);
        let mut bytes = vec![0; (length - start) as usize];
        self.file.read_exact_at(&mut bytes, start).ok().map(|()| bytes)
    }
}

/// Under a name that is free, in the working directory: the profile's may be somebody else's.
fn save(top: &Top, source: &Source) -> anyhow::Result<String> {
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
    let mut spool = spool.map(|file| Spool { file, shown: None });
    let (mut next_refresh, mut drawn_at, mut is_stale) = (Instant::now(), None, true);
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
            (next_refresh, is_stale) = (began + pause_before_next(source, interval), true);
        }
        if let Some(output) = spool.as_mut().filter(|_| !top.is_paused()).and_then(Spool::news) {
            is_stale |= top.set_output(&output);
        }
        let size = Terminal::size();
        let look = look_of(size);
        if std::mem::take(&mut is_stale) | (drawn_at.replace(size) != Some(size)) {
            top.update(source.scene(), look);
        }
        let until_refresh = if top.is_paused() {
            OUTPUT_PAUSE
        } else {
            next_refresh.saturating_duration_since(Instant::now())
        };
        let pause = if spool.is_some() { until_refresh.min(OUTPUT_PAUSE) } else { until_refresh };
        if !terminal.draw(size, |buffer| top.draw(buffer, look))? {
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
            Reaction::Save => top.tell(match save(top, source) {
                Ok(name) => format!("Saved {name}"),
                Err(error) => format!("Not saved: {error:#}"),
            }),
            Reaction::Quit => return Ok(()),
        }
    }
}
