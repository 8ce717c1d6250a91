//! What a thread did when: its call path at instants that are one tick apart.
//!
//! A timeline is packed as varints, and most spans need only one, for their path. The number
//! `FIRST_NODE + n` is a span of one tick on path `n`, right after the span before. `LENGTH` and
//! `CHANGE` come before a span that differs in more than its path.
//!
//! The spans' delays are packed apart, since they compress best among themselves. Each span has one
//! number: 0 for no delay, and otherwise 1 more than the zigzag-coded change from the last delay.

use std::num::NonZeroU16;
use std::ops::{Deref, Range};
use std::sync::OnceLock;

use super::ids::NodeId;
use super::varint;

/// Three numbers follow: the ticks of a gap, and the phase and `in_kernel` from here on.
const CHANGE: u64 = 0;
/// The next span's length follows.
const LENGTH: u64 = 1;
const FIRST_NODE: u64 = 2;
/// What the first span is compared with.
const START: Span =
    Span { start: 0, length: 0, node: NodeId(0), phase: 1, in_kernel: false, delay: None };

/// The ticks of a profile. Tick 0 is the start of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Grid {
    pub tick_nanos: u64,
    pub ticks: u32,
}

/// How long after a tick the sample for that tick was taken.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay(NonZeroU16);

impl Delay {
    /// The precision of a delay. A sample's own time is hardly more exact.
    pub const NANOS: u64 = 4000;

    /// `None` past a quarter of a second.
    pub fn from_nanos(nanos: u64) -> Option<Self> {
        Self::from_steps(u16::try_from(nanos / Self::NANOS).ok()?)
    }

    fn from_steps(steps: u16) -> Option<Self> {
        NonZeroU16::new(steps.wrapping_add(1)).map(Self)
    }

    /// The delay in units of [`Self::NANOS`].
    pub fn steps(self) -> u16 {
        self.0.get() - 1
    }
}

/// Ticks in a row at which a thread did the same.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: u32,
    pub length: u32,
    pub node: NodeId,
    pub phase: u32,
    /// Format 1 marks time in the kernel so. Its `node` is only a guess at where the thread went in,
    /// and its totals have that time under a `[kernel]` without a stack.
    pub in_kernel: bool,
    /// `None` off the CPU, where the span tells the state at the ticks themselves, and in format 1.
    pub delay: Option<Delay>,
}

/// Events of a counter, at the tick of their sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Burst {
    pub tick: u64,
    pub node: NodeId,
    pub phase: u32,
    pub events: u64,
}

/// One thread's spans, ascending, with gaps where the thread was not measured.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    packed: Box<[u8]>,
    /// Empty if no span has a delay.
    delays: Box<[u8]>,
    /// The spans as a slice, once a query has needed that.
    list: OnceLock<Vec<Span>>,
    pub outline: Outline,
}

/// What is known of a timeline without unpacking it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outline {
    /// The ticks at which the first span starts and the last one ends.
    pub start: u32,
    pub end: u32,
    /// One past the highest id of a path.
    pub paths: u32,
    /// If all spans have one phase: that phase, and the sum of their lengths.
    pub phase: Option<(u32, u32)>,
}

impl Span {
    pub fn ticks(&self) -> Range<u32> {
        self.start..self.start.saturating_add(self.length)
    }
}

/// Appends `span`, as part of the last one if it continues that.
pub fn extend_timeline(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut() {
        _ if span.length == 0 => {}
        Some(last) if Span { start: last.ticks().end, length: span.length, ..*last } == span => {
            last.length += span.length;
        }
        _ => spans.push(span),
    }
}

impl Timeline {
    /// The spans can come in any order. Where two overlap, the one that starts first counts.
    pub fn new(mut spans: Vec<Span>) -> Self {
        spans.sort_by_key(|span| span.start);
        let mut joined = Vec::<Span>::with_capacity(spans.len());
        for span in spans {
            let start = span.start.max(joined.last().map_or(0, |last| last.ticks().end));
            let length = span.ticks().end.saturating_sub(start);
            extend_timeline(&mut joined, Span { start, length, ..span });
        }
        let (packed, delays) = (pack(&joined), pack_delays(&joined));
        Self { packed, delays, list: OnceLock::new(), outline: Outline::of(joined) }
    }

    /// Checking the `outline` would mean unpacking every span of a profile to show its summary. So it
    /// is taken as stated, and `unpack` stays within it, whatever `packed` holds.
    pub fn from_packed(packed: Vec<u8>, delays: Vec<u8>, outline: Outline) -> Self {
        Self { packed: packed.into(), delays: delays.into(), list: OnceLock::new(), outline }
    }

    pub fn packed(&self) -> &[u8] {
        &self.packed
    }

    pub fn packed_delays(&self) -> &[u8] {
        &self.delays
    }

    /// Goes through the spans without keeping them, unlike the slice that `deref` gives.
    pub fn unpack(&self) -> impl Iterator<Item = Span> {
        let Outline { start, end, paths, .. } = self.outline;
        unpack(&self.packed, &self.delays).take_while(move |span| {
            (start..end).contains(&span.start)
                && (1..=end - span.start).contains(&span.length)
                && span.node.0 < paths
        })
    }
}

