//! A flame graph of two runs, coloured by how each frame changed.

use std::io;

use hpcrun_unwinder::short_name;

use super::flame::{self, Caption};
use super::pooling::Frame;
use crate::analysis::{ChangedBranch, NamedRun};
use crate::view::units::Unit;

const GREW: [u8; 3] = [226, 104, 40];
const SHRANK: [u8; 3] = [70, 150, 220];
const UNCHANGED: [u8; 3] = [226, 226, 230];

/// A frame is as wide as its code was in the run that gave it more, so what is gone shows too.
pub fn differential_flame_graph(
    runs: [&NamedRun; 2],
    branches: &[ChangedBranch],
) -> io::Result<Option<String>> {
    let unit = Unit::of_larger(runs);
    let whole = branches.iter().filter(|branch| branch.depth == 0).map(|root| root.room).sum();
    let frames = branches.iter().map(|branch| {
        let [before, after] = branch.total;
        let change = before.abs_diff(after) as f64 / before.max(after) as f64;
        let full = if after > before { GREW } else { SHRANK };
        let strength = if branch.is_significant { 0.2 + 0.8 * change } else { 0.0 };
        let colour = [0, 1, 2].map(|at| {
            (f64::from(UNCHANGED[at]) * (1.0 - strength) + f64::from(full[at]) * strength) as u8
        });
        let name = format!(
            "{}: {} to {}",
            short_name(&branch.name),
            unit.text(Some(before)),
            unit.amount(after)
        );
        Frame { depth: branch.depth, name, total: branch.room, colour }
    });
    let [before, after] =
        runs.each_ref().map(|run| flame::shortened(std::slice::from_ref(&run.name)));
    let legend = vec![
        ("grew", GREW),
        ("shrank", SHRANK),
        ("within sampling error. Widths are the larger of the two runs", UNCHANGED),
    ];
    let title = format!("{} from {before} to {after}", unit.title());
    let metric = runs[0].selected.metric();
    flame::draw(
        frames,
        whole,
        Caption { title, legend, metric, is_inverted: false, has_figures: true },
    )
}
