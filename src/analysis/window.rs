//! A stretch of the run, or some of its phases.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::ensure;

use super::category::State;
use super::{Metric, NumberSet, Selected};
use crate::model::{Burst, Costs, Id, NodeId, Profile, Span, Thread, ranges};

#[derive(Clone, Debug)]
pub struct Window {
    pub ticks: Range<u32>,
    /// By time.
    pub is_cut: bool,
    phases: Option<NumberSet>,
}

/// Each phase's ticks on the workers.
pub fn phases<'a>(threads: impl IntoIterator<Item = &'a Thread>) -> BTreeMap<u32, u64> {
    let mut ticks = BTreeMap::new();
    let mut add =
        |(phase, length): (u32, u32)| *ticks.entry(phase).or_default() += u64::from(length);
    for Thread { timeline, .. } in threads.into_iter().filter(|thread| !thread.is_helper) {
        match timeline.phase {
            Some((_, 0)) => {}
            Some(only) => add(only),
            None => timeline.unpack().for_each(|span| add((span.phase, span.length))),
        }
    }
    ticks
}

impl Window {
    /// `time` is in nanoseconds from the start of the run.
    pub fn new(
        profile: &Profile,
        time: Option<Range<u64>>,
        wanted: Option<NumberSet>,
    ) -> anyhow::Result<Self> {
        let grid = profile.grid;
        let tick =
            |nanos: u64| nanos.div_ceil(grid.tick_nanos.max(1)).min(grid.ticks.into()) as u32;
        let ticks = time.as_ref().map_or(0..grid.ticks, |time| tick(time.start)..tick(time.end));
        ensure!(
            time.is_none() || !ticks.is_empty(),
            "nothing was recorded in that time. The timeline has {:.3} s, in steps of {:.3} s.",
            grid.tick_nanos as f64 * f64::from(grid.ticks) / 1e9,
            grid.tick_nanos as f64 / 1e9
        );
        if let Some(wanted) = &wanted {
            let known: Vec<_> = phases(&profile.threads).into_keys().collect();
            if let Some(absent) = wanted.first_unmatched(&known) {
                anyhow::bail!(
                    "there is no phase {absent}. Choose from {}; MPI_Pcontrol(N) starts phase N.",
                    ranges(known)
                );
            }
        }
        Ok(Self { ticks, is_cut: time.is_some(), phases: wanted })
    }

    pub fn has_phase(&self, phase: u32) -> bool {
        self.phases.as_ref().is_none_or(|set| set.contains(phase))
    }

    /// The parts of a thread's timeline that are inside.
    pub fn spans<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = Span> + 'a {
        self.spans_between(thread, self.ticks.clone())
    }

    fn spans_between(&self, thread: &Thread, ticks: Range<u32>) -> impl Iterator<Item = Span> {
        // Most queries go through all of it once, and that needs no list.
        let is_all = ticks.start <= thread.timeline.ticks.start;
        let list = if is_all { &[] } else { &thread.timeline[..] };
        let later =
            list[list.partition_point(|span| span.ticks().end <= ticks.start)..].iter().copied();
        let spans = later.chain(thread.timeline.unpack().take_while(move |_| is_all));
        let spans = spans.take_while(move |span| span.start < ticks.end);
        spans.filter_map(move |span| {
            let (start, end) = (span.start.max(ticks.start), span.ticks().end.min(ticks.end));
            (start < end && self.has_phase(span.phase)).then(|| Span {
                start,
                length: end - start,
                ..span
            })
        })
    }
}

impl Selected<'_> {
    /// Visits a thread's wall time by path, with whether it was then in the kernel below that path.
    pub(super) fn visit_times(
        &self,
        thread: &Thread,
        ticks: Range<u32>,
        mut visit: impl FnMut(NodeId, u64, bool),
    ) {
        for piece in thread.recent.between(ticks.clone()) {
            for &(node, nanos) in piece {
                visit(node, nanos, false);
            }
        }
        for Span { node, length, in_kernel, .. } in self.window.spans_between(thread, ticks) {
            visit(node, u64::from(length).saturating_mul(self.profile.grid.tick_nanos), in_kernel);
        }
    }

    /// Visits a thread's costs on all paths, in focus or not, in `ticks` or else the whole run.
    /// A visitor and not an iterator, since large jobs have millions.
    pub(super) fn visit_costs(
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

    pub fn shows(&self, metric: Metric, thread: &Thread) -> bool {
        metric != Metric::Wall || !thread.is_helper || self.has_helpers
    }

    /// Like `visit_costs`, with a helper's wall time too.
    pub(super) fn visit_all_costs(
        &self,
        metric: Metric,
        thread: &Thread,
        ticks: Option<Range<u32>>,
        mut visit: impl FnMut(NodeId, u64),
    ) {
        match (metric, ticks) {
            (_, None) => metric
                .costs(thread)
                .flat_map(Costs::iter)
                .for_each(|(node, cost)| visit(node, cost)),
            (Metric::Counter(index), Some(ticks)) => {
                self.bursts(index, thread, ticks).for_each(|burst| visit(burst.node, burst.events))
            }
            (_, Some(ticks)) => self.visit_times(thread, ticks, |node, nanos, in_kernel| {
                if metric == Metric::Wall || self.classes[node.index()].state == State::Running {
                    visit(self.charged(node, in_kernel), nanos);
                }
            }),
        }
    }

    /// A counter's samples in `ticks`. One that is past the grid's end counts for its last tick.
    pub(super) fn bursts(
        &self,
        counter: usize,
        thread: &Thread,
        ticks: Range<u32>,
    ) -> impl Iterator<Item = Burst> {
        let (last, bursts) = (
            self.profile.grid.ticks.saturating_sub(1),
            thread.counts[counter].iter().flat_map(|count| &count.bursts),
        );
        let bursts = bursts.map(move |&burst| Burst { tick: burst.tick.min(last), ..burst });
        bursts
            .filter(move |burst| ticks.contains(&burst.tick) && self.window.has_phase(burst.phase))
    }

    /// Kernel time has only a guess at its stack, so it is charged to a path of its own.
    pub(super) fn charged(&self, node: NodeId, in_kernel: bool) -> NodeId {
        self.kernel_node.filter(|_| in_kernel).unwrap_or(node)
    }

    /// `None` for the whole run, whose totals are exact.
    pub(super) fn ticks(&self) -> Option<Range<u32>> {
        self.is_timed.then(|| self.window.ticks.clone())
    }
}
