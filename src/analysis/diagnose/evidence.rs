//! Everything that the rules judge by, and how an amount of time becomes a finding.

use rayon::prelude::*;

use super::activity::{Site, SiteId};
use super::findings::{Caveat, Cost, Finding, Places, Problem};
use super::interval::Interval;
use super::placement::Placement;
use super::waiting::Waiting;
use super::worker_timelines::{Job, WorkerTimeline};
use crate::analysis::query::messages::MessageUse;
use crate::analysis::query::metrics::Metric;
use crate::model::{Id, NodeId};

/// A finding needs this share of the workers' time. Equal cores differ by a few percent from moment
/// to moment, which is no fault.
pub const NOTABLE_SHARE: f64 = 0.08;

/// All amounts are in ticks.
pub struct Evidence<'a> {
    pub job: &'a Job<'a>,
    pub elapsed: f64,
    pub workers: f64,
    pub waiting: Waiting,
    pub placement: Placement,
    pub messages: Option<MessageUse<'a>>,
    /// Ranks are missing, left out or paused while others run, so a late one may be unseen.
    pub is_partial: bool,
    /// The share of the workers' time in which they did not wait behind each other for a CPU. It is 1
    /// unless that waiting is notable.
    pub uncrowded: f64,
}

/// Picks the largest site, and the next if that is at least half as large.
pub fn main_places<K: Copy, S>(ranked: &[(K, f64)], site: impl Fn(K) -> S) -> Vec<(S, f64)> {
    let total: f64 = ranked.iter().map(|place| place.1).sum();
    let main = ranked.iter().take(2).filter(|place| 2.0 * place.1 >= ranked[0].1);
    main.map(|&(key, amount)| (site(key), 100.0 * amount / total)).collect()
}

impl<'a> Evidence<'a> {
    pub fn gather(job: &'a Job<'a>, elapsed: f64, is_partial: bool) -> Self {
        let (workers, placement) = (job.workers().count() as f64, Placement::of(job, elapsed));
        let shares = [&placement.badly_bound, &placement.oversubscribed]
            .map(|crowds| crowds.iter().map(|crowd| crowd.0).sum::<f64>() / (elapsed * workers));
        let uncrowded = 1.0 - shares.iter().filter(|&&share| share >= NOTABLE_SHARE).sum::<f64>();
        let messages = job.selected.messages();
        let mut waiting = Waiting::of(job, messages.as_ref());
        if is_partial {
            waiting.ranks.allow_more_lateness(f64::INFINITY);
        }
        if job.lacks_threads() {
            waiting.threads.allow_more_lateness(f64::INFINITY);
        }
        Self { job, elapsed, workers, waiting, placement, messages, is_partial, uncrowded }
    }

    /// The elapsed time, summed over workers.
    pub fn capacity(&self) -> f64 {
        self.elapsed * self.workers
    }

    /// Whether so much waiting is worth a finding. The part of it that is waiting for a CPU on crowded
    /// CPUs does not count, since that has a finding of its own.
    pub fn is_notable(&self, ticks: f64) -> bool {
        ticks * self.uncrowded >= NOTABLE_SHARE * self.capacity()
    }

    pub fn cost(&self, ticks: f64) -> Cost {
        Cost { seconds: ticks * self.job.tick_seconds, percent: 100.0 * ticks / self.capacity() }
    }

    /// By how many seconds the run would be shorter without these `ticks` of its workers' time.
    pub fn gain(&self, ticks: Interval) -> Interval {
        ticks.times(self.job.tick_seconds / self.workers)
    }

    /// The most seconds that any worker would gain, if these shares of these paths' `metric` were saved.
    pub fn most_saved(&self, metric: Metric, saved: impl Iterator<Item = (NodeId, f64)>) -> f64 {
        let selected = self.job.selected;
        let mut shares = vec![0.0; selected.classes.len()];
        saved.for_each(|(path, share)| shares[path.index()] = share);
        let of_worker = |worker: &WorkerTimeline| {
            let costs = worker.threads.iter().flat_map(|own| selected.path_costs(metric, own));
            costs.map(|(path, nanos)| shares[path.index()] * nanos as f64).sum::<f64>()
        };
        let workers = self.job.ranks.par_iter().flat_map_iter(|rank| &rank.workers);
        workers.map(of_worker).reduce(|| 0.0, f64::max) / 1e9
    }

    /// The interval of `ticks` that were counted sample by sample.
    pub fn counted(&self, ticks: f64, weight: f64) -> Interval {
        Interval::of_count(ticks, self.capacity(), weight)
    }

    /// A finding about `ticks` of waiting.
    pub fn finding(&self, problem: Problem, ticks: Interval, caveats: Vec<Caveat>) -> Finding {
        Finding {
            problem,
            cost: self.cost(ticks.value),
            gain: self.gain(ticks.times(self.uncrowded)),
            caveats,
        }
    }

    pub fn places(&self, ranked: &[(SiteId, f64)]) -> Places {
        main_places(ranked, |id| self.job.site(id))
    }

    /// Whether the sites for which `holds` is true have over half of the `ranked` ticks.
    pub fn is_mostly(&self, ranked: &[(SiteId, f64)], holds: impl Fn(Site) -> bool) -> bool {
        let signed = |&(site, ticks): &(SiteId, f64)| {
            if holds(self.job.site(site)) { ticks } else { -ticks }
        };
        ranked.iter().map(signed).sum::<f64>() > 0.0
    }
}
