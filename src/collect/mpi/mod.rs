//! Reading the arguments of MPI's calls from outside a process.
//!
//! - `calls` lists the functions, and turns the arguments of one call into its messages.
//! - `symbols` finds those functions, and `library` puts together what one process has.
//! - Arguments are handles, so `open_mpi` and `mpich` read the `objects` behind them. Each finds its
//!   offsets by looking for the world communicator, since they differ between builds.

mod calls;
mod library;
mod mpich;
mod objects;
mod open_mpi;
mod symbols;

pub use calls::{Arguments, Call, Message};
pub use library::Library;
pub use objects::{Fact, Query};
pub use symbols::{MappedImage, Symbols};
