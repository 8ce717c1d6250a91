//! The symbols, debug information and machine code of one ELF image, as a source of names.

use std::path::Path;

use super::debug_files::{DebugSearch, Subject};
use super::dwarf::DebugInfo;
use super::namer::Namer;
use super::routines::Routines;
use super::source::{Place, Surroundings, SymbolSource, TailCall};
use super::table::SymbolTable;
use crate::{ElfFile, ImageAddress, Listing};

/// Names the addresses of one executable or library.
pub struct ElfSymbols {
    namer: Namer,
    debug: Option<DebugInfo>,
    routines: Routines,
    problem: Option<String>,
}

impl ElfSymbols {
    /// `path` is where the image was when it ran, and `elf` that very build, if it can still be
    /// found. Without it, the `build_id` can still find a debug file.
    pub fn new(
        path: &Path,
        build_id: Option<&[u8]>,
        elf: Option<ElfFile>,
        search: &DebugSearch,
    ) -> Self {
        let subject = Subject { path, build_id, elf: elf.as_ref() };
        let mut problems = Vec::new();
        let separate = search.separate_file(subject, &mut problems);
        let table =
            SymbolTable::read(subject, separate.as_ref().map(|(_, elf)| elf), &mut problems);
        let holder = separate.as_ref().map(|(path, elf)| (path.as_path(), elf));
        let debug = holder.or(subject.elf.map(|elf| (path, elf))).and_then(|(holder, elf)| {
            DebugInfo::read(elf, holder, path, search).map_err(|text| problems.push(text)).ok()?
        });
        let namer = Namer::new(path, elf, separate.map(|(_, elf)| elf), table);
        Self { namer, debug, routines: Routines::default(), problem: problems.into_iter().next() }
    }
}

impl SymbolSource for ElfSymbols {
    fn place(&mut self, address: ImageAddress) -> Place {
        self.namer.place(address.0, self.debug.as_mut())
    }

    fn surroundings(&mut self, address: ImageAddress) -> Option<Surroundings> {
        self.routines.surroundings(address.0, &self.namer, self.debug.as_mut())
    }

    fn tail_calls(&self, function: u64) -> Vec<TailCall> {
        self.namer.tail_calls(function).unwrap_or_default()
    }

    fn exports_among(&self, symbols: &[String]) -> Vec<(String, u64)> {
        self.namer.table.exports_among(symbols)
    }

    fn listing(&self, routine: u64) -> Option<Listing> {
        self.routines.listing(routine, &self.namer, self.debug.as_ref())
    }

    fn files(&self) -> Vec<&ElfFile> {
        self.namer.elf.iter().chain(&self.namer.separate).collect()
    }

    fn problem(&self) -> Option<&str> {
        self.problem.as_deref().or_else(|| self.debug.as_ref()?.problem.as_deref())
    }
}
