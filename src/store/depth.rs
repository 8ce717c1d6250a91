//! Refusing call paths that are too deep, since queries walk along them.

use anyhow::ensure;

use crate::model::{Id, NodeId, PATH_DEPTH_LIMIT};

/// Each of the `paths` is an id below the count limit, and its parent.
pub fn check_depth(
    paths: impl IntoIterator<Item = (NodeId, Option<NodeId>)>,
) -> anyhow::Result<()> {
    let mut depths = Vec::<u32>::new();
    for (id, parent) in paths {
        let depth = 1 + parent.and_then(|parent| depths.get(parent.index())).unwrap_or(&0);
        ensure!(
            depth <= PATH_DEPTH_LIMIT,
            "a call path is past the limit of {PATH_DEPTH_LIMIT} frames"
        );
        depths.resize(depths.len().max(id.index() + 1), 0);
        depths[id.index()] = depth;
    }
    Ok(())
}
