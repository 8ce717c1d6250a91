//! Traces long waits to the code that caused them.
//!
//! The run is cut into *episodes*, each of which ends when the number of waiting participants falls to
//! half its peak. The cause of an episode's waiting is not the line that a late participant happens to
//! be on, but the lines on which it has spent more time than the waiting ones. For example, if rank 5
//! runs `extra` and then `common`, and the others run `common` and then wait, the cause is `extra`. This
//! also holds if another rank is late each time. Sampling noise in the differences cancels over the run.

use std::collections::BTreeMap;
use std::ops::Range;

use super::group::{Group, Role, Sampling};
use super::holdup::Holdup;
use super::ticks;
use crate::analysis::diagnose::activity::SiteId;
use crate::analysis::diagnose::sums::Sums;

/// The waiting in one stretch of ticks. Participants are given by their indices.
#[derive(Default)]
struct Episode {
    ticks: Range<usize>,
    waited: Vec<(usize, f64)>,
    waited_at: Sums<SiteId>,
    /// Each late participant, the waiting that it is blamed for, and the ticks for which it was late.
    blamed: Vec<(usize, f64, f64)>,
}

/// Adds a group's episodes to the `holdups`, by the site at which most of each one's waiting took place.
/// Unless the waits `are_long`, the ticks do not show what ran before them.
pub fn add_episodes(
    holdups: &mut BTreeMap<SiteId, Holdup>,
    group: &Group,
    sampling: &Sampling,
    are_long: bool,
) {
    let (charges, waiting) = ticks::charges(group, sampling);
    let (mut start, mut peak) = (0, 0);
    for (tick, waiting) in waiting.into_iter().chain([0]).enumerate() {
        if peak > 0 && 2 * waiting <= peak {
            let episode = Episode::of(group, &charges, start..tick);
            if let Some(&(site, _)) = episode.waited_at.ranked().first() {
                episode.add_to(holdups.entry(site).or_default(), group, &charges, are_long);
            }
            (start, peak) = (tick, 0);
        }
        peak = peak.max(waiting);
    }
}

impl Episode {
    /// `charges` has the blame for each busy participant at each tick.
    fn of(group: &Group, charges: &[f64], ticks: Range<usize>) -> Self {
        let mut episode = Self { ticks: ticks.clone(), ..Self::default() };
        for (index, participant) in group.iter().enumerate() {
            let (mut waited, mut blamed, mut late_ticks) = (0.0, 0.0, 0.0);
            for tick in ticks.clone().filter(|&tick| charges[tick] > 0.0) {
                let own = participant.observations[tick];
                match own.role {
                    Role::Waiting => {
                        waited += participant.weight;
                        episode.waited_at.add(own.site, participant.weight);
                    }
                    Role::Busy => (blamed, late_ticks) = (blamed + charges[tick], late_ticks + 1.0),
                    Role::Absent => {}
                }
            }
            episode.waited.extend((waited > 0.0).then_some((index, waited)));
            episode.blamed.extend((blamed > 0.0).then_some((index, blamed, late_ticks)));
        }
        episode
    }

    /// `usual` is the mean time of the waiting participants at each site. A late participant's time at
    /// each site is added and `usual` is subtracted, both scaled so that the difference equals its blame.
    fn add_to(self, holdup: &mut Holdup, group: &Group, charges: &[f64], is_long: bool) {
        let (all, ticks) = (self.waited_at.total(), || self.ticks.clone());
        let (mut usual, mut own) = (Sums::default(), Vec::new());
        for &(index, waited) in &self.waited {
            holdup.waited.add(group[index].who, waited);
            let sites = group[index].by_site(Role::Busy, ticks(), &mut own);
            sites.for_each(|(site, count)| usual.add(site, count * waited / all));
        }
        holdup.waited_at.absorb(&self.waited_at);
        let (usual_total, mut scales) = (usual.total(), 0.0);
        for &(index, blamed, late_ticks) in &self.blamed {
            let participant = &group[index];
            let lead = participant.sites(Role::Busy, ticks()).count() as f64 - usual_total;
            holdup.late.add(participant.who, blamed);
            holdup.late_for.add(participant.who, late_ticks);
            if is_long && lead > 0.5 * late_ticks {
                for (site, count) in participant.by_site(Role::Busy, ticks(), &mut own) {
                    holdup.charge(site, participant.who, count * blamed / lead);
                }
                scales += blamed / lead;
                continue;
            }
            // This participant worked no more than the others, but at another time, as along a
            // pipeline. So the cause is whatever it ran while they waited.
            holdup.during_wait += blamed;
            for (own, &amount) in participant.observations[ticks()].iter().zip(&charges[ticks()]) {
                if own.role == Role::Busy && amount > 0.0 {
                    holdup.charge(own.site, participant.who, amount);
                }
            }
        }
        usual.0.into_iter().for_each(|(site, count)| holdup.excess.add(site, -count * scales));
    }
}
