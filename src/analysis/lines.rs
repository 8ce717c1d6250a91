//! Which source line each path's time goes to.

use super::Selected;
use crate::model::{FunctionId, Id, Marker, Origin, SourceLine};

/// A line, and the function without lines that it calls, if the time is there.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Charge {
    pub line: SourceLine,
    pub function: FunctionId,
    pub callee: Option<FunctionId>,
}

/// For each shown node. `None` if no line is on its stack.
pub fn charges(selected: &Selected) -> Vec<Option<Charge>> {
    // A runtime's lines count for itself, with `--internals`, and never for what it calls back.
    let mut inherited = Vec::<Option<Charge>>::with_capacity(selected.nodes.len());
    let own = selected.nodes.iter().map(|node| {
        let (location, function) =
            (selected.code.location(node.label), selected.code.function_at(node.label));
        let here =
            location.line.map(|line| Charge { line, function: location.function, callee: None });
        let above = node.parent.and_then(|parent| inherited[parent.index()]);
        let callee = Some(location.function).filter(|_| !function.is(Marker::UncertainCaller));
        let through = above.map(|above| Charge { callee: above.callee.or(callee), ..above });
        let is_user = matches!(function.origin, Origin::Program | Origin::Library);
        inherited.push(here.filter(|_| is_user).or(through));
        here.filter(|_| is_user || selected.internals).or(through)
    });
    own.collect()
}
