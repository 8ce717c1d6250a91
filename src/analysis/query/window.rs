//! The part of the timeline that `--time` and `--phase` select.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::ensure;

use super::number_set::NumberSet;
use crate::model::{Profile, Span, Thread, ranges};

#[derive(Clone, Debug)]
pub struct Window {
    pub ticks: Range<u32>,
    /// `--time` was given.
    pub is_cut: bool,
    phases: Option<NumberSet>,
}

/// The length of each phase in ticks, summed over the workers.
pub fn phases<'a>(threads: impl IntoIterator<Item = &'a Thread>) -> BTreeMap<u32, u64> {
    let mut ticks = BTreeMap::new();
    let mut add =
        |(phase, length): (u32, u32)| *ticks.entry(phase).or_default() += u64::from(length);
    for Thread { timeline, .. } in threads.into_iter().filter(|thread| !thread.is_helper) {
        match timeline.outline.phase {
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

    /// The spans of a thread's timeline, clipped to the window.
    pub fn spans<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = Span> + 'a {
        self.spans_between(thread, self.ticks.clone())
    }

    pub fn spans_between(&self, thread: &Thread, ticks: Range<u32>) -> impl Iterator<Item = Span> {
        // Most queries read the timeline once from its start, which can be done while unpacking it.
        // Only a later start needs the unpacked list, for a binary search.
        let is_all = ticks.start <= thread.timeline.outline.start;
        let list = if is_all { &[] } else { &thread.timeline[..] };
        let later =
            list[list.partition_point(|span| span.ticks().end <= ticks.start)..].iter().copied();
        let spans = later.chain(thread.timeline.unpack().take_while(move |_| is_all));
        let spans = spans.take_while(move |span| span.start < ticks.end);
        spans.filter_map(move |span| self.clip(span, &ticks))
    }

    /// The part of `span` that is in `ticks` and in a wanted phase.
    pub fn clip(&self, span: Span, ticks: &Range<u32>) -> Option<Span> {
        let (start, end) = (span.start.max(ticks.start), span.ticks().end.min(ticks.end));
        (start < end && self.has_phase(span.phase)).then(|| Span {
            start,
            length: end - start,
            ..span
        })
    }
}
