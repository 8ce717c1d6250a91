//! What a run's speed depends on besides its code: the CPU, and the variables that steer OpenMP and
//! binding.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader};

use crate::model::Cpu;

const PREFIXES: [&str; 13] = [
    "OMP_",
    "GOMP_",
    "KMP_",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMPI_MCA_hwloc_base_binding_policy",
    "OMPI_MCA_rmaps_base_mapping_policy",
    "PRTE_MCA_hwloc_default_binding_policy",
    "PRTE_MCA_rmaps_default_mapping_policy",
    "HYDRA_BINDING",
    "I_MPI_PIN",
    "SLURM_CPU_BIND_TYPE",
    "SLURM_CPUS_PER_TASK",
];
/// A script can set a new value for each command that it starts.
const MOST_SETTINGS: usize = 256;
const LONGEST_SETTING: usize = 4096;

#[derive(Default)]
pub struct Settings {
    seen: BTreeSet<(String, String)>,
    pub new: Vec<(String, String)>,
}

impl Settings {
    /// Notes those of a process's variables that matter, and no others: the rest can hold secrets.
    pub fn read(&mut self, pid: i32) {
        let all = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        for variable in String::from_utf8_lossy(&all).split('\0') {
            if PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
                && variable.len() <= LONGEST_SETTING
                && self.seen.len() < MOST_SETTINGS
                && let Some((name, value)) = variable.split_once('=')
                && self.seen.insert((name.into(), value.into()))
            {
                self.new.push((name.into(), value.into()));
            }
        }
    }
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
