//! Leaves inherited descriptors to the program.
//!
//! The other end of a pipe must see it close when the program closes it, so the parent gives up its
//! own copies once the program runs.
#![allow(unsafe_code)]

use std::fs::File;
use std::sync::atomic::{AtomicU8, Ordering};

use nix::unistd::{dup2_stdin, dup2_stdout};

use crate::link::close_where;

static CLOSED_AT_START: AtomicU8 = AtomicU8::new(0);

/// Rust's runtime opens `/dev/null` on closed standard streams, so they are noted before `main`.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_CLOSED: extern "C" fn() = {
    extern "C" fn note() {
        let closed = (0..3).filter(|&descriptor| flags_of(descriptor) < 0);
        CLOSED_AT_START.store(closed.map(|descriptor| 1 << descriptor).sum(), Ordering::Relaxed);
    }
    note
};

fn flags_of(descriptor: i32) -> i32 {
    // SAFETY: it only reads the flags of a descriptor, which need not be open.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) }
}

/// In a forked child: closes the standard streams that we were started without.
pub fn restore() {
    let closed = CLOSED_AT_START.load(Ordering::Relaxed);
    if closed != 0 {
        close_where(|descriptor| descriptor < 3 && closed & (1 << descriptor) != 0);
    }
}

/// Closes our copies of the inherited descriptors, except for two. Standard error is needed for the
/// summary. Once `PMI_FD` closes, Hydra kills us before we can mirror the rank's death, and reports
/// our signal in place of the rank's.
pub fn close_inherited() {
    if let Ok(null) = File::options().read(true).write(true).open("/dev/null") {
        dup2_stdin(&null).and_then(|()| dup2_stdout(&null)).ok();
    }
    let pmi_descriptor = std::env::var("PMI_FD").ok().and_then(|number| number.parse().ok());
    // Every descriptor that we open ourselves has `FD_CLOEXEC`, so those without it are inherited.
    close_where(|descriptor| {
        descriptor > 2 && flags_of(descriptor) == 0 && Some(descriptor) != pmi_descriptor
    });
}
