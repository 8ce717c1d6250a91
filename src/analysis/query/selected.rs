//! A profile with a selection applied, and the ways to read its costs.
//!
//! The costs of a whole run come from each thread's exact totals. Under `--time` or `--phase`, the
//! timeline tells which part of those totals counts.

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::category::{Class, State};
use super::fold::Placed;
use super::metrics::{Coverage, Metric, Series};
use super::nests::Nests;
use super::portions::Portions;
use super::window::Window;
use crate::model::{
    Burst, Code, Costs, Gauge, Grid, Id, LocationId, Loop, LoopId, Node, NodeId, Profile, Quantity,
    Rank, SourceLine, Span, Thread,
};

/// Whether a view has an entry for each rank or for each thread.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Split {
    Rank,
    Thread,
}

pub struct Selected<'a> {
    pub profile: &'a Profile,
    pub code: &'a Code,
    pub threads: Vec<&'a Thread>,
    /// The call tree as it is shown: folded, and without hidden functions.
    pub nodes: Vec<Node<LocationId>>,
    /// Every metric of the profile, the main one first.
    pub series: Vec<Series>,
    /// No selected thread is cut by code or by time, so the totals of each are exact.
    pub has_whole_threads: bool,
    /// Some threads, stacks or functions are left out.
    pub is_narrowed: bool,
    pub internals: bool,
    /// Where each path is shown, or `None` if the path is out of focus.
    pub(in crate::analysis) placed: Vec<Option<Placed>>,
    /// For each shown node, whether it is a library's entry point.
    pub(in crate::analysis) is_library: Vec<bool>,
    /// For each path that ends in library code, the line of the user's that has called it.
    pub(in crate::analysis) library_callers: Vec<Option<LocationId>>,
    pub(super) nests: OnceLock<Nests>,
    /// The kind of time that each path is.
    pub(in crate::analysis) classes: Vec<Class>,
    /// The path of kernel time that has no stack.
    pub(in crate::analysis) kernel_node: Option<NodeId>,
    pub(in crate::analysis) window: Window,
    /// The window's portions by the timelines of all threads, for the threads that have none.
    pub(super) common_portions: OnceLock<Portions>,
    /// The tick at which each rank held the most.
    pub(super) peak_ticks: OnceLock<FxHashMap<Rank, u64>>,
    /// Only part of the run is wanted.
    pub is_timed: bool,
    /// Helper threads count like workers. Otherwise their wall time, nearly all sleep, is left out.
    pub(in crate::analysis) has_helpers: bool,
}

