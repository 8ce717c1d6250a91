//! The stacks of one thread's sleeps.
//!
//! Most brief sleeps fall between two rounds of the off-CPU sampler, and take the stack of a *proxy*: a recent
//! sleep that was sampled. The briefer a sleep, the more often it ends before its stack is read, so the samples
//! favour long ones. But every sleep's length is known, so each takes a proxy of about its own length.

use std::ops::Range;

use crate::model::NodeId;

/// A proxy that is older than this many nanoseconds belongs to another part of the run.
pub const PROXY_LIFETIME: u64 = 1_000_000_000;

/// The stack of a thread that was found asleep.
pub struct SleepSample {
    pub node: NodeId,
    /// From when to when the stack was read.
    pub read: Range<u64>,
    /// The thread was in the same place before and after, so the stack is whole even if it woke meanwhile.
    pub is_confirmed: bool,
}

struct Proxy {
    class: u32,
    node: NodeId,
    time: u64,
}

#[derive(Default)]
pub struct Sleeps {
    /// The sample of the present sleep.
    sample: Option<SleepSample>,
    /// Records are read late, so a sample can turn out to be of a sleep that they have yet to show.
    early: Option<SleepSample>,
    /// At most one for each class.
    proxies: Vec<Proxy>,
    /// The class of the sleep that ended last.
    previous: u32,
}

/// Sleeps of one class differ in length by less than a factor of two.
fn class_of(sleep: &Range<u64>) -> u32 {
    sleep.end.saturating_sub(sleep.start).max(1).ilog2()
}

impl Sleeps {
    pub fn is_sampled(&self) -> bool {
        self.sample.is_some()
    }

    pub fn note_sample(&mut self, sample: SleepSample) {
        self.sample = Some(sample);
    }

    /// The thread has woken from `sleep`, which has yet to be accounted for.
    pub fn note_waking(&mut self, sleep: Range<u64>) {
        self.previous = class_of(&sleep);
        if let Some(sample) = self.early.take_if(|own| own.read.start <= sleep.end) {
            self.add_proxy(sample);
        }
        self.sample.take_if(|own| !own.is_confirmed && own.read.end > sleep.end);
        let later = self.sample.take_if(|own| own.read.start > sleep.end);
        self.early = self.early.take().or(later);
    }

    /// The stack of a sleep that has lasted so far.
    pub fn stack(&self, sleep: Range<u64>) -> Option<NodeId> {
        self.sample.as_ref().map(|own| own.node).or_else(|| self.proxy(class_of(&sleep), sleep.end))
    }

    /// The sleep has been accounted for, and its sample becomes a proxy.
    pub fn end(&mut self) {
        if let Some(sample) = self.sample.take() {
            self.add_proxy(sample);
        }
    }

    fn add_proxy(&mut self, SleepSample { node, read, .. }: SleepSample) {
        self.proxies.retain(|old| old.class != self.previous);
        self.proxies.push(Proxy { class: self.previous, node, time: read.end });
    }

    /// The stack of the sleep that ended last, unless that is long before `time`.
    pub fn previous_stack(&self, time: u64) -> Option<NodeId> {
        self.proxy(self.previous, time)
    }

    /// Whether a sleep as long as the last one has been sampled since `time`.
    pub fn has_proxy_since(&self, time: u64) -> bool {
        self.proxies.iter().any(|own| own.class == self.previous && own.time >= time)
    }

    fn proxy(&self, class: u32, time: u64) -> Option<NodeId> {
        let recent = self.proxies.iter().rev();
        let recent = recent.take_while(|own| time.saturating_sub(own.time) < PROXY_LIFETIME);
        recent.min_by_key(|own| own.class.abs_diff(class)).map(|own| own.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gives the stack of each of the `sleeps`. The first is taken to be going on when the sample is read.
    fn stacks(read: Range<u64>, is_confirmed: bool, sleeps: &[Range<u64>]) -> Vec<Option<u32>> {
        let mut all = Sleeps::default();
        all.note_sample(SleepSample { node: NodeId(1), read: 0..1, is_confirmed: true });
        all.note_waking(0..100);
        all.end();
        all.note_sample(SleepSample { node: NodeId(2), read, is_confirmed });
        let mut stack_of = |sleep: &Range<u64>| {
            all.note_waking(sleep.clone());
            let stack = all.stack(sleep.clone());
            all.end();
            stack.map(|node| node.0)
        };
        sleeps.iter().map(&mut stack_of).collect()
    }

    #[test]
    fn a_sample_serves_the_sleep_in_which_it_was_read_and_others_of_that_length() {
        let sleeps = [200..300, 310..1310, 1320..1420, 1430..2400];
        assert_eq!(stacks(320..350, true, &sleeps), [1, 2, 1, 2].map(Some));
        assert_eq!(stacks(290..350, true, &sleeps), [2; 4].map(Some));
        assert_eq!(stacks(290..350, false, &sleeps), [1; 4].map(Some));
    }

    #[test]
    fn a_sample_from_between_two_sleeps_is_not_kept_for_a_much_later_one() {
        let later = 5 * PROXY_LIFETIME;
        assert_eq!(stacks(310..350, true, &[200..300, later..later + 100]), [Some(1), None]);
    }

    #[test]
    fn samples_serve_though_each_comes_before_the_record_of_its_sleep() {
        let mut all = Sleeps::default();
        let stacks = [0, 1, 2].map(|round| {
            let (node, start) = (NodeId(round), 100 * u64::from(round));
            all.note_sample(SleepSample {
                node,
                read: start + 150..start + 160,
                is_confirmed: true,
            });
            all.note_waking(start..start + 90);
            let stack = all.stack(start..start + 90);
            all.end();
            stack
        });
        assert_eq!(stacks, [None, Some(NodeId(0)), Some(NodeId(1))]);
    }

    #[test]
    fn a_long_sleep_keeps_its_own_sample_which_is_no_proxy_afterwards() {
        let end = 5 * PROXY_LIFETIME;
        assert_eq!(stacks(210..250, false, &[200..end, end + 10..end + 20]), [Some(2), None]);
    }
}
