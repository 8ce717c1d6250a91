//! Other tools' formats.

mod folded;

pub use folded::folded;
