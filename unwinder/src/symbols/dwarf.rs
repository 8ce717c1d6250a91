//! Inlined frames and lines from DWARF, wherever its pieces are.

use std::cell::OnceCell;
use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use addr2line::{Context, LookupContinuation, LookupResult, SplitDwarfLoad};
use gimli::{Dwarf, DwarfPackage, LittleEndian, SectionId, UnitOffset};
use rustc_hash::FxHashMap;

use super::debug_files::DebugSearch;
use super::declarations::{Declaration, Declarations, Reader, UnitKey, key_of};
use super::names::{self, Name};
use super::source::{FunctionName, SourceFrame, SourceUnit, Twin};
use super::table::Symbol;
use super::units::{self, Definition};
use crate::{ElfError, ElfFile};

/// How far from an instruction of line 0 a real line is looked for.
const NEIGHBOURHOOD: u64 = 512;
/// So many functions are enough to know a source file by.
const KNOWN_FUNCTIONS: usize = 5;

/// What DWARF says of one address.
#[derive(Default)]
pub(super) struct Described {
    /// Outermost first. Empty where no function is described.
    pub frames: Vec<SourceFrame>,
    /// For each frame, which function or inlined call it is.
    pub entries: Vec<UnitOffset>,
    /// The line, where there is one but no function.
    pub line_only: Option<(String, u32)>,
}

/// A frame as addr2line finds it.
pub(super) struct RawFrame<'a> {
    pub entry: Option<UnitOffset>,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

pub(super) struct DebugInfo {
    context: Context<Reader>,
    declarations: Declarations,
    checksums: FxHashMap<UnitKey, FxHashMap<String, Vec<u8>>>,
    definitions: FxHashMap<UnitKey, Vec<Definition>>,
    source_units: FxHashMap<UnitKey, Option<Arc<SourceUnit>>>,
    unchecked: Option<Arc<Dwarf<Reader>>>,
    split: SplitFiles,
    path: PathBuf,
    pub problem: Option<String>,
}

fn load(elf: &ElfFile, id: SectionId, name: Option<&str>) -> Result<Reader, ElfError> {
    // Locations of variables are the bulk of the rest, and are of no use here.
    let is_unused = matches!(
        id,
        SectionId::DebugLoc
            | SectionId::DebugLocLists
            | SectionId::DebugMacro
            | SectionId::DebugTypes
    );
    let is_package = elf.has_section(".debug_cu_index");
    let name = name.filter(|_| !is_unused || is_package);
    let data = name.map(|name| elf.section_data(name)).transpose()?.unwrap_or_default();
    Ok(Reader::new(data.into(), LittleEndian))
}

/// A function that the linker has dropped keeps its entry, at address 0, and can cover live code.
fn is_discarded(
    unit: gimli::UnitRef<Reader>,
    entry: UnitOffset,
    address: u64,
) -> gimli::Result<bool> {
    const ELF_HEADER_BYTES: u64 = 64;
    let mut ranges = unit.die_ranges(&unit.entry(entry)?)?;
    while let Some(range) = ranges.next()? {
        if (range.begin..range.end).contains(&address) {
            return Ok(range.begin < ELF_HEADER_BYTES);
        }
    }
    Ok(false)
}

fn parse_units(dwarf: &Dwarf<Reader>) -> gimli::Result<()> {
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        dwarf.unit(header)?;
    }
    Ok(())
}

fn damaged(path: &Path, error: impl std::fmt::Display) -> String {
    format!("the debug information in {} is damaged ({error})", path.display())
}

impl DebugInfo {
    /// Reads the DWARF in `elf`, which is at `path` and describes `image`.
    pub fn read(
        elf: &ElfFile,
        path: &Path,
        image: &Path,
        search: &DebugSearch,
    ) -> Result<Option<Self>, String> {
        if !elf.has_section(".debug_info") {
            return Ok(None);
        }
        let sections = |elf| {
            Dwarf::load(|id| load(elf, id, Some(id.name()))).map_err(|error| damaged(path, error))
        };
        let mut dwarf = sections(elf)?;
        let supplement = search.supplement(elf, path);
        if let Ok(Some(supplement)) = &supplement {
            dwarf.set_sup(sections(supplement)?);
        }
        let dwarf = Arc::new(dwarf);
        let context = Context::from_arc_dwarf(dwarf.clone()).map_err(|e| damaged(path, e))?;
        let split = SplitFiles {
            image: image.into(),
            search: search.clone(),
            package: OnceCell::new(),
            missing: OnceCell::new(),
        };
        let problem = supplement.as_ref().err().cloned();
        Ok(Some(Self {
            context,
            declarations: Declarations::new(dwarf.clone()),
            checksums: FxHashMap::default(),
            definitions: FxHashMap::default(),
            source_units: FxHashMap::default(),
            unchecked: Some(dwarf),
            split,
            path: path.into(),
            problem,
        }))
    }

