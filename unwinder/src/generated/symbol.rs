//! A generated function, under the name that its author gave it.

use std::rc::Rc;
use std::sync::LazyLock;

use regex::Regex;
use xxhash_rust::xxh3::xxh3_64;

use super::object::Object;
use crate::LiveMemory;
use crate::symbols::name_of_symbol;

/// Longer names are cut to this many characters.
const LONGEST_NAME: usize = 1024;

/// A compiler's symbols, with the function's own name as `name`. The `entry` part marks code that only
/// converts the arguments, and then calls the function.
static DECORATED: LazyLock<[Regex; 3]> = LazyLock::new(|| {
    let numba = r"^(?:(?<entry>cpython::|cfunc\.)|__g?ufunc__\.)?(?<scope>[^\[]*::)?(?<name>[^\[]*?)(?:_0x[0-9a-f]+)?\[abi:v[0-9]";
    let julia = r"^(?:julia|japi[13]|(?<entry>jfptr|jlcapi))_(?<name>.+)_[0-9]+$";
    let python = r"^(?<entry>py::)(?<name>[^:]*)";
    [numba, julia, python].map(|pattern| Regex::new(pattern).expect("it is fixed"))
});

/// One function, real or inlined, at an address in generated code.
#[derive(Clone, Debug, PartialEq)]
pub struct GeneratedFrame {
    /// The function.
    pub name: String,
    /// Tells apart functions of one name in different modules.
    pub variant: u32,
    /// The file and line, where the compiler gives them.
    pub line: Option<(Rc<str>, u32)>,
}

/// Where a function's lines come from.
#[derive(Default)]
pub(super) enum Lines {
    #[default]
    None,
    /// From each offset on, a file and a line.
    Listed(Vec<(u64, (Rc<str>, u32))>),
    /// The DWARF of an object, in which the function has this address.
    Dwarf(Rc<Object>, u64),
}

/// A generated function.
pub struct Symbol {
    pub(super) name: String,
    pub(super) variant: u32,
    /// It only passes a call on, so it is worth a frame only where time is spent in it.
    pub is_entry: bool,
    pub(super) lines: Lines,
}

impl Symbol {
    pub(super) fn named(symbol: &str) -> Self {
        // Numba puts a word and a dot before the symbols of its wrappers.
        let (prefix, plain) = symbol.split_at(symbol.find("._Z").map_or(0, |dot| dot + 1));
        let symbol: String = plain.chars().take(LONGEST_NAME).collect();
        // Other names, such as Java's, are not mangled, and no part of them is a suffix.
        let text = if symbol.starts_with('_') { name_of_symbol(&symbol) } else { symbol };
        let text: String = prefix.chars().take(LONGEST_NAME).chain(text.chars()).collect();
        let parts = DECORATED.iter().find_map(|pattern| pattern.captures(&text));
        let is_entry = parts.as_ref().is_some_and(|parts| parts.name("entry").is_some());
        let scope = parts.as_ref().and_then(|parts| parts.name("scope"));
        let variant = scope.map_or(0, |scope| xxh3_64(scope.as_str().as_bytes()) as u32);
        let name = parts.map_or(text.clone(), |parts| parts["name"].to_owned());
        Self { name, variant, is_entry, lines: Lines::None }
    }

    /// The real function at `offset`, then those inlined into it.
    pub fn frames(&self, offset: u64, memory: Option<&dyn LiveMemory>) -> Vec<GeneratedFrame> {
        let alone =
            |line| vec![GeneratedFrame { name: self.name.clone(), variant: self.variant, line }];
        match &self.lines {
            Lines::None => alone(None),
            Lines::Listed(rows) => {
                let before = &rows[..rows.partition_point(|row| row.0 <= offset)];
                alone(before.last().map(|row| row.1.clone()))
            }
            Lines::Dwarf(object, start) => {
                let mut frames = object.frames(start.wrapping_add(offset), memory).into_iter();
                let mut all = alone(frames.next().and_then(|real| real.line));
                all.extend(frames);
                all
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_decorations_of_compilers_are_taken_off() {
        for (symbol, name, is_entry) in [
            (
                "_ZN8__main__11pair_energyB2v1B6c8tJTIE5ArrayIdLi2E1C7mutable7alignedE",
                "pair_energy",
                false,
            ),
            ("_ZN7cpython8__main__4stepB2v7B6c8tJTIEdd", "step", true),
            ("cfunc._ZN8__main__4stepB2v7B6c8tJTIEdd", "step", true),
            ("__gufunc__._ZN8__main__4stepB2v7B6c8tJTIEdd", "step", false),
            ("julia_update!_1234", "update!", false),
            ("jfptr_hot_99", "hot", true),
            ("_ZN4grid5solveEv", "grid::solve", false),
            ("Ljava/lang/String;::hashCode.1", "Ljava/lang/String;::hashCode.1", false),
        ] {
            let found = Symbol::named(symbol);
            assert_eq!((&*found.name, found.is_entry), (name, is_entry));
        }
    }
}
