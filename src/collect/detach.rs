//! Freeing the collector from what it inherited from the first rank's wrapper.

use std::io;
use std::os::fd::AsFd;

use nix::sched::{CpuSet, sched_setaffinity};
use nix::sys::signal::SigSet;
use nix::unistd::{Pid, SysconfVar, getppid, getsid, setpgid, setsid, sysconf};

use crate::link::{Listener, close_where};
use crate::store::{Measure, Messages};

/// Descriptors for images, sockets and the journal.
const USUAL_DESCRIPTORS: u64 = 1024;

/// Grows the table of descriptors to what a rank on each CPU can need. Once a process has threads, each
/// growth waits for all CPUs to pass through the scheduler, and no ring is drained meanwhile.
fn reserve_descriptors() -> Option<()> {
    let cpus = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok()?? as u64;
    let limit = hpcrun_sampler::descriptor_limit();
    let highest = (2 * cpus * cpus + USUAL_DESCRIPTORS).min(limit).checked_sub(1)?;
    rustix::io::fcntl_dupfd_cloexec(io::stdin(), highest.try_into().ok()?).ok().map(drop)
}

/// Must run before anything is opened. Returns the listener, which comes as standard input.
pub fn detach(measure: &Measure) -> io::Result<Listener> {
    // Launchers end a rank by signalling its process group. The collector ends with its wrappers.
    SigSet::all().thread_block()?;
    // The scheduler may weigh sessions against each other, and then a rank's lower priority counts only in its own.
    if measure.messages == Some(Messages::All) && getsid(None)? != getppid() {
        setpgid(Pid::this(), Pid::this())?;
    } else {
        setsid()?;
    }
    // Hydra sees that a rank has crashed only once every copy of `PMI_FD` is closed.
    close_where(|descriptor| descriptor > 2);
    hpcrun_sampler::raise_descriptor_limit();
    reserve_descriptors();
    // On one rank's cores, the collector would slow that rank alone.
    let mut everywhere = CpuSet::new();
    (0..CpuSet::count()).try_for_each(|cpu| everywhere.set(cpu))?;
    sched_setaffinity(Pid::from_raw(0), &everywhere).ok();
    Ok(Listener(io::stdin().as_fd().try_clone_to_owned().and_then(|listener| {
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(listener)
    })?))
}
