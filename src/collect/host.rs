//! Facts about the host: its kernel, its CPU model, and the CPUs that the job may use.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::unistd::{Pid, SysconfVar, sysconf};

use crate::model::{Cpu, Cpus};

/// The CPUs that the thread may use. Empty if it is gone.
pub fn allowed_cpus(tid: i32) -> Cpus {
    let set = sched_getaffinity(Pid::from_raw(tid)).unwrap_or_default();
    let allowed = (0..CpuSet::count()).filter(|&cpu| set.is_set(cpu).unwrap_or(false));
    allowed.map(|cpu| cpu as u32).collect()
}

/// The number of physical cores that this process may use, and whether the host has others.
pub fn cores() -> (u32, bool) {
    let cpus = allowed_cpus(0);
    let siblings = |cpu| {
        let path = format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list");
        fs::read_to_string(path).unwrap_or(format!("{cpu}"))
    };
    let online = sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(0);
    let cores = cpus.iter().map(siblings).collect::<BTreeSet<_>>().len() as u32;
    (cores, (cpus.count() as i64) < online)
}

pub fn kernel_release() -> String {
    nix::sys::utsname::uname()
        .map(|names| names.release().display().to_string())
        .unwrap_or_default()
}

pub fn cpu() -> Cpu {
    // The whole file takes long to make on a large host, and the first CPU tells enough.
    let lines =
        fs::File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
    let first: Vec<_> = lines.map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let sve_bytes = fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok();
    describe(&first, sve_bytes.and_then(|bytes| bytes.trim().parse().ok()))
}

fn describe(lines: &[impl AsRef<str>], sve_bytes: Option<u32>) -> Cpu {
    let field = |name: &str| {
        let mut fields = lines.iter().filter_map(|line| line.as_ref().split_once(':'));
        fields.find(|field| field.0.trim() == name).map(|field| field.1.trim())
    };
    let has = |flag| {
        field("flags")
            .or(field("Features"))
            .is_some_and(|all| all.split(' ').any(|one| one == flag))
    };
    let model = match (field("CPU implementer"), field("CPU part")) {
        (Some("0x41"), Some("0xd0c")) => "Arm Neoverse N1".into(),
        (Some("0x41"), Some("0xd49")) => "Arm Neoverse N2".into(),
        (Some("0x41"), Some("0xd40")) => "Arm Neoverse V1".into(),
        (Some("0x41"), Some("0xd4f")) => "Arm Neoverse V2".into(),
        (Some("0x46"), Some("0x001")) => "Fujitsu A64FX".into(),
        (Some(maker), Some(part)) => format!("Arm CPU, part {part} of implementer {maker}"),
        _ => field("model name").unwrap_or("unknown CPU").into(),
    };
    let vector_bits = match sve_bytes.filter(|_| has("sve")) {
        Some(bytes) => 8 * bytes,
        None if has("avx512f") => 512,
        None if has("avx") => 256,
        None => 128,
    };
    Cpu { model, vector_bits }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_widest_vectors_are_told_from_whole_flags() {
        let facts = |lines: &[&str], sve| {
            let cpu = super::describe(lines, sve);
            (cpu.model, cpu.vector_bits)
        };
        assert_eq!(
            facts(&["model\t: 1", "model name\t: X", "flags\t: avx avx2 avx512fp"], None),
            ("X".into(), 256)
        );
        let a64fx = ["Features\t: asimd sve", "CPU implementer\t: 0x46", "CPU part\t: 0x001"];
        assert_eq!(facts(&a64fx, Some(64)), ("Fujitsu A64FX".into(), 512));
    }
}
