//! The call paths of a host, in bounded memory.
//!
//! Recursion in varying order gives new paths without end. Past a limit, a new path is *pooled*
//! with others, under a marker that says so. It always keeps its last frame, so the time of each
//! line stays exact. Pooled recursion also keeps each caller once, so their totals stay exact too.

use hpcrun_unwinder::{Break, Ending};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{CallTree, Marker, Node, NodeId};
use crate::store::RawFrame;

/// The cache of stacks is emptied when it has this many.
const CACHED_STACKS: usize = 1 << 16;
/// A host gets at least this part of the job's limits, so even one of many has room for a few deep
/// stacks.
const SMALLEST_PART: f64 = 1.0 / 8.0;

#[derive(Clone, Copy)]
struct Limits {
    /// The most frames that repeat one of their callers, on all hosts together. Each costs the
    /// merge about 150 bytes.
    repeats: usize,
    /// The most frames in paths of pooled recursion, on all hosts together. Recursion through many
    /// functions gives endless new paths even when pooled. Past this limit, a new path keeps only
    /// the callers that are in the tree already.
    pooled: usize,
    /// The most frames of any kind on this host. Past half of this, a new path keeps only the
    /// callers that are in the tree already.
    frames: usize,
}

pub struct Paths {
    pub tree: CallTree<RawFrame>,
    /// This host's fraction of the job's ranks.
    pub share: f64,
    /// An interpreter's frames repeat between all the calls that it runs, which is no recursion.
    pub interpreters: FxHashSet<u32>,
    limits: Limits,
    repeats: usize,
    pooled: usize,
    /// The paths of whole stacks by a hash of their frames, which spares a lookup for each frame.
    known: FxHashMap<u128, NodeId>,
    /// `hashed` and `seen` are buffers, reused for each stack.
    hashed: Vec<u8>,
    seen: FxHashSet<RawFrame>,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            tree: CallTree::default(),
            share: 1.0,
            interpreters: FxHashSet::default(),
            limits: Limits { repeats: 1 << 18, pooled: 1 << 15, frames: 1 << 22 },
            repeats: 0,
            pooled: 0,
            known: FxHashMap::default(),
            hashed: Vec::new(),
            seen: FxHashSet::default(),
        }
    }
}

fn marker_for(reason: Break) -> Marker {
    match reason {
        Break::OutsideCode => Marker::OutsideCode,
        Break::NoUnwindInfo => Marker::NoUnwindInfo,
        Break::BadUnwindInfo => Marker::BadUnwindInfo,
        Break::TooDeep => Marker::TooDeep,
        Break::LiveReadForbidden => Marker::LiveReadForbidden,
        Break::StackGone => Marker::StackGone,
        Break::NoTime => Marker::NoTime,
    }
}

/// `frames` are innermost first, and the steps outermost first.
fn raw(frames: &[RawFrame], ending: Ending) -> Vec<RawFrame> {
    let user = frames.iter().rev().copied();
    let reason = if let Ending::Broken(reason) = ending { Some(marker_for(reason)) } else { None };
    let root = reason.into_iter().flat_map(|reason| [Marker::BrokenStack, reason]);
    root.map(RawFrame::Marker).chain(user).collect()
}

impl Paths {
    /// The path of a user stack. `None` if the stack is whole and has no frames.
    pub fn of_stack(&mut self, frames: &[RawFrame], ending: Ending) -> Option<NodeId> {
        if let Ending::Broken(_) = ending {
            return self.extend(None, &raw(frames, ending));
        }
        self.hashed.resize(13 * frames.len(), 0);
        for (bytes, &frame) in self.hashed.as_chunks_mut::<13>().0.iter_mut().zip(frames) {
            let (kind, owner, place) = match frame {
                RawFrame::Code { image, address } => (0, image, address),
                RawFrame::Named { function, line } => (1, function, line.into()),
                RawFrame::Kernel(address) => (2, 0, address),
                RawFrame::Marker(marker) => (3, marker as u32, 0),
            };
            bytes[..8].copy_from_slice(&place.to_ne_bytes());
            bytes[8..12].copy_from_slice(&owner.to_ne_bytes());
            bytes[12] = kind;
        }
        let hash = xxhash_rust::xxh3::xxh3_128(&self.hashed);
        self.known.get(&hash).copied().or_else(|| {
            if self.known.len() == CACHED_STACKS {
                self.known.clear();
            }
            let node = self.extend(None, &raw(frames, ending))?;
            self.known.insert(hash, node);
            Some(node)
        })
    }

    /// The calls that are open on both paths.
    pub fn common_caller(&self, one: NodeId, other: NodeId) -> Option<NodeId> {
        let parent = |node| self.tree.get(node).parent;
        let (mut one, mut other) = (parent(one)?, parent(other)?);
        // A parent's id is below its children's.
        while one != other {
            (one, other) = (one.min(other), parent(one.max(other))?);
        }
        Some(one)
    }

    /// Returns the path of `start` followed by `raw`. It is pooled if there is no room for it.
    pub fn extend(&mut self, start: Option<NodeId>, raw: &[RawFrame]) -> Option<NodeId> {
        let (end, known) = self.longest_known(start, raw);
        if known == raw.len() {
            return end;
        }
        self.seen.clear();
        self.seen.extend(&raw[..known]);
        let may_recur = |frame: &&RawFrame| !matches!(frame, RawFrame::Code { image, .. } if self.interpreters.contains(image));
        let new = raw[known..].iter().filter(may_recur);
        let repeats = new.filter(|&&frame| !self.seen.insert(frame)).count();
        if repeats == 0 || self.repeats + repeats <= self.own_part(self.limits.repeats) {
            self.repeats += repeats;
            return self.add(end, &raw[known..], true);
        }
        let pooled = self.without_repeats(raw);
        let (end, known) = self.longest_known(start, &pooled);
        let new = &pooled[known..];
        let has_room = self.pooled + new.len() <= self.own_part(self.limits.pooled);
        self.pooled += if has_room { new.len() } else { 0 };
        self.add(end, new, has_room)
    }

