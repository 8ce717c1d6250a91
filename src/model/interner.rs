//! Giving each distinct value a number.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Id;

/// Numbers values in the order in which they are first seen.
#[derive(Debug)]
pub struct Interner<T, I> {
    /// Hashed by their values, which are so kept only once.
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

impl<T: Serialize, I> Serialize for Interner<T, I> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.values.serialize(to)
    }
}

impl<'de, T: Deserialize<'de> + Eq + Hash, I: Id> Deserialize<'de> for Interner<T, I> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let mut interner = Self::default();
        Vec::deserialize(from)?.into_iter().for_each(|value| _ = interner.push(value));
        Ok(interner)
    }
}
