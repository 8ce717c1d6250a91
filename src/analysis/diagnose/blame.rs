//! Charging each party's waiting to what the others were doing. Parties are ranks, or threads.
//!
//! While some wait, those that are still busy are *late*. The cause is not the line that a late
//! party happens to be on, but what it has spent more time on than the waiting ones since the last
//! wait ended. Sampling noise in those differences cancels over the run.

use std::collections::BTreeMap;
use std::ops::Range;

use super::lanes::SiteId;
use crate::model::Rank;

/// Waits that are too brief for the timeline are compared in blocks of this many ticks.
const BLOCK: usize = 2048;
const LONGEST_BEAT: f64 = 8.0;

/// A rank, and the number of a thread.
pub type Who = (Rank, u32);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    Absent,
    Busy(SiteId),
    Waiting(SiteId),
}

pub struct Party {
    pub who: Who,
    /// The threads that stand still while it waits.
    pub weight: f64,
    pub turns: Vec<Turn>,
}

/// Ticks by key.
#[derive(Clone, Debug)]
pub struct Sums<K>(pub BTreeMap<K, f64>);

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord> Sums<K> {
    pub fn add(&mut self, key: K, amount: f64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub fn absorb(&mut self, other: &Self) {
        match self.0.is_empty() {
            true => self.0.clone_from(&other.0),
            false => other.0.iter().for_each(|(&key, &amount)| self.add(key, amount)),
        }
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, amount| sum + amount)
    }

    /// The positive ones, largest first.
    pub fn ranked(&self) -> Vec<(K, f64)> {
        let mut all: Vec<_> =
            self.0.iter().map(|(&key, &amount)| (key, amount)).filter(|one| one.1 > 0.0).collect();
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }

    /// Ascending: those with at least a fifth of the largest.
    pub fn leaders(&self) -> Vec<K> {
        let most = self.0.values().copied().fold(0.0, f64::max);
        self.0.iter().filter(|&(_, &amount)| amount > 0.2 * most).map(|(&key, _)| key).collect()
    }
}

/// Waiting, and what it was for.
#[derive(Clone, Debug, Default)]
pub struct Delay {
    pub waited: Sums<Who>,
    pub waited_at: Sums<SiteId>,
    pub late: Sums<Who>,
    /// For how many ticks each was late, however many waited meanwhile.
    pub late_for: Sums<Who>,
    /// The single waits that it is made of, each by its weight.
    waits: f64,
    /// Of any sign, and to be scaled.
    excess: Sums<SiteId>,
    pub runners: BTreeMap<SiteId, Sums<Who>>,
}

impl Delay {
    pub fn total(&self) -> f64 {
        self.waited_at.total()
    }

    /// Whether most of it cancels out when each party's lateness is set against its waiting.
    pub fn moves(&self) -> bool {
        let net =
            |(who, waited): (&Who, &f64)| (waited - self.late.0.get(who).unwrap_or(&0.0)).max(0.0);
        self.waited.0.iter().map(net).sum::<f64>() < 0.5 * self.total()
    }

    pub fn charge(&mut self, site: SiteId, who: Who, amount: f64) {
        self.excess.add(site, amount);
        self.runners.entry(site).or_default().add(who, amount.max(0.0));
    }

    /// They add up to the total, largest first.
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
        self.waits += other.waits;
        self.excess.absorb(&other.excess);
        other
            .runners
            .iter()
            .for_each(|(&site, who)| self.runners.entry(site).or_default().absorb(who));
    }
}

#[derive(Default)]
pub struct Blame {
    /// By where most of the waiting was.
    pub delays: BTreeMap<SiteId, Delay>,
    /// Waiting for which nobody was late, as while all exchange data.
    pub shared: Sums<SiteId>,
    /// The part of that in waits too brief to tell.
    pub unresolved: f64,
}

/// The waiting in one stretch of ticks. Parties are positions here.
#[derive(Default)]
struct Episode {
    waited: Vec<(usize, f64)>,
    waited_at: Sums<SiteId>,
    /// What each late party is charged, and for how many ticks it was late.
    blamed: Vec<(usize, f64, f64)>,
}

impl Episode {
    fn total(&self) -> f64 {
        self.waited.iter().map(|own| own.1).sum()
    }
}

/// All parties at one tick.
#[derive(Clone, Default)]
struct Census {
    has_waiting: bool,
    late: usize,
    /// These two are of those in a wait that is long enough to compare.
    waiting: usize,
    weight: f64,
}

impl Party {
    fn is_waiting(&self, tick: usize) -> bool {
        matches!(self.turns.get(tick), Some(Turn::Waiting(_)))
    }

    fn busy(&self, ticks: &Range<usize>) -> impl Iterator<Item = SiteId> {
        self.turns[ticks.clone()]
            .iter()
            .filter_map(|turn| if let Turn::Busy(site) = turn { Some(*site) } else { None })
    }

