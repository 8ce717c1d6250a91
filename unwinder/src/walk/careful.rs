//! The walk that tracks every register, and finds a way where there is no unwind information.

use super::call_check::Call;
use super::image::Site;
use super::memory::{LiveStack, Window};
use super::{Break, DEPTH_LIMIT, Ending, LiveMemory, Process, ThreadState, Trust, Unwinder, Walk};
use crate::Frame;
use crate::arch::native::{self, FP, LINK};
use crate::rule::{Caller, Fault, Registers, Rule};

/// Return slots just inside the sample's copy that tell which call a seam is making.
const SIGNATURE_SLOTS: usize = 4;
/// Plausible return addresses that a scan walks on from before it gives up.
const SCAN_ATTEMPTS: usize = 16;
/// A look at the clock costs about as much as a frame.
const FRAMES_PER_LOOK: usize = 64;

/// A frame that the walk has reached.
#[derive(Clone, Copy, Debug)]
pub(super) struct Position {
    pub registers: Registers,
    /// Stopped by the sample or a signal, as opposed to waiting for a call to return.
    pub interrupted: bool,
    /// Its callee was waiting for a call too, and yet took no stack.
    is_above_empty_frame: bool,
}

impl Position {
    pub fn new(registers: Registers, interrupted: bool) -> Self {
        Self { registers, interrupted, is_above_empty_frame: false }
    }

    /// An address inside the running instruction. A call can be the last of its function.
    pub fn address(&self) -> u64 {
        self.registers.pc.wrapping_sub((!self.interrupted).into())
    }
}

/// The frame in which a stack leaves the sample's copy.
#[derive(Clone, Debug)]
pub struct Seam {
    position: Position,
    /// The start of the frame's function, and the first stack word that was missing.
    pub(super) place: (u64, u64),
    /// The outermost return slots in the copy, and what they held.
    pub(super) inner_slots: Vec<(u64, u64)>,
    pub(super) inner_trust: Trust,
}

/// What a late read found just outside a seam.
pub(super) struct Outside {
    pub first_call: Call,
    /// The innermost return slots, and what they held.
    pub slots: Vec<(u64, u64)>,
}

pub(super) enum Stop {
    Root,
    Missing(u64),
    NeedsVectorLength,
    Broken(Break),
}

/// A walk under way.
pub(super) struct Progress<'a> {
    pub position: Position,
    pub frames: &'a mut Vec<Frame>,
    pub slots: Vec<(u64, u64)>,
    pub trust: Trust,
    /// Applies the call check to described frames too.
    pub checks_every_call: bool,
}

impl<'a> Progress<'a> {
    pub fn new(position: Position, frames: &'a mut Vec<Frame>, checks_every_call: bool) -> Self {
        Self { position, frames, slots: Vec::new(), trust: Trust::Exact, checks_every_call }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Walker<'a> {
    pub unwinder: &'a Unwinder,
    pub process: Process<'a>,
}

impl Walker<'_> {
    /// Walks as far as the sample's copy reaches.
    pub fn through_window(
        &self,
        thread: ThreadState,
        window: Window,
        frames: &mut Vec<Frame>,
    ) -> Walk {
        let registers = Registers::new(thread.pc, thread.general);
        let mut progress = Progress::new(Position::new(registers, true), frames, false);
        let stop = self.run(&mut progress, &mut |address| window.word(address));
        let Progress { position, mut slots, trust, .. } = progress;
        Walk::Ended(match stop {
            Stop::Root => Ending::Whole(trust),
            Stop::Missing(slot) => {
                let place = (self.extent(position.address()).start, slot);
                let inner_slots = slots.split_off(slots.len().saturating_sub(SIGNATURE_SLOTS));
                return Walk::Cut(Seam { position, place, inner_slots, inner_trust: trust }.into());
            }
            Stop::Broken(Break::NoUnwindInfo) if self.scan(position, window, frames) => {
                Ending::Whole(Trust::Uncertain)
            }
            Stop::Broken(reason) => Ending::Broken(reason),
            Stop::NeedsVectorLength => Ending::Broken(Break::BadUnwindInfo),
        })
    }

    /// Reads the callers of the seam's frame from the running process, checking each. `None` if they
    /// lead neither to the root nor to the depth limit.
    pub fn past_seam(
        &self,
        seam: &Seam,
        memory: &dyn LiveMemory,
        frames: &mut Vec<Frame>,
    ) -> Option<Outside> {
        let mut stack = LiveStack::new(memory);
        frames.clear();
        let mut progress = Progress::new(seam.position, frames, true);
        let walked = self.unwinder.effort.bounded(false, || {
            let stop = self.run(&mut progress, &mut |at| stack.word(at));
            let &(_, first_caller) = progress.slots.first()?;
            Some((stop, self.check_call(seam.position.address(), self.unsigned(first_caller))))
        });
        let (stop, first_call) = walked.ok()??;
        let mut slots = progress.slots;
        slots.truncate(SIGNATURE_SLOTS);
        frames.remove(0);
        matches!(stop, Stop::Root | Stop::Broken(Break::TooDeep))
            .then_some(Outside { first_call, slots })
    }

    pub fn run(&self, progress: &mut Progress, read: &mut impl FnMut(u64) -> Option<u64>) -> Stop {
        loop {
            match self.step(progress, read) {
                Ok(()) => {}
                Err(Stop::NeedsVectorLength) => return self.run_with_vector_length(progress, read),
                Err(stop) => return stop,
            }
        }
    }

