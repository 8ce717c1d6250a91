//! Call trees by function: top-down, bottom-up, and the callers of one function.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::amounts::{Amount, Amounts, main_amount};
use super::selected::{Selected, Split};
use super::tree_sums::{inclusive, preorder};
use crate::model::{CallTree, Code, FunctionId, Id, NodeId, Origin, Rank, SourceLine, Thread};

#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    pub split: Option<Split>,
    /// Leaves become roots.
    pub reverse: bool,
    /// Each line of a function is a frame of its own.
    pub lines: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Order {
    Cost,
    Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Label {
    Rank(Rank),
    Thread(Rank, u32),
    Code(FunctionId, Option<SourceLine>),
}

/// One node of a tree that is listed with each node before its children.
#[derive(Clone, Debug)]
pub struct Branch {
    pub depth: usize,
    pub label: Label,
    /// `own` and `total` are in the main metric.
    pub own: u64,
    pub total: u64,
    pub amounts: Amounts,
}

impl Label {
    pub fn name(self, code: &Code) -> String {
        match self {
            Self::Rank(rank) => format!("rank {rank}"),
            Self::Thread(rank, number) => format!("thread {rank}.{number}"),
            Self::Code(function, None) => code.label(function).into(),
            Self::Code(function, Some(line)) => {
                format!("{} ({})", code.label(function), code.line_name(line))
            }
        }
    }

    pub fn function(self) -> Option<FunctionId> {
        if let Self::Code(function, _) = self { Some(function) } else { None }
    }

    pub fn origin(self, code: &Code) -> Origin {
        self.function().map_or(Origin::Marker, |function| code.function(function).origin)
    }
}

/// The costs of each series on a tree that is still growing.
struct Weights(Vec<Vec<u64>>);

impl Weights {
    fn new(selected: &Selected) -> Self {
        Self(vec![Vec::new(); selected.series.len()])
    }

    fn add(&mut self, series: usize, node: Option<NodeId>, cost: u64) {
        let (Some(node), costs) = (node, &mut self.0[series]) else { return };
        costs.resize(costs.len().max(node.index() + 1), 0);
        costs[node.index()] += cost;
    }

    fn on(mut self, tree: &CallTree<Label>) -> Vec<Vec<u64>> {
        self.0.iter_mut().for_each(|costs| costs.resize(tree.values().len(), 0));
        self.0
    }
}

fn with_children(tree: &CallTree<Label>, own: &[Vec<u64>]) -> Vec<Vec<u64>> {
    own.iter().map(|own| inclusive(tree.values(), own)).collect()
}

fn branches(
    selected: &Selected,
    tree: &CallTree<Label>,
    own: &[Vec<u64>],
    totals: &[Vec<u64>],
    order: Order,
) -> Vec<Branch> {
    let (nodes, code) = (tree.values(), selected.code);
    let sort = |siblings: &mut [usize]| {
        siblings.sort_by_key(|&index| {
            let label = nodes[index].label;
            let cost = Reverse(if order == Order::Cost { totals[0][index] } else { 0 });
            (cost, label.function().map(|function| code.label(function)), label)
        });
    };
    let branch = |(index, depth): (usize, usize)| {
        let amounts = selected
            .amounts(|series| Amount { own: own[series][index], total: totals[series][index] });
        let Amount { own, total } = main_amount(&amounts);
        Branch { depth, label: nodes[index].label, own, total, amounts }
    };
    preorder(nodes, &totals[0], sort).into_iter().map(branch).collect()
}

fn label_of(selected: &Selected, node: NodeId, lines: bool) -> Label {
    let location = selected.code.location(selected.nodes[node.index()].label);
    Label::Code(location.function, selected.shown_line(node).filter(|_| lines))
}

/// The call tree by function, top-down unless `shape` reverses it.
pub fn calls(selected: &Selected, shape: Shape, order: Order) -> Vec<Branch> {
    let root_of = |thread: &Thread| match shape.split? {
        Split::Rank => Some(Label::Rank(thread.rank)),
        Split::Thread => Some(Label::Thread(thread.rank, thread.number)),
    };
    let mut tree = CallTree::default();
    let mut weights = Weights::new(selected);
    let mut unplaced = Vec::new();
    let label = |node| label_of(selected, node, shape.lines);
    for group in selected.threads.chunk_by(|a, b| root_of(a) == root_of(b)) {
        let root = tree.path(None, root_of(group[0]));
        let mut placed = FxHashMap::<NodeId, Option<NodeId>>::default();
        for (index, series) in selected.series.iter().enumerate() {
            let costs: Vec<_> = match shape.split {
                None => (0..)
                    .map(NodeId)
                    .zip(series.own.iter().copied())
                    .filter(|own| own.1 > 0)
                    .collect(),
                Some(_) => {
                    group.iter().flat_map(|thread| selected.costs(series.metric, thread)).collect()
                }
            };
            for (leaf, cost) in costs {
                if shape.reverse {
                    placed
                        .entry(leaf)
                        .or_insert_with(|| tree.path(root, selected.upwards(leaf).map(label)));
                }
                unplaced
                    .extend(selected.upwards(leaf).take_while(|node| !placed.contains_key(node)));
                while let Some(node) = unplaced.pop() {
                    let parent =
                        selected.nodes[node.index()].parent.map_or(root, |parent| placed[&parent]);
                    placed.insert(node, Some(tree.child(parent, label(node))));
                }
                weights.add(index, placed[&leaf], cost);
            }
        }
    }
    let own = weights.on(&tree);
    branches(selected, &tree, &own, &with_children(&tree, &own), order)
}

/// The tree of the callers of `functions`. A sample counts once, at the outermost call, and counts
/// as own cost if it was taken in one of `functions` itself.
pub fn callers(selected: &Selected, functions: &[FunctionId]) -> Vec<Branch> {
    let totals = inclusive(&selected.nodes, selected.own());
    let mut tree = CallTree::default();
    let mut all = Weights::new(selected);
    let mut in_itself = Weights::new(selected);
    let mut outermost = Vec::<Option<NodeId>>::new();
    for (index, node) in selected.nodes.iter().enumerate() {
        let is_wanted = functions.contains(&selected.code.location(node.label).function);
        let above = node.parent.and_then(|parent| outermost[parent.index()]);
        let path = above.or_else(|| {
            let labels = selected
                .upwards(NodeId::from_index(index))
                .map(|node| label_of(selected, node, false));
            (is_wanted && totals[index] > 0).then(|| tree.path(None, labels)).flatten()
        });
        outermost.push(path);
        for (position, series) in selected.series.iter().enumerate() {
            all.add(position, path, series.own[index]);
            in_itself.add(position, path.filter(|_| is_wanted), series.own[index]);
        }
    }
    let [own, totals] = [in_itself, all].map(|weights| with_children(&tree, &weights.on(&tree)));
    branches(selected, &tree, &own, &totals, Order::Cost)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Selection;
    use crate::analysis::fixtures::profile;

    fn drawn(draw: impl Fn(&Selected) -> Vec<Branch>) -> Vec<String> {
        let profile =
            profile(&[("main:1 solve:5 dot:9", 3), ("main:2 dot:9", 2), ("main:1 solve:6", 4)]);
        let selected = Selection::default().apply(&profile).unwrap();
        let show = |b: &Branch| {
            format!("{}{} {}/{}", ".".repeat(b.depth), b.label.name(selected.code), b.own, b.total)
        };
        draw(&selected).iter().map(show).collect()
    }

    #[test]
    fn top_down_joins_the_lines_of_a_function() {
        let tree = drawn(|selected| calls(selected, Shape::default(), Order::Cost));
        assert_eq!(tree, ["main 0/9", ".solve 4/7", "..dot 3/3", ".dot 2/2"]);
    }

    #[test]
    fn reversed_starts_at_the_leaves() {
        let tree = drawn(|selected| {
            calls(selected, Shape { reverse: true, ..Shape::default() }, Order::Cost)
        });
        assert_eq!(
            tree,
            ["dot 0/5", ".solve 0/3", "..main 3/3", ".main 2/2", "solve 0/4", ".main 4/4"]
        );
    }

    #[test]
    fn callers_share_the_functions_time() {
        let solve =
            |selected: &Selected| crate::analysis::find_functions(selected.code, "solve").unwrap();
        assert_eq!(
            drawn(|selected| callers(selected, &solve(selected))),
            ["solve 4/7", ".main 4/7"]
        );
    }
}
