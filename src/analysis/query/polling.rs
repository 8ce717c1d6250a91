//! Finds the sleeps of loops that poll for a message, such as this one:
//!
//! ```text
//! while (!done) { MPI_Test(&request, &done, &status); usleep(100); }
//! ```
//!
//! Such a loop waits in MPI, though nearly all of its time is in `usleep`. The test is so brief that it
//! may never be sampled, so the loop's machine code is searched for it too. In Python, its text is.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::classify::{self, Property};
use crate::model::{
    Code, Extent, FrameKind, Id, Instruction, LoopId, NodeId, Origin, Profile, SourceLine,
};

/// The innermost loop around `instruction`, other than the one with which a sleep resumes.
fn loop_around(code: &Code, instruction: Instruction) -> Option<LoopId> {
    let mut loops = code.machine.loops_around(instruction.nest).map(|copy| copy.of);
    loops.find(|id| {
        let function = code.function(code.machine.loops[id.index()].function);
        !classify::name_is(&function.name, Origin::Program, Property::Sleep)
    })
}

/// Whether the loop `id`, in which `instruction` lies, has a call that polls.
fn calls_poll(code: &Code, id: LoopId, instruction: Instruction) -> Option<bool> {
    let (routine, sleep) = instruction.routine?;
    let (listing, _) = code.machine.routines[routine.index()].listing.as_ref()?;
    let depth_row = |offset| listing.depths.partition_point(|row| row.0 <= offset).checked_sub(1);
    // Without lines, the call is in the loop if no code between the two is in fewer loops.
    let is_beside = |offset| {
        let (call, sleep) = (depth_row(offset)?, depth_row(sleep)?);
        let between = &listing.depths[call.min(sleep)..=call.max(sleep)];
        Some(between.iter().all(|row| row.1 >= listing.depths[sleep].1))
    };
    let is_inside = |offset: u32| {
        let before = &listing.lines[..listing.lines.partition_point(|row| row.0 <= offset)];
        match (code.machine.loops[id.index()].extent, before.last()) {
            (Extent::Lines(first, last), Some(&(_, (_, line)))) => {
                (first.number..=last).contains(&line)
            }
            (extent, _) => extent != Extent::NotDecoded && is_beside(offset) == Some(true),
        }
    };
    let polls = |name| classify::name_is(name, Origin::Mpi, Property::MpiPoll);
    Some(listing.callees.iter().any(|(offset, name)| is_inside(*offset) && polls(name)))
}

/// Whether the innermost Python loop around `line` has a call that polls. Its extent follows from the indentation.
fn python_loop_polls(code: &Code, line: SourceLine) -> Option<bool> {
    let lines: Vec<_> = code.file(line.file).text.as_ref()?.lines().collect();
    let indent = |text: &str| {
        Some(text.len() - text.trim_start().len())
            .filter(|_| !text.trim().is_empty() && !text.trim().starts_with('#'))
    };
    let mut depth = usize::MAX;
    let mut around = (0..lines.len().min(line.number as usize)).rev().filter(|&at| {
        let is_outer = indent(lines[at]).filter(|&own| own < depth);
        depth = is_outer.unwrap_or(depth);
        is_outer.is_some()
    });
    let starts = |at: usize, words: &[&str]| {
        words.iter().any(|word| lines[at].trim_start().starts_with(word))
    };
    let head = around
        .find(|&at| starts(at, &["while ", "for ", "def "]))
        .filter(|&at| !starts(at, &["def "]))?;
    let body = lines[head + 1..]
        .iter()
        .take_while(|text| indent(text).is_none_or(|own| Some(own) > indent(lines[head])));
    Some(body.chain([&lines[head]]).any(|text| classify::statement_is(text, Property::MpiPoll)))
}

/// The paths that end in a call of a sleep, made by a loop that polls.
pub fn polling_sleeps(profile: &Profile) -> FxHashSet<NodeId> {
    let code = &profile.code;
    let those = |property| -> Vec<bool> {
        code.functions.iter().map(|function| classify::function_is(function, property)).collect()
    };
    if code.functions.iter().all(|function| function.origin != Origin::Mpi) {
        return FxHashSet::default();
    }
    let (sleeps, polls) = (those(Property::Sleep), those(Property::MpiPoll));
    let nearest_loop = |node: NodeId| {
        let callers = std::iter::successors(Some(node), |node| profile.nodes[node.index()].parent);
        let mut calls =
            callers.filter_map(|node| code.location(profile.nodes[node.index()].label).instruction);
        calls.find_map(|call| Some((loop_around(code, call)?, call)))
    };
    let python_line = |node: NodeId| {
        let callers = std::iter::successors(Some(node), |node| profile.nodes[node.index()].parent);
        let mut callers = callers.map(|node| code.location(profile.nodes[node.index()].label));
        let user = callers.find(|own| code.function(own.function).origin.is_users())?;
        user.line.filter(|_| code.function(user.function).kind == FrameKind::Interpreted)
    };
    let (mut is_polling, mut found) = (FxHashMap::default(), Vec::new());
    let (mut python_polls, mut in_python) = (FxHashMap::default(), Vec::new());
    for (id, node) in (0..).map(NodeId).zip(&profile.nodes) {
        let function = code.location(node.label).function.index();
        if polls[function] {
            is_polling.extend(nearest_loop(id).map(|(around, _)| (around, true)));
        } else if let Some(line) = sleeps[function].then(|| python_line(id)).flatten() {
            let polls = python_polls.entry(line).or_insert_with(|| python_loop_polls(code, line));
            in_python.extend((*polls == Some(true)).then_some(id));
        } else if sleeps[function] {
            found.extend(nearest_loop(id).map(|around| (id, around)));
        }
    }
    found.retain(|&(_, (around, call))| {
        *is_polling.entry(around).or_insert_with(|| calls_poll(code, around, call) == Some(true))
    });
    found.into_iter().map(|(id, _)| id).chain(in_python).collect()
}
