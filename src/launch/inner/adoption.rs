//! Finds the ranks of launchers that no stand-in has run, as when a script gives the launcher's path, and attaches to
//! them. This misses each rank's first milliseconds and its exit status, and cannot reach other hosts.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use procfs::process::Process;
use rustc_hash::FxHashMap;

use crate::classify;
use crate::launch::attach::{Attached, registration};
use crate::launch::identity::{Identity, command_line};
use crate::launch::launchers::{has_profiler, may_leave_host};
use crate::launch::options::RecordOptions;
use crate::launch::output::Output;
use crate::launch::process::tree;
use crate::link::Registration;
use crate::store::Directory;

/// Looks are frequent right after a process has come or gone, since a launch may follow.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(50));
const WARNING: &str = "the launcher was not found through PATH, so its ranks were attached to just after their start, and \
                       their exit statuses are unknown. For a whole profile, put `hpcrun-rs` before the launcher.";

pub struct Adoption {
    options: RecordOptions,
    /// The rank that this process is, if any. Its descendants inherit that.
    inherited: Option<Identity>,
    /// The words of each process at the last look, and whether its children matter.
    seen: FxHashMap<i32, (Vec<String>, bool)>,
    running: Vec<Launch>,
    ended: Vec<(SystemTime, Directory)>,
    last_change: Instant,
    next_look: Instant,
}

struct Launch {
    /// The job's id, and the process that starts its ranks here.
    job: (Option<String>, i32),
    expected: usize,
    started: SystemTime,
    ranks: Attached,
}

#[derive(Default)]
pub struct Found {
    /// Each with its parent.
    pub ranks: Vec<(Process, Identity, i32)>,
    /// Whether the command has started a profiler of its own.
    pub has_recording: bool,
    pub notices: Vec<String>,
}

impl Adoption {
    pub fn new(options: RecordOptions) -> Self {
        let (now, inherited, (seen, running, ended)) =
            (Instant::now(), Identity::of_this_process(None), Default::default());
        Self { options, inherited, seen, running, ended, last_change: now, next_look: now }
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.running.iter().flat_map(|launch| launch.ranks.sockets())
    }

    pub fn serve(&mut self, own_child: i32) {
        self.running.iter_mut().for_each(|launch| launch.ranks.serve(own_child));
    }

    /// `None` if a look is due.
    pub fn time_to_next_look(&self) -> Option<Duration> {
        self.next_look.checked_duration_since(Instant::now())
    }

    /// Looks at all processes from `root` down, apart from those that are `left_out` with their descendants.
    pub fn look(&mut self, root: i32, left_out: &[i32]) -> Found {
        let (began, mut found, mut before) =
            (Instant::now(), Found::default(), std::mem::take(&mut self.seen));
        let mut pending = vec![(root, 0)];
        while let Some((pid, parent)) = pending.pop() {
            let Ok(process) = Process::new(pid) else { continue };
            let entry = match (before.remove(&pid), left_out.contains(&pid)) {
                (known, true) => (known.unwrap_or_default().0, false),
                (Some(known @ (_, false)), _) => known,
                (known, _) => match (known, command_line(&process)) {
                    (Some(known), words) if known.0 == words => known,
                    (_, words) => {
                        self.last_change = began;
                        let descends = self.examine(process, parent, &words, &mut found);
                        (words, descends)
                    }
                },
            };
            pending.extend(
                entry
                    .1
                    .then(|| tree::children(pid))
                    .into_iter()
                    .flatten()
                    .map(|child| (child, pid)),
            );
            self.seen.insert(pid, entry);
        }
        if !before.is_empty() {
            self.last_change = began;
        }
        let pause = (self.last_change.elapsed() / 8).clamp(PAUSES.0, PAUSES.1);
        self.next_look = began + pause.max(began.elapsed() * 20);
        self.end_launches(|launch| {
            !launch.ranks.is_running()
                && (launch.ranks.count() >= launch.expected || !tree::is_running(launch.job.1))
        });
        found
    }

    /// Returns whether the children of this new process matter.
    fn examine(&self, process: Process, parent: i32, words: &[String], found: &mut Found) -> bool {
        let command: Vec<OsString> = words.iter().map(Into::into).collect();
        let Some(name) = words.first().and_then(|word| Path::new(word).file_name()?.to_str())
        else {
            return true;
        };
        let is_own = |identity: &Identity| {
            self.inherited
                .as_ref()
                .is_none_or(|own| (&own.key, &own.job) != (&identity.key, &identity.job))
        };
        let identity = Identity::of_process(&process).filter(is_own);
        let is_profiled =
            has_profiler(&command) || words.iter().any(|word| word == crate::launch::RANK_ROLE);
        if is_profiled && identity.is_some()
            || words.get(1).is_some_and(|word| word == crate::link::COLLECTOR_ROLE)
        {
            found.has_recording = true;
            return false;
        }
        let is_stand_in = || process.exe().ok() == std::env::current_exe().ok();
        let is_fork = self.seen.get(&parent).is_some_and(|own| own.0 == words);
        let is_seen_to = || {
            is_stand_in()
                || Process::new(parent).and_then(|own| own.exe()).ok()
                    == std::env::current_exe().ok()
        };
        if classify::is_launcher(name)
            && !is_fork
            && !is_profiled
            && !is_seen_to()
            && may_leave_host(&command)
        {
            found.notices.push(format!(
                "`{name}` was not found through PATH, so the ranks that it does not start itself, on this host, cannot be \
                 sampled. Write it as `hpcrun-rs {name} ... ./app` or `{name} ... hpcrun-rs ./app` in the script."
            ));
        }
        let Some(identity) = identity else { return true };
        found.ranks.push((process, identity, parent));
        false
    }

    /// Starts sampling these ranks. Returns what has gone wrong.
    pub fn adopt(&mut self, ranks: Vec<(Process, Identity, i32)>) -> Vec<String> {
        let mut notices = Vec::new();
        for (process, Identity { key, world_size, local_size, job, .. }, parent) in ranks {
            let rank = Registration {
                world_size,
                local_size,
                takes_children: true,
                ..registration(&process, key)
            };
            let is_same =
                |launch: &Launch| launch.job.0 == job && (job.is_some() || launch.job.1 == parent);
            if !self.running.iter().any(is_same) {
                let command: Vec<OsString> = rank.command.iter().map(Into::into).collect();
                match Output::create(&command, &command[0], &self.options) {
                    Ok(output) => self.running.push(Launch {
                        job: (job.clone(), parent),
                        expected: local_size.unwrap_or(u32::MAX) as usize,
                        started: SystemTime::now(),
                        ranks: Attached::new(output),
                    }),
                    Err(error) => notices.push(format!("a launch runs unprofiled: {error:#}")),
                }
            }
            self.running
                .iter_mut()
                .filter(|launch| is_same(launch))
                .for_each(|launch| launch.ranks.add(rank.clone()));
        }
        notices.dedup();
        notices
    }

    fn end_launches(&mut self, is_over: impl FnMut(&mut Launch) -> bool) {
        for launch in self.running.extract_if(.., is_over) {
            let (output, wall, warnings) = launch.ranks.end(vec![WARNING.into()]);
            self.ended.push((launch.started, output.directory.clone()));
            output.finish(None, wall, warnings);
        }
    }

    /// Returns each launch's start and profile.
    pub fn finish(mut self) -> Vec<(SystemTime, Directory)> {
        self.end_launches(|_| true);
        self.ended
    }
}
