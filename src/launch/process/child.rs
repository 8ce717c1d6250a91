//! A child that is held before its `exec`, so that it can be sampled from its first instruction.
//!
//! After the fork, the child waits on a pipe while the collector opens events for it. One byte
//! releases it. A second pipe closes when the `exec` succeeds, or else brings back the error. From
//! then on the parent forwards signals to the child until it ends.
#![allow(unsafe_code)]

use std::ffi::{CString, OsStr, OsString};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid, execvpe, fork, getpgid, getpgrp, getpid, getppid};

use super::descriptors;
use super::io_totals::IoTotals;
use super::signal_probe::SignalProbe;
use super::signals::{ReceivedSignal, Signals};
use crate::launch::error::LaunchError;
use crate::model::Exit;
use crate::store::Outcome;

/// A variable to set, or with `None` to remove.
pub type EnvironmentChange = (&'static str, Option<OsString>);

pub struct HeldChild {
    pub pid: Pid,
    path: PathBuf,
    go: PipeWriter,
    exec_error: PipeReader,
}

pub struct RunningChild {
    pub pid: Pid,
    group_signaller: Option<Pid>,
    probe: Option<SignalProbe>,
}

fn c_string(text: impl AsRef<OsStr>) -> io::Result<CString> {
    Ok(CString::new(text.as_ref().as_encoded_bytes())?)
}

impl HeldChild {
    /// Must be called while this process has one thread.
    pub fn fork(
        path: &Path,
        arguments: &[OsString],
        changes: &[EnvironmentChange],
        signals: &Signals,
    ) -> io::Result<Self> {
        let program = c_string(path)?;
        let arguments = arguments.iter().map(c_string).collect::<io::Result<Vec<_>>>()?;
        let kept = std::env::vars_os().filter(|(name, _)| changes.iter().all(|c| name != c.0));
        let added = changes.iter().filter_map(|(name, value)| Some((name.into(), value.clone()?)));
        let assignment = |(name, value): (OsString, _)| c_string([name, value].join("=".as_ref()));
        let environment = kept.chain(added).map(assignment).collect::<io::Result<Vec<_>>>()?;
        let (mut wait_for_go, go) = io::pipe()?;
        let (exec_error, mut report) = io::pipe()?;
        let parent = getpid();
        // SAFETY: there is no other thread, so no lock can be held at the fork.
        if let ForkResult::Parent { child } = unsafe { fork() }? {
            return Ok(Self { pid: child, path: path.into(), go, exec_error });
        }
        drop(go);
        // SIGKILL cannot be forwarded, and whoever sends it to us means the program.
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).ok();
        if wait_for_go.read_exact(&mut [0]).is_ok() && getppid() == parent {
            signals.restore();
            descriptors::restore();
            let Err(errno) = execvpe(&program, &arguments, &environment);
            report.write_all(&(errno as i32).to_ne_bytes()).ok();
        }
        // SAFETY: it ends the child without running the parent's destructors.
        unsafe { libc::_exit(LaunchError::CANNOT_RUN.into()) }
    }

    pub fn cancel(self) {
        kill(self.pid, Signal::SIGKILL).ok();
        waitpid(self.pid, None).ok();
    }

    /// Lets the child run its program. `group_signaller` is a launcher that is known to signal
    /// whole process groups, which makes a signal probe needless.
    pub fn release(mut self, group_signaller: Option<Pid>) -> Result<RunningChild, LaunchError> {
        // A child that was killed while held is reported by `wait`.
        self.go.write_all(&[0]).ok();
        let mut errno = [0; 4];
        if self.exec_error.read_exact(&mut errno).is_ok() {
            let error = io::Error::from_raw_os_error(i32::from_ne_bytes(errno));
            let path = self.path.clone();
            self.cancel();
            let path = path.display();
            return Err(if error.kind() == io::ErrorKind::NotFound {
                let cause = anyhow!(
                    "cannot run {path}: its interpreter is missing. Check its `#!` line, also for a Windows line ending."
                );
                LaunchError { status: LaunchError::NOT_FOUND, cause }
            } else {
                LaunchError {
                    status: LaunchError::CANNOT_RUN,
                    cause: anyhow!("cannot run {path}: {error}"),
                }
            });
        }
        descriptors::close_inherited();
        let probe = group_signaller.is_none().then(|| SignalProbe::start().ok()).flatten();
        Ok(RunningChild { pid: self.pid, group_signaller, probe })
    }
}

