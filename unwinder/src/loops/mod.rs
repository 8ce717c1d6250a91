//! The loops in a function's machine code, and what they compute with.
//!
//! `arch` decodes each instruction to an operation. `graph` joins those into basic blocks,
//! `nesting` finds the loops among the blocks, and `structure` describes each loop: its code, its
//! tests and its vector width.

mod graph;
mod listing;
mod nesting;
mod structure;

pub use listing::{Disassembled, Listing};
pub(crate) use structure::Structure;