impl Selected<'_> {
    pub fn metric(&self) -> Metric {
        self.series[0].metric
    }

    /// The main metric on each of `nodes`, without its children.
    pub fn own(&self) -> &[u64] {
        &self.series[0].own
    }

    pub fn total(&self) -> u64 {
        self.series[0].total
    }

    /// A thread's costs on the profile's paths that are in focus. A path can come more than once.
    pub(in crate::analysis) fn path_costs(
        &self,
        metric: Metric,
        thread: &Thread,
    ) -> impl Iterator<Item = (NodeId, u64)> {
        let mut costs = Vec::new();
        self.visit_costs(metric, thread, self.ticks(), |node, cost| {
            costs.extend(self.placed[node.index()].map(|_| (node, cost)));
        });
        costs.into_iter()
    }

    /// A thread's costs by shown node. A node can come more than once.
    pub fn costs(&self, metric: Metric, thread: &Thread) -> impl Iterator<Item = (NodeId, u64)> {
        self.path_costs(metric, thread)
            .filter_map(|(node, cost)| Some((self.placed[node.index()]?.node, cost)))
    }

    /// A shown node and its callers, innermost first.
    pub fn upwards(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |node| self.nodes[node.index()].parent)
    }

    /// The line of a shown node, if that is the user's own code.
    pub fn own_line(&self, node: NodeId) -> Option<SourceLine> {
        let location = self.code.location(self.nodes[node.index()].label);
        let is_users = self.code.function(location.function).origin.is_users();
        location.line.filter(|_| is_users && !self.is_library[node.index()])
    }

    /// The line of a shown node, unless that is inside a runtime or a library and so is folded.
    pub fn shown_line(&self, node: NodeId) -> Option<SourceLine> {
        let line = self.code.location(self.nodes[node.index()].label).line;
        self.own_line(node).or(line.filter(|_| self.internals))
    }

    pub(in crate::analysis) fn nests(&self) -> &Nests {
        self.nests.get_or_init(|| Nests::new(self.profile, &self.placed, &self.library_callers))
    }

    /// The loops as they are shown, with those of libraries at the lines that call them.
    pub fn loops(&self) -> &[Loop] {
        &self.nests().loops
    }

    pub fn shown_loop(&self, id: LoopId) -> Loop {
        self.loops()[id.index()]
    }

    /// A shown path without a last `[blocked]` or `[runnable]`.
    pub(in crate::analysis) fn without_state(&self, node: NodeId) -> NodeId {
        let Node { parent, label } = self.nodes[node.index()];
        parent.filter(|_| self.code.function_at(label).is_state()).unwrap_or(node)
    }

    /// Whether `metric` can be cut down to the selection. A counter without samples has only a
    /// total for each thread, which cannot be split by code or time.
    pub(super) fn can_narrow(&self, metric: Metric) -> bool {
        self.has_whole_threads
            || metric.counter(self.profile).is_none_or(|counter| counter.is_sampled)
    }

    /// The threads to sum over. If all are selected, the profile's pooled threads give the same
    /// sums faster. `by_time` says that the caller will ask for a range of ticks.
    pub(in crate::analysis) fn pooled(&self, metric: Metric, by_time: bool) -> Vec<&Thread> {
        let Profile { threads, pooled, .. } = self.profile;
        let is_everything = self.threads.len() == threads.len() && !pooled.is_empty();
        if is_everything && metric.is_time() && (!by_time || self.profile.is_live) {
            pooled.iter().collect()
        } else {
            self.threads.clone()
        }
    }

    /// Sums `metric` over the selected threads.
    pub(super) fn measure(&self, metric: Metric, is_chosen: bool) -> Series {
        let threads = if self.can_narrow(metric) { &self.threads[..] } else { &[] };
        let (mut by_path, mut own) = (vec![0; self.placed.len()], vec![0; self.nodes.len()]);
        for thread in self.pooled(metric, self.is_timed).into_iter().filter(|_| !threads.is_empty())
        {
            self.visit_costs(metric, thread, self.ticks(), |node, cost| {
                by_path[node.index()] += cost
            });
        }
        for (placed, cost) in self.placed.iter().zip(&mut by_path) {
            match placed {
                Some(placed) => own[placed.node.index()] += *cost,
                None => *cost = 0,
            }
        }
        let coverage = Coverage::of(metric, threads);
        Series { metric, total: own.iter().sum(), own, by_path, coverage, is_chosen }
    }

    /// The selected threads' sum on each of the profile's paths that has any.
    pub(in crate::analysis) fn path_sums(
        &self,
        metric: Metric,
    ) -> impl Iterator<Item = (NodeId, u64)> {
        let sums = self
            .series
            .iter()
            .filter(move |series| series.metric == metric)
            .flat_map(|series| &series.by_path);
        (0..).map(NodeId).zip(sums.copied()).filter(|sum| sum.1 > 0)
    }

    /// Visits a thread's wall time in `ticks`. `visit` gets the path, the nanoseconds, and whether
    /// the thread was in the kernel below that path.
    pub(in crate::analysis) fn visit_times(
        &self,
        thread: &Thread,
        ticks: Range<u32>,
        mut visit: impl FnMut(NodeId, u64, bool),
    ) {
        for piece in thread.recent.between(ticks.clone()) {
            piece.iter().for_each(|&(node, nanos)| visit(node, nanos, false));
        }
        for Span { node, length, in_kernel, .. } in self.window.spans_between(thread, ticks) {
            visit(node, u64::from(length).saturating_mul(self.profile.grid.tick_nanos), in_kernel);
        }
    }

    /// Visits a thread's costs on all paths, in focus or not, in `ticks` or else in the whole run.
    /// This takes a visitor because large jobs have millions of costs, too many for an iterator.
    pub(in crate::analysis) fn visit_costs(
        &self,
        metric: Metric,
        thread: &Thread,
        ticks: Option<Range<u32>>,
        visit: impl FnMut(NodeId, u64),
    ) {
        if self.shows(metric, thread) {
            self.visit_all_costs(metric, thread, ticks, visit);
        }
    }

    /// Whether this thread's costs in `metric` count. A helper's wall time usually does not.
    pub fn shows(&self, metric: Metric, thread: &Thread) -> bool {
        metric != Metric::Wall || !thread.is_helper || self.has_helpers
    }

    /// Like `visit_costs`, with a helper's wall time too.
    pub(in crate::analysis) fn visit_all_costs(
        &self,
        metric: Metric,
        thread: &Thread,
        ticks: Option<Range<u32>>,
        mut visit: impl FnMut(NodeId, u64),
    ) {
        match (metric, ticks) {
            (_, None) | (Metric::Memory(_), _) => metric
                .costs(thread)
                .flat_map(Costs::iter)
                .for_each(|(node, cost)| visit(node, cost)),
            (Metric::Counter(_), Some(ticks)) => {
                self.bursts(metric, thread, ticks).for_each(|burst| visit(burst.node, burst.events))
            }
            (_, Some(ticks)) if !self.profile.is_live && ticks == self.window.ticks => {
                let (own, all) = (OnceLock::new(), &self.profile.threads);
                let portions = match thread.timeline.packed() {
                    [] => self.common_portions.get_or_init(|| self.portions(all)),
                    _ => own.get_or_init(|| self.portions(std::slice::from_ref(thread))),
                };
                for (node, total) in metric.costs(thread).flat_map(Costs::iter) {
                    if let part @ 1.. = portions.part(&self.profile.nodes, node, total) {
                        visit(node, part);
                    }
                }
            }
            (_, Some(ticks)) => self.visit_times(thread, ticks, |node, nanos, in_kernel| {
                if metric == Metric::Wall || self.classes[node.index()].state == State::Running {
                    visit(self.charged(node, in_kernel), nanos);
                }
            }),
        }
    }

    pub(super) fn portions(&self, threads: &[Thread]) -> Portions {
        let spans = threads.iter().flat_map(|thread| thread.timeline.unpack()).map(|span| {
            let in_window =
                self.window.clip(span, &self.window.ticks).map_or(0, |part| part.length);
            (self.charged(span.node, span.in_kernel), in_window, span.length)
        });
        Portions::new(&self.profile.nodes, spans)
    }

    /// A counter's samples in `ticks`, or the thread's memory at its rank's peak. A sample past the end of the
    /// timeline counts for the last tick.
    pub(in crate::analysis) fn bursts(
        &self,
        metric: Metric,
        thread: &Thread,
        ticks: Range<u32>,
    ) -> impl Iterator<Item = Burst> {
        let Grid { tick_nanos, ticks: length } = self.profile.grid;
        let count =
            if let Metric::Counter(index) = metric { thread.counts[index].as_ref() } else { None };
        let held =
            metric.costs(thread).filter(move |_| metric.is_memory()).flat_map(Costs::iter).map(
                move |(node, events)| {
                    let of_rank =
                        |gauge: &Gauge| Some((gauge.rank?, gauge.peak().0 / tick_nanos.max(1)));
                    let peaks = self.peak_ticks.get_or_init(|| {
                        self.profile.gauges_of(Quantity::Memory).filter_map(of_rank).collect()
                    });
                    Burst {
                        tick: peaks.get(&thread.rank).copied().unwrap_or(0),
                        node,
                        phase: 1,
                        events,
                    }
                },
            );
        let (bursts, last) = (
            count.into_iter().flat_map(|count| &count.bursts).copied().chain(held),
            length.saturating_sub(1),
        );
        let bursts = bursts.map(move |burst| Burst { tick: burst.tick.min(last.into()), ..burst });
        bursts.filter(move |burst| {
            ticks.contains(&(burst.tick as u32)) && self.window.has_phase(burst.phase)
        })
    }

    /// The path that time is charged to. In format 1, the stack of kernel time is only a guess, so
    /// that time goes to a path of its own.
    pub(in crate::analysis) fn charged(&self, node: NodeId, in_kernel: bool) -> NodeId {
        self.kernel_node.filter(|_| in_kernel).unwrap_or(node)
    }

    /// The selected ticks, or `None` for the whole run, whose totals are exact.
    pub(in crate::analysis) fn ticks(&self) -> Option<Range<u32>> {
        self.is_timed.then(|| self.window.ticks.clone())
    }
}
