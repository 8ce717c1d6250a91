//! Stopping a running thread for a moment with ptrace, where perf_event is forbidden.
//!
//! A thread is traced only from the request for a sample until its release. So at all other times its signals,
//! its children and a debugger work as without us. If the tracer dies, the kernel releases it.
//!
//! The exception is a *guarded* thread, which a stray signal could wake during another's sample: see `signals`. It is
//! traced until it next stops, so that what the signal does to its system call can be undone.
#![allow(unsafe_code)]

mod signals;
mod transfer;

use std::io;
use std::time::{Duration, Instant};

use self::transfer::Transfer;
use crate::UserRegisters;

/// A thread is released after this long, even if nobody has said so.
pub const LONGEST_HOLD: Duration = Duration::from_millis(100);
/// What a system call returns inside the kernel, to be made again unless a signal's handler runs first. Its
/// relatives are the numbers beside it.
const RESTART_WITHOUT_HANDLER: i64 = -514;
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
const AT_SYSTEM_CALL: i32 = libc::SIGTRAP | 0x80;

/// What a thread was doing when it stopped.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Stopped {
    /// The thread.
    pub tid: i32,
    /// `None` if it has gone, or was falling asleep or waking up. It has been released then.
    pub registers: Option<UserRegisters>,
    /// It was on its way out of a system call.
    pub is_in_kernel: bool,
}

