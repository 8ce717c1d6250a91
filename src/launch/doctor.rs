//! The checks of `doctor`. Each really tries, on this host, one thing that a run needs.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use hpcrun_sampler::{
    Body, Catalogue, CounterPlan, CpuCoverage, Machine, Sampler, Start, cpu_coverage,
};
use hpcrun_unwinder::LiveMemory;
use nix::time::{ClockId, clock_gettime};

use super::identity::Identity;
use super::launchers::Launcher;
use super::preflight::uses_perf_event;
use super::process::child::HeldChild;
use super::process::program::{self, Search};
use super::process::signals::Signals;
use crate::store::SamplerChoice;

const TRIAL_SAMPLES: u64 = 10;
/// Most stacks fit into a copy of this size, and a ring for it outlasts a busy moment.
const ENOUGH_STACK_BYTES: u32 = 16 << 10;
const ENOUGH_DISK_BYTES: u64 = 100 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Fine,
    /// A run works, but with a limit that the finding names.
    Limited,
    Broken,
}

pub struct Check {
    pub subject: &'static str,
    pub verdict: Verdict,
    /// What was found and, unless all is fine, the fix.
    pub finding: String,
}

fn check(subject: &'static str, (verdict, finding): (Verdict, String)) -> Check {
    Check { subject, verdict, finding }
}

/// Under a launcher, one rank checks each host, and the others get `None`.
pub fn run_checks(output: &Path, frequency: u32) -> Option<Vec<Check>> {
    let identity = Identity::of_this_process(None);
    if identity.as_ref().is_some_and(|identity| !identity.reports_for_host()) {
        return None;
    }
    // The collector raises its soft limit, so the checks run with the raised one too.
    hpcrun_sampler::raise_descriptor_limit();
    let mut checks = match Machine::read().and_then(|machine| sampling(machine, frequency)) {
        Ok(checks) => checks,
        Err(error) => {
            let finding = match uses_perf_event(SamplerChoice::Auto) {
                Ok(false) => (
                    Verdict::Limited,
                    format!("by ptrace, which has no counters or messages. {error}"),
                ),
                Ok(true) => (Verdict::Broken, error.to_string()),
                Err(both) => (Verdict::Broken, both.to_string()),
            };
            vec![check("sampling", finding)]
        }
    };
    checks.push(check("counters", counters()));
    checks.push(check("live stacks", live_stacks()));
    checks.push(check("launcher", launcher(identity.as_ref())));
    checks.push(check("output", output_directory(output)));
    Some(checks)
}

fn sampling(machine: Machine, frequency: u32) -> Result<Vec<Check>, hpcrun_sampler::Error> {
    let paranoid = machine.paranoid;
    let cpus = machine.cpus.len();
    let mut sampler = Sampler::new(machine, frequency, CounterPlan::default())?;
    sampler.follow(0, Start::Now, true, &sampler.cpus().iter().copied().collect())?;
    let cpu_time =
        || clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).map_or(Duration::MAX, Duration::from);
    let until =
        cpu_time().saturating_add(Duration::from_nanos(TRIAL_SAMPLES * sampler.period_nanos()));
    while cpu_time() < until {
        (0..100_000).for_each(|step| _ = std::hint::black_box(step));
    }
    let mut samples = 0;
    sampler.drain(|record| samples += u32::from(matches!(record.body, Body::Sample(_))));
    let scope = if sampler.samples_kernel() { "user and kernel code" } else { "user code" };
    let sampling = match samples {
        0 => (
            Verdict::Broken,
            "events open but give no samples, as in a sandbox. Run outside it.".into(),
        ),
        _ => (Verdict::Fine, format!("{scope} can be sampled (perf_event_paranoid is {paranoid})")),
    };
    let memory = locked_memory(
        sampler.stack_window(),
        sampler.has_largest_rings(),
        sampler.takes_from_job(),
    );
    let limit = hpcrun_sampler::descriptor_limit();
    let descriptors = match cpu_coverage(cpus, cpus, 0, limit) {
        CpuCoverage::All => {
            (Verdict::Fine, format!("{limit} are enough for a rank on each of {cpus} CPUs"))
        }
        CpuCoverage::Bound => (
            Verdict::Limited,
            format!(
                "{limit} are too few to follow {cpus} ranks on every CPU. Bind the ranks to cores, or raise `ulimit -Hn`."
            ),
        ),
    };
    Ok(vec![
        check("sampling", sampling),
        check("locked memory", memory),
        check("descriptors", descriptors),
    ])
}

