//! Giving each distinct value a number.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

use super::ids::Id;

/// Numbers values in the order in which they are first seen.
#[derive(Debug)]
pub struct Interner<T, I> {
    /// The table holds ids but hashes their values, so that each value is kept only once.
    ids: HashTable<I>,
    values: Vec<T>,
}

impl<T, I> Default for Interner<T, I> {
    fn default() -> Self {
        Self { ids: HashTable::new(), values: Vec::new() }
    }
}

impl<T: Eq + Hash, I: Id> Interner<T, I> {
    pub fn id(&mut self, value: T) -> I {
        self.find(&value).unwrap_or_else(|| self.push(value))
    }

    fn push(&mut self, value: T) -> I {
        let id = I::from_index(self.values.len());
        self.values.push(value);
        let hash = |id: &I| FxBuildHasher.hash_one(&self.values[id.index()]);
        *self.ids.insert_unique(hash(&id), id, hash).get()
    }

    pub fn find(&self, value: &T) -> Option<I> {
        self.ids
            .find(FxBuildHasher.hash_one(value), |id| self.values[id.index()] == *value)
            .copied()
    }

    pub fn get(&self, id: I) -> &T {
        &self.values[id.index()]
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn into_values(self) -> Vec<T> {
        self.values
    }
}

/// The values must be distinct.
impl<T: Eq + Hash, I: Id> FromIterator<T> for Interner<T, I> {
    fn from_iter<V: IntoIterator<Item = T>>(values: V) -> Self {
        let mut interner = Self::default();
        values.into_iter().for_each(|value| _ = interner.push(value));
        interner
    }
}
