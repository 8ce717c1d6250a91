//! What the front end needs from each launcher's parser.

use std::ffi::{OsStr, OsString};
use std::fs::File;

use crate::launch::process::child::EnvironmentChange;

/// A launcher's command line, parsed far enough to put the wrapper before each rank.
pub trait Plan {
    /// The first program that the command line starts.
    fn program(&self) -> Option<&OsStr>;
    /// Whether all ranks are sure to run on this host.
    fn is_local(&self) -> bool;
    /// `wrapper` is our executable and then its arguments, which need no quoting.
    fn wrap(&self, wrapper: &[OsString]) -> anyhow::Result<Wrapped>;
}

/// How to run the launcher so that it starts the wrapper.
#[derive(Default)]
pub struct Wrapped {
    pub command: Vec<OsString>,
    pub environment: Vec<EnvironmentChange>,
    /// A rewritten launch file. It is in memory, and must stay open while the launcher runs.
    pub file: Option<File>,
}

/// Whether a batch system or a host file may send ranks elsewhere without any option saying so.
pub fn has_other_hosts() -> bool {
    let batch = ["SLURM_JOB_ID", "PBS_NODEFILE", "LSB_JOBID", "PE_HOSTFILE", "FLUX_URI"];
    std::env::vars_os().any(|(name, _)| {
        let name = name.to_string_lossy();
        batch.contains(&&*name) || name.ends_with("HOST_FILE") || name.ends_with("_hostfile")
    })
}

/// Splits a line at spaces and wraps it with `W`, showing a rewritten file in place of its path.
#[cfg(test)]
pub fn wrapped_line<P: Plan>(
    line: &str,
    plan: impl Fn(&[OsString]) -> anyhow::Result<P>,
) -> anyhow::Result<String> {
    let command: Vec<OsString> = line.split(' ').map(Into::into).collect();
    let wrapped = plan(&command)?.wrap(&["W".into(), "1".into()])?;
    let words = wrapped.command.iter().map(|word| match word.to_string_lossy() {
        path if path.starts_with("/proc/") => {
            format!("<{}>", std::fs::read_to_string(&*path).unwrap())
        }
        word => word.into_owned(),
    });
    Ok(words.collect::<Vec<_>>().join(" "))
}
