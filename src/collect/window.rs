//! The measurement window, which says when each rank is measured. `--delay` and `--duration` set it
//! for all ranks, and each rank can pause itself with `MPI_Pcontrol`.

use rustc_hash::FxHashMap;

use super::ranks::Slot;
use crate::store::Measure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    pub is_measuring: bool,
    /// The phase is 1 unless the program has passed a higher level to `MPI_Pcontrol`.
    pub phase: u32,
}

pub struct MeasurementWindow {
    delay: u64,
    duration: Option<u64>,
    /// The times at which the window has yet to open or close, latest first. `None` until the first
    /// rank starts.
    edges: Option<Vec<u64>>,
    is_open: bool,
    pub starts_paused: bool,
    /// The mode that each rank has asked for with `MPI_Pcontrol`.
    requested: FxHashMap<Slot, Mode>,
}

impl MeasurementWindow {
    pub fn new(measure: &Measure) -> Self {
        let &Measure { delay_nanos: delay, duration_nanos: duration, starts_paused, .. } = measure;
        let requested = FxHashMap::default();
        Self { delay, duration, edges: None, is_open: delay == 0, starts_paused, requested }
    }

    /// The window is counted from the start of the host's first rank.
    pub fn start(&mut self, now: u64) {
        let opens = now.saturating_add(self.delay);
        let closes = self.duration.map(|duration| opens.saturating_add(duration));
        self.edges
            .get_or_insert(closes.into_iter().chain((self.delay > 0).then_some(opens)).collect());
    }

    pub fn next_edge(&self) -> Option<u64> {
        self.edges.as_ref()?.last().copied()
    }

    /// Opens or closes the window if that is due by `time`, and returns the time at which it was
    /// due.
    pub fn pass_edge(&mut self, time: u64) -> Option<u64> {
        let edge = self.edges.as_mut()?.pop_if(|edge| *edge <= time)?;
        self.is_open ^= true;
        Some(edge)
    }

    /// Handles a call of `MPI_Pcontrol`. Negative levels are ignored.
    pub fn set_level(&mut self, slot: Slot, level: i32) {
        if let Ok(level) = u32::try_from(level) {
            self.requested.insert(slot, Mode { is_measuring: level > 0, phase: level.max(1) });
        }
    }

    pub fn mode(&self, slot: Slot) -> Mode {
        let initial = Mode { is_measuring: !self.starts_paused, phase: 1 };
        let requested = *self.requested.get(&slot).unwrap_or(&initial);
        Mode { is_measuring: requested.is_measuring && self.is_open, ..requested }
    }
}
