//! Converting between what is in memory and what is stored, and the macros that declare a message
//! and its conversions from one list of fields.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;
use std::sync::Arc;

use crate::model::{COUNT_LIMIT, varint};

/// A value that is stored as an `S`.
pub trait StoredAs<S>: Sized {
    fn store(&self) -> S;
    /// `None` if what is stored is malformed, or past a limit.
    fn load(stored: S) -> Option<Self>;
}

/// A value that is stored as a message of its own.
pub trait Record: StoredAs<Self::Message> {
    type Message: prost::Message + Default;
}

/// The Rust type of a field with these Protocol Buffers keywords.
macro_rules! field_type {
    (optional $($rest:tt)+) => { Option<$crate::store::wire::field_type!($($rest)+)> };
    (repeated $($rest:tt)+) => { Vec<$crate::store::wire::field_type!($($rest)+)> };
    ($(required)? message $message:ty) => { $message };
    (string) => { String };
    (bytes) => { Vec<u8> };
    (bool) => { bool };
    (double) => { f64 };
    (uint32) => { u32 };
    (uint64) => { u64 };
    (int32) => { i32 };
    (sint64) => { i64 };
}

/// Declares messages. `Host for model::Host { 1 name: string, }` stores that struct's field `name`
/// under the tag 1. Fields after `..` are not stored. With round brackets in place of the curly
/// ones, the fields are those of a tuple.
macro_rules! messages {
    (@declare $name:ident $value:ty, [$($pattern:tt)+] [$($build:tt)+]
        $($tag:tt $field:ident: $($word:ident)+ $(($inner:ty))?,)+) => {
        #[derive(prost::Message)]
        pub struct $name {
            $(#[prost($($word,)+ tag = $tag)]
            $field: $crate::store::wire::field_type!($($word)+ $($inner)?),)+
        }

        #[allow(unused_parens, reason = "a message with one field is a tuple of one")]
        impl $crate::store::wire::StoredAs<$name> for $value {
            fn store(&self) -> $name {
                let $($pattern)+ = self;
                $name { $($field: $crate::store::wire::StoredAs::store($field),)+ }
            }

            fn load(stored: $name) -> Option<Self> {
                $(let $field = $crate::store::wire::StoredAs::load(stored.$field)?;)+
                Some($($build)+)
            }
        }
    };
    (@one $name:ident $value:ty, ($($tag:tt $field:ident: $($word:ident)+ $(($inner:ty))?,)+)) => {
        $crate::store::wire::messages!(@declare $name $value, [($($field),+)] [($($field),+)]
            $($tag $field: $($word)+ $(($inner))?,)+);
    };
    (@one $name:ident $value:ty, {
        $($tag:literal $field:ident: $($word:ident)+ $(($inner:ty))?,)+ $(.. $($unstored:ident)+)?
    }) => {
        $crate::store::wire::messages!(@declare $name $value,
            [Self { $($field,)+ $($($unstored: _,)+)? }]
            [Self { $($field,)+ $($($unstored: Default::default(),)+)? }]
            $($tag $field: $($word)+ $(($inner))?,)+);

        impl $crate::store::wire::Record for $value {
            type Message = $name;
        }
    };
    ($($name:ident for $value:ty => $fields:tt)+) => {
        $($crate::store::wire::messages!(@one $name $value, $fields);)+
    };
}

/// Stores an enum as a number. A number that a later release has added becomes the `else` variant.
macro_rules! numbered {
    ($($value:ty { $($number:literal $variant:ident)+ } else $unknown:ident)+) => {$(
        impl StoredAs<u32> for $value {
            fn store(&self) -> u32 {
                match self { $(Self::$variant => $number,)+ }
            }

            fn load(stored: u32) -> Option<Self> {
                Some(match stored { $($number => Self::$variant,)+ _ => Self::$unknown })
            }
        }
    )+};
}

pub(crate) use {field_type, messages, numbered};

/// Packs a table of numbers row by row. A long list is stored so, and not as a message for each item.
pub fn pack_rows<const N: usize>(rows: impl Iterator<Item = [u64; N]>) -> Vec<u8> {
    let mut bytes = Vec::new();
    rows.flatten().for_each(|number| varint::push(&mut bytes, number));
    bytes
}

/// Leaves out the rows for which `item` gives nothing. `None` if there are too many rows.
pub fn unpack_rows<const N: usize, T>(
    mut bytes: &[u8],
    mut item: impl FnMut([u64; N]) -> Option<T>,
) -> Option<Vec<T>> {
    // Only the last byte of a varint is below 0x80.
    let numbers = bytes.iter().filter(|&&byte| byte < 0x80);
    let rows = numbers.take(N * (COUNT_LIMIT as usize + 1)).count() / N;
    let mut items = (rows <= COUNT_LIMIT as usize).then(|| Vec::with_capacity(rows))?;
    while !bytes.is_empty() {
        let mut row = [0; N];
        for number in &mut row {
            *number = varint::take(&mut bytes)?;
        }
        items.extend(item(row));
    }
    Some(items)
}

macro_rules! stored_as_they_are {
    ($($value:ty),+) => {$(
        impl StoredAs<Self> for $value {
            fn store(&self) -> Self {
                self.to_owned()
            }

            fn load(stored: Self) -> Option<Self> {
                Some(stored)
            }
        }
    )+};
}

stored_as_they_are!(bool, u32, u64, i32, i64, f64, String, Vec<u8>);

impl<T: StoredAs<S>, S> StoredAs<Option<S>> for Option<T> {
    fn store(&self) -> Option<S> {
        self.as_ref().map(T::store)
    }

    fn load(stored: Option<S>) -> Option<Self> {
        stored.map_or(Some(None), |stored| T::load(stored).map(Some))
    }
}

impl<T: StoredAs<S>, S> StoredAs<Vec<S>> for Vec<T> {
    fn store(&self) -> Vec<S> {
        self.iter().map(T::store).collect()
    }

    fn load(stored: Vec<S>) -> Option<Self> {
        let mut items = Vec::with_capacity(stored.len());
        for item in stored {
            items.push(T::load(item)?);
        }
        Some(items)
    }
}

impl<T: StoredAs<S> + Ord, S> StoredAs<Vec<S>> for BTreeSet<T> {
    fn store(&self) -> Vec<S> {
        self.iter().map(T::store).collect()
    }

    fn load(stored: Vec<S>) -> Option<Self> {
        stored.into_iter().map(T::load).collect()
    }
}

impl<K: Clone + Ord, V: Clone, S> StoredAs<Vec<S>> for BTreeMap<K, V>
where
    (K, V): StoredAs<S>,
{
    fn store(&self) -> Vec<S> {
        self.clone().into_iter().map(|entry| entry.store()).collect()
    }

    fn load(stored: Vec<S>) -> Option<Self> {
        stored.into_iter().map(StoredAs::load).collect()
    }
}

impl<T: Record> StoredAs<T::Message> for Arc<T> {
    fn store(&self) -> T::Message {
        T::store(self)
    }

    fn load(stored: T::Message) -> Option<Self> {
        T::load(stored).map(Arc::new)
    }
}

impl StoredAs<String> for Arc<str> {
    fn store(&self) -> String {
        self.to_string()
    }

    fn load(stored: String) -> Option<Self> {
        Some(stored.into())
    }
}

impl StoredAs<Vec<u8>> for PathBuf {
    fn store(&self) -> Vec<u8> {
        self.as_os_str().as_bytes().into()
    }

    fn load(stored: Vec<u8>) -> Option<Self> {
        Some(OsString::from_vec(stored).into())
    }
}
