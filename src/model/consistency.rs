//! Checking that every id of a stored profile points into its table, so that queries can index freely.

use super::code::Code;
use super::ids::{Id, NodeId};
use super::machine_code::{Extent, Instruction, Loop, Routine};
use super::profile::{Profile, Thread};
use super::tree::Node;

fn has<T>(table: &[T], id: impl Id) -> bool {
    id.index() < table.len()
}

/// Whether each node comes after its parent, and has a label that `exists`.
fn is_tree<L: Copy>(nodes: &[Node<L>], exists: impl Fn(L) -> bool) -> bool {
    (0..).map(NodeId).zip(nodes).all(|(id, node)| node.parent < Some(id) && exists(node.label))
}

impl Code {
    fn is_consistent(&self) -> bool {
        let Self { modules, functions, files, locations, machine, .. } = self;
        let routine_is_sound = |routine: &Routine| {
            has(functions, routine.function)
                && (routine.build as usize) < machine.builds.len()
                && routine.compiler.is_none_or(|index| (index as usize) < machine.compilers.len())
                && routine.listing.as_ref().is_none_or(|(listing, ids)| {
                    listing.files.len() == ids.len()
                        && ids.iter().flatten().all(|&id| has(files, id))
                })
        };
        let loop_is_sound = |one: &Loop| {
            has(functions, one.function)
                && !matches!(one.extent, Extent::Lines(first, _) if !has(files, first.file))
        };
        let instruction_is_sound = |Instruction { plain, routine, nest }| {
            has(locations, plain)
                && routine.is_none_or(|(routine, _)| has(&machine.routines, routine))
                && nest.is_none_or(|nest| has(&machine.nests, nest))
        };
        functions.iter().all(|function| function.module.is_none_or(|id| has(modules, id)))
            && machine.builds.iter().all(|build| has(modules, build.0))
            && machine.routines.iter().all(routine_is_sound)
            && machine.loops.iter().all(loop_is_sound)
            && is_tree(&machine.nests, |copy| has(&machine.loops, copy.of))
            && locations.iter().all(|location| {
                has(functions, location.function)
                    && location.line.is_none_or(|line| has(files, line.file))
                    && location.instruction.is_none_or(instruction_is_sound)
            })
    }
}

impl Profile {
    /// Checks all but `threads`, which are read apart.
    pub fn is_consistent(&self) -> bool {
        self.code.is_consistent()
            && is_tree(&self.nodes, |location| has(&self.code.locations, location))
            && self.pooled.iter().all(|pooled| self.has_paths_of(pooled))
            && self.gauges.iter().all(|gauge| {
                has(&self.measurements, gauge.measurement) && has(&self.hosts, gauge.host)
            })
    }

    pub fn is_consistent_with(&self, thread: &Thread) -> bool {
        has(&self.hosts, thread.host)
            && thread.counts.len() == self.counters.len()
            && thread.labelled.iter().all(|own| has(&self.measurements, own.measurement))
            && self.has_paths_of(thread)
    }

    fn has_paths_of(&self, thread: &Thread) -> bool {
        let mut bursts = thread.counts.iter().flatten().flat_map(|count| &count.bursts);
        thread.all_costs().all(|costs| costs.end() <= self.nodes.len())
            && bursts.all(|burst| has(&self.nodes, burst.node))
            && thread.timeline.outline.paths as usize <= self.nodes.len()
            && (thread.timeline.outline.start..=self.grid.ticks)
                .contains(&thread.timeline.outline.end)
    }
}
