//! What each thread does at the instants of a grid that all hosts share.
//!
//! Tick `n` is `n` first sampling periods after 1970. A long or large run keeps only every second,
//! fourth or later tick, so what threads do at one moment can still be compared.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{FEWEST_TICKS, JOB_INSTANTS};
use crate::store::{Batch, Pulse, Stretch, Track};

/// The stride doubles whenever the run has this many strides behind it: 131 s at 499 Hz...
const TICKS_BEFORE_THINNING: u64 = 1 << 16;
/// ...or its threads have this many together, or twice the host's share of what a profile keeps.
const HOST_INSTANTS: u64 = 1 << 22;

pub struct Timeline {
    pub period: u64,
    /// This host's part of the job's ranks.
    pub share: f64,
    /// From the start to the latest that was measured.
    measured: Range<u64>,
    stride: u64,
    /// On all threads together.
    marked: u64,
    threads: FxHashMap<u32, (Vec<Stretch>, Vec<Pulse>)>,
}

impl Timeline {
    pub fn new(period: u64, now: u64) -> Self {
        Self {
            period,
            share: 1.0,
            measured: now / period..now / period,
            stride: 1,
            marked: 0,
            threads: FxHashMap::default(),
        }
    }

    /// The ticks that stand for the instants in this time.
    pub fn ticks(&self, time: Range<u64>) -> Range<u64> {
        let next = |time: u64| time.div_ceil(self.period * self.stride) * self.stride;
        next(time.start)..next(time.end)
    }

    pub fn stride(&self) -> u64 {
        self.stride
    }

    /// Only right after a flush.
    pub fn thin_to(&mut self, stride: u64) {
        self.stride = self.stride.max(stride);
    }

    pub fn mark(&mut self, thread: u32, stretch: Stretch) {
        if stretch.ticks.is_empty() {
            return;
        }
        self.measured.end = self.measured.end.max(stretch.ticks.end);
        self.marked += stretch.ticks.end - stretch.ticks.start;
        let stretches = &mut self.threads.entry(thread).or_default().0;
        match stretches.last_mut() {
            Some(last)
                if Stretch { ticks: last.ticks.end..stretch.ticks.end, ..*last } == stretch =>
            {
                last.ticks.end = stretch.ticks.end
            }
            _ => stretches.push(stretch),
        }
    }

    pub fn pulse(&mut self, thread: u32, pulse: Pulse) {
        self.threads.entry(thread).or_default().1.push(pulse);
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        batch.host.stride = self.stride as u32;
        let tracks = self.threads.drain().map(|(thread, (stretches, pulses))| {
            Track::new(thread, batch.host.stride, stretches, pulses)
        });
        batch.tracks.extend(tracks);
        batch.tracks.sort_unstable_by_key(|track| track.thread);
        let age = (self.measured.end - self.measured.start) / self.stride;
        let allowed = HOST_INSTANTS.min((2.0 * self.share * JOB_INSTANTS as f64) as u64);
        if age > TICKS_BEFORE_THINNING
            || age > 2 * FEWEST_TICKS && self.marked / self.stride > allowed
        {
            self.stride *= 2;
        }
    }
}
