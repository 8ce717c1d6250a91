//! A wrapper's side of the link. Whatever the collector does, nothing here waits for long.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

use crate::link::{
    COLLECTOR_ROLE, Farewell, Link, Registration, Reply, Request, Ticket, meet, to_word,
    where_asleep,
};
use crate::store::Outcome;

/// Opening events for hundreds of ranks on hundreds of CPUs takes a few seconds.
const WELCOME_WAIT: Duration = Duration::from_secs(15);
/// The collector says something at least every two seconds while a wrapper waits.
const SILENCE_LIMIT: Duration = Duration::from_secs(4);
/// A collector can be on its way out just as a wrapper arrives.
const RETRIES: u32 = 4;

pub struct Session {
    /// `None` once the collector is gone.
    link: Option<Link>,
    collector: Pid,
    /// Why the rank runs unprofiled.
    pub refusal: Option<String>,
}

impl Session {
    /// Finds or starts the host's collector, and registers a rank with it.
    pub fn open(ticket: &Ticket, rank: Registration) -> Self {
        let request = Request::Register(rank);
        let mut attempt = Self::try_open(ticket, &request);
        for _ in 0..RETRIES {
            if attempt.as_ref().is_err_and(|error| error.kind() != ErrorKind::WouldBlock) {
                attempt = Self::try_open(ticket, &request);
            }
        }
        attempt.unwrap_or_else(|error| {
            let refusal = Some(match error.kind() {
                ErrorKind::WouldBlock => "the collector does not answer".into(),
                _ => format!("the collector could not be started: {error}"),
            });
            Self { link: None, collector: Pid::this(), refusal }
        })
    }

    fn try_open(ticket: &Ticket, request: &Request) -> io::Result<Self> {
        let meeting = meet(&ticket.run)?;
        if let Some(listener) = meeting.listener {
            // The link in /proc works even if the file has been replaced since.
            Command::new("/proc/self/exe")
                .arg0("hpcrun-rs")
                .args([COLLECTOR_ROLE, &to_word(ticket).map_err(io::Error::other)?])
                .stdin(listener.0)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?;
        }
        meeting.link.send(request)?;
        match meeting.link.receive(WELCOME_WAIT)?.0 {
            Reply::Welcome { collector, refusal } => {
                Ok(Self { link: Some(meeting.link), collector: Pid::from_raw(collector), refusal })
            }
            _ => Err(ErrorKind::InvalidData.into()),
        }
    }

    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        self.link.as_ref().map(Link::as_fd)
    }

    /// Answers what the collector has asked, if anything.
    pub fn serve(&mut self) {
        let Some(link) = &self.link else { return };
        match link.receive(Duration::ZERO) {
            Ok((Reply::OpenMemory { pid }, _)) => {
                let memory = File::open(format!("/proc/{pid}/mem")).ok();
                link.send_with(&Request::Memory { pid }, memory.as_ref().map(File::as_fd)).ok();
            }
            Ok((Reply::Locate { asked, threads }, _)) => {
                let sleepers =
                    threads.into_iter().filter_map(|(pid, tid)| where_asleep(pid, tid).ok()?);
                link.send(&Request::Located { asked, sleepers: sleepers.collect() }).ok();
            }
            Err(error) if error.kind() != ErrorKind::WouldBlock => self.link = None,
            _ => {}
        }
    }

    pub fn report_end(&self, outcome: Outcome) {
        self.link.as_ref().map(|link| link.send(&Request::Ended(outcome)));
    }

    /// `None` if the collector has died, or has stalled and been killed.
    pub fn await_farewell(&mut self) -> Option<Farewell> {
        loop {
            match self.link.as_ref()?.receive(SILENCE_LIMIT) {
                Ok((Reply::Done(farewell), _)) => return Some(farewell),
                Ok(_) => {}
                Err(error) => {
                    // Its socket is still open, so the id is still the collector's.
                    if error.kind() == ErrorKind::WouldBlock {
                        kill(self.collector, Signal::SIGKILL).ok();
                    }
                    self.link = None;
                }
            }
        }
    }

    pub fn into_link(self) -> Option<Link> {
        self.link
    }

    /// After the last farewell: lets the collector be gone before we are.
    pub fn see_off(self) {
        let Some(link) = self.link else { return };
        if link.receive::<Reply>(SILENCE_LIMIT).is_err_and(|e| e.kind() != ErrorKind::WouldBlock) {
            waitpid(self.collector, None).ok();
        }
    }
}
