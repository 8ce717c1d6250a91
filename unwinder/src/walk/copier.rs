//! Copying the frames that lie past a sample's copy, while the thread still stands at that sample.
//!
//! This runs on the job's own CPU and holds the thread up, so it does as little as it can. It
//! follows the unwind information only to learn *where* the outer frames are, and copies the bytes
//! around them. A megabyte of local arrays between two frames is skipped. The real walk comes later
//! and elsewhere, on those [`StackPieces`]. A mistake here therefore cannot give a wrong stack. It
//! only leaves that walk without a word that it needs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use rustc_hash::{FxHashMap, FxHashSet};

use super::fast_step::{FastRegisters, FastStep};
use super::memory::{LiveMemory, StackCopy};
use super::outcome::DEPTH_LIMIT;
use super::pieces::StackPieces;
use super::process::ThreadState;
use super::space::AddressSpace;
use super::tables::{Description, SharedTables};
use crate::arch::native;
use crate::rule::{Registers, Rule};
use crate::{Frame, ImageAddress};

/// Saved registers lie just below the return address, which is asked for first.
const LEAD: u64 = 256;
/// A piece holds a few dozen ordinary frames. In a long run of those, each is twice the one before.
const SMALLEST_PIECE: u64 = 4 << 10;
const LARGEST_PIECE: u64 = 64 << 10;
/// Past a frame that has no rule, this much is copied as it lies. It covers the work arrays of
/// OpenBLAS's kernels.
const UNGUIDED_BYTES: u64 = 48 << 10;
/// So many of the outermost return slots in a sample's copy are compared with the live stack.
const COMPARED_SLOTS: usize = 16;
/// A copier forgets what it has learnt when it has this many entries. A host has one for each reader.
const CACHE_LIMIT: usize = 1 << 12;
/// The rules for generated code are worked out afresh after a copy that did not get to the root. Where
/// no rule helps, that would take much of the thread's CPU, so it gets one part in so many of the time.
const RETRY_DIVISOR: u32 = 100;

/// What [`StackCopier::copy`] found.
#[derive(Debug, Default)]
pub struct Copied {
    /// `None` if the sample's copy holds the whole stack, or the thread has moved since the sample.
    pub pieces: Option<StackPieces>,
    /// An address in code that the unwinder has yet to map or index.
    pub unknown_code: Option<u64>,
    /// From the stack pointer up to here, all is known to be the thread's own stack.
    pub stack_end: u64,
}

/// Copies stacks for one thread of the collector.
#[derive(Clone)]
pub struct StackCopier {
    tables: SharedTables,
    /// `None` where the image has no rule.
    rules: FxHashMap<Frame, Option<(FastStep, Arc<Rule>)>>,
    /// The frames that the tables do not describe, and whose machine code has not been followed.
    undescribed: FxHashSet<Frame>,
    /// The frames in generated code that have a rule. That code can change, and differs between processes.
    generated: Vec<Frame>,
    next_retry: Instant,
    /// The stack pointer of each thread's outermost frame.
    roots: FxHashMap<i32, u64>,
}

/// A stack that is being copied.
struct Stack<'a> {
    sampled: StackCopy<'a>,
    memory: &'a dyn LiveMemory,
    /// The stack pointer that its outermost frame had the last time.
    root: Option<u64>,
    pieces: StackPieces,
    /// The outermost return slots in the sample's copy so far.
    slots: VecDeque<u64>,
}

