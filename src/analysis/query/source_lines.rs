//! Decides which source line each shown node's time goes to.
//!
//! Time in a runtime, or in code without lines, goes to the nearest calling line of the user's
//! code. The function that this line called is kept, for rows such as `halo.f90:88 > MPI_Waitall`.

use super::selected::Selected;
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
    let own = selected.nodes.iter().map(|node| {
        let location = selected.code.location(node.label);
        let function = selected.code.function_at(node.label);
        let here = location.line.map(|line| Attribution {
            line,
            function: location.function,
            callee: None,
        });
        let above = node.parent.and_then(|parent| inherited[parent.index()]);
        let callee = Some(location.function).filter(|_| !function.is(Marker::UncertainCaller));
        let through = above.map(|above| Attribution { callee: above.callee.or(callee), ..above });
        let is_user = matches!(function.origin, Origin::Program | Origin::Library);
        inherited.push(here.filter(|_| is_user).or(through));
        here.filter(|_| is_user || selected.internals).or(through)
    });
    own.collect()
}
