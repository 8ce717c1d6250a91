//! What the source calls a function, from its DWARF entry and the scopes around that.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;

use gimli::{AttributeValue, DebugInfoOffset, Dwarf, Reader as _, Unit, UnitOffset, UnitRef};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::names::{self, Name};
use super::source::SourceFrame;
use super::units;

pub(super) type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

/// References and scopes followed from one entry. Damage can make them circular.
const LINK_LIMIT: u32 = 16;

/// A function as its source declares it.
#[derive(Default)]
pub(super) struct Declaration {
    pub name: Option<Name>,
    pub line: Option<u32>,
    pub variant: u32,
    /// Its first instruction, if it is one range of code.
    pub start: Option<u64>,
    pub is_external: bool,
    /// A digest that stands for its file.
    pub file: Option<u64>,
    /// Its file's path, if that is the one that the compiler was run on.
    pub main_file: Option<String>,
}

impl Declaration {
    /// The function, at the line of its heading if that is in the unit's main file.
    pub fn heading(&self) -> Option<SourceFrame> {
        let name = Name { variant: self.variant, ..self.name.clone()? };
        Some(SourceFrame::new(name.without_lines(), self.main_file.clone().zip(self.line)))
    }
}

/// An entry that can hold functions, with the index of the one that holds it.
struct Scope {
    entry: UnitOffset,
    tag: gimli::DwTag,
    parent: Option<usize>,
}

/// Units of different files have equal offsets, so they go by where their bytes are.
pub(super) type UnitKey = (u64, usize);

pub(super) fn key_of(unit: UnitRef<Reader>) -> UnitKey {
    use gimli::Section;
    (unit.dwarf.debug_info.reader().offset_id().0, unit.header.offset().0)
}

#[derive(Default)]
struct Facts {
    name: Option<String>,
    linkage_name: Option<String>,
    line: Option<u32>,
    file: Option<u64>,
    main_file: Option<String>,
    is_external: bool,
    /// The qualified name of what holds the entry that has the name.
    scope: Option<String>,
}

/// A file's units, parsed as references lead to them.
#[derive(Default)]
struct Units {
    starts: Vec<DebugInfoOffset>,
    parsed: FxHashMap<DebugInfoOffset, Arc<Unit<Reader>>>,
}

impl Units {
    fn holding(
        &mut self,
        dwarf: &Dwarf<Reader>,
        offset: DebugInfoOffset,
    ) -> gimli::Result<Option<(Arc<Unit<Reader>>, UnitOffset)>> {
        if self.starts.is_empty() {
            let mut headers = dwarf.units();
            while let Some(header) = headers.next()? {
                self.starts.extend(header.debug_info_offset());
            }
        }
        let after = self.starts.partition_point(|start| *start <= offset);
        let Some(&start) = self.starts[..after].last() else { return Ok(None) };
        let unit = match self.parsed.entry(start) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(dwarf.unit(dwarf.unit_header(start)?)?.into()).clone(),
        };
        Ok(offset.to_unit_offset(&unit.header).map(|entry| (unit, entry)))
    }
}

pub(super) struct Declarations {
    dwarf: Arc<Dwarf<Reader>>,
    own_units: Units,
    supplement_units: Units,
    scopes: FxHashMap<UnitKey, Arc<[Scope]>>,
    known: FxHashMap<(UnitKey, UnitOffset), Arc<Declaration>>,
    hosts: FxHashMap<(UnitKey, UnitOffset), Option<String>>,
}

fn language(unit: UnitRef<Reader>) -> Option<gimli::DwLang> {
    let root = unit.entry(unit.header.root_offset()).ok()?;
    match root.attr_value(gimli::DW_AT_language)? {
        AttributeValue::Language(language) => Some(language),
        _ => None,
    }
}

fn is_fortran(unit: UnitRef<Reader>) -> bool {
    // Fortran 77, 90, 95, 2003, 2008 and 2018.
    matches!(language(unit), Some(gimli::DwLang(0x07 | 0x08 | 0x0e | 0x22 | 0x23 | 0x2d)))
}

impl Declarations {
    pub fn new(dwarf: Arc<Dwarf<Reader>>) -> Self {
        let (own_units, supplement_units, scopes, known, hosts) = Default::default();
        Self { dwarf, own_units, supplement_units, scopes, known, hosts }
    }

