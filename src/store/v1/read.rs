//! Reading postcard, which stores a struct's fields in order, without names or tags.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::COUNT_LIMIT;

/// A value as format 1 stored it.
pub trait Read: Sized {
    /// Takes the value off the front of `input`. `None` if it is malformed, or past a limit.
    fn read(input: &mut &[u8]) -> Option<Self>;
}

pub fn read<T: Read>(input: &mut &[u8]) -> Option<T> {
    T::read(input)
}

/// Reads structs, given the fields that format 1 had, in its order and with its types. Fields after
/// `..` were not stored.
macro_rules! structs {
    ($($name:ty { $($field:ident: $type:ty,)+ $(.. $($unstored:ident)+)? })+) => {$(
        impl Read for $name {
            fn read(input: &mut &[u8]) -> Option<Self> {
                Some(Self {
                    $($field: read::<$type>(input)?,)+
                    $($($unstored: Default::default(),)+)?
                })
            }
        }
    )+};
}

/// Reads enums, given their variants in the order of format 1.
macro_rules! enums {
    ($($name:ty { $($number:literal $variant:ident $(($($type:ty),+))?)+ })+) => {$(
        impl Read for $name {
            fn read(input: &mut &[u8]) -> Option<Self> {
                match read::<u32>(input)? {
                    $($number => Some(Self::$variant $(($(read::<$type>(input)?),+))?),)+
                    _ => None,
                }
            }
        }
    )+};
}

pub(super) use {enums, structs};

macro_rules! primitives {
    ($($type:ty),+) => {$(
        impl Read for $type {
            fn read(input: &mut &[u8]) -> Option<Self> {
                let (value, rest) = postcard::take_from_bytes(input).ok()?;
                *input = rest;
                Some(value)
            }
        }
    )+};
}

primitives!(bool, u16, u32, u64, u128, i32, i64, f64, String);

pub fn byte(input: &mut &[u8]) -> Option<u8> {
    input.split_off_first().copied()
}

impl Read for Vec<u8> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let length = read::<u64>(input)? as usize;
        Some(input.split_off(..length)?.into())
    }
}

impl<T: Read> Read for Option<T> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        if read(input)? { read(input).map(Some) } else { Some(None) }
    }
}

/// A list past the limit is refused by its stated length, before it takes any memory.
impl<T: Read> Read for Vec<T> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        let length = read::<u32>(input).filter(|&length| length <= COUNT_LIMIT)?;
        (0..length).map(|_| read(input)).collect()
    }
}

impl<T: Read + Ord> Read for BTreeSet<T> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        read::<Vec<T>>(input).map(Self::from_iter)
    }
}

impl<K: Read + Ord, V: Read> Read for BTreeMap<K, V> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        read::<Vec<(K, V)>>(input).map(Self::from_iter)
    }
}

impl<T: Read> Read for Arc<T> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        read(input).map(Arc::new)
    }
}

impl Read for Arc<str> {
    fn read(input: &mut &[u8]) -> Option<Self> {
        read::<String>(input).map(Into::into)
    }
}

impl<A: Read, B: Read> Read for (A, B) {
    fn read(input: &mut &[u8]) -> Option<Self> {
        Some((read(input)?, read(input)?))
    }
}
