//! The fast step through an *ordinary* frame: one whose unwind information needs only the stack
//! pointer, the frame pointer and the return address.

use std::cell::Cell;

use super::process::ThreadState;
use crate::Frame;
use crate::arch::native::{FP, LINK, SP};
use crate::rule::{Cfa, Rule, Saved};

/// The cache has 2 to this power slots. They hold the hot instructions of a large program, and fit
/// into a core's second-level cache.
const CACHE_BITS: u32 = 12;

/// The registers that ordinary frames need.
pub(super) struct FastRegisters {
    pub sp: u64,
    fp: u64,
    /// The link register of aarch64, which is known only in the innermost frame.
    link: Option<u64>,
    /// Where the latest step found its return address.
    pub return_slot: Option<u64>,
}

/// The rule of an ordinary frame. A slot is `None` while the register keeps its value.
#[derive(Clone, Copy)]
pub(super) struct FastRule {
    is_from_fp: bool,
    offset: u32,
    return_slot: Option<i16>,
    fp_slot: Option<i16>,
}

/// What the fast path does at one address.
#[derive(Clone, Copy)]
pub(super) enum FastStep {
    Follow(FastRule),
    Root,
    Decline,
}

impl FastStep {
    pub fn of(rule: &Rule) -> Self {
        match rule.return_address {
            Saved::Lost => Self::Root,
            _ => FastRule::of(rule).map_or(Self::Decline, Self::Follow),
        }
    }
}

impl FastRegisters {
    pub fn new(thread: ThreadState) -> Self {
        let value = |number| thread.general[usize::from(number)];
        Self { sp: value(SP), fp: value(FP), link: LINK.map(value), return_slot: None }
    }
}

impl FastRule {
    /// `None` if the frame is not ordinary.
    fn of(rule: &Rule) -> Option<Self> {
        let Cfa::Register { number: number @ (SP | FP), offset } = rule.cfa else { return None };
        let slot = |register, saved: Option<&Saved>| match saved {
            None => Some(None),
            Some(&Saved::InRegister(other)) if Some(other) == register => Some(None),
            Some(&Saved::AtCfa(offset @ ..0)) => offset.try_into().ok().map(Some),
            _ => None,
        };
        let fast = Self {
            is_from_fp: number == FP,
            offset: offset.try_into().ok()?,
            return_slot: slot(LINK, Some(&rule.return_address))?,
            fp_slot: slot(Some(FP), rule.place_of(FP))?,
        };
        (rule.place_of(SP).is_none() && !rule.is_signal_return).then_some(fast)
    }

    /// Steps out of the frame, and gives the return address.
    #[inline(always)]
    pub fn follow(
        self,
        registers: &mut FastRegisters,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<u64> {
        let FastRegisters { sp, fp, link, .. } = *registers;
        let base = if self.is_from_fp { fp } else { sp };
        let cfa = base.checked_add(self.offset.into()).filter(|&cfa| cfa >= sp)?;
        let address = |slot: i16| cfa.wrapping_add_signed(slot.into());
        let return_slot = self.return_slot.map(address);
        let return_address = match return_slot {
            Some(slot) if slot >= sp => read(slot)?,
            Some(_) => return None,
            None => link?,
        };
        // Compilers do not describe pops: a slot below the stack pointer is restored already.
        let fp = self.fp_slot.map(address).filter(|&slot| slot >= sp).map_or(Some(fp), read)?;
        *registers = FastRegisters { sp: cfa, fp, link: None, return_slot };
        Some(return_address)
    }
}

/// The steps of recent frames. Each frame has one possible slot, so a lookup reads one cache line.
pub(super) struct StepCache(Vec<Cell<Option<(Frame, FastStep)>>>);

impl Default for StepCache {
    fn default() -> Self {
        Self(vec![Cell::new(None); 1 << CACHE_BITS])
    }
}

impl StepCache {
    #[inline(always)]
    pub fn get_or(
        &self,
        frame: Frame,
        find: impl FnOnce() -> Option<FastStep>,
    ) -> Option<FastStep> {
        // Multiplying by 2^64 over the golden ratio spreads nearby keys over the top bits.
        let key = frame.address.0 ^ u64::from(frame.image.0) << 32;
        let slot = &self.0[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - CACHE_BITS)) as usize];
        match slot.get() {
            Some((known, step)) if known == frame => Some(step),
            _ => find().inspect(|&step| slot.set(Some((frame, step)))),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::arch::native::GENERAL_COUNT;
    use crate::rule::Registers;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_fast_step_finds_the_caller_that_the_full_rule_finds(
            number in prop::sample::select(vec![SP, FP]),
            offset in 0..64i64,
            return_slot in -32..0i64,
            fp_slot in prop::option::of(-32..0i64),
        ) {
            let rule = Rule {
                cfa: Cfa::Register { number, offset },
                return_address: Saved::AtCfa(return_slot),
                saved: fp_slot.map(|slot| (FP, Saved::AtCfa(slot))).into_iter().collect(),
                is_signal_return: false,
            };
            let mut general = [0; GENERAL_COUNT];
            (general[usize::from(SP)], general[usize::from(FP)]) = (1000, 1016);
            let mut read = |address: u64| (address >= 1000).then_some(7 * address);
            let full = rule.apply(&Registers::new(1, &general), &mut read).ok().map(|caller| {
                (caller.registers.pc, caller.registers.sp(), caller.registers.get(FP).unwrap())
            });
            let mut registers = FastRegisters::new(ThreadState { pc: 1, general: &general, stack: &[] });
            let fast = FastRule::of(&rule).unwrap().follow(&mut registers, read);
            prop_assert_eq!(fast.map(|pc| (pc, registers.sp, registers.fp)), full);
        }
    }
}
