//! Reading format 1, which the first release wrote. Nothing else knows its layout, and that layout
//! never changes. `tests/frozen` has files of it.

mod code;
mod journal;
mod profile;
mod read;
mod values;

pub use read::Read;