    /// This host's part of a limit that holds for the whole job.
    fn own_part(&self, limit: usize) -> usize {
        (limit as f64 * self.share.clamp(SMALLEST_PART, 1.0)) as usize
    }

    /// The last node and the length of the longest prefix of `raw` that is in the tree.
    fn longest_known(&self, start: Option<NodeId>, raw: &[RawFrame]) -> (Option<NodeId>, usize) {
        let ends = raw.iter().scan(start, |parent, &label| {
            *parent = Some(self.tree.find(&Node { parent: *parent, label })?);
            Some(*parent)
        });
        ends.zip(1..).last().unwrap_or((start, 0))
    }

    /// Keeps each caller once, and puts a marker in place of the first repeat.
    fn without_repeats(&mut self, raw: &[RawFrame]) -> Vec<RawFrame> {
        let Some((&last, callers)) = raw.split_last() else { return Vec::new() };
        self.seen.clear();
        let mut kept = Vec::new();
        for &caller in callers {
            let marker = RawFrame::Marker(Marker::PooledRecursion);
            kept.extend([caller, marker].into_iter().find(|&frame| self.seen.insert(frame)));
        }
        kept.push(last);
        kept
    }

    fn add(&mut self, end: Option<NodeId>, new: &[RawFrame], has_room: bool) -> Option<NodeId> {
        let frames = self.tree.values().len();
        if has_room && frames < self.limits.frames / 2 || new.is_empty() {
            return self.tree.path(end, new.iter().copied());
        }
        // At the very limit no callers are kept, so that paths grow only with the size of the code.
        let callers = end.filter(|_| frames < self.limits.frames);
        let root = callers.is_none().then_some(Marker::BrokenStack);
        let markers = root.into_iter().chain([Marker::TooManyPaths]).map(RawFrame::Marker);
        self.tree.path(callers, markers.chain(new.last().copied()))
    }

    /// Whether the path has lost its root to pooling.
    pub fn is_rootless(&self, node: NodeId) -> bool {
        let label = |node: Option<NodeId>| node.map(|node| self.tree.get(node));
        self.tree.values().len() >= self.limits.frames
            && label(label(self.tree.get(node).parent).and_then(|marker| marker.parent))
                .is_some_and(|root| root.label == RawFrame::Marker(Marker::BrokenStack))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limited(repeats: usize, frames: usize) -> Paths {
        Paths { limits: Limits { repeats, pooled: 5, frames }, ..Paths::default() }
    }

    /// Adds a path of these addresses, and shows what it became.
    fn add(paths: &mut Paths, addresses: &[u64]) -> String {
        let raw: Vec<_> = addresses.iter().map(|&address| RawFrame::Kernel(address)).collect();
        let end = paths.extend(None, &raw);
        let upwards = std::iter::successors(end, |&node| paths.tree.get(node).parent);
        let names = upwards.map(|node| match paths.tree.get(node).label {
            RawFrame::Marker(marker) => marker.name().to_owned(),
            RawFrame::Kernel(address) | RawFrame::Code { address, .. } => address.to_string(),
            RawFrame::Named { line, .. } => line.to_string(),
        });
        let names: Vec<_> = names.collect();
        names.into_iter().rev().collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn past_the_limit_recursion_keeps_each_caller_once_and_other_paths_stay_whole() {
        let mut paths = limited(2, 100);
        assert_eq!(add(&mut paths, &[1, 2, 2, 2, 9]), "1 2 2 2 9");
        assert_eq!(add(&mut paths, &[1, 2, 3, 2, 4, 3, 9]), "1 2 3 [pooled recursion] 4 9");
        assert_eq!(add(&mut paths, &[1, 2, 2, 2, 8]), "1 2 2 2 8");
        assert_eq!(add(&mut paths, &[1, 5, 6, 9]), "1 5 6 9");
        assert_eq!(add(&mut paths, &[1, 2, 3, 3, 4, 9]), "1 2 3 [pooled recursion] 4 9");
        assert_eq!(add(&mut paths, &[1, 2, 4, 2, 3, 9]), "1 2 [too many call paths] 9");
    }

    #[test]
    fn paths_without_recursion_are_bounded_too_and_keep_their_last_frame() {
        let mut paths = limited(0, 100);
        let added: Vec<_> =
            (0..1000).map(|n| add(&mut paths, &[1, 10 + n / 2, 2000 + n, 9])).collect();
        assert_eq!(added[31], "1 [too many call paths] 9");
        assert_eq!(add(&mut paths, &[1, 10, 2000, 9]), added[0]);
        let leaves: Vec<_> = (0..100).map(|n| add(&mut paths, &[1, 10, 5000 + n])).collect();
        assert_eq!(leaves[0], "1 10 [too many call paths] 5000");
        assert_eq!(leaves[99], "[broken stack] [too many call paths] 5099");
        let last = NodeId(paths.tree.values().len() as u32 - 1);
        assert!(last.0 < 160 && paths.is_rootless(last) && !paths.is_rootless(NodeId(3)));
    }
}
