//! aarch64, where a call leaves its return address in x30, and the callee may sign it and save it
//! anywhere in its frame.
//!
//! Samples carry x30, so a leaf function has its caller. x30 is unknown for a blocked thread, so a
//! sleep in a leaf function has a broken stack.

mod calls;
mod decode;
mod emulate;
mod frames;
pub(crate) mod go;
mod operations;

use crate::registers::aarch64 as registers;
pub(crate) use calls::{Instructions, SYSTEM_CALL};
pub(crate) use emulate::rule_from_code;
pub(crate) use frames::{correction, guesses};
pub(crate) use registers::{FP, GENERAL_COUNT, LINK, SP, vector_lengths, without_signature};
