//! An emulated Arm machine for one test. Its clock counts instructions, so the host's load changes
//! only how long a test takes: several seconds for each second in the guest.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::rig::{Profile, Ran, Sandbox, unpacked};

/// What scripts in the guest can use, besides `as_user`.
const PRELUDE: &str = r#"
setting() { echo $2 >/proc/sys/kernel/$1; }
run() {
    name=$1; shift
    as_user "$*" >out/$name.stdout 2>out/$name.stderr
    echo $? >out/$name.status
}
record() { name=$1; shift; run $name hpcrun-rs -o out/$name "$@"; }
setting perf_event_paranoid 2
"#;

#[derive(Clone, Copy, PartialEq)]
pub enum Cpu {
    /// Armv8.0.
    Plain,
    /// With SVE and pointer authentication, and programs built to sign their return addresses.
    Signing,
}

pub struct Guest {
    pub sandbox: Sandbox,
    cpu: Cpu,
}

impl Guest {
    /// Builds on the host with `script`, in which `$GCC` and `$CLANG` compile for this CPU.
    pub fn with(cpu: Cpu, script: &str) -> Self {
        let protection = if cpu == Cpu::Signing { "standard" } else { "none" };
        let flags = format!("-O2 -g -mbranch-protection={protection}");
        let sandbox = Sandbox::with(&format!(
            "GCC='aarch64-linux-gnu-gcc {flags}'
            CLANG='clang --target=aarch64-linux-gnu -fuse-ld=lld {flags}'
            {script}"
        ));
        Self { sandbox, cpu }
    }

    /// Boots, and runs `script` as root in a copy of the sandbox, with these functions:
    ///
    /// - `run NAME COMMAND...` runs a command as `nobody`, for [`Self::ran`];
    /// - `record NAME ARGUMENTS...` does so with the profiler, also for [`Self::profile`];
    /// - `setting NAME VALUE` changes one of the kernel's.
    pub fn boot(&self, script: &str) {
        fs::write(self.sandbox.path("script"), [PRELUDE, script].concat()).unwrap();
        let model = if self.cpu == Cpu::Signing { "max,pauth-impdef=on" } else { "cortex-a57" };
        let root = unpacked("arm64");
        let boot = format!("ARM_CPU={model} guest '{0}' script '{0}/hpcrun-rs'", root.display());
        let ran = self.sandbox.start_as_root(&boot).wait().succeeded("the guest");
        assert_eq!(ran.stdout, "", "the script itself has nothing to say");
    }

    pub fn ran(&self, name: &str) -> Ran {
        let read = |part| fs::read_to_string(self.sandbox.path(&format!("out/{name}.{part}")));
        let [status, stdout, stderr] = ["status", "stdout", "stderr"].map(|p| read(p).unwrap());
        let status = ExitStatus::from_raw(status.trim().parse::<i32>().unwrap() << 8);
        Ran { status, stdout, stderr }
    }

    /// The result of a `record` that succeeded.
    #[track_caller]
    pub fn profile(&self, name: &str) -> Profile<'_> {
        self.ran(name).succeeded(name);
        self.sandbox.profile(&format!("out/{name}"))
    }
}
