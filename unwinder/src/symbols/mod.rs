//! From addresses in an image to functions, inlined frames, files and lines.

mod debug_files;
mod declarations;
mod dwarf;
mod names;
mod routines;
mod short;
mod source_loops;
mod table;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

pub use debug_files::DebugSearch;
use dwarf::DebugInfo;
use names::Name;
use routines::Routines;
pub use routines::{Spot, Turn};
pub use short::short_name;
pub use source_loops::SourceLoop;
use table::SymbolTable;

use crate::cfi::CallFrameInfo;
use crate::{ElfFile, ImageAddress, Listing};

/// An image whose addresses are to be named.
#[derive(Clone, Copy)]
struct Subject<'a> {
    path: &'a Path,
    build_id: Option<&'a [u8]>,
    elf: Option<&'a ElfFile>,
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

/// Names the addresses of one image. Damage costs names, and is reported; it is never an error.
pub struct Symbolizer {
    namer: Namer,
    debug: Option<DebugInfo>,
    routines: Routines,
    problem: Option<String>,
}

impl Symbolizer {
    /// `path` is where the image was when it ran, and `elf` that very build, if it is still to be
    /// had. Without it, the `build_id` can still find a debug file.
    pub fn new(
        path: &Path,
        build_id: Option<&[u8]>,
        elf: Option<ElfFile>,
        search: &DebugSearch,
    ) -> Self {
        let (subject, mut problems) = (Subject { path, build_id, elf: elf.as_ref() }, Vec::new());
        let separate = search.separate_file(subject, &mut problems);
        let table =
            SymbolTable::read(subject, separate.as_ref().map(|(_, elf)| elf), &mut problems);
        let holder = separate.as_ref().map(|(path, elf)| (path.as_path(), elf));
        let debug = holder.or(subject.elf.map(|elf| (path, elf))).and_then(|(holder, elf)| {
            DebugInfo::read(elf, holder, path, search).map_err(|text| problems.push(text)).ok()?
        });
        let separate = separate.map(|(_, elf)| elf);
        let namer = Namer { path: path.into(), elf, separate, table, cfi: OnceCell::new() };
        Self { namer, debug, routines: Routines::default(), problem: problems.into_iter().next() }
    }

    /// The image and its separate debug file, as far as they were found.
    pub fn files(&self) -> impl Iterator<Item = &ElfFile> {
        self.namer.elf.iter().chain(&self.namer.separate)
    }

    /// What `address` is.
    pub fn place(&mut self, address: ImageAddress) -> Place {
        self.namer.place(address.0, self.debug.as_mut())
    }

    /// The loops that `address` is in. `None` if its function is not to be had, or has no known end.
    pub fn spot(&mut self, address: ImageAddress) -> Option<Spot> {
        self.routines.spot(address.0, &self.namer, self.debug.as_mut())
    }

    /// The function that a [`Spot`] has as its `routine`.
    pub fn listing(&self, routine: u64) -> Option<Listing> {
        self.routines.listing(routine, &self.namer, self.debug.as_ref())
    }

    /// The build that ran, if it was to be had.
    pub fn image(&self) -> Option<&ElfFile> {
        self.namer.elf.as_ref()
    }

    /// What could not be read so far, as a sentence that names the file.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref().or_else(|| self.debug.as_ref()?.problem.as_deref())
    }
}

struct Namer {
    path: PathBuf,
    elf: Option<ElfFile>,
    separate: Option<ElfFile>,
    table: SymbolTable,
    cfi: OnceCell<CallFrameInfo>,
}

impl Namer {
    fn code(&self) -> Option<&ElfFile> {
        self.elf.as_ref().or(self.separate.as_ref())
    }

    fn cfi(&self) -> &CallFrameInfo {
        self.cfi.get_or_init(|| self.code().map(CallFrameInfo::read).unwrap_or_default())
    }

    fn place(&self, address: u64, debug: Option<&mut DebugInfo>) -> Place {
        let extent = || self.cfi().extent(address);
        let symbol = self.table.covering(address, extent);
        let described = debug.map(|debug| debug.frames(address, symbol)).unwrap_or_default();
        let mut frames = described.frames;
        let stub = || self.table.stub_name(self.elf.as_ref()?, address);
        let start =
            || self.code()?.is_entry_code(address, extent()).then(|| Name::plain("_start".into()));
        let mut is_named = true;
        if frames.is_empty() {
            let name = symbol.map(|symbol| self.table.name_of(symbol)).or_else(stub).or_else(start);
            is_named = name.is_some();
            let name = name.unwrap_or_else(|| Name::plain(self.stripped_name(address)));
            let (variant, line) = (name.variant, described.line_only);
            frames.push(SourceFrame { function: name.without_lines(), variant, line });
        }
        let imported_callee = self.elf.as_ref().and_then(|elf| self.table.called(elf, address));
        Place { frames, is_named, imported_callee }
    }

    /// The nearest symbol would be a lie: it is usually some other, exported function.
    fn stripped_name(&self, address: u64) -> String {
        let file = self.path.file_name().unwrap_or_default().to_string_lossy();
        match self.code().and_then(|elf| elf.code_around(address)) {
            Some(code) => format!("{file}+{:#x}", self.cfi().extent(address).start.max(code.start)),
            None => format!("[{file}]"),
        }
    }
}
