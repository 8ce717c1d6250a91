//! The events that the kernel offers under the same name on every CPU.

use perf_event_open_sys::bindings as abi;

use crate::encoding::Encoding;

/// Names (the usual one first) and meaning, in the order of the kernel's numbers.
const HARDWARE: [(&str, &str); 10] = [
    ("cycles cpu-cycles", "Core cycles"),
    ("instructions", "Instructions completed"),
    ("cache-references", "Cache accesses, usually of the last level"),
    ("cache-misses", "Cache misses, usually of the last level"),
    ("branches branch-instructions", "Branches completed"),
    ("branch-misses", "Branches mispredicted"),
    ("bus-cycles", "Bus cycles"),
    ("stalled-cycles-frontend idle-cycles-frontend", "Cycles stalled in the front end"),
    ("stalled-cycles-backend idle-cycles-backend", "Cycles stalled in the back end"),
    ("ref-cycles", "Cycles at the nominal clock rate"),
];
/// Names, meaning and the period between samples, in the order of the kernel's numbers. A fixed
/// period is safe, since the time that each event takes in the kernel bounds their rate, and it
/// keeps a burst's share exact. The periods are primes, to keep out of step with loops.
const SOFTWARE: [(&str, &str, u64); 9] = [
    ("cpu-clock", "Nanoseconds on a CPU", 2_000_003),
    ("task-clock", "Nanoseconds on a CPU, by the task's clock", 2_000_003),
    ("page-faults faults", "Page faults", 199),
    ("context-switches cs", "Context switches", 31),
    ("cpu-migrations migrations", "Moves to another CPU", 1),
    ("minor-faults", "Page faults that needed no I/O", 199),
    ("major-faults", "Page faults that needed I/O", 3),
    ("alignment-faults", "Unaligned accesses that the kernel fixed", 199),
    ("emulation-faults", "Instructions that the kernel emulated", 199),
];
const CACHES: [(&str, &str); 7] = [
    ("L1-dcache", "L1 data cache"),
    ("L1-icache", "L1 instruction cache"),
    ("LLC", "Last-level cache"),
    ("dTLB", "Data TLB"),
    ("iTLB", "Instruction TLB"),
    ("branch", "Branch predictor"),
    ("node", "NUMA node"),
];
/// The end of a cache event's name, for each operation: first for accesses, then for misses.
const OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

pub(super) struct Generic {
    pub names: Vec<String>,
    pub meaning: String,
    pub encoding: Encoding,
}

pub(super) fn all() -> Vec<Generic> {
    let generic = |names: &str, meaning: &str, encoding| Generic {
        names: names.split(' ').map(Into::into).collect(),
        meaning: meaning.into(),
        encoding,
    };
    let mut all = Vec::new();
    for (number, (names, meaning)) in (0..).zip(HARDWARE) {
        all.push(generic(names, meaning, Encoding::of(abi::PERF_TYPE_HARDWARE, number)));
    }
    for (cache, (prefix, meaning)) in (0..).zip(CACHES) {
        for (operation, suffixes) in (0..).zip(OPERATIONS) {
            for (result, suffix) in (0..).zip(suffixes) {
                let config = cache | operation << 8 | result << 16;
                all.push(generic(
                    &format!("{prefix}-{suffix}"),
                    &format!("{meaning} {}", suffix.replace('-', " ")),
                    Encoding::of(abi::PERF_TYPE_HW_CACHE, config),
                ));
            }
        }
    }
    for (number, (names, meaning, _)) in (0..).zip(SOFTWARE) {
        all.push(generic(names, meaning, Encoding::of(abi::PERF_TYPE_SOFTWARE, number)));
    }
    all
}

/// Counted in user mode alone, these would open and stay at zero.
pub(super) fn happens_only_in_kernel(encoding: &Encoding) -> bool {
    let scheduler = [abi::PERF_COUNT_SW_CONTEXT_SWITCHES, abi::PERF_COUNT_SW_CPU_MIGRATIONS];
    encoding.is_software() && scheduler.map(u64::from).contains(&encoding.config[0])
}

/// The period for a software event. A hardware event could have any rate, so the kernel has to find
/// its period.
pub(super) fn fixed_period(encoding: &Encoding) -> Option<u64> {
    let row = SOFTWARE.get(encoding.config[0] as usize).filter(|_| encoding.is_software())?;
    Some(row.2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn positions_are_the_kernels_numbers() {
        let (all, miss) = (all(), abi::PERF_COUNT_HW_CACHE_RESULT_MISS << 16);
        for (name, config) in [
            ("ref-cycles", abi::PERF_COUNT_HW_REF_CPU_CYCLES),
            ("branch-misses", abi::PERF_COUNT_HW_BRANCH_MISSES),
            ("major-faults", abi::PERF_COUNT_SW_PAGE_FAULTS_MAJ),
            ("emulation-faults", abi::PERF_COUNT_SW_EMULATION_FAULTS),
            ("LLC-load-misses", abi::PERF_COUNT_HW_CACHE_LL | miss),
            ("node-stores", abi::PERF_COUNT_HW_CACHE_NODE | abi::PERF_COUNT_HW_CACHE_OP_WRITE << 8),
        ] {
            let found = all.iter().find(|generic| generic.names[0] == name).unwrap();
            assert_eq!(found.encoding.config[0], u64::from(config), "{name}");
        }
    }
}
