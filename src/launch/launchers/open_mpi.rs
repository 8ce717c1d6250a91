//! Open MPI. It has a hook, the agent, that puts a command in front of every rank. The hook is set
//! through the environment, so the arguments stay as typed and need not be understood.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use anyhow::ensure;

use super::plan::{Plan, Wrapped, has_other_hosts};
use super::rewrite::plain_words;
use crate::launch::process::program::{self, Search};

/// The variables that set the agent, in versions 4 and 5.
pub const AGENT_VARIABLES: [&str; 2] =
    ["OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent"];
const HOST_OPTIONS: [&str; 8] =
    ["H", "host", "hostfile", "machinefile", "default-hostfile", "rankfile", "rf", "app"];

pub struct OpenMpiPlan {
    command: Vec<OsString>,
}

pub fn plan(command: &[OsString]) -> anyhow::Result<OpenMpiPlan> {
    let is_agent = |word: &OsString| {
        word.to_str().is_some_and(|word| {
            ["fork_agent", "exec_agent", "-exec-agent"].iter().any(|end| word.ends_with(end))
        })
    };
    let is_set = |name: &&str| std::env::var_os(name).is_some_and(|agent| !agent.is_empty());
    ensure!(
        !command.iter().any(is_agent) && !AGENT_VARIABLES.iter().any(is_set),
        "Open MPI's agent for starting ranks is already set"
    );
    Ok(OpenMpiPlan { command: command.into() })
}

impl Plan for OpenMpiPlan {
    /// The result only names the output directory, so the first word that can be run will do.
    fn program(&self) -> Option<&OsStr> {
        let runs = |word: &&OsString| program::find(word, Search::LikeLauncher).is_ok();
        let is_path = |word: &&OsString| Path::new(word).components().count() > 1;
        let is_value_of_x = |index: usize| self.command[index - 1] == "-x";
        let is_parameter = |index: usize| {
            let earlier = &self.command[index.saturating_sub(2)..index];
            earlier.iter().any(|word| word.as_encoded_bytes().ends_with(b"mca"))
        };
        let words = self.command.iter().enumerate().skip(1);
        let mut words =
            words.filter(|&(at, _)| !is_value_of_x(at) && !is_parameter(at)).map(|w| w.1);
        words.clone().find(runs).or_else(|| words.find(is_path)).map(OsString::as_os_str)
    }

    fn is_local(&self) -> bool {
        let names_hosts = |word: &OsString| {
            let option = word.to_str().filter(|word| word.starts_with('-')).unwrap_or_default();
            HOST_OPTIONS.contains(&option.trim_start_matches('-').split('=').next().unwrap_or(""))
        };
        !has_other_hosts() && !self.command.iter().any(names_hosts)
    }

    fn wrap(&self, wrapper: &[OsString]) -> anyhow::Result<Wrapped> {
        // Version 4 runs nothing and reports success if a host lacks the agent. `env` is always
        // there, and fails loudly if the wrapper is not.
        let agent = format!("/usr/bin/env {}", plain_words(wrapper, self.is_local())?);
        let environment = AGENT_VARIABLES.map(|name| (name, Some(agent.clone().into()))).into();
        Ok(Wrapped { command: self.command.clone(), environment, file: None })
    }
}