    /// `symbol` is what the symbol table has at `address`.
    pub fn frames(&mut self, address: u64, symbol: Option<&Symbol>) -> Described {
        let described = self.try_frames(address, symbol).unwrap_or_else(|error| {
            self.problem.get_or_insert_with(|| damaged(&self.path, error));
            Described::default()
        });
        // addr2line passes over units that it cannot parse without a word.
        if described.frames.is_empty()
            && let Some(dwarf) = self.unchecked.take()
            && let Err(error) = parse_units(&dwarf)
        {
            self.problem.get_or_insert_with(|| damaged(&self.path, error));
        }
        if let Some(missing) = self.split.missing.get() {
            self.problem.get_or_insert_with(|| missing.clone());
        }
        described
    }

    fn try_frames(&mut self, address: u64, symbol: Option<&Symbol>) -> gimli::Result<Described> {
        let mut raw = self.raw_frames(address)?;
        if raw.last().is_some_and(|innermost| innermost.line.is_none()) {
            raw = self.nearby_with_line(address, &raw)?.unwrap_or(raw);
        }
        let raw: Vec<_> =
            raw.iter().map(|raw| (raw.entry, raw.file.map(String::from), raw.line)).collect();
        let unit = self.split.finish(self.context.find_dwarf_and_unit(address));
        let mut described = Described::default();
        if let Some((unit, entry)) = unit.zip(raw.first().and_then(|outermost| outermost.0))
            && is_discarded(unit, entry, address)?
        {
            return Ok(described);
        }
        let mut outer_is_region = false;
        for (entry, file, line) in raw {
            let Some((unit, entry)) = unit.zip(entry) else {
                described.line_only = file.zip(line);
                continue;
            };
            let declaration = self.declarations.get(unit, entry)?;
            let line = file.zip(line.or(declaration.line));
            let symbol = symbol.filter(|_| described.frames.is_empty());
            let Some(name) = choose_name(&declaration, symbol) else {
                described.line_only = line;
                described.frames.clear();
                described.entries.clear();
                continue;
            };
            let is_region = name.region.is_some();
            if is_region && outer_is_region {
                // clang wraps a region's body in a second function of its own.
                if let Some(outer) = described.frames.last_mut() {
                    let file = |line: &Option<(String, u32)>| line.clone().map(|line| line.0);
                    outer.checksum.retain(|_| file(&outer.line) == file(&line));
                    outer.line = line;
                }
                described.entries.last_mut().into_iter().for_each(|outer| *outer = entry);
                continue;
            }
            outer_is_region = is_region;
            let function = if is_region {
                let start = symbol.map(|symbol| symbol.start);
                let start = declaration.start.or(start).unwrap_or(address);
                let host = self.declarations.host_of_region(unit, entry)?;
                let directive = self.directive(start, symbol)?;
                name.with_directive(host, directive)
            } else {
                name.without_lines()
            };
            let function = FunctionName { variant: declaration.variant, ..function };
            let checksums = self
                .checksums
                .entry(key_of(unit))
                .or_insert_with(|| units::checksums(unit).into_iter().collect());
            let checksum =
                line.as_ref().and_then(|line| checksums.get(&line.0)).cloned().unwrap_or_default();
            described.frames.push(SourceFrame { function, line, checksum });
            described.entries.push(entry);
        }
        Ok(described)
    }

    /// Where the region at `start` is opened. Optimised code can begin with the region's body, but
    /// has the directive's line, just above that, somewhere.
    fn directive(&self, start: u64, symbol: Option<&Symbol>) -> gimli::Result<Option<(&str, u32)>> {
        let first = self.context.find_location(start)?.and_then(|place| place.file.zip(place.line));
        let Some((file, first)) = first else { return Ok(None) };
        let rows = self
            .context
            .find_location_range(start, symbol.map_or(start, Symbol::end).max(start))?;
        let lines = rows.filter(|row| row.2.file == Some(file)).filter_map(|row| row.2.line);
        let just_above = lines.filter(|line| (first.saturating_sub(2)..first).contains(line));
        Ok(Some((file, just_above.min().unwrap_or(first))))
    }

