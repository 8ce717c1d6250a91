//! An estimate with the range in which the truth lies, 19 times out of 20 or more.

use std::ops::Add;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Interval {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub fn exact(value: f64) -> Self {
        Self { value, low: value, high: value }
    }

    /// The range is widened to hold `value` if need be.
    pub fn new(value: f64, low: f64, high: f64) -> Self {
        Self { value, low: low.min(value), high: high.max(value) }
    }

    /// For `count` ticks of `all`, where each sample was counted `weight` times.
    pub fn of_count(count: f64, all: f64, weight: f64) -> Self {
        let noise = 2.0 * (weight * count * (1.0 - count / all).max(0.0)).sqrt();
        Self::new(count, (count - noise).max(0.0), count + noise)
    }

    fn map(self, change: impl Fn(f64) -> f64) -> Self {
        let [value, one, other] = [self.value, self.low, self.high].map(change);
        Self { value, low: one.min(other), high: one.max(other) }
    }

    pub fn times(self, factor: f64) -> Self {
        self.map(|amount| amount * factor)
    }

    /// What is left of `whole`.
    pub fn rest_of(self, whole: f64) -> Self {
        self.map(|amount| (whole - amount).max(0.0))
    }

    pub fn within(self, least: f64, most: f64) -> Self {
        self.map(|amount| amount.max(least).min(most))
    }

    pub fn width(self) -> f64 {
        self.high - self.low
    }
}

impl Add for Interval {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            low: self.low + other.low,
            high: self.high + other.high,
        }
    }
}
