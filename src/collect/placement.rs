//! The CPUs that the job and its threads may use.

use std::collections::BTreeSet;
use std::fs;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::model::Cpus;

/// Empty if the thread is gone.
pub fn allowed_cpus(tid: i32) -> Cpus {
    let set = sched_getaffinity(Pid::from_raw(tid)).unwrap_or_default();
    let allowed = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap_or(false));
    allowed.map(|cpu| cpu as u32).collect()
}

/// The physical cores that this process may use, and whether the host has others.
pub fn cores() -> (u32, bool) {
    let cpus = allowed_cpus(0);
    let siblings = |cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        fs::read_to_string(path).unwrap_or(format!("{cpu}"))
    };
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0);
    (
        cpus.iter().map(siblings).collect::<BTreeSet<_>>().len() as u32,
        (cpus.count() as i64) < online,
    )
}
