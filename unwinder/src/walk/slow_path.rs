//! The slow path: a walk that tracks every register, and also works without unwind information.
//!
//! To get from a frame to its caller, it tries three things in order:
//!
//! 1. The image's unwind information, which may use any register and DWARF expressions.
//! 2. A rule found by following the machine code to a return, for code such as OpenBLAS's kernels
//!    or a JIT compiler's. The caller must pass the call check, and the stack counts as recovered.
//! 3. A scan of the stack for a return address that leads to the root. That word could be left over
//!    from an earlier call, so the stack counts as uncertain.
//!
//! If a rule needs a word that was not read at the sample, `late` takes over.
//!
//! A *slot* is the address of a word on the stack, and a *return slot* holds a return address.

use super::budget::Obstacle;
use super::image::UnwindInfo;
use super::outcome::{Break, Call, DEPTH_LIMIT, Ending, Trust};
use super::process::{OuterFrames, ThreadState};
use super::unwinder::Walker;
use crate::StackFrame;
use crate::arch::native::{self, FP, LINK};
use crate::rule::{Caller, Fault, Registers, Rule};

/// A scan walks on from at most this many plausible return addresses.
const SCAN_ATTEMPTS: usize = 16;
/// Reading the clock costs about as much as a frame, so the deadline is checked only this often.
const FRAMES_PER_CLOCK_READ: usize = 64;

/// The outcome of walking one sample.
pub enum Walk {
    /// The walk is over.
    Ended(Ending),
    /// The stack goes on past the sample's copy, and the rest is [`OuterFrames::Unread`].
    Truncated,
    /// Only the innermost frame is known so far. A later walk of the same sample can find the rest.
    Postponed(Obstacle),
}

/// A frame that the walk has reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cursor {
    pub registers: Registers,
    /// The frame was stopped by the sample or a signal, and is not waiting for a call to return.
    pub interrupted: bool,
    /// The frame's callee was waiting for a call too, and yet took no stack.
    is_above_empty_frame: bool,
}

impl Cursor {
    pub fn new(registers: Registers, interrupted: bool) -> Self {
        Self { registers, interrupted, is_above_empty_frame: false }
    }

    /// An address inside the running instruction. The return address will not do for a caller,
    /// since a call can be the last instruction of its function.
    pub fn address(&self) -> u64 {
        self.registers.pc.wrapping_sub((!self.interrupted).into())
    }
}

/// Why a walk cannot take another step.
pub(super) enum Stop {
    Root,
    /// The frame seems to be the first on a stack that a library has made: see `planted`.
    Planted,
    /// A stack word is not available.
    Missing,
    NeedsVectorLength,
    Broken(Break),
}

/// A walk under way.
pub(super) struct Progress<'a> {
    pub cursor: Cursor,
    /// The frames so far, innermost first.
    pub frames: &'a mut Vec<StackFrame>,
    /// The return slot that the latest step took its caller from.
    pub return_slot: Option<u64>,
    pub trust: Trust,
    /// Whether the call check also applies to frames that have unwind information.
    pub checks_every_call: bool,
    /// The walk began at a known state or a proven call, so it may end at a planted return address.
    is_anchored: bool,
}

impl<'a> Progress<'a> {
    pub fn new(cursor: Cursor, frames: &'a mut Vec<StackFrame>, checks_every_call: bool) -> Self {
        Self {
            cursor,
            frames,
            return_slot: None,
            trust: Trust::Exact,
            checks_every_call,
            is_anchored: false,
        }
    }

    pub fn anchored(self) -> Self {
        Self { is_anchored: true, ..self }
    }
}

