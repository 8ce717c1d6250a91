//! One ELF image, with caches of what walks have worked out about its addresses.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;
use rustc_hash::FxHashMap;

use super::budget::Budget;
use super::fast_step::FastStep;
use super::tables::{Description, Tables};
use crate::arch::native::{self, Instructions};
use crate::arch::{Disassembly, Flow, InstructionSet, Target};
use crate::rule::{Rule, Saved};
use crate::{ElfFile, Indexer, Pending};

/// Functions that wrap a system call are small, so no larger one is searched for a system call.
const LARGEST_WRAPPER: u64 = 4096;
/// A larger function is taken to return, without a look at its code.
const LARGEST_ENDLESS: u64 = 64 << 10;

static CLOCKS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)clock_gettime|mpi_wtime").expect("the pattern is valid"));

/// How to leave the frame at one address.
#[derive(Clone)]
pub(super) enum UnwindInfo {
    /// The frame has no caller.
    Root,
    /// The image has this rule.
    Known(Arc<Rule>),
    /// The image has no rule that holds here.
    Missing,
}

/// An image whose tables are read when a walk first meets it: most images are never sampled.
pub(super) struct LazyImage {
    pub elf: Arc<ElfFile>,
    pub indexed: OnceCell<Pending<Box<Image>>>,
}

pub(super) struct Image {
    pub tables: Arc<Tables>,
    unwind_infos: RefCell<FxHashMap<u64, UnwindInfo>>,
    /// The rules by the start of their row, so that all addresses of a row share one.
    rows: RefCell<FxHashMap<u64, Arc<Rule>>>,
    rules_from_code: RefCell<FxHashMap<u64, Option<Arc<Rule>>>>,
    calls: RefCell<FxHashMap<u64, Option<Target>>>,
    exits: RefCell<FxHashMap<u64, Arc<[Target]>>>,
    makes_system_call: RefCell<FxHashMap<u64, bool>>,
    never_returns: RefCell<FxHashMap<u64, bool>>,
    /// The addresses of the functions that read the time.
    clocks: OnceCell<Pending<Vec<u64>>>,
    has_bad_row: Cell<bool>,
}

