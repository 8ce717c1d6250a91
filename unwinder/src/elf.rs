//! An open ELF file. It is read, never mapped: a mapped file that shrinks would kill the reader.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use nix::sys::memfd::{MFdFlags, memfd_create};
use object::elf::{
    ET_EXEC, FileHeader64, NT_GNU_BUILD_ID, PF_W, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD,
    ProgramHeader64,
};
use object::read::ReadCache;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{
    CompressedData, CompressedFileRange, CompressionFormat, Endianness, Object, ObjectSection,
    ObjectSymbol,
};

use crate::ImageAddress;
use crate::file::{FileCursor, ImageFile};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

/// Debug sections compress 20-fold at best; a far larger claim is damage.
const LARGEST_COMPRESSION_RATIO: u64 = 2000;

/// How far start-up code reaches past the entry point.
const ENTRY_CODE_BYTES: u64 = 128;

pub(crate) type Parsed<'a> = ElfFile64<'a, object::Endianness, &'a ReadCache<FileCursor>>;

/// Why a file cannot serve as an image.
#[derive(Debug, thiserror::Error)]
pub enum ElfError {
    /// The file cannot be read.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The file is cut short, damaged or of another kind.
    #[error("damaged, or not a 64-bit ELF file ({0})")]
    Format(String),
}

impl From<object::Error> for ElfError {
    fn from(error: object::Error) -> Self {
        Self::Format(error.to_string())
    }
}

/// What tells one build from every other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ContentId {
    /// The id that the linker wrote.
    BuildId(Vec<u8>),
    /// XXH3 of the whole file, for one without a build id.
    Hash(u128),
}

/// A range of the file that is loaded as code.
#[derive(Clone, Debug)]
struct CodeSegment {
    addresses: Range<u64>,
    file_offset: u64,
}

#[derive(Clone, Debug)]
struct Section {
    name: String,
    addresses: Range<u64>,
    stored: CompressedFileRange,
}

/// An open ELF file with its headers read.
#[derive(Debug)]
pub struct ElfFile {
    file: ImageFile,
    length: u64,
    code: Vec<CodeSegment>,
    sections: Vec<Section>,
    build_id: Option<Vec<u8>>,
    entry: u64,
    has_fixed_address: bool,
    has_data: bool,
    is_program: OnceLock<bool>,
    pub(crate) machine: object::elf::Machine,
}

impl ElfFile {
    /// Opens the regular file at `path`.
    pub fn open(path: &Path) -> Result<Self, ElfError> {
        // Opening a FIFO would block.
        if !path.metadata()?.is_file() {
            return Err(ElfError::Format("not a regular file".into()));
        }
        Self::new(File::open(path)?)
    }

