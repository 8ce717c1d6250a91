//! How densely one process's page faults are sampled, and which addresses each sample stands for.

use std::ops::Range;

use hpcrun_sampler::FINE_TOUCH_PERIOD;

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

pub struct Density {
    credit: f64,
    earned_until: u64,
    next_fine: u64,
    /// The address of the latest fine sample, if that was at the start of a huge page.
    aligned: Option<u64>,
    /// The process has grown by more than its samples explain.
    is_unexplained: bool,
    /// The bytes that the samples since the last look at the process's size stand for.
    explained: u64,
    page: u64,
}

impl Density {
    pub fn new(page: u64) -> Self {
        Self {
            credit: MOST_CREDIT,
            earned_until: 0,
            next_fine: 0,
            aligned: None,
            is_unexplained: false,
            explained: 0,
            page,
        }
    }

    /// A huge page is what one page of a page table covers.
    fn huge_page(&self) -> u64 {
        self.page * self.page / 8
    }

    /// The addresses to paint, and how far beyond those the sample may reach. No record tells a page's size. But
    /// one small page in 512 is at the start of a huge one, and a sweep through huge pages always is.
    pub fn note(&mut self, &Touch { address, faults, .. }: &Touch) -> (Range<u64>, u64) {
        let (is_fine, huge) = (faults == FINE_TOUCH_PERIOD, self.huge_page());
        let aligned = (address % huge < self.page).then_some(address);
        let before = is_fine
            .then(|| std::mem::replace(&mut self.aligned, aligned))
            .flatten()
            .filter(|_| aligned.is_some());
        let size = if before.is_some() { huge } else { self.page };
        self.credit -= f64::from(!is_fine || before.is_some());
        self.explained += faults * size;
        let reach = if aligned.is_some() {
            (faults * huge).max(REACH * faults * size)
        } else {
            REACH * faults * size
        };
        let start = (address - address % size).saturating_sub(faults / 2 * size);
        (start..start.saturating_add(faults * size), reach)
    }

    /// The process's size has gone from `before` to `after`, and was at most `peak` until then.
    pub fn note_size(&mut self, before: u64, after: u64, peak: u64) {
        let part = (peak as f64 / PARTS_OF_PEAK).max((PERIODS[0] * self.page) as f64);
        self.credit += after.saturating_sub(peak) as f64 / part;
        self.is_unexplained = after.saturating_sub(before)
            > self.huge_page() + 4 * std::mem::take(&mut self.explained);
    }

    /// The coarse period from `now` on, and how many samples the fine events may take.
    pub fn plan(&mut self, now: u64) -> (u64, u32) {
        let seconds =
            now.saturating_sub(std::mem::replace(&mut self.earned_until, now)) as f64 / 1e9;
        self.credit = (self.credit + seconds * SAMPLES_PER_SECOND).clamp(1.0, MOST_CREDIT);
        let halvings = (MOST_CREDIT / self.credit).log2() as usize;
        let fine = match () {
            () if (self.aligned.is_some() | std::mem::take(&mut self.is_unexplained))
                && halvings < PERIODS.len() =>
            {
                4 * FINE_SAMPLES
            }
            () if now >= self.next_fine => FINE_SAMPLES,
            () => 0,
        };
        if fine > 0 {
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
        Touch { thread: 0, node: NodeId(0), address, faults, time: 0 }
    }

    #[test]
    fn a_storm_settles_at_the_rate_that_is_earned_and_ends_at_the_first_period() {
        let (mut density, mut faults, mut samples) = (Density::new(4096), 0, 0);
        for millisecond in 1..=20_000 {
            let (period, _) = density.plan(millisecond * 1_000_000);
            faults += 4000;
            while faults >= period {
                density.note(&touch(1 << 30, period));
                faults -= period;
                samples += u32::from(millisecond > 10_000);
            }
        }
        assert!((1900..2100).contains(&samples), "{samples} in ten seconds");
        assert_eq!(density.plan(30_000_000_000).0, QUIET_PERIOD);
    }

    #[test]
    fn only_a_sweep_through_huge_pages_weighs_as_huge_pages() {
        let mut density = Density::new(4096);
        let addresses = [2 << 20, 77 << 12, 16 << 20, (30 << 20) + 16];
        let painted = addresses.map(|address| density.note(&touch(address, FINE_TOUCH_PERIOD)).0);
        assert_eq!(painted.map(|own| own.end - own.start), [7 << 12, 7 << 12, 7 << 12, 14 << 20]);
    }
}
