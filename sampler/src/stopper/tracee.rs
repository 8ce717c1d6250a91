//! One traced thread, from its stop to its release.

use std::time::Instant;

use super::ptrace::{RESTART_WITHOUT_HANDLER, Registers, is_interruption, request, wait};
use super::signals;
use super::transfer::Transfer;
use crate::UserRegisters;

const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// What a thread was doing when it stopped.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Stopped {
    /// The thread.
    pub tid: i32,
    /// `None` if it has gone, or was falling asleep or waking up. It has been released then.
    pub registers: Option<UserRegisters>,
    /// Where it was.
    pub place: Place,
}

/// The program's own code, or the kind of system call that a thread was on its way out of.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub enum Place {
    /// No system call.
    User,
    /// A call that reads the CPU time. The scheduler then notices if the thread's slice is over.
    CpuClock,
    /// `sched_yield`.
    Yield,
    /// Any other call.
    OtherCall,
}

impl Place {
    fn of(registers: &Registers) -> Self {
        // A negative clock is that of another process or thread.
        let clock = registers.0[Registers::ARGUMENTS[0]] as libc::clockid_t;
        let is_cpu_clock =
            matches!(clock, ..0 | libc::CLOCK_PROCESS_CPUTIME_ID | libc::CLOCK_THREAD_CPUTIME_ID);
        match registers.call().map(|call| call.0) {
            None => Self::User,
            Some(libc::SYS_clock_gettime) if is_cpu_clock => Self::CpuClock,
            Some(libc::SYS_getrusage | libc::SYS_times) => Self::CpuClock,
            Some(libc::SYS_sched_yield) => Self::Yield,
            Some(_) => Self::OtherCall,
        }
    }
}

impl Stopped {
    /// A thread that gives no sample.
    pub fn missed(tid: i32) -> Self {
        Self { tid, registers: None, place: Place::User }
    }
}

pub(super) enum Stage {
    Guarded,
    /// It was guarded, and has been asked to stop so that it can be released.
    Leaving,
    Asked,
    Held {
        signal: i32,
        since: Instant,
        rest: Option<Transfer>,
    },
    /// It is making the rest of a call that the stop has cut short.
    Completing(Transfer),
    /// It was killed while it was stopped. Its process cannot end until we have waited for it.
    Dying,
}

pub(super) struct Tracee {
    pub pid: i32,
    pub tid: i32,
    pub stage: Stage,
}

pub(super) enum Status {
    Running,
    Gone,
    /// With the signal that it was about to get, or 0. `is_plain` says that only our tracing has stopped it.
    Stopped {
        signal: i32,
        is_plain: bool,
    },
    AtSystemCall,
}

/// A thread in one of these calls has been asleep, so its CPU time was spent elsewhere.
fn is_sleep(call: i64) -> bool {
    // These are the numbers of `poll`, `select`, `pause` and `epoll_wait`, which newer architectures lack.
    [7, 23, 34, 232].contains(&call)
        || [
            libc::SYS_futex,
            libc::SYS_nanosleep,
            libc::SYS_clock_nanosleep,
            libc::SYS_wait4,
            libc::SYS_waitid,
        ]
        .contains(&call)
        || [libc::SYS_ppoll, libc::SYS_pselect6, libc::SYS_epoll_pwait, libc::SYS_rt_sigtimedwait]
            .contains(&call)
}

impl Tracee {
    /// The end of `own_child` is left for its parent to wait for.
    pub fn status(&mut self, own_child: i32) -> Status {
        match wait(libc::P_PID, self.tid, libc::WNOWAIT) {
            // A thread that calls `exec` takes over the id of its process.
            None if self.tid != self.pid => {
                self.tid = self.pid;
                self.status(own_child)
            }
            None => Status::Gone,
            Some((0, ..)) => Status::Running,
            Some((_, libc::CLD_TRAPPED, AT_SYSTEM_CALL)) => Status::AtSystemCall,
            Some((_, libc::CLD_TRAPPED, status)) => match status >> 8 {
                0 => Status::Stopped {
                    signal: status,
                    is_plain: signals::is_ignored(self.pid, self.tid, status),
                },
                _ => Status::Stopped { signal: 0, is_plain: status & 0xff == libc::SIGTRAP },
            },
            Some(_) => {
                (self.tid != own_child).then(|| wait(libc::P_PID, self.tid, 0));
                Status::Gone
            }
        }
    }

    pub fn interrupt(&mut self, stage: Stage) {
        request(libc::PTRACE_INTERRUPT as _, self.tid, 0, 0).ok();
        self.stage = stage;
    }

    pub fn is_guarded(&self) -> bool {
        matches!(self.stage, Stage::Guarded)
    }

    /// Returns whether it is still traced.
    pub fn release(&mut self, signal: i32) -> bool {
        self.stage = Stage::Dying;
        request(libc::PTRACE_DETACH as _, self.tid, 0, signal as usize).is_err()
    }

    /// Undoes what the stop has done to a system call. Returns what to report, and whether it is still traced.
    pub fn hold(&mut self, signal: i32, is_plain: bool) -> (Stopped, bool) {
        let mut stopped = Stopped::missed(self.tid);
        let registers = Registers::of(self.tid);
        let call = registers.and_then(|own| own.call());
        // A few calls fail at any stop, though they could be made again. `close` must not be.
        let is_cut = call.is_some_and(|(number, result)| {
            result == -i64::from(libc::EINTR) && number != libc::SYS_close
        });
        if let Some(mut again) = registers.filter(|_| is_cut) {
            again.0[Registers::RESULT] = RESTART_WITHOUT_HANDLER as u64;
            again.store(self.tid);
        }
        let is_asleep = call.is_some_and(|(number, result)| {
            number != libc::SYS_close && is_interruption(result) || is_sleep(number)
        });
        let Some(registers) = registers.filter(|_| !is_asleep) else {
            return (stopped, self.release(signal));
        };
        let rest = is_plain.then(|| Transfer::rest_of(self.pid, self.tid, registers)).flatten();
        self.stage = Stage::Held { signal, since: Instant::now(), rest };
        (stopped.registers, stopped.place) = (Some(registers.for_walk()), Place::of(&registers));
        (stopped, true)
    }

    /// Lets a held thread run on. Returns whether it is still traced.
    pub fn resume(&mut self) -> bool {
        let Stage::Held { signal, rest, .. } = &mut self.stage else { return true };
        let (signal, rest) = (*signal, rest.take());
        match rest {
            Some(transfer) => {
                transfer.start(self.tid);
                self.stage = Stage::Completing(transfer);
                true
            }
            None => self.release(signal),
        }
    }
}
