//! Choosing the best name for an address: from debug information, the symbol table, a linker's
//! stub, or failing all those, the address itself.

use std::cell::OnceCell;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::dwarf::DebugInfo;
use super::source::{Callee, FunctionName, Naming, Place, SourceFrame, TailCall};
use super::table::SymbolTable;
use crate::ElfFile;
use crate::arch::Target;
use crate::cfi::CallFrameInfo;

pub(super) struct Namer {
    path: PathBuf,
    pub elf: Option<ElfFile>,
    /// The image's separate debug file.
    pub separate: Option<ElfFile>,
    pub table: SymbolTable,
    cfi: OnceCell<CallFrameInfo>,
}

impl Namer {
    pub fn new(
        path: &Path,
        elf: Option<ElfFile>,
        separate: Option<ElfFile>,
        table: SymbolTable,
    ) -> Self {
        Self { path: path.into(), elf, separate, table, cfi: OnceCell::new() }
    }

    fn code(&self) -> Option<&ElfFile> {
        self.elf.as_ref().or(self.separate.as_ref())
    }

    pub fn cfi(&self) -> &CallFrameInfo {
        self.cfi.get_or_init(|| self.code().map(CallFrameInfo::read).unwrap_or_default())
    }

    /// The result has at least one frame.
    pub fn place(&self, address: u64, debug: Option<&mut DebugInfo>) -> Place {
        let extent = || self.cfi().extent(address);
        let symbol = self.table.covering(address, extent);
        let described = debug.map(|debug| debug.frames(address, symbol)).unwrap_or_default();
        let mut frames = described.frames;
        if frames.is_empty() {
            let stub = || self.table.stub_name(self.elf.as_ref()?, address);
            let is_start = || self.code().is_some_and(|elf| elf.is_entry_code(address, extent()));
            let function = (symbol.map(|symbol| self.table.name_of(symbol).without_lines()))
                .or_else(|| Some(FunctionName::new(stub()?, Naming::Stub)))
                .or_else(|| is_start().then(|| FunctionName::new("_start".into(), Naming::Symbol)))
                .unwrap_or_else(|| self.stripped_name(address));
            frames.push(SourceFrame::new(function, described.line_only));
        }
        Place { frames, callee: self.called(address) }
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let symbol = self.table.covering(address, || 0..0).map(|symbol| symbol.start..symbol.end());
        symbol
            .or_else(|| self.elf.as_ref()?.stub_section(address))
            .or_else(|| self.cfi().function(address))
    }

    /// The function that is called by the instruction whose last byte is at `address`.
    fn called(&self, address: u64) -> Option<Callee> {
        let elf = self.elf.as_ref()?;
        let read = |address, buffer: &mut [u8]| elf.read_code(address, buffer);
        let target = elf.instruction_set()?.call_before(address.checked_add(1)?, &read)?;
        self.table.asked_for(elf, target)
    }

    pub fn tail_calls(&self, start: u64) -> Option<Vec<TailCall>> {
        let elf = self.elf.as_ref().filter(|elf| elf.stub_section(start).is_none())?;
        let read = |address, buffer: &mut [u8]| elf.read_code(address, buffer);
        let exits = elf.instruction_set()?.exits_of(self.function_around(start)?, &read)?;
        let tail_call = |(address, target): (u64, Target)| {
            let mut callee = self.table.asked_for(elf, target);
            // A jump can lead into the middle of a function's cold part.
            if let Some(to) = callee.as_mut().and_then(|callee| callee.address.as_mut()) {
                *to = self.function_around(*to).map_or(*to, |function| function.start);
            }
            TailCall { address, callee }
        };
        // A computed jump of a function that still has its frame is a `switch`.
        let frame_at = |address| Some(self.cfi().row(address)?.ok()?.rule.cfa);
        let leaves = |&(address, target): &(u64, Target)| {
            target != Target::Unknown || frame_at(address) == frame_at(start)
        };
        Some(exits.into_iter().filter(leaves).map(tail_call).collect())
    }

    /// The nearest symbol would be a lie: it is usually some other, exported function.
    fn stripped_name(&self, address: u64) -> FunctionName {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy();
        let Some(code) = self.code().and_then(|elf| elf.code_around(address)) else {
            return FunctionName::new(format!("[{file}]"), Naming::Image);
        };
        let start = self.cfi().extent(address).start.max(code.start);
        FunctionName::new(format!("{file}+{start:#x}"), Naming::Address)
    }
}
