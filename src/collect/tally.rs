//! Samples and waits added up by thread and call path, until the next flush.

use std::ops::Range;

use hpcrun_sampler::Cause;
use hpcrun_unwinder::{Ending, Frame, Trust};
use rustc_hash::FxHashMap;

use super::paths::Paths;
use super::timeline::Timeline;
use crate::model::{Marker, NodeId, StackCounts};
use crate::store::{Batch, Overflows, Pulse, Step, Stretch, Times};

/// One instant of the timeline, and the ticks that it stands for.
#[derive(Clone, Copy)]
pub struct Tick {
    pub first: u64,
    pub count: u32,
    /// `None` during a pause.
    pub phase: Option<u32>,
}

impl Tick {
    pub fn range(self) -> Range<u64> {
        self.first..self.first + u64::from(self.count)
    }
}

/// All of a sample but its user stack.
pub struct Taken {
    pub thread: u32,
    pub cause: Cause,
    pub time: u64,
    pub phase: u32,
    /// Those that it explains.
    pub ticks: Vec<Tick>,
    /// Innermost first.
    pub kernel: Vec<u64>,
}

#[derive(Default)]
struct OfThread {
    /// The user's part of its latest path.
    latest: Option<NodeId>,
    stacks: StackCounts,
    sampled: Vec<(NodeId, u64)>,
    /// Nanoseconds, and the wake-ups that ended them.
    waits: FxHashMap<NodeId, (u64, u64)>,
    latest_wait: Option<NodeId>,
}

pub struct Tally {
    pub timeline: Timeline,
    /// The nanoseconds between a thread's samples now.
    pub period: u64,
    /// Those of the clock, in the whole run.
    pub samples: u64,
    pub paths: Paths,
    nodes_flushed: usize,
    overflows: FxHashMap<(u32, u32, NodeId), Overflows>,
    threads: FxHashMap<u32, OfThread>,
}

impl Tally {
    pub fn new(period: u64, now: u64) -> Self {
        let ((paths, overflows, threads), timeline) =
            (Default::default(), Timeline::new(period, now));
        Self { timeline, period, samples: 0, paths, nodes_flushed: 0, overflows, threads }
    }

    pub fn under(&mut self, stack: Option<NodeId>, marker: Marker) -> NodeId {
        self.paths.tree.child(stack, Step::Marker(marker))
    }

    pub fn latest_node(&self, thread: u32) -> Option<NodeId> {
        self.threads.get(&thread)?.latest
    }

    pub fn add(&mut self, taken: &Taken, frames: &[Frame], ending: Ending) {
        let user =
            self.paths.of_stack(frames, ending).unwrap_or_else(|| self.under(None, Marker::Kernel));
        self.count(taken, user, if let Ending::Whole(trust) = ending { Some(trust) } else { None });
    }

    /// A sample with no user stack: one taken during `exec` or exit, or in a 32-bit program.
    pub fn add_stackless(&mut self, taken: &Taken) {
        if taken.kernel.is_empty() {
            let root = self.under(None, Marker::BrokenStack);
            let reason = self.under(Some(root), Marker::NoRegisters);
            self.count(taken, reason, None);
        } else {
            self.add(taken, &[], Ending::Whole(Trust::Exact));
        }
    }

