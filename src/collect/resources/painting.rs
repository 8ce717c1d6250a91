//! Which call path last brought in each part of a process's address space.
//!
//! A sampled page fault *paints* as many bytes around its address as it stands for. Memory that is freed
//! and used again faults again, and so is painted over. Counting the faults would show churn instead.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::NodeId;

/// Past this many paints, the smaller half are forgotten.
const MOST_PAINTS: usize = 1 << 14;
/// A gap up to this size between two paints of one path is that path's.
const WIDEST_GAP: u64 = 256 << 20;

/// Samples of one sweep are less than this many nanoseconds apart.
const SWEEP_NANOS: u64 = 50_000_000;

/// A thread, and its call path.
pub type Owner = (u32, NodeId);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Paint {
    pub owner: Owner,
    pub address: u64,
    pub time: u64,
    /// The bytes that the sample stood for.
    pub span: u64,
    /// It also claims so many bytes below and above, where there is no other paint.
    pub reach: [u64; 2],
    /// The resident bytes that a census found for each byte of it. `None` until there has been one.
    pub weight: Option<f32>,
    /// Its path lacks its Python frames.
    pub is_unread: bool,
}

/// Addresses that belong to one paint, if they are resident.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub addresses: Range<u64>,
    pub painted: Range<u64>,
    pub paint: Paint,
    /// A census clears this if the sampled address is in no mapping any more.
    pub is_mapped: bool,
}

#[derive(Default)]
pub struct Painting {
    /// By their start. They do not overlap.
    paints: BTreeMap<u64, (u64, Paint)>,
}

impl Painting {
    pub fn at(&self, address: u64) -> Option<Paint> {
        self.paints.range(..=address).next_back().filter(|own| address < own.1.0).map(|own| own.1.1)
    }

    /// A sweep is one line's, so a sample without its Python frames takes those of its neighbour in the sweep.
    pub fn paint(&mut self, addresses: Range<u64>, mut paint: Paint) {
        let mut nearest = addresses.start;
        for (&start, (end, below)) in self.paints.range_mut(..addresses.start).rev() {
            let is_sweep = below.owner.0 == paint.owner.0
                && nearest.saturating_sub(*end) <= paint.reach[1]
                && paint.time.abs_diff(below.time) < SWEEP_NANOS;
            match (is_sweep, paint.is_unread, below.is_unread) {
                (true, false, true) => {
                    (below.owner, below.is_unread, nearest) = (paint.owner, false, start)
                }
                (true, true, false) => {
                    (paint.owner, paint.is_unread) = (below.owner, false);
                    break;
                }
                _ => break,
            }
        }
        self.erase(addresses.clone(), u64::MAX);
        self.paints.insert(addresses.start, (addresses.end, paint));
        if self.paints.len() > MOST_PAINTS {
            let mut sizes: Vec<_> =
                self.paints.iter().map(|(start, own)| (own.0 - start, *start)).collect();
            let middle = *sizes.select_nth_unstable(MOST_PAINTS / 2).1;
            self.paints.retain(|start, own| (own.0 - start, *start) > middle);
        }
    }

    /// Erases the paint at `addresses` that is from before `time`. A paint's edges are only a guess, so an edge
    /// goes too if its sampled address does.
    pub fn erase(&mut self, addresses: Range<u64>, time: u64) {
        let overlapping =
            self.paints.range(..addresses.end).rev().take_while(|own| own.1.0 > addresses.start);
        let old: Vec<_> = overlapping
            .filter(|own| own.1.1.time < time)
            .map(|(&start, &own)| (start, own))
            .collect();
        for (start, (end, paint)) in old {
            self.paints.remove(&start);
            let is_split = start < addresses.start && end > addresses.end;
            if !is_split && addresses.contains(&paint.address) {
                continue;
            }
            self.paints
                .extend((start < addresses.start).then_some((start, (addresses.start, paint))));
            self.paints.extend((end > addresses.end).then_some((addresses.end, (end, paint))));
        }
    }

