//! Receives signals on behalf of a child, and ends this process the way that the child ended.
//!
//! Signals are blocked and read from a `signalfd`, so no handler is ever installed. The mask and
//! dispositions that we inherited are remembered, and the child gets them back before its `exec`.
#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;
use std::time::Duration;

use crate::model::Exit;

static INHERITED_IGNORED_SIGPIPE: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, so the inherited setting is read before that.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_SIGPIPE: extern "C" fn() = {
    extern "C" fn note() {
        // SAFETY: no handler is installed, and the runtime is about to do the same.
        let inherited = unsafe { signal(Signal::SIGPIPE, SigHandler::SigIgn) };
        INHERITED_IGNORED_SIGPIPE
            .store(matches!(inherited, Ok(SigHandler::SigIgn)), Ordering::Relaxed);
    }
    note
};

/// Blocks every signal that would end this process, and queues it for reading.
pub struct Signals {
    queue: SignalFd,
    inherited_mask: SigSet,
    inherited_sigchld: SigHandler,
}

pub struct ReceivedSignal {
    pub number: i32,
    /// `None` if the kernel sent the signal, as it does for Ctrl-C.
    pub sender: Option<Pid>,
}

impl Signals {
    /// Waits until a signal has come, one of `others` is readable, or the `patience` is over.
    pub fn sleep<'a>(
        &'a self,
        others: impl IntoIterator<Item = BorrowedFd<'a>>,
        patience: Option<Duration>,
    ) {
        let watched =
            others.into_iter().chain([self.as_fd()]).map(|own| PollFd::new(own, PollFlags::POLLIN));
        let timeout = patience
            .and_then(|own| PollTimeout::try_from(own + Duration::from_nanos(999_999)).ok());
        poll(&mut watched.collect::<Vec<_>>(), timeout.unwrap_or(PollTimeout::NONE)).ok();
    }

    pub fn hold() -> nix::Result<Self> {
        let mut held = SigSet::all();
        // Ctrl-Z has to stop this process too, or the shell would not notice.
        [Signal::SIGTSTP, Signal::SIGTTIN, Signal::SIGTTOU]
            .into_iter()
            .for_each(|s| held.remove(s));
        let inherited_mask = held.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: no handler is installed. With SIGCHLD ignored, there would be no exit status.
        let inherited_sigchld = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let queue = SignalFd::with_flags(&held, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        Ok(Self { queue, inherited_mask, inherited_sigchld })
    }

    /// In a forked child: puts back what this process inherited. Async-signal-safe.
    pub fn restore(&self) {
        let ignored = INHERITED_IGNORED_SIGPIPE.load(Ordering::Relaxed);
        let sigpipe = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
        for (number, handler) in
            [(Signal::SIGPIPE, sigpipe), (Signal::SIGCHLD, self.inherited_sigchld)]
        {
            // SAFETY: what survives `exec` is the default or to ignore, never a function.
            unsafe { signal(number, handler) }.ok();
        }
        self.inherited_mask.thread_set_mask().ok();
    }

    /// Undoes `hold`, for a process that is to hold the signals again later.
    pub fn release(self) {
        // SAFETY: what survives `exec` is the default or to ignore, never a function.
        unsafe { signal(Signal::SIGCHLD, self.inherited_sigchld) }.ok();
        self.inherited_mask.thread_set_mask().ok();
    }

    pub fn next(&self) -> Option<ReceivedSignal> {
        let info = self.queue.read_signal().ok()??;
        let sender = (info.ssi_code <= 0).then_some(Pid::from_raw(info.ssi_pid as i32));
        Some(ReceivedSignal { number: info.ssi_signo as i32, sender })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }
}

/// A set that has only this signal. It takes a number, since nix has no names for real-time
/// signals.
pub fn set_of(number: u8) -> libc::sigset_t {
    let mut set = *SigSet::empty().as_ref();
    // SAFETY: `set` is initialised.
    unsafe { libc::sigaddset(&mut set, number.into()) };
    set
}

/// Ends this process as another one ended.
pub fn exit_like(exit: Exit) -> ! {
    if let Exit::Signal(number) = exit {
        // The program's core dump is the one that matters, and ours could overwrite it.
        setrlimit(Resource::RLIMIT_CORE, 0, 0).ok();
        nix::sys::prctl::set_dumpable(false).ok();
        let only = set_of(number);
        // SAFETY: no handler is installed, and `only` outlives the call.
        unsafe {
            libc::signal(number.into(), libc::SIG_DFL);
            libc::sigprocmask(libc::SIG_UNBLOCK, &only, std::ptr::null_mut());
            libc::raise(number.into());
        }
    }
    std::process::exit(exit.status().into())
}
