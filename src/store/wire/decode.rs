//! Reading a message without letting a small file take much memory.

use prost::Message;
use prost::bytes::Bytes;

use super::convert::StoredAs;
use crate::model::{COUNT_LIMIT, varint};

/// No message of ours is nested deeper than this.
const DEPTH: u32 = 12;

/// `None` if the message is malformed, or has too many items.
pub fn decode<M: Message + Default, T: StoredAs<M>>(bytes: Vec<u8>) -> Option<T> {
    // An item takes at least two bytes, so a short message needs no counting.
    let mut items_left = COUNT_LIMIT;
    if bytes.len() / 2 > items_left as usize {
        count_items(&bytes, DEPTH, &mut items_left)?;
    }
    // From a slice, prost would copy each field of bytes twice.
    T::load(M::decode(Bytes::from(bytes)).ok()?)
}

/// Counts the strings and messages in `bytes` off `left`, and gives `None` when that runs out.
///
/// An empty message is two bytes in a file and hundreds in memory. The encoding does not say which
/// fields are messages, so each is counted for as long as it reads as one.
fn count_items(bytes: &[u8], depth: u32, left: &mut u32) -> Option<()> {
    for (_, item) in items(bytes) {
        *left = left.checked_sub(1)?;
        if depth > 0 && !item.is_empty() {
            count_items(item, depth - 1, left)?;
        }
    }
    Some(())
}

/// The tag and the bytes of each string or message in `bytes`, up to anything malformed.
pub fn items(mut bytes: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    let fields = std::iter::from_fn(move || {
        // The low bits of a key say how long the field is. The rest is its tag, which is never 0.
        let key = varint::take(&mut bytes).filter(|key| key >> 3 > 0)?;
        let length = match key & 7 {
            0 => varint::take(&mut bytes).map(|_| 0)?,
            1 => 8,
            2 => varint::take(&mut bytes)?,
            3 | 4 => 0,
            5 => 4,
            _ => return None,
        };
        Some((key, bytes.split_off(..length as usize)?))
    });
    fields.filter(|(key, _)| key & 7 == 2).map(|(key, item)| (key >> 3, item))
}
