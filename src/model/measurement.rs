//! Measurements of any kind, so that a new one needs no new format: gauges over time, and samples
//! with labels.

use super::costs::Costs;
use super::ids::{HostId, MeasurementId, Rank};

/// What is measured. The bytes sent to rank 3 and those sent to rank 4 are two measurements of one
/// name, with different labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Measurement {
    pub name: String,
    pub unit: String,
    /// Keys and values, sorted by key.
    pub labels: Vec<(String, String)>,
}

/// One thread's samples of one measurement.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelledSamples {
    pub measurement: MeasurementId,
    /// The number of samples on each call path.
    pub counts: Costs,
    /// What those samples add up to, in the measurement's unit.
    pub amounts: Costs,
}

/// Times in nanoseconds, each with the level of a gauge at that time.
pub type Points = Vec<(u64, u64)>;

/// A level that rises and falls, such as the memory that a rank holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gauge {
    pub measurement: MeasurementId,
    pub host: HostId,
    /// `None` for a gauge of the whole host.
    pub rank: Option<Rank>,
    /// The times ascend, and are counted from the start of the run. A level holds until the next point.
    pub points: Points,
}

impl Gauge {
    /// The time and the level of its highest point, the first of equals.
    pub fn peak(&self) -> (u64, u64) {
        self.points.iter().rev().copied().max_by_key(|point| point.1).unwrap_or_default()
    }

    pub fn level_at(&self, time: u64) -> u64 {
        self.points[..self.points.partition_point(|point| point.0 <= time)]
            .last()
            .map_or(0, |point| point.1)
    }
}

/// The name of all files that differ from the one at `path` only in their numbers, such as `/run7/out.*.h5`.
/// The numbers of its directories count only if its own name has none.
pub fn file_pattern(path: &str) -> String {
    // A digit at the end of an extension, as in `.h5`, is no number.
    let has_letter =
        |end: &&str| end.starts_with(char::is_alphabetic) && !end.contains('/') && end.len() <= 4;
    let extension = path.rsplit_once('.').map(|parts| parts.1).filter(has_letter).unwrap_or("");
    let stem = &path[..path.len() - extension.len()];
    let last = stem.rfind(|one: char| one.is_ascii_digit()).unwrap_or(0);
    let (kept, numbered) = stem.split_at(stem[..last].rfind('/').unwrap_or(0));
    let mut pattern = kept.to_owned();
    for one in numbered.chars().map(|one| if one.is_ascii_digit() { '*' } else { one }) {
        pattern.extend((one != '*' || !pattern.ends_with('*')).then_some(one));
    }
    pattern + extension
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_has_a_star_for_each_number_in_the_last_name_that_has_any() {
        for (path, pattern) in [
            ("/run7/out.12_3.h5", "/run7/out.*_*.h5"),
            ("/run7/processor12/U", "/run7/processor*/U"),
            ("/a/log.007", "/a/log.*"),
            ("/é/plain", "/é/plain"),
            ("", ""),
        ] {
            assert_eq!(file_pattern(path), pattern);
        }
    }
}