/// Runs a program without sampling it.
pub fn run(
    path: &Path,
    command: &[OsString],
    group_signaller: Option<Pid>,
) -> Result<Exit, LaunchError> {
    let signals = Signals::hold()?;
    Ok(HeldChild::fork(path, command, &[], &signals)?.release(group_signaller)?.wait(&signals))
}

/// Must be called while this process has one thread.
pub fn set_own_variable(name: &str, value: &OsStr) {
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::set_var(name, value) }
}

/// Runs `work` in a child and returns how that ended, so that not even running out of memory
/// changes our exit status. Ctrl-C ends the child. Must be called while this process has one
/// thread.
pub fn in_own_process(work: impl FnOnce()) -> Exit {
    // SAFETY: there is no other thread, so no lock can be held at the fork.
    match unsafe { fork() } {
        Ok(ForkResult::Parent { child }) => match waitpid(child, None) {
            Ok(WaitStatus::Signaled(_, signal, _)) => Exit::Signal(signal as u8),
            Ok(WaitStatus::Exited(_, code)) => Exit::Code(code as u8),
            _ => Exit::SUCCESS,
        },
        Ok(ForkResult::Child) => {
            nix::sys::prctl::set_pdeathsig(Signal::SIGKILL).ok();
            nix::sys::signal::SigSet::from(Signal::SIGINT).thread_unblock().ok();
            work();
            std::process::exit(0);
        }
        Err(_) => {
            work();
            Exit::SUCCESS
        }
    }
}

impl RunningChild {
    /// Forwards signals until the child ends, and returns how it ended.
    pub fn wait(&self, signals: &Signals) -> Exit {
        loop {
            match self.check(signals) {
                Some((exit, _)) => return exit,
                None => signals.sleep([], None),
            }
        }
    }

    /// Forwards the signals that have come. Returns how the child has ended, if it has.
    pub fn check(&self, signals: &Signals) -> Option<(Exit, Outcome)> {
        while let Some(received) = signals.next() {
            self.forward(&received);
        }
        self.has_ended().then(|| self.reap())?
    }

    /// A child that we trace is reported when it stops, too.
    fn has_ended(&self) -> bool {
        // SAFETY: all zeros is a valid `siginfo_t`, and the kernel only fills it in.
        unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            let peek = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
            libc::waitid(libc::P_PID, self.pid.as_raw() as u32, &mut info, peek);
            info.si_pid() != 0 && info.si_code != libc::CLD_TRAPPED
        }
    }

    /// Passes a signal on, unless it went to a process group that the child is in too.
    fn forward(&self, &ReceivedSignal { number, sender }: &ReceivedSignal) {
        if number == libc::SIGCHLD {
            return;
        }
        let went_to_group = match &self.probe {
            Some(probe) => probe.has_received(number),
            None => sender.is_none() || sender == self.group_signaller,
        };
        let has_received_it = went_to_group && getpgid(Some(self.pid)) == Ok(getpgrp());
        if !has_received_it && sender != Some(self.pid) && sender != Some(getpid()) {
            // SAFETY: no memory is involved. nix has no names for real-time signals.
            unsafe { libc::kill(self.pid.as_raw(), number) };
        }
    }

    fn reap(&self) -> Option<(Exit, Outcome)> {
        // SAFETY: all zeros is a valid `rusage`.
        let (mut status, mut usage) = (0, unsafe { std::mem::zeroed::<libc::rusage>() });
        let before = IoTotals::of_this_process();
        // SAFETY: both pointers are to live values of the right types.
        if unsafe { libc::wait4(self.pid.as_raw(), &mut status, libc::WNOHANG, &mut usage) } <= 0 {
            return None;
        }
        let exit = if libc::WIFSIGNALED(status) {
            Exit::Signal(libc::WTERMSIG(status) as u8)
        } else {
            Exit::Code(libc::WEXITSTATUS(status) as u8)
        };
        let nanos = |time: libc::timeval| (time.tv_sec * 1_000_000 + time.tv_usec) as u64 * 1000;
        let cpu = Some((nanos(usage.ru_utime), nanos(usage.ru_stime)));
        // The child's peak is at least what it had as a copy of this process.
        let own = getrusage(UsageWho::RUSAGE_SELF).map_or(0, |own| own.max_rss());
        let peak_bytes = if usage.ru_maxrss > own { (usage.ru_maxrss as u64) << 10 } else { 0 };
        let io = before.and_then(IoTotals::gained).unwrap_or_default();
        Some((exit, Outcome { exit: Some(exit), cpu, peak_bytes, io, is_out_of_memory: false }))
    }
}
