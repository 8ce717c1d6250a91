//! Who waits for whom, from samples that were taken at nearly the same instant.
//!
//! Such samples are a fair draw of the participants' joint state, however brief the waits are. `tally`
//! turns them into the blame for each line.
//!
//! Partners are always a little apart in time, which blurs the edges of waits. So all this is done twice,
//! with nearer and with farther partners, and the two results are extended to a distance of 0.
//!
//! The sampling error comes from a jackknife. Other hosts are taken to behave like the sample's own.

use std::collections::BTreeSet;

use super::group::{Group, Role, Sampling};
use super::holdup::Holdup;
use super::instants::{Instant, Seen, Window, draw, for_each_instant};
use super::partners::{Choice, for_each_busy, running_counts, survey};
use super::tally::Tally;
use super::totals::Steady;
use crate::analysis::diagnose::activity::SiteId;
use crate::analysis::diagnose::interval::Interval;
use crate::analysis::diagnose::sums::Sums;

/// The jackknife deals the ticks into this many folds.
const FOLDS: usize = 12;
/// Student's t for 95%, with that many folds.
const ERRORS: f64 = 2.2;
/// A program with steps of several lengths is not blurred in a straight line. So the correction can be
/// wrong by this much of itself.
const CORRECTION_ERROR: f64 = 0.5;
/// A site can have fewer lonely samples than this by chance.
const CHANCE_LONELY: f32 = 8.0;
/// One site's samples, either of the busiest participants or of the others.
#[derive(Clone, Copy, Default)]
struct Stratum {
    /// All of its busy ticks, each with the weight of its participant.
    ticks: f64,
    /// With the inner partners, and with the outer ones.
    rings: [Tally; 2],
}

