//! Part of one thread's timeline, as a journal has it. Tick `n` is `n` first sampling periods after 1970.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::{Burst, Span, Thinning, Timeline};

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub thread: u32,
    /// Which of the journal's ticks the timeline has.
    pub thinning: Thinning,
    pub timeline: Timeline,
    /// The samples of counters, by event. Their ticks are the journal's.
    pub bursts: BTreeMap<u32, Vec<Burst>>,
}

impl Track {
    /// The `spans` are already in the ticks that `thinning` keeps.
    pub fn new(
        thread: u32,
        thinning: Thinning,
        spans: Vec<Span>,
        bursts: BTreeMap<u32, Vec<Burst>>,
    ) -> Self {
        let bursts = bursts.into_iter().map(|(event, own)| (event, thinning.bursts(own))).collect();
        Self { thread, thinning, timeline: Timeline::new(spans), bursts }
    }

    /// The journal's ticks from the first span to the end of the last.
    pub fn ticks(&self) -> Range<u64> {
        self.original(self.timeline.outline.start..self.timeline.outline.end)
    }

    fn original(&self, ticks: Range<u32>) -> Range<u64> {
        self.thinning.original(ticks.start)..self.thinning.original(ticks.end)
    }

    /// The spans in the ticks that another `thinning` keeps.
    pub fn spans(&self, thinning: Thinning) -> impl Iterator<Item = Span> {
        self.timeline
            .unpack()
            .filter_map(move |span| thinning.span(self.original(span.ticks()), span))
    }

    pub fn packed_bytes(&self) -> usize {
        self.timeline.packed().len()
            + self.timeline.packed_delays().len()
            + 8 * self.bursts.values().map(Vec::len).sum::<usize>()
    }

    /// All of a thread's `tracks` as one, with a `stride` that is a multiple of theirs.
    pub fn joined(thread: u32, stride: u32, tracks: &[Self]) -> Self {
        let first = tracks.iter().map(|track| track.thinning.first).min().unwrap_or(0);
        let thinning = Thinning::from_multiple(first, stride.into());
        let mut bursts = BTreeMap::<u32, Vec<Burst>>::new();
        for (&event, more) in tracks.iter().flat_map(|track| &track.bursts) {
            bursts.entry(event).or_default().extend(more);
        }
        let spans = tracks.iter().flat_map(|track| track.spans(thinning));
        Self::new(thread, thinning, spans.collect(), bursts)
    }
}
