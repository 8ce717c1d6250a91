//! Which file a process is reading or writing, while it does not sleep.
//!
//! `/proc` shows the arguments only of a call that sleeps. But the kernel tells inotify when a call on a
//! file ends. So all of the process's open files are watched for a moment, and the first event is of the
//! call that was under way. A slow call is the more likely to be found. Watching a file can wait for its
//! server, so this runs on a thread of its own.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};
use std::{fs, io, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use rustc_hash::FxHashMap;

use crate::collect::clock::Clock;
use crate::collect::duty::Duty;
use crate::collect::sources::sleep_file::name_of_descriptor;
use crate::collect::tasks::cpu_time;
use crate::model::file_pattern;

/// The pause between two looks at a process, in nanoseconds. It doubles while they find nothing.
const SHORTEST_PAUSE: u64 = 4_000_000;
/// The longest pause for a process that is known to read or write, and for one that is only in the kernel.
const LONGEST_PAUSES: [u64; 2] = [32_000_000, 128_000_000];
/// Most processes that are only in the kernel use no file there, so they get this many times less effort.
const UNSURE_FACTOR: u64 = 4;
/// A request lasts for this many nanoseconds.
pub const REQUEST_NANOS: u64 = 1_000_000_000;
/// A look covers at most so many of a process's descriptors, the highest.
const MOST_DESCRIPTORS: usize = 256;

/// A look tries so many times for a file that is open only for microseconds.
const GLANCES: usize = 6;

/// A process has used a file between these two times.
pub struct Use {
    pub pid: i32,
    pub path: String,
    /// It has read or written, and not just opened it.
    pub is_transfer: bool,
    pub from: u64,
    pub until: u64,
}

pub struct FileWatcher {
    requests: Sender<(i32, bool)>,
    bell: Arc<EventFd>,
    pub uses: Receiver<Use>,
    /// Its thread's CPU time.
    pub spent_nanos: Arc<AtomicU64>,
}

struct Watched {
    /// Until when it is known to read or write, and until when it is to be watched at all.
    until: [u64; 2],
    next_look: u64,
    pause: u64,
    duty: Duty,
    /// Its files at the latest look, each with its watch while that is wanted.
    files: Vec<(String, Option<WatchDescriptor>)>,
    has_looked: bool,
    /// When the latest use was seen.
    seen: u64,
}

struct Worker {
    inotify: Inotify,
    clock: Clock,
    processes: FxHashMap<i32, Watched>,
    duty: Duty,
    uses: Sender<Use>,
}

/// Devices and the kernel's own files are used by other programs too.
fn is_own_file(path: &str) -> bool {
    let is_special = ["/dev/", "/proc/", "/sys/"].iter().any(|start| path.starts_with(start));
    path.starts_with('/') && !is_special || path.starts_with("/dev/shm/")
}

/// The process's open files, and the pattern of one that has come or gone during the look. That is one of
/// very many, and its own name would say too much.
fn open_files(pid: i32) -> (Vec<(i32, String)>, Option<String>) {
    let entries = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let all: Vec<i32> =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
    let path_of = |descriptor| name_of_descriptor(pid, descriptor).filter(|path| is_own_file(path));
    let files =
        all.iter().rev().take(MOST_DESCRIPTORS).filter_map(|&own| Some((own, path_of(own)?)));
    let (files, gone): (Vec<_>, Vec<_>) =
        files.partition(|file| path_of(file.0).as_ref() == Some(&file.1));
    // A new file gets the lowest descriptor that is free.
    let free = (0..).find(|own| all.binary_search(own).is_err()).unwrap_or(0);
    let come = || {
        (0..GLANCES).find_map(|_| path_of(free)).filter(|path| path_of(free).as_ref() != Some(path))
    };
    let brief = gone.into_iter().map(|file| file.1).next().or_else(come);
    let is_numbered =
        |path: &str| path.rsplit('/').next().is_some_and(|name| file_pattern(name) != name);
    (files, brief.map(|path| if is_numbered(&path) { file_pattern(&path) } else { path }))
}

impl FileWatcher {
    pub fn start(clock: Clock) -> io::Result<Self> {
        let inotify = Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?;
        let bell = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?);
        let ((requests, incoming), (found, uses), own_bell) =
            (mpsc::channel(), mpsc::channel(), bell.clone());
        let duty = Duty::new(5, 50_000_000);
        let worker = Worker { inotify, clock, processes: FxHashMap::default(), duty, uses: found };
        let spent_nanos = Arc::<AtomicU64>::default();
        let own_nanos = spent_nanos.clone();
        thread::Builder::new().spawn(move || worker.run(&incoming, &own_bell, &own_nanos))?;
        Ok(Self { requests, bell, uses, spent_nanos })
    }

    /// Asks for the process to be watched for a while. `is_sure` says that it does read or write.
    pub fn watch(&self, pid: i32, is_sure: bool) {
        self.requests.send((pid, is_sure)).ok();
        self.bell.write(1).ok();
    }
}

