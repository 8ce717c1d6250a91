//! The bounds on what walks may cost, so that no program can stall the reader of its samples.
//!
//! There are two bounds. Every walk stops at a deadline that the reader sets. A *search* is any
//! work on a frame that neither unwind information nor a cached result explains, such as following
//! its machine code or scanning the stack. Searches also spend a credit of CPU time, which each
//! sample adds to. A walk that reaches either bound is postponed: its result is dropped, and it can
//! be tried again later.

use std::cell::Cell;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_gettime};

use crate::ImageId;

/// Each nanosecond of searching has to be earned by this many nanoseconds of samples.
const SAMPLED_PER_SEARCHED: u64 = 10;
/// The credit, in nanoseconds, starts this high and never exceeds it. Most searches come at the
/// start of a run, since their results are cached.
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

/// Whether a walk's searches spend credit.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Searches {
    Charged,
    Free,
}

pub(super) struct Budget {
    pub deadline: Option<Instant>,
    credit: Cell<i64>,
    /// Counts the walks, so that code read from a process can be cached for the length of one.
    walk_number: Cell<u64>,
    searches: Cell<Searches>,
    /// This thread's CPU time when the present walk began to search.
    searching_since: Cell<Option<i64>>,
    obstacle: Cell<Option<Obstacle>>,
}

impl Default for Budget {
    fn default() -> Self {
        Self {
            deadline: None,
            credit: Cell::new(LARGEST_CREDIT),
            walk_number: Cell::new(0),
            searches: Cell::new(Searches::Free),
            searching_since: Cell::new(None),
            obstacle: Cell::new(None),
        }
    }
}

/// This thread's CPU time. On a busy host, wall time would mostly measure the job.
fn cpu_nanos() -> i64 {
    let now = clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID);
    now.map_or(0, |now| Duration::from(now).as_nanos() as i64)
}

impl Budget {
    pub fn add_credit(&self, sampled_nanos: u64) {
        self.credit.set(
            LARGEST_CREDIT.min(self.credit.get() + (sampled_nanos / SAMPLED_PER_SEARCHED) as i64),
        );
    }

    pub fn has_credit(&self) -> bool {
        self.credit.get() > 0
    }

    pub fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }

    /// Runs one walk. If the walk meets an obstacle, that is returned in place of its result.
    pub fn run<T>(&self, searches: Searches, walk: impl FnOnce() -> T) -> Result<T, Obstacle> {
        self.walk_number.set(self.walk_number.get() + 1);
        self.searches.set(searches);
        let result = walk();
        if let Some(since) = self.searching_since.take() {
            self.credit.set(self.credit.get() - (cpu_nanos() - since));
        }
        self.obstacle.take().map_or(Ok(result), Err)
    }

    pub fn walk_number(&self) -> u64 {
        self.walk_number.get()
    }

    /// Marks the present walk as postponed. Only its first obstacle is kept.
    pub fn postpone(&self, obstacle: Obstacle) {
        self.obstacle.set(self.obstacle.get().or(Some(obstacle)));
    }

    pub fn is_postponed(&self) -> bool {
        self.obstacle.get().is_some()
    }

    pub fn may_go_on(&self) -> bool {
        if self.time_left().is_zero() {
            self.postpone(Obstacle::Deadline);
        }
        !self.is_postponed()
    }

    /// Asks for leave to search. From the first call on, all the rest of the walk spends credit.
    pub fn may_search(&self) -> bool {
        if self.searches.get() == Searches::Charged && self.searching_since.get().is_none() {
            match self.has_credit() {
                true => self.searching_since.set(Some(cpu_nanos())),
                false => self.postpone(Obstacle::Credit),
            }
        }
        self.may_go_on()
    }
}

#[cfg(test)]
mod tests {
    use super::Searches::{Charged, Free};
    use super::*;

    #[test]
    fn searches_stop_when_their_credit_is_spent_and_go_on_once_samples_have_earned_more() {
        let budget = Budget::default();
        let search = |searches| budget.run(searches, || budget.may_search());
        budget.credit.set(1);
        assert_eq!([search(Charged), search(Charged)], [Ok(true), Err(Obstacle::Credit)]);
        assert_eq!((search(Free), budget.run(Charged, || 7)), (Ok(true), Ok(7)));
        budget.add_credit(u64::MAX);
        assert_eq!((budget.credit.get(), search(Charged)), (LARGEST_CREDIT, Ok(true)));
    }

    #[test]
    fn no_walk_goes_on_past_the_deadline() {
        let budget = Budget { deadline: Some(Instant::now()), ..Budget::default() };
        assert_eq!(budget.run(Free, || budget.may_go_on()), Err(Obstacle::Deadline));
    }
}
