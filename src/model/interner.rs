//! Giving each distinct value a number.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use super::Id;

/// Numbers values in the order in which they are first seen.
#[derive(Debug)]
pub struct Interner<T, I> {
    ids: FxHashMap<T, I>,
    values: Vec<T>,
}

impl<T, I> Default for Interner<T, I> {
    fn default() -> Self {
        Self { ids: FxHashMap::default(), values: Vec::new() }
    }
}

impl<T: Clone + Eq + Hash, I: Id> Interner<T, I> {
    pub fn id(&mut self, value: T) -> I {
        *self.ids.entry(value).or_insert_with_key(|value| {
            self.values.push(value.clone());
            I::from_index(self.values.len() - 1)
        })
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
