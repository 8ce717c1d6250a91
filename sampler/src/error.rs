//! Why sampling is impossible, and what the user can do about it.

use std::io;

/// A failure to set sampling up. Each message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages are the documentation")]
pub enum Error {
    #[error(
        "perf_event_paranoid is {0}, so this kernel forbids perf_event. \
         Ask an administrator for `sysctl kernel.perf_event_paranoid=2`."
    )]
    Paranoid(i32),
    #[error(
        "perf_event_open was refused ({0}) although perf_event_paranoid allows it. A container's \
         seccomp profile or a security module blocks it: allow that system call, for Docker with \
         `--cap-add PERFMON`."
    )]
    Blocked(io::Error),
    #[error(
        "process {0} may not be profiled: it belongs to another user, or is set-user-ID. \
         Profile a process of your own."
    )]
    NotOurs(i32),
    #[error("process {0} does not exist. Check the id with `ps`.")]
    NoSuchProcess(i32),
    #[error("this kernel has no perf_event support. Use one built with CONFIG_PERF_EVENTS.")]
    Unsupported,
    #[error(
        "out of file descriptors: sampling needs one per rank and CPU. \
         Raise the hard limit (`ulimit -Hn`), or bind the ranks to cores."
    )]
    Descriptors,
    #[error(
        "no lockable memory is left for the sample buffers; another profiler may hold it. \
         Wait for that one, or raise `ulimit -l`."
    )]
    LockedMemory,
    #[error(
        "MPI_Pcontrol cannot be watched: this host gives no hardware breakpoint ({0}). \
         A debugger may hold them all. Use --delay and --duration instead."
    )]
    Breakpoint(io::Error),
    #[error("this host gives no hardware breakpoint ({0}).")]
    NoBreakpoint(io::Error),
    #[error("cannot {what}: {source}")]
    System { what: &'static str, source: io::Error },
}

impl Error {
    /// Whether there can be no perf event at all on this host, so that only ptrace could sample.
    pub fn forbids_events(&self) -> bool {
        matches!(self, Self::Paranoid(_) | Self::Blocked(_) | Self::Unsupported)
    }

    /// Explains a failed `perf_event_open` on `pid`, where 0 is this process.
    pub(crate) fn from_open(error: io::Error, pid: i32, paranoid: i32) -> Self {
        match error.raw_os_error() {
            Some(libc::EACCES | libc::EPERM) if pid != 0 => Self::NotOurs(pid),
            Some(libc::EACCES | libc::EPERM) if paranoid > 2 => Self::Paranoid(paranoid),
            Some(libc::EACCES | libc::EPERM) => Self::Blocked(error),
            Some(libc::ESRCH) => Self::NoSuchProcess(pid),
            Some(libc::ENOSYS | libc::ENOENT) => Self::Unsupported,
            Some(libc::EMFILE | libc::ENFILE) => Self::Descriptors,
            _ => Self::System { what: "open a perf event", source: error },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_is_blamed_on_the_setting_that_caused_it() {
        let explain = |pid, paranoid| {
            Error::from_open(io::Error::from_raw_os_error(libc::EACCES), pid, paranoid).to_string()
        };
        assert!(explain(0, 4).contains("perf_event_paranoid is 4"));
        assert!(explain(0, 2).contains("seccomp"));
        assert!(explain(77, 2).contains("process 77"));
    }
}
