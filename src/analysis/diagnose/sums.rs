//! A map from keys to summed ticks.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Sums<K>(pub BTreeMap<K, f64>);

impl<K> Default for Sums<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Copy + Ord> Sums<K> {
    pub fn add(&mut self, key: K, amount: f64) {
        *self.0.entry(key).or_default() += amount;
    }

    pub fn absorb(&mut self, other: &Self) {
        match self.0.is_empty() {
            true => self.0.clone_from(&other.0),
            false => other.0.iter().for_each(|(&key, &amount)| self.add(key, amount)),
        }
    }

    pub fn scale(&mut self, factor: f64) {
        self.0.values_mut().for_each(|amount| *amount *= factor);
    }

    /// The positive sums, scaled so that they add up to `total`.
    pub fn resized(&self, total: f64) -> Self {
        let positive = || self.0.iter().filter(|sum| *sum.1 > 0.0 && total > 0.0);
        let factor = total / positive().map(|sum| sum.1).sum::<f64>();
        Self(positive().map(|(&key, amount)| (key, amount * factor)).collect())
    }

    pub fn total(&self) -> f64 {
        self.0.values().fold(0.0, |sum, amount| sum + amount)
    }

    /// The keys with a positive sum, largest first.
    pub fn ranked(&self) -> Vec<(K, f64)> {
        let mut all: Vec<_> =
            self.0.iter().map(|(&key, &amount)| (key, amount)).filter(|one| one.1 > 0.0).collect();
        all.sort_by(|a, b| b.1.total_cmp(&a.1));
        all
    }

    /// The keys with more than a fifth of the largest sum, in ascending order.
    pub fn main_keys(&self) -> Vec<K> {
        let most = self.0.values().copied().fold(0.0, f64::max);
        self.0.iter().filter(|&(_, &amount)| amount > 0.2 * most).map(|(&key, _)| key).collect()
    }
}
