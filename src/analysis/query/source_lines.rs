//! Decides which source line each shown node's time goes to.
//!
//! Time in a runtime, in a library, or in code without lines, goes to the nearest calling line of the user's
//! code. The function that this line called is kept, for rows such as `halo.f90:88 > MPI_Waitall`.
//! A Python line calls through packages and extension modules, so what those call in turn takes their place, as in
//! `job.py:41 > dgemm_`.

use super::selected::Selected;
use crate::classify::{self, Property};
use crate::model::{FrameKind, FunctionId, Id, Marker, NodeId, Origin, SourceLine};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Attribution {
    pub line: SourceLine,
    pub function: FunctionId,
    /// The function that the line called, if the time was spent below that call.
    pub callee: Option<FunctionId>,
}

/// The attribution of each shown node, or `None` if no line is on its stack.
pub fn attribute_lines(selected: &Selected) -> Vec<Option<Attribution>> {
    // With `--internals`, a runtime's frame gets its own line. The frames below it never inherit
    // that line.
    let mut inherited = Vec::<Option<Attribution>>::with_capacity(selected.nodes.len());
    let (code, is_binding) = (selected.code, |name| classify::file_is(name, Property::Binding));
    let bindings: Vec<_> = code.modules.iter().map(|module| is_binding(module.name())).collect();
    let passes_on = |id: FunctionId| {
        let function = code.function(id);
        function.origin == Origin::Interpreter
            || function.module.is_some_and(|own| bindings[own.index()])
    };
    // A function of a Python package says more than the `malloc` below it does.
    let gives_way = |kept: FunctionId, to: Origin| {
        passes_on(kept) || code.function(kept).kind == FrameKind::Interpreted && to != Origin::Libc
    };
    let own = (0..).map(NodeId).zip(&selected.nodes).map(|(id, node)| {
        let (location, function) = (code.location(node.label), code.function_at(node.label));
        let at = |line| Attribution { line, function: location.function, callee: None };
        let above = node.parent.and_then(|parent| inherited[parent.index()]);
        // The many nameless functions of a stripped module would only split the line's time.
        let is_noise = passes_on(location.function) && !function.has_source_name()
            || matches!(function.marker(), Some(Marker::UncertainCaller | Marker::TailCalls));
        let callee = Some(location.function).filter(|_| !is_noise);
        let takes_over = function.marker().is_none()
            && function.kind != FrameKind::Interpreted
            && !passes_on(location.function);
        let through = above.map(|above| {
            let kept =
                above.callee.filter(|&kept| !(takes_over && gives_way(kept, function.origin)));
            Attribution { callee: kept.or(callee), ..above }
        });
        inherited.push(selected.own_line(id).map(at).or(through));
        selected.shown_line(id).map(at).or(through)
    });
    own.collect()
}
