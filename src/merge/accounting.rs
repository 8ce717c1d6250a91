//! Making a rank's total agree with its CPU clock. Pure arithmetic.
//!
//! Without privilege, a timer tick that lands in the kernel gives no sample, so time beyond the
//! samples is the kernel's. The exceptions are periods that never ran out, as in short threads,
//! and samples that were lost.

/// What is known of one thread.
#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub sampled: u64,
    pub cpu: u64,
    pub leftover: u64,
}

/// A thread's time beyond its samples.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unseen {
    pub kernel: f64,
    pub unsampled: f64,
}

#[derive(Debug, PartialEq)]
pub struct Account {
    /// Below 1 where a hypervisor stole time: the timer ticks on, and the CPU clock does not.
    pub sample_scale: f64,
    pub threads: Vec<Unseen>,
}

impl Account {
    /// `clock` is the rank's CPU time, and `system` the kernel's part of it by the coarse tick.
    pub fn of(threads: &[Measured], clock: u64, system: Option<u64>) -> Self {
        let gap = |thread: &Measured| thread.cpu.saturating_sub(thread.sampled) as f64;
        let sampled: f64 = threads.iter().map(|thread| thread.sampled as f64).sum();
        let (gaps, residue) =
            (threads.iter().map(gap).sum::<f64>(), (clock as f64 - sampled).max(0.0));
        let gap_scale = if gaps > residue { residue / gaps } else { 1.0 };
        // A thread's last moments in the kernel come after its exit record.
        let exit_time = (residue - gaps).max(0.0) / threads.len() as f64;
        let unseen = threads.iter().map(|thread| {
            let unsampled = gap(thread).min(thread.leftover as f64);
            let kernel = (gap(thread) - unsampled) * gap_scale + exit_time;
            Unseen { kernel, unsampled: unsampled * gap_scale }
        });
        let sample_scale =
            if clock > 0 && sampled > clock as f64 { clock as f64 / sampled } else { 1.0 };
        let mut account = Self { sample_scale, threads: unseen.collect() };
        // Far more than the kernel admits to ran unseen in user mode, as on a CPU without events.
        let slack = 0.2 * clock as f64 + 50e6;
        if let Some(system) = system.filter(|&system| account.kernel() > system as f64 + slack) {
            account.doubt_kernel(1.0 - system as f64 / account.kernel());
        }
        account
    }

    pub fn kernel(&self) -> f64 {
        self.threads.iter().map(|thread| thread.kernel).sum()
    }

    /// Relabels this share of the kernel's time as unsampled.
    pub fn doubt_kernel(&mut self, share: f64) {
        for thread in &mut self.threads {
            let moved = thread.kernel * share.clamp(0.0, 1.0);
            (thread.kernel, thread.unsampled) = (thread.kernel - moved, thread.unsampled + moved);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_gap_is_the_kernels_unless_no_period_ran_out() {
        let calls_kernel = Measured { sampled: 600, cpu: 1001, leftover: 1 };
        let brief = Measured { sampled: 0, cpu: 1, leftover: 1 };
        let account = Account::of(&[calls_kernel, brief], 1002, None);
        let expected =
            [Unseen { kernel: 400.0, unsampled: 1.0 }, Unseen { kernel: 0.0, unsampled: 1.0 }];
        assert_eq!(account.threads, expected);
    }

    #[test]
    fn user_time_that_escaped_is_not_called_the_kernels() {
        let escaped = Measured { sampled: 0, cpu: 2_000_000_000, leftover: 0 };
        let account = Account::of(&[escaped], escaped.cpu, Some(0));
        assert_eq!(account.threads, [Unseen { kernel: 0.0, unsampled: 2e9 }]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_total_is_the_clock(
            threads in prop::collection::vec((0..1000u64, 0..1000u64, 0..50u64), 1..8),
            clock in 1..8000u64,
        ) {
            let threads: Vec<_> =
                threads.into_iter().map(|(sampled, cpu, leftover)| Measured { sampled, cpu, leftover }).collect();
            let account = Account::of(&threads, clock, None);
            let parts = threads.iter().zip(&account.threads);
            let total: f64 = parts
                .map(|(thread, unseen)| thread.sampled as f64 * account.sample_scale + unseen.kernel + unseen.unsampled)
                .sum();
            prop_assert!((total - clock as f64).abs() < 1e-6);
        }
    }
}
