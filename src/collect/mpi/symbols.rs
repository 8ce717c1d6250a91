//! What one image has to do with MPI: the entry points that it calls or defines, and its variables.

use std::ops::Range;
use std::sync::LazyLock;

use hpcrun_unwinder::{ElfFile, ImageId};
use regex::bytes::Regex;
use rustc_hash::FxHashMap;

use super::calls::Call;
use super::mpich::Sections;
use super::open_mpi::Variables;

static OF_MPI: LazyLock<Regex> = LazyLock::new(|| Regex::new("(?i-u)mpi_").expect("it is fixed"));

/// All addresses are the image's own.
#[derive(Default)]
pub struct Symbols {
    pub(super) is_program: bool,
    pub(super) imports: Vec<Call>,
    pub(super) entries: FxHashMap<Call, Range<u64>>,
    pub(super) variables: Variables,
    pub(super) sections: Sections,
}

/// An image in one process.
#[derive(Clone)]
pub struct MappedImage {
    pub image: ImageId,
    pub bias: u64,
    pub code: Range<u64>,
    /// It is one of MPI's own libraries, and whether it has the standard ABI.
    pub is_mpi: bool,
    pub is_standard: bool,
}

impl Symbols {
    pub fn read(elf: &ElfFile) -> Self {
        let [data, zeros] =
            [".data", ".bss"].map(|own| elf.section_addresses(own).unwrap_or_default());
        let (is_program, sections) = (elf.is_program(), Sections { data, zeros });
        let mut symbols = Self { is_program, sections, ..Self::default() };
        for (name, addresses) in elf.symbols_like(&OF_MPI) {
            // The names of other bindings are all in one case.
            let is_of_c = name.trim_start_matches('P').starts_with("MPI_")
                && name.contains(char::is_lowercase)
                && !name.contains("_f08");
            match (Call::of_symbol(&name), addresses) {
                (Some(call), None) => symbols.imports.push(call),
                // A tool can define `MPI_Send`, and then passes each call on to `PMPI_Send`.
                (Some(call), Some(addresses)) if is_of_c && name.starts_with('P') => {
                    symbols.entries.insert(call, addresses);
                }
                (None, Some(addresses)) if name.starts_with("ompi_") => {
                    let is_wanted = name.starts_with("ompi_mpi_") || name.ends_with("_t_class");
                    symbols.variables.extend(is_wanted.then_some((name, addresses.start)));
                }
                _ => {}
            }
        }
        symbols
    }
}