    /// The rows of the line table in `addresses`: where each starts, its length, file and line.
    pub fn rows(&self, addresses: Range<u64>) -> impl Iterator<Item = (u64, u64, &str, u32)> {
        let rows =
            self.context.find_location_range(addresses.start, addresses.end).into_iter().flatten();
        rows.filter_map(|(start, length, at)| Some((start, length, at.file?, at.line.unwrap_or(0))))
    }

    /// The compiler of the code at `address`, with its flags if it records them.
    pub fn compiler(&self, address: u64) -> Option<String> {
        let unit = self.split.finish(self.context.find_dwarf_and_unit(address))?;
        let named =
            unit.entry(unit.header.root_offset()).ok()?.attr_value(gimli::DW_AT_producer)?;
        Some(String::from_utf8_lossy(unit.attr_string(named).ok()?.bytes()).into())
    }

    /// Runs `read` on the unit that has the code at `address`, and on the functions that it defines.
    fn with_definitions<T>(
        &mut self,
        address: u64,
        read: impl FnOnce(gimli::UnitRef<Reader>, &[Definition], &mut Declarations) -> Option<T>,
    ) -> Option<T> {
        let unit = self.split.finish(self.context.find_dwarf_and_unit(address))?;
        let all = self.definitions.entry(key_of(unit));
        read(
            unit,
            all.or_insert_with(|| units::definitions(unit).unwrap_or_default()),
            &mut self.declarations,
        )
    }

    /// The file that the code at `address` was compiled as part of.
    pub fn source_unit(&mut self, address: u64) -> Option<Arc<SourceUnit>> {
        let key = key_of(self.split.finish(self.context.find_dwarf_and_unit(address))?);
        if let Some(known) = self.source_units.get(&key) {
            return known.clone();
        }
        let found = self.with_definitions(address, |unit, all, declarations| {
            let (mut path, mut functions) = (None, Vec::new());
            for own in all.iter().filter_map(|own| declarations.get(unit, own.entry).ok()) {
                let Some((name, line)) = own.name.as_ref().zip(own.line) else { continue };
                if own.is_external && own.main_file.is_some() {
                    path.clone_from(&own.main_file);
                    functions.push((name.text.clone(), line));
                }
                if functions.len() == KNOWN_FUNCTIONS {
                    break;
                }
            }
            Some(Arc::new(SourceUnit { path: path.or_else(|| units::main_path(unit))?, functions }))
        });
        self.source_units.entry(key).or_insert(found).clone()
    }

    /// The functions that GCC may have folded into the one at `address`: those in its file that have
    /// as many parameters, and no code. The likely ones come first.
    pub fn codeless_like(&mut self, address: u64) -> Vec<Twin> {
        let is_gcc = self.compiler(address).is_some_and(|name| name.starts_with("GNU "));
        let kept = self.raw_frames(address).ok().and_then(|frames| frames.first()?.entry);
        let Some(kept) = kept.filter(|_| is_gcc) else { return Vec::new() };
        let found = self.with_definitions(address, |unit, all, declarations| {
            let (file, shape) =
                (declarations.get(unit, kept).ok()?.file, units::shape(unit, kept).ok()?);
            let twins = all.iter().filter(|own| own.is_codeless).filter_map(|own| {
                let other =
                    units::shape(unit, own.entry).ok().filter(|other| other[0] == shape[0])?;
                let own = declarations.get(unit, own.entry).ok()?;
                let heading =
                    own.heading().filter(|_| own.file == file && own.main_file.is_some())?;
                Some(Twin { heading, is_likely: other == shape })
            });
            Some(twins.collect::<Vec<_>>())
        });
        let mut twins = found.unwrap_or_default();
        twins.sort_by_key(|twin| !twin.is_likely);
        twins
    }

    /// The heading of `function`, if it is defined in the same unit as the code at `address`.
    pub fn heading_of(&mut self, function: &FunctionName, address: u64) -> Option<SourceFrame> {
        self.with_definitions(address, |unit, all, declarations| {
            let all = all.iter().filter_map(|own| declarations.get(unit, own.entry).ok());
            let all =
                all.filter(|own| own.name.as_ref().is_some_and(|own| own.text == function.text));
            all.filter_map(|own| own.heading()).find(|own| !own.function.is_overload_of(function))
        })
    }

