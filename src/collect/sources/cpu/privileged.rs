//! Programs that the kernel forbids sampling: those that are set-user-ID or set-group-ID, have
//! capabilities, or cannot be read. At their `exec`, the kernel removes all events from the
//! process.

use std::os::unix::fs::MetadataExt;

use procfs::process::{Process, StatFlags};
use rustc_hash::FxHashSet;

use crate::model::FORBIDDEN_PROGRAM;

/// The kernel keeps this many bytes of a program's name.
const NAME_BYTES: usize = 15;

#[derive(Default)]
pub struct Privileged {
    /// One warning for each such program. The recorder takes them at each flush.
    pub warnings: Vec<String>,
    named: FxHashSet<Vec<u8>>,
}

impl Privileged {
    pub fn note(&mut self, name: &str, reason: &str) {
        if self.named.insert(name.bytes().take(NAME_BYTES).collect()) {
            self.warnings.push(format!("`{name}` {reason}, {FORBIDDEN_PROGRAM}"));
        }
    }

    /// Tells the `exec` of such a program from an exit. The kernel reports both alike, but after
    /// the `exec` the process lives on, and its files in `/proc` belong to another user.
    pub fn check_exit(&mut self, pid: i32) {
        let owner = std::fs::metadata(format!("/proc/{pid}/stat")).map(|file| file.uid());
        if owner.is_ok_and(|owner| owner != nix::unistd::geteuid().as_raw())
            && let Ok(stat) = Process::new(pid).and_then(|process| process.stat())
            && stat.flags & StatFlags::PF_EXITING.bits() == 0
        {
            self.note(&stat.comm, "is set-user-ID, has capabilities or cannot be read");
        }
    }
}
