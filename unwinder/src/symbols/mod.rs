//! From addresses in an image to functions, inlined frames, files and lines.

mod debug_files;
mod declarations;
mod dwarf;
mod names;
mod short;
mod table;

use std::path::Path;

pub use debug_files::DebugSearch;
use dwarf::DebugInfo;
use names::Name;
pub use short::short_name;
use table::SymbolTable;

use crate::cfi::CallFrameInfo;
use crate::{ElfFile, ImageAddress};

/// An image whose addresses are to be named.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Where it was when it ran. Debug files are looked for beside it.
    pub path: &'a Path,
    /// Its build id, which can find a debug file when the image itself is gone.
    pub build_id: Option<&'a [u8]>,
    /// The very build that ran, if it is still to be had.
    pub elf: Option<&'a ElfFile>,
}

/// One function, real or inlined, and the place in it.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFrame {
    /// As the source has it, without parameters. For stripped code, `library+0xstart`.
    pub function: String,
    /// Tells apart functions of one name: overloads, and statics of different files.
    pub variant: u32,
    /// The file and line, where debug information gives them.
    pub line: Option<(String, u32)>,
}

/// What one address is.
#[derive(Clone, Debug, PartialEq)]
pub struct Place {
    /// The real function first, then those inlined into it. Never empty.
    pub frames: Vec<SourceFrame>,
    /// Whether a symbol or debug information covers it.
    pub is_named: bool,
    /// The function of another image that the call here asks for.
    pub imported_callee: Option<String>,
}

/// The result of naming one image's addresses.
#[derive(Debug)]
pub struct ImageNames {
    /// One for each address, in order.
    pub places: Vec<Place>,
    /// What could not be read, as a sentence that names the file.
    pub problem: Option<String>,
}

/// Names `addresses`. Damage costs names, and is reported; it is never an error.
pub fn symbolize(subject: Subject, addresses: &[ImageAddress], search: &DebugSearch) -> ImageNames {
    let mut problems = Vec::new();
    let separate = search.separate_file(subject, &mut problems);
    let separate_elf = separate.as_ref().map(|(_, elf)| elf);
    let table = SymbolTable::read(subject, separate_elf, &mut problems);
    let holder = separate.as_ref().map(|(path, elf)| (path.as_path(), elf));
    let holder = holder.or(subject.elf.map(|elf| (subject.path, elf)));
    let mut debug = holder.and_then(|(path, elf)| {
        DebugInfo::read(elf, path, subject.path, search).map_err(|text| problems.push(text)).ok()?
    });
    let code = subject.elf.or(separate_elf);
    let namer = Namer { subject, table, code, cfi: std::cell::OnceCell::new() };
    let places = addresses.iter().map(|address| namer.place(address.0, debug.as_mut())).collect();
    problems.extend(debug.and_then(|debug| debug.problem));
    ImageNames { places, problem: problems.into_iter().next() }
}

struct Namer<'a> {
    subject: Subject<'a>,
    table: SymbolTable,
    code: Option<&'a ElfFile>,
    cfi: std::cell::OnceCell<CallFrameInfo>,
}

impl Namer<'_> {
    fn cfi(&self) -> &CallFrameInfo {
        self.cfi.get_or_init(|| self.code.map(CallFrameInfo::read).unwrap_or_default())
    }

    fn place(&self, address: u64, debug: Option<&mut DebugInfo>) -> Place {
        let extent = || self.cfi().extent(address);
        let symbol = self.table.covering(address, extent);
        let described = debug.map(|debug| debug.frames(address, symbol)).unwrap_or_default();
        let mut frames = described.frames;
        let stub = || self.table.stub_name(self.subject.elf?, address);
        let start =
            || self.code?.is_entry_code(address, extent()).then(|| Name::plain("_start".into()));
        let mut is_named = true;
        if frames.is_empty() {
            let name = symbol.map(|symbol| self.table.name_of(symbol)).or_else(stub).or_else(start);
            is_named = name.is_some();
            let name = name.unwrap_or_else(|| Name::plain(self.stripped_name(address)));
            let (variant, line) = (name.variant, described.line_only);
            frames.push(SourceFrame { function: name.without_lines(), variant, line });
        }
        let imported_callee = self.subject.elf.and_then(|elf| self.table.called(elf, address));
        Place { frames, is_named, imported_callee }
    }

    /// The nearest symbol would be a lie: it is usually some other, exported function.
    fn stripped_name(&self, address: u64) -> String {
        let file = self.subject.path.file_name().unwrap_or_default().to_string_lossy();
        match self.code.and_then(|elf| elf.code_around(address)) {
            Some(code) => format!("{file}+{:#x}", self.cfi().extent(address).start.max(code.start)),
            None => format!("[{file}]"),
        }
    }
}
