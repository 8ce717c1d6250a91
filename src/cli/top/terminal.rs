//! Takes the terminal for the view, and gives it back whatever happens.
//!
//! The saved settings are in one global, so that a normal exit, a panic and a signal can all
//! restore them. Signals are blocked, and a thread of their own reads them from a `signalfd`.

use std::io::{self, Stdout, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{
    InputFlags, LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};
use nix::unistd::{getpgrp, tcgetpgrp};
use ratatui::TerminalOptions;
use ratatui::backend::CrosstermBackend;
use ratatui::buffer::Buffer;
use ratatui::crossterm::terminal::{Clear, ClearType, EnterAlternateScreen, LeaveAlternateScreen};
use ratatui::crossterm::{cursor, execute, style};
use ratatui::layout::Rect;

use crate::cli::console;
use crate::launch::exit_like;
use crate::model::Exit;
use crate::view::top::Viewport;

struct State {
    /// The settings to go back to, while the view has the terminal.
    before: Option<Termios>,
    /// True from Ctrl-Z until the process has been continued.
    is_stopping: bool,
}

static STATE: Mutex<State> = Mutex::new(State { before: None, is_stopping: false });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

impl State {
    /// Ctrl-C stays a signal, so that it reaches the job however busy the view is.
    fn take(&mut self) -> io::Result<()> {
        let before = tcgetattr(io::stdout())?;
        let mut settings = before.clone();
        settings.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO | LocalFlags::IEXTEN);
        settings.input_flags.remove(InputFlags::ICRNL | InputFlags::IXON);
        // Ctrl-Z comes as a key, so that the terminal is back before the shell wants it.
        for (index, value) in [
            (SpecialCharacterIndices::VMIN, 1),
            (SpecialCharacterIndices::VTIME, 0),
            (SpecialCharacterIndices::VSUSP, 0),
        ] {
            settings.control_chars[index as usize] = value;
        }
        tcsetattr(io::stdout(), SetArg::TCSANOW, &settings)?;
        self.before = Some(before);
        execute!(io::stdout(), EnterAlternateScreen, cursor::Hide)
    }

    fn give_back(&mut self) {
        if let Some(before) = self.before.take() {
            execute!(io::stdout(), style::ResetColor, LeaveAlternateScreen, cursor::Show).ok();
            tcsetattr(io::stdout(), SetArg::TCSANOW, &before).ok();
        }
    }
}

/// Gives the terminal back before a signal stops or ends the process. This runs on its own thread,
/// since the view can be busy, or fail to notice that the terminal has hung up.
fn await_signals(signals: SignalFd) {
    loop {
        let stdout = io::stdout();
        let mut watched = [
            PollFd::new(signals.as_fd(), PollFlags::POLLIN),
            PollFd::new(stdout.as_fd(), PollFlags::empty()),
        ];
        poll(&mut watched, PollTimeout::NONE).ok();
        let has_hung_up = watched[1].any() == Some(true);
        let number = signals.read_signal().ok().flatten().map(|info| info.ssi_signo as i32);
        let Some(number) = number.or(has_hung_up.then_some(libc::SIGHUP)) else { continue };
        let mut state = state();
        state.give_back();
        if number != libc::SIGTSTP {
            exit_like(Exit::Signal(number as u8));
        }
        let stop = SigSet::from(Signal::SIGTSTP);
        stop.thread_unblock()
            .and_then(|()| raise(Signal::SIGTSTP))
            .and_then(|()| stop.thread_block())
            .ok();
        state.is_stopping = false;
    }
}

/// What standard output can show, at this many columns and rows.
pub fn viewport_of((width, height): (u16, u16)) -> Viewport {
    let has_colour = console::screen_of(io::stdout()).has_colour;
    Viewport {
        width: width.into(),
        height: height.into(),
        has_colour,
        has_unicode: console::has_unicode(),
    }
}

/// Standard output, as the view's screen.
pub struct Terminal {
    /// The canvas remembers what is on the screen, and draws only the changes.
    canvas: Option<(Rect, ratatui::Terminal<CrosstermBackend<io::BufWriter<Stdout>>>)>,
}

impl Terminal {
    /// Threads that exist already must end before the first `draw`, or a signal could go to them.
    pub fn new() -> io::Result<Self> {
        use Signal::*;
        let mut watched = SigSet::all();
        let others = [
            SIGWINCH, SIGCHLD, SIGURG, SIGCONT, SIGPIPE, SIGTTIN, SIGTTOU, SIGSEGV, SIGBUS, SIGILL,
            SIGFPE,
        ];
        others.into_iter().for_each(|signal| watched.remove(signal));
        // With SIGTTOU blocked, the terminal can be given back from the background too.
        (watched | SIGTTOU).thread_block()?;
        let signals = SignalFd::with_flags(&watched, SfdFlags::SFD_NONBLOCK)?;
        std::thread::Builder::new().spawn(move || await_signals(signals))?;
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            // If the panicking thread holds the lock, `Drop` gives the terminal back instead.
            STATE.try_lock().iter_mut().for_each(|state| state.give_back());
            report(panic);
        }));
        Ok(Self { canvas: None })
    }

    /// Columns and rows.
    pub fn size() -> (u16, u16) {
        terminal_size::terminal_size_of(io::stdout())
            .map_or((80, 24), |(width, height)| (width.0, height.0))
    }

    /// Returns whether anything was drawn. In the background, the view leaves the terminal to the
    /// shell.
    pub fn draw(
        &mut self,
        (width, height): (u16, u16),
        paint: impl FnOnce(&mut Buffer),
    ) -> io::Result<bool> {
        let area = Rect::new(0, 0, width, height);
        let mut painted = Buffer::empty(area);
        paint(&mut painted);
        let mut state = state();
        if state.is_stopping || tcgetpgrp(io::stdout()).is_ok_and(|group| group != getpgrp()) {
            state.give_back();
            return Ok(false);
        }
        if state.before.is_none() {
            state.take()?;
            self.repaint();
        }
        if self.canvas.as_ref().is_none_or(|(known, _)| *known != area) {
            execute!(io::stdout(), Clear(ClearType::All))?;
            let backend = CrosstermBackend::new(io::BufWriter::new(io::stdout()));
            let viewport = ratatui::Viewport::Fixed(area);
            self.canvas = Some((
                area,
                ratatui::Terminal::with_options(backend, TerminalOptions { viewport })?,
            ));
        }
        if let Some((_, canvas)) = &mut self.canvas {
            canvas.draw(|frame| *frame.buffer_mut() = painted)?;
        }
        io::stdout().flush().map(|()| true)
    }

    pub fn repaint(&mut self) {
        self.canvas = None;
    }

    /// Stops the whole foreground job, as Ctrl-Z does.
    pub fn suspend(&mut self) {
        let mut state = state();
        state.give_back();
        state.is_stopping = killpg(getpgrp(), Signal::SIGTSTP).is_ok();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        state().give_back();
    }
}
