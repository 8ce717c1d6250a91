//! Names from symbol tables and relocations.

use std::ops::Range;

use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget, SymbolKind};
use rustc_hash::{FxHashMap, FxHashSet};

use super::debug_files::Subject;
use super::names::{self, Name};
use super::source::Callee;
use crate::arch::Target;
use crate::elf::Parsed;
use crate::{ElfError, ElfFile};

#[derive(Debug)]
pub(super) struct Symbol {
    pub start: u64,
    /// The size is 0 for assembly code that does not state one.
    size: u64,
    pub name: String,
    pub is_exported: bool,
    is_weak: bool,
}

impl Symbol {
    pub fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }
}

#[derive(Default)]
pub(super) struct SymbolTable {
    /// Names that several functions have, as statics of different files can.
    shared_names: FxHashSet<String>,
    /// Sorted by address. Of several names for one address, this has the best, and `aliases` the rest.
    symbols: Vec<Symbol>,
    aliases: Vec<Symbol>,
    /// What each GOT slot is bound to.
    imports: FxHashMap<u64, String>,
    /// The slots of functions that the image itself defines, and their addresses.
    own_imports: FxHashMap<u64, u64>,
    uses_gfortran: bool,
}

impl SymbolTable {
    pub(super) fn read(
        subject: Subject,
        separate: Option<&ElfFile>,
        problems: &mut Vec<String>,
    ) -> Self {
        let mut table = Self::default();
        let embedded = subject.elf.map(mini_debug_info).transpose().unwrap_or_else(|error| {
            problems.push(format!("{}: its MiniDebugInfo is {error}", subject.path.display()));
            None
        });
        for elf in [subject.elf, separate, embedded.flatten().as_ref()].into_iter().flatten() {
            if let Err(error) = elf.with_parsed(|parsed| table.add(parsed)) {
                problems.push(format!("{} has no names: {error}", subject.path.display()));
            }
        }
        // Of aliases, the one that programs call: `malloc`, not `__libc_malloc`.
        let rank = |symbol: &Symbol| {
            let underscores = symbol.name.bytes().take_while(|&byte| byte == b'_').count();
            // Only this spelling shows that a Fortran `mpi_wait_` is MPI's and not the user's.
            let is_mpis = symbol.name.starts_with("pmpi_");
            (
                symbol.start,
                symbol.size == 0,
                !symbol.is_exported,
                !is_mpis,
                underscores,
                symbol.name.len(),
            )
        };
        table.symbols.sort_by(|a, b| rank(a).cmp(&rank(b)).then_with(|| b.name.cmp(&a.name)));
        table.symbols.dedup_by(|a, b| a.start == b.start && a.name == b.name);
        let mut last = None;
        let is_alias = |symbol: &mut Symbol| last.replace(symbol.start) == Some(symbol.start);
        table.aliases = table.symbols.extract_if(.., is_alias).collect();
        let mut seen = FxHashSet::default();
        let repeated = table.symbols.iter().filter(|symbol| !seen.insert(symbol.name.as_str()));
        table.shared_names = repeated.map(|symbol| symbol.name.clone()).collect();
        table
    }

    fn add(&mut self, parsed: &Parsed) {
        let exported = parsed.dynamic_symbols().map(|symbol| (symbol, true));
        for (symbol, is_exported) in exported.chain(parsed.symbols().map(|symbol| (symbol, false)))
        {
            let name = String::from_utf8_lossy(symbol.name_bytes().unwrap_or_default());
            self.uses_gfortran |= name.starts_with("_gfortran_");
            // Local labels are no functions, and Arm's `$x` and `$d` are among them.
            let is_label = symbol.kind() == SymbolKind::Unknown && symbol.is_global();
            if (symbol.kind() == SymbolKind::Text || is_label)
                && symbol.section_index().is_some()
                && !name.is_empty()
                // mold names its stubs; relocations do that for every linker.
                && !name.contains("$plt")
            {
                let (start, size, is_weak) = (symbol.address(), symbol.size(), symbol.is_weak());
                self.symbols.push(Symbol { start, size, name: name.into(), is_exported, is_weak });
            }
        }
        let Some(dynamic) = parsed.dynamic_symbol_table() else { return };
        for (slot, relocation) in parsed.dynamic_relocations().into_iter().flatten() {
            if let RelocationTarget::Symbol(index) = relocation.target()
                && let Ok(symbol) = dynamic.symbol_by_index(index)
                && symbol.kind() != SymbolKind::Data
                && let Ok(name) = symbol.name_bytes()
            {
                self.imports.insert(slot, String::from_utf8_lossy(name).into());
                self.own_imports.extend(symbol.is_definition().then(|| (slot, symbol.address())));
            }
        }
    }

    /// A symbol without a size ends with the unwind range, or gap, that it starts in.
    pub fn covering(&self, address: u64, extent: impl Fn() -> Range<u64>) -> Option<&Symbol> {
        let after = self.symbols.partition_point(|symbol| symbol.start <= address);
        self.symbols[..after].last().filter(|symbol| match symbol.size {
            0 => symbol.name != "_init" && extent().contains(&symbol.start),
            size => address - symbol.start < size,
        })
    }

