//! The waiting that the totals alone show, however brief each wait is.
//!
//! If some participants are busy for longer than the others over the whole run, the others must have
//! waited for them for at least the difference. The cause is the lines on which the busiest have spent
//! more time than the others. Lateness that moves between participants cancels out here.

use super::group::{Counts, Group, Role};
use super::holdup::Holdup;
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::diagnose::sums::Sums;

/// What the totals of one group show.
pub struct Steady {
    pub late: Interval,
    /// For each participant, whether it is one of the busiest, for which the others wait.
    pub is_busiest: Vec<bool>,
    /// For each participant, the ticks that it waited for those.
    waited: Vec<f64>,
}

/// The largest of `count` noisy sums lies about this many standard deviations above their mean.
fn chance_lead(count: usize) -> f64 {
    (2.0 * (count.max(1) as f64).ln()).sqrt()
}

impl Steady {
    pub fn of(group: &Group, counts: &[Counts]) -> Self {
        let size = counts.len() as f64;
        // Each wait is seen up to a tick too long or too short.
        let noise = (counts.iter().map(|own| own.waits).sum::<f64>() / size).sqrt().max(0.5);
        let most = counts.iter().map(|own| own.busy).fold(0.0, f64::max);
        let mean = counts.iter().map(|own| own.busy).sum::<f64>() / size;
        let lead = most - mean;
        // Among the busiest, too, one is ahead by chance. So all that are near it count.
        let in_upper_half = counts.iter().filter(|own| own.busy > most - lead / 2.0).count();
        let margin = (2.0 * chance_lead(in_upper_half) + 1.0) * noise;
        let is_real = lead > (chance_lead(counts.len()) + 1.5) * noise * (1.0 - 1.0 / size).sqrt();
        let is_busiest: Vec<_> =
            counts.iter().map(|own| is_real && own.busy >= most - margin.min(lead)).collect();
        let busiest = || counts.iter().zip(&is_busiest).filter(|own| *own.1).map(|own| own.0);
        let number = busiest().count().max(1) as f64;
        let busy = busiest().map(|own| own.busy).sum::<f64>() / number;
        let waiting = busiest().map(|own| own.waiting).sum::<f64>() / number;
        // A participant that is absent for part of the time does less, and yet waits no more.
        let beyond = |own: &Counts| (own.waiting - waiting).min(busy - own.busy).max(0.0);
        let waited = counts.iter().zip(&is_busiest);
        let waited =
            waited.map(|(own, &is_busiest)| if is_real && !is_busiest { beyond(own) } else { 0.0 });
        let waited: Vec<_> = waited.collect();
        let weighted = || waited.iter().zip(group).filter(|own| *own.0 > 0.0);
        let value: f64 = weighted().map(|(ticks, own)| ticks * own.weight).sum();
        let error = 2.0
            * noise
            * (1.0 / number + 1.0 / size).sqrt()
            * weighted().map(|own| own.1.weight).sum::<f64>();
        Self {
            late: Interval::new(value, (value - error).max(0.0), value + error),
            is_busiest,
            waited,
        }
    }

    /// Adds this waiting to `holdup`.
    pub fn add_to(&self, holdup: &mut Holdup, group: &Group) {
        let total = self.late.value;
        if total <= 0.0 {
            return;
        }
        let busiest = || group.iter().zip(&self.is_busiest).filter(|own| *own.1).map(|own| own.0);
        let each = 1.0 / busiest().count() as f64;
        let others = || group.iter().zip(&self.waited).filter(|own| *own.1 > 0.0);
        let weight: f64 = others().map(|own| own.0.weight).sum();
        let (mut longer_waits, mut scratch) = (Sums::default(), Vec::new());
        for own in busiest() {
            holdup.late.add(own.who, each * total);
            holdup.late_for.add(own.who, total / weight);
            for (site, ticks) in own.by_site(Role::Busy, own.all(), &mut scratch) {
                holdup.charge(site, own.who, each * weight * ticks);
            }
            for (site, ticks) in own.by_site(Role::Waiting, own.all(), &mut scratch) {
                longer_waits.add(site, -each * weight * ticks);
            }
        }
        for (own, waited) in others() {
            holdup.waited.add(own.who, waited * own.weight);
            for (site, ticks) in own.by_site(Role::Busy, own.all(), &mut scratch) {
                holdup.excess.add(site, -own.weight * ticks);
            }
            for (site, ticks) in own.by_site(Role::Waiting, own.all(), &mut scratch) {
                longer_waits.add(site, own.weight * ticks);
            }
        }
        holdup.waited_at.absorb(&longer_waits.resized(total));
    }
}