    /// Opens an image that is in memory, and has no file of its own.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ElfError> {
        let memory = memfd_create(c"image", MFdFlags::MFD_CLOEXEC).map_err(io::Error::from)?;
        let file = File::from(memory);
        file.write_all_at(bytes, 0)?;
        Self::new(file)
    }

    /// Reads the headers of `file`.
    fn new(file: File) -> Result<Self, ElfError> {
        let length = file.metadata()?.len();
        let file = Arc::new(file);
        let cache = ReadCache::new(FileCursor::new(file.clone()));
        let header = FileHeader64::<object::Endianness>::parse(&cache)?;
        let endian = header.endian()?;
        let (mut code, mut build_id, mut sections) = (Vec::new(), None, Vec::new());
        // The segments come first, since a program still runs when its sections are cut off.
        let segments = header.program_headers(endian, &cache)?;
        for segment in segments {
            let start = segment.p_vaddr(endian);
            let (file_offset, _) = segment.file_range(endian);
            if segment.p_type(endian) == PT_LOAD && segment.p_flags(endian).contains(PF_X) {
                code.push(CodeSegment {
                    addresses: start..start.saturating_add(segment.p_memsz(endian)),
                    file_offset,
                });
            }
            let notes = segment.notes(endian, &cache).ok().flatten().into_iter().flatten();
            let mut notes = notes.map_while(Result::ok).filter(|note| note.name() == b"GNU");
            build_id = build_id.or(notes
                .find(|note| note.n_type(endian) == NT_GNU_BUILD_ID)
                .map(|note| note.desc().to_vec()));
        }
        if let Ok(parsed) = Parsed::parse(&cache) {
            build_id = parsed.build_id().ok().flatten().map(<[u8]>::to_vec).or(build_id);
            sections.extend(parsed.sections().filter_map(|section| {
                Some(Section {
                    name: section.name().ok()?.replacen(".zdebug_", ".debug_", 1),
                    addresses: section.address()..section.address().checked_add(section.size())?,
                    stored: section.compressed_file_range().ok()?,
                })
            }));
        } else if code.is_empty() {
            Parsed::parse(&cache)?;
        }
        if sections.is_empty() {
            sections = sections_from_segments(segments, endian, &cache);
        }
        let has_data = segments.iter().any(|segment| segment.p_flags(endian).contains(PF_W));
        let machine = header.e_machine(endian);
        Ok(Self {
            file: ImageFile::new(file),
            length,
            code,
            sections,
            build_id,
            entry: header.e_entry(endian),
            has_fixed_address: header.e_type(endian) == ET_EXEC,
            has_data,
            is_program: OnceLock::new(),
            machine,
        })
    }

    /// The open file. Where descriptors are scarce it is opened anew, which fails once it is gone.
    pub fn file(&self) -> io::Result<Arc<File>> {
        self.file.open()
    }

    /// The id that the linker wrote, if any.
    pub fn build_id(&self) -> Option<&[u8]> {
        self.build_id.as_deref()
    }

    /// Identifies this build. Reads the whole file if it has no build id.
    pub fn content_id(&self) -> io::Result<ContentId> {
        if let Some(id) = &self.build_id {
            return Ok(ContentId::BuildId(id.clone()));
        }
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        io::copy(&mut self.contents()?, &mut hasher)?;
        Ok(ContentId::Hash(hasher.digest128()))
    }

    /// The whole file, leaving the descriptor's own position alone.
    pub fn contents(&self) -> io::Result<impl Read + use<>> {
        self.file().map(FileCursor::new)
    }

    /// Whether this is a program, as opposed to a library, the loader included.
    pub fn is_program(&self) -> bool {
        // libc has an entry point and an interpreter too, but only programs have `DT_DEBUG`.
        const DT_DEBUG: u64 = 21;
        *self.is_program.get_or_init(|| self.has_fixed_address || self.has_dynamic_entry(DT_DEBUG))
    }

    fn has_dynamic_entry(&self, tag: u64) -> bool {
        let dynamic = self.section_data(".dynamic").unwrap_or_default();
        dynamic.chunks_exact(16).any(|entry| entry[..8] == tag.to_le_bytes())
    }

    /// The symbols whose names match, each with its addresses unless it is imported. A library is
    /// searched only if one of its dynamic symbols may match.
    pub fn symbols_like(&self, pattern: &regex::bytes::Regex) -> Vec<(String, Option<Range<u64>>)> {
        let has_part = |table| self.section_data(table).is_ok_and(|names| pattern.is_match(&names));
        if !(has_part(".dynstr") || self.is_program() && has_part(".strtab")) {
            return Vec::new();
        }
        let found = self.with_parsed(|parsed| {
            let symbols = parsed.dynamic_symbols().chain(parsed.symbols());
            let named = symbols.filter_map(|symbol| {
                let name = symbol.name_bytes().ok().filter(|name| pattern.is_match(name))?;
                let end = symbol.address().saturating_add(symbol.size());
                let address = symbol.is_definition().then(|| symbol.address()..end);
                Some((String::from_utf8_lossy(name).into(), address))
            });
            named.collect()
        });
        found.unwrap_or_default()
    }

    /// Where the image defines the symbol `name`, even if only for itself.
    pub(crate) fn address_of(&self, name: &str) -> Option<ImageAddress> {
        let found = self.with_parsed(|parsed| {
            let pattern = regex::bytes::Regex::new(&regex::escape(name)).ok()?;
            let has_name = |table| self.section_data(table).is_ok_and(|all| pattern.is_match(&all));
            let symbols = (has_name(".dynstr").then(|| parsed.dynamic_symbols()).into_iter())
                .chain(has_name(".strtab").then(|| parsed.symbols()));
            let mut objects =
                symbols.flatten().filter(|own| own.kind() == object::SymbolKind::Data);
            objects
                .find(|own| own.is_definition() && own.name() == Ok(name))
                .map(|own| own.address())
        });
        found.ok()?.map(ImageAddress)
    }

    /// The bytes that a variable at `address` starts out with, unless they are all zero.
    pub(crate) fn read_data<const N: usize>(&self, address: u64) -> Option<[u8; N]> {
        let is_stored = |own: &&Section| own.addresses.start > 0 && own.stored.compressed_size > 0;
        let section =
            self.sections.iter().filter(is_stored).find(|own| own.addresses.contains(&address))?;
        let offset = section.stored.offset.checked_add(address - section.addresses.start)?;
        let mut bytes = [0; N];
        self.file().ok()?.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }

    /// The names of the functions that the image defines for others.
    pub fn exported_functions(&self) -> Vec<String> {
        let names = self.with_parsed(|parsed| {
            let functions = parsed.dynamic_symbols().filter(|symbol| {
                symbol.is_definition() && symbol.kind() == object::SymbolKind::Text
            });
            functions.filter_map(|symbol| symbol.name().ok().map(Into::into)).collect()
        });
        names.unwrap_or_default()
    }

    /// Whether `address` is in the code at which a process starts. `extent` is the function around
    /// it, or the gap between functions.
    pub(crate) fn is_entry_code(&self, address: u64, extent: Range<u64>) -> bool {
        // A program and the loader start processes. Old linkers give libraries and the vdso an
        // entry point too, but the loader needs no other library and, unlike the vdso, has data.
        const DT_NEEDED: u64 = 1;
        address.wrapping_sub(self.entry) < ENTRY_CODE_BYTES
            && extent.contains(&self.entry)
            && (self.is_program() || self.has_data && !self.has_dynamic_entry(DT_NEEDED))
    }

    /// The addresses of the PLT that holds `address`.
    pub(crate) fn stub_section(&self, address: u64) -> Option<Range<u64>> {
        let mut sections = STUB_SECTIONS.iter().filter_map(|name| self.section_addresses(name));
        sections.find(|section| section.contains(&address))
    }

    /// Runs `read` on the parsed file, for the tables that the headers do not hold.
    pub(crate) fn with_parsed<T>(&self, read: impl FnOnce(&Parsed) -> T) -> Result<T, ElfError> {
        let cache = ReadCache::new(FileCursor::new(self.file()?));
        Ok(read(&Parsed::parse(&cache)?))
    }

    /// The address of the first byte of a mapping of `length` bytes from `file_offset`.
    pub(crate) fn address_of_mapping(&self, file_offset: u64, length: u64) -> Option<u64> {
        // lld packs segments in the file, so a mapping can start in the one before its own.
        let segment = self.code.iter().find(|segment| {
            let size = segment.addresses.end - segment.addresses.start;
            segment.file_offset < file_offset.saturating_add(length)
                && file_offset < segment.file_offset.saturating_add(size)
        })?;
        Some(segment.addresses.start.wrapping_sub(segment.file_offset).wrapping_add(file_offset))
    }

    /// The addresses of the code segment that holds `address`.
    pub(crate) fn code_around(&self, address: u64) -> Option<Range<u64>> {
        self.segment_of(address).map(|segment| segment.addresses.clone())
    }

    /// The first stretch of code among `addresses`.
    pub(crate) fn code_within(&self, addresses: Range<u64>) -> Option<Range<u64>> {
        let within = |own: &Range<u64>| own.start.max(addresses.start)..own.end.min(addresses.end);
        self.code.iter().map(|segment| within(&segment.addresses)).find(|part| !part.is_empty())
    }

    fn segment_of(&self, address: u64) -> Option<&CodeSegment> {
        self.code.iter().find(|segment| segment.addresses.contains(&address))
    }

    /// Reads code from `address` on, and returns how many bytes there were.
    pub(crate) fn read_code(&self, address: u64, buffer: &mut [u8]) -> usize {
        let Some(segment) = self.segment_of(address) else { return 0 };
        let wanted = (segment.addresses.end - address).min(buffer.len() as u64) as usize;
        let offset = segment.file_offset.saturating_add(address - segment.addresses.start);
        self.file().and_then(|file| file.read_at(&mut buffer[..wanted], offset)).unwrap_or(0)
    }

    fn section(&self, name: &str) -> Option<&Section> {
        self.sections.iter().find(|section| section.name == name)
    }

    /// Whether the file stores bytes for the section. Debug files list sections that they lack.
    pub(crate) fn has_section(&self, name: &str) -> bool {
        self.section(name).is_some_and(|section| section.stored.compressed_size > 0)
    }

    /// The addresses of the section `name`.
    pub fn section_addresses(&self, name: &str) -> Option<Range<u64>> {
        self.section(name).map(|section| section.addresses.clone())
    }

    /// The section's bytes, decompressed. Empty if there is no such section.
    pub(crate) fn section_data(&self, name: &str) -> Result<Vec<u8>, ElfError> {
        let Some(section) = self.section(name) else { return Ok(Vec::new()) };
        let CompressedFileRange { format, offset, compressed_size, uncompressed_size } =
            section.stored;
        if offset.saturating_add(compressed_size) > self.length
            || uncompressed_size / LARGEST_COMPRESSION_RATIO > compressed_size
        {
            return Err(ElfError::Format(format!("{name} is larger than the file")));
        }
        let mut data = vec![0; compressed_size as usize];
        self.file()?.read_exact_at(&mut data, offset)?;
        if format == CompressionFormat::None {
            return Ok(data);
        }
        Ok(CompressedData { format, data: &data, uncompressed_size }.decompress()?.into_owned())
    }
}

