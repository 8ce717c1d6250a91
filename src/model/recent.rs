//! What a thread of a running job did in its last few ticks.

use std::ops::Range;

use super::NodeId;

type Piece = (u32, Box<[(NodeId, u64)]>);

/// Nanoseconds by call path, on the CPU and off it, in pieces that each have a tick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent(Vec<Piece>);

impl Recent {
    pub fn last_tick(&self) -> Option<u32> {
        self.0.iter().map(|piece| piece.0).max()
    }

    /// A path can come more than once.
    pub fn between(&self, ticks: Range<u32>) -> impl Iterator<Item = &[(NodeId, u64)]> {
        self.0.iter().filter(move |piece| ticks.contains(&piece.0)).map(|piece| &*piece.1)
    }

    pub fn add(&mut self, tick: u32, costs: Vec<(NodeId, u64)>) {
        self.0.extend((!costs.is_empty()).then(|| (tick, costs.into())));
    }

    pub fn forget_before(&mut self, tick: u32) {
        self.0.retain(|piece| piece.0 >= tick);
    }
}
