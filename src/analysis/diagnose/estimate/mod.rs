//! The estimator. It splits the waiting in some groups of participants into two parts: waiting for a
//! participant that is *late*, because it is still busy, and *shared* waiting, when all wait at once.
//!
//! It has three kinds of evidence, each of which gives an interval:
//!
//! - `totals` shows who is busy for longer over the whole run. That is a lower bound.
//! - `ticks` compares the timelines. That is precise for long waits, also between hosts.
//! - `pairs` compares samples of the same instant. That holds for waits of any length, on each host.
//!
//! The amount comes from the better of the last two, less any time in which MPI is seen to copy data.
//! The causes come from the totals, as far as those explain it. The rest comes from `episodes` for long
//! waits, and from the pairs for brief ones.

mod chains;
mod episodes;
mod group;
mod holdup;
mod instants;
mod pairs;
mod partners;
mod tally;
mod ticks;
mod totals;

use std::cell::LazyCell;
use std::collections::BTreeMap;

use group::Counts;
pub use group::{Group, Observation, Participant, Role, Sampling};
pub use holdup::Holdup;
use pairs::ByPairs;
use ticks::ByTicks;
use totals::Steady;

use super::activity::SiteId;
use super::interval::Interval;
use super::sums::Sums;

/// An interval that spans no more than this share of the waiting is good enough.
const GOOD_ENOUGH: f64 = 0.25;
/// Causes that explain this share of the waiting for late participants stand for all of it.
const MOSTLY: f64 = 0.75;

/// All amounts are in ticks, summed over workers.
#[derive(Default)]
pub struct Estimate {
    /// The waiting for late participants.
    pub late: Interval,
    /// The same with its causes. The totals add up to the best guess, as far as causes were seen.
    pub holdups: Vec<Holdup>,
    /// The rest of the waiting, by where it took place.
    pub shared: Sums<SiteId>,
    /// The waits are too brief to compare tick by tick, so each host was looked at by itself.
    pub is_by_host: bool,
}

impl Estimate {
    pub fn shared_ticks(&self) -> Interval {
        self.late.rest_of(self.late.value + self.shared.total())
    }

    /// So many `ticks` of the shared waiting may have been for a participant that was not seen.
    pub fn allow_more_lateness(&mut self, ticks: f64) {
        let all = self.late.value + self.shared.total();
        self.late.high = self.late.high.max(all.min(self.late.value + ticks));
    }

    /// `is_between_two` tells the sites at which a participant waits for one other, and not for all.
    pub fn of(
        groups: &[Group],
        sampling: &Sampling,
        is_between_two: impl Fn(SiteId) -> bool,
    ) -> Self {
        let mut shared = group::by_site(groups, Role::Waiting, sampling.sites);
        let waiting = shared.total();
        if waiting == 0.0 {
            return Self::default();
        }
        let views = Views::of(groups, sampling, waiting);
        let chosen = views.better_pairs();
        let (late, ordinary_share) = match chosen {
            Some(pairs) => (pairs.late, pairs.ordinary_share),
            None => (views.ticks.late, views.ticks.ordinary_share),
        };
        let (late, hidden) = views.less_hidden_transfer(
            views.above_floor(late),
            ordinary_share,
            &shared,
            is_between_two,
        );
        let late = views.above_floor(views.below_ceiling(late));

        let mut holdups = views.holdups(late.value, chosen);
        let busy =
            LazyCell::new(|| group::by_site(groups, Role::Busy, sampling.sites).resized(1.0));
        // Along a chain of neighbours, a participant is often late because it has waited itself.
        for holdup in holdups.iter_mut().filter(|holdup| hidden > 0.0 && holdup.is_rotating()) {
            chains::keep_first_causes(holdup, &busy);
            if 2.0 * hidden > late.value {
                holdup.during_wait = holdup.total();
            }
        }
        let mut blamed = Sums::default();
        holdups.iter().for_each(|holdup| blamed.absorb(&holdup.waited_at));
        blamed.resized(late.value).0.into_iter().for_each(|(site, ticks)| shared.add(site, -ticks));
        let shared = shared.resized(waiting - late.value);
        let noise = views.noise();
        let late = Interval::new(late.value, (late.low - noise).max(0.0), late.high + noise);
        Self { late, holdups, shared, is_by_host: chosen.is_some() }
    }
}

