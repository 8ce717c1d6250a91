//! Turns the profile's call tree into the tree that is shown.
//!
//! The frames inside MPI, the OpenMP runtime and libc are folded into the entry point that the
//! program called, so `main > MPI_Bcast > progress > poll` is shown as `main > MPI_Bcast`. Code of
//! the program that a runtime calls back stays visible. Python's own
//! frames are folded into the Python line that they run. Below a line of the user's, each library is
//! folded into its entry point too: `border` says what a library is. `--hide` drops frames and gives their time
//! to the callers. `--focus` keeps the paths that have a matching frame, even a folded one.
//!
//! Parents come before their children in the profile, so one pass does all of this: each node's
//! state follows from its parent's.

use regex::Regex;

use super::border::{Home, Sides};
use crate::classify::{self, Property};
use crate::model::{
    CallTree, Code, FrameKind, Function, Id, Instruction, Location, LocationId, Marker, ModuleId,
    Node, NodeId, Origin, Profile,
};

/// Where a path of the profile is shown.
#[derive(Clone, Copy)]
pub struct Placed {
    pub node: NodeId,
    /// The code that the time counts for. A `memcpy` inside MPI counts for MPI.
    pub owner: Origin,
    /// The instruction that was sampled, if it is in the user's code.
    pub instruction: Option<Instruction>,
}

/// The shown tree, and how the profile's paths map to it.
pub struct Folded {
    pub nodes: Vec<Node<LocationId>>,
    /// For each shown node, whether it is a library's entry point.
    pub is_library: Vec<bool>,
    /// Where each path is shown, or `None` if the path is out of focus.
    pub placed: Vec<Option<Placed>>,
    /// For each path that ends in library code, the line of the user's that has called it.
    pub library_callers: Vec<Option<LocationId>>,
}

/// What is known at the end of a path.
#[derive(Clone, Copy, Default)]
struct PathState {
    shown: Option<NodeId>,
    owner: Option<Origin>,
    /// The runtime that the path is inside of.
    inside: Option<Origin>,
    /// The module of the last frame that is the user's.
    user_module: Option<ModuleId>,
    /// The prefixes of the first of the user's lines, and the last of those lines.
    program: Option<Home>,
    user_line: Option<LocationId>,
    /// The entry point of the library that the path is inside of.
    library: Option<LocationId>,
    is_in_python: bool,
    is_in_focus: bool,
    instruction: Option<Instruction>,
    /// The last real frame is hidden, and so is every frame that was inlined into it so far.
    is_hidden: bool,
}

impl PathState {
    /// Whether a call of `function` at the end of this path is folded into its caller.
    fn folds(&self, function: &Function) -> bool {
        let Some(inside) = self.inside else { return false };
        // Below `start_thread` or `__libc_start_main`, nothing of the user's has called libc.
        let is_thread_start = inside == Origin::Libc && self.user_module.is_none();
        let is = |property| classify::function_is(function, property);
        match function.origin {
            Origin::Marker => false,
            Origin::Interpreter => matches!(inside, Origin::Mpi | Origin::Gpu),
            _ if function.kind == FrameKind::Interpreted => false,
            Origin::Program => inside == Origin::Mpi && is(Property::LinkedInMpi),
            // MPI and the drivers of GPUs bring many libraries of their own.
            Origin::Library => {
                matches!(inside, Origin::Mpi | Origin::Gpu) && function.module != self.user_module
            }
            Origin::Kernel => inside != Origin::Libc,
            Origin::Libc => true,
            Origin::Mpi if inside != Origin::Mpi && is(Property::MpiInterface) => false,
            Origin::Mpi | Origin::OpenMp | Origin::Gpu => !is_thread_start,
        }
    }

    fn is_inside(&self) -> bool {
        self.inside.is_some() || self.library.is_some()
    }

    /// Whether a frame of library code is part of the library that the path is inside of. A call into
    /// another binary is an entry point of its own, as from PETSc into BLAS.
    fn stays_in_library(&self, code: &Code, frame: Location) -> bool {
        let function = code.function(frame.function);
        self.library.is_some_and(|entry| {
            code.function_at(entry).module == function.module
                || function.kind == FrameKind::Interpreted
        })
    }
}

/// For each path, whether it ends in a Python frame, or a longer one does.
fn lead_to_python(profile: &Profile) -> Vec<bool> {
    let mut leads = vec![false; profile.nodes.len()];
    for (index, node) in profile.nodes.iter().enumerate().rev() {
        leads[index] |= profile.code.function_at(node.label).kind == FrameKind::Interpreted;
        if let Some(parent) = node.parent {
            leads[parent.index()] |= leads[index];
        }
    }
    leads
}

