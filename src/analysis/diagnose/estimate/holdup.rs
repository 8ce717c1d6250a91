//! Waiting for late participants, and the code that made them late.

use std::collections::BTreeMap;

use crate::analysis::diagnose::activity::SiteId;
use crate::analysis::diagnose::sums::Sums;
use crate::analysis::diagnose::worker_timelines::WorkerId;

/// All amounts are in ticks.
#[derive(Clone, Debug, Default)]
pub struct Holdup {
    /// The waiting, summed over workers, by who waited.
    pub waited: Sums<WorkerId>,
    /// The same by where it took place.
    pub waited_at: Sums<SiteId>,
    /// The same by who is blamed for it.
    pub late: Sums<WorkerId>,
    /// The ticks for which each participant was late, however many others waited meanwhile.
    pub late_for: Sums<WorkerId>,
    /// How much more time the late spent at each site than the waiting did. It can be negative, and
    /// `causes` scales it to the total.
    pub excess: Sums<SiteId>,
    /// The waiting that is blamed on whatever ran meanwhile, though all participants run that too.
    pub during_wait: f64,
    /// For each site, the late participants that ran it.
    pub runners: BTreeMap<SiteId, Sums<WorkerId>>,
}

impl Holdup {
    pub fn total(&self) -> f64 {
        self.waited_at.total()
    }

    /// Whether the participants are late in turn: those that are blamed most also wait, for over half as
    /// long as the others.
    pub fn is_rotating(&self) -> bool {
        let late = self.late.main_keys();
        let waited: f64 = late.iter().filter_map(|who| self.waited.0.get(who)).sum();
        let usual = self.waited.total() / self.waited.ranked().len() as f64;
        waited > 0.5 * usual * late.len() as f64
    }

    pub fn charge(&mut self, site: SiteId, who: WorkerId, amount: f64) {
        self.excess.add(site, amount);
        self.runners.entry(site).or_default().add(who, amount.max(0.0));
    }

    /// The sites that caused it, largest first. Their ticks add up to the total.
    pub fn causes(&self) -> Vec<(SiteId, f64)> {
        let ranked = self.excess.ranked();
        let scale = self.total() / ranked.iter().map(|cause| cause.1).sum::<f64>();
        ranked.into_iter().map(|(site, amount)| (site, amount * scale)).collect()
    }

    pub fn absorb(&mut self, other: &Self) {
        self.waited.absorb(&other.waited);
        self.waited_at.absorb(&other.waited_at);
        self.late.absorb(&other.late);
        self.late_for.absorb(&other.late_for);
        self.during_wait += other.during_wait;
        self.excess.absorb(&other.excess);
        for (&site, who) in &other.runners {
            self.runners.entry(site).or_default().absorb(who);
        }
    }

    /// Makes the total `ticks`, and keeps all shares.
    pub fn resize(&mut self, ticks: f64) {
        let factor = if ticks > 0.0 { ticks / self.total() } else { 0.0 };
        let by_who = [&mut self.waited, &mut self.late, &mut self.late_for];
        by_who.into_iter().chain(self.runners.values_mut()).for_each(|sums| sums.scale(factor));
        self.waited_at.scale(factor);
        self.excess.scale(factor);
        self.during_wait *= factor;
    }

    /// Takes out the given `share` of what each site has caused. Returns the ticks taken.
    pub fn split_off(&mut self, share: impl Fn(SiteId) -> f64) -> f64 {
        let taken: f64 = self.causes().iter().map(|&(site, ticks)| share(site) * ticks).sum();
        self.resize(self.total() - taken);
        self.excess.0.iter_mut().for_each(|(&site, excess)| *excess *= 1.0 - share(site));
        taken
    }
}
