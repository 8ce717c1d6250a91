//! Lowering a rank's priority, so that the collector's readers get its CPU at every call of MPI.
//!
//! The scheduler lets a reader in only while that has had less than its share of the time. In a burst of calls,
//! the share of an equal is not enough.

use std::io::ErrorKind;
use std::time::Duration;

use nix::unistd::{Pid, getpid, getsid};
use rustix::process::{getpriority_process, setpriority_process};

/// This many steps of `nice` give the readers 28 times the rank's weight.
const STEPS: i32 = 15;
/// The kernel lets one session change its weight in a tenth of a second. A rank tries for a second.
const TRIES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(50);

/// A failure is ignored, since a read that comes late is noticed.
pub fn yield_to_readers(rank: Pid) {
    let rank = rustix::process::Pid::from_raw(rank.as_raw());
    getpriority_process(rank).and_then(|nice| setpriority_process(rank, nice + STEPS)).ok();
    // Hydra gives each rank a session of its own, which the scheduler may weigh as a whole.
    for _ in (0..TRIES).filter(|_| getsid(None) == Ok(getpid())) {
        match std::fs::write("/proc/self/autogroup", STEPS.to_string()) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => std::thread::sleep(PAUSE),
            _ => break,
        }
    }
}
