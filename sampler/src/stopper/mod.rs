//! Stopping a running thread for a moment with ptrace, where perf_event is forbidden.
//!
//! A thread is traced only from the request for a sample until its release. So at all other times its signals,
//! its children and a debugger work as without us. If the tracer dies, the kernel releases it.
//!
//! The exception is a *guarded* thread, which a stray signal could wake during another's sample: see `signals`. It is
//! traced until it next stops, so that what the signal does to its system call can be undone.

mod ptrace;
mod signals;
mod tracee;
mod transfer;

use std::io;
use std::time::Duration;

use self::ptrace::{seize, wait};
pub use self::tracee::{Place, Stopped};
use self::tracee::{Stage, Status, Tracee};

/// A thread is released after this long, even if nobody has said so.
pub const LONGEST_HOLD: Duration = Duration::from_millis(100);

/// The threads that this thread traces at the moment. `SIGCHLD` says when to [`Stopper::poll`].
#[derive(Default)]
pub struct Stopper(Vec<Tracee>);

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
                    let gone = Stopped::missed(tid);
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
        true => seize(child),
        // There the kernel hides the first argument of an interrupted call, so a stop could not be undone.
        false => Err(io::Error::other("this sampler is for x86-64 only")),
    }
}
