//! One ELF image, and what has been worked out about each sampled address in it.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use regex::bytes::Regex;
use rustc_hash::FxHashMap;

use super::effort::Effort;
use crate::arch::native::{self, Instructions, PlainRegisters, PlainRow, PlainUnwinder};
use crate::arch::{Correction, Disassembly, InstructionSet, Target};
use crate::cfi::CallFrameInfo;
use crate::rule::{Rule, Saved};
use crate::{ElfFile, Indexer, Pending};

/// The functions that wrap system calls are small.
const LARGEST_WRAPPER: u64 = 4096;

static CLOCKS: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i-u)clock_gettime|mpi_wtime").expect("it is fixed"));

/// How to leave the frame at one address.
#[derive(Clone)]
pub(super) enum Site {
    /// It has no caller.
    Root,
    /// The image says how. `plain_row` is set where the fast step can follow it.
    Described { rule: Arc<Rule>, plain_row: Option<PlainRow> },
    /// The image does not say.
    Undescribed,
}

/// What the fast step made of a frame.
pub(super) enum FastStep {
    ReturnsTo(u64),
    Root,
    Declined,
}

/// An image whose tables are read when a walk first meets it: most images are never sampled.
pub(super) struct LazyImage {
    pub elf: Arc<ElfFile>,
    pub indexed: OnceCell<Pending<Box<Image>>>,
}

pub(super) struct Image {
    pub elf: Arc<ElfFile>,
    cfi: CallFrameInfo,
    plain: RefCell<PlainUnwinder>,
    sites: RefCell<FxHashMap<u64, Site>>,
    rows: RefCell<FxHashMap<u64, Arc<Rule>>>,
    emulated: RefCell<FxHashMap<u64, Option<Arc<Rule>>>>,
    calls: RefCell<FxHashMap<u64, Option<Target>>>,
    exits: RefCell<FxHashMap<u64, Arc<[Target]>>>,
    wrappers: RefCell<FxHashMap<u64, bool>>,
    clocks: OnceCell<Pending<Vec<u64>>>,
    bad_row: Cell<bool>,
}

impl Image {
    /// Reads and indexes the unwind information, which can take seconds.
    pub fn read(elf: Arc<ElfFile>) -> Self {
        let cfi = CallFrameInfo::read(&elf);
        Self {
            plain: RefCell::new(PlainUnwinder::new(&elf, &cfi)),
            elf,
            cfi,
            sites: RefCell::default(),
            rows: RefCell::default(),
            emulated: RefCell::default(),
            calls: RefCell::default(),
            exits: RefCell::default(),
            wrappers: RefCell::default(),
            clocks: OnceCell::new(),
            bad_row: Cell::new(false),
        }
    }

    pub fn is_damaged(&self) -> bool {
        self.bad_row.get() || self.cfi.damaged
    }

    pub fn site(&self, address: u64) -> Site {
        self.sites.borrow_mut().entry(address).or_insert_with(|| self.classify(address)).clone()
    }

    fn classify(&self, address: u64) -> Site {
        let row = self.cfi.row(address);
        let readable = row.as_ref().and_then(|row| row.as_ref().ok());
        match native::correction(&self.elf, address, readable) {
            Some(Correction::Known(rule)) => {
                return Site::Described { rule: Arc::new(rule), plain_row: None };
            }
            Some(Correction::Stale) => return Site::Undescribed,
            None => {}
        }
        match row {
            Some(Ok(row)) if row.rule.return_address == Saved::Lost => Site::Root,
            Some(Ok(row)) => {
                let plain_row = PlainRow::new(&row, &self.cfi);
                let mut rows = self.rows.borrow_mut();
                let rule = rows.entry(row.start).or_insert_with(|| Arc::new(row.rule)).clone();
                Site::Described { rule, plain_row }
            }
            Some(Err(_)) => {
                self.bad_row.set(true);
                Site::Undescribed
            }
            // The loader's `_start` has no unwind information.
            None if self.elf.is_entry_code(address, self.extent(address)) => Site::Root,
            None => Site::Undescribed,
        }
    }

