//! Tells a signal that was sent to our process group from one that was sent to us alone.
//!
//! The program must get each signal exactly once, so only the second kind may be forwarded, but the
//! kernel does not say which kind arrived. The probe is an idle process in the same group, with its
//! signals blocked. When we get a signal, we ask the probe whether the same one is pending there.
#![allow(unsafe_code)]

use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{ForkResult, Pid, fork};

/// How long the probe waits for the signal. A sender that goes through a list of processes takes a
/// moment between two of them.
const SENDER_DELAY: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 5_000_000 };
const ANSWER_WAIT: Duration = Duration::from_millis(500);

pub struct SignalProbe {
    pid: Pid,
    socket: UnixStream,
}

impl SignalProbe {
    /// Must be called while this process has one thread and its signals are blocked.
    pub fn start() -> io::Result<Self> {
        let (socket, mut probe_socket) = UnixStream::pair()?;
        socket.set_read_timeout(Some(ANSWER_WAIT))?;
        // SAFETY: there is no other thread, so no lock can be held at the fork.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, socket });
        }
        nix::sys::prctl::set_name(c"signal-probe").ok();
        crate::link::close_where(|descriptor| descriptor != probe_socket.as_raw_fd());
        let mut number = [0];
        while probe_socket.read_exact(&mut number).is_ok() {
            let only = super::signals::set_of(number[0]);
            // SAFETY: `only` outlives the call, and no details are asked for.
            let taken = unsafe { libc::sigtimedwait(&only, std::ptr::null_mut(), &SENDER_DELAY) };
            probe_socket.write_all(&[u8::from(taken > 0)]).ok();
        }
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(0) }
    }

    pub fn has_received(&self, number: i32) -> bool {
        let (mut socket, mut answer) = (&self.socket, [0]);
        socket.write_all(&[number as u8]).and_then(|()| socket.read_exact(&mut answer)).is_ok()
            && answer == [1]
    }
}

impl Drop for SignalProbe {
    fn drop(&mut self) {
        kill(self.pid, Signal::SIGKILL).ok();
        nix::sys::wait::waitpid(self.pid, None).ok();
    }
}
