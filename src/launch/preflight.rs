//! Tries sampling and the counters before the launch, so that a typing error does not cost a job.

use hpcrun_sampler::{Catalogue, CounterError, CounterPlan, Machine};

use super::options::RecordOptions;

/// Checks that this host can sample, and can count all that was asked for.
pub fn check_this_host(options: &RecordOptions) -> anyhow::Result<()> {
    hpcrun_sampler::probe(&Machine::read()?)?;
    if options.measure.starts_paused {
        hpcrun_sampler::probe_breakpoints()
            .map_err(|error| anyhow::anyhow!("--start-paused would measure nothing. {error}"))?;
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