impl Walker<'_> {
    /// `read` gives the stack's words as they were at the sample.
    pub fn walk_slow(
        &self,
        thread: ThreadState,
        mut read: impl Fn(u64) -> Option<u64> + Copy,
        outer: OuterFrames,
        frames: &mut Vec<StackFrame>,
    ) -> Walk {
        let start = Cursor::new(Registers::new(thread.pc, thread.general), true);
        let mut progress = Progress::new(start, frames, false).anchored();
        let mut stop = self.run(&mut progress, &mut read);
        if let Stop::Planted = stop {
            frames.clear();
            progress = Progress::new(start, frames, true).anchored();
            stop = self.run(&mut progress, &mut read);
        }
        let Progress { cursor, trust, .. } = progress;
        Walk::Ended(match stop {
            Stop::Root | Stop::Planted => Ending::Whole(trust),
            Stop::Missing => match outer {
                OuterFrames::Unread => return Walk::Truncated,
                OuterFrames::Read { earlier, .. } => self.walk_late(cursor, earlier, frames),
            },
            Stop::Broken(Break::NoUnwindInfo) if self.scan(cursor, read, frames) => {
                Ending::Whole(Trust::Uncertain)
            }
            Stop::Broken(reason) => Ending::Broken(reason),
            Stop::NeedsVectorLength => Ending::Broken(Break::BadUnwindInfo),
        })
    }

    /// Takes steps until one fails.
    pub fn run(&self, progress: &mut Progress, read: &mut impl FnMut(u64) -> Option<u64>) -> Stop {
        loop {
            match self.step(progress, read) {
                Ok(()) => {}
                Err(Stop::NeedsVectorLength) => return self.run_with_vector_length(progress, read),
                Err(stop) => return stop,
            }
        }
    }

    /// Walks on from a frame whose size depends on the length of SVE vectors, which samples do not
    /// carry. The system's default is tried first. A program can change its length, so if that does
    /// not lead to the root, the others are tried. Every frame from here on has to pass the call
    /// check.
    fn run_with_vector_length(
        &self,
        progress: &mut Progress,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Stop {
        progress.frames.pop();
        (progress.trust, progress.checks_every_call) = (Trust::Recovered, true);
        let start = progress.cursor;
        let frames = progress.frames.len();
        let mut attempt = |&length| {
            progress.cursor = start;
            progress.cursor.registers.vector_length = Some(length);
            progress.frames.truncate(frames);
            self.run(progress, read)
        };
        let lengths = native::vector_lengths();
        if lengths.iter().any(|length| matches!(attempt(length), Stop::Root)) {
            return Stop::Root;
        }
        lengths.first().map_or(Stop::Broken(Break::BadUnwindInfo), attempt)
    }

    /// Removes the bits that pointer authentication adds on aarch64.
    pub fn without_signature(&self, return_address: u64) -> u64 {
        native::without_signature(return_address, self.process.space.highest_code())
    }

    /// Records the frame at the cursor, and moves the cursor to its caller.
    pub fn step(
        &self,
        progress: &mut Progress,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let (cursor, address) = (progress.cursor, progress.cursor.address());
        let region = self.process.space.find(address).ok_or(Stop::Broken(Break::OutsideCode))?;
        if progress.frames.len() >= DEPTH_LIMIT {
            return Err(Stop::Broken(Break::TooDeep));
        }
        let budget = &self.unwinder.budget;
        let is_due = progress.frames.len() % FRAMES_PER_CLOCK_READ == FRAMES_PER_CLOCK_READ - 1;
        if budget.is_postponed() || is_due && !budget.may_go_on() {
            return Err(Stop::Broken(Break::NoTime));
        }
        let image = self.unwinder.image(region.image);
        let unwind_info = image.map(|image| image.unwind_info(address.wrapping_sub(region.bias)));
        // No call precedes the code that a signal handler returns to.
        let shown = match &unwind_info {
            Some(UnwindInfo::Known(rule)) if rule.is_signal_return => cursor.registers.pc,
            _ => address,
        };
        let code = self.unwinder.frame(region, shown);
        progress.frames.push(StackFrame { code, sp: cursor.registers.sp() });
        let mut failure = Break::NoUnwindInfo;
        match unwind_info {
            Some(UnwindInfo::Root) => return Err(Stop::Root),
            Some(UnwindInfo::Known(rule)) => {
                let left = self.leave(cursor, &rule, progress.checks_every_call, read);
                let is_odd = match &left {
                    Ok(caller) => progress.is_anchored && self.is_planted(caller.registers.pc),
                    Err(stop) => progress.is_anchored && matches!(stop, Stop::Broken(_)),
                };
                if is_odd && self.ends_stack(cursor, &rule, read, progress.frames) {
                    return Err(Stop::Planted);
                }
                match left {
                    Ok(caller) => {
                        progress.advance(caller, &rule);
                        return Ok(());
                    }
                    // Assembly sometimes has unwind information that ignores its own pushes.
                    Err(Stop::Broken(reason)) if !progress.checks_every_call => failure = reason,
                    Err(stop) => return Err(stop),
                }
            }
            _ => {}
        }
        let pc = cursor.registers.pc;
        let rule = match image {
            Some(image) => image.rule_from_code(pc.wrapping_sub(region.bias), budget),
            None => self.unwinder.generated.rule(pc, self.process, budget),
        };
        let rule = rule.ok_or(Stop::Broken(failure))?;
        let caller = self.leave(cursor, &rule, true, read).map_err(|stop| match stop {
            Stop::Missing if failure == Break::NoUnwindInfo => stop,
            _ => Stop::Broken(failure),
        })?;
        progress.trust = Trust::Recovered;
        progress.advance(caller, &rule);
        Ok(())
    }

    /// Applies `rule` to the frame at `cursor`, and rejects a caller that cannot be real.
    fn leave(
        &self,
        cursor: Cursor,
        rule: &Rule,
        checks_call: bool,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<Caller, Stop> {
        let mut caller = rule.apply(&cursor.registers, read).map_err(|fault| match fault {
            Fault::Memory(_) => Stop::Missing,
            Fault::VectorLength => Stop::NeedsVectorLength,
            Fault::Register | Fault::Expression => Stop::Broken(Break::BadUnwindInfo),
        })?;
        let (sp, caller_sp) = (cursor.registers.sp(), caller.registers.sp());
        // A signal can interrupt any instruction, on any stack.
        if rule.is_signal_return && caller_sp != sp {
            return Ok(caller);
        }
        let return_address = self.without_signature(caller.registers.pc);
        caller.registers.pc = return_address;
        // Only a frame that keeps its return address in a register can take no stack. It cannot
        // return to itself, and its caller has had to save its own.
        let may_be_empty = !cursor.is_above_empty_frame
            && caller.return_slot.is_none()
            && return_address != cursor.registers.pc;
        if caller_sp < sp && !rule.may_change_stack() || caller_sp == sp && !may_be_empty {
            return Err(Stop::Broken(Break::BadUnwindInfo));
        }
        if !self.process.space.holds(return_address.wrapping_sub(1))
            || checks_call && self.check_call(cursor.address(), return_address) == Call::Impossible
        {
            return Err(Stop::Broken(Break::OutsideCode));
        }
        Ok(caller)
    }

    /// The last resort. It takes the first word, in the link register or on the stack, that passes
    /// the call check and leads to the root. Proven calls are tried first. Returns whether there is
    /// such a word.
    fn scan(
        &self,
        cursor: Cursor,
        mut read: impl Fn(u64) -> Option<u64> + Copy,
        frames: &mut Vec<StackFrame>,
    ) -> bool {
        if !self.unwinder.budget.may_search() {
            return false;
        }
        let (sp, known) = (cursor.registers.sp(), frames.len());
        let link = LINK.and_then(|link| cursor.registers.get(link).ok()).map(|word| (None, word));
        let words = (sp..u64::MAX).step_by(8).map_while(|at| Some((Some(at), read(at)?)));
        let check = |word| self.check_call(cursor.address(), self.without_signature(word));
        let checked = link.into_iter().chain(words).map(|(slot, word)| (slot, check(word)));
        let plausible = checked.filter(|(_, call)| *call != Call::Impossible);
        let mut plausible: Vec<_> = plausible.take(SCAN_ATTEMPTS).collect();
        plausible.sort_by_key(|(_, call)| *call != Call::Proven);
        let fp = cursor.registers.get(FP).ok();
        let guesses = move |(slot, _)| native::guesses(slot, sp, fp, read);
        for rule in plausible.into_iter().flat_map(guesses) {
            let Ok(caller) = self.leave(cursor, &rule, false, &mut read) else { continue };
            frames.push(StackFrame::UNCERTAIN_CALLER);
            let guess = Cursor::new(caller.registers, false);
            if let Stop::Root = self.run(&mut Progress::new(guess, frames, true), &mut read) {
                return true;
            }
            frames.truncate(known);
        }
        false
    }
}

impl Progress<'_> {
    fn advance(&mut self, caller: Caller, rule: &Rule) {
        self.return_slot = caller.return_slot.map(|(slot, _)| slot);
        let Cursor { registers, interrupted, .. } = self.cursor;
        self.cursor = Cursor {
            is_above_empty_frame: !interrupted && caller.registers.sp() == registers.sp(),
            ..Cursor::new(caller.registers, rule.is_signal_return)
        };
    }
}
