//! Putting the hosts' ticks on one grid, which starts with the run and is thinned to fit a profile.

use super::clocks::Axis;
use crate::model::{FEWEST_TICKS, Grid, JOB_INSTANTS, Run, TICK_LIMIT, Thinning};
use crate::store::{HostRecord, Journal};

pub struct JobGrid {
    axis: Axis,
    period: u64,
    /// The tick at which the run started, on the job's axis.
    origin: u64,
    stride: u64,
    pub grid: Grid,
}

impl JobGrid {
    pub fn of(journals: &[&Journal], axis: Axis, run: &Run) -> Self {
        let period = 1_000_000_000 / u64::from(run.frequency.clamp(1, 1_000_000_000));
        let origin = run.started_unix_nanos / period;
        let mut job = Self { axis, period, origin, stride: 1, grid: Grid::default() };
        let ends =
            journals.iter().map(|own| own.last_tick.saturating_sub(job.thinning(&own.host).first));
        let end = ends.max().unwrap_or(0);
        let all = journals.iter().fold(0u64, |all, own| all.saturating_add(own.ticks));
        let recorded = journals.iter().map(|journal| journal.host.stride.into()).max().unwrap_or(1);
        let for_size = all.div_ceil(JOB_INSTANTS).min(end / FEWEST_TICKS);
        job.stride = end.div_ceil(TICK_LIMIT.into()).max(for_size).max(recorded).max(1);
        let tick_nanos = period.saturating_mul(job.stride);
        job.grid = Grid { tick_nanos, ticks: end.div_ceil(job.stride) as u32 };
        job
    }

    /// Which of a host's ticks the grid keeps.
    pub fn thinning(&self, host: &HostRecord) -> Thinning {
        let ticks_behind = self.axis.offset(host).div_euclid(self.period as i64);
        let first = self.origin.saturating_add_signed(ticks_behind.saturating_neg());
        Thinning { first, stride: self.stride }
    }
}
