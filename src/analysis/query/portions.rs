//! The part of each path's exact total that falls into a window of time.
//!
//! A timeline has only a draw of the samples, so its ticks do not add up to the totals. They only tell
//! how to split them: a path gets the share of its total that the window has of its ticks. So windows
//! that together cover a run add up to it, row by row. A path without ticks is split like the calls
//! around it.

use rustc_hash::FxHashMap;

use crate::model::{Id, LocationId, Node, NodeId};

#[derive(Clone, Copy, Default)]
struct Ticks {
    in_window: u64,
    all: u64,
}

impl Ticks {
    fn add(&mut self, more: Self) {
        (self.in_window, self.all) = (self.in_window + more.in_window, self.all + more.all);
    }
}

pub struct Portions {
    own: FxHashMap<NodeId, Ticks>,
    /// The ticks of each path with those of all longer ones. `None` is above all paths.
    below: FxHashMap<Option<NodeId>, Ticks>,
}

impl Portions {
    /// Each of the `spans` is a path, its ticks in the window, and all of its ticks.
    pub fn new(
        nodes: &[Node<LocationId>],
        spans: impl Iterator<Item = (NodeId, u32, u32)>,
    ) -> Self {
        let mut own = FxHashMap::<NodeId, Ticks>::default();
        for (node, in_window, all) in spans {
            own.entry(node)
                .or_default()
                .add(Ticks { in_window: in_window.into(), all: all.into() });
        }
        let mut below = FxHashMap::<_, Ticks>::default();
        for mut node in own.keys().copied().map(Some) {
            while below.insert(node, Ticks::default()).is_none() {
                node = node.and_then(|node| nodes[node.index()].parent);
            }
        }
        let mut paths: Vec<_> = below.keys().flatten().copied().collect();
        // A parent's id is below its children's.
        paths.sort_unstable();
        for node in paths.into_iter().rev() {
            let sum = below.entry(Some(node)).or_default();
            sum.add(own.get(&node).copied().unwrap_or_default());
            let sum = *sum;
            below.entry(nodes[node.index()].parent).or_default().add(sum);
        }
        Self { own, below }
    }

    /// The window's part of `total`, which is the cost of `node`.
    pub fn part(&self, nodes: &[Node<LocationId>], node: NodeId, total: u64) -> u64 {
        let upwards = std::iter::successors(Some(node), |node| nodes[node.index()].parent);
        let around = || upwards.map(Some).chain([None]).find_map(|node| self.below.get(&node));
        let Ticks { in_window, all } =
            self.own.get(&node).or_else(around).copied().unwrap_or_default();
        (u128::from(total) * u128::from(in_window) / u128::from(all.max(1))) as u64
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::job;
    use crate::analysis::{By, Selection, rank_by};
    use crate::model::Timeline;

    #[test]
    fn windows_add_up_to_the_run_though_the_timeline_lacks_paths_and_threads() {
        let script = [
            ("main:1 read:5", 10),
            ("main:1 read:6", 2),
            ("main:2 solve:9", 30),
            ("[unsampled]", 4),
        ];
        let mut profile = job(&[&[&script, &script[2..3]]]);
        let spans = profile.threads[0].timeline.to_vec();
        profile.threads[0].timeline = Timeline::new(vec![spans[0], spans[2]]);
        profile.threads[1].timeline = Timeline::default();
        let tick = profile.grid.tick_nanos;
        let rows = |ticks: Option<[u64; 2]>| {
            let time = ticks.map(|[start, end]| start * tick..end * tick);
            let selected = Selection { time, ..Selection::default() }.apply(&profile).unwrap();
            let mut sums = [0; 3];
            for row in rank_by(&selected, By::Function) {
                let name = row.subject.name(&selected, By::Function, str::to_owned);
                let at = ["read", "solve", "[unsampled]"].iter().position(|known| *known == name);
                at.into_iter().for_each(|at| sums[at] = 10 * row.own / tick);
            }
            sums
        };
        assert_eq!([rows(None), rows(Some([0, 99]))], [[120, 600, 40]; 2]);
        assert_eq!([rows(Some([0, 12])), rows(Some([12, 99]))], [[120, 0, 10], [0, 600, 30]]);
    }
}