fn locked_memory(window: u32, has_largest_rings: bool, takes_from_job: bool) -> (Verdict, String) {
    let copied = format!("each sample copies {} KB of stack", window.div_ceil(1024));
    let finding = match window < ENOUGH_STACK_BYTES {
        _ if takes_from_job => format!(
            "{copied}, and a job that uses io_uring can fail for lack of locked memory. Raise `ulimit -l`."
        ),
        true if !has_largest_rings => {
            format!("{copied}, and a larger stack costs a second read. Raise `ulimit -l` for more.")
        }
        true => return (Verdict::Fine, format!("{copied}, the most for this host at this rate")),
        false => return (Verdict::Fine, copied),
    };
    (Verdict::Limited, finding)
}

fn counters() -> (Verdict, String) {
    let catalogue = Catalogue::of_this_host();
    (if catalogue.has_hardware() { Verdict::Fine } else { Verdict::Limited }, catalogue.hardware())
}

fn live_stacks() -> (Verdict, String) {
    let trial = || {
        let word = std::hint::black_box(0x5eed_u64);
        let held = HeldChild::fork(Path::new("/"), &[], &[], &Signals::hold()?)?;
        let read = File::open(format!("/proc/{}/mem", held.pid))
            .map(|memory| memory.word(std::ptr::from_ref(&word).addr() as u64) == Some(word));
        held.cancel();
        read
    };
    if trial().is_ok_and(|is_read| is_read) {
        return (Verdict::Fine, "frames past the sampled copy can be read".into());
    }
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let fix = match scope.trim() {
        "2" | "3" => "Ask an administrator for `sysctl kernel.yama.ptrace_scope=1`.",
        _ => "Allow the container or security module to open /proc/PID/mem.",
    };
    (
        Verdict::Limited,
        format!("a child's memory may not be read, so large frames break stacks. {fix}"),
    )
}

fn launcher(identity: Option<&Identity>) -> (Verdict, String) {
    match identity {
        Some(Identity { key, job: Some(_), .. }) => {
            return (Verdict::Fine, format!("running as rank {} of a job", key.rank));
        }
        Some(_) => {
            let finding =
                "this launcher gives no job id. Pass -o, so that all hosts use one directory.";
            return (Verdict::Limited, finding.into());
        }
        None => {}
    }
    let found = ["mpiexec", "srun", "aprun", "jsrun", "flux"].into_iter().filter_map(|name| {
        let path = program::find(name.as_ref(), Search::LikeShell).ok()?;
        Some(match Launcher::identify(&path, &[name.into(), "run".into()]) {
            Ok(Some(Launcher::OpenMpi)) => format!("{name} is Open MPI's"),
            Ok(Some(Launcher::Hydra)) => format!("{name} is Hydra"),
            Ok(Some(Launcher::Srun)) => format!("{name} is Slurm's"),
            _ => format!("use `{name} ... hpcrun-rs ./app`"),
        })
    });
    match found.collect::<Vec<_>>().join("; ") {
        none if none.is_empty() => {
            (Verdict::Limited, "none in PATH. Load your MPI's module to profile MPI jobs.".into())
        }
        found => (Verdict::Fine, found),
    }
}

fn output_directory(output: &Path) -> (Verdict, String) {
    if crate::store::Directory::at(output).holds_profile() {
        return (
            Verdict::Broken,
            format!("{} already holds a profile. Choose another -o.", output.display()),
        );
    }
    let absolute = std::path::absolute(output).unwrap_or(output.into());
    let place = absolute.ancestors().find(|path| path.exists()).unwrap_or(output);
    let shown = place.display();
    let written = tempfile::tempfile_in(place)
        .and_then(|mut file| std::io::Write::write_all(&mut file, b"trial"));
    if let Err(error) = written {
        let reason = error.kind();
        return (
            Verdict::Broken,
            format!("cannot write in {shown}: {reason}. Choose another directory with -o."),
        );
    }
    let free = nix::sys::statvfs::statvfs(place)
        .map_or(0, |disk| disk.blocks_available() * disk.fragment_size());
    let finding = format!("{shown} is writable, with {} MB free", free >> 20);
    if free >= ENOUGH_DISK_BYTES {
        (Verdict::Fine, finding)
    } else {
        (
            Verdict::Limited,
            format!("{finding}. Free some space, or choose another directory with -o."),
        )
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn more_locked_memory_is_asked_for_only_where_it_would_be_used() {
        let asks = |window, is_largest| {
            super::locked_memory(window, is_largest, false).1.contains("ulimit")
        };
        assert_eq!(
            [asks(5000, false), asks(10_700, true), asks(40_000, false)],
            [true, false, false]
        );
    }
}
