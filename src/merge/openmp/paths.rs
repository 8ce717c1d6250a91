//! What call paths say about OpenMP: which open a region, and which are a worker's.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classify::{self, Property};
use crate::model::{
    CallTree, Code, FrameKind, Function, FunctionId, Id, LocationId, Marker, Naming, Node, NodeId,
    Origin,
};

#[derive(Clone, Copy, Default)]
pub struct Facts {
    /// The innermost call into the runtime that opens a region.
    pub fork: Option<NodeId>,
    /// For a worker that is not placed yet, its outermost frame in the runtime.
    pub worker_root: Option<NodeId>,
    /// For such a worker, the region or task that it runs.
    pub region: Option<FunctionId>,
    /// The origin of the last frame that is code.
    last: Option<Origin>,
    /// Some frame is the user's code.
    has_user: bool,
    /// The runtime has been entered at `fork`, and has not called back yet.
    pub is_forking: bool,
    is_broken: bool,
    /// One id for all paths that differ only in their instructions.
    plain: Option<NodeId>,
    /// The path ends in `[blocked]` or `[runnable]`.
    is_state: bool,
    /// The last line of the user's code. For a fork, that is the line that opens the region.
    site: LocationId,
}

/// What some paths, with consecutive ids, have shown.
#[derive(Default)]
struct Learnt {
    facts: Vec<Facts>,
    /// The regions and tasks that were seen to run directly under each calling line.
    opened: FxHashSet<(LocationId, FunctionId)>,
    sites: FxHashSet<LocationId>,
    /// A compiler can copy a call. The first of the paths that differ only so stands for all.
    plain: FxHashMap<Node<LocationId>, NodeId>,
}

/// The job's tree with the facts of each path, which all parts of a merge share.
pub struct JobPaths<'a> {
    code: &'a Code,
    tree: &'a CallTree<LocationId>,
    learnt: Learnt,
}

/// The job's tree, and the paths that one part adds to it.
pub struct Paths<'a> {
    known: &'a JobPaths<'a>,
    /// The ids of these paths follow those of the job's tree.
    added: CallTree<LocationId>,
    learnt: Learnt,
    grafts: FxHashMap<(NodeId, Place), NodeId>,
}

/// Where a worker's path belongs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Place {
    Under { fork: NodeId, is_certain: bool },
    Idle,
    Unknown,
}

/// A tail call into a stripped runtime leaves no name.
fn may_fork(entry: &Function) -> bool {
    entry.kind == FrameKind::Native(Naming::Address) || classify::function_is(entry, Property::Fork)
}

impl<'a> JobPaths<'a> {
    /// `None` for a job without OpenMP workers.
    pub fn of(code: &'a Code, tree: &'a CallTree<LocationId>) -> Option<Self> {
        code.functions
            .iter()
            .find(|function| function.origin == Origin::OpenMp && function.module.is_some())?;
        let nothing = Self { code, tree, learnt: Learnt::default() };
        let mut paths = Paths::new(&nothing);
        tree.values().iter().for_each(|&node| paths.learn(node));
        let has_workers = paths.learnt.facts.iter().any(|facts| facts.worker_root.is_some());
        has_workers.then_some(Self { code, tree, learnt: paths.learnt })
    }
}

impl<'a> Paths<'a> {
    pub fn new(known: &'a JobPaths<'a>) -> Self {
        Self {
            known,
            added: CallTree::default(),
            learnt: Learnt::default(),
            grafts: FxHashMap::default(),
        }
    }

    pub fn into_added(self) -> Vec<Node<LocationId>> {
        self.added.into_values()
    }

    /// `node` is the path with the next id.
    fn learn(&mut self, Node { parent, label }: Node<LocationId>) {
        let (code, known) = (self.known.code, &self.known.learnt);
        let id = NodeId::from_index(known.facts.len() + self.learnt.facts.len());
        let mut facts = parent.map(|parent| self.facts(parent)).unwrap_or_default();
        let (function, described) = (code.location(label).function, code.function_at(label));
        let plain = Node { parent: facts.plain, label: code.plain(label) };
        facts.plain = Some(
            *known
                .plain
                .get(&plain)
                .unwrap_or_else(|| self.learnt.plain.entry(plain).or_insert(id)),
        );
        facts.is_broken |= described.is(Marker::BrokenStack);
        facts.is_state = described.is_state();
        match described.origin {
            Origin::OpenMp if facts.last.is_some_and(Origin::is_users) && may_fork(described) => {
                (facts.fork, facts.is_forking) = (facts.plain, true);
            }
            Origin::OpenMp if !facts.has_user && !facts.is_broken => {
                facts.worker_root = facts.worker_root.or(Some(id));
            }
            origin if origin.is_users() => {
                if let Some(fork) = facts.fork.filter(|_| std::mem::take(&mut facts.is_forking)) {
                    let site = self.site(fork);
                    self.learnt.opened.insert((site, function));
                    self.learnt.sites.insert(site);
                }
                facts.region = facts.region.or(facts.worker_root.map(|_| function));
                (facts.has_user, facts.site) = (true, plain.label);
            }
            _ => {}
        }
        facts.last =
            Some(described.origin).filter(|&origin| origin != Origin::Marker).or(facts.last);
        self.learnt.facts.push(facts);
    }

