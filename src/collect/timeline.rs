//! What each thread does at the instants of a grid that all hosts share.
//!
//! Tick `n` is `n` sampling periods after 1970. A long run keeps only every second, fourth or
//! later tick, so what threads do at one moment can still be compared.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::NodeId;
use crate::store::{Batch, Pulse, Stretch, Track};

/// The stride doubles whenever the run has this many strides behind it: 131 s at 499 Hz.
const TICKS_BEFORE_THINNING: u64 = 1 << 16;

/// What a thread is doing.
#[derive(Clone, Copy, PartialEq)]
pub struct Doing {
    pub node: NodeId,
    pub phase: u32,
    /// It gave no sample, and `node` is where it entered the kernel.
    pub in_kernel: bool,
}

pub struct Timeline {
    pub period: u64,
    first_tick: u64,
    stride: u64,
    stretches: FxHashMap<u32, Vec<(Range<u64>, Doing)>>,
    pulses: FxHashMap<u32, Vec<(u64, Pulse)>>,
}

impl Timeline {
    pub fn new(period: u64, now: u64) -> Self {
        let (stretches, pulses) = Default::default();
        Self { period, first_tick: now / period, stride: 1, stretches, pulses }
    }

    /// The ticks that stand for the instants in this time.
    pub fn ticks(&self, time: Range<u64>) -> Range<u64> {
        let next = |time: u64| time.div_ceil(self.period * self.stride) * self.stride;
        next(time.start)..next(time.end)
    }

    pub fn stride(&self) -> u64 {
        self.stride
    }

    pub fn mark(&mut self, thread: u32, ticks: Range<u64>, doing: Doing) {
        if ticks.is_empty() {
            return;
        }
        let stretches = self.stretches.entry(thread).or_default();
        match stretches.last_mut() {
            Some((last, same)) if last.end == ticks.start && *same == doing => last.end = ticks.end,
            _ => stretches.push((ticks, doing)),
        }
    }

    /// A counter's sample. Its `delay` is filled in later.
    pub fn pulse(&mut self, thread: u32, time: u64, pulse: Pulse) {
        let tick = time / self.period;
        if tick.is_multiple_of(self.stride) {
            let pulse = Pulse { weight: pulse.weight.saturating_mul(self.stride), ..pulse };
            self.pulses.entry(thread).or_default().push((tick, pulse));
        }
    }

    pub fn fill(&mut self, batch: &mut Batch, now: u64) {
        let mut threads: Vec<_> =
            self.stretches.keys().chain(self.pulses.keys()).copied().collect();
        threads.sort_unstable();
        threads.dedup();
        batch.tracks.extend(threads.into_iter().map(|thread| {
            let mut stretches = self.stretches.remove(&thread).unwrap_or_default();
            stretches.sort_by_key(|(ticks, _)| ticks.start);
            let pulses = self.pulses.remove(&thread).unwrap_or_default();
            let starts = stretches.iter().map(|(ticks, _)| ticks.start);
            let start = starts.chain(pulses.iter().map(|(tick, _)| *tick)).min().unwrap_or(0);
            let mut end = start;
            let stretches =
                stretches.into_iter().map(|(ticks, Doing { node, phase, in_kernel })| {
                    let first = ticks.start.max(end);
                    let gap = first - std::mem::replace(&mut end, ticks.end.max(first));
                    Stretch { gap: gap as u32, ticks: (end - first) as u32, node, phase, in_kernel }
                });
            let pulses = pulses
                .into_iter()
                .map(|(tick, pulse)| Pulse { delay: (tick - start) as u32, ..pulse });
            Track { thread, start, stretches: stretches.collect(), pulses: pulses.collect() }
        }));
        batch.host.stride = self.stride as u32;
        if (now / self.period).saturating_sub(self.first_tick) > TICKS_BEFORE_THINNING * self.stride
        {
            self.stride *= 2;
        }
    }
}
