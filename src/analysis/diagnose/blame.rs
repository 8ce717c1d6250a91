//! Traces waiting to the code that caused it. The participants are ranks, or one rank's threads.
//!
//! While some participants wait, those that are still busy are *late*. The cause is not the line
//! that a late one happens to be on, but the lines on which it has spent more time than the waiting
//! ones since the last wait ended. For example, if rank 5 runs `extra` and then `common`, and the
//! others run `common` and then wait, the cause is `extra`. This also holds if another rank is late
//! each time. Sampling noise in the differences cancels over the run. Waiting while nobody is late,
//! as when all exchange data, is *shared*.
//!
//! Waits are treated by their length:
//!
//! - A *resolved* wait spans enough ticks to be compared with the other timelines tick by tick. The
//!   run is cut into *episodes*, each of which ends when the number of waiting participants falls
//!   to half its peak. At each tick, the waiting is split evenly among the late.
//! - *Brief* waits can only be compared by their sums over a block of ticks. Imbalance that moves
//!   between participants within a block therefore looks like shared waiting.

use std::collections::BTreeMap;
use std::ops::Range;

use super::sums::Sums;
use super::worker_timelines::{SiteId, WorkerId};

/// Brief waits are compared in blocks of this many ticks, which is 4 s at the default rate.
const BLOCK_TICKS: usize = 2048;
/// A delay whose waits average this many ticks or more is not put down to aliasing.
const LONGEST_ALIASED_WAIT: f64 = 8.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Absent,
    Busy(SiteId),
    Waiting(SiteId),
}

pub struct Participant {
    pub who: WorkerId,
    /// The number of workers that stand still while this participant waits.
    pub weight: f64,
    /// One status for each tick.
    pub statuses: Vec<Status>,
}

/// Waiting that is blamed on late participants, in ticks summed over workers.
#[derive(Clone, Debug, Default)]
pub struct Delay {
    /// The waiting, by who waited.
    pub waited: Sums<WorkerId>,
    /// The waiting, by where it took place.
    pub waited_at: Sums<SiteId>,
    /// The waiting, by who is blamed for it.
    pub late: Sums<WorkerId>,
    /// The ticks for which each participant was late, however many others waited meanwhile.
    pub late_for: Sums<WorkerId>,
    /// The number of separate waits, each counted with its participant's weight.
    waits: f64,
    /// How much more time the late spent at each site than the waiting did. It can be negative, and
    /// `causes` scales it to the total.
    excess: Sums<SiteId>,
    /// For each site, the late participants that ran it.
    pub runners: BTreeMap<SiteId, Sums<WorkerId>>,
}

impl Delay {
    pub fn total(&self) -> f64 {
        self.waited_at.total()
    }

    /// Whether the participants are late in turn: most of the delay cancels out when each one's
    /// lateness is set against its waiting.
    pub fn is_rotating(&self) -> bool {
        let net = |(who, waited): (&WorkerId, &f64)| {
            (waited - self.late.0.get(who).unwrap_or(&0.0)).max(0.0)
        };
        self.waited.0.iter().map(net).sum::<f64>() < 0.5 * self.total()
    }

    pub fn charge(&mut self, site: SiteId, who: WorkerId, amount: f64) {
        self.excess.add(site, amount);
        self.runners.entry(site).or_default().add(who, amount.max(0.0));
    }

    /// The sites that caused the delay, largest first. Their ticks add up to the total.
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
    /// The delays, by the site at which most of an episode's waiting took place.
    pub delays: BTreeMap<SiteId, Delay>,
    /// Waiting for which nobody was late, as while all exchange data.
    pub shared: Sums<SiteId>,
    /// The part of `shared` that is in waits too brief to show whether anybody was late.
    pub unresolved: f64,
}

/// The waiting in one stretch of ticks. Participants are given by their indices.
#[derive(Default)]
struct Episode {
    waited: Vec<(usize, f64)>,
    waited_at: Sums<SiteId>,
    /// Each late participant, the waiting that it is blamed for, and the ticks for which it was
    /// late.
    blamed: Vec<(usize, f64, f64)>,
}

impl Episode {
    fn total(&self) -> f64 {
        self.waited.iter().map(|own| own.1).sum()
    }
}

/// How many participants are late or waiting at one tick.
#[derive(Clone, Default)]
struct TickCounts {
    has_waiting: bool,
    late: usize,
    /// `waiting` and `weight` count only the participants that are in a resolved wait.
    waiting: usize,
    weight: f64,
}

impl Participant {
    fn is_waiting(&self, tick: usize) -> bool {
        matches!(self.statuses.get(tick), Some(Status::Waiting(_)))
    }

    fn busy(&self, ticks: &Range<usize>) -> impl Iterator<Item = SiteId> {
        self.statuses[ticks.clone()]
            .iter()
            .filter_map(|status| if let Status::Busy(site) = status { Some(*site) } else { None })
    }

