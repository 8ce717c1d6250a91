//! Telling the rank that failed from those that were stopped because of it.

use crate::model::{Exit, Failure, Rank};
use crate::store::Outcome;

const TERMINATED: Exit = Exit::Signal(libc::SIGTERM as u8);
/// A launcher stops the other ranks within so many nanoseconds of a rank's end.
const REACTION: u64 = 5_000_000_000;
/// Ranks that end within so many nanoseconds of each other were stopped together.
const AT_ONCE: u64 = 200_000_000;

/// Each rank that has ended comes with its time, and without an outcome if its wrapper was killed too.
pub fn first_failure(mut ends: Vec<(u64, Rank, Option<Outcome>)>) -> Option<Failure> {
    ends.sort_by_key(|end| (end.0, end.1));
    let own = ends.iter().filter_map(|&(after_nanos, rank, outcome)| {
        Some(Failure {
            rank,
            exit: outcome?.exit?,
            after_nanos,
            is_out_of_memory: outcome?.is_out_of_memory,
        })
    });
    let (mut told, own): (Vec<_>, Vec<_>) = own.partition(|end| end.exit == TERMINATED);
    // A large process takes long to die, and its partners can notice that and fail before it is gone.
    let failed =
        own.iter().filter(|end| end.exit != Exit::SUCCESS).min_by_key(|end| !end.is_out_of_memory);
    // A script can hide its program's crash, and MPI takes any early end for one.
    let stopped =
        ends.iter().find(|end| end.2.is_none_or(|outcome| outcome.exit == Some(TERMINATED)));
    let early = stopped.and_then(|stopped| {
        own.iter().find(|end| {
            (end.after_nanos..end.after_nanos.saturating_add(REACTION)).contains(&stopped.0)
        })
    });
    if told.get(1).is_some_and(|second| second.after_nanos - told[0].after_nanos < AT_ONCE) {
        told.clear();
    }
    failed.or(early).or(told.first()).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each rank has the millisecond of its end, and its status. 0 stands for success, and 1 for no outcome.
    fn first(ends: &[(u64, u8)]) -> Option<u32> {
        let outcome = |status: u8| {
            let exit = status.checked_sub(128).map_or(Exit::Code(status), Exit::Signal);
            (status != 1).then_some(Outcome {
                exit: Some(exit),
                is_out_of_memory: status == 137,
                ..Outcome::default()
            })
        };
        let ends =
            (0..).zip(ends).map(|(rank, end)| (end.0 * 1_000_000, Rank(rank), outcome(end.1)));
        first_failure(ends.collect()).map(|failure| failure.rank.0)
    }

    #[test]
    fn the_cause_is_told_from_its_effects() {
        assert_eq!(first(&[(10, 0), (20, 0)]), None);
        assert_eq!(first(&[(10, 143), (30, 3), (20, 139)]), Some(2));
        assert_eq!(first(&[(10, 3), (90, 137)]), Some(1), "out of memory");
        assert_eq!(first(&[(1010, 143), (1011, 143), (10, 0)]), Some(2), "behind a script");
        assert_eq!(first(&[(12, 1), (10, 0)]), Some(1));
        assert_eq!(first(&[(60_000, 143), (60_001, 143), (10, 0)]), None, "a time limit");
        assert_eq!(first(&[(1010, 143), (10, 143)]), Some(1));
        assert_eq!(first(&[(10, 1), (10, 1)]), None);
    }
}
