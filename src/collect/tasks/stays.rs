//! The stack of one thread's time in the kernel, which gives no CPU samples without privilege.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::sleeps::PROXY_LIFETIME;
use crate::model::NodeId;

/// The stack of a thread that was found in a system call.
#[derive(Clone, Copy)]
pub struct CallSample {
    pub node: NodeId,
    /// When the stack had been read. If the thread moved on before that, the sample is discarded.
    pub time: u64,
    /// The nanoseconds since the previous round of off-CPU sampling.
    pub interval: u64,
}

/// The time since the latest CPU sample or sleep, and what is known of its stack.
pub struct Stay {
    pub began: u64,
    pub is_sampled: bool,
    pub sample: Option<CallSample>,
    /// A sample of an earlier stay, for those that are too brief to get their own.
    pub proxy: Option<CallSample>,
}

impl Stay {
    pub fn new(began: u64) -> Self {
        Self { began, is_sampled: false, sample: None, proxy: None }
    }

    /// The thread moved on at `time`, so a stack that was read after that may be wrong.
    pub fn note_movement(&mut self, time: u64) {
        if self.sample.take_if(|sample| time < sample.time).is_some() {
            self.is_sampled = false;
        }
    }

    fn proxy(&self, time: u64) -> Option<NodeId> {
        self.proxy
            .filter(|proxy| time.saturating_sub(proxy.time) < PROXY_LIFETIME)
            .map(|proxy| proxy.node)
    }

    pub fn stack(&self, time: u64) -> Option<NodeId> {
        self.sample.map(|sample| sample.node).or_else(|| self.proxy(time))
    }

    /// Ends this stay and starts the next. The ended one's sample may become the proxy. Long stays
    /// are mostly sampled themselves, so the longer the stay, the smaller that chance.
    pub fn restart(&mut self, time: u64) {
        // A proxy serves from its stay's end to the next round. On average, that is the interval
        // between rounds less half the stay.
        let half = time.saturating_sub(self.began) / 2;
        let is_chosen = |sample: &CallSample| {
            FxBuildHasher.hash_one(time) % sample.interval.saturating_sub(half).max(1) >= half
        };
        let sample =
            self.sample.take().filter(|sample| self.proxy(time).is_none() || is_chosen(sample));
        *self = Self { proxy: sample.or(self.proxy), ..Self::new(time) };
    }
}
