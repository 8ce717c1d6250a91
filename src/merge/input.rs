//! One journal as the reducer holds it.

use std::collections::VecDeque;
use std::mem::take;

use super::clocks::Axis;
use crate::store::{Batch, HostRecord, Journal, Owner, Sums};

/// A snapshot has this many of the last seconds one by one. No view looks further back.
pub const RECENT_SECONDS: u32 = 12;
pub const SECOND_NANOS: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Input {
    /// The sum of all batches but the `waiting` ones, whose definitions it already has.
    pub journal: Journal,
    /// The batches that no snapshot has seen.
    pub waiting: VecDeque<Batch>,
    /// A rank or thread has started, ended or changed since a snapshot last cleared this.
    pub has_new_members: bool,
    /// The journal came whole, and needs no adding up.
    pub is_added_up: bool,
}

/// When a host last wrote. Hosts that can be followed share a directory, whose clock they have all
/// compared with theirs.
pub fn time_of(host: &HostRecord) -> u64 {
    Axis::Reference.place(host, host.now)
}

/// The second in which a batch was written, counted from 1970. A checkpoint has all that went
/// before, so it counts as long ago.
fn second_of(batch: &Batch) -> u64 {
    batch.checkpoint.map_or(time_of(&batch.host) / SECOND_NANOS, |_| 0)
}

impl Input {
    /// Adds the waiting batches of the next second to the journal, and returns that second with its
    /// samples. Those have an entry for each thread of which anything is new.
    ///
    /// A snapshot goes through all threads for each second, ended ones too. So seconds that are too
    /// old to be shown are joined until they have as many records as there are threads.
    pub fn next_second(&mut self, keeps_samples: bool) -> Option<(u64, Sums)> {
        let mut second = second_of(self.waiting.front()?);
        let oldest_shown = second_of(self.waiting.back()?).saturating_sub(RECENT_SECONDS.into());
        let (mut sums, mut records) = (Sums::default(), 0);
        while let Some(next) = self.waiting.front().map(second_of)
            && (next == second || next < oldest_shown && records < self.journal.threads.len())
            && let Some(mut batch) = self.waiting.pop_front()
        {
            (second, records) = (next, records + batch.times.len());
            self.has_new_members |= self.changes_members(&batch);
            let read = batch.readings.iter().filter_map(|reading| match reading.0.0 {
                Owner::Thread(id) => Some(id),
                Owner::Target(_) => None,
            });
            for id in batch.threads.iter().map(|record| record.id).chain(read) {
                sums.threads.entry(id).or_default();
            }
            if keeps_samples {
                sums.add(batch.times.clone(), batch.overflows.clone(), batch.labelled.clone());
            } else {
                sums.add(
                    take(&mut batch.times),
                    take(&mut batch.overflows),
                    take(&mut batch.labelled),
                );
            }
            self.journal.add(batch);
        }
        if !keeps_samples {
            self.journal.sums.add_totals(&sums);
        }
        Some((second, sums))
    }

    fn changes_members(&self, batch: &Batch) -> bool {
        let Journal { threads, processes, .. } = &self.journal;
        !batch.ranks.is_empty()
            || batch
                .threads
                .iter()
                .any(|new| threads.get(&new.id).is_none_or(|old| old.name != new.name))
            || batch
                .processes
                .iter()
                .any(|new| processes.get(&new.id).is_none_or(|old| old.loads_mpi != new.loads_mpi))
    }

    pub fn into_journal(mut self) -> Journal {
        if !self.is_added_up {
            take(&mut self.waiting).into_iter().for_each(|batch| self.journal.add(batch));
            self.journal.add_up();
        }
        self.journal
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::{ThreadRecord, Times};

    /// The seconds of a job of 100, in which `threads` start at first, and two of them go on.
    fn seconds(threads: u32) -> Vec<(u64, usize)> {
        let batch = |second: u64| {
            let record = |id| ThreadRecord { id, ..ThreadRecord::default() };
            Batch {
                host: HostRecord { now: second * SECOND_NANOS, ..HostRecord::default() },
                threads: (0..if second == 1 { threads } else { 2 }).map(record).collect(),
                times: (0..2).map(|thread| Times { thread, ..Times::default() }).collect(),
                ..Batch::default()
            }
        };
        let mut input = Input { waiting: (1..=100).map(batch).collect(), ..Input::default() };
        let seconds = std::iter::from_fn(|| input.next_second(false));
        seconds.map(|(second, sums)| (second, sums.threads.len())).collect()
    }

    #[test]
    fn old_seconds_stay_apart_so_that_each_has_its_own_openmp_callers() {
        assert_eq!(seconds(2), (1..=100).map(|second| (second, 2)).collect::<Vec<_>>());
    }

    #[test]
    fn ended_threads_are_in_no_later_second_and_old_seconds_are_joined_for_them() {
        let recent = (88..=100).map(|second| (second, 2));
        assert_eq!(seconds(1000), [(87, 1000)].into_iter().chain(recent).collect::<Vec<_>>());
    }
}
