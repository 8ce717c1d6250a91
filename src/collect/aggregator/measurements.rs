//! The gauges and the labelled samples that wait for the next flush.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{
    Id, Interner, Measurement, MeasurementId, NodeId, Points, Quantity, file_pattern, thin_points,
};
use crate::store::{Batch, GaugeRecord, RankKey, Samples};

/// A gauge gets a new point when it has changed by one part in so many.
pub const RESOLUTION: u64 = 256;
/// A host names so many files. Later ones are pooled by their pattern, then by their directory, with as
/// many names again each time, and last all together.
const NAMED_FILES: usize = 256;

#[derive(Default)]
struct Series {
    level: Option<u64>,
    began: u64,
    points: Points,
}

#[derive(Default)]
pub struct Measurements {
    known: Interner<Measurement, MeasurementId>,
    flushed: usize,
    plain: FxHashMap<Quantity, u32>,
    files: FxHashSet<String>,
    gauges: BTreeMap<(u32, Option<RankKey>), Series>,
    /// The count and the amount on each path, by thread and measurement.
    samples: BTreeMap<(u32, u32), FxHashMap<NodeId, (u64, u64)>>,
}

impl Measurements {
    pub fn id(&mut self, quantity: Quantity) -> u32 {
        *self.plain.entry(quantity).or_insert_with(|| self.known.id(quantity.measurement(&[])).0)
    }

    pub fn labelled_id(&mut self, quantity: Quantity, labels: &[(&str, &str)]) -> u32 {
        self.known.id(quantity.measurement(labels)).index() as u32
    }

    /// The measurement of the time that the file at `path` takes. `is_transfer` says that it was seen only by
    /// its reads and writes.
    pub fn file(&mut self, path: &str, is_transfer: bool) -> u32 {
        let directory = path.rsplit_once('/').map_or("", |parts| parts.0);
        let names = [path.into(), file_pattern(path), format!("{directory}/*")];
        let has_room = |(name, round): &(String, usize)| {
            self.files.contains(name) || self.files.len() < round * NAMED_FILES
        };
        let name =
            names.into_iter().zip(1..).find(has_room).map_or("[other files]".into(), |own| own.0);
        let labels = [("file", &*name), ("use", if is_transfer { "transfer" } else { "any" })];
        let id = self.labelled_id(Quantity::FileTime, &labels);
        self.files.insert(name);
        id
    }

    /// Notes a gauge's level, if that has changed enough to tell.
    pub fn follow(&mut self, id: u32, rank: Option<&RankKey>, time: u64, level: u64) {
        self.note(id, rank, (time, level), level / RESOLUTION);
    }

    /// Notes a gauge's level, if that has changed at all.
    pub fn set(&mut self, id: u32, rank: Option<&RankKey>, time: u64, level: u64) {
        self.note(id, rank, (time, level), 0);
    }

    fn note(&mut self, id: u32, rank: Option<&RankKey>, (time, level): (u64, u64), slack: u64) {
        let new = || Series { began: time, ..Series::default() };
        let series = self.gauges.entry((id, rank.cloned())).or_insert_with(new);
        if series.level.is_none_or(|known| known.abs_diff(level) > slack) {
            series.level = Some(level);
            series.points.push((time, level));
        }
    }

    pub fn add(&mut self, thread: u32, id: u32, node: NodeId, amount: u64) {
        self.add_many((thread, node), id, [1, amount]);
    }

    pub fn add_many(&mut self, (thread, node): (u32, NodeId), id: u32, [count, amount]: [u64; 2]) {
        let sums = self.samples.entry((thread, id)).or_default().entry(node).or_default();
        *sums = (sums.0 + count, sums.1.saturating_add(amount));
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        let new = (self.flushed as u32..).zip(self.known.values()[self.flushed..].iter().cloned());
        batch.measurements.extend(new);
        self.flushed = self.known.values().len();
        for ((measurement, rank), series) in &mut self.gauges {
            if let Some(&(now, _)) = series.points.last() {
                let points = thin_points(
                    std::mem::take(&mut series.points),
                    now.saturating_sub(series.began),
                );
                batch.gauges.push(GaugeRecord {
                    measurement: *measurement,
                    rank: rank.clone(),
                    points,
                });
            }
        }
        for ((thread, of), sums) in std::mem::take(&mut self.samples) {
            let counts = sums.iter().map(|(&node, sums)| (node, sums.0)).collect();
            let amounts = sums.iter().map(|(&node, sums)| (node, sums.1)).collect();
            batch.labelled.push(Samples { thread, of, counts, amounts });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_of_files_are_pooled_and_the_first_keep_their_names() {
        let (mut all, mut batch) = (Measurements::default(), Batch::default());
        let word = |number: u32| {
            number.to_string().bytes().map(|digit| (digit + 49) as char).collect::<String>()
        };
        let first = all.file("/out/step.0.h5", false);
        (0..5000).for_each(|number| _ = all.file(&format!("/out/step.{number}.h5"), false));
        (0..5000).for_each(|number| _ = all.file(&format!("/in/{}", word(number)), false));
        (0..5000).for_each(|number| _ = all.file(&format!("/{}/data", word(number)), false));
        assert_eq!(all.file("/out/step.0.h5", false), first);
        all.fill(&mut batch);
        let names: Vec<_> = batch.measurements.iter().map(|own| own.1.label("file")).collect();
        assert_eq!(names.len(), 3 * NAMED_FILES + 1);
        assert!(
            ["/out/step.*.h5", "/in/*", "[other files]"].iter().all(|name| names.contains(name))
        );
    }
}