    pub fn get(
        &mut self,
        unit: UnitRef<Reader>,
        entry: UnitOffset,
    ) -> gimli::Result<Arc<Declaration>> {
        if let Some(known) = self.known.get(&(key_of(unit), entry)) {
            return Ok(known.clone());
        }
        let fortran = is_fortran(unit);
        let facts = self.facts(unit, entry, fortran, LINK_LIMIT)?;
        let start = unit.entry(entry)?.attr_value(gimli::DW_AT_low_pc);
        let declaration = Arc::new(Declaration {
            name: facts.to_name(fortran),
            line: facts.line,
            variant: FxBuildHasher.hash_one((facts.file, facts.line)) as u32,
            start: start.map(|start| unit.attr_address(start)).transpose()?.flatten(),
            is_external: facts.is_external,
            file: facts.file,
            main_file: facts.main_file,
        });
        self.known.insert((key_of(unit), entry), declaration.clone());
        Ok(declaration)
    }

    /// The function that an OpenMP region is written in.
    pub fn host_of_region(
        &mut self,
        unit: UnitRef<Reader>,
        entry: UnitOffset,
    ) -> gimli::Result<Option<String>> {
        if let Some(host) = self.hosts.get(&(key_of(unit), entry)) {
            return Ok(host.clone());
        }
        let region = self.get(unit, entry)?;
        let mut host = self.scope_name(unit, entry, is_fortran(unit), LINK_LIMIT)?;
        if region.name.as_ref().is_some_and(|name| name.text.is_empty()) {
            // Before version 17, clang records nothing but the position in the file.
            let mut nearest = 0;
            for scope in self.scopes(unit)?.iter().filter(|s| s.tag == gimli::DW_TAG_subprogram) {
                if unit.entry(scope.entry)?.attr_value(gimli::DW_AT_declaration).is_some() {
                    continue;
                }
                let other = self.get(unit, scope.entry)?;
                if let (Some(name), Some(line)) = (&other.name, other.line)
                    && name.region.is_none()
                    && !name.text.ends_with("operator()")
                    && !name.text.contains("()::")
                    && other.file == region.file
                    && (nearest..=region.line.unwrap_or(0)).contains(&line)
                {
                    // Nothing tells which instance of a template it is in.
                    let is_tie = line == nearest && host.as_ref() != Some(&name.text);
                    let shared = name.text.split('<').next().filter(|_| is_tie);
                    (nearest, host) = (line, Some(shared.unwrap_or(&name.text).into()));
                }
            }
        }
        self.hosts.insert((key_of(unit), entry), host.clone());
        Ok(host)
    }

    /// Gathers the entry's attributes, and those of the entries that it is an instance of.
    fn facts(
        &mut self,
        unit: UnitRef<Reader>,
        offset: UnitOffset,
        fortran: bool,
        links: u32,
    ) -> gimli::Result<Facts> {
        let entry = unit.entry(offset)?;
        let text = |attribute| {
            let string = unit.attr_string(entry.attr_value(attribute)?).ok()?;
            Some(String::from_utf8_lossy(string.bytes()).into_owned())
        };
        let origin = entry.attr_value(gimli::DW_AT_abstract_origin);
        let origin = origin.or_else(|| entry.attr_value(gimli::DW_AT_specification));
        let mut facts = match origin.filter(|_| links > 0) {
            Some(origin) => self.facts_of_origin(unit, origin, fortran, links - 1)?,
            None => Facts::default(),
        };
        let line = entry.attr_value(gimli::DW_AT_decl_line).and_then(|line| line.udata_value());
        facts.line = line.map(|line| line as u32).filter(|&line| line > 0).or(facts.line);
        if let Some(AttributeValue::FileIndex(file)) = entry.attr_value(gimli::DW_AT_decl_file)
            && let Some((digest, main_file)) = identify_file(unit, file)
        {
            (facts.file, facts.main_file) = (Some(digest), main_file);
        }
        facts.is_external |= entry.attr_value(gimli::DW_AT_external).is_some();
        let linkage_name =
            text(gimli::DW_AT_linkage_name).or_else(|| text(gimli::DW_AT_MIPS_linkage_name));
        facts.linkage_name =
            facts.linkage_name.or(linkage_name.filter(|name| names::is_readable(name)));
        if facts.name.is_none() {
            facts.name = text(gimli::DW_AT_name);
            let is_c = matches!(language(unit), Some(gimli::DwLang(0x01 | 0x02 | 0x0c | 0x1d)));
            if fortran || !is_c && facts.linkage_name.is_none() {
                facts.scope = self.scope_name(unit, offset, fortran, links)?;
            }
        }
        Ok(facts)
    }

