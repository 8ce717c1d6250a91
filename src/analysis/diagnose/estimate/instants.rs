//! The samples of each host at each tick, in the order of their exact times, and the *window* within
//! which two of them count as taken at the same instant.
//!
//! A wide window gives more pairs, but it has to be well below the length of the program's steps. That
//! length is measured: two participants' states agree beyond chance only as long as their samples are
//! less than about a step apart.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::group::{Group, Observation, Role, Sampling};
use crate::analysis::diagnose::activity::SiteId;
use crate::model::Delay;

/// States are compared with their mean over this many ticks, which takes out the slow phases of a run.
const BLOCK_TICKS: usize = 32;
/// The agreement within a window has to be so many standard errors from 0.
const SIGNIFICANCE: f64 = 3.5;
/// Between one and two windows apart, so much of the agreement has to be left. Up to there, it falls
/// off in a straight line whatever share of a step the waits take.
const LEAST_KEPT: f64 = 0.4;
/// To find the window, a larger job is looked at only at every so many ticks.
const LOOKED_AT_SAMPLES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub struct Seen {
    /// After the tick, in steps of a [`Delay`].
    pub time: u32,
    /// The participant's index in its group.
    pub index: u32,
    pub site: SiteId,
    pub is_waiting: bool,
}

/// The samples of one group's participants on one host at one tick.
pub struct Instant<'a> {
    /// The index of the group.
    pub group: usize,
    pub tick: usize,
    /// How many of the group's participants are present, on all hosts.
    pub present: usize,
    pub seen: &'a [Seen],
}

pub fn draw(key: impl std::hash::Hash) -> u64 {
    FxBuildHasher.hash_one(FxBuildHasher.hash_one(key)) >> 16
}

/// How long after `tick` the participant with this `index` was seen, in steps of a [`Delay`].
pub fn time_of(own: &Observation, index: usize, tick: usize, sampling: &Sampling) -> u32 {
    // A thread that is off the CPU has to be as likely a partner as any other.
    let any_time = || draw((index, tick)) % (sampling.period_at(tick) / Delay::NANOS).max(1);
    own.delay.map_or_else(|| any_time() as u32, |delay| delay.steps().into())
}