    /// `user` is the path without the kernel's frames.
    fn count(&mut self, taken: &Taken, user: NodeId, trust: Option<Trust>) {
        let &Taken { thread, phase, .. } = taken;
        let kernel: Vec<_> =
            taken.kernel.iter().rev().map(|&address| Step::Kernel(address)).collect();
        let node = self.paths.extend(Some(user), &kernel).unwrap_or(user);
        let trust = trust.filter(|_| !self.paths.is_rootless(node));
        match taken.cause {
            Cause::Overflow { event, weight } => {
                let nothing = Overflows { thread, event, node, samples: 0, weight: 0 };
                let sum = self.overflows.entry((thread, event, node)).or_insert(nothing);
                sum.samples += 1;
                sum.weight += weight;
                let tick = taken.time / self.timeline.period;
                self.timeline.pulse(thread, Pulse { tick, event, node, phase, weight });
            }
            Cause::Clock(nanos) => {
                let own = self.threads.entry(thread).or_default();
                own.latest = Some(user);
                for tick in &taken.ticks {
                    self.timeline.mark(
                        thread,
                        Stretch { ticks: tick.range(), node, phase, in_kernel: false },
                    );
                }
                *match trust {
                    Some(Trust::Exact) => &mut own.stacks.exact,
                    Some(Trust::Recovered) => &mut own.stacks.recovered,
                    Some(Trust::Uncertain) => &mut own.stacks.uncertain,
                    None => &mut own.stacks.broken,
                } += 1;
                own.sampled.push((node, nanos));
                self.samples += 1;
            }
            Cause::Breakpoint => {}
        }
    }

    pub fn add_wait(
        &mut self,
        thread: u32,
        (stack, marker): (Option<NodeId>, Marker),
        time: Range<u64>,
        phase: u32,
    ) {
        let node = self.under(stack, marker);
        let own = self.threads.entry(thread).or_default();
        own.waits.entry(node).or_default().0 += time.end - time.start;
        own.latest_wait = Some(node).filter(|_| marker == Marker::Blocked);
        let ticks = self.timeline.ticks(time);
        self.timeline.mark(thread, Stretch { ticks, node, phase, in_kernel: false });
    }

    pub fn note_wake_up(&mut self, thread: u32) {
        if let Some(own) = self.threads.get_mut(&thread)
            && let Some(wait) = own.latest_wait.and_then(|node| own.waits.get_mut(&node))
        {
            wait.1 += 1;
        }
    }

    /// No record tells when a sleeper is woken. The scheduler says how long, in all, it then had
    /// to wait for a CPU, and that is shared among its wake-ups.
    pub fn make_runnable(&mut self, thread: u32, nanos: u64) {
        let Some(OfThread { waits, .. }) = self.threads.get_mut(&thread) else { return };
        let woken: Vec<_> =
            waits.iter().filter(|(_, wait)| wait.1 > 0).map(|(&n, &w)| (n, w)).collect();
        let each = nanos / woken.iter().map(|(_, wait)| wait.1).sum::<u64>().max(1);
        for (node, (blocked, count)) in woken {
            let moved = blocked.min(each * count);
            let runnable = self
                .paths
                .tree
                .child(self.paths.tree.get(node).parent, Step::Marker(Marker::Runnable));
            waits.insert(node, (blocked - moved, 0));
            waits.entry(runnable).or_default().0 += moved;
        }
    }

    /// Forgets all threads but the `living`.
    pub fn keep(&mut self, living: impl Iterator<Item = u32>) {
        let mut known = std::mem::take(&mut self.threads);
        self.threads.extend(living.filter_map(|thread| known.remove_entry(&thread)));
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        batch.first_node = self.nodes_flushed as u32;
        batch.nodes = self.paths.tree.values()[self.nodes_flushed..].to_vec();
        self.nodes_flushed += batch.nodes.len();
        batch.overflows.extend(self.overflows.drain().map(|(_, overflows)| overflows));
        batch.overflows.sort_unstable_by_key(|sum| (sum.thread, sum.event, sum.node));
        for (&thread, own) in &mut self.threads {
            if own.sampled.len() + own.waits.len() > 0 {
                let off_cpu = own.waits.drain().map(|(node, (nanos, _))| (node, nanos)).collect();
                let (stacks, on_cpu) =
                    (std::mem::take(&mut own.stacks), own.sampled.drain(..).collect());
                batch.times.push(Times { thread, stacks, on_cpu, off_cpu });
            }
        }
        batch.times.sort_unstable_by_key(|times| times.thread);
        self.timeline.fill(batch);
    }
}
