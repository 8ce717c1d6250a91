//! What a thread of a running job did in its last few ticks.

use std::ops::Range;

use super::costs::Costs;

/// Nanoseconds by call path, on the CPU and off it, in pieces that each have a tick.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recent(Vec<(u32, Costs)>);

impl Recent {
    pub fn last_tick(&self) -> Option<u32> {
        self.0.iter().map(|piece| piece.0).max()
    }

    /// The pieces that fall in `ticks`. A path can be in several of them.
    pub fn between(&self, ticks: Range<u32>) -> impl Iterator<Item = &Costs> {
        self.0.iter().filter(move |piece| ticks.contains(&piece.0)).map(|piece| &piece.1)
    }

    pub fn add(&mut self, tick: u32, costs: Costs) {
        self.0.extend((!costs.is_empty()).then_some((tick, costs)));
    }

    pub fn forget_before(&mut self, tick: u32) {
        self.0.retain(|piece| piece.0 >= tick);
    }
}
