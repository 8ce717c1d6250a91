//! Finding `MPI_Pcontrol` in the processes that call it, to put a hardware breakpoint there.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use hpcrun_unwinder::{ElfFile, ImageAddress, ImageId, Indexer, Pending};
use regex::bytes::Regex;
use rustc_hash::FxHashMap;

/// Every Fortran and C++ binding leads to one of these.
const ENTRIES: [&str; 2] = ["PMPI_Pcontrol", "MPI_Pcontrol"];

static ANY_BINDING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)mpi_pcontrol").expect("it is fixed"));

/// What an image's symbols say about `MPI_Pcontrol`.
#[derive(Default)]
struct Symbols {
    is_program: bool,
    /// The image imports the function, or is a program that defines it.
    calls_it: bool,
    entries: Vec<ImageAddress>,
}

/// Part of an image in one process.
#[derive(Clone)]
pub struct MappedCode {
    pub image: ImageId,
    pub addresses: Range<u64>,
    pub bias: u64,
    pub is_mpi: bool,
    pub time: u64,
}

/// The state of the search in one process.
#[derive(Clone, Default)]
pub struct PcontrolSearch {
    /// The mappings whose symbols have not been examined yet, oldest first.
    unread: VecDeque<MappedCode>,
    is_wanted: bool,
    /// The addresses of the function's entry points in the process.
    pub entries: Vec<u64>,
    is_set: bool,
}

pub struct Pcontrol {
    indexer: Indexer,
    symbols: FxHashMap<ImageId, Pending<Symbols>>,
}

impl Symbols {
    fn read(elf: &ElfFile) -> Self {
        let mut symbols = Self { is_program: elf.is_program(), ..Self::default() };
        for (name, address) in elf.symbols_like(&ANY_BINDING) {
            symbols.entries.extend(address.filter(|_| ENTRIES.contains(&name.as_str())));
            symbols.calls_it |= address.is_none() || symbols.is_program;
        }
        symbols.entries.sort_unstable_by_key(|address| address.0);
        symbols.entries.dedup();
        symbols
    }

    fn are_relevant(&self) -> bool {
        self.calls_it || !self.entries.is_empty()
    }
}

impl PcontrolSearch {
    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }
}

impl Pcontrol {
    pub fn new(indexer: Indexer) -> Self {
        Self { indexer, symbols: FxHashMap::default() }
    }

    pub fn note_mapping(
        &mut self,
        search: &mut PcontrolSearch,
        code: MappedCode,
        elf: &Arc<ElfFile>,
    ) {
        let symbols = self.symbols.entry(code.image).or_insert_with(|| {
            let elf = elf.clone();
            self.indexer.start(move || Symbols::read(&elf))
        });
        if !search.is_set && (code.is_mpi || symbols.get().is_none_or(Symbols::are_relevant)) {
            search.unread.push_back(code);
        }
    }

    /// Examines the mappings whose symbols have been read. If the breakpoints are now due, returns
    /// the time of the mapping that made them so. Each breakpoint slows a virtual machine's context
    /// switches, so a program that does not call the function gets none, unless `is_needed`.
    pub fn catch_up(&self, search: &mut PcontrolSearch, is_needed: bool) -> Option<u64> {
        while let Some(symbols) = self.symbols.get(&search.unread.front()?.image)?.get() {
            let MappedCode { addresses, bias, is_mpi, time, .. } = search.unread.pop_front()?;
            search.is_wanted |= symbols.calls_it && !is_mpi || is_needed;
            // Only MPI's own entry gets a breakpoint. A tool's wrapper is called first, but passes
            // the call on to it.
            if search.entries.is_empty() && (is_mpi || symbols.is_program) {
                let placed = symbols.entries.iter().map(|own| own.0.wrapping_add(bias));
                search.entries.extend(placed.filter(|at| addresses.contains(at)));
            }
            if search.is_wanted && !search.entries.is_empty() {
                (search.is_set, search.unread) = (true, VecDeque::new());
                return Some(time);
            }
        }
        None
    }
}
