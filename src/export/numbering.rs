//! Numbering values for formats that refer to them by position.

use crate::model::{Id, Interner, NodeId};

/// Numbers values from 0, in the order in which they are first seen.
pub struct Numbering<T>(Interner<T, NodeId>);

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self(Interner::default())
    }
}

impl<T: Clone + Eq + std::hash::Hash> Numbering<T> {
    pub fn of(&mut self, value: impl Into<T>) -> usize {
        self.0.id(value.into()).index()
    }

    /// The value's number, and whether this is the first time that it is seen.
    pub fn insert(&mut self, value: impl Into<T>) -> (u32, bool) {
        let known = self.values().len();
        let number = self.of(value);
        (number as u32, number == known)
    }

    pub fn values(&self) -> &[T] {
        self.0.values()
    }
}