enum Stage {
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

struct Tracee {
    pid: i32,
    tid: i32,
    stage: Stage,
}

/// The threads that this thread traces at the moment. `SIGCHLD` says when to [`Stopper::poll`].
#[derive(Default)]
pub struct Stopper(Vec<Tracee>);

enum Status {
    Running,
    Gone,
    /// With the signal that it was about to get, or 0. `is_plain` says that only our tracing has stopped it.
    Stopped {
        signal: i32,
        is_plain: bool,
    },
    AtSystemCall,
}

fn request(what: libc::c_uint, tid: i32, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: every caller passes numbers, or a pointer to memory that fits the request.
    match unsafe { libc::ptrace(what as _, tid, address, data) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

/// The id, the kind and the status of a change that is waiting, with an id of 0 if none is.
fn wait(kind: libc::idtype_t, id: i32, flags: i32) -> Option<(i32, i32, i32)> {
    // SAFETY: all zeros is a valid `siginfo_t`, and the kernel only fills it in.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        let all = libc::WEXITED | libc::WNOHANG | libc::__WALL | flags;
        (libc::waitid(kind, id as u32, &mut info, all) == 0)
            .then(|| (info.si_pid(), info.si_code, info.si_status()))
    }
}

fn seize(tid: i32) -> io::Result<()> {
    request(libc::PTRACE_SEIZE as _, tid, 0, libc::PTRACE_O_TRACESYSGOOD as usize)
}

/// The registers of a stopped thread, as x86-64 orders them.
#[derive(Clone, Copy)]
struct Registers([u64; 27]);

impl Registers {
    const RESULT: usize = 10;
    const CALL: usize = 15;
    const PC: usize = 16;
    const ARGUMENTS: [usize; 6] = [14, 13, 12, 7, 9, 8];

    /// `None` for a 32-bit program too.
    fn of(tid: i32) -> Option<Self> {
        let mut own = Self([0; 27]);
        own.transfer(libc::PTRACE_GETREGSET as _, tid)
            .filter(|&length| length == size_of::<Self>())?;
        Some(own)
    }

    fn store(mut self, tid: i32) {
        self.transfer(libc::PTRACE_SETREGSET as _, tid);
    }

    fn transfer(&mut self, what: libc::c_uint, tid: i32) -> Option<usize> {
        let mut buffer =
            libc::iovec { iov_base: self.0.as_mut_ptr().cast(), iov_len: size_of::<Self>() };
        request(what, tid, libc::NT_PRSTATUS as usize, (&raw mut buffer) as usize).ok()?;
        Some(buffer.iov_len)
    }

    /// The number and the result of the system call that it is leaving.
    fn call(&self) -> Option<(i64, i64)> {
        Some((self.0[Self::CALL] as i64, self.0[Self::RESULT] as i64)).filter(|call| call.0 >= 0)
    }

    fn for_walk(&self) -> UserRegisters {
        const BY_DWARF_NUMBER: [usize; 16] = [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0];
        let general =
            std::array::from_fn(|number| BY_DWARF_NUMBER.get(number).map_or(0, |&at| self.0[at]));
        UserRegisters { pc: self.0[Self::PC], general }
    }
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
    fn status(&mut self, own_child: i32) -> Status {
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

    fn interrupt(&mut self, stage: Stage) {
        request(libc::PTRACE_INTERRUPT as _, self.tid, 0, 0).ok();
        self.stage = stage;
    }

    fn is_guarded(&self) -> bool {
        matches!(self.stage, Stage::Guarded)
    }

    /// Returns whether it is still traced.
    fn release(&mut self, signal: i32) -> bool {
        self.stage = Stage::Dying;
        request(libc::PTRACE_DETACH as _, self.tid, 0, signal as usize).is_err()
    }

    /// Undoes what the stop has done to a system call. Returns what to report, and whether it is still traced.
    fn hold(&mut self, signal: i32, is_plain: bool) -> (Stopped, bool) {
        let mut stopped = Stopped { tid: self.tid, registers: None, is_in_kernel: false };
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
        let is_asleep = is_cut
            || call.is_some_and(|(number, result)| RESTARTS.contains(&result) || is_sleep(number));
        let Some(registers) = registers.filter(|_| !is_asleep) else {
            return (stopped, self.release(signal));
        };
        let rest = is_plain.then(|| Transfer::rest_of(self.pid, self.tid, registers)).flatten();
        self.stage = Stage::Held { signal, since: Instant::now(), rest };
        (stopped.registers, stopped.is_in_kernel) = (Some(registers.for_walk()), call.is_some());
        (stopped, true)
    }

    /// Lets a held thread run on. Returns whether it is still traced.
    fn resume(&mut self) -> bool {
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

impl Stopper {
    /// Asks for a thread to be stopped. An error means that it will not be reported.
    pub fn ask(&mut self, pid: i32, tid: i32) -> io::Result<()> {
        for sibling in signals::exposed_siblings(pid, tid) {
            self.guard(pid, sibling).ok();
        }
        self.guard(pid, tid)?.interrupt(Stage::Asked);
        Ok(())
    }

    /// Traces a thread without stopping it, unless it is busy with a stop.
    fn guard(&mut self, pid: i32, tid: i32) -> io::Result<&mut Tracee> {
        let at = self.0.iter().position(|own| own.tid == tid).unwrap_or(self.0.len());
        if at == self.0.len() {
            seize(tid)?;
            self.0.push(Tracee { pid, tid, stage: Stage::Guarded });
        }
        Some(&mut self.0[at])
            .filter(|own| own.is_guarded())
            .ok_or(io::ErrorKind::ResourceBusy.into())
    }

    /// Starts to release the guarded threads of the processes for which `is_wanted` holds.
    pub fn dismiss_guards(&mut self, is_wanted: impl Fn(i32) -> bool) {
        let guarded = self.0.iter_mut().filter(|own| own.is_guarded() && is_wanted(own.pid));
        guarded.for_each(|own| own.interrupt(Stage::Leaving));
    }

    /// A thread that was woken for a signal does not stop if `tid` runs on and takes the signal first.
    fn catch_woken_siblings(&mut self, tid: i32) {
        let Some(pid) = self.0.iter().find(|own| own.tid == tid).map(|own| own.pid) else { return };
        if self.0.iter().any(|own| own.pid == pid && own.is_guarded())
            && signals::is_child_signal_pending(tid)
        {
            self.dismiss_guards(|own| own == pid);
        }
    }

    /// Whether any thread is stopped, or about to be.
    pub fn is_busy(&self) -> bool {
        !self.0.iter().all(Tracee::is_guarded)
    }

    /// Reports the threads that have stopped since the last call. `own_child` is a process that the caller waits for.
    pub fn poll(&mut self, own_child: i32) -> Vec<Stopped> {
        let mut reports = Vec::new();
        // A thread that turns out to be asleep is released at once.
        let asked = self.0.iter().filter(|own| matches!(own.stage, Stage::Asked));
        for tid in Vec::from_iter(asked.map(|own| own.tid)) {
            self.catch_woken_siblings(tid);
        }
        self.poll_those(own_child, &mut reports, |own| !own.is_guarded());
        // There can be hundreds of guarded threads, so one call first asks whether any needs a look.
        if self.0.iter().any(Tracee::is_guarded)
            && !self.0.iter().any(|own| matches!(own.stage, Stage::Held { .. }))
            && wait(libc::P_ALL, 0, libc::WNOWAIT).is_none_or(|change| change.0 != 0)
        {
            self.poll_those(own_child, &mut reports, Tracee::is_guarded);
        }
        reports
    }

    fn poll_those(
        &mut self,
        own_child: i32,
        reports: &mut Vec<Stopped>,
        is_due: fn(&Tracee) -> bool,
    ) {
        self.0.retain_mut(|tracee| {
            let tid = tracee.tid;
            let status = if is_due(tracee) { tracee.status(own_child) } else { Status::Running };
            match (status, &mut tracee.stage) {
                (Status::Running, _) => true,
                (Status::Gone, stage) => {
                    let gone = Stopped { tid, registers: None, is_in_kernel: false };
                    reports.extend(matches!(stage, Stage::Asked).then_some(gone));
                    false
                }
                (Status::Stopped { signal, is_plain }, Stage::Asked) => {
                    let (stopped, is_traced) = tracee.hold(signal, is_plain);
                    reports.push(Stopped { tid, ..stopped });
                    is_traced
                }
                (Status::Stopped { signal, is_plain }, Stage::Guarded | Stage::Leaving) => {
                    tracee.hold(signal, is_plain).1 && tracee.resume()
                }
                (Status::Stopped { is_plain: true, .. }, Stage::Completing(transfer)) => {
                    transfer.start(tid);
                    true
                }
                (Status::AtSystemCall, Stage::Completing(transfer)) => {
                    transfer.go_on(tid) || tracee.release(0)
                }
                (Status::Stopped { signal, .. }, Stage::Completing(transfer)) => {
                    transfer.finish(tid);
                    tracee.release(signal)
                }
                (_, Stage::Held { since, .. }) if since.elapsed() > LONGEST_HOLD => tracee.resume(),
                _ => true,
            }
        });
    }

    /// Lets a thread that was reported with its registers run on.
    pub fn resume(&mut self, tid: i32) {
        self.catch_woken_siblings(tid);
        self.0.retain_mut(|tracee| tracee.tid != tid || tracee.resume());
    }
}

/// Checks that this process may stop `child`, which it then has to kill.
pub fn probe_ptrace(child: i32) -> io::Result<()> {
    match cfg!(target_arch = "x86_64") {
        true => request(libc::PTRACE_SEIZE as _, child, 0, 0),
        // There the kernel hides the first argument of an interrupted call, so a stop could not be undone.
        false => Err(io::Error::other("this sampler is for x86-64 only")),
    }
}
