//! When the breakpoints are on, so that they cost a small share of the job's time.
//!
//! Time is cut into slots by the wall clock, and each window has a random place in its slot. So all hosts
//! have their windows at the same moments. Otherwise some rank would be slow at every collective call. All
//! times are in nanoseconds.

use std::ops::Range;

const SLOT: u64 = 50_000_000;
/// The share of the time that the job may lose. The estimates of that are a little low.
const BUDGET: f64 = 0.006;
/// A window spans several steps of a busy program, and is long beside the time that it takes to open.
const SHORTEST_WINDOW: u64 = 2_000_000;
const SWITCHING_FACTOR: u64 = 10;
/// At least one slot in so many has a window.
const MOST_SLOTS: u64 = 64;
/// A window ends early once it has cost this much, and so much of the budget can be saved up.
const CREDIT: u64 = 3_000_000;
/// The cost of watching is an average over about this long.
const MEMORY: f64 = 1e9;

/// What a window has cost the job.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    pub watched: u64,
    pub cost: u64,
    /// The time that it took to switch the breakpoints on and off.
    pub switching: u64,
    /// The time from the first hit to the window's end.
    pub busy: u64,
}

impl Spent {
    pub fn is_too_much(self) -> bool {
        self.cost > CREDIT
    }
}

pub struct Schedule {
    planned_at: u64,
    /// The cost of each nanosecond of watching.
    rate: f64,
    credit: f64,
    /// The time that switching took for the latest window.
    switching: u64,
}

impl Schedule {
    pub fn new(now: u64) -> Self {
        Self { planned_at: now, rate: 0.0, credit: CREDIT as f64, switching: 0 }
    }

    /// The rest of the slot.
    pub fn without_pause(now: u64) -> Range<u64> {
        now..(now + SLOT / 2).next_multiple_of(SLOT)
    }

    /// The next window, after the last has `spent` so much.
    pub fn next(&mut self, now: u64, spent: Spent) -> Range<u64> {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.planned_at, now)) as f64;
        // Switching waits for every CPU. One that a hypervisor has stopped says nothing of the next window.
        let switching =
            spent.switching.min(std::mem::replace(&mut self.switching, spent.switching));
        let cost = spent.cost as f64;
        self.credit = (self.credit + BUDGET * elapsed - cost - spent.switching.min(CREDIT) as f64)
            .min(CREDIT as f64);
        let rate = cost / spent.watched.max(1) as f64;
        self.rate += (rate - self.rate) * (1.0 - (-elapsed / MEMORY).exp());
        if spent.is_too_much() {
            self.rate = self.rate.max((cost / spent.busy.max(1) as f64).min(1.0));
        }
        // A debt is paid off by shorter windows.
        let budget = BUDGET * (1.0 + self.credit / (4 * CREDIT) as f64).clamp(0.25, 1.0);
        if self.rate <= budget {
            return Self::without_pause(now);
        }
        let shortest = SHORTEST_WINDOW.max(SWITCHING_FACTOR * switching);
        let length = |period: u64| ((budget * period as f64 - switching as f64) / self.rate) as u64;
        let mut periods = (0..MOST_SLOTS.ilog2()).map(|doublings| SLOT << doublings);
        let period = periods.find(|&own| length(own) >= shortest).unwrap_or(MOST_SLOTS * SLOT);
        let (slot, length) = (now.next_multiple_of(period), length(period).max(SHORTEST_WINDOW));
        let start = slot + xxhash_rust::xxh3::xxh3_64(&slot.to_le_bytes()) % SLOT;
        // A window that runs past its slot would make the next one be skipped.
        let start = start.min((slot + period).saturating_sub(length + SHORTEST_WINDOW)).max(slot);
        start..start + length
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    /// The shares of 20 s that are watched and lost, if watching costs `rate` from the time `from` on.
    fn shares(rate: f64, from: u64) -> (f64, f64) {
        let (mut schedule, mut spent) = (Schedule::new(0), Spent::default());
        let (mut now, mut watched, mut lost) = (0, 0, 0);
        while now < 20 * SECOND {
            let window = schedule.next(now, spent);
            let start = window.start.max(from);
            let end = window.end.min(start + (1.1 * CREDIT as f64 / rate) as u64);
            let (busy, switching) =
                (end.saturating_sub(start), if window.start > now { 30_000 } else { 0 });
            spent = Spent {
                watched: end - window.start,
                cost: (rate * busy as f64) as u64,
                switching,
                busy,
            };
            (now, watched, lost) = (end, watched + spent.watched, lost + spent.cost + switching);
        }
        (watched as f64 / now as f64, lost as f64 / now as f64)
    }

    #[test]
    fn a_quiet_program_is_watched_all_the_time() {
        assert_eq!(shares(0.004, 0).0, 1.0);
    }

    #[test]
    fn any_rate_of_calls_stays_within_the_budget_and_uses_a_good_part_of_it() {
        for rate in [0.01, 0.05, 0.3, 0.95] {
            for from in [0, 3 * SECOND] {
                let (_, lost) = shares(rate, from);
                assert!((0.003..0.007).contains(&lost), "{lost} at {rate} from {from}");
            }
        }
    }

    #[test]
    fn one_stall_in_switching_leaves_no_long_gap_but_slow_switching_makes_windows_rare() {
        let after = |times: [u64; 2]| {
            let mut schedule = Schedule::new(0);
            let spent = |switching| Spent { watched: 3_000_000, cost: 150_000, switching, busy: 0 };
            schedule.next(SECOND, spent(times[0]));
            schedule.next(SECOND + 2 * SLOT, spent(times[1]))
        };
        assert_eq!(after([100_000, 60_000_000]).start, after([100_000; 2]).start);
        assert!(after([60_000_000; 2]).start > 3 * SECOND);
    }

    #[test]
    fn hosts_that_began_at_different_times_have_their_windows_together() {
        let busy = Spent { watched: SLOT, cost: 2 * CREDIT, switching: 0, busy: 4 * CREDIT };
        let [one, other] =
            [1000, 20_000_000].map(|late| Schedule::new(SECOND).next(SECOND + late, busy));
        assert_eq!(one.start, other.start);
    }
}
