//! What call paths say about OpenMP: which open a region, and which are a worker's.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{CallTree, Code, FunctionId, Id, LocationId, Marker, Node, NodeId, Origin};

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The innermost call into the runtime that opens a region.
    pub fork: Option<NodeId>,
    /// For a worker that is not placed yet, its outermost frame in the runtime.
    pub worker_root: Option<NodeId>,
    /// For such a worker, the region or task that it runs.
    pub region: Option<FunctionId>,
    /// The origin of the last frame that is code, and whether any was the user's.
    last: Option<Origin>,
    has_user: bool,
    /// The runtime has been entered at `fork`, and has not called back yet.
    pub is_forking: bool,
    is_broken: bool,
    /// Equal for paths that differ only in their instructions.
    plain: Option<NodeId>,
}

pub struct Paths<'a> {
    pub code: &'a Code,
    pub tree: &'a mut CallTree<LocationId>,
    facts: Vec<Facts>,
    /// The regions and tasks that were seen to run directly under each calling line.
    opened: FxHashMap<LocationId, FxHashSet<FunctionId>>,
    grafts: FxHashMap<(NodeId, Place), NodeId>,
    plain_paths: CallTree<LocationId>,
    /// A compiler can copy a call. The first copy stands for all, by their plain path.
    first_forks: FxHashMap<Option<NodeId>, NodeId>,
}

/// Where a worker's path belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Under { fork: NodeId, is_certain: bool },
    Idle,
    Unknown,
}

fn is_user(origin: Origin) -> bool {
    matches!(origin, Origin::Program | Origin::Library)
}

/// A tail call into a stripped runtime leaves no name.
fn may_fork(entry: &str) -> bool {
    ["parallel", "fork", "teams", "+0x"].iter().any(|part| entry.contains(part))
}

impl<'a> Paths<'a> {
    pub fn new(code: &'a Code, tree: &'a mut CallTree<LocationId>) -> Self {
        let (facts, opened, grafts, plain_paths, first_forks) = Default::default();
        let mut paths = Self { code, tree, facts, opened, grafts, plain_paths, first_forks };
        paths.learn();
        paths
    }

    /// Catches up with the tree.
    fn learn(&mut self) {
        for index in self.facts.len()..self.tree.values().len() {
            let (id, Node { parent, label }) =
                (NodeId::from_index(index), self.tree.values()[index]);
            let mut facts = parent.map(|parent| self.facts[parent.index()]).unwrap_or_default();
            let (function, described) =
                (self.code.location(label).function, self.code.function_at(label));
            facts.plain = Some(self.plain_paths.child(facts.plain, self.code.plain(label)));
            facts.is_broken |= described.is(Marker::BrokenStack);
            match described.origin {
                Origin::OpenMp if facts.last.is_some_and(is_user) && may_fork(&described.name) => {
                    let first = *self.first_forks.entry(facts.plain).or_insert(id);
                    (facts.fork, facts.is_forking) = (Some(first), true);
                }
                Origin::OpenMp if !facts.has_user && !facts.is_broken => {
                    facts.worker_root = facts.worker_root.or(Some(id));
                }
                origin if is_user(origin) => {
                    if let Some(fork) = facts.fork.filter(|_| std::mem::take(&mut facts.is_forking))
                    {
                        self.opened.entry(self.site(fork)).or_default().insert(function);
                    }
                    facts.region = facts.region.or(facts.worker_root.map(|_| function));
                    facts.has_user = true;
                }
                _ => {}
            }
            facts.last =
                Some(described.origin).filter(|&origin| origin != Origin::Marker).or(facts.last);
            self.facts.push(facts);
        }
    }

    pub fn facts(&self, node: NodeId) -> Facts {
        self.facts[node.index()]
    }

    fn upwards(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&node| self.tree.get(node).parent)
    }

    /// The line that makes this fork.
    pub fn site(&self, fork: NodeId) -> LocationId {
        let mut labels = self.upwards(fork).map(|node| self.code.plain(self.tree.get(node).label));
        labels.find(|&label| is_user(self.code.function_at(label).origin)).unwrap_or_default()
    }

    /// The regions that are open on this path, innermost first.
    pub fn forks(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let outer = |&fork: &NodeId| self.facts(self.tree.get(fork).parent?).fork;
        std::iter::successors(self.facts(node).fork, outer)
    }

    /// A region is named after its host, which decides for a line that was never seen to run one.
    pub fn opens(&self, site: LocationId, region: FunctionId) -> bool {
        let is_host = || {
            let host = self.code.function_at(site).name.split(" [omp ").next();
            self.code.function(region).name.split(" [omp ").next() == host
        };
        self.opened.get(&site).map_or_else(is_host, |regions| regions.contains(&region))
    }

    /// The path without a last `[blocked]` or `[runnable]`.
    pub fn stack_of(&self, node: NodeId) -> NodeId {
        let Node { parent, label } = *self.tree.get(node);
        parent.filter(|_| self.code.function_at(label).is_state()).unwrap_or(node)
    }

    pub fn graft(&mut self, node: NodeId, place: Place) -> NodeId {
        let Some(root) = self.facts(node).worker_root else { return node };
        if let Some(&grafted) = self.grafts.get(&(node, place)) {
            return grafted;
        }
        let own =
            self.upwards(node).take_while(|&own| own >= root).map(|own| self.tree.get(own).label);
        let (own, start) = (own.collect::<Vec<_>>(), self.tree.get(root).parent);
        let (base, marker) = match place {
            Place::Under { fork, is_certain } => {
                (Some(fork), (!is_certain).then_some(Marker::UncertainCaller))
            }
            Place::Idle => (start, Some(Marker::OpenMpIdle)),
            Place::Unknown => (start, Some(Marker::UnknownCaller)),
        };
        let marker = marker.and_then(|marker| self.code.marker(marker));
        let grafted =
            self.tree.path(base, marker.into_iter().chain(own.into_iter().rev())).unwrap_or(node);
        self.learn();
        self.grafts.insert((node, place), grafted);
        grafted
    }
}
