//! Samples added up by thread and call path, until the next flush.

use hpcrun_sampler::Cause;
use hpcrun_unwinder::{Break, Ending, Frame, Trust};
use rustc_hash::FxHashMap;

use crate::model::{CallTree, Marker, NodeId, StackCounts};
use crate::store::{Batch, Cost, Overflows, Step};

/// All of a sample but its user stack.
pub struct Taken {
    pub thread: u32,
    pub cause: Cause,
    /// Innermost first.
    pub kernel: Vec<u64>,
}

pub struct Tally {
    period_nanos: u64,
    tree: CallTree<Step>,
    nodes_flushed: usize,
    stacks: FxHashMap<(u32, NodeId), StackCounts>,
    overflows: FxHashMap<(u32, u32, NodeId), Overflows>,
    /// Each thread's latest path. The next usually starts the same way, which saves most lookups.
    latest: FxHashMap<u32, Vec<(Step, NodeId)>>,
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

impl Tally {
    pub fn new(period_nanos: u64) -> Self {
        let (tree, stacks, overflows, latest) = Default::default();
        Self { period_nanos, tree, nodes_flushed: 0, stacks, overflows, latest }
    }

    /// `frames` are innermost first.
    pub fn add(&mut self, taken: &Taken, frames: &[Frame], ending: Ending) {
        let user = frames.iter().rev().map(|&frame| match frame {
            Frame::UNCERTAIN_CALLER => Step::Marker(Marker::UncertainCaller),
            Frame { image, address } => Step::Code { image: image.0, address: address.0 },
        });
        let (reason, trust) = match ending {
            Ending::Whole(trust) => (None, Some(trust)),
            Ending::Broken(reason) => (Some(marker_for(reason)), None),
        };
        self.count(taken, reason.into_iter().flat_map(broken_root).chain(user), trust);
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
        let thread = taken.thread;
        let kernel = taken.kernel.iter().rev().map(|&address| Step::Kernel(address));
        let (path, mut node) = (self.latest.entry(thread).or_default(), None);
        for (depth, step) in user.into_iter().chain(kernel).enumerate() {
            if path.get(depth).is_none_or(|(known, _)| *known != step) {
                path.truncate(depth);
                path.push((step, self.tree.child(node, step)));
            }
            node = Some(path[depth].1);
        }
        let Some(node) = node else { return };
        if let Cause::Overflow { event, weight } = taken.cause {
            let nothing = Overflows { thread, event, node, samples: 0, weight: 0 };
            let sum = self.overflows.entry((thread, event, node)).or_insert(nothing);
            sum.samples += 1;
            sum.weight += weight;
            return;
        }
        let counts = self.stacks.entry((thread, node)).or_default();
        *match trust {
            Some(Trust::Exact) => &mut counts.exact,
            Some(Trust::Recovered) => &mut counts.recovered,
            Some(Trust::Uncertain) => &mut counts.uncertain,
            None => &mut counts.broken,
        } += 1;
    }

    pub fn fill(&mut self, batch: &mut Batch) {
        self.latest.clear();
        batch.first_node = self.nodes_flushed as u32;
        batch.nodes = self.tree.values()[self.nodes_flushed..].to_vec();
        self.nodes_flushed += batch.nodes.len();
        batch.costs.extend(self.stacks.drain().map(|((thread, node), stacks)| Cost {
            thread,
            node,
            stacks,
            nanos: stacks.samples() * self.period_nanos,
        }));
        batch.costs.sort_unstable_by_key(|cost| (cost.thread, cost.node));
        batch.overflows.extend(self.overflows.drain().map(|(_, overflows)| overflows));
        batch.overflows.sort_unstable_by_key(|sum| (sum.thread, sum.event, sum.node));
    }
}
