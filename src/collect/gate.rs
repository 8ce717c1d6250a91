//! When each rank is measured: by `--delay` and `--duration`, and by its calls of `MPI_Pcontrol`.

use rustc_hash::FxHashMap;

use super::ranks::Slot;
use crate::store::Measure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mode {
    pub is_measuring: bool,
    /// 1, unless the program has named another.
    pub phase: u32,
}

pub struct Gate {
    delay: u64,
    duration: Option<u64>,
    /// When the window opens and closes, as far as that is still to come. `None` before any rank.
    edges: Option<Vec<u64>>,
    is_in_window: bool,
    pub starts_paused: bool,
    /// What each rank has asked for.
    wishes: FxHashMap<Slot, Mode>,
}

impl Gate {
    pub fn new(measure: &Measure) -> Self {
        let &Measure { delay_nanos: delay, duration_nanos: duration, starts_paused, .. } = measure;
        let wishes = FxHashMap::default();
        Self { delay, duration, edges: None, is_in_window: delay == 0, starts_paused, wishes }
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

    /// Opens or closes the window if that is due by `time`, and returns when it was.
    pub fn pass_edge(&mut self, time: u64) -> Option<u64> {
        let edge = self.edges.as_mut()?.pop_if(|edge| *edge <= time)?;
        self.is_in_window ^= true;
        Some(edge)
    }

    /// Negative levels mean nothing to us.
    pub fn hear(&mut self, slot: Slot, level: i32) {
        if let Ok(level) = u32::try_from(level) {
            self.wishes.insert(slot, Mode { is_measuring: level > 0, phase: level.max(1) });
        }
    }

    pub fn mode(&self, slot: Slot) -> Mode {
        let first = Mode { is_measuring: !self.starts_paused, phase: 1 };
        let wish = *self.wishes.get(&slot).unwrap_or(&first);
        Mode { is_measuring: wish.is_measuring && self.is_in_window, ..wish }
    }
}
