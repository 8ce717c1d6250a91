//! The ELF objects that compilers hand to GDB.
//!
//! LLVM hands over the object as it was before linking, with the addresses of its sections filled in. So
//! its DWARF still needs its relocations.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use addr2line::Context;
use gimli::{Dwarf, EndianRcSlice, LittleEndian};
use object::read::elf::{ElfFile64, ElfSymbol64};
use object::{
    Endianness, Object as _, ObjectKind, ObjectSection, ObjectSymbol, RelocationKind,
    RelocationTarget, SymbolKind,
};
use xxhash_rust::xxh3::xxh3_64;

use super::symbol::{GeneratedFrame, Symbol};
use crate::LiveMemory;

/// A larger object gives no names, and one of over a quarter of this no lines. Reading them would keep the
/// collector from its rings.
const LARGEST_OBJECT: u64 = 32 << 20;
/// The headers, symbols and names of an object are in about so many bytes at its end.
const TELLING_BYTES: u64 = 8 << 10;

type Parsed<'a> = ElfFile64<'a, Endianness>;

/// An object in the memory of a process.
pub(super) struct Object {
    place: Range<u64>,
    /// Changes when another object is put in its place.
    pub fingerprint: u64,
    /// Most objects are never sampled, so this is read when it is first needed.
    dwarf: OnceCell<Option<Context<EndianRcSlice<LittleEndian>>>>,
}

fn read(memory: &dyn LiveMemory, place: Range<u64>) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (place.end - place.start) as usize];
    memory.fill(place.start, &mut bytes).then_some(bytes)
}

fn address_of(elf: &Parsed, symbol: &ElfSymbol64<Endianness>) -> Option<u64> {
    let section = elf.section_by_index(symbol.section_index()?).ok()?;
    let base = if elf.kind() == ObjectKind::Relocatable { section.address() } else { 0 };
    Some(base.wrapping_add(symbol.address()))
}

fn relocated(elf: &Parsed, name: &str) -> Option<Vec<u8>> {
    let section = elf.section_by_name(name)?;
    let mut data = section.data().ok()?.to_vec();
    for (offset, relocation) in section.relocations() {
        let (RelocationKind::Absolute, RelocationTarget::Symbol(index)) =
            (relocation.kind(), relocation.target())
        else {
            continue;
        };
        let symbol = elf.symbol_by_index(index).ok()?;
        let value = address_of(elf, &symbol).unwrap_or(0).wrapping_add_signed(relocation.addend());
        let length = usize::from(relocation.size() / 8);
        let place = data.get_mut(offset as usize..)?.get_mut(..length)?;
        place.copy_from_slice(value.to_le_bytes().get(..length)?);
    }
    Some(data)
}

impl Object {
    pub fn at(memory: &dyn LiveMemory, start: u64, length: u64) -> Option<Self> {
        let end = start.checked_add(length).filter(|_| length <= LARGEST_OBJECT)?;
        let fingerprint = xxh3_64(&read(memory, end - length.min(TELLING_BYTES)..end)?) ^ start;
        Some(Self { place: start..end, fingerprint, dwarf: OnceCell::new() })
    }

    /// Each function's addresses, and its symbol.
    pub fn functions(&self, memory: &dyn LiveMemory) -> Option<Vec<(Range<u64>, Symbol)>> {
        let bytes = read(memory, self.place.clone())?;
        let elf = Parsed::parse(&bytes[..]).ok()?;
        let functions = elf.symbols().filter(|symbol| symbol.kind() == SymbolKind::Text);
        let functions = functions.filter_map(|symbol| {
            let start = address_of(&elf, &symbol)?;
            let name = String::from_utf8_lossy(symbol.name_bytes().ok()?);
            Some((start..start.checked_add(symbol.size())?, Symbol::named(&name)))
        });
        Some(functions.collect())
    }

    fn read_dwarf(&self, memory: &dyn LiveMemory) -> Option<Context<EndianRcSlice<LittleEndian>>> {
        let length = self.place.end - self.place.start;
        let bytes = (4 * length <= LARGEST_OBJECT).then(|| read(memory, self.place.clone()))??;
        let now = Self::at(memory, self.place.start, length)?;
        let elf = Parsed::parse(&bytes[..]).ok().filter(|_| now.fingerprint == self.fingerprint)?;
        let dwarf = Dwarf::load(|id| {
            let data = Rc::from(relocated(&elf, id.name()).unwrap_or_default());
            Ok::<_, ()>(EndianRcSlice::new(data, LittleEndian))
        });
        Context::from_dwarf(dwarf.ok()?).ok()
    }

    /// The functions and lines at `address`, outermost first. Functions that were inlined from a file
    /// without a folder are left out: those are the compiler's own library, such as Julia's `+`.
    pub fn frames(&self, address: u64, memory: Option<&dyn LiveMemory>) -> Vec<GeneratedFrame> {
        let dwarf = self.dwarf.get_or_init(|| self.read_dwarf(memory?)).as_ref();
        let found = dwarf.and_then(|dwarf| dwarf.find_frames(address).skip_all_loads().ok());
        let Some(mut found) = found else { return Vec::new() };
        let frames = std::iter::from_fn(|| found.next().ok()?).map(|frame| {
            let name = frame.function.as_ref().and_then(|own| own.raw_name().ok());
            let Symbol { name, variant, .. } =
                Symbol::named(name.as_deref().unwrap_or("").trim_end_matches(';'));
            let line = frame.location.and_then(|own| Some((Rc::from(own.file?), own.line?)));
            GeneratedFrame { name, variant, line }
        });
        let mut frames: Vec<_> = frames.collect();
        let mut real = frames.pop();
        // For a macro at the top level, Julia pairs the script's name with a line of the macro's file.
        if frames.last().is_some_and(|inner| inner.name == "macro expansion") {
            real.iter_mut()
                .filter(|own| own.name == "top-level scope")
                .for_each(|own| own.line = None);
        }
        frames.retain(|own| own.line.as_ref().is_some_and(|line| line.0.starts_with('/')));
        real.into_iter().chain(frames.into_iter().rev()).collect()
    }
}
