//! The signals that a stop can let through.
//!
//! The kernel drops a signal that a process ignores, unless its addressee is traced. If that thread is stopped too,
//! another one is woken for the signal, and its system call is cut short. The common case is a child that ends.

use std::fs;

use super::ptrace::request;
use crate::proc::{children_of, threads_of, word_after};

/// The kernel's `ptrace_peeksiginfo_args`, which the libc crate lacks for musl.
#[repr(C)]
struct PeekRange {
    first: u64,
    flags: u32,
    count: i32,
}

/// One of the masks in a thread's status.
fn mask(status: &[u8], key: &str) -> u64 {
    word_after(status, key).and_then(|word| u64::from_str_radix(word, 16).ok()).unwrap_or(0)
}

/// Whether `signal` would be dropped on its way to this thread if nobody traced it.
pub(super) fn is_ignored(pid: i32, tid: i32, signal: i32) -> bool {
    let status = fs::read(format!("/proc/{pid}/task/{tid}/status")).unwrap_or_default();
    (1..=64).contains(&signal) && ignores(&status, signal)
}

fn ignores(status: &[u8], signal: i32) -> bool {
    let has = |key| mask(status, key) & 1 << (signal - 1) != 0;
    let is_harmless = [libc::SIGCHLD, libc::SIGURG, libc::SIGWINCH].contains(&signal);
    !has("SigBlk:") && (has("SigIgn:") || is_harmless && !has("SigCgt:"))
}

/// Whether a `SIGCHLD` waits for any thread of the process of `tid`, which has to be stopped. A signal that
/// comes between this and the release is missed, so it does without `/proc`, which is slow.
pub(super) fn is_child_signal_pending(tid: i32) -> bool {
    const PTRACE_PEEKSIGINFO_SHARED: u32 = 1;
    // Each is a `siginfo_t`, which starts with the signal's number.
    let mut pending = [[0i32; 32]; 4];
    let (flags, count) = (PTRACE_PEEKSIGINFO_SHARED, pending.len() as i32);
    let mut range = PeekRange { first: 0, flags, count };
    let (range, into) = ((&raw mut range) as usize, (&raw mut pending) as usize);
    request(libc::PTRACE_PEEKSIGINFO as _, tid, range, into).is_ok()
        && pending.iter().any(|own| own[0] == libc::SIGCHLD)
}

/// The other threads that a child of `tid` could wake while that is stopped.
pub(super) fn exposed_siblings(pid: i32, tid: i32) -> Vec<i32> {
    if children_of(pid, tid).is_empty() || !is_ignored(pid, tid, libc::SIGCHLD) {
        return Vec::new();
    }
    threads_of(pid).filter(|&own| own != tid).collect()
}

#[cfg(test)]
mod tests {
    use libc::{SIGCHLD, SIGPIPE, SIGTERM, SIGWINCH};

    #[test]
    fn a_signal_is_ignored_by_choice_or_by_default_unless_it_has_a_handler_or_is_blocked() {
        let status = b"SigIgn:\t0000000000001000\nSigCgt:\t0000000008000000\n";
        let ignored = [SIGPIPE, SIGCHLD, SIGWINCH, SIGTERM].map(|own| super::ignores(status, own));
        assert_eq!(ignored, [true, true, false, false]);
        assert!(!super::ignores(b"SigBlk:\t0000000000010000\n", SIGCHLD));
    }
}
