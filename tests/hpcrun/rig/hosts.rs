//! Three hosts in network namespaces, with or without Slurm.

use super::{Job, Ran, Sandbox, needs_root, unpacked};

pub struct Hosts {
    pub sandbox: Sandbox,
    login: &'static str,
}

impl Hosts {
    /// Runs `script` to build the workloads, and starts the hosts.
    pub fn with(script: &str) -> Self {
        needs_root("to make network namespaces");
        let sandbox = Sandbox::with(script);
        sandbox.start_as_root("hosts up").wait().succeeded("hosts up");
        Self { sandbox, login: "hosts login" }
    }

    pub fn and_slurm(self) -> Self {
        let up = format!("slurm up '{}'", unpacked("slurm").display());
        self.sandbox.start_as_root(&up).wait().succeeded("slurm up");
        Self { login: "slurm run", ..self }
    }

    /// Starts `script` on the login host, as an ordinary user.
    pub fn start(&self, script: &str) -> Job {
        let quoted = shlex::try_quote(script).unwrap();
        self.sandbox.start_as_root(&format!("exec {} bash -ec {quoted}", self.login))
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> Ran {
        self.start(script).wait().succeeded(script)
    }
}
