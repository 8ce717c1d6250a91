//! One thread's timeline. A stored one stays packed until it is needed as a list.

use std::ops::{Deref, Range};
use std::sync::OnceLock;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Id, PackedSpans, Span, TICK_LIMIT};

/// Ascending, with gaps where the thread was not measured.
#[derive(Clone, Debug, Default)]
pub struct Spans {
    packed: PackedSpans,
    list: OnceLock<Vec<Span>>,
    /// From the first to the last.
    pub ticks: Range<u32>,
    /// One past the highest id of a path.
    pub end: usize,
    /// The only one that it has, with its ticks.
    pub phase: Option<(u32, u32)>,
}

impl Spans {
    /// `None` if a span is empty or past the limit.
    fn of(packed: PackedSpans) -> Option<Self> {
        let first = packed.iter().next().unwrap_or_default();
        let (mut ticks, mut end, mut phase) = (first.start..first.start, 0, Some((first.phase, 0)));
        for span in packed.iter() {
            (span.length > 0 && span.ticks().end <= TICK_LIMIT).then_some(())?;
            (ticks.end, end) = (span.ticks().end, end.max(span.node.index() + 1));
            phase = phase.filter(|own| own.0 == span.phase).map(|own| (own.0, own.1 + span.length));
        }
        Some(Self { packed, list: OnceLock::new(), ticks, end, phase })
    }

    /// Does not make the list.
    pub fn unpack(&self) -> impl Iterator<Item = Span> {
        self.packed.iter()
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed.bytes()
    }
}

impl From<&[Span]> for Spans {
    fn from(spans: &[Span]) -> Self {
        Self::of(PackedSpans::of(spans)).unwrap_or_default()
    }
}

impl Deref for Spans {
    type Target = [Span];

    fn deref(&self) -> &[Span] {
        self.list.get_or_init(|| self.unpack().collect())
    }
}

impl PartialEq for Spans {
    fn eq(&self, other: &Self) -> bool {
        self.packed == other.packed
    }
}

impl Serialize for Spans {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.packed.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Spans {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::of(PackedSpans::deserialize(from)?).ok_or_else(|| Error::custom("too long"))
    }
}