impl Stratum {
    fn plus(self, other: Self, sign: f32) -> Self {
        let rings = [0, 1].map(|ring| self.rings[ring].plus(other.rings[ring], sign));
        Self { ticks: self.ticks + f64::from(sign) * other.ticks, rings }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Bound {
    Low,
    Value,
    High,
}

struct Strata {
    /// For each site, and for the others and the busiest there, an index into `found`.
    indices: Vec<[Option<u32>; 2]>,
    found: Vec<(SiteId, bool, [Stratum; FOLDS])>,
    /// For each site, whether it always keeps the others waiting.
    is_late: Vec<bool>,
    /// For the sites and participants that are not known to be late, and for those that are.
    choices: [Choice; 2],
    /// The number of hosts with participants that are late all the time, and so at once.
    busiest_hosts: f64,
}

/// What the pairs of all groups show.
pub struct ByPairs {
    pub late: Interval,
    pub window: Window,
    /// The share of `late` that is not blamed on sites which always keep the others waiting.
    pub ordinary_share: f64,
    /// For each site, the blame for one tick there of a participant that is not among the busiest, and
    /// of one that is.
    blame: Vec<[f64; 2]>,
    is_late: Vec<bool>,
    /// Where participants were seen to wait for a busy one.
    waits: Sums<SiteId>,
}

impl Strata {
    fn get(&mut self, site: SiteId, is_busiest: bool) -> &mut [Stratum; FOLDS] {
        let index =
            self.indices[site.0 as usize][usize::from(is_busiest)].get_or_insert_with(|| {
                self.found.push((site, is_busiest, Default::default()));
                self.found.len() as u32 - 1
            });
        &mut self.found[*index as usize].2
    }

    /// For each of the `sums`, which are in the order of `found`: the blame for one tick, and the part
    /// of that which corrects the blur.
    fn blames(&self, sums: &[Stratum], bound: Bound) -> Vec<[f64; 2]> {
        let is_late = |index: usize| self.is_late[self.found[index].0.0 as usize];
        let (mut late, mut ordinary) = (Stratum::default(), Stratum::default());
        for (index, &own) in sums.iter().enumerate() {
            let pool = if is_late(index) { &mut late } else { &mut ordinary };
            *pool = pool.plus(own, 1.0);
        }
        let blame = |index: usize, own: &Stratum, ring: usize| {
            // Sites that keep the others waiting are taken to run together. A site with few lonely samples
            // gets a nearly lonely one, so that a chance sample is not blamed for all the waiting.
            let evidence = if is_late(index) { &late } else { own };
            let more =
                if is_late(index) || own.rings[ring].lonely >= CHANCE_LONELY { 0.0 } else { 1.0 };
            let tally = evidence.rings[ring];
            let fewest =
                if self.found[index].1 && bound != Bound::High { self.busiest_hosts } else { 1.0 };
            let share = match bound {
                Bound::Low => tally.busy_share(2.0 + 2.0 * tally.nearly_lonely.sqrt()),
                Bound::Value => tally.busy_share(more),
                // Participants that are late for one reason are about as many each time.
                Bound::High if is_late(index) || self.found[index].1 => {
                    tally.busy_share(-tally.nearly_lonely.min(2.0 * tally.nearly_lonely.sqrt()))
                }
                Bound::High => return tally.most_blame(),
            };
            own.rings[ring].blame(share, fewest)
        };
        let blames = sums.iter().enumerate().map(|(index, own)| {
            let extension =
                self.choices[usize::from(is_late(index) || self.found[index].1)].extension();
            let extended = |own| match [0, 1].map(|ring| blame(index, own, ring)) {
                [Some(inner), Some(outer)] => {
                    Some([inner + extension * (inner - outer), extension * (inner - outer)])
                }
                [inner, outer] => inner.or(outer).map(|blame| [blame, 0.0]),
            };
            extended(own).or_else(|| extended(&ordinary)).unwrap_or_default()
        });
        blames.collect()
    }

    /// The blame of all strata, and the correction in it.
    fn total(&self, sums: &[Stratum], bound: Bound) -> [f64; 2] {
        let blames = self.blames(sums, bound);
        [0, 1]
            .map(|part| sums.iter().zip(&blames).map(|(own, blame)| own.ticks * blame[part]).sum())
    }

    /// One end of the interval.
    fn end(&self, sums: &[Stratum], bound: Bound, sign: f64) -> f64 {
        let without = |fold: usize| {
            let rest = sums.iter().zip(&self.found).map(|(all, own)| all.plus(own.2[fold], -1.0));
            self.total(&rest.collect::<Vec<_>>(), bound)[0] * FOLDS as f64 / (FOLDS - 1) as f64
        };
        let estimates: Vec<_> = (0..FOLDS).map(without).collect();
        let mean = estimates.iter().sum::<f64>() / FOLDS as f64;
        let squares: f64 = estimates.iter().map(|estimate| (estimate - mean).powi(2)).sum();
        let error = (squares * (FOLDS - 1) as f64 / FOLDS as f64).sqrt();
        let [total, correction] = self.total(sums, bound);
        total + sign * (ERRORS * error + CORRECTION_ERROR * correction.abs())
    }

    /// Counts the busy samples, and returns where their partners waited.
    fn count(
        &mut self,
        groups: &[Group],
        steady: &[Steady],
        sampling: &Sampling,
        width: u32,
    ) -> Sums<SiteId> {
        let (mut busy, mut late, mut waits) = (Vec::new(), Vec::new(), vec![0.0; sampling.sites]);
        for_each_instant(groups, sampling, 1, |Instant { group, tick, present, seen }| {
            running_counts(&mut busy, seen, |own| !own.is_waiting);
            running_counts(&mut late, seen, |own| {
                !own.is_waiting && self.is_late[own.site.0 as usize]
            });
            let fold = draw(tick) as usize % FOLDS;
            for_each_busy(seen, width, |at, ranges @ [_, inner, _]| {
                let Seen { site, index, .. } = seen[at];
                let (is_late, is_busiest) =
                    (self.is_late[site.0 as usize], steady[group].is_busiest[index as usize]);
                let choice = self.choices[usize::from(is_late || is_busiest)];
                let stratum = &mut self.get(site, is_busiest)[fold];
                stratum.ticks += groups[group][index as usize].weight;
                for (tally, partners) in stratum.rings.iter_mut().zip(choice.partners(at, ranges)) {
                    let Some([all, without]) = partners else { continue };
                    let among = |sums: &[u32]| {
                        sums[all[1]] - sums[all[0]] - (sums[without[1]] - sums[without[0]])
                    };
                    let (partners, others) =
                        (all[1] - all[0] - (without[1] - without[0]), among(&busy));
                    tally.samples += 1.0;
                    tally.seen_blame += (partners as f32 - others as f32) / (others as f32 + 1.0);
                    // At the edge of a wait, a late site has busy partners that are not late with it.
                    let is_nearly_lonely = others == 1 && (!is_late || among(&late) == 1);
                    // That edge is also where the first or the last partner is the busy one.
                    let (counted, is_inside) = match choice {
                        Choice::Enclosed => {
                            (partners - 2, seen[all[0]].is_waiting && seen[all[1] - 1].is_waiting)
                        }
                        _ => (partners, true),
                    };
                    tally.nearly_lonely += f32::from(u8::from(is_nearly_lonely && is_inside));
                    tally.with_two += f32::from(u8::from(others == 2 && is_inside));
                    if others == 0 {
                        tally.lonely += 1.0;
                        tally.partners += counted as f32;
                        tally.unseen += (present - 1 - partners) as f32;
                    }
                }
                if busy[inner[1]] - busy[inner[0]] == 1 {
                    let partners = seen[inner[0]..inner[1]].iter().filter(|other| other.is_waiting);
                    partners.for_each(|other| waits[other.site.0 as usize] += 1.0);
                }
            });
        });
        Sums((0..).map(SiteId).zip(waits).filter(|wait| wait.1 > 0.0).collect())
    }
}

impl ByPairs {
    /// `waiting` is all waiting of the groups, and `usual` its share of their time.
    pub fn of(
        groups: &[Group],
        steady: &[Steady],
        sampling: &Sampling,
        waiting: f64,
        usual: f64,
    ) -> Option<Self> {
        let window = Window::find(groups, sampling)?;
        let (is_late, choices) = survey(groups, sampling, window.width, usual);
        let hosts_of = |(group, steady): (&Group, &Steady)| {
            // Participants that are late in turn can differ in their totals too, but by little.
            let is_lasting = 4.0 * steady.late.value > waiting;
            let busiest = group.iter().zip(&steady.is_busiest).filter(|own| *own.1 && is_lasting);
            busiest.map(|own| own.0.host).collect::<BTreeSet<_>>().len()
        };
        let mut strata = Strata {
            indices: vec![[None; 2]; sampling.sites],
            found: Vec::new(),
            is_late,
            choices,
            busiest_hosts: groups.iter().zip(steady).map(hosts_of).fold(1, usize::max) as f64,
        };
        let waits = strata.count(groups, steady, sampling, window.width);
        let sum = |folds: &[Stratum; FOLDS]| {
            folds.iter().fold(Stratum::default(), |sum, &own| sum.plus(own, 1.0))
        };
        let sums: Vec<_> = strata.found.iter().map(|own| sum(&own.2)).collect();
        let (mut blame, mut value, mut ordinary) = (vec![[0.0; 2]; sampling.sites], 0.0, 0.0);
        for ((&(site, is_busiest, _), own), [each, correction]) in
            strata.found.iter().zip(&sums).zip(strata.blames(&sums, Bound::Value))
        {
            // A line is blamed only for what is beyond the doubt about the blur.
            blame[site.0 as usize][usize::from(is_busiest)] =
                each + CORRECTION_ERROR * correction.min(0.0);
            value += own.ticks * each;
            ordinary += if strata.is_late[site.0 as usize] { 0.0 } else { own.ticks * each };
        }
        let size = groups.iter().map(Vec::len).max().unwrap_or(0) as f64;
        let most_blame = size * sums.iter().map(|own| own.ticks).sum::<f64>();
        // A few pairs can all agree by chance, and then the jackknife sees no error.
        let few = 3.0 * most_blame
            / f64::from(1.0 + sums.iter().map(|own| own.rings[0].samples).sum::<f32>());
        let (low, high) =
            (strata.end(&sums, Bound::Low, -1.0), strata.end(&sums, Bound::High, 1.0));
        Some(Self {
            late: Interval::new(value, (low - few / size).min(waiting - (value - low)), high + few)
                .within(0.0, waiting),
            window,
            ordinary_share: (ordinary / value.max(f64::MIN_POSITIVE)).clamp(0.0, 1.0),
            blame,
            is_late: strata.is_late,
            waits,
        })
    }

    /// The waiting beyond what the totals show, blamed on the lines that ran meanwhile. It has no size
    /// of its own: the caller has to resize it.
    pub fn beyond_totals(&self, groups: &[Group], steady: &[Steady]) -> Holdup {
        let (mut parts, mut waited, mut scratch) =
            (<[Holdup; 2]>::default(), Sums::default(), Vec::new());
        for (group, steady) in groups.iter().zip(steady) {
            let weight: f64 = group.iter().map(|participant| participant.weight).sum();
            for (participant, &is_busiest) in group.iter().zip(&steady.is_busiest) {
                let (part, mut blamed) = (&mut parts[usize::from(is_busiest)], 0.0);
                for (site, ticks) in
                    participant.by_site(Role::Busy, participant.all(), &mut scratch)
                {
                    let amount = ticks
                        * participant.weight
                        * self.blame[site.0 as usize][usize::from(is_busiest)];
                    if amount > 0.0 {
                        part.charge(site, participant.who, amount);
                        part.during_wait +=
                            if self.is_late[site.0 as usize] { 0.0 } else { amount };
                        blamed += amount;
                    }
                }
                part.late.add(participant.who, blamed);
                part.late_for.add(participant.who, blamed / weight);
                waited.add(
                    participant.who,
                    participant.sites(Role::Waiting, participant.all()).count() as f64,
                );
            }
        }
        for part in &mut parts {
            part.waited_at = self.waits.resized(part.late.total());
            part.waited = waited.resized(part.late.total());
        }
        let [mut others, mut busiest] = parts;
        busiest.resize(busiest.total() - steady.iter().map(|own| own.late.value).sum::<f64>());
        others.absorb(&busiest);
        others
    }
}