impl Image {
    /// Reads and indexes the unwind information, which can take seconds.
    pub fn read(elf: Arc<ElfFile>) -> Self {
        Self {
            tables: Arc::new(Tables::read(elf)),
            unwind_infos: RefCell::default(),
            rows: RefCell::default(),
            rules_from_code: RefCell::default(),
            calls: RefCell::default(),
            exits: RefCell::default(),
            makes_system_call: RefCell::default(),
            never_returns: RefCell::default(),
            clocks: OnceCell::new(),
            has_bad_row: Cell::new(false),
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.has_bad_row.get() || self.tables.cfi.damaged
    }

    pub fn unwind_info(&self, address: u64) -> UnwindInfo {
        self.unwind_infos
            .borrow_mut()
            .entry(address)
            .or_insert_with(|| self.classify(address))
            .clone()
    }

    fn classify(&self, address: u64) -> UnwindInfo {
        match self.tables.describe(address) {
            Description::Row(row) if row.rule.return_address == Saved::Lost => UnwindInfo::Root,
            Description::Row(row) => {
                let mut rows = self.rows.borrow_mut();
                UnwindInfo::Known(rows.entry(row.start).or_insert_with(|| row.rule.into()).clone())
            }
            Description::Corrected(rule) if rule.return_address == Saved::Lost => UnwindInfo::Root,
            Description::Corrected(rule) => UnwindInfo::Known(Arc::new(rule)),
            Description::Damaged => {
                self.has_bad_row.set(true);
                UnwindInfo::Missing
            }
            // The loader's `_start` has no unwind information.
            Description::Absent if self.tables.elf.is_entry_code(address, self.extent(address)) => {
                UnwindInfo::Root
            }
            Description::Absent | Description::Stale => UnwindInfo::Missing,
        }
    }

    pub fn fast_step(&self, address: u64) -> FastStep {
        match self.unwind_info(address) {
            UnwindInfo::Root => FastStep::Root,
            UnwindInfo::Known(rule) => FastStep::of(&rule),
            UnwindInfo::Missing => FastStep::Decline,
        }
    }

    /// The function around `address`, or else the gap between functions that have unwind
    /// information.
    pub fn extent(&self, address: u64) -> Range<u64> {
        let extent = self.tables.cfi.extent(address);
        let code = self.tables.elf.code_around(address).unwrap_or(address..address);
        extent.start.max(code.start)..extent.end.min(code.end)
    }

    fn code(&self) -> impl Fn(u64, &mut [u8]) -> usize {
        |address, buffer| self.tables.elf.read_code(address, buffer)
    }

    /// The rule that following the machine code gives. That counts as a search, unless it is
    /// cached.
    pub fn rule_from_code(&self, address: u64, budget: &Budget) -> Option<Arc<Rule>> {
        let emulate = || native::rule_from_code(address, &self.code()).map(Arc::new);
        match self.rules_from_code.borrow_mut().entry(address) {
            Entry::Vacant(_) if !budget.may_search() => None,
            entry => entry.or_insert_with(emulate).clone(),
        }
    }

    pub fn call_before(&self, return_address: u64) -> Option<Target> {
        let decode =
            || Some(self.constant_target(Instructions.call_before(return_address, &self.code())?));
        *self.calls.borrow_mut().entry(return_address).or_insert_with(decode)
    }

    /// Where the function or stub at `address` can jump to without leaving a frame behind.
    pub fn exits(&self, address: u64) -> Arc<[Target]> {
        let decode = || {
            let targets = match Instructions.stub_target(address, &self.code()) {
                Some(target) => vec![target],
                None => Instructions.jumps_out_of(self.extent(address), &self.code()),
            };
            targets.into_iter().map(|target| self.constant_target(target)).collect()
        };
        self.exits.borrow_mut().entry(address).or_insert_with(decode).clone()
    }

    /// Whether the function at `address` has no instruction that returns.
    pub fn never_returns(&self, address: u64) -> bool {
        let decode = || {
            let extent = self.extent(address);
            let mut code =
                vec![0; extent.end.saturating_sub(extent.start).min(LARGEST_ENDLESS) as usize];
            let is_whole = self.tables.elf.read_code(extent.start, &mut code) as u64
                == extent.end.wrapping_sub(extent.start);
            let operations = Instructions.operations(extent.start, &code).filter(|_| is_whole);
            operations.is_some_and(|all| all.iter().all(|one| one.flow != Flow::Leave))
        };
        *self.never_returns.borrow_mut().entry(address).or_insert_with(decode)
    }

    /// Whether the function at `address`, or one that it jumps to, makes a system call itself.
    pub fn enters_kernel(&self, address: u64) -> bool {
        let has_call = |address| {
            let extent = self.extent(address);
            let length = extent.end.saturating_sub(extent.start);
            if length > LARGEST_WRAPPER {
                return false;
            }
            let mut code = vec![0; length as usize];
            let count = self.tables.elf.read_code(extent.start, &mut code);
            let mut texts = Instructions.texts(extent.start, &code[..count]).into_iter();
            texts.any(|(_, text)| text.is_some_and(|text| text.starts_with(native::SYSTEM_CALL)))
        };
        let leads_to_one = |exit: &Target| matches!(*exit, Target::Direct(to) if has_call(to));
        let decode = || has_call(address) || self.exits(address).iter().any(leads_to_one);
        *self.makes_system_call.borrow_mut().entry(address).or_insert_with(decode)
    }

    /// Whether a function that reads the time begins at `address`. `None` while the symbols are
    /// still being read.
    pub fn is_clock(&self, address: u64, indexer: &Indexer, budget: &Budget) -> Option<bool> {
        let clocks = self.clocks.get_or_init(|| {
            let elf = self.tables.elf.clone();
            let clocks = indexer.start(move || {
                let symbols = elf.symbols_like(&CLOCKS).into_iter();
                symbols.filter_map(|(_, address)| Some(address?.start)).collect()
            });
            clocks.wait(budget.time_left());
            clocks
        });
        Some(clocks.get()?.contains(&address))
    }

    /// Keeps a slot as a target only if it is in the GOT. Any other is a variable, which may have
    /// changed since the call.
    fn constant_target(&self, target: Target) -> Target {
        let holds = |section, slot| {
            self.tables.elf.section_addresses(section).is_some_and(|range| range.contains(&slot))
        };
        match target {
            Target::Slot(slot) if !holds(".got", slot) && !holds(".got.plt", slot) => {
                Target::Unknown
            }
            _ => target,
        }
    }
}
