//! Sums over a call tree, without recursion: stacks can be ten thousand frames deep.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::amounts::{Amount, Amounts};
use super::selected::Selected;
use crate::model::{Id, Node};

/// The cost of each node together with all its descendants.
pub fn inclusive<L>(nodes: &[Node<L>], own: &[u64]) -> Vec<u64> {
    let mut totals = own.to_vec();
    for (index, node) in nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent {
            totals[parent.index()] += totals[index];
        }
    }
    totals
}

/// The nodes that have any cost, as index and depth, each before its children. Siblings come in
/// the order that `sort` leaves them in.
pub fn preorder<L>(
    nodes: &[Node<L>],
    totals: &[u64],
    sort: impl Fn(&mut [usize]),
) -> Vec<(usize, usize)> {
    let mut children = vec![Vec::new(); nodes.len() + 1];
    for (index, node) in nodes.iter().enumerate().filter(|(index, _)| totals[*index] > 0) {
        children[node.parent.map_or(nodes.len(), Id::index)].push(index);
    }
    children.iter_mut().for_each(|siblings| sort(siblings));
    let below =
        |index: usize, depth| children[index].iter().rev().map(move |&child| (child, depth));
    let (mut order, mut waiting) = (Vec::new(), Vec::from_iter(below(nodes.len(), 0)));
    while let Some((index, depth)) = waiting.pop() {
        order.push((index, depth));
        waiting.extend(below(index, depth + 1));
    }
    order
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sum {
    pub own: u64,
    /// Each sample counts once, however often the key is on its stack.
    pub total: u64,
    /// The index of the node that has the most own cost under this key.
    pub heaviest: usize,
}

/// Sums the costs by the key that `key_of` gives to each node's index. The walk is in preorder and
/// counts how often each key is on the current path, so that only a key's outermost node adds to
/// its total.
pub fn sum_by<L, K: Copy + Eq + Hash>(
    nodes: &[Node<L>],
    own: &[u64],
    key_of: impl Fn(usize) -> Option<K>,
) -> FxHashMap<K, Sum> {
    let totals = inclusive(nodes, own);
    let (mut sums, mut path) = (FxHashMap::<K, (Sum, u32)>::default(), Vec::<Option<K>>::new());
    for (index, depth) in preorder(nodes, &totals, |_| {}) {
        for key in path.drain(depth..).flatten() {
            sums.entry(key).and_modify(|(_, on_path)| *on_path -= 1);
        }
        let key = key_of(index);
        path.push(key);
        let Some(key) = key else { continue };
        let (sum, on_path) =
            sums.entry(key).or_insert((Sum { heaviest: index, ..Sum::default() }, 0));
        sum.own += own[index];
        sum.total += if *on_path == 0 { totals[index] } else { 0 };
        *on_path += 1;
        if (own[index], totals[index]) > (own[sum.heaviest], totals[sum.heaviest]) {
            sum.heaviest = index;
        }
    }
    sums.into_iter().map(|(key, (sum, _))| (key, sum)).collect()
}

/// Sums every series by key. Returns each key with its heaviest node and its amounts. A key appears
/// if it has a cost in the main series or in one of the `shown`, and the first such series decides
/// which node is heaviest.
pub fn amounts_by<K: Copy + Eq + Hash>(
    selected: &Selected,
    shown: &[usize],
    key_of: impl Fn(usize) -> Option<K>,
) -> Vec<(K, usize, Amounts)> {
    let sums: Vec<_> = selected
        .series
        .iter()
        .map(|series| sum_by(&selected.nodes, &series.own, &key_of))
        .collect();
    let mut heaviest = FxHashMap::default();
    for (&key, sum) in [0].iter().chain(shown).flat_map(|&series| &sums[series]) {
        heaviest.entry(key).or_insert(sum.heaviest);
    }
    let amounts = |key: K| {
        selected.amounts(|series| {
            sums[series]
                .get(&key)
                .map(|sum| Amount { own: sum.own, total: sum.total })
                .unwrap_or_default()
        })
    };
    heaviest.into_iter().map(|(key, node)| (key, node, amounts(key))).collect()
}
