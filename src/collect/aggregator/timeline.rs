//! What each thread does at the instants of a grid that all hosts share.
//!
//! Tick `n` is `n` first sampling periods after 1970. A long or large run keeps only every second,
//! fourth or later tick. This decides when the stride doubles, and `Thinning` does the rest.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{Burst, FEWEST_TICKS, JOB_INSTANTS, Span, Thinning, extend_timeline};
use crate::store::{Batch, Track};

/// The stride doubles whenever a thread could have this many ticks, which is 131 s at 499 Hz.
const TICKS_BEFORE_THINNING: u64 = 1 << 16;
/// It also doubles when all threads together have this many ticks, or twice the host's share of
/// what a profile keeps.
const HOST_INSTANTS: u64 = 1 << 22;

/// What one thread has done since the last flush.
#[derive(Default)]
struct Unflushed {
    spans: Vec<Span>,
    /// The samples of counters, by event.
    bursts: BTreeMap<u32, Vec<Burst>>,
}

pub struct TimelineRecorder {
    pub period: u64,
    /// This host's part of the job's ranks.
    pub share: f64,
    /// The ticks from the start of the run to the latest one that was measured.
    measured: Range<u64>,
    thinning: Thinning,
    /// The ticks that were measured on all threads together, before thinning.
    marked: u64,
    threads: FxHashMap<u32, Unflushed>,
}

impl TimelineRecorder {
    pub fn new(period: u64, now: u64) -> Self {
        Self {
            period,
            share: 1.0,
            measured: now / period..now / period,
            thinning: Thinning::from_multiple(now / period, 1),
            marked: 0,
            threads: FxHashMap::default(),
        }
    }

    /// The ticks that stand for the instants in this time.
    pub fn ticks(&self, time: Range<u64>) -> Range<u64> {
        let kept =
            self.thinning.kept(time.start.div_ceil(self.period)..time.end.div_ceil(self.period));
        self.thinning.original(kept.start)..self.thinning.original(kept.end)
    }

    pub fn stride(&self) -> u64 {
        self.thinning.stride
    }

    /// Call this only right after a flush, since the spans that wait are in the old stride.
    pub fn thin_to(&mut self, stride: u64) {
        self.thinning = Thinning::from_multiple(self.measured.start, stride.max(self.stride()));
    }

    /// Notes that in these `ticks` a thread did what `span` says.
    pub fn mark(&mut self, thread: u32, ticks: Range<u64>, span: Span) {
        let Some(span) = self.thinning.span(ticks.clone(), span) else { return };
        self.measured.end = self.measured.end.max(ticks.end);
        self.marked += ticks.end - ticks.start;
        extend_timeline(&mut self.threads.entry(thread).or_default().spans, span);
    }

    pub fn add_burst(&mut self, thread: u32, event: u32, burst: Burst) {
        self.threads.entry(thread).or_default().bursts.entry(event).or_default().push(burst);
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        let (thinning, stride) = (self.thinning, self.stride());
        batch.host.stride = stride as u32;
        let tracks = self
            .threads
            .drain()
            .map(|(thread, own)| Track::new(thread, thinning, own.spans, own.bursts));
        batch.tracks.extend(tracks);
        batch.tracks.sort_unstable_by_key(|track| track.thread);
        let age = (self.measured.end - self.measured.start) / stride;
        let allowed = HOST_INSTANTS.min((2.0 * self.share * JOB_INSTANTS as f64) as u64);
        if age > TICKS_BEFORE_THINNING || age > 2 * FEWEST_TICKS && self.marked / stride > allowed {
            self.thin_to(2 * stride);
        }
    }
}
