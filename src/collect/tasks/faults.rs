//! Tells whether a thread's time in the kernel goes to page faults or to system calls.

/// With a page fault for every so many nanoseconds in the kernel, faults are what keeps a thread there.
/// One takes 0.3 to 3 microseconds, and several times that where a hypervisor has to supply the page.
const NANOS_PER_FAULT: u64 = 10_000;

/// What a thread has done so far.
#[derive(Clone, Copy, Default)]
pub struct FaultCounts {
    pub faults: u64,
    /// The resident pages of its process. They show a huge page as all the small ones that it covers.
    pub pages: u64,
    pub kernel_nanos: u64,
}

#[derive(Default)]
pub struct Faults {
    counted: FaultCounts,
    /// The CPU on which the thread's next fault will be sampled.
    requested: Option<u32>,
}

impl Faults {
    /// The requested sample may have been lost.
    pub fn end_request(&mut self) {
        self.requested = None;
    }

    /// The requested sample has come, after `kernel_nanos` in the kernel. That time had no fault of the
    /// program's, so it says nothing of those that begin now.
    pub fn note_sample(&mut self, kernel_nanos: u64) {
        (self.requested, self.counted.kernel_nanos) = (None, kernel_nanos);
    }

    /// Judges the time since the last call. If the answer is yes, the caller has to ask for a sample of
    /// the thread's next fault on `cpu`.
    pub fn is_faulting(&mut self, now: FaultCounts, cpu: u32) -> bool {
        let before = std::mem::replace(&mut self.counted, now);
        let pages = match now.faults.saturating_sub(before.faults) {
            0 => 0,
            faults => faults.max(now.pages.saturating_sub(before.pages)),
        };
        let are_many =
            pages * NANOS_PER_FAULT > now.kernel_nanos.saturating_sub(before.kernel_nanos);
        // Faults that give no sample are made inside a system call, such as a `read` into new memory.
        let is_faulting = are_many && self.requested != Some(cpu);
        if is_faulting {
            self.requested = Some(cpu);
        }
        is_faulting
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn faults_explain_kernel_time_if_they_are_many_or_huge_and_made_by_the_program() {
        let (mut faults, mut counts) = (Faults::default(), FaultCounts::default());
        let mut after_5_ms = |count, pages, is_sampled| {
            counts.faults += count;
            counts.pages += pages;
            counts.kernel_nanos += 5_000_000;
            if is_sampled {
                faults.end_request();
            }
            faults.is_faulting(counts, 0)
        };
        assert!(!after_5_ms(20, 20, false), "a few");
        assert!(after_5_ms(3000, 0, false), "many, and none has been asked for yet");
        assert!(after_5_ms(20, 20 * 512, true), "huge");
        assert!(!after_5_ms(3000, 3000, false), "inside a system call");
        assert!(!after_5_ms(0, 3000, true), "another thread's");
    }

    #[test]
    fn system_calls_before_the_first_fault_do_not_count_against_the_faults() {
        let (mut faults, calls) = (Faults::default(), 30_000_000);
        faults.note_sample(calls);
        let now = FaultCounts { faults: 400, pages: 400, kernel_nanos: calls + 1_000_000 };
        assert!(faults.is_faulting(now, 0));
    }
}
