//! The process between a watched job and its terminal. It loses nothing that the program writes.
//!
//! While the viewer runs, the program's output goes to the spool file. When the viewer ends, the
//! relay restores the terminal if the viewer could not, and prints the spool. From then on it
//! passes output and keyboard input straight through.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind, PipeWriter, Read, Seek, Write};
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::Winsize;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::termios::{SetArg, Termios, tcsetattr};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{Pid, getpgrp, tcgetpgrp};
use tempfile::NamedTempFile;

use crate::launch::process::signals::Signals;

/// The escape codes that reset colours, leave the alternate screen and show the cursor.
const LEAVE_SCREEN: &[u8] = b"\x1b[0m\x1b[?1049l\x1b[?25h";
/// How long the viewer has to obey SIGTERM before it is killed.
const VIEWER_EXIT_WAIT: Duration = Duration::from_secs(2);
/// How often to look whether the job is in the foreground again, in milliseconds.
const FOREGROUND_POLL_MILLIS: u16 = 500;
/// A limit on the reads after the job's end, which is more than it takes to empty a
/// pseudo-terminal. A child that outlives the job may never stop writing.
const LAST_READS: usize = 64;

/// The real terminal, and the pseudo-terminal that stands in for it.
pub struct Capture {
    pub terminal: File,
    /// The terminal's settings from before the view.
    pub settings: Termios,
    /// Our ends of the program's output and input. Each is `None` once the other end is closed.
    pub output: Option<File>,
    pub input: Option<PipeWriter>,
    /// Reads must not block, since a program that reads `/dev/tty` can take a line first.
    pub keyboard: File,
    /// The program's output so far, or `None` once the view is gone. The file has a name, so that
    /// it outlives a SIGKILL.
    pub spool: Option<NamedTempFile>,
}

pub struct Relay {
    pub capture: Option<Capture>,
    pub viewer: Option<Pid>,
    /// The front end hangs up when the job has ended. We hang up when the terminal has all output.
    pub front_end: Option<UnixStream>,
    /// The process to stop when the view ends: the front end of an attached recording.
    pub stop_with_view: Option<Pid>,
}

pub fn window_size(terminal: &File) -> Winsize {
    let mut size = Winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes one `winsize`.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCGWINSZ, &mut size) };
    size
}

impl Capture {
    pub fn descriptors(&self) -> Vec<RawFd> {
        let files = [
            Some(&self.terminal),
            Some(&self.keyboard),
            self.output.as_ref(),
            self.spool.as_ref().map(NamedTempFile::as_file),
        ];
        let files = files.into_iter().flatten().map(File::as_raw_fd);
        files.chain(self.input.iter().map(PipeWriter::as_raw_fd)).collect()
    }

    fn pass_on_size(&self) {
        let (size, Some(output)) = (window_size(&self.terminal), &self.output) else { return };
        // SAFETY: the request reads one `winsize`.
        unsafe { libc::ioctl(output.as_raw_fd(), libc::TIOCSWINSZ, &size) };
    }

    fn is_in_foreground(&self) -> bool {
        tcgetpgrp(&self.terminal).ok().is_none_or(|group| group == getpgrp())
    }

    fn takes_input(&self) -> bool {
        self.input.is_some() && self.spool.is_none() && self.is_in_foreground()
    }

    /// Input that does not fit because the program has stopped reading is dropped, as a terminal
    /// does.
    fn pass_on_input(&mut self) {
        let mut typed = [0; 4096];
        match (self.keyboard.read(&mut typed), &mut self.input) {
            (Ok(count @ 1..), Some(input)) => drop(input.write(&typed[..count])),
            (Err(error), _) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.input = None,
        }
    }
}

