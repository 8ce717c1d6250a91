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

#[derive(Default)]
struct Facts {
    is_program: bool,
    /// It imports the function, or is a program that has it.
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

/// What one process has mapped.
#[derive(Clone, Default)]
pub struct Watch {
    /// Those whose symbols have not been looked at yet, in order.
    unread: VecDeque<MappedCode>,
    is_wanted: bool,
    pub entries: Vec<u64>,
    is_set: bool,
}

pub struct Pcontrol {
    indexer: Indexer,
    facts: FxHashMap<ImageId, Pending<Facts>>,
}

impl Facts {
    fn read(elf: &ElfFile) -> Self {
        let mut facts = Self { is_program: elf.is_program(), ..Self::default() };
        for (name, address) in elf.symbols_like(&ANY_BINDING) {
            facts.entries.extend(address.filter(|_| ENTRIES.contains(&name.as_str())));
            facts.calls_it |= address.is_none() || facts.is_program;
        }
        facts.entries.sort_unstable_by_key(|address| address.0);
        facts.entries.dedup();
        facts
    }

    fn matter(&self) -> bool {
        self.calls_it || !self.entries.is_empty()
    }
}

impl Watch {
    pub fn has_unread(&self) -> bool {
        !self.unread.is_empty()
    }
}

impl Pcontrol {
    pub fn new(indexer: Indexer) -> Self {
        Self { indexer, facts: FxHashMap::default() }
    }

    pub fn mapped(&mut self, watch: &mut Watch, code: MappedCode, elf: &Arc<ElfFile>) {
        let facts = self.facts.entry(code.image).or_insert_with(|| {
            let elf = elf.clone();
            self.indexer.start(move || Facts::read(&elf))
        });
        if !watch.is_set && (code.is_mpi || facts.get().is_none_or(Facts::matter)) {
            watch.unread.push_back(code);
        }
    }

    /// Goes through the mappings whose symbols have been read. If the breakpoints are now due, returns
    /// since when. Each one slows the context switches of a virtual machine, so a program that has no
    /// call gets none, unless `is_needed`.
    pub fn catch_up(&self, watch: &mut Watch, is_needed: bool) -> Option<u64> {
        while let Some(facts) = self.facts.get(&watch.unread.front()?.image)?.get() {
            let MappedCode { addresses, bias, is_mpi, time, .. } = watch.unread.pop_front()?;
            watch.is_wanted |= facts.calls_it && !is_mpi || is_needed;
            // A tool's wrapper, which comes first, passes the call on to MPI's own.
            if watch.entries.is_empty() && (is_mpi || facts.is_program) {
                let placed = facts.entries.iter().map(|own| own.0.wrapping_add(bias));
                watch.entries.extend(placed.filter(|at| addresses.contains(at)));
            }
            if watch.is_wanted && !watch.entries.is_empty() {
                (watch.is_set, watch.unread) = (true, VecDeque::new());
                return Some(time);
            }
        }
        None
    }
}
