//! What a process's control group says of memory: the limit, and the kills for lack of it.

use std::fs;
use std::path::{Path, PathBuf};

use hpcrun_sampler::proc::number_after;
use procfs::process::Process;

/// The directory of the process's memory controller, and those above it that are mounted.
fn directories(pid: i32) -> Option<Vec<PathBuf>> {
    let groups = Process::new(pid).ok()?.cgroups().ok()?.0;
    let is_first_version = |controllers: &[String]| controllers.iter().any(|own| own == "memory");
    let old = groups.iter().find(|group| is_first_version(&group.controllers));
    let group = old.or(groups.iter().find(|group| group.hierarchy == 0))?;
    Process::myself().ok()?.mountinfo().ok()?.into_iter().find_map(|mount| {
        let has_memory = match old {
            Some(_) => mount.fs_type == "cgroup" && mount.super_options.contains_key("memory"),
            None => mount.fs_type == "cgroup2",
        };
        let inner =
            Path::new(&group.pathname).strip_prefix(&mount.root).ok().filter(|_| has_memory)?;
        Some(inner.ancestors().map(|part| mount.mount_point.join(part)).collect())
    })
}

pub struct Cgroup {
    pub limit: Option<u64>,
    /// The file that counts kills. Without a control group, the count is that of the whole host.
    pub kills: PathBuf,
}

impl Cgroup {
    pub fn of(pid: i32) -> Self {
        Self::in_directories(&directories(pid).unwrap_or_default())
    }

    fn in_directories(all: &[PathBuf]) -> Self {
        let files = |names: [&'static str; 2]| {
            all.iter().flat_map(move |own| names.map(|name| own.join(name)))
        };
        let limits = files(["memory.max", "memory.limit_in_bytes"]);
        let limit =
            limits.filter_map(|path| fs::read_to_string(path).ok()?.trim().parse().ok()).min();
        let kills =
            files(["memory.events", "memory.oom_control"]).find(|path| kills_in(path).is_some());
        Self { limit, kills: kills.unwrap_or("/proc/vmstat".into()) }
    }
}

pub fn kills_in(path: &Path) -> Option<u64> {
    number_after(&fs::read(path).ok()?, "oom_kill ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_and_the_nearest_count_are_found_in_both_versions() {
        let top = tempfile::tempdir().unwrap();
        let all = ["job/task", "job", ""].map(|part| top.path().join(part));
        fs::create_dir_all(&all[0]).unwrap();
        let write = |level: usize, name, text| fs::write(all[level].join(name), text).unwrap();
        let found = || Cgroup::in_directories(&all);
        assert_eq!((found().limit, found().kills), (None, "/proc/vmstat".into()));
        write(0, "memory.max", "max\n");
        write(1, "memory.max", "4096\n");
        write(2, "memory.limit_in_bytes", "9223372036854771712\n");
        write(2, "memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 7\n");
        assert_eq!((found().limit, kills_in(&found().kills)), (Some(4096), Some(7)));
        write(1, "memory.events", "oom 3\noom_kill 2\noom_group_kill 0\n");
        assert_eq!(kills_in(&found().kills), Some(2));
    }
}
