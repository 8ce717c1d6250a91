// The colour of each instant in the timeline, and which instants stand out.

import { NONE, profile, WALL } from "page/load.js";
import { markedFinding } from "page/overview.js";
import { leavesOf, parsePick, picked } from "page/picks.js";
import { depths, Selected } from "page/query.js";
import { parseNumbers, touches } from "page/ranges.js";
import { CLEARED, state } from "page/state.js";

const { parent, frame, functionRow, leafNode } = profile;
/** Okabe and Ito's colours, for the functions that take the most time. Grey is for the rest. */
export const COLOURS = [
  [230, 159, 0],
  [86, 180, 233],
  [0, 158, 115],
  [240, 228, 66],
  [0, 114, 178],
  [213, 94, 0],
  [204, 121, 167],
];
const GREY = [150, 150, 156];
/** @type {Float64Array | undefined} The wall time of the whole run on each node. */
let wholeRun;

/** For each node, the function at the chosen depth of its stack, or else the last real one. */
function functionsAtDepth() {
  const [depth, functions] = [Number(state.depth) || Infinity, frame.slice()];
  parent.forEach((above, node) => {
    if (above !== NONE && (depths[node] > depth || functionRow[node] !== frame[node]))
      functions[node] = functions[above];
  });
  return functions;
}

/** The swatches, and each leaf's position among them. A function keeps its colour whatever is selected. */
export function colouring() {
  if (state.colouring !== "function")
    return { swatches: profile.categories, ofLeaf: profile.leafCategory };
  const [functions, sums] = [functionsAtDepth(), new Float64Array(profile.functions.length)];
  wholeRun ??= new Selected({ ...state, ...CLEARED }).sums[WALL].own;
  wholeRun.forEach((nanos, node) => {
    sums[functions[node]] += nanos;
  });
  const ranked = [...sums.keys()]
    .filter((id) => sums[id] > 0)
    .sort((a, b) => sums[b] - sums[a])
    .slice(0, COLOURS.length);
  const swatches = ranked.map((id, place) => ({
    name: profile.functions[id].short.slice(0, 32),
    colour: COLOURS[place],
  }));
  const ofLeaf = leafNode.map(
    (node) => (ranked.indexOf(functions[node]) + ranked.length + 1) % (ranked.length + 1),
  );
  return { swatches: [...swatches, { name: "other", colour: GREY }], ofLeaf };
}

/**
 * Gives, for a lane, whether each leaf stands out: it is in a marked finding, or else selected and picked.
 * @param {Selected} selected
 * @returns {(lane: import("page/load.js").Lane) => ArrayLike<number>}
 */
export function standingOut(selected) {
  const [finding, code, none] = [markedFinding(), picked(), new Uint8Array(leafNode.length)];
  if (!finding) {
    const leaves = code
      ? leavesOf(code, false).map((isIn, leaf) => isIn & selected.inFocus[leaf])
      : selected.inFocus;
    return (lane) => (selected.has(lane) ? leaves : none);
  }
  const parts = finding.evidence.flatMap(({ pick, part, ranks }) => {
    const own = parsePick(pick);
    return own ? [{ ranks: parseNumbers(ranks), leaves: leavesOf(own, part === "self") }] : [];
  });
  if (parts.length === 0)
    parts.push({ ranks: parseNumbers(finding.ranks), leaves: leafNode.map(() => 1) });
  const unions = new Map();
  return (lane) => {
    const own = parts.filter(({ ranks }) => touches(ranks, lane.ranks));
    const key = own.map((part) => parts.indexOf(part)).join();
    if (!unions.has(key))
      unions.set(
        key,
        none.map((_, leaf) => Number(own.some(({ leaves }) => leaves[leaf]))),
      );
    return unions.get(key);
  };
}
