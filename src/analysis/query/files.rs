//! The time that each file took.
//!
//! The time in I/O is known by call path, as in every other view. The collector has noted which files were
//! in use on each path for part of that time, and all of it is split as those notes are.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::category::{Category, Class};
use super::metrics::Metric;
use super::resources::{Line, Lines};
use super::selected::Selected;
use crate::classify::{self, Detail, Property};
use crate::model::{FunctionId, Id, NodeId, Quantity, Rank, Thread, file_pattern};

pub const UNKNOWN_FILE: &str = "[unknown file]";
/// More files than this that differ only in their numbers become one row.
const MOST_ALIKE: usize = 32;
/// A file with this share of all the time keeps its own row even so.
const OUTSTANDING: f64 = 0.1;

#[derive(Default)]
pub struct FileTime {
    pub name: String,
    pub nanos: u64,
    pub ranks: BTreeMap<Rank, u64>,
    pub(in crate::analysis) paths: FxHashMap<NodeId, u64>,
    /// The lines that spent the time, the largest first.
    pub lines: Vec<(Line, u64)>,
}

/// A call that does I/O: its caller's path, and the function.
type Call = (Option<NodeId>, FunctionId);

fn is_io(class: &Class) -> bool {
    class.purpose == Category::Io
        || class.purpose == Category::Mpi && class.detail == Some(Detail::FileAccess)
}

pub fn opens(selected: &Selected, function: FunctionId) -> bool {
    classify::function_is(selected.code.function(function), Property::Opens)
}

/// For each path that is I/O, the outermost call that is.
fn calls(selected: &Selected) -> Vec<Option<Call>> {
    let mut calls = Vec::<Option<Call>>::new();
    for (node, class) in selected.profile.nodes.iter().zip(&selected.classes) {
        let (above, own) = (
            node.parent.and_then(|parent| calls[parent.index()]),
            selected.code.location(node.label),
        );
        calls.push(is_io(class).then(|| above.unwrap_or((node.parent, own.function))));
    }
    calls
}

/// For each of the thread's calls, the files that it was seen to use, with their weights.
fn notes<'a>(
    selected: &Selected<'a>,
    thread: &Thread,
    calls: &[Option<Call>],
) -> FxHashMap<Call, BTreeMap<&'a str, f64>> {
    let mut notes = FxHashMap::<_, BTreeMap<_, _>>::default();
    for own in &thread.labelled {
        let measurement = selected.profile.measurement(own.measurement);
        for (path, nanos) in
            own.amounts.iter().filter(|own| own.1 > 0 && measurement.is(Quantity::FileTime))
        {
            let Some(call) = calls[path.index()] else { continue };
            if measurement.label("use") == "transfer" && opens(selected, call.1) {
                continue;
            }
            *notes.entry(call).or_default().entry(measurement.label("file")).or_default() +=
                nanos as f64;
        }
    }
    notes
}

/// The largest first. Together they are the wall time of all I/O, that of MPI-IO included.
pub fn file_times(selected: &Selected) -> Vec<FileTime> {
    let (calls, mut files) = (calls(selected), BTreeMap::<&str, FileTime>::new());
    let unknown = BTreeMap::from([(UNKNOWN_FILE, 1.0)]);
    for thread in &selected.threads {
        let notes = notes(selected, thread, &calls);
        for (path, nanos) in selected.path_costs(Metric::Wall, thread) {
            let Some(call) = calls[path.index()] else { continue };
            let weights = notes.get(&call).unwrap_or(&unknown);
            let all: f64 = weights.values().sum();
            for (name, weight) in weights {
                let (file, part) =
                    (files.entry(name).or_default(), (nanos as f64 * weight / all) as u64);
                file.nanos += part;
                *file.ranks.entry(thread.rank).or_default() += part;
                *file.paths.entry(path).or_default() += part;
            }
        }
    }
    let (mut files, lines) = (pooled(files), Lines::new(selected));
    for file in &mut files {
        file.lines = lines.ranked(file.paths.iter().map(|(&path, &nanos)| (path, nanos)));
    }
    files.sort_by_key(|file| Reverse(file.nanos));
    files
}

fn pooled(files: BTreeMap<&str, FileTime>) -> Vec<FileTime> {
    let total: u64 = files.values().map(|file| file.nanos).sum();
    let mut alike = FxHashMap::<String, usize>::default();
    files.keys().for_each(|name| *alike.entry(file_pattern(name)).or_default() += 1);
    // The collector has pooled some of these already.
    let patterns: Vec<_> =
        files.keys().filter(|name| name.contains('*')).map(|&name| name.to_owned()).collect();
    let mut rows = BTreeMap::<String, FileTime>::new();
    for (name, file) in files.into_iter().filter(|own| own.1.nanos > 0) {
        let pattern = file_pattern(name);
        let is_pooled = (alike[&pattern] > MOST_ALIKE || patterns.contains(&pattern))
            && (file.nanos as f64) < OUTSTANDING * total as f64;
        let row = rows.entry(if is_pooled { pattern } else { name.into() }).or_default();
        row.nanos += file.nanos;
        file.ranks
            .into_iter()
            .for_each(|(rank, nanos)| *row.ranks.entry(rank).or_default() += nanos);
        file.paths
            .into_iter()
            .for_each(|(path, nanos)| *row.paths.entry(path).or_default() += nanos);
    }
    rows.into_iter().map(|(name, row)| FileTime { name, ..row }).collect()
}
