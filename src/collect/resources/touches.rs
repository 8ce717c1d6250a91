//! How densely one process's page faults are sampled, and which addresses each sample stands for.

use std::ops::Range;

use hpcrun_sampler::FINE_TOUCH_PERIOD;

use super::painting::Paint;
use crate::collect::aggregator::Touch;

/// The coarse periods, in faults. They are primes, so that they fit no program's rhythm.
const PERIODS: [u64; 9] = [251, 509, 1021, 2039, 4093, 8191, 16381, 32749, 65521];
/// A process that has seldom faulted has this period, so that a sweep through huge pages is seen even if the
/// fine events have just stopped.
const QUIET_PERIOD: u64 = 61;
/// A process can save up so many samples. Below half of that, the period doubles each time that its
/// credit halves. A storm of faults therefore settles at the rate that the process earns.
const MOST_CREDIT: f64 = 2048.0;
const SAMPLES_PER_SECOND: f64 = 200.0;
/// Growth earns a sample for each such part of the peak.
const PARTS_OF_PEAK: f64 = 512.0;
/// The fine events get a few samples this often, in nanoseconds, to notice huge pages.
const FINE_PAUSE: u64 = 50_000_000;
const FINE_SAMPLES: u32 = 4;
/// Samples are not evenly spaced, so one can reach this many times as far as it is painted.
const REACH: u64 = 8;
/// A sweep through huge pages can get this far between two drains.
const BLIND_PAGES: u64 = 128;

pub struct Density {
    credit: f64,
    earned_until: u64,
    next_fine: u64,
    /// The latest fine sample was at the start of a huge page.
    is_aligned: bool,
    /// By how much the process has lately grown beyond what its samples explain, and whether that is news.
    unexplained: u64,
    has_missed: bool,
    /// The bytes that the samples since the last look at the process's size stand for.
    explained: u64,
    /// The same for all of its samples.
    pub touched: u64,
    page: u64,
}

impl Density {
    pub fn new(page: u64) -> Self {
        Self {
            credit: MOST_CREDIT,
            earned_until: 0,
            next_fine: 0,
            is_aligned: false,
            unexplained: 0,
            has_missed: false,
            explained: 0,
            touched: 0,
            page,
        }
    }

    /// A huge page is what one page of a page table covers.
    fn huge_page(&self) -> u64 {
        self.page * self.page / 8
    }

    /// The addresses to paint, and with what. No record tells a page's size. But one small page in 512 is at
    /// the start of a huge one, and a sweep through huge pages always is.
    pub fn note(&mut self, touch: &Touch) -> (Range<u64>, Paint) {
        let &Touch { thread, node, address, faults, time, is_unread } = touch;
        let (is_fine, huge, was_aligned) =
            (faults == FINE_TOUCH_PERIOD, self.huge_page(), self.is_aligned);
        let is_aligned = address % huge < self.page;
        self.is_aligned = if is_fine { is_aligned } else { was_aligned };
        let is_huge = is_fine && is_aligned && was_aligned;
        let size = if is_huge { huge } else { self.page };
        let (start, span) =
            ((address - address % size).saturating_sub(faults / 2 * size), faults * size);
        self.credit -= f64::from(!is_fine || is_huge);
        (self.explained, self.touched) = (self.explained + span, self.touched + span);
        // A sweep is noticed late, and by then the process has grown by what lies below this address.
        let reach = match is_aligned {
            true if !is_fine && !was_aligned => [faults * huge; 2],
            true => [(BLIND_PAGES * huge).max(self.unexplained), 2 * FINE_TOUCH_PERIOD * huge],
            false => [REACH * span; 2],
        };
        let paint =
            Paint { owner: (thread, node), address, time, span, reach, weight: None, is_unread };
        (start..start.saturating_add(span), paint)
    }

    /// The process's size has gone from `before` to `after`, and was at most `peak` until then.
    pub fn note_size(&mut self, before: u64, after: u64, peak: u64) {
        let part = (peak as f64 / PARTS_OF_PEAK).max((PERIODS[0] * self.page) as f64);
        self.credit += after.saturating_sub(peak) as f64 / part;
        let more =
            after.saturating_sub(before).saturating_sub(2 * std::mem::take(&mut self.explained));
        self.has_missed = more >= self.huge_page();
        self.unexplained = if self.has_missed { self.unexplained + more } else { 0 };
    }

    /// The coarse period from `now` on, and how many samples the fine events may take.
    pub fn plan(&mut self, now: u64, is_steady: bool) -> (u64, u32) {
        let seconds =
            now.saturating_sub(std::mem::replace(&mut self.earned_until, now)) as f64 / 1e9;
        self.credit = (self.credit + seconds * SAMPLES_PER_SECOND).clamp(1.0, MOST_CREDIT);
        let halvings = (MOST_CREDIT / self.credit).log2() as usize;
        let fine = match () {
            () if (self.is_aligned | std::mem::take(&mut self.has_missed))
                && halvings < PERIODS.len() =>
            {
                8 * FINE_SAMPLES
            }
            () if now >= self.next_fine => FINE_SAMPLES,
            // This sample ends the blindness if a storm of small pages turns into a sweep.
            () => (!is_steady).into(),
        };
        if fine > 1 {
            self.next_fine = now + FINE_PAUSE;
        }
        let is_quiet = self.credit > 0.8 * MOST_CREDIT;
        (if is_quiet { QUIET_PERIOD } else { PERIODS[halvings.min(PERIODS.len() - 1)] }, fine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::NodeId;

    fn touch(address: u64, faults: u64) -> Touch {
        Touch { thread: 0, node: NodeId(0), address, faults, time: 0, is_unread: false }
    }

    #[test]
    fn a_storm_settles_at_the_rate_that_is_earned_and_ends_at_the_first_period() {
        let (mut density, mut faults, mut samples) = (Density::new(4096), 0, 0);
        for millisecond in 1..=20_000 {
            let (period, _) = density.plan(millisecond * 1_000_000, false);
            faults += 4000;
            while faults >= period {
                density.note(&touch(1 << 30, period));
                faults -= period;
                samples += u32::from(millisecond > 10_000);
            }
        }
        assert!((1900..2100).contains(&samples), "{samples} in ten seconds");
        assert_eq!(density.plan(30_000_000_000, true).0, QUIET_PERIOD);
    }

    #[test]
    fn only_a_sweep_through_huge_pages_weighs_as_huge_pages() {
        let mut density = Density::new(4096);
        let addresses = [2 << 20, 77 << 12, 16 << 20, (30 << 20) + 16];
        let painted = addresses.map(|address| density.note(&touch(address, FINE_TOUCH_PERIOD)).0);
        assert_eq!(painted.map(|own| own.end - own.start), [7 << 12, 7 << 12, 7 << 12, 14 << 20]);
    }
}
