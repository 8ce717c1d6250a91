//! aarch64, where a call leaves its return address in x30, and the callee may sign it and save it
//! anywhere in its frame.
//!
//! Samples carry x30, so a leaf function has its caller. A live read cannot see x30. That matters for
//! a leaf that is called from a frame larger than the sample's copy, if the return address is saved at
//! the top of that frame, as clang does. GCC saves it at the bottom, inside the copy. x30 is unknown
//! for a blocked thread too, so a sleep in a leaf function has a broken stack.

mod calls;
mod decode;
mod emulate;
mod fast_step;
mod frames;
mod operations;

use crate::registers::aarch64 as registers;
pub(crate) use calls::{Instructions, SYSTEM_CALL};
pub(crate) use emulate::rule_from_code;
pub(crate) use fast_step::{FastRegisters, FastRow, FastStepper};
pub(crate) use frames::{correction, guesses};
pub(crate) use registers::{FP, GENERAL_COUNT, LINK, SP, vector_lengths, without_signature};
