//! What is known of a process's handles, for the calls at which they were not read.
//!
//! A program can free a datatype right after a call, and get the same handle for the next. So only a read at
//! the call itself is sure. But most handles last, and the reads before and after a call show that. So a call
//! that was not read is judged later, by all reads of its handle. All times are in nanoseconds.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::collect::mpi::{Fact, Query};

/// Past so many queries, all are forgotten. Each keeps so many of its values.
const MOST_QUERIES: usize = 1 << 16;
const MOST_RUNS: usize = 16;

/// Reads in a row that gave one value.
struct Run {
    value: u64,
    from: u64,
    until: u64,
    /// The longest time between two of them.
    longest_gap: u64,
}

#[derive(Default)]
pub struct Facts(FxHashMap<Query, VecDeque<Run>>);

impl Facts {
    /// Takes a fact that held at `time`. Returns whether it was known, and has always held.
    pub fn note(&mut self, (query, value): Fact, time: u64) -> bool {
        if self.0.len() == MOST_QUERIES {
            self.0.clear();
        }
        let runs = self.0.entry(query).or_default();
        match runs.back_mut().filter(|run| run.value == value) {
            Some(run) => {
                run.longest_gap = run.longest_gap.max(time.saturating_sub(run.until));
                run.until = run.until.max(time);
                runs.len() == 1
            }
            None => {
                runs.push_back(Run { value, from: time, until: time, longest_gap: 0 });
                runs.drain(..runs.len().saturating_sub(MOST_RUNS));
                false
            }
        }
    }

    /// Whether the query has always had one answer. Unless that is known to have held after the call at `time`,
    /// `read` is asked for the answer at this moment, `now`.
    pub fn is_steady(
        &mut self,
        query: Query,
        [time, now]: [u64; 2],
        read: impl FnOnce() -> Option<u64>,
    ) -> bool {
        match self.0.get(&query).and_then(|runs| Some((runs.len(), runs.back()?.until))) {
            Some((2.., _)) => false,
            Some((_, until)) if until >= time => true,
            _ => read().is_some_and(|value| self.note((query, value), now)),
        }
    }

    /// The answer for a call at `time`. A handle that has had several values has it only between two reads that
    /// agree, and only if none of its values is known to have come and gone as quickly as those reads came.
    pub fn recall(&self, query: Query, time: u64) -> Option<u64> {
        let runs = self.0.get(&query)?;
        if runs.len() == 1 {
            return Some(runs[0].value);
        }
        let run = runs.iter().find(|run| (run.from..=run.until).contains(&time))?;
        let lifetimes = runs
            .iter()
            .zip(runs.iter().skip(2))
            .map(|(before, after)| after.from.saturating_sub(before.until));
        lifetimes.into_iter().all(|most| most > run.longest_gap).then_some(run.value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: Query = Query::TypeSize(7);

    fn after(reads: &[(u64, u64)]) -> Facts {
        let mut facts = Facts::default();
        reads.iter().for_each(|&(time, value)| _ = facts.note((SIZE, value), time));
        facts
    }

    #[test]
    fn one_value_serves_for_all_times_until_a_read_differs() {
        let mut facts = Facts::default();
        assert!(!facts.is_steady(SIZE, [5, 6], || None) && facts.recall(SIZE, 5).is_none());
        facts.note((SIZE, 8), 10);
        assert!(facts.is_steady(SIZE, [15, 20], || Some(8)));
        assert_eq!([5, 15, 25].map(|time| facts.recall(SIZE, time)), [Some(8); 3]);
        assert!(!facts.is_steady(SIZE, [25, 30], || Some(16)));
        assert_eq!([5, 15, 25].map(|time| facts.recall(SIZE, time)), [None, Some(8), None]);
    }

    #[test]
    fn reads_that_agree_do_not_vouch_for_a_handle_that_can_change_twice_between_them() {
        assert_eq!(after(&[(0, 8), (10, 8), (50, 4), (90, 2)]).recall(SIZE, 5), Some(8));
        assert_eq!(after(&[(0, 8), (10, 8), (12, 4), (14, 8)]).recall(SIZE, 5), None);
    }
}
