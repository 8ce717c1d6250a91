//! What a thread of a running job did in its last few ticks.

use std::ops::Range;
use std::sync::Arc;

use super::ids::NodeId;

/// The costs of many threads in one tick. With an allocation for each thread, a refresh of a large
/// job took three times as long.
pub type Block = Arc<Vec<(NodeId, u64)>>;

/// Nanoseconds by call path, on the CPU and off it. Each piece has a tick, and is part of a block.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent(Vec<(u32, Block, Range<usize>)>);

impl Recent {
    pub fn last_tick(&self) -> Option<u32> {
        self.0.iter().map(|piece| piece.0).max()
    }

    /// The pieces that fall in `ticks`. A path can come more than once.
    pub fn between(&self, ticks: Range<u32>) -> impl Iterator<Item = &[(NodeId, u64)]> {
        let pieces = self.0.iter().filter(move |piece| ticks.contains(&piece.0));
        pieces.map(|(_, block, part)| &block[part.clone()])
    }

    pub fn add(&mut self, tick: u32, block: &Block, part: Range<usize>) {
        self.0.extend((!part.is_empty()).then(|| (tick, block.clone(), part)));
    }

    /// Pieces come in the order of their ticks, but for those of a host that was late.
    pub fn forget_before(&mut self, tick: u32) {
        self.0.drain(..self.0.iter().take_while(|piece| piece.0 < tick).count());
    }
}
