//! The fast step through ordinary frames, by framehop.
//!
//! framehop turns every rule that it cannot follow into a frame-pointer guess. So it is only asked
//! about rows that [`FastRow`] has passed.

use std::sync::Arc;

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Module, Unwinder};

use super::registers::{FP, SP};
use crate::ElfFile;
use crate::cfi::{CallFrameInfo, Row};
use crate::rule::{Cfa, Rule, Saved};

/// The three registers that ordinary frames need.
pub(crate) struct FastRegisters(UnwindRegsX86_64);

impl FastRegisters {
    pub fn new(pc: u64, general: &[u64; 16], _highest_code: u64) -> Self {
        Self(UnwindRegsX86_64::new(pc, general[usize::from(SP)], general[usize::from(FP)]))
    }
}

/// The start of a row that framehop follows exactly.
#[derive(Clone, Copy)]
pub(crate) struct FastRow(u32);

impl FastRow {
    pub fn new(row: &Row, cfi: &CallFrameInfo) -> Option<Self> {
        let is_followed = row.in_eh_frame && !cfi.damaged && is_ordinary(&row.rule);
        u32::try_from(row.start).ok().filter(|_| is_followed).map(Self)
    }
}

fn is_ordinary(rule: &Rule) -> bool {
    let frame_is_ordinary = match (&rule.cfa, rule.place_of(FP)) {
        (Cfa::Register { number: SP, offset }, None | Some(Saved::AtCfa(-4096..0))) => {
            (8..1 << 17).contains(offset) && offset % 8 == 0
        }
        (Cfa::Register { number: FP, offset: 16 }, Some(Saved::AtCfa(-16))) => true,
        _ => false,
    };
    frame_is_ordinary
        && rule.place_of(SP).is_none()
        && rule.return_address == Saved::AtCfa(-8)
        && !rule.is_signal_return
}

/// Steps through the frames of one image. It works in the image's own addresses, so all processes
/// share it and its cache never goes stale.
pub(crate) struct FastStepper {
    unwinder: UnwinderX86_64<Arc<[u8]>>,
    cache: CacheX86_64,
}

impl FastStepper {
    pub fn new(elf: &ElfFile, cfi: &CallFrameInfo) -> Self {
        let sections = ExplicitModuleSectionInfo {
            text_svma: elf.section_addresses(".text"),
            got_svma: elf.section_addresses(".got"),
            eh_frame_svma: elf.section_addresses(".eh_frame"),
            eh_frame: Some(cfi.eh_frame.clone()),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        Self { unwinder, cache: CacheX86_64::new() }
    }

    /// Steps out of the frame, and gives the return address.
    pub fn step(
        &mut self,
        row: FastRow,
        registers: &mut FastRegisters,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        // Asking by row, not by instruction, keeps framehop's 509 cache slots warm.
        let address = FrameAddress::InstructionPointer(row.0.into());
        let mut read = |address| read(address).ok_or(());
        self.unwinder.unwind_frame(address, &mut registers.0, &mut self.cache, &mut read).ok()?
    }
}
