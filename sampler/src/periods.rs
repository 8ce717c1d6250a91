//! A slightly different sampling period for each CPU.
//!
//! At the very period that was asked for, a program with a step of that length would always be sampled
//! at the same point of its step. And with equal periods, two threads would never be sampled at the
//! same instant, which is what shows who waits for whom. So each CPU's period is 2 to 5% longer or
//! shorter, and each run deals those periods out anew. A sample weighs as much as its own period.

/// Every period is a whole number of such parts of the nominal one, since costs with a common divisor
/// pack well.
const PARTS: u64 = 512;
/// The parts that are added. Odd numbers make a period visit all of a step that has the nominal length.
/// The signs alternate, so that the mean rate is the nominal one. The length is a prime, so that the first
/// CPUs of two sockets differ.
const CHANGES: [i64; 17] =
    [11, -13, 17, -19, 21, -11, 15, -17, 13, -21, 19, -15, 25, -23, 9, -25, 23];

/// The period of the CPU with this `index` among the host's, in the run that has this `seed`.
pub(crate) fn period_of(nominal: u64, index: usize, seed: u32) -> u64 {
    let change = CHANGES[(index + seed as usize) % CHANGES.len()];
    nominal / PARTS * PARTS.saturating_add_signed(change)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_of_the_nominal_period_or_a_part_of_it_is_sampled_all_over() {
        const NOMINAL: u64 = 1_000_000_000 / 499;
        for (index, steps) in (0..17).flat_map(|index| [1, 2, 3, 4, 10].map(|n| (index, n))) {
            let (period, step) = (period_of(NOMINAL, index, 5), NOMINAL / steps);
            let early = (0..1000).filter(|sample| sample * period % step < step / 4).count();
            assert!((235..265).contains(&early), "{period} and {step}: {early}");
            for apart in [1, 12, 16, 24, 48, 56, 64] {
                assert_ne!(period, period_of(NOMINAL, index + apart, 5));
            }
        }
    }
}
