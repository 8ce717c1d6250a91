//! Decides which source line each shown node's time goes to.
//!
//! Time in a runtime, or in code without lines, goes to the nearest calling line of the user's
//! code. The function that this line called is kept, for rows such as `halo.f90:88 > MPI_Waitall`.
//! A Python line calls through an extension module, so what that calls in turn takes its place, as in
//! `job.py:41 > dgemm_`.

use super::selected::Selected;
use crate::classify::{self, Property};
use crate::model::{FunctionId, Id, Marker, Origin, SourceLine};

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
    let own = selected.nodes.iter().map(|node| {
        let location = selected.code.location(node.label);
        let function = selected.code.function_at(node.label);
        let here = location.line.map(|line| Attribution {
            line,
            function: location.function,
            callee: None,
        });
        let above = node.parent.and_then(|parent| inherited[parent.index()]);
        // The many nameless functions of a stripped module would only split the line's time.
        let is_noise = passes_on(location.function) && !function.has_source_name();
        let callee =
            Some(location.function).filter(|_| !function.is(Marker::UncertainCaller) && !is_noise);
        let takes_over = function.marker().is_none() && !passes_on(location.function);
        let through = above.map(|above| {
            let kept = above.callee.filter(|&kept| !(takes_over && passes_on(kept)));
            Attribution { callee: kept.or(callee), ..above }
        });
        let is_user = function.origin.is_users();
        inherited.push(here.filter(|_| is_user).or(through));
        here.filter(|_| is_user || selected.internals).or(through)
    });
    own.collect()
}
