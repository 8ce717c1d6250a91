//! An image's call frame information (CFI), from `.eh_frame` and `.debug_frame`.
//!
//! Each function has an entry, and each entry describes a table with a row for every run of
//! instructions that share a rule. The entries are indexed once. A row is worked out when asked
//! for.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EndianSlice, LittleEndian, RegisterRule,
    UnwindContext, UnwindExpression, UnwindSection, Vendor,
};

use crate::ElfFile;
use crate::registers::native::{GENERAL_COUNT, LINK};
use crate::rule::{Cfa, Rule, Saved};

/// This adds only the operation that marks a return address as signed. x86-64 never uses it, so the
/// setting serves both architectures.
const VENDOR: Vendor = Vendor::AArch64;

type Bytes<'a> = EndianSlice<'a, LittleEndian>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Table {
    EhFrame,
    DebugFrame,
}

#[derive(Debug)]
struct Entry {
    addresses: Range<u64>,
    table: Table,
    offset: u32,
}

/// The rule for a run of instructions.
pub(crate) struct Row {
    pub start: u64,
    pub rule: Rule,
}

/// The tables, indexed here so that `.eh_frame_hdr` is not needed.
#[derive(Debug, Default)]
pub(crate) struct CallFrameInfo {
    eh_frame: Vec<u8>,
    debug_frame: Vec<u8>,
    bases: BaseAddresses,
    entries: Vec<Entry>,
    /// Part of a table could not be read.
    pub damaged: bool,
}

impl CallFrameInfo {
    pub fn read(elf: &ElfFile) -> Self {
        let start = |name| elf.section_addresses(name).map_or(0, |range| range.start);
        let (eh_frame, debug_frame) =
            (elf.section_data(".eh_frame"), elf.section_data(".debug_frame"));
        let mut info = Self {
            damaged: eh_frame.is_err() || debug_frame.is_err(),
            eh_frame: eh_frame.unwrap_or_default(),
            debug_frame: debug_frame.unwrap_or_default(),
            bases: BaseAddresses::default()
                .set_eh_frame(start(".eh_frame"))
                .set_text(start(".text"))
                .set_got(start(".got")),
            entries: Vec::new(),
        };
        let mut entries = Vec::new();
        let whole = info.index(&info.eh_section(), Table::EhFrame, &mut entries).is_ok()
            & info.index(&info.debug_section(), Table::DebugFrame, &mut entries).is_ok();
        // The linker leaves entries of discarded functions behind, pointing nowhere.
        entries.retain(|entry| elf.code_around(entry.addresses.start).is_some());
        entries.sort_by_key(|entry| entry.addresses.start);
        entries.dedup_by_key(|entry| entry.addresses.start);
        info.entries = entries;
        info.damaged |= !whole;
        info
    }

    fn eh_section(&self) -> EhFrame<Bytes<'_>> {
        let mut section = EhFrame::new(&self.eh_frame, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn debug_section(&self) -> DebugFrame<Bytes<'_>> {
        let mut section = DebugFrame::new(&self.debug_frame, LittleEndian);
        section.set_vendor(VENDOR);
        section
    }

    fn index<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        table: Table,
        entries: &mut Vec<Entry>,
    ) -> gimli::Result<()> {
        let mut items = section.entries(&self.bases);
        while let Some(item) = items.next()? {
            let CieOrFde::Fde(partial) = item else { continue };
            let fde = partial.parse(S::cie_from_offset)?;
            let addresses = fde.initial_address()..fde.end_address();
            if !addresses.is_empty() {
                entries.push(Entry { addresses, table, offset: fde.offset() as u32 });
            }
        }
        Ok(())
    }

    /// The entry that covers `address`, or else the gap between entries that holds it.
    fn find(&self, address: u64) -> Result<&Entry, Range<u64>> {
        let after = self.entries.partition_point(|entry| entry.addresses.start <= address);
        let before = after.checked_sub(1).map(|index| &self.entries[index]);
        before.filter(|entry| entry.addresses.contains(&address)).ok_or_else(|| {
            let end = self.entries.get(after).map_or(u64::MAX, |entry| entry.addresses.start);
            before.map_or(0, |entry| entry.addresses.end)..end
        })
    }

    /// The function around `address`, or else the gap between the entries around it.
    pub fn extent(&self, address: u64) -> Range<u64> {
        self.find(address).map_or_else(|gap| gap, |entry| entry.addresses.clone())
    }

    /// The function around `address`, if it has an entry.
    pub fn function(&self, address: u64) -> Option<Range<u64>> {
        self.find(address).ok().map(|entry| entry.addresses.clone())
    }

    /// The row that covers `address`, if there is one. The image must be of the native
    /// architecture.
    pub fn row(&self, address: u64) -> Option<gimli::Result<Row>> {
        let entry = self.find(address).ok()?;
        Some(match entry.table {
            Table::EhFrame => self.row_in(&self.eh_section(), entry, address),
            Table::DebugFrame => self.row_in(&self.debug_section(), entry, address),
        })
    }

    fn row_in<'a, S: UnwindSection<Bytes<'a>>>(
        &self,
        section: &S,
        entry: &Entry,
        address: u64,
    ) -> gimli::Result<Row> {
        let offset = (entry.offset as usize).into();
        let fde = section.fde_from_offset(&self.bases, offset, S::cie_from_offset)?;
        let mut context = UnwindContext::new();
        let row = fde.unwind_info_for_address(section, &self.bases, &mut context, address)?;
        let code = |expression: &UnwindExpression<usize>| -> gimli::Result<Box<[u8]>> {
            Ok(expression.get(section)?.0.slice().into())
        };
        let cfa = match row.cfa() {
            &CfaRule::RegisterAndOffset { register, offset } => {
                Cfa::Register { number: register.0, offset }
            }
            CfaRule::Expression(expression) => Cfa::Expression(code(expression)?),
        };
        let is_signal_return = fde.is_signal_trampoline();
        let column = fde.cie().return_address_register().0;
        // A link register holds the return address until the function says otherwise.
        let return_address = LINK.map_or(Saved::Lost, |_| Saved::InRegister(column));
        let mut rule = Rule { cfa, return_address, saved: vec![], is_signal_return };
        let matters = |number| number == column || usize::from(number) < GENERAL_COUNT;
        for (register, how) in row.registers().filter(|(register, _)| matters(register.0)) {
            let saved = match how {
                RegisterRule::SameValue => continue,
                RegisterRule::Offset(offset) => Saved::AtCfa(*offset),
                RegisterRule::ValOffset(offset) => Saved::IsCfa(*offset),
                RegisterRule::Register(other) => Saved::InRegister(other.0),
                RegisterRule::Expression(expression) => Saved::AtExpression(code(expression)?),
                RegisterRule::ValExpression(expression) => Saved::IsExpression(code(expression)?),
                _ => Saved::Lost,
            };
            match register.0 {
                number if number == column => rule.return_address = saved,
                number => rule.saved.push((number, saved)),
            }
        }
        Ok(Row { start: row.start_address(), rule })
    }
}
