//! Reading code objects: the name, file and lines of a function.
//!
//! They are cached by address, but a program can free one and make another in its place. So each use
//! compares the object's own fields. From 3.12 on, those have a version number. Before that, a new object
//! can have the very same fields, which point to new strings at the old addresses. Reading the strings
//! each time would cost too much, so only some frames of each stack get that, until one is found changed.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::interpreter::Python;
use super::layout::Layout;
use super::lines::Lines;
use crate::LiveMemory;

/// In characters. No path is longer.
const LONGEST_STRING: u64 = 4096;
/// In bytes. This allows for a function of about 100,000 lines.
const LONGEST_LINE_TABLE: u64 = 4 << 20;
/// The cache is emptied when it holds this many bytes more than its largest entry. A host has one for each reader.
const CACHE_BYTES: usize = 1 << 20;
/// The first bytes of an object are read in one go. They hold its fields, and most strings whole.
const HEAD_BYTES: usize = 256;

/// A Python function, a class body or a module.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct PythonFunction {
    /// With its class or outer function from Python 3.11 on, as in `Grid.step`.
    pub name: String,
    /// As it was given to the compiler. It may be no file, as in `<string>`.
    pub file: String,
    /// Tells apart functions of one name in a file. It is 0 in code that the interpreter has made for itself.
    pub first_line: u32,
}

impl PythonFunction {
    /// Whether its file's path starts where the process works. A name such as `<string>` is no path.
    pub fn has_relative_file(&self) -> bool {
        !self.file.starts_with(['/', '<'])
    }
}

pub(super) struct Code {
    pub function: Arc<PythonFunction>,
    pub lines: Lines,
    /// A hash of the object's own fields, and one of what they point to.
    fields: u64,
    contents: u64,
}

#[derive(Clone, Default)]
pub(super) struct CodeCache {
    /// By the serial of the process, and the object's address.
    codes: FxHashMap<(u64, u64), Arc<Code>>,
    bytes: usize,
    largest: usize,
    /// The processes that have replaced a code object by one with the same fields.
    recyclers: FxHashSet<u64>,
}

/// The start of an object.
pub(super) struct Head {
    address: u64,
    bytes: [u8; HEAD_BYTES],
    length: usize,
}

impl Head {
    pub fn read(memory: &dyn LiveMemory, address: u64) -> Self {
        let mut bytes = [0; HEAD_BYTES];
        Self { address, length: memory.read(address, &mut bytes), bytes }
    }

    fn part(&self, offset: u64, length: u64) -> Option<&[u8]> {
        self.bytes[..self.length].get(offset as usize..)?.get(..length as usize)
    }

    pub fn word(&self, offset: u64) -> Option<u64> {
        Some(u64::from_le_bytes(self.part(offset, 8)?.try_into().ok()?))
    }

    pub fn half_word(&self, offset: u64) -> Option<u32> {
        Some(u32::from_le_bytes(self.part(offset, 4)?.try_into().ok()?))
    }

    pub fn byte(&self, offset: u64) -> Option<u8> {
        Some(self.part(offset, 1)?[0])
    }

    fn data(&self, memory: &dyn LiveMemory, offset: u64, length: u64) -> Option<Vec<u8>> {
        self.part(offset, length).map(<[u8]>::to_vec).or_else(|| {
            let mut bytes = vec![0; length as usize];
            memory.fill(self.address.checked_add(offset)?, &mut bytes).then_some(bytes)
        })
    }
}

fn read_bytes(layout: &Layout, memory: &dyn LiveMemory, address: u64) -> Option<Vec<u8>> {
    let head = Head::read(memory, address);
    let length = head.word(layout.length).filter(|&length| length <= LONGEST_LINE_TABLE)?;
    head.data(memory, layout.bytes_data, length)
}

fn read_string(layout: &Layout, memory: &dyn LiveMemory, address: u64) -> Option<String> {
    let head = Head::read(memory, address);
    let length = head.word(layout.length).filter(|&length| length <= LONGEST_STRING)?;
    let state = head.half_word(layout.string_state)? >> layout.kind_bit;
    let (width, is_compact, is_ascii) = (u64::from(state & 7), state & 8 != 0, state & 16 != 0);
    let start = if is_ascii { layout.ascii_data } else { layout.unicode_data };
    // The characters of a subclass of `str` are elsewhere, and a pointer to them is here.
    let bytes = match (width, is_compact) {
        (1 | 2 | 4, true) => head.data(memory, start, width * length)?,
        (1 | 2 | 4, false) => {
            Head::read(memory, head.word(layout.unicode_data)?).data(memory, 0, width * length)?
        }
        _ => return None,
    };
    let points = bytes.chunks(width as usize);
    let points = points.map(|own| own.iter().rfold(0, |point, &byte| point << 8 | u32::from(byte)));
    Some(points.map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect())
}

fn is_code(layout: &Layout, memory: &dyn LiveMemory, head: &Head) -> Option<bool> {
    let name = memory.word(head.word(layout.object_type)?.checked_add(layout.type_name)?)?;
    Some(Head::read(memory, name).part(0, 5)? == b"code\0")
}

impl CodeCache {
    /// The code object at `address`. If it `is_doubted`, what its fields point to is compared too.
    pub fn get(
        &mut self,
        python: &Python,
        memory: &dyn LiveMemory,
        address: u64,
        is_doubted: bool,
    ) -> Option<Arc<Code>> {
        let (layout, head) = (&python.interpreter.layout, Head::read(memory, address));
        // The count of references lies before the type, and caches lie after the line table.
        let length = (layout.line_table + 8).checked_sub(layout.object_type)?;
        let (key, fields) =
            ((python.serial, address), xxh3_64(head.part(layout.object_type, length)?));
        let known = self.codes.get(&key).filter(|known| known.fields == fields);
        let is_sure =
            layout.has_code_versions || !is_doubted && !self.recyclers.contains(&python.serial);
        if known.is_some() && is_sure {
            return known.cloned();
        }
        let function = PythonFunction {
            name: read_string(layout, memory, head.word(layout.name)?)?,
            file: read_string(layout, memory, head.word(layout.file)?)?,
            first_line: head.half_word(layout.first_line)?,
        };
        let table = read_bytes(layout, memory, head.word(layout.line_table)?)?;
        let parts = [function.name.as_bytes(), function.file.as_bytes(), &table];
        let contents = xxh3_64(parts.map(|part| xxh3_64(part).to_ne_bytes()).as_flattened());
        match known {
            Some(known) if known.contents == contents => return Some(known.clone()),
            Some(_) => _ = self.recyclers.insert(python.serial),
            None => is_code(layout, memory, &head)?.then_some(())?,
        }
        let lines = Lines::decode(layout.line_format, &table, function.first_line);
        let size = HEAD_BYTES + function.name.len() + function.file.len() + lines.size();
        if self.bytes > CACHE_BYTES + self.largest {
            (self.codes, self.bytes, self.largest) = Default::default();
        }
        (self.bytes, self.largest) = (self.bytes + size, self.largest.max(size));
        let code = Arc::new(Code { function: function.into(), lines, fields, contents });
        self.codes.insert(key, code.clone());
        Some(code)
    }

    /// Whether the process has been found to put new code into objects that look the same.
    pub fn is_recycling(&self, python: &Python) -> bool {
        self.recyclers.contains(&python.serial)
    }
}
