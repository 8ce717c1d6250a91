//! The memory of the whole host: how much its processes share, its limit, and its kills.

use std::fs::File;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use super::cgroup::{Cgroup, kills_in};
use super::levels::Bounds;
use crate::collect::aggregator::Measurements;
use crate::collect::proc_text::numbers_in;
use crate::model::{Exit, Quantity};

/// The host's counts are read this often, in nanoseconds, and whenever the processes may share more or less.
const PAUSE: u64 = 1_000_000_000;

pub struct Host {
    counts: Option<File>,
    /// Its anonymous and its mapped bytes when the job began, and all that it has.
    first: [u64; 3],
    /// The time of the latest reading, the doubt then, and what it told.
    latest: (u64, u64, [f64; 2]),
    /// The kills in each file that came before the job, or that a rank has been found for.
    known_kills: FxHashMap<PathBuf, u64>,
}

impl Host {
    pub fn new() -> Self {
        let counts = File::open("/proc/meminfo").ok();
        let mut host = Self {
            counts,
            first: [0; 3],
            latest: Default::default(),
            known_kills: FxHashMap::default(),
        };
        host.first = host.read();
        host
    }

    fn read(&self) -> [u64; 3] {
        let numbers = self
            .counts
            .as_ref()
            .and_then(|file| numbers_in(file, ["MemTotal:", "AnonPages:", "Mapped:"]).ok());
        let [total, anonymous, mapped] =
            numbers.unwrap_or_default().map(|own| own.unwrap_or(0) << 10);
        [anonymous, mapped, total]
    }

    /// Where between their `bounds` the job's processes are.
    pub fn positions(&mut self, bounds: Bounds, now: u64) -> [f64; 2] {
        let (time, doubt, _) = self.latest;
        if bounds.doubt() > 0 && (now > time + PAUSE || bounds.doubt().abs_diff(doubt) > doubt / 32)
        {
            let counts = self.read();
            let risen = [0, 1].map(|kind| counts[kind].saturating_sub(self.first[kind]));
            self.latest = (now, bounds.doubt(), bounds.positions(risen));
        }
        self.latest.2
    }

    /// Called for each rank. The first one's control group stands for the job's.
    pub fn note_rank(&mut self, cgroup: &Cgroup, now: u64, gauges: &mut Measurements) {
        let limits = [cgroup.limit.map(|own| (own, "cgroup")), Some((self.first[2], "host"))];
        let limit = limits.into_iter().flatten().filter(|own| own.0 > 0).min();
        if let Some((bytes, kind)) = limit.filter(|_| self.known_kills.is_empty()) {
            let id = gauges.labelled_id(Quantity::MemoryLimit, &[("of", kind)]);
            gauges.set(id, None, now, bytes);
        }
        self.known_kills
            .entry(cgroup.kills.clone())
            .or_insert_with(|| kills_in(&cgroup.kills).unwrap_or(u64::MAX));
    }

    /// Whether a rank that has just ended was killed for lack of memory. A script passes on the status of
    /// the program that was.
    pub fn has_killed(&mut self, cgroup: &Cgroup, exit: Exit) -> bool {
        let Some(known) = self.known_kills.get_mut(&cgroup.kills) else { return false };
        let is_new =
            exit.status() == Exit::KILLED.status() && kills_in(&cgroup.kills) > Some(*known);
        *known += u64::from(is_new);
        is_new
    }
}
