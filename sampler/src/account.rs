//! Keeping the rings off the account of locked memory that the job needs.
//!
//! The kernel charges a ring to an account that all of a user's processes share, up to
//! `perf_event_mlock_kb` for each CPU, and only the rest to the process that maps it. io_uring
//! checks that same shared account against `ulimit -l`, so our rings would use up the job's limit.
//!
//! But a charge stays where it was made. So *fillers*, rings with no other use, first take all of
//! the shared account. The real rings are then charged to this process, and the fillers are
//! dropped.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use nix::sys::resource::{Resource, setrlimit};

use crate::Machine;
use crate::event::Event;
use crate::proc::number_after;
use crate::ring::Ring;

const IORING_REGISTER_BUFFERS: u32 = 0;
/// The limit during the trial with io_uring, which needs about 3 pages for itself.
const TRIAL_PAGES: u64 = 8;

fn filler(machine: &Machine, data_bytes: u64) -> Option<Ring> {
    let owner = Event::ring_owner(*machine.cpus.first()?, 1).ok()?;
    Ring::map(owner, machine.page_size as usize, data_bytes as usize).ok()
}

/// The bytes that are charged to this process alone.
pub(crate) fn own_charge() -> u64 {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    number_after(&status, "VmPin:").unwrap_or(0) << 10
}

/// Rings that take all that is left of the shared account, and nothing of ours.
pub(crate) fn fill_shared(machine: &Machine) -> Vec<Ring> {
    let mut fillers = Vec::new();
    let charged = own_charge();
    let mut pages = (machine.shared_lock_per_cpu / machine.page_size / 2 + 1).next_power_of_two();
    // A smaller ring has half the data pages, and the smallest has only its control page.
    loop {
        match filler(machine, pages * machine.page_size) {
            Some(ring) if own_charge() == charged => fillers.push(ring),
            _ if pages == 0 => return fillers,
            _ => pages /= 2,
        }
        if fillers.len() > 2 * machine.cpus.len() + 64 {
            // This kernel does not show the charge.
            return Vec::new();
        }
    }
}

/// Whether a ring on the shared account takes from what the job may lock. That depends on the
/// kernel, on privilege, and on whether io_uring is allowed at all, so it is tried: with a ring
/// that is larger than the limit, can one page still be registered?
pub(crate) fn rings_cost_the_job(machine: &Machine) -> bool {
    if machine.job_lock == libc::RLIM_INFINITY {
        return false;
    }
    let limit = (TRIAL_PAGES * machine.page_size).min(machine.own_lock);
    let _ring = filler(machine, TRIAL_PAGES * machine.page_size);
    setrlimit(Resource::RLIMIT_MEMLOCK, limit, machine.own_lock).ok();
    let trial = register_a_page();
    setrlimit(Resource::RLIMIT_MEMLOCK, machine.own_lock, machine.own_lock).ok();
    trial.is_err_and(|error| error.kind() == io::ErrorKind::OutOfMemory)
}

fn register_a_page() -> io::Result<()> {
    let check = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let (mut parameters, mut buffer) = ([0u64; 15], [0u8; 1]);
    // SAFETY: `parameters` has the size of `io_uring_params`, for which all zeros is valid.
    let fd = check(unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) })?;
    // SAFETY: the kernel has just made this descriptor, and nothing else owns it.
    let _queue = unsafe { OwnedFd::from_raw_fd(fd as i32) };
    let vector = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    // SAFETY: `vector` outlives the call. No request is ever made, so the buffer is not written.
    check(unsafe {
        libc::syscall(libc::SYS_io_uring_register, fd, IORING_REGISTER_BUFFERS, &vector, 1)
    })
    .map(drop)
}
