//! Part of one thread's timeline, as a journal has it. Tick `n` is `n` sampling periods after 1970.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{NodeId, PackedSpans, Span, extend_timeline};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Track {
    pub thread: u32,
    /// It has only the ticks that are multiples of this, and a counter's samples added up between those.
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

/// One pulse for each event and phase in each `step` ticks. It is drawn by weight, and gets all of that.
fn thinned(mut pulses: Vec<Pulse>, step: u64) -> Vec<Pulse> {
    let key = |pulse: &Pulse| (pulse.tick / step, pulse.event, pulse.phase);
    pulses.sort_by_key(key);
    let one = |all: &[Pulse]| {
        let weight = all.iter().fold(0u64, |sum, pulse| sum.saturating_add(pulse.weight));
        let seed = [all[0].tick, all[0].node.0.into(), weight].map(u64::to_le_bytes);
        let mut left = xxhash_rust::xxh3::xxh3_64(seed.as_flattened()) % weight.max(1);
        let drawn = all
            .iter()
            .find(|pulse| left.checked_sub(pulse.weight).map(|less| left = less).is_none());
        Pulse { weight, ..*drawn.unwrap_or(&all[0]) }
    };
    pulses.chunk_by(|a, b| key(a) == key(b)).map(one).collect()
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
        if step > 1 {
            pulses = thinned(pulses, step);
        }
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
        let pulses = tracks.iter().flat_map(Self::pulses);
        Self::new(
            thread,
            stride,
            tracks.iter().flat_map(Self::stretches).filter(is_kept).collect(),
            pulses.collect(),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thinning_keeps_a_counters_whole_weight_in_each_phase_and_draws_its_paths_fairly() {
        // No tick is a multiple of the stride, and path 1 has a quarter of the weight.
        let pulse = |tick: u64| {
            let (node, weight) = if tick % 16 == 3 { (1, 10) } else { (0, 30) };
            Pulse {
                tick,
                event: 0,
                node: NodeId(node),
                phase: 1 + u32::from(tick > 64_000),
                weight,
            }
        };
        let pulses = (0..=64_016).filter(|tick| [3, 9].contains(&(tick % 16))).map(pulse);
        let fine = Track::new(0, 1, Vec::new(), pulses.collect());
        let kept: Vec<_> = Track::joined(0, 16, &[fine]).pulses().collect();
        let weight =
            |is: fn(&&Pulse) -> bool| kept.iter().filter(is).map(|pulse| pulse.weight).sum::<u64>();
        assert_eq!(
            [kept.len() as u64, weight(|_| true), weight(|pulse| pulse.phase == 2)],
            [4001, 160_040, 40]
        );
        assert!((36_000..44_000).contains(&weight(|pulse| pulse.node.0 == 1)));
    }
}
