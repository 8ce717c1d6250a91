//! Sizing rings, stack copies and descriptors from the user's limits. This is pure arithmetic.
//!
//! A ring is as large as the locked memory allows. Each sample's copy of the stack, its *window*,
//! is then as large as still lets the ring hold a tenth of a second of samples.

use crate::Machine;

/// The kernel's limit: a record's size is 16 bits, and the window a multiple of 8.
const LARGEST_WINDOW: u64 = 65_528;
const SMALLEST_WINDOW: u64 = 1 << 10;
const LARGEST_RING: u64 = 4 << 20;
const SMALLEST_RING: u64 = 16 << 10;
/// The size of all rings together. They count as the collector's memory, so wide hosts get smaller
/// ones.
const ALL_RINGS: u64 = 32 << 20;
/// `ALL_RINGS` alone does not make a ring smaller than this.
const COMFORTABLE_RING: u64 = 512 << 10;
/// With a smaller ring, a busy host loses samples whatever their size.
const SMALLEST_OWN_RING: u64 = 32 << 10;
/// How long a ring lasts undrained: the collector has to win a core from a busy job in that time.
const RING_MILLISECONDS: u64 = 100;
/// Descriptors kept for images, sockets and the journal.
const RESERVED_DESCRIPTORS: u64 = 512;

/// The size of each CPU's ring, and of the stack copy in each sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingPlan {
    /// Data bytes in one ring: a power of two.
    pub ring_bytes: u64,
    /// Stack bytes copied with each sample. A sample takes this much ring, used or not.
    pub stack_window: u32,
}

impl RingPlan {
    /// The plans worth trying, best first. The first takes only half of the allowance that the
    /// user's processes share, so that a second job fits; the rest serve when more is taken.
    pub fn candidates(machine: &Machine, frequency: u32) -> impl Iterator<Item = Self> + use<> {
        let cpus = machine.cpus.len().max(1) as u64;
        let allowed = (machine.shared_lock_per_cpu / 2).saturating_add(machine.own_lock / cpus);
        Self::within(machine, allowed, frequency)
    }

    /// The best plan that this process can lock by itself, beside `extra` bytes for each CPU.
    /// `None` if its rings would be too small.
    pub fn on_own_account(machine: &Machine, frequency: u32, extra: u64) -> Option<Self> {
        let allowed = (machine.own_lock / machine.cpus.len().max(1) as u64).saturating_sub(extra);
        Self::within(machine, allowed, frequency).next().filter(|plan| {
            plan.ring_bytes >= SMALLEST_OWN_RING && plan.ring_bytes + machine.page_size <= allowed
        })
    }

    /// The bytes in a ring that no limit holds back.
    pub fn largest_ring(machine: &Machine) -> u64 {
        let cpus = machine.cpus.len().max(1) as u64;
        1 << (ALL_RINGS / cpus).clamp(COMFORTABLE_RING, LARGEST_RING).ilog2()
    }

    /// The plans that lock at most `allowed` bytes for each CPU, largest first. The smallest is
    /// always offered.
    fn within(
        machine: &Machine,
        allowed: u64,
        frequency: u32,
    ) -> impl Iterator<Item = Self> + use<> {
        let smallest = SMALLEST_RING.max(machine.page_size);
        // Each ring also locks one control page.
        let first = allowed
            .saturating_sub(machine.page_size)
            .min(Self::largest_ring(machine))
            .max(smallest);
        std::iter::successors(Some(1 << first.ilog2()), |bytes| Some(bytes / 2))
            .take_while(move |&bytes| bytes >= smallest)
            .map(move |ring_bytes| Self::for_ring(ring_bytes, frequency))
    }

    /// How full a ring is when it wakes the collector. A wake-up costs as much as 25 samples, so a
    /// large ring waits until it is half full. A small one needs more room for bursts.
    pub fn wake_at_bytes(self) -> u32 {
        (self.ring_bytes / if self.ring_bytes >= LARGEST_RING / 2 { 2 } else { 4 }) as u32
    }

    fn for_ring(ring_bytes: u64, frequency: u32) -> Self {
        let samples = (u64::from(frequency) * RING_MILLISECONDS / 1000).max(16);
        let window = (ring_bytes / samples).clamp(SMALLEST_WINDOW, LARGEST_WINDOW);
        Self { ring_bytes, stack_window: (window & !7) as u32 }
    }
}