    pub fn facts(&self, node: NodeId) -> Facts {
        let known = &self.known.learnt.facts;
        *known.get(node.index()).unwrap_or_else(|| &self.learnt.facts[node.index() - known.len()])
    }

    pub fn node(&self, id: NodeId) -> Node<LocationId> {
        let known = self.known.tree.values();
        *known.get(id.index()).unwrap_or_else(|| &self.added.values()[id.index() - known.len()])
    }

    fn child(&mut self, parent: Option<NodeId>, label: LocationId) -> NodeId {
        let (node, known) = (Node { parent, label }, self.known.tree);
        known.find(&node).unwrap_or_else(|| {
            let added = self.added.id(node).index();
            if added == self.learnt.facts.len() {
                self.learn(node);
            }
            NodeId::from_index(known.values().len() + added)
        })
    }

    /// The line that makes this fork.
    pub fn site(&self, fork: NodeId) -> LocationId {
        self.facts(fork).site
    }

    /// The regions that are open on this path, innermost first.
    pub fn forks(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let outer = |&fork: &NodeId| self.facts(self.node(fork).parent?).fork;
        std::iter::successors(self.facts(node).fork, outer)
    }

    /// A region is named after its host, which decides for a line that was never seen to run one.
    pub fn opens(&self, site: LocationId, region: FunctionId) -> bool {
        let (code, both) = (self.known.code, [&self.known.learnt, &self.learnt]);
        match both.iter().any(|learnt| learnt.sites.contains(&site)) {
            true => both.iter().any(|learnt| learnt.opened.contains(&(site, region))),
            false => code.function_at(site).host_name() == code.function(region).host_name(),
        }
    }

    /// The call on this path that waits for tasks.
    pub fn task_wait(&self, node: NodeId) -> Option<NodeId> {
        let is_wait = |&own: &NodeId| {
            let function = self.known.code.function_at(self.node(own).label);
            function.origin == Origin::OpenMp && classify::function_is(function, Property::TaskWait)
        };
        self.upwards(node).filter(is_wait).last()
    }

    /// The call on this path of the function that `region` is written in.
    pub fn call_of_host(&self, node: NodeId, region: FunctionId) -> Option<NodeId> {
        let (code, host) = (self.known.code, self.known.code.function(region).region()?);
        let frames = self.upwards(node).map(|own| self.node(own));
        { frames }.find(|own| code.function_at(own.label).name == host.host)?.parent
    }

    fn upwards(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(node), |&own| self.node(own).parent)
    }

    /// The path without a last `[blocked]` or `[runnable]`.
    pub fn stack_of(&self, node: NodeId) -> NodeId {
        self.facts(node).is_state.then(|| self.node(node).parent).flatten().unwrap_or(node)
    }

    /// The path that a worker's `node` becomes in this `place`. Any other path stays as it is.
    pub fn graft(&mut self, node: NodeId, place: Place) -> NodeId {
        let Some(root) = self.facts(node).worker_root else { return node };
        if let Some(&grafted) = self.grafts.get(&(node, place)) {
            return grafted;
        }
        let upwards =
            std::iter::successors(Some(node), |&own| self.node(own).parent.filter(|_| own != root));
        let own: Vec<_> =
            upwards.take_while(|&own| !self.grafts.contains_key(&(own, place))).collect();
        let (outermost, start) = (own[own.len() - 1], self.node(own[own.len() - 1]).parent);
        let (mut grafted, marker) = match place {
            _ if outermost != root => (start.map(|start| self.grafts[&(start, place)]), None),
            Place::Under { fork, is_certain } => {
                (Some(fork), (!is_certain).then_some(Marker::UncertainCaller))
            }
            Place::Idle => (start, Some(Marker::OpenMpIdle)),
            Place::Unknown => (start, Some(Marker::UnknownCaller)),
        };
        if let Some(marker) = marker.and_then(|marker| self.known.code.marker(marker)) {
            grafted = Some(self.child(grafted, marker));
        }
        for &own in own.iter().rev() {
            let child = self.child(grafted, self.node(own).label);
            grafted = Some(*self.grafts.entry((own, place)).or_insert(child));
        }
        grafted.unwrap_or(node)
    }
}
