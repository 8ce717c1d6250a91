//! Part of one thread's timeline, as a journal has it. Tick `n` is `n` sampling periods after 1970.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{NodeId, PackedSpans, Span, extend_timeline};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub thread: u32,
    /// It has only the ticks that are multiples of this.
    pub stride: u32,
    /// The ticks from the first that it has to the last that it stands for.
    pub ticks: Range<u64>,
    /// In strides from the first tick.
    spans: PackedSpans,
    /// With their ticks counted from the first.
    pulses: Vec<Pulse>,
}

/// Ticks in a row at which a thread did the same.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    pub ticks: Range<u64>,
    pub node: NodeId,
    pub phase: u32,
    /// It gave no sample, and `node` is where it entered the kernel.
    pub in_kernel: bool,
}

/// A counter's sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pulse {
    pub tick: u64,
    pub event: u32,
    pub node: NodeId,
    pub phase: u32,
    pub weight: u64,
}

impl Track {
    /// Of stretches that overlap, the one that starts first counts.
    pub fn new(
        thread: u32,
        stride: u32,
        mut stretches: Vec<Stretch>,
        mut pulses: Vec<Pulse>,
    ) -> Self {
        let (step, mut spans) = (u64::from(stride.max(1)), Vec::<Span>::new());
        stretches.sort_by_key(|stretch| stretch.ticks.start);
        let starts = stretches.iter().take(1).map(|stretch| stretch.ticks.start);
        let first = starts.chain(pulses.iter().map(|pulse| pulse.tick)).min().unwrap_or(0) / step;
        let mut end = 0;
        for Stretch { ticks, node, phase, in_kernel } in stretches {
            let [start, next] = [ticks.start, ticks.end]
                .map(|tick| ((tick.div_ceil(step).saturating_sub(first)) as u32).max(end));
            extend_timeline(
                &mut spans,
                Span { start, length: next.saturating_sub(start), node, phase, in_kernel },
            );
            end = next;
        }
        pulses.iter_mut().for_each(|pulse| pulse.tick -= first * step);
        let ticks = first * step..(first + u64::from(end)).saturating_mul(step);
        Self { thread, stride, ticks, spans: PackedSpans::of(&spans), pulses }
    }

    pub fn stretches(&self) -> impl Iterator<Item = Stretch> {
        let tick = |at: u32| {
            self.ticks
                .start
                .saturating_add(u64::from(at) * u64::from(self.stride))
                .min(self.ticks.end)
        };
        self.spans.iter().map(move |span @ Span { node, phase, in_kernel, .. }| Stretch {
            ticks: tick(span.start)..tick(span.ticks().end),
            node,
            phase,
            in_kernel,
        })
    }

    pub fn pulses(&self) -> impl Iterator<Item = Pulse> {
        self.pulses
            .iter()
            .map(|&pulse| Pulse { tick: self.ticks.start.saturating_add(pulse.tick), ..pulse })
    }

    pub fn packed_bytes(&self) -> usize {
        self.spans.bytes() + 8 * self.pulses.len()
    }

    /// All of a thread's `tracks` as one, with a `stride` that is a multiple of theirs.
    pub fn joined(thread: u32, stride: u32, tracks: &[Self]) -> Self {
        let step = u64::from(stride.max(1));
        let is_kept = |stretch: &Stretch| {
            stretch.ticks.start.div_ceil(step) < stretch.ticks.end.div_ceil(step)
        };
        let pulses = tracks.iter().flat_map(|track| {
            let scale = step / u64::from(track.stride.max(1));
            let kept = track.pulses().filter(|pulse| pulse.tick.is_multiple_of(step));
            kept.map(move |pulse| Pulse { weight: pulse.weight.saturating_mul(scale), ..pulse })
        });
        Self::new(
            thread,
            stride,
            tracks.iter().flat_map(Self::stretches).filter(is_kept).collect(),
            pulses.collect(),
        )
    }
}
