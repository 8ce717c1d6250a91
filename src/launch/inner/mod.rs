//! Launches inside a command: `hpcrun-rs ./job.sh`, `hpcrun-rs time mpiexec ./app`.
//!
//! The command is sampled like any other until its first launch. From then on each launch has a profile of its own:
//!
//! - A launcher that is called by its name is run by a `stand_in`, as a front end would run it, unless the
//!   command's `scripts` could notice that.
//! - The ranks of any other launcher are found in `/proc`, and attached to: see `adoption`.
//!
//! The command's own sampling has to end, since the ranks would inherit its events and count as its threads.

mod adoption;
mod scripts;
pub mod stand_in;

use std::ffi::OsString;
use std::fs;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use self::adoption::Adoption;
use self::stand_in::StandIns;
use super::announcement::{Announce, Announcement};
use super::connection::Connection;
use super::finished::NextStep;
use super::launchers::has_other_hosts;
use super::options::RecordOptions;
use super::output::Output;
use super::process::child::EnvironmentChange;
use super::process::tree;
use crate::model::Exit;
use crate::store::{Directory, Manifest};

/// A command that has used less CPU time before its first launch is only a way to start that, and gets no profile.
const LEAST_OWN_WORK: Duration = Duration::from_secs(1);
/// After Ctrl-C, a script ends at once, while its launcher takes a moment.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);

pub struct Launches<'a> {
    stand_ins: Option<StandIns>,
    adoption: Adoption,
    is_named: bool,
    announce: Announce<'a>,
    started: Instant,
    /// The command's elapsed time and CPU time at its first launch.
    prelude: Option<(Duration, Duration)>,
}

impl<'a> Launches<'a> {
    pub fn new(
        path: &Path,
        command: &[OsString],
        own: &Directory,
        options: &RecordOptions,
        announce: Announce<'a>,
    ) -> Self {
        let under = options.output.clone().or(options.output_under.clone());
        let is_expected = scripts::wants_stand_ins(path, command, has_other_hosts());
        Self {
            stand_ins: is_expected.then(|| StandIns::new(own, under.as_deref()).ok()).flatten(),
            adoption: Adoption::new(RecordOptions {
                output: None,
                output_under: under,
                ..options.clone()
            }),
            is_named: options.output.is_some(),
            announce,
            started: Instant::now(),
            prelude: None,
        }
    }

    pub fn environment(&self) -> Option<EnvironmentChange> {
        self.stand_ins.as_ref().map(StandIns::search_path)
    }

    pub fn has_begun(&self) -> bool {
        self.prelude.is_some()
    }

    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.adoption.sockets()
    }

    /// Looks for launches below the process `root`, which is sampled through `own`. Returns how soon to do so again.
    pub fn serve(&mut self, root: i32, own: &mut Connection) -> Option<Duration> {
        if self.stand_ins.is_none() && !own.has_seen_launcher {
            return None;
        }
        self.adoption.serve(root);
        if let Some(left) = self.adoption.time_to_next_look() {
            return Some(left);
        }
        let stood_in = Vec::from_iter(
            self.stand_ins.iter().flat_map(StandIns::launches).map(|launch| launch.pid),
        );
        let found = self.adoption.look(root, &stood_in);
        found.notices.iter().for_each(|notice| (self.announce)(Announcement::Notice(notice)));
        if self.prelude.is_none()
            && (!stood_in.is_empty() || !found.ranks.is_empty() || found.has_recording)
        {
            self.prelude = Some((self.started.elapsed(), tree::cpu_time(root)));
            own.leave(root);
            self.stand_ins.iter().for_each(StandIns::open);
        }
        for notice in self.adoption.adopt(found.ranks) {
            (self.announce)(Announcement::Notice(&notice));
        }
        Some(self.adoption.time_to_next_look().unwrap_or_default())
    }

    /// Settles what becomes of the command's `own` profile, and of those of its launches.
    pub fn finish(
        self,
        own: Output,
        exit: Exit,
        elapsed: Duration,
        warnings: Vec<String>,
    ) -> NextStep {
        let Some((prelude, cpu_time)) = self.prelude else {
            return own.finish(Some(exit), elapsed, warnings);
        };
        let mut launches = self.adoption.finish();
        launches.extend(self.stand_ins.iter().flat_map(|all| all.await_launches(STRAGGLER_WAIT)));
        launches.sort_by_key(|launch| launch.0);
        let mut all: Vec<_> =
            launches.into_iter().map(|launch| launch.1).filter(Directory::holds_records).collect();
        let lengths = all.iter().filter_map(|own| Some(Manifest::read(own).ok()??.end?.wall_nanos));
        let unseen = elapsed.saturating_sub(prelude + Duration::from_nanos(lengths.sum()));
        if unseen >= LEAST_OWN_WORK && !all.is_empty() {
            (self.announce)(Announcement::Notice(&format!(
                "the command ran for {:.1} s between or after its launches, which is in no profile. To sample a step \
                 there, put `hpcrun-rs` before it.",
                unseen.as_secs_f64()
            )));
        }
        let place = own.directory.clone();
        if self.is_named && all.len() + usize::from(cpu_time >= LEAST_OWN_WORK) > 1 {
            fs::File::create_new(place.launches_mark()).ok();
        }
        if cpu_time >= LEAST_OWN_WORK {
            let warning =
                "this is the command up to its first launch. Each launch has a profile of its own.";
            own.finish(Some(exit), prelude, [warnings, vec![warning.into()]].concat());
            all.insert(0, place);
            return NextStep::List(all);
        }
        own.discard();
        let end = all.first().and_then(|only| Manifest::read(only).ok()??.end);
        match (&all[..], end) {
            ([], _) => NextStep::None,
            ([only], Some(end)) if self.is_named && move_up(only, &place).is_ok() => {
                NextStep::Summarise(place, end)
            }
            ([only], Some(end)) => NextStep::Summarise(only.clone(), end),
            _ => NextStep::List(all),
        }
    }
}

fn move_up(inner: &Directory, outer: &Directory) -> std::io::Result<()> {
    for entry in Vec::from_iter(fs::read_dir(inner.path())?) {
        let entry = entry?;
        fs::rename(entry.path(), outer.path().join(entry.file_name()))?;
    }
    fs::remove_dir(inner.path())
}
