//! Gathering the builds, real functions and loops of all images.

use std::sync::Arc;

use hpcrun_unwinder::Surroundings;
use rustc_hash::FxHashMap;

use crate::model::{
    CallTree, Extent, FunctionId, Id, Interner, Loop, LoopCopy, LoopId, MachineCode, ModuleId,
    NodeId, Routine, RoutineId,
};
use crate::store::Content;

#[derive(Default)]
pub struct MachineCodeBuilder {
    builds: Interner<(ModuleId, Content), NodeId>,
    compilers: Interner<Arc<str>, NodeId>,
    routine_ids: FxHashMap<(u32, u64), RoutineId>,
    routines: Vec<Routine>,
    /// Loops are told apart by where they start, since the copies of a loop can differ in their last line.
    loop_ids: FxHashMap<Loop, LoopId>,
    loops: Vec<Loop>,
    pub nests: CallTree<LoopCopy>,
}

impl MachineCodeBuilder {
    pub fn build(&mut self, module: ModuleId, content: &Content) -> u32 {
        self.builds.id((module, content.clone())).0
    }

    pub fn content(&self, build: u32) -> &Content {
        &self.builds.get(NodeId(build)).1
    }

    pub fn routine(&mut self, build: u32, function: FunctionId, found: &Surroundings) -> RoutineId {
        *self.routine_ids.entry((build, found.routine)).or_insert_with(|| {
            let compiler = found.compiler.clone().map(|compiler| self.compilers.id(compiler).0);
            let (start, optimisation) = (found.routine, found.optimisation);
            self.routines.push(Routine {
                function,
                build,
                start,
                compiler,
                optimisation,
                listing: None,
            });
            RoutineId::from_index(self.routines.len() - 1)
        })
    }

    pub fn source_loop(&mut self, found: Loop) -> LoopId {
        let start = match found.extent {
            Extent::Lines(first, _) => Extent::Lines(first, 0),
            other => other,
        };
        let id = *self.loop_ids.entry(Loop { extent: start, ..found }).or_insert_with(|| {
            self.loops.push(found);
            LoopId::from_index(self.loops.len() - 1)
        });
        if let (Extent::Lines(_, known), Extent::Lines(_, last)) =
            (&mut self.loops[id.index()].extent, found.extent)
        {
            *known = last.max(*known);
        }
        id
    }

    pub fn update(&self, machine: &mut MachineCode) {
        let builds = self.builds.values()[machine.builds.len()..].iter();
        machine.builds.extend(builds.map(|(module, content)| (*module, content.to_string())));
        let compilers = self.compilers.values()[machine.compilers.len()..].iter();
        machine.compilers.extend(compilers.map(|compiler| compiler.to_string()));
        machine.routines.extend_from_slice(&self.routines[machine.routines.len()..]);
        machine.nests.extend_from_slice(&self.nests.values()[machine.nests.len()..]);
        machine.loops.clone_from(&self.loops);
    }
}
