//! Telling a signal sent to our process group from one sent to us alone.
//!
//! The kernel does not say which it was, and the program must get each exactly once. So an idle
//! process stands in the group with its signals blocked, and is asked whether it has had it too.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

/// Senders that go through a list of processes take a moment between two of them.
const SENDER_DELAY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const ANSWER_WAIT: Duration = Duration::from_millis(500);

pub struct Witness {
    pid: Pid,
    line: UnixStream,
}

impl Witness {
    /// Must be called while this process has one thread, and its signals are held.
    pub fn start() -> io::Result<Self> {
        let (line, mut theirs) = UnixStream::pair()?;
        line.set_read_timeout(Some(ANSWER_WAIT))?;
        // SAFETY: there is no other thread, so no lock can be held at the fork.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, line });
        }
        nix::sys::prctl::set_name(c"signal-witness").ok();
        crate::link::close_where(|descriptor| descriptor != theirs.as_raw_fd());
        let mut number = [0];
        while theirs.read_exact(&mut number).is_ok() {
            let only = super::signals::set_of(number[0]);
            // SAFETY: `only` outlives the call, and no details are asked for.
            let taken = unsafe { libc::sigtimedwait(&only, std::ptr::null_mut(), &SENDER_DELAY) };
            theirs.write_all(&[u8::from(taken > 0)]).ok();
        }
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(0) }
    }

    pub fn has_had(&self, number: i32) -> bool {
        let (mut line, mut answer) = (&self.line, [0]);
        line.write_all(&[number as u8]).and_then(|()| line.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        kill(self.pid, Signal::SIGKILL).ok();
        nix::sys::wait::waitpid(self.pid, None).ok();
    }
}
