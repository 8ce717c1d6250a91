//! x86-64, where a call leaves its return address on the stack.

mod calls;
mod decode;
mod emulate;
mod frames;
pub(crate) mod go;
mod operations;

use crate::registers::x86_64 as registers;
pub(crate) use calls::{Instructions, SYSTEM_CALL};
pub(crate) use emulate::rule_from_code;
pub(crate) use frames::{correction, guesses};
pub(crate) use registers::{FP, GENERAL_COUNT, LINK, SP, vector_lengths, without_signature};