impl Outline {
    /// An outline that any spans fit in.
    pub const WIDEST: Self = Self { start: 0, end: u32::MAX, paths: u32::MAX, phase: None };

    pub fn of(spans: impl IntoIterator<Item = Span>) -> Self {
        let mut spans = spans.into_iter().peekable();
        let Span { start, phase, .. } = spans.peek().copied().unwrap_or_default();
        let empty = Self { start, end: start, paths: 0, phase: Some((phase, 0)) };
        spans.fold(empty, |Self { paths, phase, .. }, span| Self {
            start,
            end: span.ticks().end,
            paths: paths.max(span.node.0.saturating_add(1)),
            phase: phase.filter(|own| own.0 == span.phase).map(|own| (own.0, own.1 + span.length)),
        })
    }
}

impl Deref for Timeline {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        self.list.get_or_init(|| self.unpack().collect())
    }
}

impl PartialEq for Timeline {
    fn eq(&self, other: &Self) -> bool {
        self.packed == other.packed && self.delays == other.delays
    }
}

fn pack(spans: &[Span]) -> Box<[u8]> {
    let (mut bytes, mut last) = (Vec::with_capacity(3 * spans.len()), START);
    let mut push =
        |numbers: &[u64]| numbers.iter().for_each(|&number| varint::push(&mut bytes, number));
    for &span in spans {
        let gap = span.start - last.ticks().end;
        if (gap, span.phase, span.in_kernel) != (0, last.phase, last.in_kernel) {
            push(&[CHANGE, gap.into(), span.phase.into(), span.in_kernel.into()]);
        }
        if span.length != 1 {
            push(&[LENGTH, span.length.into()]);
        }
        push(&[FIRST_NODE + u64::from(span.node.0)]);
        last = span;
    }
    bytes.as_slice().into()
}

fn pack_delays(spans: &[Span]) -> Box<[u8]> {
    let used = spans.iter().rposition(|span| span.delay.is_some()).map_or(0, |last| last + 1);
    let (mut bytes, mut last) = (Vec::with_capacity(used), 0);
    for span in &spans[..used] {
        let code = span.delay.map_or(0, |delay| {
            let change = delay.steps().wrapping_sub(std::mem::replace(&mut last, delay.steps()));
            1 + u64::from((change << 1) ^ (change as i16 >> 15) as u16)
        });
        varint::push(&mut bytes, code);
    }
    bytes.as_slice().into()
}

#[inline]
fn unpack(mut bytes: &[u8], mut delays: &[u8]) -> impl Iterator<Item = Span> {
    let (mut span, mut steps) = (START, 0u16);
    std::iter::from_fn(
        #[inline(always)]
        move || {
            (span.start, span.length) = (span.ticks().end, 1);
            loop {
                let code = varint::take(&mut bytes)?;
                let mut next = || varint::take(&mut bytes).map(|number| number as u32);
                match code {
                    CHANGE => {
                        span.start = span.start.saturating_add(next()?);
                        (span.phase, span.in_kernel) = (next()?, next()? > 0);
                    }
                    LENGTH => span.length = next()?,
                    _ => {
                        span.node = NodeId((code - FIRST_NODE) as u32);
                        let zigzag = varint::take(&mut delays).and_then(|code| code.checked_sub(1));
                        span.delay = zigzag.map(|code| code as u16).and_then(|code| {
                            steps = steps.wrapping_add((code >> 1) ^ (code & 1).wrapping_neg());
                            Delay::from_steps(steps)
                        });
                        return Some(span);
                    }
                }
            }
        },
    )
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_stay_within_the_stated_outline(bytes in prop::collection::vec(0..12u8, 0..40), start in 0..3u32) {
            let timeline = Timeline::from_packed(bytes.clone(), bytes, Outline { start, end: 20, paths: 8, phase: None });
            let is_within = |span: Span| span.start >= start && span.ticks().end <= 20 && span.node.0 < 8;
            prop_assert!(timeline.unpack().all(|span| span.length > 0 && is_within(span)));
        }

        #[test]
        fn each_tick_keeps_the_span_that_started_first(
            shapes in prop::collection::vec((0..60u32, 0..5u32, 0..40_000u32, 1..3u32, any::<bool>(), 0..400_000_000u64), 0..50),
        ) {
            let spans = shapes.into_iter().map(|(start, length, node, phase, in_kernel, nanos)| {
                Span { start, length, node: NodeId(node), phase, in_kernel, delay: Delay::from_nanos(nanos) }
            });
            let spans: Vec<_> = spans.collect();
            let timeline = Timeline::new(spans.clone());
            let stored = Timeline::from_packed(timeline.packed().into(), timeline.packed_delays().into(), timeline.outline);
            let at = |spans: &[Span], tick| {
                let covering = spans.iter().filter(|span| span.ticks().contains(&tick));
                covering.min_by_key(|span| span.start).map(|span| (span.node, span.phase, span.in_kernel, span.delay))
            };
            for tick in 0..70 {
                prop_assert_eq!(at(&stored, tick), at(&spans, tick));
            }
        }
    }
}
