//! Finding `MPI_Pcontrol` in the processes that call it, to put a hardware breakpoint there.

use std::sync::LazyLock;

use hpcrun_unwinder::{ElfFile, ImageAddress, ImageId};
use regex::bytes::Regex;
use rustc_hash::FxHashMap;

/// Every Fortran and C++ binding leads to one of these.
const ENTRIES: [&str; 2] = ["PMPI_Pcontrol", "MPI_Pcontrol"];

static ANY_BINDING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)mpi_pcontrol").expect("it is fixed"));

#[derive(Default)]
struct Facts {
    calls_it: bool,
    entries: Vec<ImageAddress>,
}

/// What one process has mapped.
#[derive(Clone, Default)]
pub struct Watch {
    is_wanted: bool,
    pub entries: Vec<u64>,
    is_set: bool,
}

#[derive(Default)]
pub struct Pcontrol(FxHashMap<ImageId, Facts>);

impl Pcontrol {
    /// Notes a mapping. Returns whether the breakpoints are now due: each one slows the context
    /// switches of a virtual machine, so a program that has no call gets none, unless `is_needed`.
    pub fn mapped(
        &mut self,
        watch: &mut Watch,
        (image, elf, is_mpi): (ImageId, &ElfFile, bool),
        place: impl Fn(ImageAddress) -> Option<u64>,
        is_needed: bool,
    ) -> bool {
        let facts = self.0.entry(image).or_insert_with(|| {
            let (mut facts, is_program) = (Facts::default(), elf.is_program());
            for (name, address) in elf.symbols_like(&ANY_BINDING) {
                let is_entry = ENTRIES.contains(&name.as_str());
                facts.entries.extend(address.filter(|_| is_entry));

                facts.calls_it |= !is_mpi && (address.is_none() || is_program);
            }
            facts.entries.sort_unstable_by_key(|address| address.0);
            facts.entries.dedup();
            facts
        });
        watch.is_wanted |= facts.calls_it || is_needed;
        // A tool's wrapper, which comes first, passes the call on to MPI's own.
        if watch.entries.is_empty() && (is_mpi || elf.is_program()) {
            watch.entries.extend(facts.entries.iter().filter_map(|&address| place(address)));
        }
        watch.is_wanted && !watch.entries.is_empty() && !std::mem::replace(&mut watch.is_set, true)
    }
}
