//! Waiting along a chain of neighbours that exchange data.
//!
//! Without a collective call, distant participants drift apart, so one can be busy during another's
//! transfer without being waited for. Those with consecutive numbers cannot: they nearly always exchange
//! data with each other, or with a common neighbour.

use super::group::{Group, Role, Sampling};
use super::holdup::Holdup;
use super::instants::{Window, time_of};
use crate::analysis::diagnose::activity::SiteId;
use crate::analysis::diagnose::sums::Sums;

/// A line that begins a chain of waits is blamed for at least this share of them, and for so many times
/// what its length would explain.
const FIRST_CAUSE: [f64; 2] = [0.1, 2.0];

/// The least share of the waiting at the sites of `is_between_two` during which a neighbour is busy.
pub fn share_with_busy_neighbour(
    groups: &[Group],
    sampling: &Sampling,
    window: Window,
    is_between_two: impl Fn(SiteId) -> bool,
) -> f64 {
    // Within one window and between one and two: the waiting samples, and those with a busy neighbour.
    let mut rings = [[0.0f64; 2]; 2];
    for (index, pair) in groups.iter().flat_map(|group| group.windows(2).enumerate()) {
        let ticks = pair[0].observations.iter().zip(&pair[1].observations).enumerate();
        for (tick, (one, other)) in ticks.filter(|_| pair[0].host == pair[1].host) {
            let apart = time_of(one, index, tick, sampling).abs_diff(time_of(
                other,
                index + 1,
                tick,
                sampling,
            ));
            let Some([waits, late]) = rings.get_mut((apart / window.width) as usize) else {
                continue;
            };
            for (own, neighbour) in [(one, other), (other, one)] {
                if own.role == Role::Waiting && is_between_two(own.site) {
                    *waits += 1.0;
                    *late += f64::from(u8::from(neighbour.role == Role::Busy));
                }
            }
        }
    }
    let [near, far] = rings.map(|[waits, late]| late / waits.max(1.0));
    let [near_error, far_error] = rings.map(|[waits, late]| (1.0 + late).sqrt() / waits.max(1.0));
    // The farther samples are three times as far apart, and so see three times the blur.
    let blur = 0.5 * (far - near).max(0.0);
    (near - 1.5 * blur - 2.0 * (1.5 * near_error).hypot(0.5 * far_error)).max(0.0)
}

/// A participant that is late because it has waited itself runs all lines alike. This takes that out of
/// the causes, and leaves the lines that began it.
/// `busy` has each site's share of all work.
pub fn keep_first_causes(holdup: &mut Holdup, busy: &Sums<SiteId>) {
    let total = holdup.total();
    let usual = |site| total * busy.0.get(&site).unwrap_or(&0.0);
    let mut first = holdup.causes();
    first.retain(|&(site, ticks)| {
        ticks > (FIRST_CAUSE[0] * total).max(FIRST_CAUSE[1] * usual(site))
    });
    if !first.is_empty() {
        holdup.excess = Sums(first.into_iter().collect());
    }
}
