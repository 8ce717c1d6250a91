//! From a thread's times in `/proc` to the states that it may have gone through. Only their sums are known.

use super::survey::Times;
use crate::collect::tasks::State;

/// A sleep of less than so many nanoseconds between two samples is only the stop for the first.
const STOP_NANOS: u64 = 300_000;

/// The states in `span` nanoseconds, each with its start. A thread that `is_running` at the end has slept first.
pub fn stretches(
    before: Times,
    after: Times,
    span: u64,
    is_running: bool,
) -> impl Iterator<Item = (u64, State)> {
    let ran = after.ran.saturating_sub(before.ran).min(span);
    let waited = after.waited.saturating_sub(before.waited).min(span - ran);
    let slept =
        Some(span - ran - waited).filter(|&own| own > STOP_NANOS || !is_running).unwrap_or(0);
    let awake = [(span - ran - slept, State::Runnable), (ran, State::Running)];
    let mut all = [(slept, State::Blocked), awake[0], awake[1]];
    if !is_running {
        all.rotate_left(1);
    }
    let last = all[2].1;
    let starts = all.into_iter().scan(0, |end, (length, state)| {
        Some((std::mem::replace(end, *end + length), length, state))
    });
    starts.filter(move |own| own.1 > 0 || own.2 == last).map(|own| (own.0, own.2))
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    fn of(ran: u64, waited: u64, is_running: bool) -> Vec<(u64, State)> {
        stretches(Times::default(), Times { ran, waited, turns: 1 }, 10 * MS, is_running).collect()
    }

    #[test]
    fn the_states_have_their_sums_and_end_in_the_present_one() {
        use State::*;
        assert_eq!(of(3 * MS, MS, true), [(0, Blocked), (6 * MS, Runnable), (7 * MS, Running)]);
        assert_eq!(of(3 * MS, 0, false), [(0, Running), (3 * MS, Blocked)]);
        assert_eq!(of(10 * MS - 1000, 0, true), [(0, Runnable), (1000, Running)]);
        assert_eq!(of(12 * MS, MS, true), [(0, Running)]);
    }
}
