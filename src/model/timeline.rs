//! What each thread did when: at instants one tick apart, on one axis for the whole job.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::NodeId;

/// A profile keeps about this many ticks on all its threads together...
pub const JOB_INSTANTS: u64 = 1 << 24;
/// ...but is not thinned below this many on each, which a diagnosis needs.
pub const FEWEST_TICKS: u64 = 128;

/// Tick 0 is the start of the run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    pub tick_nanos: u64,
    pub ticks: u32,
}

/// Ticks in a row at which a thread did the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub start: u32,
    pub length: u32,
    pub node: NodeId,
    pub phase: u32,
    /// It ran in the kernel without samples. `node` is the best guess at where it went in.
    pub in_kernel: bool,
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

/// Events of a counter, at the tick of their sample.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Burst {
    pub tick: u32,
    pub node: NodeId,
    pub phase: u32,
    pub events: u64,
}