impl Relay {
    pub fn serve(mut self, signals: &Signals) {
        SigSet::from_iter([Signal::SIGTTIN, Signal::SIGTTOU]).thread_block().ok();
        if self.viewer.is_none() {
            self.take_terminal_back(false);
        }
        while self.front_end.is_some() || self.capture.as_ref().is_some_and(|c| c.output.is_some())
        {
            let [is_signalled, has_job_ended, has_output, has_input] = self.wait(signals);
            if is_signalled {
                while signals.next().is_some() {}
                self.capture.iter().for_each(Capture::pass_on_size);
                self.reap_viewer();
            }
            if has_output {
                self.pass_on_output();
            }
            if let Some(capture) = self.capture.as_mut().filter(|_| has_input) {
                capture.pass_on_input();
            }
            if has_job_ended {
                self.stop_with_view = None;
                self.end_viewer();
                if let Some(capture) = &mut self.capture {
                    capture.input = None;
                    // A program that asked for a password during the view has saved the view's
                    // terminal settings, and may have restored them since.
                    capture
                        .is_in_foreground()
                        .then(|| tcsetattr(&capture.terminal, SetArg::TCSANOW, &capture.settings));
                }
                (0..LAST_READS).take_while(|_| self.pass_on_output()).for_each(drop);
                self.front_end = None;
            }
        }
    }

    fn wait(&self, signals: &Signals) -> [bool; 4] {
        let capture = self.capture.as_ref();
        let sources = [
            Some(signals.as_fd()),
            self.front_end.as_ref().map(AsFd::as_fd),
            capture.and_then(|capture| capture.output.as_ref()).map(AsFd::as_fd),
            capture.filter(|capture| capture.takes_input()).map(|capture| capture.keyboard.as_fd()),
        ];
        let watched =
            sources.iter().flatten().map(|&source| PollFd::new(source, PollFlags::POLLIN));
        let mut watched: Vec<_> = watched.collect();
        poll(&mut watched, FOREGROUND_POLL_MILLIS).ok();
        let mut ready = watched.iter().map(|source| source.any() == Some(true));
        sources.map(|source| source.and_then(|_| ready.next()).unwrap_or(false))
    }

    /// Returns whether there was anything to read.
    fn pass_on_output(&mut self) -> bool {
        let (mut bytes, Some(capture)) = ([0; 16 << 10], &mut self.capture) else { return false };
        let mut unwritten = match capture.output.as_mut().map(|output| output.read(&mut bytes)) {
            Some(Ok(count @ 1..)) => &bytes[..count],
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => return false,
            _ => return capture.output.take().is_some(),
        };
        while let Some(Ok(count @ 1..)) = capture.spool.as_mut().map(|spool| spool.write(unwritten))
        {
            unwritten = &unwritten[count..];
        }
        if !unwritten.is_empty() {
            // Either the view is gone or the disk is full. The output matters more than the view.
            self.end_viewer();
            self.capture.as_mut().map(|capture| capture.terminal.write_all(unwritten));
        }
        true
    }

    fn reap_viewer(&mut self) {
        match self.viewer.map(|viewer| waitpid(viewer, Some(WaitPidFlag::WNOHANG))) {
            None | Some(Ok(WaitStatus::StillAlive)) => {}
            Some(ended) => {
                self.viewer = None;
                // After any other signal, the viewer has restored the terminal itself.
                let fatal = [
                    Signal::SIGKILL,
                    Signal::SIGSEGV,
                    Signal::SIGBUS,
                    Signal::SIGABRT,
                    Signal::SIGILL,
                ];
                self.take_terminal_back(matches!(ended, Ok(WaitStatus::Signaled(_, signal, _)) if fatal.contains(&signal)));
            }
        }
    }

    fn end_viewer(&mut self) {
        let asked = Instant::now();
        while let Some(viewer) = self.viewer {
            let signal =
                if asked.elapsed() < VIEWER_EXIT_WAIT { Signal::SIGTERM } else { Signal::SIGKILL };
            kill(viewer, signal).and_then(|()| kill(viewer, Signal::SIGCONT)).ok();
            std::thread::sleep(Duration::from_millis(5));
            self.reap_viewer();
        }
    }

    fn take_terminal_back(&mut self, has_crashed: bool) {
        self.stop_with_view.take().map(|front_end| kill(front_end, Signal::SIGTERM));
        let Some(Capture { terminal, settings, spool, .. }) = &mut self.capture else { return };
        if has_crashed {
            tcsetattr(&*terminal, SetArg::TCSANOW, settings).ok();
            terminal.write_all(LEAVE_SCREEN).ok();
        }
        spool.take().map(|mut spool| spool.rewind().and_then(|()| io::copy(&mut spool, terminal)));
    }
}
