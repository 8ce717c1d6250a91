//! A function's control-flow graph: its basic blocks and the edges between them.

use std::ops::Range;

use crate::arch::Target;
use crate::arch::{Flow, Operation};

pub struct Graph<'a> {
    all: &'a [Operation],
    /// Each block is a range of indices into the operations. The first block is the entry.
    pub blocks: Vec<Range<usize>>,
    pub successors: Vec<Vec<usize>>,
}

impl<'a> Graph<'a> {
    pub fn of(all: &'a [Operation]) -> Self {
        let target = |operation: &Operation| match operation.flow {
            Flow::Jump(to) | Flow::Branch(to) => {
                all.binary_search_by_key(&to, |one| one.address).ok()
            }
            _ => None,
        };
        let mut is_target = vec![false; all.len()];
        all.iter().filter_map(target).for_each(|index| is_target[index] = true);
        let mut blocks = Vec::<Range<usize>>::new();
        // Whether the code before can run on into this instruction.
        let mut is_reached = true;
        // For each block, whether the code before it can run on into it.
        let mut is_entered = Vec::new();
        for (index, operation) in all.iter().enumerate() {
            let before = index.checked_sub(1).map(|before| all[before].flow);
            let goes_on = before == Some(Flow::Next)
                || before == Some(Flow::Padding) && (is_reached || operation.flow == Flow::Padding);
            match blocks.last_mut().filter(|_| goes_on && !is_target[index]) {
                Some(block) => block.end += 1,
                None => {
                    blocks.push(index..index + 1);
                    is_entered.push(is_reached);
                }
            }
            is_reached = match operation.flow {
                Flow::Padding => is_reached || is_target[index],
                Flow::Next | Flow::Branch(_) | Flow::Call(_) => true,
                Flow::Jump(_) | Flow::Dispatch | Flow::Leave | Flow::Trap => false,
            };
        }
        let successors = blocks.iter().enumerate().map(|(index, block)| {
            let jump = target(&all[block.end - 1])
                .map(|to| blocks.partition_point(|block| block.end <= to));
            let next = Some(index + 1).filter(|&next| is_entered.get(next) == Some(&true));
            next.into_iter().chain(jump).collect::<Vec<_>>()
        });
        let mut successors: Vec<_> = successors.collect();
        // The tables of a `switch` are not read. Its cases are the code that nothing else leads to.
        let is_case = |&block: &usize| {
            let first = blocks[block].start;
            !is_entered[block] && !is_target[first] && all[first].flow != Flow::Padding
        };
        let dispatches = |block: &Range<usize>| all[block.end - 1].flow == Flow::Dispatch;
        let mut switch = blocks.iter().position(dispatches);
        for (block, operations) in blocks.iter().enumerate() {
            if let Some(switch) = switch.filter(|_| is_case(&block)) {
                successors[switch].push(block);
            }
            if dispatches(operations) {
                switch = Some(block);
            }
        }
        Self { all, blocks, successors }
    }

    pub fn operations(&self, block: usize) -> &'a [Operation] {
        &self.all[self.blocks[block].clone()]
    }

    /// Removes the edge after each call that `is_final`, if other edges lead to the code behind it.
    /// Returns whether any was removed.
    pub fn cut_after_calls(&mut self, mut is_final: impl FnMut(usize, Target) -> bool) -> bool {
        let mut ways_in = vec![0; self.blocks.len()];
        self.successors.iter().flatten().for_each(|&block| ways_in[block] += 1);
        let mut has_cut = false;
        for block in 1..self.blocks.len() {
            let is_padding = self.operations(block).iter().all(|one| one.flow == Flow::Padding);
            let behind = ways_in.get(block + usize::from(is_padding));
            if let Flow::Call(target) = self.all[self.blocks[block].start - 1].flow
                && behind.is_some_and(|&ways| ways > 1)
                && is_final(block - 1, target)
            {
                self.successors[block - 1].clear();
                has_cut = true;
            }
        }
        has_cut
    }
}
