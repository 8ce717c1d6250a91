//! The numbers in a row of a table: its own and its total cost in each metric.

use super::selected::Selected;

/// What the rows of a table are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    /// Places in the code, known from samples.
    Code,
    /// Whole threads, whose totals are exact.
    Threads,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Amount {
    pub own: u64,
    pub total: u64,
}

/// A row's amount in each series of the selection. `None` where it was not counted.
pub type Amounts = Vec<Option<Amount>>;

pub fn main_amount(amounts: &Amounts) -> Amount {
    amounts[0].unwrap_or_default()
}

impl Selected<'_> {
    /// Whether rows of this scope can have a value in the series with this index.
    pub fn has_values(&self, series: usize, scope: Scope) -> bool {
        let counter = self.series[series].metric.counter(self.profile);
        scope == Scope::Threads && self.has_whole_threads
            || counter.is_none_or(|counter| counter.is_sampled)
    }

    /// The indices of the series to show beside the main one: those that the user chose, or else
    /// all counters.
    pub fn extra_series(&self, scope: Scope) -> Vec<usize> {
        let is_shown = |&index: &usize| match (&self.series[0], &self.series[index]) {
            (first, series) if first.is_chosen => series.is_chosen,
            (_, series) => series.metric.is_counter() && self.has_values(index, scope),
        };
        (1..self.series.len()).filter(is_shown).collect()
    }

    /// Builds a row's amounts. `amount_of` gets the index of each series that was counted.
    pub fn amounts(&self, amount_of: impl Fn(usize) -> Amount) -> Amounts {
        let is_counted = |index: usize| self.series[index].coverage.counted_threads > 0;
        (0..self.series.len()).map(|index| is_counted(index).then(|| amount_of(index))).collect()
    }

    /// The amounts of the whole selection.
    pub fn totals(&self) -> Amounts {
        self.amounts(|index| Amount {
            own: self.series[index].total,
            total: self.series[index].total,
        })
    }
}
