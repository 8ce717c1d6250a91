//! From a thread's times in `/proc` to the states that it may have gone through. Only their sums are known.

use crate::collect::tasks::State;
use hpcrun_sampler::proc::Times;

/// What is known of a thread at the end of a span.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Asleep,
    Running,
    /// So all its time off the CPU was waiting: for a CPU, or for us.
    NeverSlept,
}

/// The states in `span` nanoseconds, each with its start. A thread that runs at the end has slept first.
pub fn stretches(
    before: Times,
    after: Times,
    span: u64,
    ending: Ending,
) -> impl Iterator<Item = (u64, State)> {
    let ran = after.ran.saturating_sub(before.ran).min(span);
    let waited = after.waited.saturating_sub(before.waited).min(span - ran);
    let slept = if ending == Ending::NeverSlept { 0 } else { span - ran - waited };
    let awake = [(span - ran - slept, State::Runnable), (ran, State::Running)];
    let mut all = [(slept, State::Blocked), awake[0], awake[1]];
    if ending == Ending::Asleep {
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

    fn of(ran: u64, waited: u64, ending: Ending) -> Vec<(u64, State)> {
        stretches(Times::default(), Times { ran, waited, turns: 1 }, 10 * MS, ending).collect()
    }

    #[test]
    fn the_states_have_their_sums_and_end_in_the_present_one() {
        use State::*;
        assert_eq!(
            of(3 * MS, MS, Ending::Running),
            [(0, Blocked), (6 * MS, Runnable), (7 * MS, Running)]
        );
        assert_eq!(of(3 * MS, 0, Ending::Asleep), [(0, Running), (3 * MS, Blocked)]);
        assert_eq!(of(10 * MS - 1000, 0, Ending::NeverSlept), [(0, Runnable), (1000, Running)]);
        assert_eq!(of(12 * MS, MS, Ending::Running), [(0, Running)]);
    }
}
