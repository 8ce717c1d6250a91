//! A stretch of the run, or some of its phases.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::ensure;

use super::NumberSet;
use crate::model::{Profile, Span, Thread, ranges};

#[derive(Clone, Debug)]
pub struct Window {
    pub ticks: Range<u32>,
    phases: Option<NumberSet>,
}

/// Each phase's ticks on the workers.
pub fn phases<'a>(threads: impl IntoIterator<Item = &'a Thread>) -> BTreeMap<u32, u64> {
    let mut ticks = BTreeMap::new();
    for span in
        threads.into_iter().filter(|thread| !thread.is_helper).flat_map(|thread| &thread.timeline)
    {
        *ticks.entry(span.phase).or_default() += u64::from(span.length);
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
        Ok(Self { ticks, phases: wanted })
    }

    pub fn holds(&self, tick: u32, phase: u32) -> bool {
        self.ticks.contains(&tick) && self.phases.as_ref().is_none_or(|set| set.contains(phase))
    }

    /// The parts of a thread's timeline that are inside.
    pub fn spans<'a>(&'a self, thread: &'a Thread) -> impl Iterator<Item = Span> + 'a {
        thread.timeline.iter().filter_map(|span| {
            let (start, end) =
                (span.start.max(self.ticks.start), span.ticks().end.min(self.ticks.end));
            (start < end && self.holds(start, span.phase)).then(|| Span {
                start,
                length: end - start,
                ..*span
            })
        })
    }
}
