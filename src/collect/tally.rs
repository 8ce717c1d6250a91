//! Samples and waits added up by thread and call path, until the next flush.

use std::ops::Range;

use hpcrun_sampler::Cause;
use hpcrun_unwinder::{Break, Ending, Frame, Trust};
use rustc_hash::FxHashMap;

use super::timeline::Timeline;
use crate::model::{CallTree, Costs, Marker, Node, NodeId, StackCounts};
use crate::store::{Batch, Overflows, Pulse, Step, Stretch, Times};

/// Recursion can give new paths without end. Past this many, a new one keeps only its last frame.
const PATH_LIMIT: usize = 1 << 22;

/// Of the stacks that are known by their hash, and of one thread's samples before they are added up.
const REMEMBERED: usize = 1 << 16;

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
    tree: CallTree<Step>,
    path_limit: usize,
    /// The paths of whole stacks by a hash of their frames, which spares a lookup for each frame.
    known: FxHashMap<u128, NodeId>,
    hashed: Vec<u8>,
    nodes_flushed: usize,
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
    pub fn new(period: u64, now: u64) -> Self {
        let ((tree, overflows, threads, known, hashed), timeline) =
            (Default::default(), Timeline::new(period, now));
        Self {
            timeline,
            period,
            samples: 0,
            tree,
            path_limit: PATH_LIMIT,
            known,
            hashed,
            nodes_flushed: 0,
            overflows,
            threads,
        }
    }

    /// `None` if the path is new, and there is no room for it.
    fn extend(
        &mut self,
        start: Option<NodeId>,
        mut steps: impl Iterator<Item = Step>,
    ) -> Option<NodeId> {
        steps.try_fold(start, |parent, label| {
            let (node, has_room) =
                (Node { parent, label }, self.tree.values().len() < self.path_limit);
            if has_room { Some(self.tree.id(node)) } else { self.tree.find(&node) }.map(Some)
        })?
    }

    pub fn path(&mut self, frames: &[Frame], ending: Ending) -> Option<NodeId> {
        if let Ending::Broken(_) = ending {
            return self.extend(None, steps(frames, ending));
        }
        self.hashed.resize(12 * frames.len(), 0);
        for (bytes, frame) in self.hashed.as_chunks_mut::<12>().0.iter_mut().zip(frames) {
            bytes[..8].copy_from_slice(&frame.address.0.to_ne_bytes());
            bytes[8..].copy_from_slice(&frame.image.0.to_ne_bytes());
        }
        let hash = xxhash_rust::xxh3::xxh3_128(&self.hashed);
        self.known.get(&hash).copied().or_else(|| {
            if self.known.len() == REMEMBERED {
                self.known.clear();
            }
            self.extend(None, steps(frames, ending))
                .inspect(|&node| _ = self.known.insert(hash, node))
        })
    }

    pub fn under(&mut self, stack: Option<NodeId>, marker: Marker) -> NodeId {
        self.tree.child(stack, Step::Marker(marker))
    }

    pub fn latest_node(&self, thread: u32) -> Option<NodeId> {
        self.threads.get(&thread)?.latest
    }

    pub fn add(&mut self, taken: &Taken, frames: &[Frame], ending: Ending) {
        let trust = if let Ending::Whole(trust) = ending { Some(trust) } else { None };
        let (user, is_in_kernel) = (self.path(frames, ending), !taken.kernel.is_empty());
        let mut kernel = taken.kernel.iter().rev().map(|&address| Step::Kernel(address));
        match user.and_then(|user| self.extend(Some(user), kernel.clone())) {
            Some(node) => self.count(taken, [node, user.unwrap_or(node)], trust),
            None => {
                let last =
                    if is_in_kernel { kernel.next_back() } else { steps(frames, ending).last() };
                self.add_outside_limit(
                    taken,
                    broken_root(Marker::TooManyPaths).into_iter().chain(last),
                );
            }
        }
    }

    /// A sample with no user stack: one taken during `exec` or exit, or in a 32-bit program.
    pub fn add_stackless(&mut self, taken: &Taken) {
        if taken.kernel.is_empty() {
            self.add_outside_limit(taken, broken_root(Marker::NoRegisters));
        } else {
            let (root, kernel) = (self.under(None, Marker::Kernel), taken.kernel.iter().rev());
            let node = self.extend(Some(root), kernel.map(|&address| Step::Kernel(address)));
            self.count(taken, [node.unwrap_or(root), root], Some(Trust::Exact));
        }
    }

    fn add_outside_limit(&mut self, taken: &Taken, steps: impl IntoIterator<Item = Step>) {
        if let Some(node) = self.tree.path(None, steps) {
            self.count(taken, [node; 2], None);
        }
    }

    /// `user` is the path without the kernel's frames.
    fn count(&mut self, taken: &Taken, [node, user]: [NodeId; 2], trust: Option<Trust>) {
        let &Taken { thread, phase, .. } = taken;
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
                // A full disk holds up the flush.
                if own.sampled.len() >= REMEMBERED && own.sampled.len() == own.sampled.capacity() {
                    own.sampled = own.sampled.drain(..).collect::<Costs>().iter().collect();
                }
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

    pub fn fill(&mut self, batch: &mut Batch) {
        batch.first_node = self.nodes_flushed as u32;
        batch.nodes = self.tree.values()[self.nodes_flushed..].to_vec();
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

#[cfg(test)]
mod tests {
    use hpcrun_unwinder::{ImageAddress, ImageId};

    use super::*;

    #[test]
    fn past_the_limit_known_paths_stay_whole_and_new_ones_keep_their_last_frame() {
        let (mut tally, mut batch) =
            (Tally { path_limit: 100, ..Tally::new(1000, 0) }, Batch::default());
        let taken = Taken {
            thread: 0,
            cause: Cause::Clock(1000),
            time: 0,
            phase: 1,
            ticks: Default::default(),
            kernel: Vec::new(),
        };
        for caller in (0..1000).chain([0]) {
            let frames = [5000, caller]
                .map(|address| Frame { image: ImageId(0), address: ImageAddress(address) });
            tally.add(&taken, &frames, Ending::Whole(Trust::Exact));
        }
        tally.fill(&mut batch);
        let Times { stacks, on_cpu, .. } = &batch.times[0];
        assert_eq!((batch.nodes.len(), stacks.exact, stacks.broken), (103, 51, 950));
        assert_eq!(on_cpu.iter().last(), Some((NodeId(102), 950_000)));
        assert_eq!(batch.nodes[102].label, Step::Code { image: 0, address: 5000 });
    }
}
