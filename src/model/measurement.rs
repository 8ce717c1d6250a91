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
    /// The times ascend, and are counted from the start of the run.
    pub points: Points,
}
