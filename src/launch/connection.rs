//! A wrapper's connection to its host's collector.
//!
//! Every wait has a time limit, so a stalled collector delays a rank's start by at most
//! [`WELCOME_WAIT`] and its end by [`SILENCE_LIMIT`], and never hangs the job.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use super::stopping::Stopping;
use crate::link::{
    COLLECTOR_ROLE, Link, Registration, Reply, Request, RunSettings, ShutdownReply,
    encode_argument, locate_blocked_thread, rendezvous,
};
use crate::store::Outcome;

/// Opening events for hundreds of ranks on hundreds of CPUs takes a few seconds.
const WELCOME_WAIT: Duration = Duration::from_secs(15);
/// The collector says something at least every two seconds while a wrapper waits.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// A collector can be shutting down just as a wrapper connects.
const RETRIES: u32 = 4;

pub struct Connection {
    /// `None` once the collector is gone.
    link: Option<Link>,
    collector: Pid,
    pub stopping: Stopping,
    /// Why the rank runs unprofiled.
    pub refusal: Option<String>,
    pub has_seen_launcher: bool,
}

impl Connection {
    /// Finds or starts the host's collector, and registers a rank with it.
    pub fn open(run_settings: &RunSettings, rank: Registration) -> Self {
        let request = Request::Register(rank);
        let mut attempt = Self::try_open(run_settings, &request);
        for _ in 0..RETRIES {
            if attempt.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
                attempt = Self::try_open(run_settings, &request);
            }
        }
        attempt.unwrap_or_else(|error| {
            let refusal = Some(match error.kind() {
                ErrorKind::WouldBlock => "the collector does not answer".into(),
                _ => format!("the collector could not be started: {error}"),
            });
            Self {
                link: None,
                collector: Pid::this(),
                stopping: Stopping::default(),
                refusal,
                has_seen_launcher: false,
            }
        })
    }

    fn try_open(run_settings: &RunSettings, request: &Request) -> io::Result<Self> {
        let rendezvous = rendezvous(&run_settings.run)?;
        if let Some(listener) = rendezvous.listener {
            // This path works even if our executable has been replaced since we started.
            Command::new("/proc/self/exe")
                .arg0("hpcrun-rs")
                .args([COLLECTOR_ROLE, &encode_argument(run_settings).map_err(io::Error::other)?])
                .stdin(listener.0)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
        }
        rendezvous.link.send(request)?;
        let (Reply::Welcome { collector, refusal }, for_stops) =
            rendezvous.link.receive(WELCOME_WAIT)?
        else {
            return Err(ErrorKind::InvalidData.into());
        };
        let stopping = Stopping::new(for_stops.map(Link::from));
        Ok(Self {
            link: Some(rendezvous.link),
            collector: Pid::from_raw(collector),
            stopping,
            refusal,
            has_seen_launcher: false,
        })
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.link.as_ref().map(Link::as_fd).into_iter().chain(self.stopping.socket())
    }

    /// Answers what the collector has asked, if anything. `own_child` is the process that the caller waits for.
    pub fn serve(&mut self, own_child: i32) {
        self.stopping.serve(own_child);
        let Some(link) = &self.link else { return };
        match link.receive(Duration::ZERO) {
            Ok((Reply::OpenMemory { pid }, _)) => {
                let memory = File::open(format!("/proc/{pid}/mem")).ok();
                link.send_with(&Request::Memory { pid }, memory.as_ref().map(File::as_fd)).ok();
            }
            Ok((Reply::Locate { asked, threads }, _)) => {
                let blocked = threads
                    .into_iter()
                    .filter_map(|(pid, tid)| locate_blocked_thread(pid, tid).ok()?);
                link.send(&Request::Located { asked, blocked: blocked.collect() }).ok();
            }
            Ok((Reply::LauncherStarted, _)) => self.has_seen_launcher = true,
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.link = None,
            _ => {}
        }
    }

    pub fn report_end(&self, outcome: Outcome) {
        self.link.as_ref().map(|link| link.send(&Request::Ended(outcome)));
    }

    /// Waits until the collector lets the wrapper exit. Returns `None` if the collector has died,
    /// or has stalled and been killed.
    pub fn await_shutdown_reply(&mut self) -> Option<ShutdownReply> {
        loop {
            match self.link.as_ref()?.receive(SILENCE_LIMIT) {
                Ok((Reply::Done(shutdown_reply), _)) => return Some(shutdown_reply),
                Ok(_) => {}
                Err(error) => {
                    // The collector's socket is still open, so its process id cannot have been
                    // reused.
                    if error.kind() == ErrorKind::WouldBlock {
                        kill(self.collector, Signal::SIGKILL).ok();
                    }
                    self.link = None;
                }
            }
        }
    }

    /// Ends the sampling of a command that runs on, and that is its collector's only one.
    pub fn leave(&mut self, own_child: i32) {
        self.stopping.finish(own_child);
        self.report_end(Outcome::default());
        self.await_shutdown_reply();
        self.await_collector_exit();
    }

    pub fn into_link(self) -> Option<Link> {
        self.link
    }

    /// Waits for the collector to exit, so that it does not outlive the host's last wrapper.
    pub fn await_collector_exit(&mut self) {
        let Some(link) = self.link.take() else { return };
        if link.receive::<Reply>(SILENCE_LIMIT).is_err_and(|e| e.kind() != ErrorKind::WouldBlock) {
            waitpid(self.collector, None).ok();
        }
    }
}
