//! How much faster a process runs between its windows than in them, apart from the breakpoints.
//!
//! On a busy host, the collector takes a rank's CPU to open a window, and another program may get that CPU next. So a
//! rank waits for a CPU more in the windows than outside, and makes fewer calls. All times are in nanoseconds.

use std::ops::Mul;

/// The shares of the time in which a process did not wait for a CPU.
#[derive(Clone, Copy, Debug)]
pub struct Freedom {
    pub in_window: f64,
    /// Since the start of the window before.
    pub overall: f64,
}

/// A process also stands still while its partner does.
impl Mul for Freedom {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self { in_window: self.in_window * other.in_window, overall: self.overall * other.overall }
    }
}

/// One window says little, so all are pooled, each with the weight of the gap before it.
#[derive(Default)]
pub struct Pace {
    in_windows: f64,
    overall: f64,
}

impl Pace {
    /// Returns the factor by which the windows' rates have to be raised.
    pub fn add(&mut self, gap: u64, freedom: Freedom) -> f64 {
        let usual = gap as f64 * freedom.overall;
        self.in_windows += gap as f64 * freedom.in_window;
        self.overall += usual;
        // One more window at the usual pace keeps the first few from giving a wild factor.
        (self.overall + usual + 1.0) / (self.in_windows + usual + 1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_calls_add_up_though_the_process_stands_still_in_most_windows() {
        let (mut pace, mut estimate) = (Pace::default(), 0.0);
        for number in 0..200 {
            let in_window = f64::from(number % 4 == 1);
            estimate += in_window * pace.add(50_000_000, Freedom { in_window, overall: 0.5 });
        }
        assert!((estimate / (200.0 * 0.5) - 1.0f64).abs() < 0.06, "{estimate}");
    }

    #[test]
    fn waiting_that_is_the_same_all_the_time_changes_nothing() {
        assert_eq!(Pace::default().add(50_000_000, Freedom { in_window: 0.2, overall: 0.2 }), 1.0);
    }
}
