//! Keeping a flame graph to what can be seen. What is left out goes into a box that says so, and
//! every box that stays keeps its exact width.

use crate::model::Origin;
use crate::view::palette;

/// A frame below this share of the whole would be 0.1 pixels wide.
const NARROWEST: u64 = 10_000;
/// If there are too many frames, none under two pixels is kept. The few thin ones that would fit
/// make a graph tall and empty.
const NARROWEST_IF_CROWDED: u64 = 600;
/// The most boxes, apart from those that pool others. Each takes about 250 bytes of the file.
const BOX_LIMIT: usize = 8000;
/// inferno keeps each box's whole path, so a box counts once more for each this many bytes of that.
const PATH_BYTES_PER_BOX: usize = 4 << 10;
/// A deeper stack keeps this many rows at its root and at its tip.
const ROOT_ROWS: usize = 250;
const TIP_ROWS: usize = 50;
/// The bytes that each name adds to a path: a separator, and six private characters for its colour.
const MARK_BYTES: usize = 19;

/// One box, listed before those on top of it.
pub struct Frame {
    pub depth: usize,
    pub name: String,
    pub total: u64,
    pub colour: [u8; 3],
}

fn pool(name: &str, depth: usize, total: u64) -> Frame {
    Frame { depth, name: name.into(), total, colour: palette::of_origin(Origin::Marker) }
}

/// `frames` are listed before those on top of them, and so is the result.
pub fn visible(frames: Vec<Frame>, total: u64) -> Vec<Frame> {
    let frames = without_long_middles(frames);
    let narrowest = (total / NARROWEST).max(1);
    let least = match least_that_fits(&frames) {
        least if least <= narrowest => narrowest,
        least => least.max(total / NARROWEST_IF_CROWDED),
    };
    // For each row up to the latest box, the time of the frames that are too narrow there.
    let (mut kept, mut narrow) = (Vec::new(), vec![0]);
    let close_above = |depth: usize, narrow: &mut Vec<u64>, kept: &mut Vec<Frame>| {
        let rows = narrow.drain(depth..).enumerate().rev().filter(|&(_, sum)| sum >= narrowest);
        kept.extend(rows.map(|(row, sum)| pool("[narrow frames]", depth + row, sum)));
    };
    for frame in frames {
        if frame.depth >= narrow.len() {
            continue;
        }
        close_above(frame.depth + 1, &mut narrow, &mut kept);
        if frame.total < least {
            narrow[frame.depth] += frame.total;
        } else {
            narrow.push(0);
            kept.push(frame);
        }
    }
    close_above(0, &mut narrow, &mut kept);
    kept
}

/// The smallest total such that the frames with at least that much are within `BOX_LIMIT`.
fn least_that_fits(frames: &[Frame]) -> u64 {
    let mut path_bytes = vec![0];
    let weights = frames.iter().map(|frame| {
        path_bytes.truncate(frame.depth + 1);
        let bytes = path_bytes[frame.depth] + frame.name.len() + MARK_BYTES;
        path_bytes.push(bytes);
        (frame.total, 1 + bytes / PATH_BYTES_PER_BOX)
    });
    let mut weights: Vec<_> = weights.collect();
    weights.sort_unstable();
    let mut boxes = 0;
    let first_too_many = weights.into_iter().rev().find(|&(_, weight)| {
        boxes += weight;
        boxes > BOX_LIMIT
    });
    first_too_many.map_or(0, |(total, _)| total.saturating_add(1))
}

fn without_long_middles(frames: Vec<Frame>) -> Vec<Frame> {
    // From the end, each frame comes after all that are on top of it.
    let mut deepest_above = Vec::<usize>::new();
    let heights = frames.iter().rev().map(|frame| {
        deepest_above.resize(deepest_above.len().max(frame.depth + 2), 0);
        let deepest = std::mem::take(&mut deepest_above[frame.depth + 1]).max(frame.depth);
        deepest_above[frame.depth] = deepest_above[frame.depth].max(deepest);
        deepest - frame.depth
    });
    let heights: Vec<_> = heights.collect();
    // For each depth up to the latest frame, the row that a frame there is drawn in.
    let mut rows = vec![0];
    let kept = frames.into_iter().zip(heights.into_iter().rev()).filter_map(|(frame, height)| {
        rows.truncate(frame.depth + 1);
        let row = rows[frame.depth];
        let is_middle = frame.depth >= ROOT_ROWS && height > TIP_ROWS;
        let kept = match is_middle {
            true => (frame.depth == ROOT_ROWS).then(|| pool("[deeper frames]", row, frame.total)),
            false => Some(Frame { depth: row, ..frame }),
        };
        rows.push(row + usize::from(kept.is_some()));
        kept
    });
    kept.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(frames: impl Iterator<Item = (usize, u64)>, total: u64) -> Vec<(usize, String, u64)> {
        let frames = frames.map(|(depth, total)| pool(&format!("f{depth}"), depth, total));
        let kept = visible(frames.collect(), total).into_iter();
        kept.map(|frame| (frame.depth, frame.name, frame.total)).collect()
    }

    #[test]
    fn many_thin_towers_become_one_box_beside_what_is_wide() {
        let towers = (0..100).flat_map(|_| (1..200).map(|depth| (depth, 1)));
        let frames = [(0, 1000), (1, 600), (2, 500)].into_iter().chain(towers);
        let expected =
            [(0, "f0", 1000), (1, "f1", 600), (2, "f2", 500), (1, "[narrow frames]", 100)];
        assert_eq!(
            shown(frames, 1000),
            expected.map(|(row, name, total)| (row, name.into(), total))
        );
    }

    #[test]
    fn a_very_deep_stack_keeps_its_root_and_its_tip() {
        let deep = shown((0..10_000).map(|depth| (depth, 7)), 7);
        assert!(deep.iter().enumerate().all(|(row, frame)| (frame.0, frame.2) == (row, 7)));
        let names = [249, 250, 251, 301].map(|row| deep[row].1.as_str());
        assert_eq!((deep.len(), names), (302, ["f249", "[deeper frames]", "f9949", "f9999"]));
        assert_eq!(shown((0..301).map(|depth| (depth, 7)), 7)[250].1, "f250");
    }
}
