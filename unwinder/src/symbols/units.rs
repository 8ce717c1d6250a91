//! What a compilation unit says of its files, and of all the functions that it defines.

use std::borrow::Cow;

use gimli::{AttributeValue, LineProgramHeader, UnitOffset, UnitRef};
use rustc_hash::FxHashSet;

use super::declarations::Reader;

/// Damage can nest blocks without end.
const DEEPEST_BLOCK: u32 = 64;

/// A function that the unit defines.
pub(super) struct Definition {
    pub entry: UnitOffset,
    /// It has no instructions, and is not inlined anywhere either.
    pub is_codeless: bool,
}

pub(super) fn definitions(unit: UnitRef<Reader>) -> gimli::Result<Vec<Definition>> {
    let (mut all, mut instantiated) = (Vec::new(), FxHashSet::default());
    let mut entries = unit.entries_raw(None)?;
    while !entries.is_empty() {
        let entry = entries.next_offset();
        let Some(abbreviation) = entries.read_abbreviation()? else { continue };
        let attributes = abbreviation.attributes();
        entries.skip_attributes(attributes)?;
        let has = |name| attributes.iter().any(|attribute| attribute.name() == name);
        if abbreviation.tag() == gimli::DW_TAG_subprogram && !has(gimli::DW_AT_declaration) {
            let has_code = has(gimli::DW_AT_low_pc) || has(gimli::DW_AT_ranges);
            let origin = has(gimli::DW_AT_abstract_origin).then(|| abstract_entry(unit, entry));
            let origin = origin.transpose()?;
            instantiated.extend(origin.filter(|_| has_code));
            // With `-flto`, a call can point to an entry that only refers to another unit.
            let is_reference = origin == Some(entry);
            let is_codeless = !has_code && !has(gimli::DW_AT_inline) && !is_reference;
            all.push(Definition { entry, is_codeless });
        }
    }
    all.iter_mut().for_each(|own| own.is_codeless &= !instantiated.contains(&own.entry));
    Ok(all)
}

/// The entry of this unit that an optimiser's copy of a function refers to, or else `entry` itself.
fn abstract_entry(unit: UnitRef<Reader>, entry: UnitOffset) -> gimli::Result<UnitOffset> {
    match unit.entry(entry)?.attr_value(gimli::DW_AT_abstract_origin) {
        Some(AttributeValue::UnitRef(origin)) => Ok(origin),
        _ => Ok(entry),
    }
}

/// How many parameters, variables and template parameters a function declares.
pub(super) fn shape(unit: UnitRef<Reader>, entry: UnitOffset) -> gimli::Result<[u32; 3]> {
    fn count(
        node: gimli::EntriesTreeNode<Reader>,
        counts: &mut [u32; 3],
        depth: u32,
    ) -> gimli::Result<()> {
        let mut children = node.children();
        while let Some(child) = children.next()? {
            match child.entry().tag() {
                gimli::DW_TAG_formal_parameter => counts[0] += 1,
                gimli::DW_TAG_variable => counts[1] += 1,
                gimli::DW_TAG_template_type_parameter | gimli::DW_TAG_template_value_parameter => {
                    counts[2] += 1
                }
                gimli::DW_TAG_lexical_block if depth < DEEPEST_BLOCK => {
                    count(child, counts, depth + 1)?
                }
                _ => {}
            }
        }
        Ok(())
    }
    let mut counts = [0; 3];
    count(unit.entries_tree(Some(abstract_entry(unit, entry)?))?.root()?, &mut counts, 0)?;
    Ok(counts)
}

/// The unit's table of files. A split unit has no lines, but its file has a copy of that table.
pub(super) fn file_table<'a>(
    unit: UnitRef<'a, Reader>,
) -> Option<Cow<'a, LineProgramHeader<Reader>>> {
    if let Some(program) = &unit.unit.line_program {
        return Some(Cow::Borrowed(program.header()));
    }
    let (address_size, start) = (unit.header.address_size(), gimli::DebugLineOffset(0));
    let lines = Some(&unit.dwarf.debug_line)
        .filter(|_| unit.dwarf.file_type == gimli::DwarfFileType::Dwo)?;
    let program = lines.program(start, address_size, unit.comp_dir.clone(), unit.name.clone());
    Some(Cow::Owned(program.ok()?.header().clone()))
}

fn text(bytes: &Reader) -> String {
    String::from_utf8_lossy(bytes.bytes()).into()
}

/// Joins the parts of a path as addr2line does, so that it equals the path in a frame.
fn joined(parts: impl Iterator<Item = String>) -> String {
    parts.fold(String::new(), |path, part| match () {
        () if part.starts_with('/') || path.is_empty() => part,
        () if path.ends_with('/') => path + &part,
        () => path + "/" + &part,
    })
}

/// The path of the file with this index in the unit's line table.
pub(super) fn file_path(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let header = file_table(unit)?;
    let file = header.file(index)?;
    let directory = file.directory(&header).filter(|_| file.directory_index() != 0);
    let own = directory.into_iter().chain([file.path_name()]);
    let own = own.filter_map(|part| unit.attr_string(part).ok());
    Some(joined(unit.comp_dir.clone().into_iter().chain(own).map(|part| text(&part))))
}

/// The path of the file that the compiler was run on.
pub(super) fn main_path(unit: UnitRef<Reader>) -> Option<String> {
    Some(joined(unit.comp_dir.iter().chain([unit.name.as_ref()?]).map(text)))
}

/// The path and the MD5 digest of each file that has one.
pub(super) fn checksums(unit: UnitRef<Reader>) -> Vec<(String, Vec<u8>)> {
    let header = unit.line_program.as_ref().map(|program| program.header());
    let Some(header) = header.filter(|header| header.file_has_md5()) else { return Vec::new() };
    // Only DWARF 5 has digests, and it counts its files from 0.
    let files = (0..).zip(header.file_names()).filter(|(_, file)| *file.md5() != [0; 16]);
    files.filter_map(|(index, file)| Some((file_path(unit, index)?, file.md5().into()))).collect()
}