/// Which CPUs to open for each rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuCoverage {
    /// Every CPU can be afforded.
    All,
    /// Only those that the rank is bound to.
    Bound,
}

/// Decides whether `descriptor_limit` affords an event for every rank on every CPU, beside the
/// `extra` descriptors of each rank's counters.
pub fn cpu_coverage(cpus: usize, ranks: usize, extra: usize, descriptor_limit: u64) -> CpuCoverage {
    // Per rank: its events, its wrapper's socket and its memory. Per CPU: a ring.
    let needed = (ranks * (cpus + extra + 2) + cpus) as u64 + RESERVED_DESCRIPTORS;
    if needed <= descriptor_limit { CpuCoverage::All } else { CpuCoverage::Bound }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(cpus: u32, page_size: u64, own_lock: u64) -> Machine {
        let shared_lock_per_cpu = (512 << 10) + page_size;
        Machine {
            cpus: (0..cpus).collect(),
            page_size,
            paranoid: 2,
            shared_lock_per_cpu,
            own_lock,
            job_lock: own_lock,
        }
    }

    #[test]
    fn a_roomy_limit_gets_the_kernels_largest_window() {
        let plan = RingPlan::candidates(&machine(2, 4096, 8 << 20), 499).next();
        assert_eq!(plan, Some(RingPlan { ring_bytes: 4 << 20, stack_window: 65_528 }));
    }

    #[test]
    fn two_jobs_fit_on_any_host_under_a_tight_limit() {
        for (cpus, page) in [(2, 4096), (48, 65_536), (256, 4096), (256, 65_536)] {
            let host = machine(cpus, page, 64 << 10);
            let plan = RingPlan::candidates(&host, 499).next().unwrap();
            let locked = u64::from(cpus) * (plan.ring_bytes + page);
            let allowed = u64::from(cpus) * host.shared_lock_per_cpu + host.own_lock;
            assert!(2 * locked <= allowed + host.own_lock, "{cpus} CPUs: {plan:?}");
            assert!(plan.ring_bytes / u64::from(plan.stack_window) >= 49, "{plan:?}");
        }
    }

    #[test]
    fn rings_on_our_own_account_fit_the_limit_or_are_not_offered() {
        let ring = |cpus, limit| {
            RingPlan::on_own_account(&machine(cpus, 4096, limit), 499, 0)
                .map(|p| p.ring_bytes >> 10)
        };
        assert_eq!(
            [2, 64, 128, 256].map(|cpus| ring(cpus, 8 << 20)),
            [Some(2048), Some(64), Some(32), None]
        );
        assert_eq!([ring(2, 64 << 10), ring(256, u64::MAX)], [None, Some(512)]);
    }

    #[test]
    fn no_limit_still_bounds_the_memory_of_a_wide_host() {
        let plan = RingPlan::candidates(&machine(256, 4096, u64::MAX), 499).next().unwrap();
        assert_eq!(plan.ring_bytes, 512 << 10);
    }

    #[test]
    fn a_ring_is_below_the_largest_exactly_where_a_higher_limit_enlarges_it() {
        let ring = |host: &Machine| RingPlan::candidates(host, 499).next().unwrap().ring_bytes;
        let mut helps = Vec::new();
        for (cpus, limit) in
            [(2, 64), (2, 8192), (16, 8192), (24, 8192), (48, 65_536), (256, 131_072), (256, 64)]
        {
            let host = machine(cpus, 4096, limit << 10);
            assert_eq!(ring(&machine(cpus, 4096, u64::MAX)), RingPlan::largest_ring(&host));
            helps.push(ring(&host) < RingPlan::largest_ring(&host));
        }
        assert_eq!(helps, [true, false, true, true, false, false, true]);
    }

    #[test]
    fn a_higher_rate_trades_window_for_samples() {
        let plan = RingPlan::candidates(&machine(2, 4096, 8 << 20), 4999).next().unwrap();
        assert_eq!(plan.stack_window, 8400);
    }

    #[test]
    fn descriptors_decide_the_coverage_of_256_ranks_on_256_cpus() {
        assert_eq!(cpu_coverage(256, 256, 0, 262_144), CpuCoverage::All);
        assert_eq!(cpu_coverage(256, 256, 4 * 258, 262_144), CpuCoverage::Bound);
        assert_eq!(cpu_coverage(256, 256, 0, 4096), CpuCoverage::Bound);
    }
}
