//! One number for each rank or thread, and which of them are outliers.
//!
//! An outlier is far from the median both in absolute terms and compared with the median distance
//! from the median, which a few stragglers cannot inflate.

use rayon::prelude::*;

use super::category::{Category, Class, State};
use super::metrics::Metric;
use super::selected::{Selected, Split};
use crate::model::{Id, NodeId, Rank, Thread};

/// An outlier is more than this far from the median, on the scale from 0 to 1.
const LEAST_GAP: f64 = 0.05;
/// An outlier is also more than this many times as far from the median as the typical value is.
const USUAL_GAPS: f64 = 6.0;

/// The quantity that a heat map shows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scale {
    /// The share of wall time outside MPI, for the rank's first worker. A straggler has the most,
    /// whether its other threads work, idle or listen.
    NotInMpi,
    /// The share of wall time outside both MPI and the OpenMP runtime.
    NotWaiting,
    /// The share of wall time that is not blocked, for a job that uses neither MPI nor OpenMP.
    NotBlocked,
    /// The share of wall time in the stacks that are in focus.
    InFocus,
    /// The main metric, as a share of the largest.
    Counted,
}

pub struct HeatCell<'a> {
    pub rank: Rank,
    /// The first of the cell's threads, or `None` for a rank that is missing.
    pub thread: Option<&'a Thread>,
    /// From 0 to 1. `None` if nothing was measured.
    pub value: Option<f64>,
    /// The value minus the median, if the cell is an outlier.
    pub excess: Option<f64>,
}

pub struct HeatMap<'a> {
    pub scale: Scale,
    pub median: f64,
    /// The cells are sorted by rank, then by thread.
    pub cells: Vec<HeatCell<'a>>,
}

/// Takes the lower median, so that of two ranks the busier one stands out.
fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len().saturating_sub(1) / 2).copied().unwrap_or(0.0)
}

fn is_in_mpi(class: &Class) -> bool {
    class.purpose == Category::Mpi
}

fn is_waiting(class: &Class) -> bool {
    matches!(class.purpose, Category::Mpi | Category::OpenMp)
}

pub fn heat_map<'a>(selected: &Selected<'a>, across: Split) -> HeatMap<'a> {
    let scale = match selected.metric() {
        Metric::Counter(_) | Metric::Memory(_) => Scale::Counted,
        _ if selected.placed.iter().any(Option::is_none) => Scale::InFocus,
        _ if across == Split::Rank && selected.classes.iter().any(is_in_mpi) => Scale::NotInMpi,
        _ if selected.classes.iter().any(is_waiting) => Scale::NotWaiting,
        _ => Scale::NotBlocked,
    };
    // Whether each path counts in the share's numerator, and whether in its denominator.
    let weight = |(index, class): (usize, &Class)| match scale {
        Scale::Counted | Scale::InFocus => [selected.placed[index].is_some(), true],
        // Kernel time without a stack may be work or a wait in `sched_yield`, so it is left out.
        Scale::NotInMpi | Scale::NotWaiting
            if Some(NodeId::from_index(index)) == selected.kernel_node =>
        {
            [false; 2]
        }
        Scale::NotInMpi => [!is_in_mpi(class), true],
        Scale::NotWaiting => [!is_waiting(class), true],
        Scale::NotBlocked => [class.state != State::Blocked, true],
    };
    let weights: Vec<_> = selected.classes.iter().enumerate().map(weight).collect();
    let metric = if scale == Scale::Counted { selected.metric() } else { Metric::Wall };
    let value = |threads: &[&Thread]| {
        let (mut part, mut whole, mut all) = (0, 0, 0);
        for thread in threads {
            selected.visit_costs(metric, thread, selected.ticks(), |node, cost| {
                let [in_part, in_whole] =
                    weights[node.index()].map(|counts| cost * u64::from(counts));
                (part, whole, all) = (part + in_part, whole + in_whole, all + cost);
            });
        }
        match scale {
            Scale::Counted => {
                threads.iter().any(|thread| metric.is_counted(thread)).then_some(part as f64)
            }
            _ => (all > 0).then(|| if whole > 0 { part as f64 / whole as f64 } else { 1.0 }),
        }
    };
    let value = |threads: &[&Thread]| match scale {
        Scale::NotInMpi => threads.chunks(1).find_map(value),
        _ => value(threads),
    };
    let mut threads = selected.threads.clone();
    threads.retain(|thread| selected.has_helpers || !thread.is_helper);
    let groups = threads.par_chunk_by(|a, b| across == Split::Rank && a.rank == b.rank);
    let cell = |threads: &[&'a Thread]| HeatCell {
        rank: threads[0].rank,
        thread: Some(threads[0]),
        value: value(threads),
        excess: None,
    };
    let mut cells: Vec<_> = groups.map(cell).collect();
    if selected.threads.len() == selected.profile.threads.len() {
        let missing = selected.profile.run.missing_ranks.iter();
        cells.extend(missing.map(|&rank| HeatCell {
            rank,
            thread: None,
            value: None,
            excess: None,
        }));
        cells.sort_by_key(|cell| cell.rank);
    }
    if scale == Scale::Counted {
        let largest = cells.iter().filter_map(|cell| cell.value).fold(1.0, f64::max);
        cells.iter_mut().filter_map(|cell| cell.value.as_mut()).for_each(|value| *value /= largest);
    }
    let middle = median(cells.iter().filter_map(|cell| cell.value));
    let usual = median(cells.iter().filter_map(|cell| Some((cell.value? - middle).abs())));
    for cell in &mut cells {
        let gap = cell.value.map(|value| value - middle);
        cell.excess = gap.filter(|gap| gap.abs() > LEAST_GAP.max(USUAL_GAPS * usual));
    }
    HeatMap { scale, median: middle, cells }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::{Script, job};

    #[test]
    fn the_rank_that_others_wait_for_stands_out_even_if_it_sleeps() {
        let usual: &[Script] = &[&[("main:1", 40), ("main:2 mpi/MPI_Barrier", 60)]];
        let close: &[Script] = &[&[("main:1", 43), ("main:2 mpi/MPI_Barrier [blocked]", 57)]];
        let listener: Script = &[("c/clone listen mpi/MPI_Recv", 100)];
        let idle: Script = &[("c/clone [OpenMP_idle] omp/spin", 100)];
        let late: &[Script] = &[&[("main:1", 40), ("main:3 c/read [blocked]", 60)], idle, listener];
        let mut profile = job(&[usual, close, late, usual]);
        profile.run.missing_ranks = vec![Rank(4)];
        let map = heat_map(&Selection::default().apply(&profile).unwrap(), Split::Rank);
        let cells: Vec<_> =
            map.cells.iter().map(|cell| (cell.value, cell.excess.is_some())).collect();
        let measured = [(0.4, false), (0.43, false), (1.0, true), (0.4, false)];
        assert_eq!(cells[..4], measured.map(|(value, stands_out)| (Some(value), stands_out)));
        assert_eq!((map.scale, cells[4]), (Scale::NotInMpi, (None, false)));
    }
}