    /// The function and the inlined calls at `address`, outermost first.
    pub fn raw_frames(&self, address: u64) -> gimli::Result<Vec<RawFrame<'_>>> {
        let mut found = self.split.finish(self.context.find_frames(address))?;
        let mut frames = Vec::new();
        while let Some(frame) = found.next()? {
            let (file, line) = frame.location.map_or((None, None), |at| (at.file, at.line));
            frames.push(RawFrame { entry: frame.dw_die_offset, file, line });
        }
        frames.reverse();
        Ok(frames)
    }

    /// Compilers give line 0 to code merged from several lines. The nearest instruction of the
    /// same inlined call stands in, earlier ones first.
    fn nearby_with_line(
        &self,
        address: u64,
        frames: &[RawFrame],
    ) -> gimli::Result<Option<Vec<RawFrame<'_>>>> {
        let (low, high) =
            (address.saturating_sub(NEIGHBOURHOOD), address.saturating_add(NEIGHBOURHOOD));
        let rows = self.context.find_location_range(low, high)?;
        let mut starts: Vec<_> = rows.filter(|row| row.2.line.is_some()).map(|row| row.0).collect();
        starts.sort_by_key(|&start| (start > address, start.abs_diff(address)));
        for start in starts {
            let nearby = self.raw_frames(start)?;
            if nearby.iter().map(|frame| frame.entry).eq(frames.iter().map(|frame| frame.entry)) {
                return Ok(Some(nearby));
            }
        }
        Ok(None)
    }
}

/// Debug information knows the source's name, but the symbol knows the name that callers use.
fn choose_name(declaration: &Declaration, symbol: Option<&Symbol>) -> Option<Name> {
    let from_symbol = symbol
        .filter(|symbol| names::is_readable(&symbol.name))
        .map(|symbol| (names::from_symbol(&symbol.name, false), symbol));
    match (declaration.name.clone(), from_symbol) {
        (Some(declared), Some((name, symbol))) => {
            let is_alias = symbol.is_exported && declared.text.starts_with('_');
            let knows_region = name.region.is_some() && declared.region.is_none();
            // With only line tables, C++ and Rust names lack their namespaces.
            let is_bare = !declared.text.split('<').next().is_some_and(|stem| stem.contains("::"));
            let knows_scope =
                is_bare && ["_Z", "_R"].iter().any(|mark| symbol.name.starts_with(mark));
            Some(if is_alias || knows_region || knows_scope { name } else { declared })
        }
        (declared, _) => declared,
    }
}

/// The `.dwo` files, or `.dwp` package, of an image built with `-gsplit-dwarf`.
struct SplitFiles {
    image: PathBuf,
    search: DebugSearch,
    package: OnceCell<Option<DwarfPackage<Reader>>>,
    missing: OnceCell<String>,
}

impl SplitFiles {
    fn finish<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.find(&load).map(Arc::new))
                }
            }
        }
    }

    fn find(&self, wanted: &SplitDwarfLoad<Reader>) -> Option<Dwarf<Reader>> {
        let package = self.package.get_or_init(|| self.read_package()).as_ref();
        if let Some(Ok(Some(dwarf))) = package.map(|p| p.find_cu(wanted.dwo_id, &wanted.parent)) {
            return Some(dwarf);
        }
        let parts = [&wanted.comp_dir, &wanted.path].into_iter().flatten();
        let name: PathBuf = parts.map(|part| OsStr::from_bytes(part.bytes())).collect();
        let found = self.search.split_files(&self.image, &name).into_iter().find_map(|path| {
            let elf = ElfFile::open(&path).ok()?;
            let mut dwarf = Dwarf::load(|id| load(&elf, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&wanted.parent);
            let unit = dwarf.unit(dwarf.units().next().ok()??).ok()?;
            (unit.dwo_id == Some(wanted.dwo_id)).then_some(dwarf)
        });
        if found.is_none() {
            let (name, image) = (name.display(), self.image.display());
            self.missing.get_or_init(|| {
                format!("{name} is missing or stale, so {image} shows no inlined functions")
            });
        }
        found
    }

    fn read_package(&self) -> Option<DwarfPackage<Reader>> {
        self.search.packages(&self.image).into_iter().find_map(|path| {
            let elf = ElfFile::open(&path).ok()?;
            let section =
                |id: SectionId| load(&elf, id, id.dwo_name()).map_err(|_| gimli::Error::Io);
            DwarfPackage::load(section, Reader::new(Arc::default(), LittleEndian)).ok()
        })
    }
}
