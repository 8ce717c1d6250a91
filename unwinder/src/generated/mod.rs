//! Names for machine code that a program makes while it runs.
//!
//! A compiler announces such code in one of three ways: through GDB's JIT interface (`gdb`, with `object`
//! for its ELF objects), in a `jitdump` file, or in a `perf_map`. Each is polled, and what it says goes
//! into one `history` of the process. Code can be freed and its address used again, so a name depends on
//! the time of the sample as well as on its address.
//!
//! All that is read comes from the program, and is checked and bounded.

mod file;
mod gdb;
mod history;
mod jitdump;
mod object;
mod perf_map;
mod symbol;

pub use file::SymbolFile;
pub use gdb::JitDescriptor;
pub use history::History;
pub use symbol::{GeneratedFrame, Symbol};