    pub fn fast_step(
        &self,
        address: u64,
        registers: &mut PlainRegisters,
        read: impl Fn(u64) -> Option<u64>,
    ) -> FastStep {
        let row_of = |site: &Site| match site {
            Site::Root => Err(FastStep::Root),
            Site::Described { plain_row: Some(row), .. } => Ok(*row),
            _ => Err(FastStep::Declined),
        };
        let known = self.sites.borrow().get(&address).map(row_of);
        let row = match known.unwrap_or_else(|| row_of(&self.site(address))) {
            Ok(row) => row,
            Err(ending) => return ending,
        };
        let mut plain = self.plain.borrow_mut();
        plain.step(row, registers, read).map_or(FastStep::Declined, FastStep::ReturnsTo)
    }

    /// The function around `address`, or the stretch of undescribed code around it.
    pub fn extent(&self, address: u64) -> Range<u64> {
        let extent = self.cfi.extent(address);
        let code = self.elf.code_around(address).unwrap_or(address..address);
        extent.start.max(code.start)..extent.end.min(code.end)
    }

    fn code(&self) -> impl Fn(u64, &mut [u8]) -> usize {
        |address, buffer| self.elf.read_code(address, buffer)
    }

    pub fn rule_from_code(&self, address: u64, effort: &Effort) -> Option<Arc<Rule>> {
        let emulate = || native::rule_from_code(address, &self.code()).map(Arc::new);
        match self.emulated.borrow_mut().entry(address) {
            Entry::Vacant(_) if !effort.may_search() => None,
            entry => entry.or_insert_with(emulate).clone(),
        }
    }

    pub fn call_before(&self, return_address: u64) -> Option<Target> {
        let decode = || Some(self.fixed(Instructions.call_before(return_address, &self.code())?));
        *self.calls.borrow_mut().entry(return_address).or_insert_with(decode)
    }

    /// Where the code entered at `address` can go on to without leaving a frame.
    pub fn exits(&self, address: u64) -> Arc<[Target]> {
        let decode = || {
            let targets = match Instructions.stub_target(address, &self.code()) {
                Some(target) => vec![target],
                None => Instructions.jumps_out_of(self.extent(address), &self.code()),
            };
            targets.into_iter().map(|target| self.fixed(target)).collect()
        };
        self.exits.borrow_mut().entry(address).or_insert_with(decode).clone()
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
            let count = self.elf.read_code(extent.start, &mut code);
            let mut texts = Instructions.texts(extent.start, &code[..count]).into_iter();
            texts.any(|(_, text)| text.is_some_and(|text| text.starts_with(native::SYSTEM_CALL)))
        };
        let leads_to_one = |exit: &Target| matches!(*exit, Target::Direct(to) if has_call(to));
        let decode = || has_call(address) || self.exits(address).iter().any(leads_to_one);
        *self.wrappers.borrow_mut().entry(address).or_insert_with(decode)
    }

    /// Whether a function that reads the time begins at `address`. `None` while the symbols are
    /// still being read.
    pub fn is_clock(&self, address: u64, indexer: &Indexer, effort: &Effort) -> Option<bool> {
        let clocks = self.clocks.get_or_init(|| {
            let elf = self.elf.clone();
            let clocks = indexer.start(move || {
                let symbols = elf.symbols_like(&CLOCKS).into_iter();
                symbols.filter_map(|(_, address)| Some(address?.0)).collect()
            });
            clocks.wait(effort.time_left());
            clocks
        });
        Some(clocks.get()?.contains(&address))
    }

    /// A slot outside the GOT is a variable, which may have changed since the call.
    fn fixed(&self, target: Target) -> Target {
        let holds = |section, slot| {
            self.elf.section_addresses(section).is_some_and(|range| range.contains(&slot))
        };
        match target {
            Target::Slot(slot) if !holds(".got", slot) && !holds(".got.plt", slot) => {
                Target::Unknown
            }
            _ => target,
        }
    }
}
