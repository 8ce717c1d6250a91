//! The rules. Each is a pure function from the evidence to its findings.

mod gpus;
mod lateness;
mod machine_code;
mod memory;
mod placement;
mod python;
mod scattering;
mod stalls;

pub use lateness::undecided;
pub use placement::unused_cores;

use super::evidence::Evidence;
use super::findings::Finding;

/// Waiting for CPUs that other programs took comes first, since it casts doubt on all else. The other
/// waiting follows by its gain, then the machine code, and last the size of memory. A gain that is measured comes before one that
/// is only bounded.
pub fn apply(evidence: &Evidence) -> Vec<Finding> {
    let by_gain = |mut findings: Vec<Finding>| {
        findings.sort_by(|a, b| b.gain.value.total_cmp(&a.gain.value));
        findings.sort_by_key(|finding| finding.problem.has_only_a_bound());
        findings
    };
    let waiting = [
        placement::crowded_cpus,
        placement::idle_cores,
        stalls::serial_code,
        stalls::contended_locks,
        lateness::late_ranks,
        lateness::late_threads,
        lateness::shared_waiting,
        scattering::findings,
        stalls::slow_start,
        python::findings,
        memory::refaulting,
        gpus::findings,
    ];
    let mut waiting: Vec<_> = waiting.into_iter().flat_map(|rule| rule(evidence)).collect();
    waiting.extend(stalls::outside_waits(evidence, &waiting));
    let starved = placement::starved(evidence).into_iter();
    let slow = starved.chain(by_gain(waiting)).chain(by_gain(machine_code::findings(evidence)));
    slow.chain(memory::findings(evidence)).collect()
}
