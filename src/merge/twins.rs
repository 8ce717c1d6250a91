//! Naming code that several functions share, because the compiler or the linker has folded them.
//!
//! The machine code of the call cannot tell which function was meant, but its line of source can.
//! Where that fails, the frame shows all of the names.

use std::sync::Arc;

use hpcrun_unwinder::{FunctionName, SourceFrame, Twin, bare_name};

use super::sources::mentions;
use crate::classify;
use crate::model::{FrameKind, Origin};
use crate::store::NamedPlace;

/// What `named` is to a caller with this line of source. `None` if it stays as it is.
pub fn resolve<'a>(
    named: &NamedPlace,
    call: impl FnOnce() -> Option<&'a str>,
) -> Option<NamedPlace> {
    let twins = &named.surroundings.as_ref().filter(|own| !own.twins.is_empty())?.twins;
    let SourceFrame { function: kept, line, .. } = &named.place.frames[0];
    // A runtime that is linked in has many names for each function.
    if !classify::function_origin(&kept.text, &FrameKind::of(kept), Origin::Program).is_users() {
        return None;
    }
    let call = call().unwrap_or_default();
    let spelled = call.replace(' ', "");
    let is_called = |twin: &Twin| mentions(call, &twin.heading.function.text);
    let is_called_instance = |twin: &Twin| {
        let name = &twin.heading.function.text;
        let own = name.find(&format!("{}<", bare_name(name))).map(|start| &name[start..]);
        own.is_some_and(|own| spelled.contains(&own.replace(' ', "")))
    };
    // The first of these tests that any twin passes decides.
    let tests: [&dyn Fn(&Twin) -> bool; 4] =
        [&is_called_instance, &|twin| twin.is_likely && is_called(twin), &is_called, &|twin| {
            twin.is_likely
        }];
    let test = tests.into_iter().find(|test| twins.iter().any(test))?;
    let possible: Vec<_> = twins.iter().filter(|twin| test(twin)).collect();
    // A linker leaves the lines of all twins at this address, and the line tells whose was found.
    let is_above = |twin: &&Twin| {
        twin.heading
            .line
            .as_ref()
            .zip(line.as_ref())
            .is_some_and(|(own, line)| own.0 == line.0 && own.1 <= line.1)
    };
    let owner =
        twins.iter().filter(is_above).max_by_key(|twin| &twin.heading.line).or(twins.first());
    match possible[..] {
        [meant] if Some(meant) == owner && meant.heading.function.text == kept.text => None,
        [meant] if Some(meant) == owner => Some(renamed(named, meant.heading.function.clone())),
        [meant] if meant.heading.line.is_some() => Some(at_heading(named, &meant.heading)),
        _ => {
            // The lines are those of one twin, so its name has to be among those shown.
            let shown =
                twins.iter().filter(|&twin| possible.contains(&twin) || Some(twin) == owner);
            let name = |Twin { heading: SourceFrame { function, .. }, .. }: &Twin| {
                let is_overload =
                    twins.iter().any(|own| own.heading.function.is_overload_of(function));
                function.text.clone() + if is_overload { &function.parameters } else { "" }
            };
            let mut names: Vec<_> = shown.map(name).collect();
            names.sort_unstable();
            Some(renamed(named, FunctionName { text: names.join(" | "), ..kept.clone() }))
        }
    }
}

fn renamed(named: &NamedPlace, name: FunctionName) -> NamedPlace {
    let (mut new, old) = (named.clone(), &named.place.frames[0].function);
    let loops = new.surroundings.iter_mut().flat_map(|own| own.loops.iter_mut().flatten());
    for copy in loops.filter(|copy| copy.source.function == *old) {
        Arc::make_mut(&mut copy.source).function = name.clone();
    }
    new.place.frames[0].function = name;
    new
}

/// Only the twin that was kept has its lines, so all of another is put at its heading.
fn at_heading(named: &NamedPlace, heading: &SourceFrame) -> NamedPlace {
    let mut new = named.clone();
    new.place.frames = vec![heading.clone()];
    for loops in new.surroundings.iter_mut().flat_map(|own| &mut own.loops) {
        loops.drain(..loops.len().saturating_sub(1));
        for source in loops.iter_mut().map(|copy| Arc::make_mut(&mut copy.source)) {
            source.function = heading.function.clone();
            source.lines = heading.line.clone().map(|(file, line)| (file, line, line));
        }
    }
    new
}
