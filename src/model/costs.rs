//! Nanoseconds or events by call path. A large job has a hundred million such pairs, so they are packed.
//!
//! Most costs are a number of samples that weigh the same, so the packed form starts with that
//! weight, the unit. Then each path has two varints: the step from the id before, and the cost as a
//! multiple of the unit. A multiple of 0 means that the cost itself follows.

use std::mem::take;

use super::ids::{Id, NodeId};
use super::varint;

/// A smaller unit would save little.
const LEAST_UNIT: u64 = 1000;
/// Stands in place of a multiple when the unit does not divide a cost.
const IRREGULAR: u64 = 0;

/// A cost for each of some paths, in ascending order of path and without zeros.
#[derive(Clone, Debug, Default)]
pub struct Costs {
    packed: Box<[u8]>,
    /// The sum of the costs of all paths.
    total: u64,
    /// One past the highest id.
    end: u32,
    /// Costs that are being added to are kept here, unpacked, and `packed` is empty.
    open: Vec<(NodeId, u64)>,
}

#[derive(Clone)]
pub struct CostIter<'a> {
    packed: &'a [u8],
    unit: u64,
    node: u32,
    last_node: u32,
    /// What the costs that are still to come add up to.
    left: u64,
    open: std::slice::Iter<'a, (NodeId, u64)>,
}

/// Adds costs up by path, without hashing.
#[derive(Debug, Default)]
pub struct PathSums {
    by_path: Vec<u64>,
    /// A bit for each path that has been added to, which spares sorting the paths.
    touched: Vec<u64>,
    /// A bit for each word of `touched` that is not 0.
    touched_words: Vec<u64>,
    /// A buffer that `take` reuses.
    taken: Vec<(NodeId, u64)>,
}

/// The greatest divisor that most of a few of the `costs` share.
fn unit_of(costs: &[(NodeId, u64)]) -> u64 {
    let divisor = |mut a: u64, mut b: u64| {
        while b > 0 {
            (a, b) = (b, a % b);
        }
        a
    };
    let some = costs.iter().rev().step_by(costs.len() / 8 + 1).map(|cost| cost.1);
    let unit = some.reduce(|unit, cost| {
        Some(divisor(unit, cost)).filter(|&less| less >= LEAST_UNIT).unwrap_or(unit)
    });
    unit.filter(|&unit| unit >= LEAST_UNIT).unwrap_or(1)
}

impl Costs {
    fn of_ascending(costs: &[(NodeId, u64)]) -> Self {
        let Some(last) = costs.last() else { return Self::default() };
        let (unit, mut packed) = (unit_of(costs), Vec::with_capacity(10 + 4 * costs.len()));
        let (mut before, mut total) = (0, 0u64);
        varint::push(&mut packed, unit);
        for &(node, cost) in costs {
            varint::push(&mut packed, (node.0 - std::mem::replace(&mut before, node.0)).into());
            // Dividing takes longer than all the rest, and costs that were split have no unit.
            let multiple = match unit {
                1 => cost,
                _ if cost % unit == 0 => cost / unit,
                _ => IRREGULAR,
            };
            varint::push(&mut packed, multiple);
            if multiple == IRREGULAR {
                varint::push(&mut packed, cost);
            }
            total = total.saturating_add(cost);
        }
        Self {
            packed: packed.as_slice().into(),
            total,
            end: last.0.0.saturating_add(1),
            open: Vec::new(),
        }
    }

    /// For costs that are about to be read once, so that packing them would be a waste. They must
    /// ascend by path, and have no zeros.
    pub fn unpacked(costs: &[(NodeId, u64)]) -> Self {
        let total = costs.iter().fold(0u64, |total, cost| total.saturating_add(cost.1));
        let end = costs.last().map_or(0, |last| last.0.0.saturating_add(1));
        Self { packed: Box::default(), total, end, open: costs.into() }
    }

    #[inline]
    pub fn iter(&self) -> CostIter<'_> {
        let mut packed = &*self.packed;
        CostIter {
            unit: varint::take(&mut packed).unwrap_or(1),
            packed,
            node: 0,
            last_node: self.end.saturating_sub(1),
            left: self.total,
            open: self.open.iter(),
        }
    }

    pub fn append_to(&self, list: &mut Vec<(NodeId, u64)>) {
        match self.packed.is_empty() {
            true => list.extend_from_slice(&self.open),
            false => list.extend(self.iter()),
        }
    }

    /// The weight of which most costs are a multiple, if they have one.
    pub fn unit(&self) -> Option<u64> {
        varint::take(&mut &*self.packed).filter(|&unit| unit >= LEAST_UNIT)
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn is_empty(&self) -> bool {
        self.end() == 0
    }

    /// One past the highest id.
    pub fn end(&self) -> usize {
        self.end as usize
    }

    pub fn unpacked_len(&self) -> usize {
        self.open.len()
    }

    pub fn packed_bytes(&self) -> usize {
        self.packed.len()
    }

    pub fn to_packed(&self) -> Vec<u8> {
        match self.open.is_empty() {
            true => self.packed.to_vec(),
            false => Self::of_ascending(&self.open).packed.into(),
        }
    }

    /// Checking `total` and `end` would mean unpacking every cost of a profile to show its summary.
    /// So they are taken as stated, and `iter` stays within them, whatever `packed` holds.
    pub fn from_packed(packed: Vec<u8>, total: u64, end: u32) -> Self {
        match end {
            0 => Self::default(),
            _ => Self { packed: packed.into(), total, end, open: Vec::new() },
        }
    }

    /// Adds `more`, and leaves the sums unpacked, ready for the next call. It is quickest if `more`
    /// ascends.
    pub fn add(&mut self, more: impl IntoIterator<Item = (NodeId, u64)>) {
        if !self.packed.is_empty() {
            (self.open, self.packed) = (self.iter().collect(), Box::default());
        }
        let (totals, mut at) = (&mut self.open, 0);
        for (node, cost) in more.into_iter().filter(|cost| cost.1 > 0) {
            if at > 0 && totals[at - 1].0 >= node {
                at = totals.partition_point(|total| total.0 < node);
            }
            at += totals[at..].iter().take_while(|total| total.0 < node).count();
            match totals.get_mut(at).filter(|total| total.0 == node) {
                Some(total) => total.1 = total.1.saturating_add(cost),
                None => totals.insert(at, (node, cost)),
            }
            self.total = self.total.saturating_add(cost);
            self.end = self.end.max(node.0.saturating_add(1));
        }
    }
}

