// The part of each exact total that falls into a range of ticks, by the rule of `portions.rs`.

import { NONE, profile } from "page/load.js";

/** @typedef {import("page/load.js").Lane} Lane */

const { cells, costAmount, costLeaf, leafParent } = profile;
/** This slot is above all leaves. */
const TOP = leafParent.length;

/** @param {number} leaf */
const above = (leaf) => (leafParent[leaf] === NONE ? TOP : leafParent[leaf]);

/** Each leaf's ticks, and those of them that are in the range. */
class Ticks {
  all = new Float64Array(TOP + 1);
  inRange = new Float64Array(TOP + 1);
  /** @type {number[]} */
  seen = [];

  /**
   * @param {number} leaf
   * @param {number} all
   * @param {number} inRange
   */
  add(leaf, all, inRange) {
    if (this.all[leaf] === 0) this.seen.push(leaf);
    this.all[leaf] += all;
    this.inRange[leaf] += inRange;
  }

  clear() {
    for (const leaf of this.seen.splice(0)) [this.all[leaf], this.inRange[leaf]] = [0, 0];
  }
}

const [own, below] = [new Ticks(), new Ticks()];

/**
 * Fills `own` and `below` from the timelines of these lanes.
 * @param {Lane[]} lanes
 * @param {number[]} range
 */
function count(lanes, [first, last]) {
  own.clear();
  below.clear();
  for (const lane of lanes) {
    for (let at = lane.cells[0], tick = lane.firstTick; at < lane.cells[1]; at++, tick++) {
      if (cells[at] !== NONE) own.add(cells[at], 1, Number(tick >= first && tick < last));
    }
  }
  for (const leaf of own.seen) {
    for (let at = leaf; at !== TOP; at = above(at)) below.add(at, own.all[leaf], own.inRange[leaf]);
    below.add(TOP, own.all[leaf], own.inRange[leaf]);
  }
}

/** @param {number} leaf */
function share(leaf) {
  if (own.all[leaf] > 0) return own.inRange[leaf] / own.all[leaf];
  let around = leaf;
  while (around !== TOP && below.all[around] === 0) around = above(around);
  return below.inRange[around] / Math.max(1, below.all[around]);
}

/**
 * Like `costAmount`, but with only the time of these lanes in this range.
 * @param {Lane[]} lanes
 * @param {number[]} range
 */
export function timesIn(lanes, range) {
  const amounts = new Float64Array(costAmount.length);
  const split = (/** @type {Lane} */ { costs: [[start, end]] }) => {
    for (let at = start; at < end; at++) amounts[at] = costAmount[at] * share(costLeaf[at]);
  };
  const kinds = Map.groupBy(lanes, (lane) => lane.cells[0] < lane.cells[1]);
  for (const lane of kinds.get(true) ?? []) {
    count([lane], range);
    split(lane);
  }
  // A lane without a timeline is split like the whole job.
  if (kinds.has(false)) count(profile.lanes, range);
  kinds.get(false)?.forEach(split);
  return amounts;
}
