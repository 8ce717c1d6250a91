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
    /// The present sleep has `sample` for its own. Otherwise that waits for the sleep in which it was read.
    pub is_sampled: bool,
    sample: Option<SleepSample>,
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
    pub fn note_sample(&mut self, sample: SleepSample) {
        (self.is_sampled, self.sample) = (true, Some(sample));
    }

    /// The thread woke at `time`. Records are read late, so the sample may be of a later sleep.
    pub fn note_waking(&mut self, time: u64) {
        self.sample.take_if(|own| !own.is_confirmed && own.read.end > time);
        self.is_sampled = self.sample.as_ref().is_some_and(|own| own.read.start <= time);
    }

    /// The stack of a sleep that has lasted so far.
    pub fn stack(&self, sleep: Range<u64>) -> Option<NodeId> {
        let own = self.sample.as_ref().filter(|_| self.is_sampled);
        own.map(|own| own.node).or_else(|| self.proxy(class_of(&sleep), sleep.end))
    }

    /// The `sleep` has been accounted for, and its sample becomes a proxy.
    pub fn end(&mut self, sleep: Range<u64>) {
        let (is_sampled, class) = (std::mem::take(&mut self.is_sampled), class_of(&sleep));
        if let Some(SleepSample { node, read, .. }) = self.sample.take_if(|_| is_sampled) {
            self.proxies.retain(|old| old.class != class);
            self.proxies.push(Proxy { class, node, time: read.end });
        }
        self.previous = class;
    }

    /// The stack of the sleep that ended last, unless that is long before `time`.
    pub fn previous_stack(&self, time: u64) -> Option<NodeId> {
        self.proxy(self.previous, time)
    }

    pub fn has_proxy_since(&self, time: u64) -> bool {
        self.proxies.last().is_some_and(|latest| latest.time >= time)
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
        all.end(0..100);
        all.note_sample(SleepSample { node: NodeId(2), read, is_confirmed });
        let mut stack_of = |sleep: &Range<u64>| {
            all.note_waking(sleep.end);
            let stack = all.stack(sleep.clone());
            all.end(sleep.clone());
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
    fn a_long_sleep_keeps_its_own_sample_which_is_no_proxy_afterwards() {
        let end = 5 * PROXY_LIFETIME;
        assert_eq!(stacks(210..250, false, &[200..end, end + 10..end + 20]), [Some(2), None]);
    }
}