    /// Counts the busy ticks at each site. `scratch` spares an allocation.
    fn busy_by_site<'a>(
        &self,
        ticks: &Range<usize>,
        scratch: &'a mut Vec<SiteId>,
    ) -> impl Iterator<Item = (SiteId, f64)> + use<'a> {
        scratch.clear();
        scratch.extend(self.busy(ticks));
        scratch.sort_unstable();
        scratch.chunk_by(|a, b| a == b).map(|alike| (alike[0], alike.len() as f64))
    }

    /// Marks the ticks that are in resolved waits. Two threads' samples are up to a tick apart, so
    /// a run of waiting ticks that chance alone would give says nothing.
    fn resolved(&self) -> Vec<bool> {
        let waits: Vec<_> = (0..self.statuses.len()).map(|tick| self.is_waiting(tick)).collect();
        let runs = || waits.chunk_by(|a, b| a == b);
        let waiting = waits.iter().filter(|&&waits| waits).count() as f64;
        let share = waiting
            / self.statuses.iter().filter(|status| **status != Status::Absent).count().max(1)
                as f64;
        let in_long_runs = |least| {
            runs().filter(|run| run[0] && run.len() >= least).map(<[_]>::len).sum::<usize>() as f64
        };
        // If ticks were independent, a run of this length would have a chance of 1%.
        let rare = (0.01f64.ln() / share.min(0.95).ln()).ceil().max(2.0) as usize;
        let brief_ticks = waiting - in_long_runs(rare);
        let brief_runs = runs().filter(|run| run[0] && run.len() < rare).count() as f64;
        // Chance gives runs of 1 / (1 - share) ticks on average. If even the short runs are half as
        // long again, they are real waits too.
        let least = if brief_ticks * (1.0 - share) >= 1.5 * brief_runs { 1 } else { rare };
        runs()
            .flat_map(|run| std::iter::repeat_n(run[0] && run.len() >= least, run.len()))
            .collect()
    }
}

impl Blame {
    pub fn add(&mut self, participants: &[Participant]) {
        let ticks = participants.first().map_or(0, |participant| participant.statuses.len());
        let resolved: Vec<_> = participants.iter().map(Participant::resolved).collect();
        self.add_resolved(participants, &resolved, ticks);
        let blocks = ticks.div_ceil(BLOCK_TICKS);
        for block in 0..blocks {
            self.add_brief(
                participants,
                &resolved,
                block * ticks / blocks..(block + 1) * ticks / blocks,
            );
        }
    }

    /// Moves delays that are artefacts of aliasing to the shared waiting. A program step of about
    /// one sampling period drifts against the samples, with another phase on each participant. That
    /// looks like brief turns at being late, except that all participants are often seen waiting at
    /// once too.
    pub fn discard_aliasing(&mut self) {
        self.delays.retain(|site, delay| {
            let is_aliasing = delay.is_rotating()
                && delay.total() < LONGEST_ALIASED_WAIT * delay.waits
                && 2.0 * self.shared.0.get(site).unwrap_or(&0.0) > delay.total();
            if is_aliasing {
                self.shared.absorb(&delay.waited_at);
                self.unresolved += delay.total();
            }
            !is_aliasing
        });
    }

    /// Blames the resolved waits. The loops go participant by participant, because tick by tick a
    /// large job would miss every cache.
    fn add_resolved(&mut self, participants: &[Participant], resolved: &[Vec<bool>], ticks: usize) {
        let mut counts = vec![TickCounts::default(); ticks];
        for (participant, resolved) in participants.iter().zip(resolved) {
            for ((counts, status), &is_resolved) in
                counts.iter_mut().zip(&participant.statuses).zip(resolved)
            {
                counts.has_waiting |= matches!(status, Status::Waiting(_));
                counts.late += usize::from(matches!(status, Status::Busy(_)));
                counts.waiting += usize::from(is_resolved);
                counts.weight += if is_resolved { participant.weight } else { 0.0 };
            }
        }
        let common: Vec<_> =
            counts.iter().map(|counts| counts.has_waiting && counts.late == 0).collect();
        let are_common =
            |first: usize| common.get(first..first.saturating_add(2)) == Some(&[true; 2]);
        // Samples are up to a tick apart, so at the edge of a common wait some only seem to be busy.
        let is_edge = |tick: usize| are_common(tick + 1) || are_common(tick.wrapping_sub(2));
        let charges = counts.iter().enumerate().map(|(tick, counts)| {
            if counts.late == 0 || is_edge(tick) { 0.0 } else { counts.weight / counts.late as f64 }
        });
        let charges: Vec<_> = charges.collect();
        let (mut start, mut peak) = (0, 0);
        for tick in 0..=ticks {
            let waiting = counts.get(tick).map_or(0, |counts| counts.waiting);
            if peak > 0 && 2 * waiting <= peak {
                let episode = self.episode(participants, resolved, &charges, start..tick);
                self.add_episode(participants, episode, &charges, start..tick);
                (start, peak) = (tick, 0);
            }
            peak = peak.max(waiting);
        }
    }

