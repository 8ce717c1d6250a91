//! From addresses to functions, inlined frames, files and lines. Every source of names is a
//! [`SymbolSource`].

mod debug_files;
mod declarations;
mod dwarf;
mod elf;
mod kernel;
mod namer;
mod names;
mod routines;
mod short;
mod source;
mod source_loops;
mod table;
mod twins;
mod units;

pub use debug_files::DebugSearch;
pub use elf::ElfSymbols;
pub use kernel::KernelNames;
pub use names::MAIN_PROGRAM;
pub(crate) use names::name_of_symbol;
pub use short::{bare_name, short_name};
pub use source::{
    Callee, CompiledLoop, FunctionName, Naming, Place, Region, SourceFrame, SourceLoop, SourceUnit,
    Surroundings, SymbolSource, TailCall, Twin,
};
