//! Finding the functions that share one body of code.
//!
//! GCC at `-O2`, and linkers with `--icf`, keep only one of several identical functions. The others'
//! symbols then have its address. Of a static function, GCC leaves no symbol either, but only an
//! entry without code in the debug information.

use super::dwarf::DebugInfo;
use super::namer::Namer;
use super::source::{SourceFrame, Twin};

/// A name with more alternatives than this tells nobody anything.
const MOST_TWINS: usize = 8;

/// The functions whose code starts at `start`, or nothing if there is only one.
pub(super) fn twins_at(start: u64, namer: &Namer, mut debug: Option<&mut DebugInfo>) -> Vec<Twin> {
    let symbols = namer.table.functions_at(start);
    let codeless = debug.as_deref_mut().map(|own| own.codeless_like(start)).unwrap_or_default();
    if symbols.len() < 2 && codeless.is_empty() {
        return Vec::new();
    }
    let kept = namer.place(start, debug.as_deref_mut()).frames.swap_remove(0).function;
    let symbols = symbols.into_iter().take(MOST_TWINS).map(|name| name.without_lines());
    let certain = std::iter::once(kept).chain(symbols).map(|function| {
        let defined = debug.as_deref_mut().and_then(|own| own.heading_of(&function, start));
        Twin { heading: defined.unwrap_or(SourceFrame::new(function, None)), is_likely: true }
    });
    let mut twins = Vec::<Twin>::new();
    for twin in certain.chain(codeless) {
        // The symbols of Fortran have an underscore that its debug information has not.
        let word = |twin: &Twin| twin.heading.function.text.trim_matches('_').to_lowercase();
        let is_new = twins.iter().all(|known| {
            word(known) != word(&twin)
                || known.heading.function.is_overload_of(&twin.heading.function)
        });
        twins.extend((is_new && twin.heading.function.region.is_none()).then_some(twin));
    }
    twins.truncate(if twins.len() > 1 { MOST_TWINS } else { 0 });
    twins
}
