//! Format 2: the stored types, as Protocol Buffers messages. `docs/format.md` has the rules for readers.
//!
//! To store something new, add a field with a tag that its message has never used, and let a missing
//! value mean what earlier files meant. Earlier readers skip the field. Never change the type or the
//! meaning of a tag, or of a numbered variant.

pub mod code;
mod convert;
mod decode;
pub mod journal;
pub mod profile;
#[cfg(test)]
mod tests;
pub mod values;
pub mod with_serde;

pub use convert::{Record, StoredAs, pack_rows, unpack_rows};
pub(crate) use convert::{field_type, messages};
pub use decode::decode;
