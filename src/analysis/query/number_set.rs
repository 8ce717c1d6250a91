//! Sets of ranks or threads, written as `0,4-7,12-`.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

#[derive(Clone, Debug, PartialEq)]
pub struct NumberSet(Vec<RangeInclusive<u32>>);

impl NumberSet {
    pub fn contains(&self, number: u32) -> bool {
        self.0.iter().any(|range| range.contains(&number))
    }

    /// Finds the first range that contains none of the ascending `numbers`, and returns its start.
    pub fn first_unmatched(&self, numbers: &[u32]) -> Option<u32> {
        let is_matched = |range: &&RangeInclusive<u32>| {
            let from = numbers.partition_point(|number| number < range.start());
            numbers.get(from).is_some_and(|number| range.contains(number))
        };
        self.0.iter().find(|range| !is_matched(range)).map(|range| *range.start())
    }
}

/// The numbers must ascend.
impl FromIterator<u32> for NumberSet {
    fn from_iter<I: IntoIterator<Item = u32>>(numbers: I) -> Self {
        let numbers: Vec<_> = numbers.into_iter().collect();
        Self(numbers.chunk_by(|a, b| b - a <= 1).map(|run| run[0]..=run[run.len() - 1]).collect())
    }
}

impl fmt::Display for NumberSet {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let parts = self.0.iter().map(|range| match (*range.start(), *range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, u32::MAX) => format!("{first}-"),
            (first, last) => format!("{first}-{last}"),
        });
        parts.collect::<Vec<_>>().join(",").fmt(formatter)
    }
}

impl FromStr for NumberSet {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let first = first.trim().parse().ok()?;
            let last = if last.trim().is_empty() { u32::MAX } else { last.trim().parse().ok()? };
            (first <= last).then_some(first..=last)
        };
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        let ranges =
            parts.map(range).collect::<Option<Vec<_>>>().filter(|ranges| !ranges.is_empty());
        ranges.map(Self).ok_or("write numbers and rising ranges, such as 0,4-7,12-".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_and_a_last_comma_change_nothing() {
        let set: NumberSet = " 0, 4 - 7 ,12-,".parse().unwrap();
        assert_eq!(set, NumberSet(vec![0..=0, 4..=7, 12..=u32::MAX]));
        assert_eq!(set.first_unmatched(&[0, 5]), Some(12));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "-3", "7-4", "a", "1 2", "1-2-3", "99999999999"] {
            assert!(text.parse::<NumberSet>().is_err(), "{text}");
        }
    }
}