impl Worker {
    fn run(mut self, requests: &Receiver<(i32, bool)>, bell: &EventFd, spent_nanos: &AtomicU64) {
        loop {
            spent_nanos.store(cpu_time::of_this_thread(), Ordering::Relaxed);
            let due = self.processes.values().map(|own| own.next_look).min();
            let nanos =
                due.map(|due| due.max(self.duty.due()).saturating_sub(self.clock.unix_now()));
            let timeout = nanos.map_or(PollTimeout::NONE, |nanos| {
                (nanos.div_ceil(1_000_000).min(1000) as u16).into()
            });
            poll(
                &mut [self.inotify.as_fd(), bell.as_fd()]
                    .map(|fd| PollFd::new(fd, PollFlags::POLLIN)),
                timeout,
            )
            .ok();
            let now = self.clock.unix_now();
            bell.read().ok();
            loop {
                match requests.try_recv() {
                    Ok((pid, is_sure)) => self.note_request(pid, is_sure, now),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return,
                }
            }
            for event in self.inotify.read_events().unwrap_or_default() {
                if event.mask.intersects(AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_MODIFY) {
                    self.note_event(event.wd, now);
                }
            }
            let due = self.processes.iter().map(|(&pid, own)| (own.next_look, pid)).min();
            if let Some((_, pid)) = due.filter(|due| due.0.max(self.duty.due()) <= now) {
                self.look(pid, now);
            }
        }
    }

    fn note_request(&mut self, pid: i32, is_sure: bool, now: u64) {
        let (duty, files) = (Duty::new(200, 2_000_000), Vec::new());
        let new = Watched {
            until: [0; 2],
            next_look: now,
            pause: SHORTEST_PAUSE,
            duty,
            files,
            has_looked: false,
            seen: now,
        };
        let own = self.processes.entry(pid).or_insert(new);
        if is_sure && own.until[0] < now {
            (own.pause, own.next_look) = (SHORTEST_PAUSE, own.duty.due());
        }
        own.until[usize::from(!is_sure)..].fill(now + REQUEST_NANOS);
    }

    fn note_event(&mut self, watch: WatchDescriptor, now: u64) {
        let mut spent = Vec::new();
        for (&pid, own) in &mut self.processes {
            let Some(file) = own.files.iter().find(|file| file.1 == Some(watch)) else { continue };
            let from = std::mem::replace(&mut own.seen, now);
            self.uses
                .send(Use { pid, path: file.0.clone(), is_transfer: true, from, until: now })
                .ok();
            spent.extend(own.files.iter_mut().filter_map(|file| file.1.take()));
            own.pause = SHORTEST_PAUSE;
            own.next_look = own.next_look.min(own.duty.due().max(now + SHORTEST_PAUSE));
        }
        self.release(spent);
    }

    /// Processes that have the same file open have the same watch.
    fn release(&self, watches: Vec<WatchDescriptor>) {
        for watch in watches {
            if !self.processes.values().flat_map(|own| &own.files).any(|file| file.1 == Some(watch))
            {
                self.inotify.rm_watch(watch).ok();
            }
        }
    }

    fn look(&mut self, pid: i32, now: u64) {
        let Some(mut own) = self.processes.remove(&pid) else { return };
        let (before, old) = (cpu_time::of_this_thread(), std::mem::take(&mut own.files));
        if now < own.until[1] {
            let (files, brief) = open_files(pid);
            own.files = self.watch_files(pid, files, now);
            // A file may be closed before its watch is set, so having been opened counts as a use too.
            let is_new =
                |path: &&String| own.has_looked && old.iter().all(|known| known.0 != **path);
            if let Some(path) =
                brief.or_else(|| own.files.iter().map(|file| &file.0).find(is_new).cloned())
            {
                let from = std::mem::replace(&mut own.seen, now);
                self.uses.send(Use { pid, path, is_transfer: false, from, until: now }).ok();
                own.pause = SHORTEST_PAUSE;
            }
            let spent = cpu_time::of_this_thread().saturating_sub(before);
            self.duty.charge(now, spent);
            own.duty.charge(now, if now > own.until[0] { UNSURE_FACTOR * spent } else { spent });
            // The pause varies, so that the looks do not lock onto a periodic program.
            own.next_look = own.duty.due().max(now + own.pause / 2) + now % own.pause;
            own.pause = (2 * own.pause).min(LONGEST_PAUSES[usize::from(now > own.until[0])]);
            self.processes.insert(pid, Watched { has_looked: true, ..own });
        }
        self.release(old.into_iter().filter_map(|file| file.1).collect());
    }

    fn watch_files(
        &self,
        pid: i32,
        mut files: Vec<(i32, String)>,
        now: u64,
    ) -> Vec<(String, Option<WatchDescriptor>)> {
        // Among files with very brief calls, the first to be watched wins, so each gets its turn.
        let first = now as usize % files.len().max(1);
        files.rotate_left(first);
        let flags = AddWatchFlags::IN_ACCESS | AddWatchFlags::IN_MODIFY | AddWatchFlags::IN_ONESHOT;
        let watch = |descriptor| {
            self.inotify.add_watch(&*format!("/proc/{pid}/fd/{descriptor}"), flags).ok()
        };
        files.into_iter().map(|(descriptor, path)| (path, watch(descriptor))).collect()
    }
}