    pub fn unsigned(&self, return_address: u64) -> u64 {
        native::without_signature(return_address, self.process.space.highest_code())
    }

    /// Records the frame at the current position, and moves to its caller.
    pub fn step(
        &self,
        progress: &mut Progress,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<(), Stop> {
        let (position, address) = (progress.position, progress.position.address());
        let region = self.process.space.find(address).ok_or(Stop::Broken(Break::OutsideCode))?;
        if progress.frames.len() >= DEPTH_LIMIT {
            return Err(Stop::Broken(Break::TooDeep));
        }
        let effort = &self.unwinder.effort;
        let is_due = progress.frames.len() % FRAMES_PER_LOOK == FRAMES_PER_LOOK - 1;
        if effort.is_void() || is_due && !effort.may_go_on() {
            return Err(Stop::Broken(Break::NoTime));
        }
        let image = self.unwinder.image(region.image);
        let site = image.map(|image| image.site(address.wrapping_sub(region.bias)));
        // No call precedes the code that a signal handler returns to.
        let shown = match &site {
            Some(Site::Described { rule, .. }) if rule.is_signal_return => position.registers.pc,
            _ => address,
        };
        progress.frames.push(self.unwinder.frame(region, shown));
        let mut failure = Break::NoUnwindInfo;
        match site {
            Some(Site::Root) => return Err(Stop::Root),
            Some(Site::Described { rule, .. }) => {
                match self.leave(position, &rule, progress.checks_every_call, read) {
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
        let pc = position.registers.pc;
        let rule = match image {
            Some(image) => image.rule_from_code(pc.wrapping_sub(region.bias), effort),
            None => self.rule_from_live_code(pc),
        };
        let rule = rule.ok_or(Stop::Broken(failure))?;
        let caller = self.leave(position, &rule, true, read).map_err(|stop| match stop {
            Stop::Missing(_) if failure == Break::NoUnwindInfo => stop,
            _ => Stop::Broken(failure),
        })?;
        progress.trust = Trust::Recovered;
        progress.advance(caller, &rule);
        Ok(())
    }

    fn leave(
        &self,
        position: Position,
        rule: &Rule,
        checks_call: bool,
        read: &mut impl FnMut(u64) -> Option<u64>,
    ) -> Result<Caller, Stop> {
        let mut caller = rule.apply(&position.registers, read).map_err(|fault| match fault {
            Fault::Memory(address) => Stop::Missing(address),
            Fault::VectorLength => Stop::NeedsVectorLength,
            Fault::Register | Fault::Expression => Stop::Broken(Break::BadUnwindInfo),
        })?;
        let (sp, caller_sp) = (position.registers.sp(), caller.registers.sp());
        // A signal can interrupt any instruction, on any stack.
        if rule.is_signal_return && caller_sp != sp {
            return Ok(caller);
        }
        let return_address = self.unsigned(caller.registers.pc);
        caller.registers.pc = return_address;
        // Only a frame that keeps its return address in a register can take no stack. It cannot
        // return to itself, and its caller has had to save its own.
        let may_be_empty = !position.is_above_empty_frame
            && caller.return_slot.is_none()
            && return_address != position.registers.pc;
        if caller_sp < sp || caller_sp == sp && !may_be_empty {
            return Err(Stop::Broken(Break::BadUnwindInfo));
        }
        if !self.process.space.holds(return_address.wrapping_sub(1))
            || checks_call
                && self.check_call(position.address(), return_address) == Call::Impossible
        {
            return Err(Stop::Broken(Break::OutsideCode));
        }
        Ok(caller)
    }

    /// The last resort: takes the first word, in the link register or on the stack, that passes
    /// for a return address and leads to the root, direct calls first. It could be left over from
    /// an earlier call, so it is labelled.
    fn scan(&self, position: Position, window: Window, frames: &mut Vec<Frame>) -> bool {
        if !self.unwinder.effort.may_search() {
            return false;
        }
        let (sp, known) = (position.registers.sp(), frames.len());
        let link = LINK.and_then(|link| position.registers.get(link).ok()).map(|word| (None, word));
        let words = (sp..u64::MAX).step_by(8).map_while(|at| Some((Some(at), window.word(at)?)));
        let check = |word| self.check_call(position.address(), self.unsigned(word));
        let checked = link.into_iter().chain(words).map(|(slot, word)| (slot, check(word)));
        let plausible = checked.filter(|(_, call)| *call != Call::Impossible);
        let mut plausible: Vec<_> = plausible.take(SCAN_ATTEMPTS).collect();
        plausible.sort_by_key(|(_, call)| *call != Call::Shown);
        let (mut read, fp) = (|address| window.word(address), position.registers.get(FP).ok());
        let guesses = move |(slot, _)| native::guesses(slot, sp, fp, read);
        for rule in plausible.into_iter().flat_map(guesses) {
            let Ok(caller) = self.leave(position, &rule, false, &mut read) else { continue };
            frames.push(Frame::UNCERTAIN_CALLER);
            let guess = Position::new(caller.registers, false);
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
        self.slots.extend(caller.return_slot);
        let Position { registers, interrupted, .. } = self.position;
        self.position = Position {
            is_above_empty_frame: !interrupted && caller.registers.sp() == registers.sp(),
            ..Position::new(caller.registers, rule.is_signal_return)
        };
    }
}
