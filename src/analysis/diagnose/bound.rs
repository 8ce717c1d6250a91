//! What a job is bound by: all of its workers' time, in a few parts that a reader of a proposal knows.

use super::findings::{Memory, Problem};
use super::verdict::Verdict;
use crate::analysis::query::category::Category;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Bound {
    /// With the waiting for ranks and threads that still compute.
    Computing,
    Communication,
    /// With the waiting for ranks that read or write.
    Io,
    /// Faulting the same memory in again, or swapping.
    Memory,
    Gpu,
    /// Waiting for a CPU.
    Cores,
    /// Waiting for something outside the job.
    Sleep,
    /// Waiting in MPI that may be for the network or for other ranks.
    Undecided,
}

/// Each part's share of the workers' wall time, the largest first. `categories` have that time in nanoseconds.
pub fn bounds(categories: &[(Category, u64)], verdict: Option<&Verdict>) -> Vec<(Bound, f64)> {
    let seconds = |wanted| {
        categories.iter().filter(|own| own.0 == wanted).map(|own| own.1 as f64 / 1e9).sum::<f64>()
    };
    let all: f64 = Category::ALL.into_iter().map(seconds).sum();
    let findings = verdict.map_or(&[][..], |verdict| &verdict.findings);
    let found = |is_wanted: fn(&Problem) -> bool| {
        findings
            .iter()
            .filter(|own| is_wanted(&own.problem))
            .map(|own| own.cost.seconds)
            .sum::<f64>()
    };
    let waiting = |kind| Some(verdict?.waiting.iter().find(|own| own.0 == kind)?.1);
    let is_swapping =
        findings.iter().any(|own| matches!(own.problem, Problem::Memory(Memory::Swapping { .. })));
    let asleep = if verdict.is_some() {
        found(|own| matches!(own, Problem::Blocked(_)))
    } else {
        seconds(Category::Blocked)
    };
    let mut parts = vec![
        (
            Bound::Communication,
            waiting("communication").unwrap_or(0.0) + waiting("start_up").unwrap_or(0.0),
        ),
        (Bound::Undecided, waiting("undecided").unwrap_or(seconds(Category::Mpi))),
        (Bound::Io, seconds(Category::Io).max(found(Problem::is_io))),
        (
            Bound::Memory,
            found(|own| matches!(own, Problem::Refaulting(_)))
                + if is_swapping { asleep } else { 0.0 },
        ),
        (Bound::Gpu, seconds(Category::Gpu)),
        (
            Bound::Cores,
            seconds(Category::Runnable).max(found(|own| {
                matches!(own, Problem::Starved | Problem::Binding(_) | Problem::Oversubscription(_))
            })),
        ),
        (Bound::Sleep, if is_swapping { 0.0 } else { asleep }),
    ];
    let others: f64 = parts.iter().map(|own| own.1).sum();
    // Some parts overlap, as when a rank waits for a CPU inside MPI, so the rest can be less than the work itself.
    let computing = (all - others).max(seconds(Category::Work));
    parts.push((Bound::Computing, computing));
    parts.retain(|own| own.1 > 0.0);
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    parts.into_iter().map(|(bound, own)| (bound, own / (others + computing))).collect()
}