    /// Its busy ticks at each site. `scratch` spares an allocation.
    fn counted<'a>(
        &self,
        ticks: &Range<usize>,
        scratch: &'a mut Vec<SiteId>,
    ) -> impl Iterator<Item = (SiteId, f64)> + use<'a> {
        scratch.clear();
        scratch.extend(self.busy(ticks));
        scratch.sort_unstable();
        scratch.chunk_by(|a, b| a == b).map(|alike| (alike[0], alike.len() as f64))
    }

    /// Which ticks are in waits long enough to be compared with other parties' ticks. Samples of
    /// two threads are up to a tick apart, so runs that chance alone would give say nothing.
    fn resolved(&self) -> Vec<bool> {
        let waits: Vec<_> = (0..self.turns.len()).map(|tick| self.is_waiting(tick)).collect();
        let runs = || waits.chunk_by(|a, b| a == b);
        let waiting = waits.iter().filter(|&&waits| waits).count() as f64;
        let share =
            waiting / self.turns.iter().filter(|turn| **turn != Turn::Absent).count().max(1) as f64;
        let in_long_runs = |least| {
            runs().filter(|run| run[0] && run.len() >= least).map(<[_]>::len).sum::<usize>() as f64
        };
        let rare = (0.01f64.ln() / share.min(0.95).ln()).ceil().max(2.0) as usize;
        let brief = (
            waiting - in_long_runs(rare),
            runs().filter(|run| run[0] && run.len() < rare).count() as f64,
        );
        let least = if brief.0 * (1.0 - share) >= 1.5 * brief.1 { 1 } else { rare };
        runs()
            .flat_map(|run| std::iter::repeat_n(run[0] && run.len() >= least, run.len()))
            .collect()
    }
}

impl Blame {
    pub fn add(&mut self, parties: &[Party]) {
        let ticks = parties.first().map_or(0, |party| party.turns.len());
        let resolved: Vec<_> = parties.iter().map(Party::resolved).collect();
        self.add_resolved(parties, &resolved, ticks);
        let blocks = ticks.div_ceil(BLOCK);
        for block in 0..blocks {
            self.add_brief(
                parties,
                &resolved,
                block * ticks / blocks..(block + 1) * ticks / blocks,
            );
        }
    }

    /// Steps of about a sampling period beat against it, on each party at its own time. That looks
    /// like brief turns at being late, except that all parties are often seen to wait at once too.
    pub fn discard_beats(&mut self) {
        self.delays.retain(|site, delay| {
            let is_beat = delay.moves()
                && delay.total() < LONGEST_BEAT * delay.waits
                && 2.0 * self.shared.0.get(site).unwrap_or(&0.0) > delay.total();
            if is_beat {
                self.shared.absorb(&delay.waited_at);
                self.unresolved += delay.total();
            }
            !is_beat
        });
    }

    /// It goes party by party, since tick by tick a large job would miss every cache.
    fn add_resolved(&mut self, parties: &[Party], resolved: &[Vec<bool>], ticks: usize) {
        let mut census = vec![Census::default(); ticks];
        for (party, resolved) in parties.iter().zip(resolved) {
            for ((census, turn), &is_resolved) in census.iter_mut().zip(&party.turns).zip(resolved)
            {
                census.has_waiting |= matches!(turn, Turn::Waiting(_));
                census.late += usize::from(matches!(turn, Turn::Busy(_)));
                census.waiting += usize::from(is_resolved);
                census.weight += if is_resolved { party.weight } else { 0.0 };
            }
        }
        let common: Vec<_> =
            census.iter().map(|census| census.has_waiting && census.late == 0).collect();
        let are_common =
            |first: usize| common.get(first..first.saturating_add(2)) == Some(&[true; 2]);
        // Samples are up to a tick apart, so at the edge of a common wait some only seem to be busy.
        let is_edge = |tick: usize| are_common(tick + 1) || are_common(tick.wrapping_sub(2));
        let charges = census.iter().enumerate().map(|(tick, census)| {
            if census.late == 0 || is_edge(tick) { 0.0 } else { census.weight / census.late as f64 }
        });
        let (charges, mut start, mut peak): (Vec<_>, _, _) = (charges.collect(), 0, 0);
        for tick in 0..=ticks {
            let waiting = census.get(tick).map_or(0, |census| census.waiting);
            if peak > 0 && 2 * waiting <= peak {
                let episode = self.episode(parties, resolved, &charges, start..tick);
                self.close(parties, episode, &charges, start..tick);
                (start, peak) = (tick, 0);
            }
            peak = peak.max(waiting);
        }
    }

