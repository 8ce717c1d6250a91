//! What `/proc` says of a process and its descendants.

use std::time::Duration;

use hpcrun_sampler::proc::{children_of, threads_of};
use procfs::process::Process;

/// A main thread that has ended is a zombie while the others run on.
pub fn is_running(pid: i32) -> bool {
    let stat = Process::new(pid).and_then(|process| process.stat());
    stat.is_ok_and(|stat| !matches!(stat.state, 'Z' | 'X') || stat.num_threads > 1)
}

pub fn children(pid: i32) -> Vec<i32> {
    threads_of(pid).flat_map(|tid| children_of(pid, tid)).collect()
}

/// The CPU time of a process and of all its descendants, living or not.
pub fn cpu_time(pid: i32) -> Duration {
    let stat = Process::new(pid).and_then(|process| process.stat());
    let ticks = stat.map_or(0, |stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64);
    Duration::from_millis(ticks * 1000 / procfs::ticks_per_second())
        + children(pid).into_iter().map(cpu_time).sum()
}