impl Stack<'_> {
    #[inline]
    fn word(&mut self, address: u64) -> Option<u64> {
        self.sampled
            .word(address)
            .or_else(|| self.pieces.word(address))
            .or_else(|| self.fetch(address))
    }

    fn fetch(&mut self, address: u64) -> Option<u64> {
        let start = address.saturating_sub(LEAD);
        let length = match self.pieces.last() {
            Some(last) if last.contains(&start) => 2 * (last.end - last.start),
            _ => 0,
        };
        let length = length.clamp(SMALLEST_PIECE, LARGEST_PIECE);
        let end = self.end_within(address, length).unwrap_or(start.saturating_add(length));
        self.pieces.add(self.memory, start..end);
        self.pieces.word(address)
    }

    /// The end of the stack, if that is known to be less than `distance` above `address`.
    fn end_within(&self, address: u64, distance: u64) -> Option<u64> {
        self.root.filter(|root| root.wrapping_sub(address) < distance)?.checked_add(LEAD)
    }

    /// Copies what the sample lacks above a frame that has no rule.
    fn copy_unguided(&mut self, sp: u64) {
        let end = self.end_within(sp, UNGUIDED_BYTES).unwrap_or(sp.saturating_add(UNGUIDED_BYTES));
        let sampled = self.sampled.start..self.sampled.start + self.sampled.bytes.len() as u64;
        self.pieces.add(self.memory, if sampled.contains(&sp) { sampled.end } else { sp }..end);
    }

    fn note_return_slot(&mut self, slot: Option<u64>) {
        if let Some(slot) = slot.filter(|&slot| self.sampled.word(slot).is_some()) {
            if self.slots.len() == COMPARED_SLOTS {
                self.slots.pop_front();
            }
            self.slots.push_back(slot);
        }
    }

    /// Whether the outermost return slots of the sample's copy still hold what they held. If it has
    /// none, the innermost frame's own data has to tell.
    fn is_unchanged(&self) -> bool {
        let mut live = StackPieces::default();
        let Some(&outermost) = self.slots.back() else {
            let top =
                self.sampled.start..self.sampled.start + LEAD.min(self.sampled.bytes.len() as u64);
            live.add(self.memory, top.clone());
            return top.step_by(8).all(|at| live.word(at) == self.sampled.word(at));
        };
        let near = || {
            self.slots.iter().copied().filter(|&slot| outermost.wrapping_sub(slot) < SMALLEST_PIECE)
        };
        live.add(self.memory, near().min().unwrap_or(outermost)..outermost + 8);
        near().all(|slot| live.word(slot) == self.sampled.word(slot))
    }
}

/// Where following the rules has ended.
enum End {
    /// At the outermost frame, with this stack pointer.
    Root(u64),
    /// At a frame that has no rule to follow. `unknown_code` is as in [`Copied`].
    Stuck { sp: u64, unknown_code: Option<u64> },
}

impl StackCopier {
    pub(super) fn new(tables: SharedTables) -> Self {
        let (rules, undescribed, generated, roots) = Default::default();
        Self { tables, rules, undescribed, generated, next_retry: Instant::now(), roots }
    }

    /// Copies the outer frames of thread `tid`, which must not have run since it was sampled.
    pub fn copy(
        &mut self,
        space: &AddressSpace,
        memory: &dyn LiveMemory,
        tid: i32,
        thread: ThreadState,
    ) -> Copied {
        if self.rules.len() + self.undescribed.len() + self.roots.len() > CACHE_LIMIT {
            *self = Self::new(self.tables.clone());
        }
        let mut stack = Stack {
            sampled: StackCopy { start: FastRegisters::new(thread).sp, bytes: thread.stack },
            memory,
            root: self.roots.get(&tid).copied(),
            pieces: StackPieces::default(),
            slots: VecDeque::with_capacity(COMPARED_SLOTS),
        };
        let end = self.follow_ordinary(space, thread, &mut stack);
        let end = end.unwrap_or_else(|| self.follow_any(space, thread, &mut stack));
        let (stack_end, unknown_code) = match end {
            End::Root(sp) => (sp, self.roots.insert(tid, sp).and(None)),
            End::Stuck { sp, unknown_code } => {
                stack.copy_unguided(sp);
                // A rule for code that is gone may have led there.
                if Instant::now() >= self.next_retry {
                    self.generated.drain(..).for_each(|frame| _ = self.rules.remove(&frame));
                }
                (stack.root.unwrap_or(sp.saturating_add(UNGUIDED_BYTES)), unknown_code)
            }
        };
        let is_useful = stack.pieces.size() > 0 && stack.is_unchanged();
        stack.pieces.forget_use();
        Copied { pieces: is_useful.then_some(stack.pieces), unknown_code, stack_end }
    }