    /// `charges` has what each late party is charged at each tick. Waiting without any is shared.
    fn episode(
        &mut self,
        parties: &[Party],
        resolved: &[Vec<bool>],
        charges: &[f64],
        ticks: Range<usize>,
    ) -> Episode {
        let mut episode = Episode::default();
        for (index, (party, resolved)) in parties.iter().zip(resolved).enumerate() {
            let (mut waited, mut blamed, mut late_ticks) = (0.0, 0.0, 0.0);
            for tick in ticks.clone() {
                match (party.turns[tick], charges[tick] > 0.0) {
                    (Turn::Waiting(site), false) if resolved[tick] => {
                        self.shared.add(site, party.weight)
                    }
                    (Turn::Waiting(site), true) if resolved[tick] => {
                        waited += party.weight;
                        episode.waited_at.add(site, party.weight);
                    }
                    (Turn::Busy(_), true) => {
                        (blamed, late_ticks) = (blamed + charges[tick], late_ticks + 1.0)
                    }
                    _ => {}
                }
            }
            episode.waited.extend((waited > 0.0).then_some((index, waited)));
            episode.blamed.extend((blamed > 0.0).then_some((index, blamed, late_ticks)));
        }
        episode
    }

    /// Of brief waits, only sums can be compared: what a party waits beyond the one that waits
    /// least is lateness of the others, if it is more than noise.
    fn add_brief(&mut self, parties: &[Party], resolved: &[Vec<bool>], ticks: Range<usize>) {
        let brief = parties.iter().zip(resolved).map(|(party, resolved)| {
            let mut sites = Sums::default();
            for tick in ticks.clone().filter(|&tick| !resolved[tick]) {
                if let Turn::Waiting(site) = party.turns[tick] {
                    sites.add(site, 1.0);
                }
            }
            sites
        });
        let brief: Vec<_> = brief.collect();
        let busy: Vec<_> = parties.iter().map(|party| party.busy(&ticks).count() as f64).collect();
        let most = busy.iter().copied().fold(0.0, f64::max);
        let busiest = || (0..parties.len()).filter(|&index| busy[index] >= most - most.sqrt());
        let base = busiest().map(|index| brief[index].total()).fold(f64::INFINITY, f64::min);
        let deviations = 2.0 + (2.0 * (parties.len() as f64).ln()).sqrt();
        let mut episode = Episode::default();
        for (index, (party, sites)) in parties.iter().zip(&brief).enumerate() {
            let (all, beyond) = (sites.total(), (sites.total() - base).min(most - busy[index]));
            let share = if beyond > deviations * (all + base).sqrt() { beyond / all } else { 0.0 };
            episode.waited.extend((share > 0.0).then_some((index, share * all * party.weight)));
            self.unresolved += (1.0 - share) * all * party.weight;
            for (&site, &count) in &sites.0 {
                episode.waited_at.add(site, share * count * party.weight);
                self.shared.add(site, (1.0 - share) * count * party.weight);
            }
        }
        let each = episode.total() / busiest().count() as f64;
        episode.blamed.extend(busiest().map(|index| (index, each, 0.0)));
        self.close(parties, episode, &[], ticks);
    }

    fn close(&mut self, parties: &[Party], episode: Episode, charges: &[f64], ticks: Range<usize>) {
        let Some(&(site, _)) = episode.waited_at.ranked().first() else { return };
        let (delay, all) = (self.delays.entry(site).or_default(), episode.total());
        let (mut usual, mut own) = (Sums::default(), Vec::new());
        for &(index, waited) in &episode.waited {
            delay.waited.add(parties[index].who, waited);
            delay.waits += parties[index].weight;
            parties[index]
                .counted(&ticks, &mut own)
                .for_each(|(site, count)| usual.add(site, count * waited / all));
        }
        delay.waited_at.absorb(&episode.waited_at);
        let (usual_total, mut scales) = (usual.total(), 0.0);
        // Of brief waits only the sum is known, so the late were late for as long as one waited.
        let mean_wait = all / episode.waited.iter().map(|own| parties[own.0].weight).sum::<f64>();
        for &(index, blamed, late_ticks) in &episode.blamed {
            let party = &parties[index];
            let lead = party.busy(&ticks).count() as f64 - usual_total;
            delay.late.add(party.who, blamed);
            delay.late_for.add(party.who, if late_ticks > 0.0 { late_ticks } else { mean_wait });
            if lead > 0.5 * late_ticks {
                party
                    .counted(&ticks, &mut own)
                    .for_each(|(site, count)| delay.charge(site, party.who, count * blamed / lead));
                scales += blamed / lead;
                continue;
            }
            // It did no more than the others, but at another time, as along a pipeline.
            for (turn, &amount) in party.turns[ticks.clone()]
                .iter()
                .zip(charges.get(ticks.clone()).unwrap_or_default())
            {
                if let (&Turn::Busy(site), true) = (turn, amount > 0.0) {
                    delay.charge(site, party.who, amount);
                }
            }
        }
        usual.0.into_iter().for_each(|(site, count)| delay.excess.add(site, -count * scales));
    }
}
