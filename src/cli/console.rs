//! The terminal: its size, its colours, our messages and the progress bar.

use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::model::inert;
use crate::view::Screen;

const PROGRESS_DELAY: Duration = Duration::from_secs(1);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Whether the stream is a terminal that understands escape codes.
pub fn is_capable(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && variable("TERM").as_deref() != Some("dumb")
}

pub fn has_unicode() -> bool {
    let locale = ["LC_ALL", "LC_CTYPE", "LANG"].into_iter().find_map(variable);
    locale.is_some_and(|locale| locale.to_lowercase().replace('-', "").contains("utf8"))
}

pub fn screen_of(stream: impl AsFd + IsTerminal) -> Screen {
    let stated = variable("COLUMNS")
        .and_then(|columns| columns.trim().parse().ok())
        .filter(|&width| width > 0);
    let has_colour = is_capable(&stream) && variable("NO_COLOR").is_none();
    let measured = terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0));
    Screen { width: measured.or(stated), has_colour }
}

/// Prints on standard error in one write, so that ranks do not interleave. A failure is ignored,
/// since standard error may be closed.
pub fn say(text: &str) {
    io::stderr().write_all(text.as_bytes()).ok();
}

pub fn complain(message: &str) {
    say(&format!("hpcrun-rs: {}\n", inert(message)));
}

/// A pool of `threads` threads, or of one for each CPU if that is 0. Where limits forbid so many,
/// the pool has only the calling thread.
pub fn pool_of(threads: usize) -> anyhow::Result<ThreadPool> {
    let pool = ThreadPoolBuilder::new().num_threads(threads).build();
    Ok(pool.or_else(|_| ThreadPoolBuilder::new().num_threads(1).use_current_thread().build())?)
}

/// Runs a merge on `threads` threads. Shows a bar on a terminal once it has taken a second.
pub fn merging<T: Send>(
    threads: Option<u16>,
    work: impl FnOnce(&ProgressBar) -> anyhow::Result<T> + Send,
) -> anyhow::Result<T> {
    let pool = pool_of(threads.unwrap_or(0).into())?;
    let style = ProgressStyle::with_template("Merging: {msg} {wide_bar} {pos}/{len} {elapsed}");
    let bar =
        ProgressBar::hidden().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let (done, is_done) = mpsc::channel::<()>();
    let result = std::thread::scope(|scope| {
        let shown = bar.clone();
        // If the thread cannot be started, the merge runs without a bar.
        _ = std::thread::Builder::new().spawn_scoped(scope, move || {
            if is_done.recv_timeout(PROGRESS_DELAY) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.enable_steady_tick(PROGRESS_DELAY / 10);
            }
        });
        let result = pool.install(|| work(&bar));
        drop(done);
        result
    });
    bar.finish_and_clear();
    result
}
