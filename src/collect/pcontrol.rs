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

/// Which threads of a process get a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Scope {
    /// A library imports the function, but may never call it. mpi4py imports all of MPI.
    MainThread,
    AllThreads,
}

/// The state of the search in one process.
#[derive(Clone, Default)]
pub struct PcontrolSearch {
    /// The mappings whose symbols have not been examined yet, oldest first.
    unread: VecDeque<MappedCode>,
    /// The scope that the breakpoints should have, and since when.
    wanted: Option<(Scope, u64)>,
    /// The addresses of the function's entry points in the process.
    pub entries: Vec<u64>,
    /// The scope that they have been given.
    pub watched: Option<Scope>,
    /// How many scopes they have had, each with its own breakpoints.
    scopes: usize,
}

pub struct Pcontrol {
    indexer: Indexer,
    symbols: FxHashMap<ImageId, Pending<Symbols>>,
}

impl Symbols {
    fn read(elf: &ElfFile) -> Self {
        let mut symbols = Self { is_program: elf.is_program(), ..Self::default() };
        for (name, address) in elf.symbols_like(&ANY_BINDING) {
            let address = address.map(|extent| ImageAddress(extent.start));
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

    /// How many of the main thread's breakpoints this takes, or is about to.
    pub fn breakpoints(&self) -> usize {
        self.entries.len() * self.scopes
    }

    /// The function has been called at `time`, so any thread may call it next.
    pub fn note_call(&mut self, time: u64) {
        self.want(Scope::AllThreads, time);
    }

    fn want(&mut self, scope: Scope, time: u64) {
        if self.wanted.is_none_or(|(wanted, _)| wanted < scope) {
            self.wanted = Some((scope, time));
        }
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
        if search.watched.is_none()
            && (code.is_mpi || symbols.get().is_none_or(Symbols::are_relevant))
        {
            search.unread.push_back(code);
        }
    }

    /// Examines the mappings whose symbols have been read. If breakpoints are now due, returns since
    /// when. Each breakpoint slows a virtual machine's context switches, so a program that does not
    /// import the function gets none, unless `is_needed`.
    pub fn catch_up(&self, search: &mut PcontrolSearch, is_needed: bool) -> Option<u64> {
        let mut found_at = 0;
        let read = |code: &MappedCode| self.symbols.get(&code.image)?.get();
        while let Some(symbols) = search.unread.front().and_then(read) {
            let MappedCode { addresses, bias, is_mpi, time, .. } = search.unread.pop_front()?;
            if is_needed || symbols.calls_it && symbols.is_program {
                search.want(Scope::AllThreads, time);
            } else if symbols.calls_it && !is_mpi {
                search.want(Scope::MainThread, time);
            }
            // Only MPI's own entry gets a breakpoint. A tool's wrapper is called first, but passes
            // the call on to it.
            if search.entries.is_empty() && (is_mpi || symbols.is_program) {
                let placed = symbols.entries.iter().map(|own| own.0.wrapping_add(bias));
                search.entries.extend(placed.filter(|at| addresses.contains(at)));
                found_at = time;
            }
            if search.wanted.is_some() && !search.entries.is_empty() {
                search.unread = VecDeque::new();
            }
        }
        let (scope, wanted_at) = search.wanted.filter(|_| !search.entries.is_empty())?;
        let is_new = search.watched.replace(scope) != Some(scope);
        search.scopes += usize::from(is_new);
        is_new.then_some(wanted_at.max(found_at))
    }
}
