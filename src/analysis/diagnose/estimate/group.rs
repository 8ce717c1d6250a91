//! What the estimator is given: groups of participants that wait for each other, tick by tick.

use std::ops::Range;

use crate::analysis::diagnose::activity::SiteId;
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::diagnose::worker_timelines::WorkerId;
use crate::model::{Delay, HostId};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Role {
    #[default]
    Absent,
    Busy,
    Waiting,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Observation {
    pub role: Role,
    pub site: SiteId,
    /// The context switches show that it slept at the very instant of the tick.
    pub is_asleep: bool,
    /// It waits, but only for its own copying of a message.
    pub is_copying: bool,
    pub delay: Option<Delay>,
}

/// A rank, or a thread of one.
pub struct Participant {
    pub who: WorkerId,
    pub host: HostId,
    /// The number of workers that stand still while this participant waits.
    pub weight: f64,
    /// One for each tick.
    pub observations: Vec<Observation>,
}

/// The ranks of a job, or the threads of one rank.
pub type Group = Vec<Participant>;

/// How the samples were taken. Times are in nanoseconds.
#[derive(Clone, Copy)]
pub struct Sampling {
    pub tick: u64,
    /// The sampling period before the tick `eased_from`, and from then on.
    pub periods: [u64; 2],
    pub eased_from: usize,
    /// How far apart the participants' clocks may be. `None` if nothing bounds that.
    pub clock_error: Option<u64>,
    /// The number of sites that there are.
    pub sites: usize,
}

impl Sampling {
    /// How many ticks apart the samples of one tick can be.
    pub fn blur(&self) -> f64 {
        self.periods[1].saturating_add(self.clock_error.unwrap_or(u64::MAX)) as f64
            / self.tick as f64
    }

    pub fn period_at(&self, tick: usize) -> u64 {
        self.periods[usize::from(tick >= self.eased_from)]
    }
}

impl Participant {
    /// Its sites at those of the `ticks` at which it has this `role`.
    pub fn sites(&self, role: Role, ticks: Range<usize>) -> impl Iterator<Item = SiteId> {
        self.observations[ticks].iter().filter(move |own| own.role == role).map(|own| own.site)
    }

    /// Its ticks in this `role`, by site. `scratch` spares an allocation.
    pub fn by_site<'a>(
        &self,
        role: Role,
        ticks: Range<usize>,
        scratch: &'a mut Vec<SiteId>,
    ) -> impl Iterator<Item = (SiteId, f64)> + use<'a> {
        scratch.clear();
        scratch.extend(self.sites(role, ticks));
        scratch.sort_unstable();
        scratch.chunk_by(|a, b| a == b).map(|alike| (alike[0], alike.len() as f64))
    }

    pub fn all(&self) -> Range<usize> {
        0..self.observations.len()
    }

    pub fn count(&self) -> Counts {
        let mut counts = Counts::default();
        for run in self.observations.chunk_by(|a, b| a.role == b.role) {
            match run[0].role {
                Role::Absent => {}
                Role::Busy => counts.busy += run.len() as f64,
                Role::Waiting => {
                    counts.waiting += run.len() as f64;
                    counts.waits += 1.0;
                    let ends = [run[0], run[run.len() - 1]];
                    counts.spun_waits +=
                        ends.map(|end| if end.is_asleep { 0.0 } else { 0.5 }).iter().sum::<f64>();
                }
            }
        }
        counts
    }
}

/// One participant's ticks, and the runs of waiting ticks among them.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub busy: f64,
    pub waiting: f64,
    pub waits: f64,
    /// The waits whose ends only samples show, as opposed to context switches.
    pub spun_waits: f64,
}

/// The ticks of all `groups` in this `role` by site, summed over workers.
pub fn by_site(groups: &[Group], role: Role, sites: usize) -> Sums<SiteId> {
    let mut sums = vec![0.0; sites];
    for participant in groups.iter().flatten() {
        let own = participant.sites(role, participant.all());
        own.for_each(|site| sums[site.0 as usize] += participant.weight);
    }
    Sums((0..).map(SiteId).zip(sums).filter(|sum| sum.1 > 0.0).collect())
}

/// Whether the others nearly always wait while a site runs, far more than at other times. It has had
/// this many `samples`, which saw the others wait in the share `seen`, as against `usual`.
pub fn keeps_others_waiting(samples: f64, seen: f64, usual: f64) -> bool {
    // A few samples can see that by chance, so two more are counted that saw nobody wait.
    seen * samples / (samples + 2.0) > (1.0 + usual) / 2.0
}
