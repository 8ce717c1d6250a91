//! Trying the events before the launch, so that a typing error does not cost a job.

use hpcrun_sampler::{Catalogue, CounterError, CounterPlan, Machine};

use super::Settings;

/// Checks that this host can sample, and can count all that was asked for.
pub fn check_this_host(settings: &Settings) -> anyhow::Result<()> {
    hpcrun_sampler::probe(&Machine::read()?)?;
    if settings.measure.starts_paused {
        hpcrun_sampler::probe_breakpoints()
            .map_err(|error| anyhow::anyhow!("--start-paused would measure nothing. {error}"))?;
    }
    first_lack(settings)?.map_or(Ok(()), |lack| Err(lack.into()))
}

/// For a job that may run on other hosts, only an unknown name is an error.
pub fn first_lack(settings: &Settings) -> Result<Option<CounterError>, CounterError> {
    let Some(machine) = Machine::read().ok().filter(|_| !settings.measure.events.is_empty()) else {
        return Ok(None);
    };
    let plan = CounterPlan::new(
        &Catalogue::of_this_host(),
        &machine,
        &settings.measure.events,
        settings.measure.frequency,
    );
    Ok(plan?.first_lack())
}
