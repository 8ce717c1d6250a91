//! What this host lets this user do.

use std::fs;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{SysconfVar, sysconf};

use crate::Error;

/// The facts that sampling is sized from.
#[derive(Clone, Debug)]
pub struct Machine {
    /// The CPUs that are online.
    pub cpus: Vec<u32>,
    /// Bytes in a page.
    pub page_size: u64,
    /// `kernel.perf_event_paranoid`.
    pub paranoid: i32,
    /// Ring bytes per CPU that all of one user's processes share.
    pub shared_lock_per_cpu: u64,
    /// Ring bytes that one process may lock beyond the shared part.
    pub own_lock: u64,
    /// The bytes that the job may lock. This is the soft `ulimit -l`, and `own_lock` is the hard
    /// one.
    pub job_lock: u64,
}

impl Machine {
    /// Reads the facts from `/proc`, `/sys` and this process's limits.
    pub fn read() -> Result<Self, Error> {
        let system = |what| move |errno: nix::Error| Error::System { what, source: errno.into() };
        let online = fs::read_to_string("/sys/devices/system/cpu/online").map_err(|source| {
            Error::System { what: "list the CPUs in /sys/devices/system/cpu/online", source }
        })?;
        let page_size = sysconf(SysconfVar::PAGE_SIZE).map_err(system("read the page size"))?;
        let (job_lock, own_lock) =
            getrlimit(Resource::RLIMIT_MEMLOCK).map_err(system("read the memlock limit"))?;
        Ok(Self {
            cpus: parse_cpu_list(&online),
            page_size: page_size.ok_or(Error::Unsupported)? as u64,
            paranoid: kernel_setting("perf_event_paranoid")?,
            shared_lock_per_cpu: kernel_setting::<u64>("perf_event_mlock_kb")? << 10,
            own_lock,
            job_lock,
        })
    }
}

/// How many descriptors this process may have open.
pub fn descriptor_limit() -> u64 {
    getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft)
}

/// Raises this process's soft limit on descriptors. Where that is refused, the budget works from
/// the limit as it is.
pub fn raise_descriptor_limit() {
    let resource = Resource::RLIMIT_NOFILE;
    getrlimit(resource).and_then(|(_, hard)| setrlimit(resource, hard, hard)).ok();
}

pub(crate) fn kernel_setting<T: std::str::FromStr>(name: &str) -> Result<T, Error> {
    let text = fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok();
    text.and_then(|text| text.trim().parse().ok()).ok_or(Error::Unsupported)
}

/// Parses the kernel's `0-3,8` notation.
pub(crate) fn parse_cpu_list(text: &str) -> Vec<u32> {
    let ranges = text.trim().split(',').filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    });
    ranges.flatten().collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_lists_may_have_holes() {
        assert_eq!(super::parse_cpu_list("0-2,5,8-9\n"), [0, 1, 2, 5, 8, 9]);
    }
}
