//! The tree of loops, which reaches through calls.
//!
//! A loop of the source can have several copies in the machine code: peeled, vectorised, remainder
//! and inlined ones. Each sampled instruction names the copies around it, and those are joined along
//! each call path. All loops of a library become one, at the line of the user's that has called it. A
//! Kokkos kernel or an Eigen expression is therefore a loop where the user wrote it.

use rustc_hash::FxHashMap;

use super::fold::Placed;
use crate::model::{
    CallTree, Code, Extent, FunctionId, Id, Location, LocationId, Loop, LoopCopy, LoopId, Node,
    NodeId, Profile, SourceLine,
};

/// The call tree with only the loops on each path, and no functions.
#[derive(Default)]
pub struct Nests {
    /// The profile's loops, and after them those that stand for libraries' loops.
    pub loops: Vec<Loop>,
    /// For each loop, whether it has another inside it in the same real function.
    pub has_inner: Vec<bool>,
    pub tree: CallTree<LoopCopy>,
    /// For each path of the profile, the node of its innermost loop in `tree`, and whether the
    /// sample is in that loop itself and not in a function that the loop calls.
    pub of_nodes: Vec<Option<(NodeId, bool)>>,
    /// The loops that had one line when they were added. A library's loop is that of its calling line.
    by_line: FxHashMap<(FunctionId, SourceLine), LoopId>,
}

impl Nests {
    /// `placed` and `library_callers` are as `fold` gives them.
    pub fn new(
        profile: &Profile,
        placed: &[Option<Placed>],
        library_callers: &[Option<LocationId>],
    ) -> Self {
        let (code, mut nests) = (&profile.code, Self::default());
        code.machine.loops.iter().for_each(|&known| _ = nests.add(known));
        let (mut paths, mut copies) = (Vec::<Option<NodeId>>::new(), Vec::new());
        for (id, node) in (0..).map(NodeId).zip(&profile.nodes) {
            let own = placed[id.index()].map(|placed| placed.instruction);
            let instruction = code.location(node.label).instruction;
            // Hidden functions have no loops.
            let instruction = instruction.filter(|_| own.is_none_or(|own| own == instruction));
            let around = code.machine.loops_around(instruction.and_then(|own| own.nest));
            copies.extend(around.filter_map(|copy| {
                let compiled = code.machine.loops[copy.of.index()];
                match library_callers[frame_of(profile, id, compiled.function).index()] {
                    None => Some((copy, false)),
                    Some(_) if compiled.extent == Extent::NotDecoded => None,
                    Some(caller) => {
                        Some((LoopCopy { of: nests.at(code.location(caller))?, ..copy }, true))
                    }
                }
            }));
            for pair in copies.windows(2).filter(|pair| pair[0].0.of != pair[1].0.of) {
                nests.has_inner[pair[1].0.of.index()] = true;
            }
            let is_in_loop = !copies.is_empty();
            let above = node.parent.and_then(|parent| paths[parent.index()]);
            let path = copies.drain(..).rev().fold(above, |outer, copy| nests.enter(outer, copy));
            if library_callers[id.index()].is_none() {
                path.inspect(|&path| nests.take_in_body(code, path, code.location(node.label)));
            }
            paths.push(path);
            // A state such as `[blocked]` has the instruction of its parent.
            let is_own = match (own.flatten(), instruction, node.parent) {
                (Some(_), None, Some(parent)) => {
                    nests.of_nodes[parent.index()].is_some_and(|at| at.1)
                }
                (own, ..) => own.is_some() && is_in_loop,
            };
            nests.of_nodes.push(path.map(|path| (path, is_own)));
        }
        nests
    }

    fn add(&mut self, new: Loop) -> LoopId {
        let id = LoopId::from_index(self.loops.len());
        if let Extent::Lines(first, last) = new.extent
            && first.number == last
        {
            self.by_line.insert((new.function, first), id);
        }
        self.loops.push(new);
        self.has_inner.push(false);
        id
    }

    /// The loop that stands for those of the library that this line calls.
    fn at(&mut self, Location { function, line, .. }: Location) -> Option<LoopId> {
        let new = Loop { function, extent: Extent::Lines(line?, line?.number) };
        Some(self.by_line.get(&(function, line?)).copied().unwrap_or_else(|| self.add(new)))
    }

    /// Of a library's loops that have become one, the innermost gives the vector width.
    fn enter(
        &mut self,
        outer: Option<NodeId>,
        (copy, is_librarys): (LoopCopy, bool),
    ) -> Option<NodeId> {
        let outer = match outer.map(|outer| *self.tree.get(outer)) {
            Some(Node { parent, label }) if is_librarys && label.of == copy.of => parent,
            _ => outer,
        };
        Some(self.tree.child(outer, copy))
    }

    /// Extends the libraries' loops on `path` over a line of the lambda that was passed to them.
    fn take_in_body(&mut self, code: &Code, path: NodeId, body: Location) {
        let around = std::iter::successors(Some(path), |&inner| self.tree.get(inner).parent);
        let around = around.map(|nest| self.tree.get(nest).label.of.index());
        for index in around.filter(|&index| index >= code.machine.loops.len()) {
            let Loop { function, extent } = &mut self.loops[index];
            let inner_name = code
                .function(body.function)
                .name
                .strip_prefix(code.function(*function).host_name());
            if let (Extent::Lines(first, last), Some(line)) = (extent, body.line)
                && line.file == first.file
                && inner_name.is_some_and(|rest| rest.starts_with(['(', ':']))
            {
                *last = line.number.max(*last);
            }
        }
    }

    /// For each path of the profile, the loop whose own cost it adds to.
    pub fn owners(&self) -> impl Iterator<Item = Option<LoopId>> {
        self.of_nodes.iter().map(|at| at.filter(|at| at.1).map(|at| self.tree.get(at.0).label.of))
    }
}

/// The frame of `function` among those that are inlined at the end of `path`, or else the real one.
fn frame_of(profile: &Profile, mut path: NodeId, function: FunctionId) -> NodeId {
    loop {
        let Node { parent, label } = profile.nodes[path.index()];
        let frame = profile.code.location(label);
        match parent {
            Some(parent) if frame.is_inlined && frame.function != function => path = parent,
            _ => return path,
        }
    }
}
