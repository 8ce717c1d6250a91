//! Telling the threads that do the job's work from those that serve it.

use rustc_hash::FxHashMap;

use crate::model::{Code, Id, LocationId, Node, Origin, Thread};

/// What a path says of the thread that has it.
#[derive(Clone, Copy, Default)]
struct Signs {
    /// The first code below libc's start of the thread.
    owner: Option<Origin>,
    has_program: bool,
    has_mpi: bool,
}

/// Helpers are MPI's own threads, and those that mostly sleep and are either no code of the
/// program or a process beside the busy one, such as the shell of a script.
pub fn mark(threads: &mut [Thread], code: &Code, nodes: &[Node<LocationId>]) {
    let mut signs = Vec::<Signs>::with_capacity(nodes.len());
    for node in nodes {
        let above = node.parent.map(|parent| signs[parent.index()]).unwrap_or_default();
        let origin = code.function_at(node.label).origin;
        let is_code = !matches!(origin, Origin::Libc | Origin::Kernel | Origin::Marker);
        let owner = above.owner.or(is_code.then_some(origin));
        let has_program = above.has_program || origin == Origin::Program;
        signs.push(Signs { owner, has_program, has_mpi: above.has_mpi || origin == Origin::Mpi });
    }
    for rank in threads.chunk_by_mut(|a, b| a.rank == b.rank) {
        let mut processes = FxHashMap::<i32, u64>::default();
        rank.iter()
            .for_each(|thread| *processes.entry(thread.pid).or_default() += thread.costs.total());
        let most = processes.values().copied().max().unwrap_or(0);
        let main = rank.iter().position(|thread| processes[&thread.pid] == most);
        for (index, thread) in rank.iter_mut().enumerate().filter(|(index, _)| Some(*index) != main)
        {
            let seen =
                || thread.costs.iter().chain(thread.waits.iter()).map(|cost| signs[cost.0.index()]);
            let has_program = seen().any(|signs| signs.has_program);
            let is_mpis = !has_program && seen().any(|signs| signs.owner == Some(Origin::Mpi));
            let mostly_sleeps = thread.costs.total() < thread.waits.total().div_ceil(10);
            let is_beside = processes[&thread.pid] < most.div_ceil(5);
            let is_rank = index == 0 && (!is_beside || seen().any(|signs| signs.has_mpi));
            thread.is_helper =
                !is_rank && (is_mpis || mostly_sleeps && (is_beside || !has_program));
        }
    }
}
