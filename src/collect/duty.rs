//! A bound on the share of a CPU that some repeated work takes.

/// All times are in nanoseconds.
pub struct Duty {
    /// The work takes one part in this many of the time.
    divisor: u64,
    /// It may be ahead of that by so much work.
    credit: u64,
    paid_at: u64,
}

impl Duty {
    pub const fn new(divisor: u64, credit: u64) -> Self {
        Self { divisor, credit, paid_at: 0 }
    }

    /// When the work may next be done.
    pub fn due(&self) -> u64 {
        self.paid_at.saturating_sub(self.divisor * self.credit)
    }

    pub fn charge(&mut self, now: u64, spent: u64) {
        self.paid_at = self.paid_at.max(now) + self.divisor * spent;
    }
}
