//! Call paths, stored once each.

use std::hash::Hash;

use super::ids::NodeId;
use super::interner::Interner;

/// A call path: a shorter one, and one more frame. A parent's id is below its children's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node<L> {
    pub parent: Option<NodeId>,
    pub label: L,
}

/// A set of call paths that is being built.
pub type CallTree<L> = Interner<Node<L>, NodeId>;

impl<L: Copy + Eq + Hash> CallTree<L> {
    pub fn child(&mut self, parent: Option<NodeId>, label: L) -> NodeId {
        self.id(Node { parent, label })
    }

    /// Extends `parent` by `labels`, outermost first.
    pub fn path(
        &mut self,
        parent: Option<NodeId>,
        labels: impl IntoIterator<Item = L>,
    ) -> Option<NodeId> {
        labels.into_iter().fold(parent, |parent, label| Some(self.child(parent, label)))
    }
}
