// The figures of a selection, by the rules of `report`.

import { CPU, FIRST_COUNTER, NONE, profile, WALL } from "page/load.js";
import { timesIn } from "page/portions.js";
import { parseNumbers, parseTicks, touches } from "page/ranges.js";

/**
 * @typedef {import("page/load.js").Lane} Lane
 * @typedef {{own: Float64Array, total: Float64Array}} Sums
 */

const { parent, frame, leafNode, leafOnCpu } = profile;
const LEAVES = leafNode.map((_, leaf) => leaf);

export const depths = new Int32Array(parent.length);
parent.forEach((above, node) => {
  depths[node] = above === NONE ? 1 : depths[above] + 1;
});
/** The times of all lanes in the latest range, which stay while other things are selected. */
let latest = { time: "", amounts: profile.costAmount };

/**
 * For each node of a tree, whether it or one above it is wanted.
 * @param {(node: number) => boolean} isWanted
 */
export function underNodes(isWanted, parents = parent) {
  const marks = new Uint8Array(parents.length);
  for (let node = 0; node < marks.length; node++) {
    marks[node] = isWanted(node) || (parents[node] !== NONE && marks[parents[node]]) ? 1 : 0;
  }
  return marks;
}

export class Selected {
  /** @type {Map<string, Sums>} */
  #byRow = new Map();

  /** @param {import("page/state.js").State} state */
  static keyOf({ metric, rank, thread, time, focus }) {
    return JSON.stringify([metric, rank, thread, time, focus]);
  }

  /** @param {import("page/state.js").State} state */
  constructor(state) {
    const { metric, rank, thread, time, focus } = state;
    this.key = Selected.keyOf(state);
    this.ranks = parseNumbers(rank);
    this.numbers = parseNumbers(thread);
    this.metric = Math.max(
      0,
      profile.metrics.findIndex(({ name }) => name === metric),
    );
    this.lanes = profile.lanes.filter((lane) => this.has(lane));
    this.hasHelpers = profile.hasHelpers || thread.trim() !== "";
    this.workers = this.lanes.filter((lane) => this.isWorker(lane));
    this.ticks = parseTicks(time);
    if (time !== latest.time)
      latest = {
        time,
        amounts: this.ticks ? timesIn(profile.lanes, this.ticks) : profile.costAmount,
      };
    this.amounts = latest.amounts;
    this.focus = focus && profile.functions[Number(focus)] ? Number(focus) : NONE;
    const nodes = underNodes((node) => this.focus === NONE || frame[node] === this.focus);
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

  /** @param {Lane} lane */
  hasThread(lane) {
    return touches(this.numbers, lane.numbers);
  }

  /** @param {Lane} lane */
  has(lane) {
    return touches(this.ranks, lane.ranks) && this.hasThread(lane);
  }

  /**
   * A helper thread is taken for a worker only when it is asked for.
   * @param {Lane} lane
   */
  isWorker(lane) {
    return !lane.isHelper || (this.hasHelpers && this.has(lane)) || profile.hasHelpers;
  }

  /**
   * Whether the metric has this lane's costs.
   * @param {Lane} lane
   */
  counts(lane) {
    return this.metric !== WALL || this.hasHelpers || !lane.isHelper;
  }

  /** What to say in place of a table or a graph, if there is nothing to show. */
  emptiness() {
    return this.total > 0
      ? ""
      : `The selection is empty: its ${profile.metrics[this.metric].title} is 0.`;
  }

  /**
   * Self and Total of each line, function or loop. Every pane takes them from here.
   * @param {import("page/picks.js").Kind} kind
   */
  by(kind, metric = this.metric) {
    const [keys, { length }] =
      kind === "line" ? [profile.lineRow, profile.lines] : [profile.functionRow, profile.functions];
    const sums =
      this.#byRow.get(kind + metric) ??
      (kind === "loop" ? this.#byLoop(metric) : sumBy(this.sums[metric], keys, length));
    this.#byRow.set(kind + metric, sums);
    return sums;
  }

  /**
   * The rows that a table has. Frames such as `_start` are on every stack, and have no source line.
   * @param {import("page/picks.js").Kind} kind
   */
  listed(kind) {
    const { own, total } = this.by(kind);
    const isPlace = (/** @type {number} */ row) =>
      kind === "function" ||
      (kind === "line" ? profile.lines[row].line !== null : profile.loops[row].isDecoded);
    return [...own.keys()].filter((row) => own[row] > 0 || (total[row] > 0 && isPlace(row)));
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
  #byLoop(metric) {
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
