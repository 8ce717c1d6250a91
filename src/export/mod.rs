//! Other tools' formats.

mod cubex;
mod firefox;
mod folded;
mod otf2;
mod pprof;
mod sqlite;

pub use cubex::cubex;
pub use firefox::firefox;
pub use folded::folded;
pub use otf2::otf2;
pub use pprof::pprof;
pub use sqlite::sqlite;

use crate::model::{Id, Interner, NodeId};

/// Numbers values from 0, as they first come.
struct Numbered<T>(Interner<T, NodeId>);

impl<T> Default for Numbered<T> {
    fn default() -> Self {
        Self(Interner::default())
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbered<T> {
    fn of(&mut self, value: impl Into<T>) -> usize {
        self.0.id(value.into()).index()
    }

    fn values(&self) -> &[T] {
        self.0.values()
    }
}
