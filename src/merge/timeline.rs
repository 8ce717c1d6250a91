//! The hosts' timelines on one grid.

use serde::{Deserialize, Serialize};

use super::HostJournal;
use super::clocks::Axis;
use crate::model::{
    FEWEST_TICKS, Grid, JOB_INSTANTS, NodeId, Run, Span, Spans, TICK_LIMIT, extend_timeline,
};
use crate::store::{HostRecord, Stretch, Track};

/// How the journals' ticks become the profile's.
#[derive(Serialize, Deserialize)]
pub struct Thinning {
    axis: Axis,
    period: u64,
    /// The first tick of the run.
    origin: u64,
    stride: u64,
    pub grid: Grid,
}

impl Thinning {
    pub fn of(journals: &[HostJournal], axis: Axis, run: &Run) -> Self {
        let period = 1_000_000_000 / u64::from(run.frequency.clamp(1, 1_000_000_000));
        let origin = run.started_unix_nanos / period;
        let mut thinning = Self { axis, period, origin, stride: 1, grid: Grid::default() };
        let end = journals
            .iter()
            .map(|own| thinning.tick(&own.host, own.journal.last_tick))
            .max()
            .unwrap_or(0);
        let all = journals.iter().fold(0u64, |all, own| all.saturating_add(own.journal.ticks));
        let recorded = journals.iter().map(|journal| journal.host.stride.into()).max().unwrap_or(1);
        let for_size = all.div_ceil(JOB_INSTANTS).min(end / FEWEST_TICKS);
        thinning.stride = end.div_ceil(TICK_LIMIT.into()).max(for_size).max(recorded).max(1);
        let tick_nanos = period.saturating_mul(thinning.stride);
        thinning.grid = Grid { tick_nanos, ticks: end.div_ceil(thinning.stride) as u32 };
        thinning
    }

    /// The profile's first tick at or after this one of `host`.
    pub fn tick(&self, host: &HostRecord, tick: u64) -> u64 {
        let placed = self.axis.place(host, tick.saturating_mul(self.period)) / self.period;
        placed.saturating_sub(self.origin).div_ceil(self.stride)
    }

    pub fn spans(
        &self,
        host: &HostRecord,
        tracks: &[Track],
        place: impl Fn(NodeId) -> NodeId,
    ) -> Spans {
        let (mut pieces, mut latest) =
            (Vec::with_capacity(tracks.iter().map(Track::packed_bytes).sum()), None);
        for Stretch { ticks, node, phase, in_kernel } in tracks.iter().flat_map(Track::stretches) {
            let [start, end] = [ticks.start, ticks.end].map(|tick| {
                let known = latest.filter(|&(own, _)| own == tick);
                latest.insert(known.unwrap_or_else(|| (tick, self.tick(host, tick) as u32))).1
            });
            pieces.extend((start < end).then(|| Span {
                start,
                length: end - start,
                node: place(node),
                phase,
                in_kernel,
            }));
        }
        // A sample that had to wait for its outer frames is in a later track.
        pieces.sort_by_key(|span| span.start);
        let mut spans = Vec::<Span>::with_capacity(pieces.len());
        for piece in pieces {
            let start = piece.start.max(spans.last().map_or(0, |last| last.ticks().end));
            let length = piece.ticks().end.saturating_sub(start);
            extend_timeline(&mut spans, Span { start, length, ..piece });
        }
        spans[..].into()
    }
}