/// Visits every `stride`th tick of each host.
pub fn for_each_instant(
    groups: &[Group],
    sampling: &Sampling,
    stride: usize,
    mut visit: impl FnMut(Instant),
) {
    let mut seen = Vec::new();
    for (number, group) in groups.iter().enumerate() {
        let mut present = vec![0; group[0].observations.len()];
        for participant in group {
            let ticks = present.iter_mut().zip(&participant.observations);
            ticks.for_each(|(count, own)| *count += usize::from(own.role != Role::Absent));
        }
        let mut indices: Vec<_> = (0..group.len()).collect();
        indices.sort_by_key(|&index| group[index].host);
        for host in indices.chunk_by(|&a, &b| group[a].host == group[b].host) {
            for tick in ((number + host[0]) % stride..present.len()).step_by(stride) {
                seen.clear();
                seen.extend(host.iter().filter_map(|&index| {
                    let own = group[index].observations[tick];
                    (own.role != Role::Absent).then(|| Seen {
                        time: time_of(&own, index, tick, sampling),
                        index: index as u32,
                        site: own.site,
                        is_waiting: own.role == Role::Waiting,
                    })
                }));
                seen.sort_unstable_by_key(|own| own.time);
                visit(Instant { group: number, tick, present: present[tick], seen: &seen });
            }
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// In steps of a [`Delay`].
    pub width: u32,
    /// States change within a sampling period, so the samples of one tick cannot be compared.
    pub is_below_period: bool,
    /// At most this share of the agreement is lost for each nanosecond between two samples.
    pub decay: f64,
}

/// How well the pairs in some range of distances agree.
#[derive(Clone, Copy, Default)]
struct Agreement {
    pairs: f64,
    sum: f64,
    /// The pairs of one instant are not independent, so this adds up the squares of their sums.
    squares: f64,
}

impl Agreement {
    fn add(&mut self, pairs: f64, sum: f64) {
        *self = Self {
            pairs: self.pairs + pairs,
            sum: self.sum + sum,
            squares: self.squares + sum * sum,
        };
    }

    fn mean(self) -> f64 {
        self.sum / self.pairs.max(1.0)
    }
}

/// For each participant, its share of waiting in each block of ticks.
fn block_means(group: &Group) -> Vec<Vec<f32>> {
    let means = group.iter().map(|participant| {
        let blocks = participant.observations.chunks(BLOCK_TICKS).map(|block| {
            let count = |role| block.iter().filter(|own| own.role == role).count() as f32;
            count(Role::Waiting) / (count(Role::Waiting) + count(Role::Busy)).max(1.0)
        });
        blocks.collect()
    });
    means.collect()
}

impl Window {
    /// The widest window that suits the program. `None` if the pairs show no agreement at all.
    pub fn find(groups: &[Group], sampling: &Sampling) -> Option<Self> {
        let all = || groups.iter().flatten().map(|participant| &participant.observations);
        all().flatten().find_map(|own| own.delay)?;
        // Level `n` has the pairs that are less than 2^n steps apart, and not in a lower level.
        let widest = (sampling.periods[1] * 3 / 10 / Delay::NANOS).max(2).ilog2() as usize;
        let (mut levels, mut within) =
            (vec![Agreement::default(); widest + 2], vec![Agreement::default(); widest + 2]);
        let (mut means, mut own_levels) = (None, vec![(0.0, 0.0); widest + 2]);
        let stride = all().map(Vec::len).sum::<usize>().div_ceil(LOOKED_AT_SAMPLES);
        for_each_instant(groups, sampling, stride, |Instant { group, tick, seen, .. }| {
            means.take_if(|(known, _)| *known != group);
            let (_, means) = means.get_or_insert_with(|| (group, block_means(&groups[group])));
            let surprise = |own: &Seen| {
                f32::from(u8::from(own.is_waiting)) - means[own.index as usize][tick / BLOCK_TICKS]
            };
            own_levels.fill((0.0, 0.0));
            for apart in (0..).map(|power| 1 << power).take_while(|&apart| apart < seen.len()) {
                for (one, other) in seen.iter().zip(&seen[apart..]) {
                    let level = (u32::BITS - (other.time - one.time).leading_zeros()) as usize;
                    if let Some((pairs, sum)) = own_levels.get_mut(level) {
                        (*pairs, *sum) =
                            (*pairs + 1.0, *sum + f64::from(surprise(one) * surprise(other)));
                    }
                }
            }
            let mut so_far = (0.0, 0.0);
            for ((level, within), &(pairs, sum)) in
                levels.iter_mut().zip(&mut within).zip(&own_levels)
            {
                so_far = (so_far.0 + pairs, so_far.1 + sum);
                level.add(pairs, sum);
                within.add(so_far.0, so_far.1);
            }
        });
        let is_significant = |own: Agreement| own.sum.abs() > SIGNIFICANCE * own.squares.sqrt();
        let suits = |&level: &usize| {
            let (inner, outer, both) = (within[level], levels[level + 1], within[level + 1]);
            is_significant(both) && outer.mean() / inner.mean() >= LEAST_KEPT
        };
        let is_too_wide = |&level: &usize| {
            let (inner, outer) = (within[level], levels[level + 1]);
            let left =
                outer.mean() * inner.mean().signum() + 2.0 * outer.squares.sqrt() / outer.pairs;
            is_significant(inner) && left < LEAST_KEPT * inner.mean().abs()
        };
        // Past the step of a very regular program, the agreement comes back.
        let level = (1..=widest).take_while(|level| !is_too_wide(level)).filter(suits).last()?;
        let (inner, outer) = (within[level], levels[level + 1]);
        let error = [inner, outer].map(|own| own.squares.sqrt() / own.sum.abs());
        let lost = (1.0 - outer.mean() / inner.mean()).max(0.0) + 2.0 * error[0].hypot(error[1]);
        let width = 1 << level;
        Some(Self {
            width,
            is_below_period: level < widest,
            decay: lost / (u64::from(width) * Delay::NANOS) as f64,
        })
    }
}
