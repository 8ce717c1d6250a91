//! The hosts' timelines on one grid.

use super::HostJournal;
use super::clocks::Axis;
use crate::model::{Grid, NodeId, Run, Span, extend_timeline};
use crate::store::{HostRecord, Track};

/// The most ticks in a profile, and the most on all its threads together.
const LONGEST: u64 = 1 << 17;
const LARGEST: u64 = 1 << 24;

/// How the journals' ticks become the profile's.
pub struct Thinning<'a> {
    axis: &'a Axis,
    period: u64,
    /// The first tick of the run.
    origin: u64,
    stride: u64,
    pub grid: Grid,
}

fn length(track: &Track) -> u64 {
    track.stretches.iter().map(|stretch| u64::from(stretch.gap) + u64::from(stretch.ticks)).sum()
}

impl<'a> Thinning<'a> {
    pub fn of(journals: &[HostJournal], axis: &'a Axis, run: &Run) -> Self {
        let period = 1_000_000_000 / u64::from(run.frequency.clamp(1, 1_000_000_000));
        let origin = run.started_unix_nanos / period;
        let mut thinning = Self { axis, period, origin, stride: 1, grid: Grid::default() };
        let (mut end, mut all) = (0, 0u64);
        for HostJournal { host, journal } in journals {
            for track in journal.tracks.values().flatten() {
                end = end.max(thinning.tick(host, track.start.saturating_add(length(track))));
                all = all.saturating_add(length(track));
            }
        }
        let recorded = journals.iter().map(|journal| journal.host.stride.into()).max().unwrap_or(1);
        thinning.stride = end.div_ceil(LONGEST).max(all.div_ceil(LARGEST)).max(recorded).max(1);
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
    ) -> Vec<Span> {
        let mut pieces = Vec::new();
        for track in tracks {
            let mut end = track.start;
            for stretch in &track.stretches {
                let start = end.saturating_add(stretch.gap.into());
                end = start.saturating_add(stretch.ticks.into());
                let [start, end] = [start, end].map(|tick| self.tick(host, tick) as u32);
                let (node, phase, in_kernel) =
                    (place(stretch.node), stretch.phase, stretch.in_kernel);
                pieces.extend((start < end).then_some(Span {
                    start,
                    length: end - start,
                    node,
                    phase,
                    in_kernel,
                }));
            }
        }
        // A sample that had to wait for its outer frames is in a later track.
        pieces.sort_by_key(|span| span.start);
        let mut spans = Vec::<Span>::new();
        for piece in pieces {
            let start = piece.start.max(spans.last().map_or(0, |last| last.ticks().end));
            let length = piece.ticks().end.saturating_sub(start);
            extend_timeline(&mut spans, Span { start, length, ..piece });
        }
        spans
    }
}
