//! Other tools' formats.

mod cubex;
mod firefox;
mod folded;
mod numbering;
mod otf2;
mod pprof;
mod sqlite;

pub use cubex::cubex;
pub use firefox::firefox;
pub use folded::folded;
pub use otf2::otf2;
pub use pprof::pprof;
pub use sqlite::sqlite;

/// The names of the calls of MPI and of their bytes, in the formats that have them.
const MESSAGE_METRICS: [&str; 2] = ["mpi_calls", "mpi_bytes"];
