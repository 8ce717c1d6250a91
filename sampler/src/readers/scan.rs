//! How far the readers of one team have looked through their CPU's ring.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::timing::{Sampled, Timing};
use crate::record::{Outline, OutlineKind};
use crate::ring::RingView;

/// Clones share their place, so that no sample is read twice.
#[derive(Clone)]
pub(super) struct Scan(Arc<Mutex<Place>>);

struct Place {
    /// The records before this position have been seen.
    position: u64,
    timing: Timing,
}

impl Scan {
    pub fn new(ring: &RingView) -> Self {
        Self(Arc::new(Place { position: ring.head(), timing: Timing::default() }.into()))
    }

    fn place(&self) -> MutexGuard<'_, Place> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Goes through the new records. `is_slow_fault` judges a sample by its event's id and its address.
    pub fn advance(&self, ring: &RingView, is_slow_fault: impl Fn((u64, u64)) -> bool) {
        let Place { position, timing } = &mut *self.place();
        let head = ring.head();
        if !ring.still_has(*position) {
            *position = ring.tail();
            timing.forget_samples();
        }
        while *position < head {
            let word = |at| ring.word(*position + at as u64);
            let Some((mut outline, size)) = Outline::of(word) else { break };
            if outline.kind == OutlineKind::Sample && is_slow_fault(Outline::touch(word)) {
                outline.kind = OutlineKind::SlowFault;
            }
            timing.note(outline, *position);
            *position += size as u64;
        }
        *position = head;
    }

    /// A sample at which its thread still stands.
    pub fn take_standing(&self) -> Option<Sampled> {
        self.place().timing.standing.pop()
    }
}