    /// Like the fast path of a walk, this gives up at the first frame that is not ordinary.
    fn follow_ordinary(
        &mut self,
        space: &AddressSpace,
        thread: ThreadState,
        stack: &mut Stack,
    ) -> Option<End> {
        let (mut registers, highest_code) = (FastRegisters::new(thread), space.highest_code());
        let (mut address, mut previous) = (thread.pc, None);
        for _ in 0..DEPTH_LIMIT {
            // Deep stacks are recursive, and mostly repeat one address.
            let step = match previous {
                Some((known, step)) if known == address => step,
                _ => self.rule(space, stack.memory, address, None)??.0,
            };
            previous = Some((address, step));
            let return_address = match step {
                FastStep::Follow(rule) => rule.follow(&mut registers, |at| stack.word(at))?,
                FastStep::Root => return Some(End::Root(registers.sp)),
                FastStep::Decline => return None,
            };
            stack.note_return_slot(registers.return_slot);
            address = native::without_signature(return_address, highest_code).wrapping_sub(1);
        }
        Some(End::Stuck { sp: registers.sp, unknown_code: None })
    }

    fn follow_any(&mut self, space: &AddressSpace, thread: ThreadState, stack: &mut Stack) -> End {
        let (mut registers, mut address) = (Registers::new(thread.pc, thread.general), thread.pc);
        stack.slots.clear();
        for _ in 0..DEPTH_LIMIT {
            let sp = registers.sp();
            // Following machine code takes longer than copying the rest of a small stack.
            let search_from =
                stack.end_within(sp, UNGUIDED_BYTES).is_none().then_some(registers.pc);
            let rule = match self.rule(space, stack.memory, address, search_from) {
                None => return End::Stuck { sp, unknown_code: Some(address) },
                Some(None) => break,
                Some(Some((FastStep::Root, _))) => return End::Root(sp),
                Some(Some((_, rule))) => rule,
            };
            let caller = rule.apply(&registers, &mut |at| stack.word(at)).ok();
            let Some(caller) =
                caller.filter(|caller| caller.registers.sp() >= sp || rule.may_change_stack())
            else {
                break;
            };
            stack.note_return_slot(caller.return_slot.map(|(slot, _)| slot));
            registers = caller.registers;
            registers.pc = native::without_signature(registers.pc, space.highest_code());
            address = registers.pc.wrapping_sub((!rule.is_signal_return).into());
        }
        End::Stuck { sp: registers.sp(), unknown_code: None }
    }