/// Finds `.dynamic` and `.eh_frame` without section headers, as the loader and C++ exceptions do.
fn sections_from_segments(
    segments: &[ProgramHeader64<Endianness>],
    endian: Endianness,
    data: &ReadCache<FileCursor>,
) -> Vec<Section> {
    let of_kind = |kind| segments.iter().filter(move |segment| segment.p_type(endian) == kind);
    let rest_of = |name: &str, segment: &ProgramHeader64<Endianness>, start: u64| {
        let skipped = start.checked_sub(segment.p_vaddr(endian))?;
        let (offset, size) = segment.file_range(endian);
        let (offset, size) = (offset.checked_add(skipped)?, size.checked_sub(skipped)?);
        let stored = CompressedFileRange {
            format: CompressionFormat::None,
            offset,
            compressed_size: size,
            uncompressed_size: size,
        };
        Some(Section { name: name.into(), addresses: start..start.checked_add(size)?, stored })
    };
    let dynamic = of_kind(PT_DYNAMIC)
        .find_map(|segment| rest_of(".dynamic", segment, segment.p_vaddr(endian)));
    let eh_frame = of_kind(PT_GNU_EH_FRAME).find_map(|segment| {
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(segment.p_vaddr(endian));
        let header = gimli::EhFrameHdr::new(segment.data(endian, data).ok()?, gimli::LittleEndian);
        let start = header.parse(&bases, 8).ok()?.eh_frame_ptr().direct().ok()?;
        of_kind(PT_LOAD).find_map(|loaded| rest_of(".eh_frame", loaded, start))
    });
    dynamic.into_iter().chain(eh_frame).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An aarch64 library with these segments: flags, offset in the file, address and size.
    fn library(entry: u64, segments: &[[u64; 4]]) -> ElfFile {
        let (identity, count) = (u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), segments.len());
        let kind = 3 | 183 << 16 | 1 << 32;
        let mut words = vec![identity, 0, kind, entry, 64, 0, 64 << 32 | 56 << 48, count as u64];
        for &[flags, offset, address, size] in segments {
            words.extend([1 | flags << 32, offset, address, address, size, size, 1 << 16]);
        }
        let bytes: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
        ElfFile::from_bytes(&bytes).unwrap()
    }

    #[test]
    fn a_mapping_gets_the_linkers_addresses_with_pages_of_any_size() {
        let as_gnu_ld = [[5, 0, 0, 0x2_3456], [6, 0x2_fda8, 0x3_fda8, 0x300]];
        let as_lld =
            [[4, 0, 0, 0x1_5678], [5, 0x1_5680, 0x2_5680, 0x900], [6, 0x1_5f80, 0x3_5f80, 8]];
        for (segments, code) in [(&as_gnu_ld[..], as_gnu_ld[0]), (&as_lld, as_lld[1])] {
            let (elf, [_, offset, address, size]) = (library(0, segments), code);
            for page in [4 << 10, 16 << 10, 64 << 10] {
                let (start, end) = (offset / page * page, (offset + size).next_multiple_of(page));
                let found = elf.address_of_mapping(start, end - start);
                assert_eq!(found, Some(address / page * page), "{code:x?}, pages of {page}");
            }
        }
    }

    #[test]
    fn the_entry_point_of_the_vdso_is_no_root() {
        let (code, data) = ([5, 0, 0, 0x1000], [6, 0x1000, 0x1_1000, 8]);
        assert!(!library(0x300, &[code]).is_entry_code(0x310, 0..0x1000));
        assert!(library(0x300, &[code, data]).is_entry_code(0x310, 0..0x1000));
    }
}