/// Without `sides`, nothing is folded.
pub fn fold(
    profile: &Profile,
    focus: Option<&Regex>,
    hide: Option<&Regex>,
    sides: Option<&Sides>,
) -> Folded {
    let (code, internals) = (&profile.code, sides.is_none());
    let matching = |pattern: Option<&Regex>| -> Option<Vec<bool>> {
        let pattern = pattern?;
        Some(code.functions.iter().map(|function| pattern.is_match(&function.name)).collect())
    };
    let (focused, hidden) = (matching(focus), matching(hide));
    let (mut tree, mut states) = (CallTree::default(), Vec::<PathState>::new());
    let (mut entry_points, mut library_callers) = (Vec::new(), Vec::new());
    for (&Node { parent, label }, leads_to_python) in
        profile.nodes.iter().zip(lead_to_python(profile))
    {
        let mut state = parent.map(|parent| states[parent.index()]).unwrap_or_default();
        let (location, function) = (code.location(label), code.function_at(label));
        let (id, label) = (location.function, code.plain(label));
        state.is_in_focus |= focused.as_ref().is_none_or(|focused| focused[id.index()]);
        let is_hidden = hidden.as_ref().is_some_and(|hidden| hidden[id.index()]);
        let mut is_folded = state.folds(function);
        // Without Python frames, the interpreter's are all there is to show.
        if function.origin == Origin::Interpreter && !is_folded {
            (is_folded, state.inside) = (state.is_in_python || leads_to_python, None);
        }
        state.is_in_python |= function.kind == FrameKind::Interpreted;
        let is_uncertain = function.is(Marker::UncertainCaller);
        state.is_hidden = is_hidden && (state.is_hidden || !location.is_inlined);
        if !state.is_hidden && !function.is_state() {
            state.instruction = location.instruction.filter(|_| !is_folded);
        }
        let is_users = function.origin.is_users() && !is_folded;
        let is_library =
            is_users && sides.is_some_and(|sides| sides.is_library(location, &mut state.program));
        let caller = state.user_line.filter(|_| is_library);
        library_callers.push(caller);
        if is_users && !is_library && !is_hidden && location.line.is_some() {
            state.user_line = Some(label);
        }
        let is_inner = caller.is_some() && state.stays_in_library(code, location)
            || function.is(Marker::TailCalls) && state.is_inside();
        if !is_folded && !is_inner && !is_uncertain && !is_hidden {
            state.library = caller.and(Some(label));
        }
        if !is_folded && !is_inner && !is_uncertain {
            state.inside = Some(function.origin).filter(|origin| origin.is_runtime());
            state.owner = if is_hidden { state.owner } else { Some(function.origin) };
            if function.origin.is_users() && parent.is_some() {
                state.user_module = function.module;
            }
        }
        match state.shown.map(|shown| *tree.get(shown)) {
            _ if is_hidden || (is_folded || is_inner) && !internals => {}
            // Put `[uncertain caller]` above the entry point. The marker then stays visible, and
            // the entry point stays the leaf.
            Some(Node { parent, label: entry })
                if is_uncertain && state.is_inside() && !internals =>
            {
                state.shown = tree.path(parent, [label, entry]);
            }
            _ => state.shown = Some(tree.child(state.shown, label)),
        }
        entry_points.extend(state.shown.filter(|_| state.library.is_some() && !is_hidden));
        states.push(state);
    }
    let all_hidden = code.marker(Marker::Hidden);
    let placed = states.iter().map(|state| {
        let node = state.shown.or_else(|| Some(tree.child(None, all_hidden?)))?;
        state.is_in_focus.then_some(Placed {
            node,
            owner: state.owner.unwrap_or(Origin::Marker),
            instruction: state.instruction,
        })
    });
    let placed = placed.collect();
    let mut is_library = vec![false; tree.values().len()];
    entry_points.into_iter().for_each(|node: NodeId| is_library[node.index()] = true);
    Folded { nodes: tree.into_values(), is_library, placed, library_callers }
}

#[cfg(test)]
mod tests {
    use crate::analysis::Selection;
    use crate::analysis::fixtures::{profile, stacks};

    fn shown(stack: &str, selection: Selection) -> Vec<String> {
        stacks(&selection.apply(&profile(&[(stack, 1)])).unwrap())
    }

    #[test]
    fn insides_fold_and_callbacks_stay() {
        for (stack, expected) in [
            ("_start main mpi/MPI_Bcast mpi/progress lib/event c/poll", "_start main MPI_Bcast"),
            (
                "_start main mpi/MPI_Reduce mpi/apply my_op c/exp",
                "_start main MPI_Reduce my_op exp",
            ),
            ("_start lib/step mpi/MPI_Reduce mpi/apply lib/op", "_start step MPI_Reduce op"),
            ("_start mca_own mpi/MPI_Wait opal_progress", "_start mca_own MPI_Wait"),
            ("_start main c/malloc mpi/ucm_hook c/mmap", "_start main malloc"),
            ("c/clone c/start omp/worker omp/spin c/yield", "clone worker"),
            ("c/clone c/start omp/worker lib/region", "clone worker region"),
            ("_start main c/write c/inner kernel/sys_write", "_start main write sys_write"),
            ("_start main mpi/MPI_Wait ? mpi/big", "_start main [uncertain caller] MPI_Wait"),
        ] {
            assert_eq!(shown(stack, Selection::default()), [expected]);
        }
    }

    #[test]
    fn a_library_folds_only_below_a_line_of_the_users() {
        for (stack, expected) in [
            ("main:1 std::sort std::loop less:2 std::abs", "main std::sort less std::abs"),
            ("main:1 std::sort std::move c/memmove", "main std::sort memmove"),
            ("main:1 std::sort ? std::loop", "main [uncertain caller] std::sort"),
            ("main std::sort std::loop", "main std::sort std::loop"),
        ] {
            assert_eq!(shown(stack, Selection::default()), [expected]);
        }
        let internals = Selection { internals: true, ..Selection::default() };
        assert_eq!(shown("main:1 std::sort std::loop", internals), ["main std::sort std::loop"]);
    }

    #[test]
    fn focus_sees_folded_frames_and_hiding_keeps_the_time() {
        let stack = "_start main mpi/MPI_Bcast mpi/progress";
        let pattern = |text| regex::Regex::new(text).ok();
        let focus = |text| shown(stack, Selection { focus: pattern(text), ..Selection::default() });
        let hide = |text| shown(stack, Selection { hide: pattern(text), ..Selection::default() });
        assert_eq!(focus("progress"), ["_start main MPI_Bcast"]);
        assert_eq!(focus("other"), [""; 0]);
        assert_eq!(hide("^MPI_"), ["_start main"]);
        assert_eq!(hide("."), ["[hidden]"]);
    }
}
