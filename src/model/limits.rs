//! The most that a stored file may hold. `docs/format.md` states these.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{Deserialize, Deserializer, Error, SeqAccess, Visitor};

use super::{Id, NodeId};

/// Of ranks, threads, call paths, or anything else in a list.
pub const COUNT_LIMIT: u32 = 1 << 24;
/// Of frames on one path, inlined ones too.
pub const PATH_DEPTH_LIMIT: u32 = 1 << 17;
pub const TICK_LIMIT: u32 = 1 << 17;

/// Refuses a list past the limit by its stated length, before that takes any memory.
pub fn bounded<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    from: D,
) -> Result<Vec<T>, D::Error> {
    struct List<T>(PhantomData<T>);
    impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
        type Value = Vec<T>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("a list")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<T>, A::Error> {
            items
                .size_hint()
                .filter(|&length| length <= COUNT_LIMIT as usize)
                .ok_or(Error::custom("too long"))?;
            std::iter::from_fn(|| items.next_element().transpose()).collect()
        }
    }
    from.deserialize_seq(List(PhantomData))
}

/// `paths` are each an id below the count limit, and its parent.
pub fn is_too_deep(paths: impl IntoIterator<Item = (NodeId, Option<NodeId>)>) -> bool {
    let mut depths = Vec::<u32>::new();
    paths.into_iter().any(|(id, parent)| {
        let depth = 1 + parent.and_then(|parent| depths.get(parent.index())).unwrap_or(&0);
        depths.resize(depths.len().max(id.index() + 1), 0);
        depths[id.index()] = depth;
        depth > PATH_DEPTH_LIMIT
    })
}