/// What each kind of evidence shows.
struct Views<'a> {
    groups: &'a [Group],
    sampling: &'a Sampling,
    waiting: f64,
    counts: Vec<Vec<Counts>>,
    steady: Vec<Steady>,
    /// The waiting for late participants that the totals show.
    floor: Interval,
    ticks: ByTicks,
    pairs: Option<ByPairs>,
}

fn weight_of(group: &Group) -> f64 {
    group.iter().map(|participant| participant.weight).sum()
}

impl<'a> Views<'a> {
    fn of(groups: &'a [Group], sampling: &'a Sampling, waiting: f64) -> Self {
        let counts: Vec<Vec<_>> =
            groups.iter().map(|group| group.iter().map(Participant::count).collect()).collect();
        let steady: Vec<_> =
            groups.iter().zip(&counts).map(|(group, counts)| Steady::of(group, counts)).collect();
        let floor = steady.iter().fold(Interval::default(), |sum, own| sum + own.late);
        let sum = |ticks: fn(&Counts) -> f64| counts.iter().flatten().map(ticks).sum::<f64>();
        let usual = sum(|own| own.waiting) / sum(|own| own.waiting + own.busy);
        let pairs = ByPairs::of(groups, &steady, sampling, waiting, usual);
        let ticks =
            ByTicks::of(groups, &counts, sampling, pairs.as_ref().map(|pairs| pairs.window));
        Self { groups, sampling, waiting, counts, steady, floor, ticks, pairs }
    }

    fn above_floor(&self, late: Interval) -> Interval {
        let Interval { value, low, high } = self.floor;
        Interval::new(late.value.max(value), late.low.max(low), late.high.max(high))
            .within(0.0, self.waiting)
    }

    /// The pairs, unless the ticks are good enough. Those need no assumption about unseen participants.
    fn better_pairs(&self) -> Option<&ByPairs> {
        self.pairs.as_ref().filter(|pairs| {
            let [of_pairs, of_ticks] =
                [pairs.late, self.ticks.late].map(|late| self.above_floor(late).width());
            pairs.window.is_below_period || of_ticks >= of_pairs.max(GOOD_ENOUGH * self.waiting)
        })
    }

    /// The waiting for which `holds` is true and that even the busiest have, as if all workers had it.
    fn unavoidable(&self, group: usize, holds: impl Fn(&Observation) -> bool) -> Interval {
        let (is_busiest, group) = (&self.steady[group].is_busiest, &self.groups[group]);
        let has_busiest = is_busiest.contains(&true);
        let paying = || group.iter().zip(is_busiest).filter(|own| *own.1 || !has_busiest);
        let all = || paying().flat_map(|(own, _)| &own.observations);
        let waits = all().filter(|own| own.role == Role::Waiting && holds(own)).count();
        let ticks = paying().map(|(own, _)| own.observations.len()).sum::<usize>();
        Interval::of_count(waits as f64, ticks as f64, 1.0)
            .times(weight_of(group) / paying().count() as f64)
    }

    /// The most that exchanges between two participants can have cost. With only two participants,
    /// nothing of it is hidden.
    fn most_transfer(&self, is_between_two: impl Fn(SiteId) -> bool) -> f64 {
        let larger = (0..self.groups.len()).filter(|&group| self.groups[group].len() > 2);
        larger.map(|group| self.unavoidable(group, |own| is_between_two(own.site)).value).sum()
    }

