//! The ELF and DWARF side of hpcrun-rs: images, address spaces, stack walks, names and loops. It also reads
//! the frames of Python, and the names of generated code.
//!
//! This crate knows nothing of perf. It is internal to hpcrun-rs and has no stable API.

mod address;
mod arch;
mod cfi;
mod elf;
mod file;
mod generated;
mod indexer;
mod loops;
mod python;
mod registers;
mod rule;
mod symbols;
mod walk;

pub use address::{Frame, ImageAddress, ImageId, StackFrame};
pub use arch::{Architecture, Marks, Optimisation, Width};
pub use elf::{ContentId, ElfError, ElfFile};
pub use generated::{GeneratedFrame, History, JitDescriptor, Symbol, SymbolFile};
pub use indexer::{Indexer, Pending};
pub use loops::{Disassembled, Listing};
pub use python::{
    Interpreter, MixedFrame, Python, PythonFunction, PythonReader, PythonStack, UnknownPython,
};
pub use symbols::{
    Callee, CompiledLoop, DebugSearch, ElfSymbols, FunctionName, KernelNames, MAIN_PROGRAM, Naming,
    Place, Region, SourceFrame, SourceLoop, SourceUnit, Surroundings, SymbolSource, TailCall, Twin,
    bare_name, short_name,
};
pub use walk::{
    AddressSpace, Break, Copied, DEPTH_LIMIT, Ending, LiveMemory, Obstacle, OuterFrames, Process,
    StackCopier, StackPieces, ThreadState, Trust, Unwinder, Walk,
};
