//! The loops of a graph, found in one depth-first search, also those with several entries.
//!
//! An edge back to a block on the search's path makes that block the *header* of a loop. Each block
//! keeps a link to the innermost header around it, and a block that can reach a loop whose header
//! is still on the path joins that loop. The method is from Wei, Mao, Zou and Chen, "A New
//! Algorithm for Identifying Loops in Decompilation" (2007).

#[derive(Clone, Copy)]
pub struct Loop {
    /// The block through which the search entered the loop.
    pub header: usize,
    /// The index of the loop around this one, which is lower than its own.
    pub parent: Option<usize>,
}

pub struct Nesting {
    /// For each block, the index of the innermost loop around it.
    pub innermost: Vec<Option<usize>>,
    pub loops: Vec<Loop>,
}

struct Search {
    /// For each block, the header of the innermost loop around it, other than the block itself.
    header: Vec<Option<usize>>,
    /// For each block on the present path, its place there from 1, and otherwise 0.
    depth: Vec<usize>,
}

impl Search {
    /// Puts `new` into the chain of headers above `block`, which is ordered by depth.
    fn enclose(&mut self, mut block: usize, mut new: usize) {
        while block != new {
            match self.header[block] {
                Some(known) if self.depth[known] >= self.depth[new] => block = known,
                outer => {
                    self.header[block] = Some(new);
                    let Some(outer) = outer else { return };
                    (block, new) = (new, outer);
                }
            }
        }
    }

    /// The first of `block` and the headers above it that is on the path.
    fn open_header(&self, block: usize) -> Option<usize> {
        std::iter::successors(Some(block), |&inner| self.header[inner])
            .find(|&one| self.depth[one] > 0)
    }
}

impl Nesting {
    pub fn of(successors: &[Vec<usize>]) -> Self {
        let count = successors.len();
        let mut search = Search { header: vec![None; count], depth: vec![0; count] };
        let mut order = Vec::new();
        let (mut is_seen, mut is_header) = (vec![false; count], vec![false; count]);
        // Each block on the path, with the next of its edges to try.
        let mut path = Vec::<(usize, usize)>::new();
        // No edge leads to an exception handler, so any block can be a root.
        for root in 0..count {
            path.extend((!is_seen[root]).then_some((root, 0)));
            while let Some(&(block, edge)) = path.last() {
                if !std::mem::replace(&mut is_seen[block], true) {
                    search.depth[block] = path.len();
                    order.push(block);
                }
                match successors[block].get(edge) {
                    None => {
                        search.depth[block] = 0;
                        path.pop();
                    }
                    Some(&next) if !is_seen[next] => path.push((next, 0)),
                    Some(&next) => {
                        is_header[next] |= search.depth[next] > 0;
                        search.open_header(next).inspect(|&header| search.enclose(block, header));
                        path.last_mut().into_iter().for_each(|last| last.1 += 1);
                    }
                }
            }
        }
        let mut nesting = Self { innermost: vec![None; count], loops: Vec::new() };
        for block in order {
            let around = search.header[block].and_then(|header| nesting.innermost[header]);
            nesting.innermost[block] =
                if is_header[block] { Some(nesting.loops.len()) } else { around };
            nesting
                .loops
                .extend(is_header[block].then_some(Loop { header: block, parent: around }));
        }
        nesting
    }

    /// The loop `innermost` and those around it, from the inside out.
    pub fn around(&self, innermost: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(innermost, |&inner| self.loops[inner].parent)
    }

    /// Whether `block` is in the loop `outer`, at any depth.
    pub fn holds(&self, outer: usize, block: usize) -> bool {
        self.around(self.innermost[block]).any(|one| one == outer)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn reaches(
        successors: &[Vec<usize>],
        from: usize,
        to: usize,
        within: impl Fn(usize) -> bool,
    ) -> bool {
        let (mut seen, mut waiting) = (Vec::new(), successors[from].clone());
        while let Some(block) = waiting.pop() {
            if within(block) && !seen.contains(&block) {
                seen.push(block);
                waiting.extend(&successors[block]);
            }
        }
        seen.contains(&to)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_cycle_is_in_a_loop_and_every_loop_is_a_cycle(
            graph in prop::collection::vec(prop::collection::vec(0..12usize, 0..3), 12),
        ) {
            let nesting = Nesting::of(&graph);
            for block in 0..graph.len() {
                prop_assert_eq!(nesting.innermost[block].is_some(), reaches(&graph, block, block, |_| true));
                for (index, &Loop { header, .. }) in nesting.loops.iter().enumerate() {
                    let within = |other| nesting.holds(index, other);
                    prop_assert!(!within(block) || reaches(&graph, block, header, within));
                    prop_assert!(!within(block) || reaches(&graph, header, block, within));
                }
            }
        }
    }
}