impl Iterator for CostIter<'_> {
    type Item = (NodeId, u64);

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let Some(step) = varint::take(&mut self.packed) else { return self.open.next().copied() };
        self.node = self.node.saturating_add(step as u32).min(self.last_node);
        let cost = match varint::take(&mut self.packed)? {
            IRREGULAR => varint::take(&mut self.packed)?,
            multiple => multiple.saturating_mul(self.unit),
        };
        let cost = cost.min(self.left);
        self.left -= cost;
        Some((NodeId(self.node), cost))
    }
}

/// The pairs can come in any order, and those of one path are added up.
impl FromIterator<(NodeId, u64)> for Costs {
    fn from_iter<I: IntoIterator<Item = (NodeId, u64)>>(costs: I) -> Self {
        let mut costs: Vec<_> = costs.into_iter().filter(|cost| cost.1 > 0).collect();
        costs.sort_unstable_by_key(|cost| cost.0);
        costs.dedup_by(|later, first| {
            first.1 = first.1.saturating_add(if later.0 == first.0 { later.1 } else { 0 });
            later.0 == first.0
        });
        Self::of_ascending(&costs)
    }
}

impl PartialEq for Costs {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

/// The positions of the bits that are set in the word at `position`, counted over all words.
fn set_bits(position: usize, word: u64) -> impl Iterator<Item = usize> {
    let without_lowest = |&bits: &u64| Some(bits & (bits - 1)).filter(|&bits| bits > 0);
    let rests = std::iter::successors(Some(word).filter(|&bits| bits > 0), without_lowest);
    rests.map(move |bits| 64 * position + bits.trailing_zeros() as usize)
}

impl PathSums {
    #[inline(always)]
    pub fn add(&mut self, node: NodeId, cost: u64) {
        let index = node.index();
        if index >= self.by_path.len() {
            self.grow(index);
        }
        self.by_path[index] = self.by_path[index].saturating_add(cost);
        self.touched[index / 64] |= 1 << (index % 64);
        self.touched_words[index / (64 * 64)] |= 1 << (index / 64 % 64);
    }

    #[cold]
    fn grow(&mut self, index: usize) {
        self.touched_words.resize(index / (64 * 64) + 1, 0);
        self.touched.resize(index / 64 + 1, 0);
        self.by_path.resize(64 * self.touched.len(), 0);
    }

    #[inline]
    pub fn add_all(&mut self, costs: impl IntoIterator<Item = (NodeId, u64)>) {
        for (node, cost) in costs {
            self.add(node, cost);
        }
    }

    /// Returns the sums, and starts again from nothing.
    pub fn take(&mut self) -> Costs {
        Costs::of_ascending(self.take_list())
    }

    /// Like `take`, without packing the sums. They ascend by path.
    pub fn take_list(&mut self) -> &[(NodeId, u64)] {
        self.taken.clear();
        for (position, words) in self.touched_words.iter_mut().enumerate() {
            for word in set_bits(position, take(words)) {
                for index in set_bits(word, take(&mut self.touched[word])) {
                    let sum = take(&mut self.by_path[index]);
                    if sum > 0 {
                        self.taken.push((NodeId::from_index(index), sum));
                    }
                }
            }
        }
        &self.taken
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_bytes_stay_within_the_stated_total_and_end(bytes: Vec<u8>, total: u64, end in 0..500u32) {
            let costs = Costs::from_packed(bytes, total, end);
            prop_assert!(costs.iter().all(|(node, _)| node.0 < end));
            prop_assert!(costs.iter().map(|cost| u128::from(cost.1)).sum::<u128>() <= total.into());
        }

        #[test]
        fn sums_are_exact_whether_packed_stored_or_open(
            pairs in prop::collection::vec((0..300u32, prop_oneof![(0..9u64).prop_map(|n| n * 2_004_008), 0..1u64 << 50]), 0..200),
        ) {
            let pairs: Vec<_> = pairs.into_iter().map(|(node, cost)| (NodeId(node * node), cost)).collect();
            let mut sums = BTreeMap::<NodeId, u64>::new();
            pairs.iter().filter(|pair| pair.1 > 0).for_each(|&(node, cost)| *sums.entry(node).or_default() += cost);
            let (first, rest) = pairs.split_at(pairs.len() / 2);
            let mut open: Costs = first.iter().copied().collect();
            open.add(rest.iter().copied());
            let mut path_sums = PathSums::default();
            path_sums.add_all(pairs.iter().copied());
            let stored = Costs::from_packed(open.to_packed(), open.total(), open.end() as u32);
            for costs in [pairs.iter().copied().collect(), open, stored, path_sums.take()] {
                prop_assert_eq!(costs.iter().collect::<Vec<_>>(), Vec::from_iter(sums.clone()));
                prop_assert_eq!(costs.total(), sums.values().sum::<u64>());
                prop_assert_eq!(costs.end(), sums.keys().last().map_or(0, |last| last.index() + 1));
            }
        }
    }
}
