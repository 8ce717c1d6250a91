//! The time slice that a reader asks the scheduler for.
//!
//! Since Linux 6.12, the shorter a thread's slice, the more surely it preempts another. With the
//! shortest, a tenth as many reads began late as with the default. But the sampled thread can run
//! again when the slice ends, so it has to outlast the read.
#![allow(unsafe_code)]

use std::time::Duration;

/// The kernel's minimum.
const SHORTEST: Duration = Duration::from_micros(100);
/// With a longer slice than about this, the reader has no advantage over the job.
const LONGEST: Duration = Duration::from_micros(800);
/// A reader that waits on purpose takes this slice, whose late deadline lets any other reader go first.
/// It outweighs the lag that the wait builds up.
const PATIENT: Duration = Duration::from_millis(3);
/// The typical read is an average over about this many.
const AVERAGED_READS: u32 = 16;

pub(super) struct Slice {
    length: Duration,
    typical_read: Duration,
}

impl Default for Slice {
    fn default() -> Self {
        Self { length: SHORTEST, typical_read: Duration::ZERO }
    }
}

/// Lets this thread get a busy CPU sooner, though for no larger share of the time.
pub fn wake_promptly() {
    Slice::default().request();
}

impl Slice {
    /// Keeps the slice at two to six times the typical read. Returns whether it has changed.
    pub fn note_read(&mut self, took: Duration) -> bool {
        self.typical_read =
            (self.typical_read * (AVERAGED_READS - 1) + took.min(self.length)) / AVERAGED_READS;
        let fitting = match self.length {
            length if length < 2 * self.typical_read => 2 * length,
            length if length > 6 * self.typical_read => length / 2,
            length => length,
        };
        let fitting = fitting.clamp(SHORTEST, LONGEST);
        std::mem::replace(&mut self.length, fitting) != fitting
    }

    /// Asks for the slice for this thread.
    pub fn request(&self) {
        request(self.length);
    }

    /// Leaves the CPU to the job until the scheduler next chooses a thread.
    pub fn yield_patiently(&self) {
        request(PATIENT);
        std::thread::yield_now();
        self.request();
    }
}

/// Asks for a slice for this thread. That also leaves a batch policy, under which a thread never
/// preempts another. If the call fails, more reads are late, and that is noticed.
fn request(length: Duration) {
    // SAFETY: the call takes no pointer. The value 0 names this thread.
    let sched_nice = unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) };
    let attributes = attributes(sched_nice, length);
    // SAFETY: `attributes` states its own size and outlives the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &attributes, 0) };
}

/// Whether threads can choose their slices. Linux 6.12 brought that, and reports the slice since.
pub(super) fn can_be_chosen() -> bool {
    let mut own = attributes(0, Duration::ZERO);
    // SAFETY: the kernel writes no more than the size that is passed.
    unsafe { libc::syscall(libc::SYS_sched_getattr, 0, &raw mut own, own.size, 0) };
    own.sched_runtime > 0
}

fn attributes(sched_nice: i32, length: Duration) -> libc::sched_attr {
    libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice,
        sched_priority: 0,
        sched_runtime: length.as_nanos() as u64,
        sched_deadline: 0,
        sched_period: 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slice_follows_long_reads_but_not_one_stall() {
        let mut slice = Slice::default();
        let mut after = |reads, micros| {
            (0..reads).for_each(|_| _ = slice.note_read(Duration::from_micros(micros)));
            slice.length.as_micros()
        };
        let lengths =
            [after(99, 10), after(1, 50_000), after(99, 150), after(99, 5000), after(99, 10)];
        assert_eq!(lengths, [100, 100, 400, 800, 100]);
    }
}
