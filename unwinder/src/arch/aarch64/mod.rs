//! aarch64, where a call leaves its return address in x30, and the callee may sign it and save it
//! anywhere in its frame.

mod calls;
mod decode;
mod emulate;
mod fast_step;
mod frames;
mod operations;
mod registers;

pub(crate) use calls::{Instructions, SYSTEM_CALL};
pub(crate) use emulate::rule_from_code;
pub(crate) use fast_step::{FastRegisters, FastRow, FastStepper};
pub(crate) use frames::{correction, guesses};
pub(crate) use registers::{
    FP, GENERAL_COUNT, LINK, PC, SP, VECTOR_LENGTH, vector_lengths, without_signature,
};
