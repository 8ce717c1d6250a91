//! The environment variables that steer OpenMP and binding, or list the loaded modules, on which a run's speed depends.

use std::collections::BTreeSet;
use std::fs;

const PREFIXES: [&str; 14] = [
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
    "LOADEDMODULES",
];
/// Settings need a limit, since a script can set a new value for each command that it starts.
const MOST_SETTINGS: usize = 256;
const LONGEST_SETTING: usize = 4096;

#[derive(Default)]
pub struct Settings {
    seen: BTreeSet<(String, String)>,
    /// The names and values that are not in the journal yet.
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
