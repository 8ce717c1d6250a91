//! Measuring how much the job's processes share. The kernel walks all of a process's pages for that, so it is
//! done on another thread, only where it matters, and within a bound.

use std::fs::File;

use hpcrun_sampler::proc::numbers_in;
use hpcrun_unwinder::{Indexer, Pending};

use super::levels::{Resident, doubt_of, level_of};
use crate::collect::duty::Duty;
use crate::collect::tasks::cpu_time;

/// Less doubt than this many bytes, or than this part of the level, is worth no walk.
const NOTABLE_BYTES: u64 = 16 << 20;
const NOTABLE_PART: u64 = 32;
/// Walks are at least so many nanoseconds apart.
const PAUSE: u64 = 150_000_000;

/// A process id, the number of its program, and its [`Resident::share`].
pub type Share = (i32, u32, Option<(u64, u64)>);

pub struct Sharing {
    /// The shares, and the nanoseconds that they took.
    round: Option<Pending<(Vec<Share>, u64)>>,
    duty: Duty,
    next_round: u64,
    pub spent_nanos: u64,
}

fn share_of(pid: i32) -> Option<(u64, u64)> {
    let file = File::open(format!("/proc/{pid}/smaps_rollup")).ok()?;
    let [share, anonymous] = numbers_in(&file, ["Pss:", "Anonymous:"]).ok()?;
    Some((share? << 10, anonymous? << 10))
}

impl Sharing {
    pub fn new() -> Self {
        Self { round: None, duty: Duty::new(1000, 30_000_000), next_round: 0, spent_nanos: 0 }
    }

    /// Starts a round if one is due. Shares add up only if they are all of one moment.
    pub fn measure(
        &mut self,
        all: &[Resident],
        processes: impl Iterator<Item = (i32, u32)>,
        now: u64,
        indexer: &Indexer,
    ) {
        let is_due = self.round.is_none() && now >= self.next_round.max(self.duty.due());
        if is_due && doubt_of(all) > NOTABLE_BYTES.max(level_of(all) / NOTABLE_PART) {
            let processes: Vec<_> = processes.collect();
            self.round = Some(indexer.start(move || {
                let before = cpu_time::of_this_thread();
                let shares =
                    processes.into_iter().map(|(pid, program)| (pid, program, share_of(pid)));
                (shares.collect(), cpu_time::of_this_thread().saturating_sub(before))
            }));
        }
    }

    /// The shares of a round that has finished.
    pub fn take(&mut self, now: u64) -> Vec<Share> {
        let round = self.round.take_if(|own| own.get().is_some());
        let Some((shares, spent)) = round.as_ref().and_then(Pending::get) else {
            return Vec::new();
        };
        // The bound is for each process, since each has a CPU.
        self.duty.charge(now, spent / shares.len().clamp(1, 64) as u64);
        (self.next_round, self.spent_nanos) = (now + PAUSE, self.spent_nanos + spent);
        shares.clone()
    }
}
