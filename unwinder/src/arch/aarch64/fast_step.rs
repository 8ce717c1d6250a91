//! The fast step through ordinary frames.
//!
//! framehop cannot read the unwind information of a function that signs its return address, and
//! would guess there. So the rows that gimli has read are followed here.

use super::registers::{FP, LR, SP, without_signature};
use crate::ElfFile;
use crate::cfi::{CallFrameInfo, Row};
use crate::rule::{Cfa, Saved};

/// The three registers that ordinary frames need.
pub(crate) struct FastRegisters {
    sp: u64,
    fp: u64,
    /// x30, which is known only in the innermost frame.
    link: Option<u64>,
    highest_code: u64,
}

impl FastRegisters {
    pub fn new(_pc: u64, general: &[u64; 32], highest_code: u64) -> Self {
        let [sp, fp, link] = [SP, FP, LR].map(|number| general[usize::from(number)]);
        Self { sp, fp, link: Some(link), highest_code }
    }
}

/// A rule that needs no other registers. A slot is `None` while the register keeps its value.
#[derive(Clone, Copy)]
pub(crate) struct FastRow {
    is_from_fp: bool,
    offset: u32,
    link_slot: Option<i32>,
    fp_slot: Option<i32>,
}

impl FastRow {
    pub fn new(Row { rule, .. }: &Row, _: &CallFrameInfo) -> Option<Self> {
        let Cfa::Register { number: number @ (SP | FP), offset } = rule.cfa else { return None };
        let slot = |register, saved: Option<&Saved>| match saved {
            None => Some(None),
            Some(&Saved::InRegister(other)) if other == register => Some(None),
            Some(&Saved::AtCfa(offset)) => offset.try_into().ok().map(Some),
            _ => None,
        };
        let row = Self {
            is_from_fp: number == FP,
            offset: offset.try_into().ok()?,
            link_slot: slot(LR, Some(&rule.return_address))?,
            fp_slot: slot(FP, rule.place_of(FP))?,
        };
        (rule.place_of(SP).is_none() && !rule.is_signal_return).then_some(row)
    }
}

pub(crate) struct FastStepper;

impl FastStepper {
    pub fn new(_: &ElfFile, _: &CallFrameInfo) -> Self {
        Self
    }

    /// Steps out of the frame, and gives the return address.
    pub fn step(
        &mut self,
        row: FastRow,
        registers: &mut FastRegisters,
        read: impl Fn(u64) -> Option<u64>,
    ) -> Option<u64> {
        let base = if row.is_from_fp { registers.fp } else { registers.sp };
        let cfa = base.checked_add(row.offset.into()).filter(|&cfa| cfa >= registers.sp)?;
        let saved = |slot: i32| read(cfa.wrapping_add_signed(slot.into()));
        let return_address = row.link_slot.map_or(registers.link.take(), saved)?;
        (registers.sp, registers.fp) = (cfa, row.fp_slot.map_or(Some(registers.fp), saved)?);
        Some(without_signature(return_address, registers.highest_code))
    }
}
