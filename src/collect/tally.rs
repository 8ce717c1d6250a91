//! Samples and waits added up by thread and call path, until the next flush.

use std::ops::Range;

use hpcrun_sampler::Cause;
use hpcrun_unwinder::{Break, Ending, Frame, Trust};
use rustc_hash::FxHashMap;

use super::timeline::{Doing, Timeline};
use crate::model::{CallTree, Marker, NodeId};
use crate::store::{Batch, Overflows, Pulse, Samples, StackKind, Step, Wait};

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
    /// The latest path. The next usually starts the same way, which saves most lookups.
    path: Vec<(Step, NodeId)>,
    /// The user's part of that.
    latest: Option<NodeId>,
    /// Nanoseconds, and the wake-ups that ended them.
    waits: FxHashMap<NodeId, (u64, u64)>,
    latest_wait: Option<NodeId>,
}

pub struct Tally {
    pub timeline: Timeline,
    tree: CallTree<Step>,
    nodes_flushed: usize,
    stacks: FxHashMap<(u32, StackKind, NodeId), u32>,
    overflows: FxHashMap<(u32, u32, NodeId), Overflows>,
    threads: FxHashMap<u32, OfThread>,
}

fn marker_for(reason: Break) -> Marker {
    match reason {
        Break::OutsideCode => Marker::OutsideCode,
        Break::NoUnwindInfo => Marker::NoUnwindInfo,
        Break::BadUnwindInfo => Marker::BadUnwindInfo,
        Break::TooDeep => Marker::TooDeep,
        Break::LiveReadForbidden => Marker::LiveReadForbidden,
        Break::StackGone => Marker::StackGone,
    }
}

fn broken_root(reason: Marker) -> [Step; 2] {
    [Marker::BrokenStack, reason].map(Step::Marker)
}

/// `frames` are innermost first, and the steps outermost first.
fn steps(frames: &[Frame], ending: Ending) -> impl Iterator<Item = Step> {
    let user = frames.iter().rev().map(|&frame| match frame {
        Frame::UNCERTAIN_CALLER => Step::Marker(Marker::UncertainCaller),
        Frame { image, address } => Step::Code { image: image.0, address: address.0 },
    });
    let reason = if let Ending::Broken(reason) = ending { Some(marker_for(reason)) } else { None };
    reason.into_iter().flat_map(broken_root).chain(user)
}

impl Tally {
    pub fn new(period_nanos: u64, now: u64) -> Self {
        let (tree, stacks, overflows, threads) = Default::default();
        let timeline = Timeline::new(period_nanos, now);
        Self { timeline, tree, nodes_flushed: 0, stacks, overflows, threads }
    }

    pub fn path(&mut self, frames: &[Frame], ending: Ending) -> Option<NodeId> {
        self.tree.path(None, steps(frames, ending))
    }

    pub fn under(&mut self, stack: Option<NodeId>, marker: Marker) -> NodeId {
        self.tree.child(stack, Step::Marker(marker))
    }

    pub fn latest_node(&self, thread: u32) -> Option<NodeId> {
        self.threads.get(&thread)?.latest
    }

    pub fn add(&mut self, taken: &Taken, frames: &[Frame], ending: Ending) {
        let trust = if let Ending::Whole(trust) = ending { Some(trust) } else { None };
        self.count(taken, steps(frames, ending), trust);
    }

    /// A sample with no user stack: one taken during `exec` or exit, or in a 32-bit program.
    pub fn add_stackless(&mut self, taken: &Taken) {
        if taken.kernel.is_empty() {
            self.count(taken, broken_root(Marker::NoRegisters), None);
        } else {
            self.count(taken, [Step::Marker(Marker::Kernel)], Some(Trust::Exact));
        }
    }

    fn count(&mut self, taken: &Taken, user: impl IntoIterator<Item = Step>, trust: Option<Trust>) {
        let &Taken { thread, phase, .. } = taken;
        let kernel = taken.kernel.iter().rev().map(|&address| Step::Kernel(address));
        let (own, mut node, mut last_user) = (self.threads.entry(thread).or_default(), None, None);
        for (depth, step) in user.into_iter().chain(kernel).enumerate() {
            if own.path.get(depth).is_none_or(|(known, _)| *known != step) {
                own.path.truncate(depth);
                own.path.push((step, self.tree.child(node, step)));
            }
            node = Some(own.path[depth].1);
            last_user = if matches!(step, Step::Kernel(_)) { last_user } else { node };
        }
        let Some(node) = node else { return };
        if let Cause::Overflow { event, weight } = taken.cause {
            let nothing = Overflows { thread, event, node, samples: 0, weight: 0 };
            let sum = self.overflows.entry((thread, event, node)).or_insert(nothing);
            sum.samples += 1;
            sum.weight += weight;
            return self.timeline.pulse(
                thread,
                taken.time,
                Pulse { delay: 0, event, node, phase, weight },
            );
        }
        own.latest = last_user;
        for tick in &taken.ticks {
            self.timeline.mark(thread, tick.range(), Doing { node, phase, in_kernel: false });
        }
        let kind = match trust {
            Some(Trust::Exact) => StackKind::Exact,
            Some(Trust::Recovered) => StackKind::Recovered,
            Some(Trust::Uncertain) => StackKind::Uncertain,
            None => StackKind::Broken,
        };
        *self.stacks.entry((thread, kind, node)).or_default() += 1;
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
        self.timeline.mark(
            thread,
            self.timeline.ticks(time),
            Doing { node, phase, in_kernel: false },
        );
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
            let runnable =
                self.tree.child(self.tree.get(node).parent, Step::Marker(Marker::Runnable));
            waits.insert(node, (blocked - moved, 0));
            waits.entry(runnable).or_default().0 += moved;
        }
    }

    /// Forgets all threads but the `living`.
    pub fn keep(&mut self, living: impl Iterator<Item = u32>) {
        let mut known = std::mem::take(&mut self.threads);
        self.threads.extend(living.filter_map(|thread| known.remove_entry(&thread)));
    }

    pub fn fill(&mut self, batch: &mut Batch, now: u64) {
        batch.first_node = self.nodes_flushed as u32;
        batch.nodes = self.tree.values()[self.nodes_flushed..].to_vec();
        self.nodes_flushed += batch.nodes.len();
        let mut stacks: Vec<_> = self.stacks.drain().collect();
        stacks.sort_unstable();
        for alike in stacks.chunk_by(|(a, _), (b, _)| (a.0, a.1) == (b.0, b.1)) {
            let ((thread, kind, _), _) = alike[0];
            let counts = alike.iter().map(|&((.., node), count)| (node, count));
            batch.samples.push(Samples::new(thread, kind, self.timeline.period, counts));
        }
        batch.overflows.extend(self.overflows.drain().map(|(_, overflows)| overflows));
        batch.overflows.sort_unstable_by_key(|sum| (sum.thread, sum.event, sum.node));
        for (&thread, own) in &mut self.threads {
            own.path = Vec::new();
            batch.waits.extend(own.waits.drain().map(|(node, (nanos, _))| Wait {
                thread,
                node,
                nanos,
            }));
        }
        batch.waits.sort_unstable_by_key(|wait| (wait.thread, wait.node));
        self.timeline.fill(batch, now);
    }
}
