//! A timeline as it is stored: for most spans, only the path.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{NodeId, Span, varint};

/// Three numbers follow: a gap, and the phase and `in_kernel` from here on.
const CHANGE: u64 = 0;
/// The next span's length follows. Otherwise that is 1.
const LENGTH: u64 = 1;
/// Any other number is this much more than a span's path.
const FIRST_NODE: u64 = 2;
/// What comes before the first.
const START: Span = Span { start: 0, length: 0, node: NodeId(0), phase: 1, in_kernel: false };

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PackedSpans(Box<[u8]>);

fn unpack(mut bytes: &[u8]) -> impl Iterator<Item = Span> {
    let mut span = START;
    std::iter::from_fn(move || {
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
                    return Some(span);
                }
            }
        }
    })
}

impl PackedSpans {
    /// They must ascend without overlapping.
    pub fn of(spans: &[Span]) -> Self {
        let (mut bytes, mut last) = (Vec::with_capacity(3 * spans.len()), START);
        let mut push =
            |numbers: &[u64]| numbers.iter().for_each(|&number| varint::push(&mut bytes, number));
        for &span in spans {
            let gap = span.start.saturating_sub(last.ticks().end);
            if (gap, span.phase, span.in_kernel) != (0, last.phase, last.in_kernel) {
                push(&[CHANGE, gap.into(), span.phase.into(), span.in_kernel.into()]);
            }
            if span.length != 1 {
                push(&[LENGTH, span.length.into()]);
            }
            push(&[FIRST_NODE + u64::from(span.node.0)]);
            last = span;
        }
        Self(bytes.as_slice().into())
    }

    pub fn iter(&self) -> impl Iterator<Item = Span> {
        unpack(&self.0)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

impl Serialize for PackedSpans {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for PackedSpans {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Ok(Self(<&[u8]>::deserialize(from)?.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn spans_come_back_as_they_were(
            shapes in prop::collection::vec((0..2u32, 1..4u32, 0..40_000u32, 1..3u32, any::<bool>()), 0..50),
        ) {
            let spans = shapes.into_iter().scan(0, |end, (gap, length, node, phase, in_kernel)| {
                *end += gap + length;
                Some(Span { start: *end - length, length, node: NodeId(node), phase, in_kernel })
            });
            let spans: Vec<_> = spans.collect();
            prop_assert_eq!(PackedSpans::of(&spans).iter().collect::<Vec<_>>(), spans);
        }
    }
}
