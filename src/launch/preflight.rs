//! Tries sampling and the counters before the launch, so that a typing error does not cost a job.

use std::path::Path;

use anyhow::{anyhow, bail};
use hpcrun_sampler::{Catalogue, CounterError, CounterPlan, Machine};

use super::options::RecordOptions;
use super::process::child::HeldChild;
use super::process::signals::Signals;
use crate::store::SamplerChoice;

/// Why ptrace cannot sample here, with the fix.
pub fn try_ptrace() -> anyhow::Result<()> {
    let signals = Signals::hold()?;
    let held = HeldChild::fork(Path::new("/"), &[], &[], &signals)?;
    let tried = hpcrun_sampler::probe_ptrace(held.pid.as_raw());
    held.cancel();
    signals.release();
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let fix = match scope.trim() {
        "2" | "3" => "Ask an administrator for `sysctl kernel.yama.ptrace_scope=1`.",
        _ => "Allow that system call, for Docker with `--cap-add SYS_PTRACE`.",
    };
    tried.map_err(|error| anyhow!("ptrace is refused ({error}). {fix}"))
}

/// Whether this host samples by perf_event, as opposed to ptrace. It fails if the host can do neither.
pub fn uses_perf_event(choice: SamplerChoice) -> anyhow::Result<bool> {
    match (choice, Machine::read().and_then(|machine| hpcrun_sampler::probe(&machine))) {
        (SamplerChoice::Ptrace, _) => try_ptrace().map(|()| false),
        (SamplerChoice::Auto, Err(first)) if first.forbids_events() => {
            try_ptrace().map(|()| false).map_err(|second| {
                anyhow!("neither sampler works here, and either fix will do. {first} Or: {second}")
            })
        }
        (_, tried) => Ok(tried.map(|()| true)?),
    }
}

/// Checks that this host can sample, and can count all that was asked for.
pub fn check_this_host(options: &RecordOptions) -> anyhow::Result<()> {
    if !uses_perf_event(options.measure.sampler)? {
        let need = options.measure.needs_perf_event().filter(|_| !options.can_do_without_perf);
        let Some(option) = need else { return Ok(()) };
        let reason = Machine::read().and_then(|machine| hpcrun_sampler::probe(&machine)).err();
        let fix = reason.map_or("Leave out `--sampler ptrace`.".into(), |error| error.to_string());
        bail!("{option} needs perf_event, so leave it out or allow that: {fix}");
    }
    if options.measure.starts_paused {
        hpcrun_sampler::probe_breakpoints()
            .map_err(|error| anyhow!("--start-paused would measure nothing. {error}"))?;
    }
    first_missing_counter(options)?.map_or(Ok(()), |lack| Err(lack.into()))
}

/// Returns the first requested counter that this host lacks. Only an unknown name is an error,
/// since the job may run on other hosts.
pub fn first_missing_counter(
    options: &RecordOptions,
) -> Result<Option<CounterError>, CounterError> {
    let Some(machine) = Machine::read().ok().filter(|_| !options.measure.events.is_empty()) else {
        return Ok(None);
    };
    let plan = CounterPlan::new(
        &Catalogue::of_this_host(),
        &machine,
        &options.measure.events,
        options.measure.frequency,
    );
    Ok(plan?.first_lack())
}