    pub fn name_of(&self, symbol: &Symbol) -> Name {
        let mut name = names::from_symbol(&symbol.name, !self.uses_gfortran);
        if self.shared_names.contains(&symbol.name) {
            name.variant = symbol.start as u32;
        }
        // Old clang numbers the regions of each file from the start, and names no host.
        if name.text.is_empty() {
            name.region = name.region.map(|_| format!("{:#x}", symbol.start));
        }
        name
    }

    fn import_at(&self, slot: u64) -> Option<String> {
        Some(names::from_symbol(self.imports.get(&slot)?, !self.uses_gfortran).without_lines().text)
    }

    /// `memcpy@plt` for an address in that function's stub.
    pub fn stub_name(&self, elf: &ElfFile, address: u64) -> Option<String> {
        let section = elf.stub_section(address)?;
        let read = |address, buffer: &mut [u8]| elf.read_code(address, buffer);
        let slots = elf.instruction_set()?.stub_slots_around(address, section.start, &read);
        let import = slots.into_iter().find_map(|slot| self.import_at(slot));
        Some(import.map_or("[plt]".into(), |import| format!("{import}@plt")))
    }

    /// The function that a call or a jump asks for, past any stubs.
    pub fn asked_for(&self, elf: &ElfFile, target: Target) -> Option<Callee> {
        match past_stubs(elf, target) {
            Target::Slot(slot) => Some(Callee {
                address: self.own_imports.get(&slot).copied(),
                import: Some((self.imports.get(&slot)?.clone(), self.import_at(slot)?)),
            }),
            Target::Direct(address) => Some(Callee { address: Some(address), import: None }),
            Target::Unknown => None,
        }
    }

    pub fn exports_among(&self, wanted: &[String]) -> Vec<(String, u64)> {
        let wanted: FxHashSet<_> = wanted.iter().collect();
        let all = self.symbols.iter().chain(&self.aliases);
        let exported = all.filter(|symbol| symbol.is_exported && wanted.contains(&symbol.name));
        exported.map(|symbol| (symbol.name.clone(), symbol.start)).collect()
    }

    /// The names of the functions whose code is at `start`. A weak symbol in C, or one that differs
    /// only in its case and underscores, is a second name for one function, and is left out.
    pub fn functions_at(&self, start: u64) -> Vec<Name> {
        let first = self.aliases.partition_point(|alias| alias.start < start);
        let aliases = self.aliases[first..].iter().take_while(|alias| alias.start == start);
        let aliases = aliases.filter(|alias| {
            alias.size > 0
                && (alias.name.starts_with("_Z")
                    || !alias.is_weak && !alias.name.starts_with("__libc"))
        });
        let mut seen = FxHashSet::default();
        let names = self.covering(start, || 0..0).into_iter().chain(aliases);
        let names = names.filter(|symbol| names::is_readable(&symbol.name));
        let names = names.map(|symbol| self.name_of(symbol));
        names
            .filter(|name| {
                seen.insert(name.text.trim_matches('_').to_lowercase() + &name.parameters)
            })
            .collect()
    }

    /// The name of the function that a call of `target` ends up in, and its address if it is here.
    pub fn callee(&self, elf: &ElfFile, target: Target) -> (Option<String>, Option<u64>) {
        match past_stubs(elf, target) {
            Target::Slot(slot) => (self.import_at(slot), self.own_imports.get(&slot).copied()),
            Target::Direct(address) => {
                let symbol = self.covering(address, || address..address.saturating_add(1));
                (symbol.map(|symbol| self.name_of(symbol).without_lines().text), Some(address))
            }
            Target::Unknown => (None, None),
        }
    }
}

fn past_stubs(elf: &ElfFile, call: Target) -> Target {
    let read = |address, buffer: &mut [u8]| elf.read_code(address, buffer);
    let onward = |target: &Target| match *target {
        Target::Direct(stub) => elf
            .instruction_set()?
            .stub_target(stub, &read)
            .filter(|next| matches!(next, Target::Direct(_)) || elf.stub_section(stub).is_some()),
        _ => None,
    };
    // In a large program, a veneer lies between the call and the PLT.
    std::iter::successors(Some(call), onward).take(3).last().unwrap_or(call)
}

/// The symbol table that Fedora and RHEL compress into `.gnu_debugdata`.
fn mini_debug_info(elf: &ElfFile) -> Result<Option<ElfFile>, ElfError> {
    let compressed = elf.section_data(".gnu_debugdata")?;
    if compressed.is_empty() {
        return Ok(None);
    }
    let mut bytes = Vec::new();
    lzma_rs::xz_decompress(&mut compressed.as_slice(), &mut bytes)
        .map_err(|error| ElfError::Format(error.to_string()))?;
    ElfFile::from_bytes(&bytes).map(Some)
}
