//! Chooses the busy samples that are used, and their *partners*: the samples of nearly the same instant.
//!
//! In a large job, many samples are lonely merely because they were a little slow to reach a wait, and
//! they would hide the few that were really late. So if there are enough, only those samples are used
//! that have partners well before and after them.

use super::group::{Group, Sampling, keeps_others_waiting};
use super::instants::{Instant, Seen, for_each_instant};

/// Samples with more partners leave less unseen. Only those with the most are used: one in this many.
const USED_PART: u64 = 3;
/// Samples with partners on both sides are enough if there are so many, and so many for each participant.
const ENOUGH_SAMPLES: [u64; 2] = [1000, 8];

/// Which samples are used, and who their nearer and their farther partners are.
#[derive(Clone, Copy)]
pub enum Choice {
    /// Those with this many partners within one window, or between one and two windows away.
    Partners(usize),
    /// Those with partners in the outer half of the window on both sides, for one or two windows.
    Enclosed,
}

impl Choice {
    /// The result at a distance of 0 differs from the nearer one by this much of the step between the two.
    pub fn extension(self) -> f64 {
        match self {
            // The farther partners are three times as far away, on average.
            Self::Partners(_) => 0.5,
            Self::Enclosed => 1.0,
        }
    }

    /// For the nearer and the farther partners: a range of samples, and a part of it that is left out.
    pub fn partners(self, at: usize, [half, one, two]: Ranges) -> [Option<[[usize; 2]; 2]>; 2] {
        let itself = [at, at + 1];
        match self {
            Self::Partners(least) => [[one, itself], [two, one]].map(|[all, without]| {
                (all[1] - all[0] - (without[1] - without[0]) >= least).then_some([all, without])
            }),
            Self::Enclosed => [[one, half], [two, one]].map(|[all, inner]| {
                (all[0] < inner[0] && inner[1] < all[1]).then_some([all, itself])
            }),
        }
    }
}

/// The first sample and the one after the last, within half a window, one window and two of a sample.
pub type Ranges = [[usize; 2]; 3];

/// Visits each busy sample of an instant. `width` is the window's.
pub fn for_each_busy(seen: &[Seen], width: u32, mut visit: impl FnMut(usize, Ranges)) {
    let mut edges = [[0; 2]; 3];
    for (at, own) in seen.iter().enumerate().filter(|(_, own)| !own.is_waiting) {
        for ([start, end], width) in edges.iter_mut().zip([width / 2, width, 2 * width]) {
            *start +=
                seen[*start..].iter().take_while(|other| other.time + width <= own.time).count();
            *end += seen[*end..].iter().take_while(|other| other.time < own.time + width).count();
        }
        visit(at, edges);
    }
}

/// Fills `sums` with the number of samples that `counts` picks before each position.
pub fn running_counts(sums: &mut Vec<u32>, seen: &[Seen], counts: impl Fn(&Seen) -> bool) {
    sums.clear();
    sums.push(0);
    sums.extend(seen.iter().scan(0, |sum, own| {
        *sum += u32::from(counts(own));
        Some(*sum)
    }));
}

/// Returns which sites always keep the others waiting, and which samples to use.
pub fn survey(
    groups: &[Group],
    sampling: &Sampling,
    width: u32,
    usual: f64,
) -> (Vec<bool>, [Choice; 2]) {
    let (mut sites, mut by_partners) = (vec![[0.0; 2]; sampling.sites], Vec::<u64>::new());
    let (mut waiting, mut enclosed) = (Vec::new(), 0);
    for_each_instant(groups, sampling, 1, |Instant { seen, .. }| {
        running_counts(&mut waiting, seen, |own| own.is_waiting);
        for_each_busy(seen, width, |at, ranges @ [_, [start, end], _]| {
            enclosed += usize::from(Choice::Enclosed.partners(at, ranges)[0].is_some());
            let partners @ 1.. = end - start - 1 else { return };
            by_partners.resize(by_partners.len().max(partners + 1), 0);
            by_partners[partners] += 1;
            let [samples, seen] = &mut sites[seen[at].site.0 as usize];
            *samples += 1.0;
            *seen += f64::from(waiting[end] - waiting[start]) / partners as f64;
        });
    });
    let is_late =
        |&[samples, seen]: &[f64; 2]| keeps_others_waiting(samples, seen / samples.max(1.0), usual);
    let size = groups.iter().map(Vec::len).max().unwrap_or(0);
    let enough = ENOUGH_SAMPLES[0].max(ENOUGH_SAMPLES[1] * size as u64);
    let (all, mut so_far) = (by_partners.iter().sum::<u64>(), 0);
    let least = by_partners.iter().rposition(|count| {
        so_far += count;
        so_far * USED_PART >= all
    });
    let plenty = Choice::Partners(least.unwrap_or(1).max(1));
    let choice = if enclosed as u64 >= enough { Choice::Enclosed } else { plenty };
    (sites.iter().map(is_late).collect(), [choice, plenty])
}
