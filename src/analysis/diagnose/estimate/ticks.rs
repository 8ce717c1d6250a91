//! Compares the participants tick by tick, which suits waits that last for several ticks.
//!
//! At each tick, those that wait are waiting for those that are busy. But the samples of one tick are up
//! to a sampling period apart, and more between hosts. So the start and end of each wait are blurred, and
//! the briefer the waits, the wider the interval. If they are no longer than chance would make them, it
//! spans all of the waiting.

use super::group::{Counts, Group, Role, Sampling, keeps_others_waiting};
use super::instants::Window;
use crate::analysis::diagnose::interval::Interval;

/// If the ticks were independent, a wait would last for 1 / (the share of busy ticks). So many times
/// that length of each wait are in doubt, which also covers a step that aliases with the samples.
const DOUBTED_LENGTHS: f64 = 1.5;
/// With this share of the waiting in doubt, the waits are less than twice as long as by chance.
const SWAMPING_DOUBT: f64 = 0.8;

#[derive(Clone, Default)]
struct TickCounts {
    busy: u32,
    waiting: u32,
    weight: f64,
}

/// What the ticks of all groups show.
pub struct ByTicks {
    pub late: Interval,
    /// The share of `late` that is not blamed on sites which always keep the others waiting.
    pub ordinary_share: f64,
    /// The waits are long enough to tell what ran between one and the next.
    pub has_long_waits: bool,
}

fn count(group: &Group) -> Vec<TickCounts> {
    let mut counts = vec![TickCounts::default(); group[0].observations.len()];
    // Tick by tick, a large job would miss every cache.
    for participant in group {
        for (counts, own) in counts.iter_mut().zip(&participant.observations) {
            counts.busy += u32::from(own.role == Role::Busy);
            counts.waiting += u32::from(own.role == Role::Waiting);
            counts.weight += if own.role == Role::Waiting { participant.weight } else { 0.0 };
        }
    }
    counts
}

/// At the edge of a wait that all are in, some only seem to be busy. `blur` is the share of such ticks
/// that is left out for that.
fn charges_of(counts: &[TickCounts], blur: f64) -> Vec<f64> {
    let are_common = |first: usize| {
        let pair = counts.get(first..first.saturating_add(2));
        pair.is_some_and(|pair| pair.iter().all(|own| own.busy == 0 && own.waiting > 0))
    };
    let is_edge = |tick: usize| are_common(tick + 1) || are_common(tick.wrapping_sub(2));
    let charge = |(tick, own): (usize, &TickCounts)| match own.busy {
        0 => 0.0,
        busy => own.weight / f64::from(busy) * if is_edge(tick) { 1.0 - blur } else { 1.0 },
    };
    counts.iter().enumerate().map(charge).collect()
}

/// For each tick, the waiting that each busy participant is blamed for, and how many are waiting.
pub fn charges(group: &Group, sampling: &Sampling) -> (Vec<f64>, Vec<u32>) {
    let counts = count(group);
    (charges_of(&counts, sampling.blur().min(1.0)), counts.iter().map(|own| own.waiting).collect())
}

/// The waiting that is in doubt, and the waiting that would be if samples were a whole tick apart.
fn doubted(own: &Counts, sampling: &Sampling) -> [f64; 2] {
    let busy_share = own.busy / (own.busy + own.waiting).max(1.0);
    let share_of = |waits: f64| match waits {
        0.0 => 0.0,
        _ => (DOUBTED_LENGTHS * waits / (own.waiting * busy_share)).min(1.0),
    };
    let brief = share_of(own.waits);
    let blurred = if sampling.clock_error == Some(0) { share_of(own.spun_waits) } else { brief };
    // In a thinned timeline, the samples of a tick are closer than a tick. That is of use only where
    // the waits are seen to be long.
    [(blurred * sampling.blur().max(blurred.powi(2))).min(1.0), brief]
        .map(|share| share * own.waiting)
}

impl ByTicks {
    /// `counts` has a list for each group. The `window` shows the length of waits below a tick, too.
    pub fn of(
        groups: &[Group],
        counts: &[Vec<Counts>],
        sampling: &Sampling,
        window: Option<Window>,
    ) -> Self {
        let (mut all, mut waiting, mut blurred, mut brief) = (0.0, 0.0, 0.0, 0.0);
        for (participant, own) in groups.iter().flatten().zip(counts.iter().flatten()) {
            let [own_blurred, own_brief] = doubted(own, sampling);
            all += participant.weight * (own.busy + own.waiting);
            waiting += participant.weight * own.waiting;
            blurred += participant.weight * own_blurred;
            brief += participant.weight * own_brief;
        }
        // For each site: its samples, the share of the others that they saw waiting, and their blame.
        let (mut sites, mut with_edges) = (vec![[0.0; 3]; sampling.sites], 0.0);
        for group in groups {
            let counts = count(group);
            let charges = charges_of(&counts, sampling.blur().min(1.0));
            with_edges +=
                counts.iter().filter(|own| own.busy > 0).map(|own| own.weight).sum::<f64>();
            let seen = |own: &TickCounts| {
                f64::from(own.waiting) / f64::from(own.waiting + own.busy - 1).max(1.0)
            };
            for participant in group {
                let ticks = participant.observations.iter().zip(counts.iter().zip(&charges));
                for (own, (counts, charge)) in ticks.filter(|tick| tick.0.role == Role::Busy) {
                    let [samples, all_seen, blame] = &mut sites[own.site.0 as usize];
                    (*samples, *all_seen, *blame) =
                        (*samples + 1.0, *all_seen + seen(counts), *blame + charge);
                }
            }
        }
        let late: f64 = sites.iter().map(|site| site[2]).sum();
        let is_ordinary = |site: &&[f64; 3]| {
            !keeps_others_waiting(site[0], site[1] / site[0].max(1.0), waiting / all)
        };
        let ordinary: f64 = sites.iter().filter(is_ordinary).map(|site| site[2]).sum();
        let measured =
            window.map_or(1.0, |window| window.decay * sampling.blur() * sampling.tick as f64);
        let doubt = (blurred / waiting).min(measured);
        // The blur errs both ways, so it takes nothing from the best guess until it swamps the ticks.
        let value = late * ((1.0 - doubt) / (1.0 - SWAMPING_DOUBT)).min(1.0);
        Self {
            late: Interval::new(
                value,
                late * (1.0 - doubt),
                with_edges.max(late + doubt * (waiting - late)),
            ),
            ordinary_share: ordinary / late.max(f64::MIN_POSITIVE),
            has_long_waits: brief < SWAMPING_DOUBT * waiting,
        }
    }
}
