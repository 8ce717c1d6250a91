//! Each thread's total of one counter, from the kernel's readings. Pure arithmetic.

use crate::store::Reading;

/// Readings of running threads are not taken at one instant, so a smaller gap is no multiplexing.
const FULL_SHARE: f64 = 0.998;

/// For each kind of core, a reading of each event.
pub type Readings = Vec<Vec<Reading>>;

/// One thread of a followed family.
pub struct Member {
    /// `None` if it never had counters of its own.
    pub own: Option<Readings>,
    /// The CPU time in which it had no counters of its own.
    pub uncounted_nanos: u64,
    /// For each event, what its samples stand for. The samples cover the uncounted time too.
    pub sampled: Vec<u64>,
}

#[derive(Debug, PartialEq)]
pub struct Total {
    pub enabled: u64,
    pub running: u64,
    /// The part of the time in which the events that are sampled had a counter.
    pub sampled_share: f64,
    /// For each event: all of its count, and the part of that which is apportioned.
    pub counts: Vec<(u64, u64)>,
}

impl Total {
    pub fn of(readings: &Readings, skips_cores: bool) -> Option<Self> {
        let Multiplexing { enabled, running, scales } = Multiplexing::of(readings, skips_cores)?;
        let scaled = |(reading, scale): (&Reading, f64)| {
            (if scale == 1.0 { reading.count } else { (reading.count as f64 * scale) as u64 }, 0)
        };
        Some(Self {
            enabled,
            running,
            sampled_share: 1.0,
            counts: readings.iter().flatten().zip(scales).map(scaled).collect(),
        })
    }
}

/// What the `family`'s sum has beyond its members' own counts is shared by their samples and
/// uncounted time. If that sum is missing or an estimate, the time is filled in at the family's rate.
pub fn totals(
    members: &[Member],
    family: Option<&Readings>,
    events: usize,
    skips_cores: bool,
) -> Vec<Total> {
    let nothing =
        || Total { enabled: 0, running: 0, sampled_share: 1.0, counts: vec![(0, 0); events] };
    let own = |member: &Member| Total::of(member.own.as_ref()?, skips_cores);
    let mut totals: Vec<_> =
        members.iter().map(|member| own(member).unwrap_or_else(nothing)).collect();
    let mut sum = nothing();
    for total in &totals {
        (sum.enabled, sum.running) = (sum.enabled + total.enabled, sum.running + total.running);
        sum.counts.iter_mut().zip(&total.counts).for_each(|(all, own)| all.0 += own.0);
    }
    let family = family
        .and_then(|readings| Total::of(readings, skips_cores))
        .filter(|family| family.running > 0);
    let is_whole = |total: &Total| skips_cores || total.running == total.enabled;
    let is_exact = family.as_ref().is_some_and(is_whole) && is_whole(&sum);
    let gaps: Vec<_> = members.iter().map(|member| member.uncounted_nanos).collect();
    let (known, gap) = (family.as_ref().unwrap_or(&sum), gaps.iter().sum::<u64>());
    let is_guess = !is_exact || gaps.iter().filter(|&&gap| gap > 0).count() > 1;
    for (event, (&(all, _), &(counted, _))) in known.counts.iter().zip(&sum.counts).enumerate() {
        let by_rate = all as f64 * gap as f64 / known.enabled.max(1) as f64;
        let missed = if is_exact { all.saturating_sub(counted) } else { by_rate as u64 };
        // Samples beyond a thread's own count outweigh its time, but a brief gap has none.
        let claims = members.iter().zip(&totals).zip(shares(missed, &gaps)).map(
            |((member, total), by_time)| {
                let beyond = member.sampled[event].saturating_sub(total.counts[event].0);
                by_time + if member.uncounted_nanos > 0 { 10 * beyond.min(missed) } else { 0 }
            },
        );
        let claims: Vec<_> = claims.collect();
        for (total, part) in totals.iter_mut().zip(shares(missed, &claims)) {
            total.counts[event] = (total.counts[event].0 + part, if is_guess { part } else { 0 });
        }
    }
    let share = known.running as f64 / known.enabled.max(1) as f64;
    totals.iter_mut().for_each(|total| total.sampled_share = share);
    for (total, gap) in totals.iter_mut().zip(gaps).filter(|(total, _)| total.enabled == 0) {
        (total.enabled, total.running) = (gap, (gap as f64 * share).ceil() as u64);
    }
    totals
}

/// Splits `total` in proportion to `weights`, and loses nothing to rounding.
pub fn shares(total: u64, weights: &[u64]) -> impl Iterator<Item = u64> {
    let all = weights.iter().map(|&weight| u128::from(weight)).sum::<u128>().max(1);
    weights.iter().scan((0u128, 0), move |(so_far, given), &weight| {
        *so_far += u128::from(weight);
        let due = if *so_far == all {
            total
        } else {
            (u128::from(total).saturating_mul(*so_far) / all) as u64
        };
        Some(due - std::mem::replace(given, due))
    })
}

