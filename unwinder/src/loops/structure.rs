//! A function's basic blocks and loops, with what each computes.

use std::ops::Range;

use super::graph::Graph;
use super::nesting::{Loop, Nesting};
use crate::arch::Target;
use crate::arch::{Flow, Marks, Operation, Width};

/// This many blocks after a vector loop are enough to reach its scalar remainder.
const BLOCKS_AFTER_LOOP: usize = 8;

/// A cycle in the flow of control. One loop of the source can become several.
pub(crate) struct MachineLoop {
    /// The index of the loop around this one. Outer loops come first.
    pub parent: Option<usize>,
    /// The address at which each iteration starts.
    pub header: u64,
    /// Its instructions, without those of inner loops.
    pub own: Vec<Range<u64>>,
    /// The addresses of the branches that decide whether it repeats.
    pub tests: Vec<u64>,
    /// The first blocks that can run after it, before any loop around it repeats.
    pub blocks_after: Vec<Range<u64>>,
    pub width: Width,
    pub marks: Marks,
}

/// A basic block: instructions that always run together.
pub(crate) struct Block {
    pub start: u64,
    /// The index of the innermost loop around it.
    pub innermost: Option<usize>,
    /// `None` if the block does no arithmetic.
    pub width: Option<Width>,
    pub marks: Marks,
}

pub(crate) struct Structure {
    /// In order of address.
    pub blocks: Vec<Block>,
    pub loops: Vec<MachineLoop>,
}

impl Structure {
    /// Analyses the `operations` of a whole function, which ends at the address `end`. `returns`
    /// says whether a call of some target can return.
    pub fn of(operations: &[Operation], end: u64, mut returns: impl FnMut(Target) -> bool) -> Self {
        let mut graph = Graph::of(operations);
        let mut nesting = Nesting::of(&graph.successors);
        // A call of `abort` seems to run on into the code behind it, which can close a false cycle.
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
        let code = |blocks: &[usize]| {
            let blocks = blocks.iter().map(|&block| &graph.blocks[block]);
            blocks.map(|block| address(block.start)..address(block.end)).collect()
        };
        let loops = members.iter().enumerate().map(|(index, blocks)| {
            let Loop { header, parent } = nesting.loops[index];
            let own = || blocks.iter().flat_map(|&block| graph.operations(block));
            MachineLoop {
                parent,
                header: address(graph.blocks[header].start),
                own: code(blocks),
                blocks_after: code(&blocks_after(&graph, &nesting, index, blocks)),
                tests: tests_of(&graph, &nesting, index, blocks),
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

    /// The loop `innermost` and those around it, from the inside out.
    pub fn around(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&inner| self.loops[inner].parent)
    }
}

/// The addresses of the instructions that repeat or leave loop `index`, whose own blocks are `own`.
/// Where some of them are conditional branches, only those count.
fn tests_of(graph: &Graph, nesting: &Nesting, index: usize, own: &[usize]) -> Vec<u64> {
    let decides =
        |&next: &usize| next == nesting.loops[index].header || !nesting.holds(index, next);
    let is_end = |&block: &usize| graph.successors[block].iter().any(decides);
    let last = |block: usize| graph.operations(block).last();
    let mut ends: Vec<_> = own.iter().copied().filter(is_end).filter_map(last).collect();
    if ends.is_empty() {
        // A loop with two entries looks like two nested loops, and the outer has no test of its
        // own.
        let held = (0..graph.blocks.len()).filter(|&block| nesting.holds(index, block));
        ends.extend(held.filter(is_end).filter_map(last));
    }
    let is_branch = |end: &&Operation| matches!(end.flow, Flow::Branch(_));
    if ends.iter().any(is_branch) {
        ends.retain(is_branch);
    }
    ends.iter().map(|end| end.address).collect()
}

/// The first blocks that can run after loop `index`, found breadth first from its `own` blocks. The
/// search stops at the header of any loop around it.
fn blocks_after(graph: &Graph, nesting: &Nesting, index: usize, own: &[usize]) -> Vec<usize> {
    let is_onward = |&next: &usize| {
        let mut around = nesting.around(nesting.loops[index].parent);
        around.all(|outer| next != nesting.loops[outer].header) && !nesting.holds(index, next)
    };
    let (mut queue, limit) = (own.to_vec(), own.len() + BLOCKS_AFTER_LOOP);
    for at in 0..limit {
        let Some(&block) = queue.get(at) else { break };
        for next in graph.successors[block].iter().copied().filter(is_onward) {
            if queue.len() < limit && !queue[own.len()..].contains(&next) {
                queue.push(next);
            }
        }
    }
    queue.split_off(own.len())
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