    /// Neighbours that exchange data drift apart, so that others are busy meanwhile without being waited for.
    /// The totals rule that out, and so does a line that always has the others waiting. Returns what is left of
    /// `late`, and the most transfer that it may have hidden.
    fn less_hidden_transfer(
        &self,
        mut late: Interval,
        ordinary_share: f64,
        waits: &Sums<SiteId>,
        is_between_two: impl Fn(SiteId) -> bool,
    ) -> (Interval, f64) {
        let seen = self.waiting - late.value;
        let hidden = (self.most_transfer(&is_between_two) - seen).min(ordinary_share * late.value);
        if hidden <= 0.0 {
            return (late, 0.0);
        }
        let between_two = waits.0.iter().filter(|own| is_between_two(*own.0)).map(|own| own.1);
        let behind = self.pairs.as_ref().map_or(0.0, |pairs| {
            chains::share_with_busy_neighbour(
                self.groups,
                self.sampling,
                pairs.window,
                &is_between_two,
            )
        });
        late.low = (late.low - hidden).max(late.low.min(behind * between_two.sum::<f64>()));
        // The last exchange before a collective call is seen. As much again is taken to be hidden, except
        // where one of the two neighbours is busy.
        late.value -= hidden.min(seen) * (1.0 - 2.0 * behind).max(0.0);
        (late, hidden)
    }

    /// Copying is never waiting for a late participant.
    fn below_ceiling(&self, late: Interval) -> Interval {
        let copying = (0..self.groups.len()).map(|at| self.unavoidable(at, |own| own.is_copying));
        let most = copying.fold(Interval::default(), |sum, own| sum + own).rest_of(self.waiting);
        Interval::new(late.value.min(most.value), late.low.min(most.low), late.high.min(most.high))
    }

    /// The causes of so much waiting for `late` participants, which the `chosen` pairs may have measured.
    fn holdups(&self, late: f64, chosen: Option<&ByPairs>) -> Vec<Holdup> {
        let has_episodes = (self.ticks.has_long_waits || chosen.is_none())
            && self.sampling.clock_error.is_some()
            && self.floor.value < MOSTLY * late
            && chosen.is_none_or(|pairs| !pairs.window.is_below_period);
        let mut holdups = match has_episodes {
            true => by_episodes(self.groups, self.sampling, self.ticks.has_long_waits),
            false => {
                by_sums(self.groups, &self.steady, self.pairs.as_ref(), late - self.floor.value)
            }
        };
        let found: f64 = holdups.iter().map(Holdup::total).sum();
        if has_episodes || found > MOSTLY * late {
            holdups.iter_mut().for_each(|holdup| holdup.resize(holdup.total() * late / found));
        }
        holdups.retain(|holdup| holdup.total() > 0.0);
        holdups
    }

    /// Two standard errors of the waiting. All of a group's participants are sampled at the same ticks, so
    /// their errors do not cancel.
    fn noise(&self) -> f64 {
        let variance = |(group, counts): (&Group, &Vec<Counts>)| {
            let waits = counts.iter().map(|own| own.waits).sum::<f64>() / counts.len() as f64;
            weight_of(group).powi(2) * (1.0 + waits / 2.0)
        };
        2.0 * self.groups.iter().zip(&self.counts).map(variance).sum::<f64>().sqrt()
    }
}

fn by_episodes(groups: &[Group], sampling: &Sampling, are_long: bool) -> Vec<Holdup> {
    let mut holdups = BTreeMap::new();
    groups.iter().for_each(|group| episodes::add_episodes(&mut holdups, group, sampling, are_long));
    holdups.into_values().collect()
}

/// `moving` is the waiting for late participants that the totals do not show.
fn by_sums(
    groups: &[Group],
    steady: &[Steady],
    pairs: Option<&ByPairs>,
    moving: f64,
) -> Vec<Holdup> {
    let mut of_totals = Holdup::default();
    groups.iter().zip(steady).for_each(|(group, own)| own.add_to(&mut of_totals, group));
    let of_pairs = pairs.filter(|_| moving > 0.0).map(|pairs| pairs.beyond_totals(groups, steady));
    let mut of_pairs = of_pairs.filter(|holdup| holdup.total() > 0.0);
    of_pairs.iter_mut().for_each(|holdup| holdup.resize(moving));
    [of_totals].into_iter().chain(of_pairs).collect()
}
