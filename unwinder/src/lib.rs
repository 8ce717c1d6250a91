//! The ELF and DWARF side of hpcrun-rs: images, address spaces, stack walks, names and loops.
//!
//! This crate knows nothing of perf. It is internal to hpcrun-rs and has no stable API.

mod address;
mod arch;
mod cfi;
mod elf;
mod file;
mod indexer;
mod loops;
mod registers;
mod rule;
mod symbols;
mod walk;

pub use address::{Frame, ImageAddress, ImageId};
pub use arch::{Architecture, Marks, Optimisation, Width};
pub use elf::{ContentId, ElfError, ElfFile};
pub use indexer::{Indexer, Pending};
pub use loops::{Disassembled, Listing};
pub use symbols::{
    CompiledLoop, DebugSearch, ElfSymbols, FunctionName, KernelNames, Naming, Place, Region,
    SourceFrame, SourceLoop, Surroundings, SymbolSource, short_name,
};
pub use walk::{
    AddressSpace, Break, Copied, DEPTH_LIMIT, Ending, LiveMemory, Obstacle, OuterFrames, Process,
    StackCopier, StackPieces, ThreadState, Trust, Unwinder, Walk,
};
