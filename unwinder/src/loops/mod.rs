//! The loops in a function's machine code, and what they compute with.

mod graph;
mod listing;
mod nesting;
mod operation;

use std::ops::Range;

use graph::Graph;
pub use listing::{Architecture, Disassembled, Listing};
use nesting::Nesting;
pub(crate) use operation::{Flow, Operation, Work};
pub use operation::{Marks, Optimisation, Width};

use crate::arch::Target;

/// A vector loop's remainder has a few blocks.
const SEQUEL_BLOCKS: usize = 8;

/// A cycle in the flow of control. One loop of the source can become several.
pub(crate) struct MachineLoop {
    /// Positions among the function's loops, where each is before those inside it.
    pub parent: Option<usize>,
    pub header: u64,
    /// Its instructions, without those of inner loops.
    pub own: Vec<Range<u64>>,
    /// The branches that decide whether it goes round again.
    pub tests: Vec<u64>,
    /// The first blocks that can run after it, short of another turn of a loop around it.
    pub sequel: Vec<Range<u64>>,
    pub width: Width,
    pub marks: Marks,
}

/// Instructions that always run together.
pub(crate) struct Block {
    pub start: u64,
    pub innermost: Option<usize>,
    /// `None` if it only steers.
    pub width: Option<Width>,
    pub marks: Marks,
}

pub(crate) struct Structure {
    /// Ascending.
    pub blocks: Vec<Block>,
    pub loops: Vec<MachineLoop>,
}

impl Structure {
    /// `operations` are a whole function's, which ends at `end`.
    pub fn of(operations: &[Operation], end: u64, mut returns: impl FnMut(Target) -> bool) -> Self {
        let mut graph = Graph::of(operations);
        let mut nesting = Nesting::of(&graph.successors);
        // Whatever lies behind a call of `abort` would close a cycle that is none.
        if graph
            .cut_after_calls(|block, target| nesting.innermost[block].is_some() && !returns(target))
        {
            nesting = Nesting::of(&graph.successors);
        }
        let address = |index: usize| operations.get(index).map_or(end, |one| one.address);
        let mut members = vec![Vec::new(); nesting.loops.len()];
        for (block, innermost) in nesting.innermost.iter().enumerate() {
            innermost.inspect(|&innermost| members[innermost].push(block));
        }
        let loops = members.iter().enumerate().map(|(index, blocks)| {
            let (header, parent) = nesting.loops[index];
            let own = || blocks.iter().flat_map(|&block| graph.operations(block));
            let decides = |&next: &usize| next == header || !nesting.holds(index, next);
            let is_end = |&block: &usize| graph.successors[block].iter().any(decides);
            let last = |block: usize| graph.operations(block).last();
            let mut ends: Vec<_> = blocks.iter().copied().filter(is_end).filter_map(last).collect();
            if ends.is_empty() {
                // A loop that can be entered in two places looks like one in another, which has no test.
                let held = (0..graph.blocks.len()).filter(|&block| nesting.holds(index, block));
                ends.extend(held.filter(is_end).filter_map(last));
            }
            let is_test = |end: &&&Operation| matches!(end.flow, Flow::Branch(_));
            let mut sequel = blocks.clone();
            for at in 0..blocks.len() + SEQUEL_BLOCKS {
                let next = sequel.get(at).map_or(&[][..], |&block| &graph.successors[block][..]);
                let is_onward = |&next: &usize| {
                    let mut around = std::iter::successors(parent, |&outer| nesting.loops[outer].1);
                    around.all(|outer| next != nesting.loops[outer].0)
                        && !nesting.holds(index, next)
                };
                for next in next.iter().copied().filter(is_onward) {
                    let has_room = sequel.len() < blocks.len() + SEQUEL_BLOCKS;
                    sequel.extend(
                        (has_room && !sequel[blocks.len()..].contains(&next)).then_some(next),
                    );
                }
            }
            let code = |blocks: &[usize]| {
                let blocks = blocks.iter().map(|&block| &graph.blocks[block]);
                blocks.map(|block| address(block.start)..address(block.end)).collect()
            };
            let has_test = ends.iter().any(|end| is_test(&end));
            MachineLoop {
                parent,
                header: address(graph.blocks[header].start),
                own: code(blocks),
                sequel: code(&sequel[blocks.len()..]),
                tests: (ends.iter().filter(|end| !has_test || is_test(end)))
                    .map(|end| end.address)
                    .collect(),
                width: Width::of(own()).unwrap_or(Width::Scalar),
                marks: Marks::of(own()),
            }
        });
        let blocks = (0..graph.blocks.len()).map(|block| Block {
            start: address(graph.blocks[block].start),
            innermost: nesting.innermost[block],
            width: Width::of_arithmetic(graph.operations(block)),
            marks: Marks::of(graph.operations(block)),
        });
        Self { blocks: blocks.collect(), loops: loops.collect() }
    }

    pub fn block_at(&self, address: u64) -> Option<&Block> {
        self.blocks[..self.blocks.partition_point(|block| block.start <= address)].last()
    }

    /// Innermost first.
    pub fn around(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&inner| self.loops[inner].parent)
    }
}

#[cfg(test)]
mod tests {
    use super::Flow::{Branch, Call, Dispatch, Jump, Leave, Next, Padding};
    use super::*;

    /// How many loops each instruction is in. Calls of address 99 do not return.
    fn depths(flows: &[Flow]) -> Vec<usize> {
        let operations: Vec<_> =
            (0..).zip(flows).map(|(at, &flow)| Operation::new(at, flow)).collect();
        let found = Structure::of(&operations, flows.len() as u64, |to| to != Target::Direct(99));
        let depth =
            |one: &Operation| found.around(found.block_at(one.address).unwrap().innermost).count();
        operations.iter().map(depth).collect()
    }

    #[test]
    fn loops_nest_wherever_their_blocks_lie() {
        assert_eq!(depths(&[Next, Next, Next, Branch(2), Branch(1), Leave]), [0, 1, 2, 2, 1, 0]);
        let with_a_rare_path = [Next, Branch(4), Branch(1), Leave, Next, Jump(2)];
        assert_eq!(depths(&with_a_rare_path), [0, 1, 1, 0, 1, 1]);
        assert_eq!(
            depths(&[Branch(2), Next, Next, Branch(1), Leave]),
            [0, 1, 1, 1, 0],
            "two entries"
        );
    }

    #[test]
    fn a_jump_backwards_is_not_always_a_loop() {
        assert_eq!(depths(&[Branch(2), Leave, Next, Jump(1)]), [0; 4]);
        let fails = |callee| [Branch(4), Branch(3), Leave, Call(Target::Direct(callee)), Jump(1)];
        assert_eq!(depths(&fails(99)), [0; 5]);
        assert_eq!(depths(&fails(98)), [0, 1, 0, 1, 1]);
    }

    #[test]
    fn the_cases_of_a_switch_are_in_its_loop_and_padding_is_no_case() {
        let flows = [Jump(2), Padding, Next, Dispatch, Jump(6), Next, Branch(3), Leave];
        assert_eq!(depths(&flows), [0, 0, 0, 1, 1, 1, 1, 0]);
    }
}
