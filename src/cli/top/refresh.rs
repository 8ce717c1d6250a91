//! When the view next reads the journals.

use std::time::Duration;

use super::source::Source;
use crate::model::Stage;

/// The pause between refreshes until there is something to show.
const STARTUP_PAUSE: Duration = Duration::from_millis(200);

pub fn pause_before_next(source: &Source, interval: Duration) -> Duration {
    match source.stage {
        Stage::Reading(_) => Duration::ZERO,
        Stage::NotStarted | Stage::Running { .. } if !source.has_samples() => {
            interval.min(STARTUP_PAUSE)
        }
        _ => interval,
    }
}