    fn facts_of_origin(
        &mut self,
        unit: UnitRef<Reader>,
        origin: AttributeValue<Reader>,
        fortran: bool,
        links: u32,
    ) -> gimli::Result<Facts> {
        let main = self.dwarf.clone();
        let is_in = |dwarf: &Dwarf<Reader>| std::ptr::eq(dwarf, unit.dwarf);
        let (dwarf, units, offset) = match (origin, main.sup()) {
            (AttributeValue::UnitRef(entry), _) => return self.facts(unit, entry, fortran, links),
            (AttributeValue::DebugInfoRef(offset), _) if is_in(&main) => {
                (&*main, &mut self.own_units, offset)
            }
            (AttributeValue::DebugInfoRef(offset), Some(supplement)) if is_in(supplement) => {
                (supplement, &mut self.supplement_units, offset)
            }
            (AttributeValue::DebugInfoRefSup(offset), Some(supplement)) => {
                (supplement, &mut self.supplement_units, offset)
            }
            _ => return Ok(Facts::default()),
        };
        match units.holding(dwarf, offset)? {
            Some((unit, entry)) => self.facts(unit.unit_ref(dwarf), entry, fortran, links),
            None => Ok(Facts::default()),
        }
    }

    /// The qualified name of the module, namespace, class or function around an entry.
    fn scope_name(
        &mut self,
        unit: UnitRef<Reader>,
        entry: UnitOffset,
        fortran: bool,
        links: u32,
    ) -> gimli::Result<Option<String>> {
        let scopes = self.scopes(unit)?;
        let own = scopes.binary_search_by_key(&entry, |scope| scope.entry).ok();
        let Some(parent) = own.and_then(|own| scopes[own].parent).filter(|_| links > 0) else {
            return Ok(None);
        };
        let mut facts = self.facts(unit, scopes[parent].entry, fortran, links - 1)?;
        facts.name.get_or_insert_with(|| match scopes[parent].tag {
            gimli::DW_TAG_namespace => "(anonymous namespace)".into(),
            _ => facts.line.map_or("{lambda}".into(), |line| format!("{{lambda:{line}}}")),
        });
        Ok(facts.to_name(fortran).map(|name| name.text))
    }

    fn scopes(&mut self, unit: UnitRef<Reader>) -> gimli::Result<Arc<[Scope]>> {
        if let Some(scopes) = self.scopes.get(&key_of(unit)) {
            return Ok(scopes.clone());
        }
        let (mut scopes, mut open) = (Vec::new(), Vec::<(isize, usize)>::new());
        let mut entries = unit.entries_raw(None)?;
        while !entries.is_empty() {
            let (entry, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation()? else { continue };
            entries.skip_attributes(abbreviation.attributes())?;
            open.truncate(open.partition_point(|(open_depth, _)| *open_depth < depth));
            if let tag @ (gimli::DW_TAG_subprogram
            | gimli::DW_TAG_module
            | gimli::DW_TAG_namespace
            | gimli::DW_TAG_class_type
            | gimli::DW_TAG_structure_type
            | gimli::DW_TAG_union_type) = abbreviation.tag()
            {
                scopes.push(Scope { entry, tag, parent: open.last().map(|(_, index)| *index) });
                open.push((depth, scopes.len() - 1));
            }
        }
        Ok(self.scopes.entry(key_of(unit)).or_insert(scopes.into()).clone())
    }
}

/// A digest that stands for a file, and the file's path if it is the unit's main one. Units reach a
/// header by different paths, so only its name counts. Main files can share a name, and under
/// `-ffile-prefix-map` even a path, so there the unit counts too.
fn identify_file(unit: UnitRef<Reader>, index: u64) -> Option<(u64, Option<String>)> {
    let path = unit.attr_string(units::file_table(unit)?.file(index)?.path_name()).ok()?;
    let name =
        |path: &Reader| FxBuildHasher.hash_one(path.bytes().rsplit(|&byte| byte == b'/').next());
    if unit.name.as_ref().map(name) != Some(name(&path)) {
        return Some((name(&path), None));
    }
    let path = units::file_path(unit, index)?;
    let unit = (!path.starts_with('/')).then(|| unit.header.offset().0);
    Some((FxBuildHasher.hash_one((&path, unit)), Some(path)))
}

impl Facts {
    fn to_name(&self, fortran: bool) -> Option<Name> {
        // An external Fortran procedure links as `name_`, and a main program as `MAIN__`.
        let linked = self.linkage_name.as_ref().filter(|_| !fortran || self.name.is_none());
        if let Some(linkage_name) = linked {
            return Some(names::from_symbol(linkage_name, true));
        }
        Some(names::from_source(self.name.as_ref()?, self.scope.as_deref(), fortran))
    }
}
