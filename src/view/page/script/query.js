// The figures of a selection, by the rules of `report`.

import { CPU, FIRST_COUNTER, NONE, profile, WALL } from "page/load.js";
import { timesIn } from "page/portions.js";
import { parseNumbers, parseTicks } from "page/state.js";

/**
 * @typedef {import("page/load.js").Lane} Lane
 * @typedef {{own: Float64Array, total: Float64Array}} Sums
 */

const { parent, frame, leafNode, leafOnCpu } = profile;
const LEAVES = leafNode.map((_, leaf) => leaf);

/**
 * @param {number[][] | null} ranges
 * @param {number[]} span
 */
function touches(ranges, [first, last]) {
  return !ranges || ranges.some(([low, high]) => low <= last && first <= high);
}

/**
 * For each node, whether it or one of its callers is wanted.
 * @param {(node: number) => boolean} isWanted
 */
export function underNodes(isWanted) {
  const marks = new Uint8Array(parent.length);
  for (let node = 0; node < marks.length; node++) {
    marks[node] = isWanted(node) || (parent[node] !== NONE && marks[parent[node]]) ? 1 : 0;
  }
  return marks;
}

/**
 * For each node, whether a wanted function is on its stack.
 * @param {(id: number) => boolean} isWanted
 */
export function under(isWanted) {
  const wanted = profile.functions.map((_, id) => isWanted(id));
  return underNodes((node) => wanted[frame[node]]);
}

export class Selected {
  /** @param {import("page/state.js").State} state */
  constructor({ metric, rank, thread, time, focus }) {
    const [ranks, numbers] = [parseNumbers(rank), parseNumbers(thread)];
    this.metric = Math.max(
      0,
      profile.metrics.findIndex(({ name }) => name === metric),
    );
    this.lanes = profile.lanes.filter(
      (lane) => touches(ranks, lane.ranks) && touches(numbers, lane.numbers),
    );
    this.hasHelpers = profile.hasHelpers || thread.trim() !== "";
    this.workers = this.lanes.filter((lane) => this.hasHelpers || !lane.isHelper);
    this.ticks = parseTicks(time);
    this.amounts = this.ticks ? timesIn(this.lanes, this.ticks) : profile.costAmount;
    const nodes = under((id) => !focus || profile.functions[id].name === focus);
    this.inFocus = Uint8Array.from(leafNode, (node) => nodes[node]);
    // CPU time is part of wall time, so one pass over the timeline serves both.
    const others = this.lanes.filter((lane) => !this.hasHelpers && lane.isHelper);
    const [wall, ofHelpers] = [this.workers, others].map((lanes) => this.byLeaf(lanes, CPU));
    const cpu = wall.map((nanos, leaf) => nanos + ofHelpers[leaf]);
    // `leaves` and `sums` have one entry for each metric.
    this.leaves = profile.metrics.map(
      (_, index) => [cpu, wall][index] ?? this.byLeaf(this.lanes, index),
    );
    this.sums = this.leaves.map((_, index) => this.onTree(index, parent, (leaf) => leafNode[leaf]));
    this.main = this.sums[this.metric];
    this.total = this.main.own.reduce((sum, cost) => sum + cost, 0);
  }

  /**
   * Adds a lane's costs to `sums`, each leaf's in the slot that `slots` gives it. For CPU
   * time as for wall time, this adds all of the lane's wall time.
   * @param {Lane} lane
   * @param {number} metric
   * @param {Int32Array} slots
   * @param {Float64Array} sums
   */
  add(lane, metric, slots, sums) {
    const { costLeaf, burstTick, burstLeaf, burstAmount } = profile;
    if (this.ticks && metric >= FIRST_COUNTER) {
      const [[start, end], [first, last]] = [lane.bursts[metric - FIRST_COUNTER], this.ticks];
      for (let at = start; at < end; at++) {
        if (burstTick[at] >= first && burstTick[at] < last)
          sums[slots[burstLeaf[at]]] += burstAmount[at];
      }
    } else {
      const [start, end] = lane.costs[Math.max(0, metric - WALL)];
      for (let at = start; at < end; at++) sums[slots[costLeaf[at]]] += this.amounts[at];
    }
  }

  /**
   * The slots for `add`. A leaf that does not count gets `spare`.
   * @param {number} metric
   * @param {(leaf: number) => number} slotOf
   * @param {number} spare
   */
  slots(metric, slotOf, spare) {
    return leafNode.map((_, leaf) =>
      this.inFocus[leaf] && (metric !== CPU || leafOnCpu[leaf]) ? slotOf(leaf) : spare,
    );
  }

  /**
   * @param {Lane[]} lanes
   * @param {number} metric
   */
  byLeaf(lanes, metric) {
    const sums = new Float64Array(LEAVES.length);
    for (const lane of lanes) this.add(lane, metric, LEAVES, sums);
    return sums;
  }

  /**
   * @param {number} metric
   * @param {Int32Array} parents
   * @param {(leaf: number) => number} nodeOf
   * @returns {Sums}
   */
  onTree(metric, parents, nodeOf) {
    const own = new Float64Array(parents.length);
    this.slots(metric, nodeOf, NONE).forEach((slot, leaf) => {
      if (slot !== NONE) own[slot] += this.leaves[metric][leaf];
    });
    const total = own.slice();
    for (let node = total.length - 1; node >= 0; node--) {
      if (parents[node] !== NONE) total[parents[node]] += total[node];
    }
    return { own, total };
  }

  /**
   * What a loop calls is in its total, but is not its own.
   * @param {number} metric
   */
  byLoop(metric) {
    const { nestParent, loopRow, leafNest, leafIsLoops, loops } = profile;
    const { total } = this.onTree(metric, nestParent, (leaf) => leafNest[leaf]);
    const { own } = this.onTree(metric, nestParent, (leaf) =>
      leafIsLoops[leaf] ? leafNest[leaf] : NONE,
    );
    return sumBy({ own, total }, loopRow, loops.length, nestParent);
  }
}

/**
 * Sums by each node's key. In a total, a sample counts once however often the key is on its stack.
 * @param {Sums} sums
 * @param {Int32Array} keys
 * @param {number} count
 * @returns {Sums}
 */
export function sumBy(sums, keys, count, parents = parent) {
  const [own, total] = [new Float64Array(count), new Float64Array(count)];
  const onPath = new Int32Array(count);
  /** @type {number[]} */
  const path = [];
  for (let node = 0; node < keys.length; node++) {
    if (sums.total[node] === 0) continue;
    while (path.length > 0 && path[path.length - 1] !== parents[node]) {
      const left = keys[path.pop() ?? 0];
      if (left !== NONE) onPath[left]--;
    }
    path.push(node);
    const key = keys[node];
    if (key === NONE) continue;
    own[key] += sums.own[node];
    if (onPath[key]++ === 0) total[key] += sums.total[node];
  }
  return { own, total };
}
