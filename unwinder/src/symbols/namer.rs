//! Choosing the best name for an address: from debug information, the symbol table, a linker's
//! stub, or failing all those, the address itself.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use super::dwarf::DebugInfo;
use super::source::{FunctionName, Naming, Place, SourceFrame};
use super::table::SymbolTable;
use crate::ElfFile;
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
            frames.push(SourceFrame { function, line: described.line_only });
        }
        let imported_callee = self.elf.as_ref().and_then(|elf| self.table.called(elf, address));
        Place { frames, imported_callee }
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
