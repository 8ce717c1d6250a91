//! Giving each distinct value a number.

use std::hash::Hash;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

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

    pub fn find(&self, value: &T) -> Option<I> {
        self.ids.get(value).copied()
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

impl<'de, T: Deserialize<'de> + Clone + Eq + Hash, I: Id> Deserialize<'de> for Interner<T, I> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let values = Vec::<T>::deserialize(from)?;
        Ok(Self { ids: values.iter().cloned().zip((0..).map(I::from_index)).collect(), values })
    }
}