    /// Notes that so many bytes of a claim are `resident`. Parts of it may have been painted over since.
    pub fn weigh(&mut self, Claim { painted, paint, .. }: &Claim, resident: u64) {
        for (_, (_, own)) in
            self.paints.range_mut(painted.clone()).filter(|own| own.1.1.time == paint.time)
        {
            own.weight = Some(resident as f32 / (painted.end - painted.start) as f32);
        }
    }

    /// Each paint, with the bytes that it still covers. Unless a census has weighed it, those include half of
    /// each narrow gap beside it, as uneven sampling leaves them.
    pub fn sizes(&self) -> Vec<(Paint, u64)> {
        let (mut sizes, mut end_below) = (Vec::<(Paint, u64)>::new(), 0);
        for (&start, &(end, paint)) in &self.paints {
            let gap = start - std::mem::replace(&mut end_below, end);
            let is_narrow =
                sizes.last().is_some_and(|below| gap <= 2 * below.0.span.min(paint.span));
            let half = |paint: Paint| if is_narrow && paint.weight.is_none() { gap / 2 } else { 0 };
            sizes.last_mut().into_iter().for_each(|below| below.1 += half(below.0));
            sizes.push((paint, end - start + half(paint)));
        }
        sizes
    }

    /// The paints in order of address, each widened into the gaps beside it.
    pub fn claims(&self) -> Vec<Claim> {
        let claim = |(&start, &(end, paint))| Claim {
            addresses: start..end,
            painted: start..end,
            paint,
            is_mapped: true,
        };
        let mut claims: Vec<_> = self.paints.iter().map(claim).collect();
        for after in 0..=claims.len() {
            let (below, above) = claims.split_at_mut(after);
            let (below, above) = (below.last_mut(), above.first_mut());
            let gap = above.as_ref().map_or(u64::MAX, |own| own.addresses.start)
                - below.as_ref().map_or(0, |own| own.addresses.end);
            let paints = [&below, &above].map(|own| own.as_ref().map(|own| own.paint));
            let is_enclosed = gap <= WIDEST_GAP
                && paints[0].map(|own| own.owner.1) == paints[1].map(|own| own.owner.1);
            let reach = [0, 1].map(|at| {
                paints[at].map_or(0, |own| if is_enclosed { gap } else { own.reach[1 - at] })
            });
            let share = (gap as f64 / (reach[0] + reach[1]).max(1) as f64).min(1.0);
            let up = gap.min((reach[0] as f64 * share) as u64);
            below.into_iter().for_each(|own| own.addresses.end += up);
            above.into_iter().for_each(|own| own.addresses.start -= reach[1].min(gap - up));
        }
        claims
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn claims(paints: &[(Range<u64>, u32)]) -> Vec<(Range<u64>, u32)> {
        let mut painting = Painting::default();
        for (addresses, node) in paints.iter().cloned() {
            painting.paint(
                addresses.clone(),
                Paint {
                    owner: (0, NodeId(node)),
                    address: addresses.start,
                    time: 0,
                    span: 10,
                    reach: [80; 2],
                    weight: None,
                    is_unread: false,
                },
            );
        }
        painting.claims().into_iter().map(|own| (own.addresses, own.paint.owner.1.0)).collect()
    }

    #[test]
    fn later_paint_wins_and_gaps_go_to_their_neighbours_within_reach() {
        assert_eq!(
            claims(&[(100..130, 1), (110..120, 2)]),
            [(20..110, 1), (110..120, 2), (120..210, 1)]
        );
        assert_eq!(claims(&[(100..130, 1), (95..120, 2)]), [(15..200, 2)]);
        assert_eq!(claims(&[(0..10, 1), (30..40, 2)]), [(0..20, 1), (20..120, 2)]);
        assert_eq!(claims(&[(0..10, 1), (1010..1020, 2)]), [(0..90, 1), (930..1100, 2)]);
        assert_eq!(claims(&[(0..10, 1), (1010..1020, 1)]), [(0..510, 1), (510..1100, 1)]);
    }
}
