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
