//! The calls that one process made while its breakpoints were on. All times are in nanoseconds.

use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::estimate::{Amounts, Kind, Seen, Site};
use super::pace::Freedom;
use crate::collect::mpi::{Call, Message};

/// Where the breakpoints take more than this share of a window, a small error in their cost is a large one in the
/// rate. So is the error at more calls than this in a second, which the windows were not tested for.
const SATURATING_SHARE: f64 = 0.6;
const SATURATING_RATE: f64 = 60e3;
/// The cost of a hit may be wrong by this share of itself.
const COST_ERROR: f64 = 0.25;

pub struct Window {
    /// The end is `u64::MAX` while it is open.
    pub time: Range<u64>,
    pub calls: Vec<Call>,
    /// The times at which the process stood at a breakpoint.
    pub stops: Vec<Range<u64>>,
    pub cost: u64,
    /// The time for which the main thread waited for a CPU in it.
    pub stalled: u64,
    /// The share of such waiting since the start of the window before, and the time since that one's end.
    pub usual_stall: f64,
    pub gap: u64,
    sums: FxHashMap<(Call, Kind), Amounts<u64>>,
}

/// The time in which any of the `stops` is under way.
fn covered(mut stops: Vec<Range<u64>>) -> u64 {
    stops.sort_unstable_by_key(|stop| stop.start);
    let (mut until, mut sum) = (0, 0);
    for stop in stops {
        sum += stop.end.saturating_sub(stop.start.max(until));
        until = until.max(stop.end);
    }
    sum
}

/// Whether a ring that was full from `time` on may have dropped hits. Each window opens right after a drain, so
/// only one that was open then is concerned. Nothing is known of the time before the `windows`.
pub fn may_lack_hits(windows: &VecDeque<Window>, time: u64) -> bool {
    windows.iter().rfind(|own| own.time.start <= time).is_none_or(|own| time < own.time.end)
}

impl Window {
    pub fn new(start: u64, calls: Vec<Call>) -> Self {
        Self {
            time: start..u64::MAX,
            calls,
            stops: Vec::new(),
            cost: 0,
            stalled: 0,
            usual_stall: 0.0,
            gap: 0,
            sums: FxHashMap::default(),
        }
    }

    pub fn add(&mut self, call: Call, site: Site, Message { bytes, to }: Message) {
        let size = bytes
            .map(|own| if own == 0 { 0 } else { own.checked_next_power_of_two().unwrap_or(own) });
        let sums = self.sums.entry((call, Kind { site, size, to })).or_default();
        *sums = [sums[0] + 1, sums[1].saturating_add(bytes.unwrap_or(0))];
    }

    /// The world rank that most of its messages went to.
    pub fn main_partner(&self) -> Option<u32> {
        let mut counts = FxHashMap::<u32, u64>::default();
        for (to, sums) in self.sums.iter().filter_map(|(key, sums)| Some((key.1.to?, sums))) {
            *counts.entry(to).or_default() += sums[0];
        }
        counts.into_iter().max_by_key(|own| (own.1, own.0)).map(|own| own.0)
    }

    /// The time that the process has lost, if it also waits whenever a `partner` is stopped.
    pub fn delay_with(&self, partner: &Self) -> u64 {
        covered([&self.stops[..], &partner.stops].concat())
    }

    fn length(&self) -> f64 {
        self.time.end.saturating_sub(self.time.start).max(1) as f64
    }

    pub fn freedom(&self) -> Freedom {
        let [in_window, overall] =
            [self.stalled as f64 / self.length(), self.usual_stall].map(|own| (1.0 - own).max(0.0));
        Freedom { in_window, overall }
    }

    /// The calls of each entry point. The process has lost at least its own cost, and at most `delay`. Outside
    /// its windows, it also runs faster by the factor `pace`.
    pub fn into_seen(self, delay: u64, pace: f64) -> impl Iterator<Item = (Call, Seen)> {
        let length = self.length();
        let (least, most) = (self.cost as f64, delay.max(self.cost) as f64);
        let sent =
            self.sums.iter().filter(|own| own.0.0.is_send()).map(|own| own.1[0]).sum::<u64>();
        let is_saturated = most > SATURATING_SHARE * length
            || sent as f64 * 1e9 > SATURATING_RATE * (length - most);
        let lost = if is_saturated { (1.0 - COST_ERROR) * least } else { (least + most) / 2.0 };
        let undisturbed = (length - lost).max((1.0 - SATURATING_SHARE) * length);
        let doubt = (COST_ERROR * lost + (lost - least).max(0.0)) / undisturbed
            + (1.0 - 1.0 / pace).abs() / 2.0;
        let undisturbed = undisturbed / pace;
        self.calls.into_iter().map(move |call| {
            let sums = self.sums.iter().filter(|own| own.0.0 == call).map(|own| (own.0.1, *own.1));
            (
                call,
                Seen {
                    time: self.time.clone(),
                    sums: sums.collect(),
                    undisturbed,
                    doubt,
                    is_saturated,
                },
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeId;

    /// A window of 1 ms with so many sends, each of which stops the process for 10 us from `offset` on.
    fn window(sends: u64, offset: u64) -> Window {
        let call = Call::of_symbol("MPI_Send").unwrap();
        let mut window = Window::new(0, vec![call]);
        for start in (0..sends).map(|index| offset + index * 1_000_000 / sends) {
            window.stops.push(start..start + 10_000);
            window.add(call, (0, NodeId(0)), Message { bytes: Some(100), to: Some(1) });
        }
        (window.time.end, window.cost) = (1_000_000, sends * 10_000);
        window
    }

    #[test]
    fn stops_that_take_turns_with_a_partners_add_up_and_those_at_once_do_not() {
        let own = window(10, 0);
        assert_eq!(
            [0, 50_000].map(|offset| own.delay_with(&window(10, offset))),
            [100_000, 200_000]
        );
    }

    #[test]
    fn records_that_are_lost_between_windows_are_no_hits() {
        let windows = [10..20, 50..u64::MAX].map(|time| Window { time, ..Window::new(0, vec![]) });
        let windows = VecDeque::from(windows);
        assert_eq!(
            [5, 15, 30, 60].map(|at| may_lack_hits(&windows, at)),
            [true, true, false, true]
        );
    }

    #[test]
    fn a_window_that_is_mostly_stops_gives_a_lower_bound() {
        let seen = |sends| window(sends, 0).into_seen(0, 1.0).next().unwrap().1;
        assert_eq!((seen(20).undisturbed, seen(20).is_saturated), (800_000.0, false));
        assert!(seen(70).is_saturated && seen(70).undisturbed > 400_000.0);
    }
}
