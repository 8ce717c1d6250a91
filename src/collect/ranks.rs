//! The host's wrappers, from their registration to their release.

use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::link::{BlockedThread, Link, Listener, Registration, Reply, Request, ShutdownReply};
use crate::model::Exit;
use crate::store::{Outcome, RankRecord};

/// How long a host whose ranks have all ended waits for those that have yet to start.
const LINGER: Duration = Duration::from_secs(2);
/// How long a failed rank is held, so that the launcher does not kill the one that summarises.
const FAILURE_GRACE: Duration = Duration::from_millis(500);
/// How long the other wrappers are held while the last one writes the summary.
const SUMMARY_SECONDS: u32 = 60;
/// The most threads in one request, since a message has a size limit.
const LOCATE_LIMIT: usize = 512;

/// A rank's place on this host, in order of arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slot(pub usize);

pub enum Event {
    /// A wrapper has registered, and waits for [`Ranks::welcome`].
    Arrived(Slot, Registration),
    /// A rank has ended. Its wrapper waits for [`Ranks::end`].
    Ended(Slot, Outcome),
    /// A wrapper has opened the memory of this process.
    Memory(i32, File),
    /// A wrapper says where threads sleep. The number is the time of the request.
    Located(u64, Vec<BlockedThread>),
}

struct Wrapper {
    link: Option<Link>,
    record: RankRecord,
    summarises: bool,
    ended_at: Option<Instant>,
    has_changed: bool,
    is_in_journal: bool,
}

pub struct Ranks {
    listener: Option<Listener>,
    unregistered: Vec<Link>,
    wrappers: Vec<Wrapper>,
    expected: usize,
    span_hosts: bool,
    last_activity: Instant,
    has_reported_failure: bool,
}

impl Wrapper {
    fn end(&mut self, now: u64, outcome: Option<Outcome>) {
        if self.ended_at.is_none() {
            (self.record.ended, self.record.outcome) = (Some(now), outcome);
            (self.ended_at, self.has_changed) = (Some(Instant::now()), true);
        }
    }

    /// A failure is ignored: the wrapper is gone, and the next `receive` finds that out.
    fn send(&self, reply: &Reply) {
        self.link.as_ref().map(|link| link.send(reply));
    }
}

impl Ranks {
    pub fn new(listener: Listener) -> Self {
        Self {
            listener: Some(listener),
            unregistered: Vec::new(),
            wrappers: Vec::new(),
            expected: 1,
            span_hosts: false,
            last_activity: Instant::now(),
            has_reported_failure: false,
        }
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let links = self.wrappers.iter().filter_map(|wrapper| wrapper.link.as_ref());
        let listener = self.listener.iter().map(|listener| listener.0.as_fd());
        listener.chain(links.chain(&self.unregistered).map(Link::as_fd))
    }

    /// Reads what the wrappers have sent, and releases those that need not wait for the end.
    pub fn receive(&mut self, now: u64) -> Vec<Event> {
        let mut events = Vec::new();
        let watch = |socket| PollFd::new(socket, PollFlags::POLLIN);
        if poll(&mut self.sockets().map(watch).collect::<Vec<_>>(), PollTimeout::ZERO) != Ok(0) {
            self.unregistered.extend(std::iter::from_fn(|| self.listener.as_ref()?.accept()));
            self.receive_from_registered(now, &mut events);
            self.receive_registrations(now, &mut events);
        }
        self.release_early();
        events
    }

    fn receive_from_registered(&mut self, now: u64, events: &mut Vec<Event>) {
        for (slot, wrapper) in (0..).map(Slot).zip(&mut self.wrappers) {
            match wrapper.link.as_ref().map(|link| link.receive(Duration::ZERO)) {
                Some(Ok((Request::Memory { pid }, Some(memory)))) => {
                    events.push(Event::Memory(pid, memory.into()));
                }
                Some(Ok((Request::Located { asked, blocked }, _))) => {
                    events.push(Event::Located(asked, blocked))
                }
                Some(Ok((Request::Ended(outcome), _))) => events.push(Event::Ended(slot, outcome)),
                Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => {
                    wrapper.end(now, None);
                    wrapper.link = None;
                }
                _ => {}
            }
        }
    }