    /// The rule for the frame at `address`. The outer `None` is for code that is not known. Without
    /// unwind information, the machine code is followed from `search_from`, if that is given.
    fn rule(
        &mut self,
        space: &AddressSpace,
        memory: &dyn LiveMemory,
        address: u64,
        search_from: Option<u64>,
    ) -> Option<Option<&(FastStep, Arc<Rule>)>> {
        let region = space.find(address)?;
        let own = address.wrapping_sub(region.bias);
        let frame = Frame { image: region.image, address: ImageAddress(own) };
        if !self.rules.contains_key(&frame) {
            if search_from.is_none() && self.undescribed.contains(&frame) {
                return Some(None);
            }
            let tables = self.tables.get(region.image)?;
            let code = |address, buffer: &mut [u8]| match &tables {
                Some(tables) => tables.elf.read_code(address, buffer),
                None => memory.read(address, buffer),
            };
            let began = Instant::now();
            let described = tables.as_ref().map_or(Description::Absent, |all| all.describe(own));
            let rule = match (described, search_from) {
                (Description::Row(row), _) => Some(row.rule),
                (Description::Corrected(rule), _) => Some(rule),
                (_, Some(pc)) => native::rule_from_code(pc.wrapping_sub(region.bias), &code),
                (_, None) => {
                    self.undescribed.insert(frame);
                    return Some(None);
                }
            };
            if tables.is_none() && rule.is_some() {
                self.generated.push(frame);
                self.next_retry = self.next_retry.max(began) + began.elapsed() * RETRY_DIVISOR;
            }
            self.rules.insert(frame, rule.map(|rule| (FastStep::of(&rule), rule.into())));
        }
        Some(self.rules[&frame].as_ref())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ImageId;
    use crate::arch::native::{GENERAL_COUNT, SP};
    use crate::rule::{Cfa, Saved};

    const BASE: u64 = 0x10_0000;
    const ROOT: u64 = 0x9000;

    /// The bytes of a stack from `BASE` up.
    struct Memory(Vec<u8>);

    impl LiveMemory for Memory {
        fn read(&self, address: u64, buffer: &mut [u8]) -> usize {
            let rest = address.checked_sub(BASE).and_then(|at| self.0.get(at as usize..));
            std::io::Read::read(&mut rest.unwrap_or_default(), buffer).unwrap()
        }
    }

    /// A stack of frames of these sizes, innermost first. Frame `n` runs at address `n + 1`. Also
    /// returns each return slot and its word.
    fn stack_of(sizes: &[u64]) -> (StackCopier, Memory, Vec<(u64, u64)>) {
        let mut copier = StackCopier::new(SharedTables::default());
        let mut describe = |address, size: u64, return_address| {
            let cfa = Cfa::Register { number: SP, offset: size as i64 };
            let rule = Rule { cfa, return_address, saved: Vec::new(), is_signal_return: false };
            let frame = Frame { image: ImageId(0), address: ImageAddress(address) };
            copier.rules.insert(frame, Some((FastStep::of(&rule), rule.into())));
        };
        let (mut bytes, mut slots) = (Vec::new(), Vec::new());
        for (address, &size) in (1..).zip(sizes) {
            describe(address, size, Saved::AtCfa(-8));
            let word = 1 + if address == sizes.len() as u64 { ROOT } else { address + 1 };
            bytes.resize(bytes.len() + size as usize - 8, 0);
            slots.push((BASE + bytes.len() as u64, word));
            bytes.extend(word.to_le_bytes());
        }
        describe(ROOT, 0, Saved::Lost);
        (copier, Memory(bytes), slots)
    }

    fn copy(copier: &mut StackCopier, sampled: &[u8], memory: &Memory) -> Copied {
        let (mut space, mut general) = (AddressSpace::default(), [0; GENERAL_COUNT]);
        space.insert(0..0xffff, ImageId(0), 0);
        general[usize::from(SP)] = BASE;
        copier.copy(&space, memory, 7, ThreadState { pc: 1, general: &general, stack: sampled })
    }

    #[test]
    fn every_outer_frame_is_copied_and_the_arrays_between_them_are_not() {
        let sizes = [&[32, 4 << 20, 64][..], &[48; 2000], &[1 << 20, 16, 300_000, 80]].concat();
        let (mut copier, memory, slots) = stack_of(&sizes);
        let pieces = copy(&mut copier, &memory.0[..3072], &memory).pieces.unwrap();
        assert!(pieces.size() < 200_000 && !pieces.were_used(), "{}", pieces.size());
        assert!(slots[1..].iter().all(|&(slot, word)| pieces.word(slot) == Some(word)));
    }

    #[test]
    fn nothing_is_copied_of_a_stack_that_fits_or_that_has_changed() {
        let (mut copier, mut memory, _) = stack_of(&[32, 32, 5000, 64]);
        let sampled = memory.0.clone();
        assert!(copy(&mut copier, &sampled, &memory).pieces.is_none());
        memory.0[0] = 1;
        assert!(copy(&mut copier, &sampled[..1024], &memory).pieces.is_some(), "only data");
        memory.0[24] ^= 1;
        assert!(copy(&mut copier, &sampled[..1024], &memory).pieces.is_none(), "a return slot");

        let (mut copier, mut memory, _) = stack_of(&[5000, 64]);
        let sampled = memory.0[..1024].to_vec();
        assert!(copy(&mut copier, &sampled, &memory).pieces.is_some());
        memory.0[0] = 1;
        assert!(copy(&mut copier, &sampled, &memory).pieces.is_none(), "data, with no return slot");
    }

    #[test]
    fn unknown_code_is_reported_and_what_follows_it_is_copied_as_it_lies() {
        let (mut copier, memory, slots) = stack_of(&[32, 20_000, 64, 64]);
        copier.rules.retain(|frame, _| frame.address.0 != 2);
        let Copied { pieces, unknown_code, .. } = copy(&mut copier, &memory.0[..1024], &memory);
        let pieces = pieces.unwrap();
        assert_eq!(unknown_code, Some(2));
        assert!(slots[1..].iter().all(|&(slot, word)| pieces.word(slot) == Some(word)));
    }
}
