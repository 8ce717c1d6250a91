//! Which rings to wait on, and which to drain by a timer.
//!
//! Two things wake whoever polls a ring although it is not filling up: a sample that signals a reader,
//! and the exit of any thread that has an event there. The job pays for each such false alarm. So a
//! ring that gives them is left alone for a while, and drained as often as it has lately needed.

use std::time::{Duration, Instant};

/// A ring is polled again after this long without a false alarm.
const QUIET_TIME: Duration = Duration::from_millis(100);
/// A ring that is not polled is drained at least this often: four times as often as samples fill it.
const LONGEST_PAUSE: Duration = Duration::from_millis(25);

/// What one drain took from one ring.
#[derive(Clone, Copy, Default)]
pub(super) struct Drained {
    pub bytes: usize,
    pub false_alarms: u32,
}

#[derive(Debug)]
pub(super) struct Polling {
    /// For each ring that is not polled, the time of its latest false alarm.
    alarmed: Vec<Option<Instant>>,
    last_drain: Instant,
    /// How soon the rings that are not polled have to be drained.
    pub pause: Duration,
}

impl Polling {
    pub fn new(rings: usize, now: Instant) -> Self {
        Self { alarmed: vec![None; rings], last_drain: now, pause: Duration::MAX }
    }

    pub fn is_polled(&self, ring: usize) -> bool {
        self.alarmed[ring].is_none()
    }

    /// A polled ring would ask for a drain at `wake_at_bytes`.
    pub fn note_drain(&mut self, rings: &[Drained], wake_at_bytes: u32, now: Instant) {
        let elapsed = now - std::mem::replace(&mut self.last_drain, now);
        self.pause = Duration::MAX;
        for (alarmed, ring) in self.alarmed.iter_mut().zip(rings) {
            // One exit alone is no reason to stop polling.
            if ring.false_alarms > u32::from(alarmed.is_none()) {
                *alarmed = Some(now);
            }
            alarmed.take_if(|then| now - *then > QUIET_TIME);
            if alarmed.is_some() {
                let until_due = elapsed.saturating_mul(wake_at_bytes) / ring.bytes.max(1) as u32;
                self.pause = self.pause.min(until_due).min(LONGEST_PAUSE);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ring_with_false_alarms_is_drained_as_fast_as_it_fills_until_they_stop() {
        let start = Instant::now();
        let mut polling = Polling::new(1, start);
        let mut drain = |millis, bytes, false_alarms| {
            let now = start + Duration::from_millis(millis);
            polling.note_drain(&[Drained { bytes, false_alarms }], 1000, now);
            (!polling.is_polled(0)).then_some(polling.pause.as_millis())
        };
        let pauses = [
            drain(10, 9, 1),
            drain(20, 9, 2),
            drain(30, 2000, 1),
            drain(120, 0, 0),
            drain(140, 0, 0),
        ];
        assert_eq!(pauses, [None, Some(25), Some(5), Some(25), None]);
    }
}
