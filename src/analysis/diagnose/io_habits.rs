//! What a finding on I/O says of the files, and of the way in which they are used.

use crate::analysis::query::files::{UNKNOWN_FILE, file_times, opens};
use crate::analysis::query::selected::Selected;
use crate::model::{Id, NodeId, Rank};

/// The buffers of C and Fortran are larger than this many bytes.
const SMALL_CALL: u64 = 2048;
/// A call that takes longer than this many nanoseconds is slow for another reason than its size.
const SLOW_CALL: u64 = 1_000_000;
/// Small reads beside large writes, or the reverse, explain the time only if they would take no longer than this.
const QUICK_CALL: u64 = 10_000;

#[derive(Debug, Default)]
pub struct IoHabits {
    /// The slowest file, and the next if that takes half as long, each with its percentage of the time.
    pub files: Vec<(String, f64)>,
    /// The percentage of the time that goes to opening, closing and finding files, if that is most.
    pub opening: Option<f64>,
    /// The number of calls and their mean bytes, if they are many and small.
    pub small_calls: Option<(u64, u64)>,
    /// The one rank of several that writes nearly all, and its bytes.
    pub only_writer: Option<(Rank, u64)>,
}

pub fn io_habits(selected: &Selected) -> IoHabits {
    let (files, totals, profile) = (file_times(selected), selected.io_totals(), selected.profile);
    let Some(slowest) = files.first() else { return IoHabits::default() };
    let total: u64 = files.iter().map(|file| file.nanos).sum();
    let percent = |nanos: u64| 100.0 * nanos as f64 / total as f64;
    let is_opening = |path: NodeId| {
        let upwards = std::iter::successors(Some(path), |path| profile.nodes[path.index()].parent);
        upwards
            .map(|path| profile.nodes[path.index()].label)
            .any(|at| opens(selected, profile.code.location(at).function))
    };
    let opening = files
        .iter()
        .flat_map(|file| &file.paths)
        .filter(|own| is_opening(*own.0))
        .map(|own| own.1)
        .sum();
    let opening = Some(percent(opening)).filter(|&percent| percent > 50.0);
    // The counts are of the whole run.
    let sum = |at: usize| {
        slowest
            .ranks
            .keys()
            .filter_map(|rank| totals.get(rank))
            .fold(0u64, |sum, own| sum.saturating_add(own[at]))
    };
    let (reads, writes) = ((sum(2), sum(0)), (sum(3), sum(1)));
    let both = (reads.0.saturating_add(writes.0), reads.1.saturating_add(writes.1));
    let explains = |((calls, bytes), nanos): &((u64, u64), u64)| {
        *calls > total / nanos && bytes / calls < SMALL_CALL
    };
    let small = [(reads.max(writes), QUICK_CALL), (both, SLOW_CALL)].into_iter().find(explains);
    let small = small.map(|own| own.0).filter(|_| !selected.is_timed && opening.is_none());
    let written = totals.values().fold(0u64, |sum, own| sum.saturating_add(own[1]));
    let writer =
        totals.iter().map(|(&rank, own)| (rank, own[1])).find(|own| own.1 > written - written / 10);
    let main = files
        .iter()
        .take(2)
        .filter(|file| 2 * file.nanos >= slowest.nanos && file.name != UNKNOWN_FILE);
    IoHabits {
        files: main.map(|file| (file.name.clone(), percent(file.nanos))).collect(),
        opening,
        small_calls: small.map(|(calls, bytes)| (calls, bytes / calls)),
        only_writer: writer.filter(|own| {
            totals.len() > 1 && slowest.ranks.contains_key(&own.0) && own.1 > totals[&own.0][0]
        }),
    }
}