    /// Sums up one episode. `charges` has the blame for each late participant at each tick. Waiting
    /// at a tick without any charge is shared.
    fn episode(
        &mut self,
        participants: &[Participant],
        resolved: &[Vec<bool>],
        charges: &[f64],
        ticks: Range<usize>,
    ) -> Episode {
        let mut episode = Episode::default();
        for (index, (participant, resolved)) in participants.iter().zip(resolved).enumerate() {
            let (mut waited, mut blamed, mut late_ticks) = (0.0, 0.0, 0.0);
            for tick in ticks.clone() {
                match (participant.statuses[tick], charges[tick] > 0.0) {
                    (Status::Waiting(site), false) if resolved[tick] => {
                        self.shared.add(site, participant.weight)
                    }
                    (Status::Waiting(site), true) if resolved[tick] => {
                        waited += participant.weight;
                        episode.waited_at.add(site, participant.weight);
                    }
                    (Status::Busy(_), true) => {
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

    /// Blames the brief waits of one block. The busiest participants set a baseline. What another
    /// waits beyond that baseline is blamed on them, if it is more than sampling noise.
    fn add_brief(
        &mut self,
        participants: &[Participant],
        resolved: &[Vec<bool>],
        ticks: Range<usize>,
    ) {
        let brief = participants.iter().zip(resolved).map(|(participant, resolved)| {
            let mut sites = Sums::default();
            for tick in ticks.clone().filter(|&tick| !resolved[tick]) {
                if let Status::Waiting(site) = participant.statuses[tick] {
                    sites.add(site, 1.0);
                }
            }
            sites
        });
        let brief: Vec<_> = brief.collect();
        let busy: Vec<_> = participants
            .iter()
            .map(|participant| participant.busy(&ticks).count() as f64)
            .collect();
        let most = busy.iter().copied().fold(0.0, f64::max);
        let busiest = || (0..participants.len()).filter(|&index| busy[index] >= most - most.sqrt());
        let base = busiest().map(|index| brief[index].total()).fold(f64::INFINITY, f64::min);
        // The largest of n noisy sums lies about sqrt(2 ln n) standard deviations above their mean.
        let deviations = 2.0 + (2.0 * (participants.len() as f64).ln()).sqrt();
        let mut episode = Episode::default();
        for (index, (participant, sites)) in participants.iter().zip(&brief).enumerate() {
            let (all, beyond) = (sites.total(), (sites.total() - base).min(most - busy[index]));
            let share = if beyond > deviations * (all + base).sqrt() { beyond / all } else { 0.0 };
            episode
                .waited
                .extend((share > 0.0).then_some((index, share * all * participant.weight)));
            self.unresolved += (1.0 - share) * all * participant.weight;
            for (&site, &count) in &sites.0 {
                episode.waited_at.add(site, share * count * participant.weight);
                self.shared.add(site, (1.0 - share) * count * participant.weight);
            }
        }
        let each = episode.total() / busiest().count() as f64;
        episode.blamed.extend(busiest().map(|index| (index, each, 0.0)));
        self.add_episode(participants, episode, &[], ticks);
    }

    /// Adds an episode to its delay, and finds the causes. `usual` is the mean time of the waiting
    /// participants at each site. A late participant's time at each site is added and `usual` is
    /// subtracted, both scaled so that the difference equals its blame.
    fn add_episode(
        &mut self,
        participants: &[Participant],
        episode: Episode,
        charges: &[f64],
        ticks: Range<usize>,
    ) {
        let Some(&(site, _)) = episode.waited_at.ranked().first() else { return };
        let (delay, all) = (self.delays.entry(site).or_default(), episode.total());
        let (mut usual, mut own) = (Sums::default(), Vec::new());
        for &(index, waited) in &episode.waited {
            delay.waited.add(participants[index].who, waited);
            delay.waits += participants[index].weight;
            participants[index]
                .busy_by_site(&ticks, &mut own)
                .for_each(|(site, count)| usual.add(site, count * waited / all));
        }
        delay.waited_at.absorb(&episode.waited_at);
        let (usual_total, mut scales) = (usual.total(), 0.0);
        // Brief waits have no ticks of lateness, so the mean wait stands in for those.
        let mean_wait =
            all / episode.waited.iter().map(|own| participants[own.0].weight).sum::<f64>();
        for &(index, blamed, late_ticks) in &episode.blamed {
            let participant = &participants[index];
            let lead = participant.busy(&ticks).count() as f64 - usual_total;
            delay.late.add(participant.who, blamed);
            delay
                .late_for
                .add(participant.who, if late_ticks > 0.0 { late_ticks } else { mean_wait });
            if lead > 0.5 * late_ticks {
                participant.busy_by_site(&ticks, &mut own).for_each(|(site, count)| {
                    delay.charge(site, participant.who, count * blamed / lead)
                });
                scales += blamed / lead;
                continue;
            }
            // This participant worked no more than the others, but at another time, as along a
            // pipeline. So the cause is whatever it ran while they waited.
            for (status, &amount) in participant.statuses[ticks.clone()]
                .iter()
                .zip(charges.get(ticks.clone()).unwrap_or_default())
            {
                if let (&Status::Busy(site), true) = (status, amount > 0.0) {
                    delay.charge(site, participant.who, amount);
                }
            }
        }
        usual.0.into_iter().for_each(|(site, count)| delay.excess.add(site, -count * scales));
    }
}
