//! How much waiting a busy sample is to blame for, from the few participants that it has seen.
//!
//! When `k` of `n` participants are busy, each is to blame for `(n - k) / k` that wait. A busy sample has `m`
//! *partners* within the window, of which `j` are busy. On average, `(m - j) / (j + 1)` is its blame, but
//! for a part that belongs to the *lonely* samples, whose partners all wait. That part depends on how
//! many of the unseen participants are busy too:
//!
//! - With two participants, none is unseen, and the estimate is exact.
//! - If as few as possible of the unseen are busy, that gives the upper bound.
//! - The samples that have one busy partner tell how many are busy on average, by Robbins's formula.
//!   That gives the lower bound, which is also the estimate.

/// The busy samples at one site that have enough partners.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub samples: f32,
    /// The sum of `(m - j) / (j + 1)`.
    pub seen_blame: f32,
    pub lonely: f32,
    /// The sums of the lonely samples' partners, and of the participants that they did not see.
    pub partners: f32,
    pub unseen: f32,
    /// The samples with just one busy partner.
    pub nearly_lonely: f32,
    /// Those with two.
    pub with_two: f32,
}

impl Tally {
    pub fn plus(self, other: Self, sign: f32) -> Self {
        Self {
            samples: self.samples + sign * other.samples,
            seen_blame: self.seen_blame + sign * other.seen_blame,
            lonely: self.lonely + sign * other.lonely,
            partners: self.partners + sign * other.partners,
            unseen: self.unseen + sign * other.unseen,
            nearly_lonely: self.nearly_lonely + sign * other.nearly_lonely,
            with_two: self.with_two + sign * other.with_two,
        }
    }

    /// The share of a lonely sample's unseen participants that are busy, if `more` samples had been
    /// nearly lonely.
    pub fn busy_share(self, more: f32) -> f64 {
        let ones = self.nearly_lonely + more;
        f64::from(ones / (ones + self.partners).max(1.0))
    }

    /// The most that the mean blame of a sample can be. By Chao's bound, so many lonely samples come from
    /// instants like those of the samples with one or two busy partners. At the others, nobody else need
    /// be busy.
    pub fn most_blame(self) -> Option<f64> {
        let (ones, twos) = (self.nearly_lonely, self.with_two + 1.0);
        let of_crowds = ones * ones / (2.0 * twos) * (1.0 - self.lonely / self.partners.max(1.0));
        let share = f64::from(of_crowds / self.lonely.max(1.0)).clamp(0.0, 1.0);
        Some(
            share * self.blame(self.busy_share(0.0), 1.0)?
                + (1.0 - share) * self.blame(0.0, 1.0)?,
        )
    }

    /// The mean blame of a sample, if this share of the unseen are busy, and at least `fewest` in all.
    pub fn blame(self, busy_share: f64, fewest: f64) -> Option<f64> {
        let unseen = f64::from(self.unseen / self.lonely.max(1.0));
        let busy = (1.0 + unseen * busy_share).max(fewest).min(1.0 + unseen);
        // A whole number of participants is busy, so 1 / busy lies on a line between two such.
        let inverse = (1.0 - busy.fract()) / busy.floor() + busy.fract() / (busy.floor() + 1.0);
        let hidden = f64::from(self.lonely) * ((1.0 + unseen) * inverse - 1.0);
        (self.samples > 0.0)
            .then(|| (f64::from(self.seen_blame) + hidden) / f64::from(self.samples))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_blame_is_that_of_the_share_of_busy_participants() {
        // Of 101 participants, 11 are busy. Each sample has one partner.
        let tally = Tally {
            samples: 1000.0,
            seen_blame: 900.0,
            lonely: 900.0,
            partners: 900.0,
            unseen: 900.0 * 99.0,
            nearly_lonely: 100.0,
            with_two: 0.0,
        };
        let blame = tally.blame(tally.busy_share(0.0), 1.0).unwrap();
        assert!((blame - 90.0 / 11.0).abs() < 0.1, "{blame}");
        assert_eq!(tally.most_blame(), Some(90.0));
    }
}
