//! Where a thread was when it lost its CPU. All times are in nanoseconds.
//!
//! A thread that is preempted was, on average, where its samples are. But one that polls, as MPI does on a crowded
//! host, gives its CPU away after some microseconds. It then does nearly all its waiting in code that has few of its
//! samples. So the wait after a brief turn takes the stack of a sample that fell among brief turns.

use crate::model::NodeId;

/// A scheduler's time slice is at least seven times as long, and a sample takes less than half of this.
const BRIEF_TURN: u64 = 100_000;
/// An older sample belongs to another part of the run.
const SAMPLE_LIFETIME: u64 = 1_000_000_000;

#[derive(Default)]
pub struct Turns {
    began: u64,
    has_sample: bool,
    /// How many of the latest turns in a row were brief.
    brief_turns: u32,
    /// The last turn was brief and had a sample. The reader of that sample may have cut it short.
    was_brief_with_sample: bool,
    /// The stack and the time of the latest sample among brief turns.
    polling: Option<(NodeId, u64)>,
}

impl Turns {
    pub fn begin(&mut self, time: u64) {
        (self.began, self.has_sample) = (time, false);
    }

    pub fn note_sample(&mut self) {
        self.has_sample = true;
    }

    /// The thread has left its CPU, but could run on. `latest` gives the stack of its latest sample.
    pub fn end(&mut self, time: u64, latest: impl FnOnce() -> Option<NodeId>) {
        let is_brief = time.saturating_sub(self.began) < BRIEF_TURN;
        self.brief_turns = if is_brief { self.brief_turns.saturating_add(1) } else { 0 };
        if is_brief && self.was_brief_with_sample {
            self.polling = latest().map(|node| (node, time));
        }
        self.was_brief_with_sample = is_brief && self.has_sample;
    }

    /// The stack for the wait after the last turn. It is unknown while a thread polls and no sample has shown where.
    pub fn stack(&self, latest: Option<NodeId>) -> Option<NodeId> {
        let polling =
            self.polling.filter(|&(_, time)| self.began.saturating_sub(time) < SAMPLE_LIFETIME);
        match (self.brief_turns, polling.map(|own| own.0)) {
            _ if self.has_sample => latest,
            (0, _) | (1, None) => latest,
            (_, polling) => polling,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: NodeId = NodeId(1);
    const POLL: NodeId = NodeId(2);

    /// The share of the waits that gets a wrong stack. A step has turns of these lengths, and a wait after each.
    fn wrong_share(step: &[(NodeId, u64)]) -> f64 {
        const PERIOD: u64 = 2_000_003;
        let (mut turns, mut latest, mut ran, mut time, mut wrong) =
            (Turns::default(), None, 0, 0, 0);
        for &(place, length) in step.iter().cycle().take(2000 * step.len()) {
            turns.begin(time);
            if (ran + length) / PERIOD > ran / PERIOD {
                turns.note_sample();
                latest = Some(place);
            }
            (ran, time) = (ran + length, time + length);
            turns.end(time, || latest);
            wrong += usize::from(turns.stack(latest).is_some_and(|own| own != place));
            time += 20_000;
        }
        wrong as f64 / (2000 * step.len()) as f64
    }

    #[test]
    fn the_waits_of_a_thread_that_polls_are_not_put_down_to_its_work() {
        let step = [&[(WORK, 3_000_000); 2][..], &[(POLL, 2_100); 300]].concat();
        assert!(wrong_share(&step) < 0.01, "{}", wrong_share(&step));
    }

    #[test]
    fn polling_that_no_sample_has_shown_has_no_stack() {
        let mut turns = Turns::default();
        let stacks =
            [(0, 5_000_000), (6_000_000, 2000), (7_000_000, 2000)].map(|(start, length)| {
                turns.begin(start);
                turns.end(start + length, || Some(WORK));
                turns.stack(Some(WORK))
            });
        assert_eq!(stacks, [Some(WORK), Some(WORK), None]);
    }

    #[test]
    fn a_turn_of_work_that_is_cut_short_is_not_taken_for_polling() {
        let step = [&[(WORK, 90_000), (WORK, 3_000_000)][..], &[(POLL, 2_100); 100]].concat();
        assert!(wrong_share(&step) < 0.02, "{}", wrong_share(&step));
    }
}