    fn receive_registrations(&mut self, now: u64, events: &mut Vec<Event>) {
        for link in std::mem::take(&mut self.unregistered) {
            let rank = match link.receive(Duration::ZERO) {
                Ok((Request::Register(rank), _)) => rank,
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.unregistered.push(link);
                    continue;
                }
                _ => continue,
            };
            self.expected = self.expected.max(rank.local_size.unwrap_or(1) as usize);
            self.span_hosts |= rank.local_size.is_none() || rank.local_size != rank.world_size;
            let record = RankRecord {
                key: rank.key.clone(),
                world_size: rank.world_size,
                command: rank.command.clone(),
                started: now,
                refusal: None,
                ended: None,
                outcome: None,
            };
            let summarises = rank.summarises;
            events.push(Event::Arrived(Slot(self.wrappers.len()), rank));
            self.wrappers.push(Wrapper {
                link: Some(link),
                record,
                summarises,
                ended_at: None,
                has_changed: true,
                is_in_journal: false,
            });
        }
    }

    fn release_early(&mut self) {
        if self.wrappers.iter().all(|wrapper| wrapper.ended_at.is_some()) {
            return;
        }
        self.last_activity = Instant::now();
        for wrapper in self.wrappers.iter_mut().filter(|wrapper| wrapper.link.is_some()) {
            let Some(ended_at) = wrapper.ended_at else { continue };
            let endangers_summary = wrapper.summarises && wrapper.record.has_failed();
            // The rank's next command reads the journal to tell that it is a new run, so this one's
            // end has to be in the journal first. After a failure, the launcher may kill the collector.
            let is_awaited =
                (wrapper.summarises || wrapper.record.has_failed()) && !wrapper.is_in_journal;
            if is_awaited && ended_at.elapsed() < LINGER
                || endangers_summary && ended_at.elapsed() < FAILURE_GRACE
            {
                continue;
            }
            let is_first = endangers_summary && !self.has_reported_failure;
            self.has_reported_failure |= is_first;
            let reply =
                if is_first { ShutdownReply::FailedEarly } else { ShutdownReply::OthersRunning };
            wrapper.send(&Reply::Done(reply));
            wrapper.link = None;
        }
    }

    pub fn end(&mut self, slot: Slot, now: u64, outcome: Outcome) {
        self.wrappers[slot.0].end(now, Some(outcome));
        self.release_early();
    }

    /// `followed` is the link for stopping the rank's threads, if it needs one, or why it runs unprofiled.
    pub fn welcome(&mut self, slot: Slot, followed: Result<Option<Link>, String>) {
        let (wrapper, refusal) = (&mut self.wrappers[slot.0], followed.as_ref().err().cloned());
        wrapper.record.refusal.clone_from(&refusal);
        let welcome = Reply::Welcome { collector: std::process::id() as i32, refusal };
        let for_stops = followed.ok().flatten();
        wrapper
            .link
            .as_ref()
            .map(|link| link.send_with(&welcome, for_stops.as_ref().map(Link::as_fd)));
    }

    pub fn tell_of_launcher(&self) {
        self.wrappers.iter().for_each(|wrapper| wrapper.send(&Reply::LauncherStarted));
    }

    pub fn ask_for_memory(&self, slot: Slot, pid: i32) {
        self.wrappers[slot.0].send(&Reply::OpenMemory { pid });
    }

    /// Asks the wrapper where these threads sleep. Those over the limit wait for the next round.
    pub fn ask_to_locate(&self, slot: Slot, mut threads: Vec<(i32, i32)>, asked: u64) {
        threads.truncate(LOCATE_LIMIT);
        self.wrappers[slot.0].send(&Reply::Locate { asked, threads });
    }

    pub fn are_done(&self) -> bool {
        let is_complete = self.wrappers.len() >= self.expected && self.unregistered.is_empty();
        // After a kill, no more ranks will come.
        let was_killed = self.wrappers.iter().any(|wrapper| wrapper.record.outcome.is_none());
        self.wrappers.iter().all(|wrapper| wrapper.ended_at.is_some())
            && (is_complete || was_killed || self.last_activity.elapsed() > LINGER)
    }

    /// This host's fraction of the job's ranks, as far as the launcher tells.
    pub fn share(&self) -> f64 {
        let all = self.wrappers.first().and_then(|wrapper| wrapper.record.world_size);
        all.map_or(1.0, |all| self.expected.max(self.wrappers.len()) as f64 / f64::from(all))
    }

    pub fn span_hosts(&self) -> bool {
        self.span_hosts
    }

    pub fn take_changed(&mut self) -> Vec<RankRecord> {
        let changed = self.wrappers.iter_mut().filter_map(|wrapper| {
            std::mem::take(&mut wrapper.has_changed).then(|| wrapper.record.clone())
        });
        changed.collect()
    }

    /// Called when all records from [`Self::take_changed`] are on disk.
    pub fn note_written(&mut self) {
        self.wrappers.iter_mut().for_each(|wrapper| wrapper.is_in_journal |= !wrapper.has_changed);
    }

    /// Whether every rank has exited, as opposed to being detached from or killed.
    pub fn have_all_exited(&self) -> bool {
        self.wrappers.iter().all(|wrapper| {
            matches!(wrapper.record.outcome, Some(Outcome { exit: Some(Exit::Code(_)), .. }))
        })
    }

    /// Whether a failure has yet to be flushed.
    pub fn has_new_failure(&self) -> bool {
        self.wrappers.iter().any(|wrapper| wrapper.has_changed && wrapper.record.has_failed())
    }

    pub fn has_failure(&self) -> bool {
        self.wrappers.iter().any(|wrapper| wrapper.record.has_failed())
    }

    /// A wrapper that comes later starts a new collector.
    pub fn stop_listening(&mut self) {
        self.listener = None;
        self.unregistered.clear();
    }

    /// Tells the waiting wrappers that the collector is still at work.
    pub fn send_heartbeat(&self) {
        self.wrappers.iter().for_each(|wrapper| wrapper.send(&Reply::Busy));
    }

    /// Tells one wrapper that it is the last. The others go once that one has summarised.
    pub fn release(mut self, failure: Option<String>) {
        self.wrappers.retain(|wrapper| wrapper.link.is_some());
        let Some(last) = self.wrappers.pop() else { return };
        last.send(&Reply::Done(ShutdownReply::Last { failure }));
        for _ in 0..if last.summarises { SUMMARY_SECONDS } else { 0 } {
            let received =
                last.link.as_ref().map(|link| link.receive::<Request>(Duration::from_secs(1)));
            if !matches!(received, Some(Err(error)) if error.kind() == ErrorKind::WouldBlock) {
                break;
            }
            self.send_heartbeat();
        }
        self.wrappers
            .iter()
            .for_each(|other| other.send(&Reply::Done(ShutdownReply::OthersRunning)));
    }
}