/// How the events of one counter took turns on the hardware.
#[derive(Debug, PartialEq)]
struct Multiplexing {
    enabled: u64,
    running: u64,
    /// What to multiply each event's count by.
    scales: Vec<f64>,
}

impl Multiplexing {
    /// An event is enabled on every kind of core, but runs on only one. So the time on each kind
    /// is taken from how long its events ran.
    fn of(kinds: &[Vec<Reading>], skips_cores: bool) -> Option<Self> {
        let enabled = kinds.iter().flatten().map(|reading| reading.enabled).max()?;
        let times =
            |kind: &[Reading]| kind.iter().map(|reading| reading.running).collect::<Vec<_>>();
        let most = |kind: &Vec<Reading>| times(kind).into_iter().max().unwrap_or(0) as f64;
        let least = |kind: &Vec<Reading>| times(kind).into_iter().min().unwrap_or(0);
        let (running, all) =
            (kinds.iter().map(least).sum::<u64>(), kinds.iter().map(most).sum::<f64>());
        let is_full = running as f64 >= FULL_SHARE * enabled as f64;
        let is_starved = kinds.iter().any(|kind| least(kind) == 0 && most(kind) > 0.0);
        let scales = kinds.iter().flat_map(|kind| {
            kind.iter().map(move |reading| match reading.running {
                _ if is_full || skips_cores => 1.0,
                _ if is_starved => 0.0,
                own => enabled as f64 * most(kind) / all.max(1.0) / own.max(1) as f64,
            })
        });
        let running = if is_full { enabled } else { running * u64::from(!is_starved) };
        Some(Self { enabled, running, scales: scales.collect() })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a count, and the part of 1000 ns for which it ran.
    fn readings(kinds: &[&[(u64, u64)]]) -> Readings {
        let reading = |&(count, running)| Reading { count, enabled: 1000, running };
        kinds.iter().map(|kind| kind.iter().map(reading).collect()).collect()
    }

    fn alone(kinds: &[&[(u64, u64)]]) -> (Vec<u64>, u64) {
        let (own, events) = (Some(readings(kinds)), kinds.concat().len());
        let total = totals(
            &[Member { own, uncounted_nanos: 0, sampled: vec![0; events] }],
            None,
            events,
            false,
        )
        .remove(0);
        (total.counts.iter().map(|count| count.0).collect(), total.running)
    }

    fn with_gaps(family: Option<(u64, u64)>, gaps: [u64; 2], sampled: u64) -> Vec<(u64, u64)> {
        let first = Member {
            own: Some(readings(&[&[(500, 1000)]])),
            uncounted_nanos: gaps[0],
            sampled: vec![400],
        };
        let members =
            [first, Member { own: None, uncounted_nanos: gaps[1], sampled: vec![sampled] }];
        let family = family.map(|family| readings(&[&[family]]));
        totals(&members, family.as_ref(), 1, false).iter().map(|total| total.counts[0]).collect()
    }

    #[test]
    fn what_the_threads_missed_is_shared_so_that_the_sum_stays_exact() {
        assert_eq!(with_gaps(Some((900, 1000)), [0, 100], 0), [(500, 0), (400, 0)]);
        assert_eq!(with_gaps(Some((900, 1000)), [300, 100], 0), [(800, 300), (100, 100)]);
        assert_eq!(with_gaps(Some((900, 1000)), [300, 100], 360), [(530, 30), (370, 370)]);
    }

    #[test]
    fn without_an_exact_sum_a_gap_is_filled_at_the_known_rate() {
        assert_eq!(with_gaps(Some((450, 500)), [0, 100], 0), [(500, 0), (90, 90)]);
        assert_eq!(with_gaps(None, [0, 100], 0), [(500, 0), (50, 50)]);
    }

    #[test]
    fn each_term_is_scaled_for_its_own_turns() {
        assert_eq!(alone(&[&[(100, 500), (30, 250)]]), (vec![200, 120], 250));
    }

    #[test]
    fn a_term_that_never_ran_leaves_the_sum_uncounted() {
        assert_eq!(alone(&[&[(0, 0)]]), (vec![0], 0));
        assert_eq!(alone(&[&[(100, 1000), (0, 0)]]), (vec![0, 0], 0));
    }

    #[test]
    fn time_on_the_other_kind_of_core_is_not_multiplexing() {
        assert_eq!(alone(&[&[(100, 700)], &[(20, 300)]]), (vec![100, 20], 1000));
        assert_eq!(alone(&[&[(100, 1000)], &[(0, 0)]]), (vec![100, 0], 1000));
        assert_eq!(alone(&[&[(100, 350)], &[(20, 150)]]), (vec![200, 40], 500));
    }
}
