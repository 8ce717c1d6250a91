//! The bounds on what walks may cost, so that no program can stall the reader of its samples.
//!
//! A walk stops at its caller's deadline. A *search*, which is any work on a frame that neither unwind
//! information nor an earlier result explains, is also paid for from a credit that samples earn.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::ImageId;

/// Searches take at most one part in this many of the CPU time that was sampled...
const THRIFT: u64 = 10;
/// ...beyond this many nanoseconds, since most are at the start and their results are kept.
const LARGEST_CREDIT: i64 = 300_000_000;

/// Why a walk cannot be finished now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// This image's unwind information is still being read.
    Index(ImageId),
    /// The deadline has passed.
    Deadline,
    /// Searches have used up their credit.
    Credit,
}

pub(super) struct Effort {
    pub deadline: Option<Instant>,
    credit: Cell<i64>,
    /// Numbers the walks, so that what one has read from a process serves it to its end.
    walk: Cell<u64>,
    /// Whether the present walk pays for its searches.
    is_charged: Cell<bool>,
    /// This thread's CPU time when the present walk began to search.
    searching_since: Cell<Option<i64>>,
    obstacle: Cell<Option<Obstacle>>,
}

impl Default for Effort {
    fn default() -> Self {
        let (walk, is_charged, searching_since, obstacle) = Default::default();
        let credit = Cell::new(LARGEST_CREDIT);
        Self { deadline: None, credit, walk, is_charged, searching_since, obstacle }
    }
}

/// Not wall time, which on a busy host is mostly the job's.
fn cpu_nanos() -> i64 {
    let now = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID);
    now.map_or(0, |now| Duration::from(now).as_nanos() as i64)
}

impl Effort {
    pub fn earn(&self, sampled_nanos: u64) {
        self.credit.set(LARGEST_CREDIT.min(self.credit.get() + (sampled_nanos / THRIFT) as i64));
    }

    pub fn has_credit(&self) -> bool {
        self.credit.get() > 0
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Runs one walk. Its result is void if it met an obstacle.
    pub fn bounded<T>(&self, is_charged: bool, walk: impl FnOnce() -> T) -> Result<T, Obstacle> {
        self.walk.set(self.walk.get() + 1);
        self.is_charged.set(is_charged);
        let result = walk();
        if let Some(since) = self.searching_since.take() {
            self.credit.set(self.credit.get() - (cpu_nanos() - since));
        }
        self.obstacle.take().map_or(Ok(result), Err)
    }

    pub fn walk(&self) -> u64 {
        self.walk.get()
    }

    /// Voids the present walk.
    pub fn meet(&self, obstacle: Obstacle) {
        self.obstacle.set(self.obstacle.get().or(Some(obstacle)));
    }

    pub fn is_void(&self) -> bool {
        self.obstacle.get().is_some()
    }

    pub fn may_go_on(&self) -> bool {
        if self.time_left().is_zero() {
            self.meet(Obstacle::Deadline);
        }
        !self.is_void()
    }

    /// From the first call on, the rest of the walk is paid for.
    pub fn may_search(&self) -> bool {
        if self.is_charged.get() && self.searching_since.get().is_none() {
            match self.has_credit() {
                true => self.searching_since.set(Some(cpu_nanos())),
                false => self.meet(Obstacle::Credit),
            }
        }
        self.may_go_on()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_stop_when_their_credit_is_spent_and_go_on_once_samples_have_earned_more() {
        let effort = Effort::default();
        let search = |is_charged| effort.bounded(is_charged, || effort.may_search());
        effort.credit.set(1);
        assert_eq!([search(true), search(true)], [Ok(true), Err(Obstacle::Credit)]);
        assert_eq!((search(false), effort.bounded(true, || 7)), (Ok(true), Ok(7)));
        effort.earn(u64::MAX);
        assert_eq!((effort.credit.get(), search(true)), (LARGEST_CREDIT, Ok(true)));
    }

    #[test]
    fn no_walk_goes_on_past_the_deadline() {
        let effort = Effort { deadline: Some(Instant::now()), ..Effort::default() };
        assert_eq!(effort.bounded(false, || effort.may_go_on()), Err(Obstacle::Deadline));
    }
}
