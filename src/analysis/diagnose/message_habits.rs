//! What a finding on communication says of the messages.

use super::activity::Site;
use super::evidence::Evidence;
use crate::analysis::query::messages::Traffic;

/// A message's latency is about as long as the transfer of this many bytes, in shared memory and on a fast network.
const LATENCY_BYTES: u64 = 8 << 10;

#[derive(Debug)]
pub struct MessageHabits {
    pub total: Traffic,
    pub mean_bytes: u64,
    /// They are so small that their number matters more than their bytes.
    pub are_small: bool,
    /// For one rank, on average.
    pub calls_per_second: f64,
    /// What one rank moves in a second in which all are in MPI.
    pub bandwidth: f64,
    /// The call site with most of the calls if they are small, and else of the bytes.
    pub main_site: Option<Site>,
}

/// `None` if too few messages were seen with their sizes.
pub fn message_habits(evidence: &Evidence) -> Option<MessageHabits> {
    let (job, all) = (evidence.job, evidence.messages.as_ref()?);
    let total = Some(all.total).filter(|own| !own.is_scarce)?;
    let without_size: u64 = all.sites.iter().map(|site| site.unsized_calls).sum();
    let mean_bytes =
        total.bytes.value.checked_div(total.calls.value.saturating_sub(without_size))?;
    let are_small = mean_bytes < LATENCY_BYTES;
    let main = all
        .sites
        .iter()
        .max_by_key(|own| if are_small { own.traffic.calls } else { own.traffic.bytes }.value);
    let ranks = job.ranks.len() as f64;
    let in_mpi =
        evidence.cost(evidence.waiting.ranks.shared.total()).seconds * ranks / evidence.workers;
    Some(MessageHabits {
        total,
        mean_bytes,
        are_small,
        calls_per_second: total.calls.value as f64 / ranks / (evidence.elapsed * job.tick_seconds),
        bandwidth: total.bytes.value as f64 / in_mpi.max(job.tick_seconds),
        main_site: main.and_then(|own| Site::of_line(job.selected.code, own.line)),
    })
}
