//! A live view beside the job that this process has launched or attached to.
//!
//! The front end forks a relay, and the relay forks the viewer, so no failure of the viewer can
//! block the job or lose its output. If the viewer takes the terminal, the program writes to a
//! pseudo-terminal instead. The relay keeps that output in a spool file, and prints it once the
//! viewer has ended.
#![allow(unsafe_code)]

mod relay;

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixStream;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::openpty;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::termios::{OutputFlags, tcgetattr};
use nix::unistd::{ForkResult, dup2_stderr, dup2_stdin, dup2_stdout, fork, getpid};

use self::relay::{Capture, Relay, window_size};
use super::process::signals::Signals;
use crate::link::close_where;

/// How the view shares the terminal with the job.
#[derive(Clone, Copy, PartialEq)]
pub enum ViewMode {
    /// The view prints on standard error, between the program's own lines.
    Interleaved,
    /// The view takes the terminal, and the program's output is kept for later.
    FullScreen,
    /// The job was attached to, and does not use our terminal. The recording ends with the view.
    Attached,
}

pub struct LiveView {
    relay: UnixStream,
    standard_error: OwnedFd,
}

/// Sets up a pseudo-terminal for the program. Returns the relay's side, the program's output, and a
/// pipe for its input if standard input is a terminal.
fn capture(terminal: File) -> io::Result<(Capture, OwnedFd, Option<OwnedFd>)> {
    let settings = tcgetattr(&terminal)?;
    // The real terminal turns newlines into CR LF later.
    let mut plain = settings.clone();
    plain.output_flags.remove(OutputFlags::OPOST);
    // With a pipe in place of a terminal, the program would buffer its lines and lose them in a
    // crash.
    let pty = openpty(&window_size(&terminal), &plain)?;
    for end in [&pty.master, &pty.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    let (reader, writer) = io::stdin().is_terminal().then(io::pipe).transpose()?.unzip();
    writer
        .iter()
        .try_for_each(|writer| fcntl(writer, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).map(drop))?;
    let keyboard = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/tty");
    let keyboard = keyboard.or_else(|_| terminal.try_clone())?;
    let spool = Some(tempfile::NamedTempFile::with_prefix("hpcrun-output-")?);
    let capture = Capture {
        terminal,
        settings,
        output: Some(pty.master.into()),
        input: writer,
        keyboard,
        spool,
    };
    Ok((capture, pty.slave, reader.map(Into::into)))
}

/// Runs `work` in a child. Must be called while this process has one thread.
fn forked(work: impl FnOnce()) -> nix::Result<nix::unistd::Pid> {
    // SAFETY: there is no other thread, so no lock can be held at the fork.
    if let ForkResult::Parent { child } = unsafe { fork() }? {
        return Ok(child);
    }
    // A panic must not unwind into the parent's code.
    let succeeded = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work)).is_ok();
    // SAFETY: it ends the child without running the parent's destructors.
    unsafe { libc::_exit((!succeeded).into()) }
}

impl LiveView {
    /// `view` draws on its standard output, and gets the spool file with the program's output. Must
    /// be called while this process has one thread.
    pub fn start(mode: ViewMode, view: impl FnOnce(Option<File>)) -> io::Result<Self> {
        let standard_error = io::stderr().as_fd().try_clone_to_owned()?;
        let uses_stdout = mode == ViewMode::Attached
            || mode == ViewMode::FullScreen && !io::stderr().is_terminal();
        let screen = if uses_stdout {
            io::stdout().as_fd().try_clone_to_owned()?
        } else {
            standard_error.try_clone()?
        };
        let captured = (mode == ViewMode::FullScreen).then(|| capture(screen.try_clone()?.into()));
        let (mut capture, program_side) = captured
            .transpose()?
            .map(|(relay_side, output, input)| (relay_side, (output, input)))
            .unzip();
        let (relay, front_end) = UnixStream::pair()?;
        let stop_with_view = (mode == ViewMode::Attached).then(getpid);
        forked(|| {
            // The other end of a pipe must see it close when the program closes it.
            dup2_stdout(&screen).ok();
            capture.as_ref().map(|_| dup2_stderr(&screen));
            if let Some(null) = File::open("/dev/null").ok().filter(|_| !io::stdin().is_terminal())
            {
                dup2_stdin(null).ok();
            }
            let mut kept = capture.as_ref().map(Capture::descriptors).unwrap_or_default();
            kept.push(front_end.as_raw_fd());
            close_where(|descriptor| descriptor > 2 && !kept.contains(&descriptor));
            let Ok(signals) = Signals::hold() else { return };
            let spool = capture
                .as_ref()
                .and_then(|capture| capture.spool.as_ref()?.as_file().try_clone().ok());
            let viewer = forked(|| {
                nix::sys::prctl::set_pdeathsig(Signal::SIGTERM).ok();
                close_where(|descriptor| kept.contains(&descriptor));
                SigSet::empty().thread_set_mask().ok();
                view(spool);
            });
            Relay {
                capture: capture.take(),
                viewer: viewer.ok(),
                front_end: Some(front_end),
                stop_with_view,
            }
            .serve(&signals);
        })?;
        // The spool file must outlive this function. The relay deletes it.
        capture.and_then(|capture| capture.spool).map(tempfile::NamedTempFile::keep);
        if let Some((output, input)) = program_side {
            input.map(dup2_stdin).transpose()?;
            io::stdout().is_terminal().then(|| dup2_stdout(&output)).transpose()?;
            io::stderr().is_terminal().then(|| dup2_stderr(&output)).transpose()?;
        }
        Ok(Self { relay, standard_error })
    }

    /// Ends the view, and returns once the terminal has all of the program's output.
    pub fn finish(mut self) {
        dup2_stderr(&self.standard_error).ok();
        self.relay.shutdown(Shutdown::Write).ok();
        self.relay.read_to_end(&mut Vec::new()).ok();
    }
}
