// The flame graph, top-down or bottom-up. It hangs from its root.

import { fill, fillLegend, find, onChoice, onKeys, prepare } from "page/dom.js";
import { percent, rgb, withUnit } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { functionOf, pick, picked } from "page/picks.js";
import { depths, underNodes } from "page/query.js";
import { foundNodes } from "page/search.js";
import { state } from "page/state.js";

/**
 * @typedef {[number, number]} Part A node, and how much of the metric comes through it.
 * @typedef {{id: number, start: number, total: number, parts: Part[]}} Frame
 */

const { parent, frame, functions } = profile;
/** These sizes are in pixels. */
const [ROW, NARROWEST, LETTER] = [18, 0.5, 6.2];
/** Browsers limit the height of a canvas. */
const DEEPEST = 400;
const FOUND = { name: "found", colour: [255, 130, 255] };

const canvas = find("flame", HTMLCanvasElement);
/** @type {number[][]} The roots, and then each node's children. */
const children = Array.from({ length: parent.length + 1 }, () => []);
parent.forEach((above, node) => {
  children[above + 1].push(node);
});
/** @type {Frame[][]} */
let rows = [];
/** @type {{row: number, at: number} | null} `at` is a share of the width. */
let cursor = null;
/** @type {import("page/query.js").Selected} */
let shown;
/** The cost that fills the width, and the function at the root of a bottom-up graph. */
let [whole, root, laidOutFor] = [1, NONE, ""];
/** @type {Int32Array | null} */
let matches = null;

/**
 * @param {Part[]} parts
 * @param {number} start
 */
function frames(parts, start) {
  const groups = [...Map.groupBy(parts, ([node]) => frame[node])];
  groups.sort(([a], [b]) => (functions[a].name < functions[b].name ? -1 : 1));
  return groups.map(([id, own]) => {
    const total = own.reduce((sum, part) => sum + part[1], 0);
    start += total;
    return { id, start: start - total, total, parts: own };
  });
}

/** @type {(nodes: number[], costs: Float64Array) => Part[]} */
const partsOf = (nodes, costs) =>
  nodes.filter((node) => costs[node] > 0).map((node) => [node, costs[node]]);

/** The first row of a bottom-up graph: the outermost calls of its root, or else each function's self cost. */
function innermost() {
  const { own, total } = shown.main;
  if (root === NONE) {
    // Time off the CPU is its function's self cost, as in the table.
    const isState = (/** @type {number} */ node) =>
      ![frame[node], NONE].includes(profile.functionRow[node]);
    return partsOf([...own.keys()], own).map(
      ([node, cost]) => /** @type {Part} */ ([isState(node) ? parent[node] : node, cost]),
    );
  }
  const inside = underNodes((node) => frame[node] === root);
  return partsOf(
    [...own.keys()].filter((node) => inside[node] && !inside[parent[node]]),
    total,
  );
}

function layOut() {
  const isUpwards = state.direction === "bottom-up";
  /** @type {(part: Part) => Part[]} */
  const next = isUpwards
    ? ([node, cost]) => (parent[node] === NONE ? [] : [[parent[node], cost]])
    : ([node]) => partsOf(children[node + 1], shown.main.total);
  const first = frames(isUpwards ? innermost() : partsOf(children[0], shown.main.total), 0);
  whole = first.reduce((sum, { total }) => sum + total, 0) || 1;
  const least = (whole * NARROWEST) / canvas.clientWidth;
  const isWide = (/** @type {Frame} */ one) => one.total >= least;
  let row = first.filter(isWide);
  for (rows = []; row.length > 0 && rows.length < DEEPEST; ) {
    rows.push(row);
    row = row.flatMap(({ parts, start }) => frames(parts.flatMap(next), start)).filter(isWide);
  }
}

function pointed() {
  const at = (cursor?.at ?? 0) * whole;
  return cursor && rows[cursor.row]?.find(({ start, total }) => start <= at && at < start + total);
}

/** @param {Frame} box */
function describe({ id, total }) {
  const [{ name, module }, { own, total: all }] = [functions[id], shown.by("function")];
  const share = (/** @type {number} */ cost) => percent(cost, shown.total);
  const figures =
    all[id] > 0 ? ` On all paths: Self ${share(own[id])}, Total ${share(all[id])}.` : "";
  return `This box: ${share(total)} (${withUnit(shown.metric, total, shown.total)}).${figures} ${name}  ${module}`;
}

function paint() {
  const { context, width, foreground } = prepare(canvas, Math.max(1, rows.length) * ROW);
  const [scale, chosen, marked] = [width / whole, pointed(), functionOf(picked())];
  if (rows.length === 0)
    context.fillText(shown.emptiness() || "The picked function has none of this.", 4, ROW / 2);
  [context.strokeStyle, context.lineWidth] = [foreground, 2];
  rows.forEach((row, depth) => {
    for (const box of row) {
      const { short, origin } = functions[box.id];
      const [x, y, length] = [box.start * scale, depth * ROW, box.total * scale];
      const isFound = matches && box.parts.some(([node]) => matches?.[node]);
      context.fillStyle = rgb((isFound ? FOUND : profile.origins[origin]).colour);
      context.fillRect(x, y, Math.max(NARROWEST, length - 1), ROW - 1);
      if (box === chosen || box.id === marked)
        context.strokeRect(x + 1, y + 1, Math.max(length - 3, 0), ROW - 3);
      const room = Math.floor((length - 6) / LETTER);
      context.fillStyle = "#000";
      if (room > 2)
        context.fillText(
          short.length > room ? `${short.slice(0, room - 1)}…` : short,
          x + 3,
          y + ROW / 2,
          length - 6,
        );
    }
  });
  fill("flame-status", ...(chosen ? [describe(chosen)] : []));
}

/** @param {import("page/query.js").Selected} selected */
export function drawFlame(selected) {
  [shown, matches] = [selected, foundNodes()];
  const wanted = state.root ? Number(state.root) : functionOf(picked());
  root = state.direction === "bottom-up" && functions[wanted] ? wanted : NONE;
  const inputs = JSON.stringify([selected.key, state.direction, root, canvas.clientWidth]);
  if (inputs !== laidOutFor) layOut();
  laidOutFor = inputs;
  const depthNote = rows.length === DEEPEST ? `Only the first ${DEEPEST} frames are drawn. ` : "";
  fill("flame-note", depthNote, root === NONE ? "" : `The callers of ${functions[root].short}`);
  const origins = new Set(rows.flat().map(({ id }) => functions[id].origin));
  fillLegend("flame-legend", [
    ...(matches ? [FOUND] : []),
    ...profile.origins.filter((_, origin) => origins.has(origin)),
  ]);
  paint();
}

/** A click in a bottom-up graph keeps its root. */
function choose() {
  const chosen = pointed();
  if (chosen) pick("function", chosen.id, state.direction === "bottom-up" ? `${root}` : "");
}

/**
 * @param {number} down
 * @param {number} sideways
 */
function move(down, sideways) {
  const here = pointed();
  const depth = here && cursor ? cursor.row + down : 0;
  const overlaps = (/** @type {Frame} */ { start, total }) =>
    !here || (start < here.start + here.total && here.start < start + total);
  const target =
    here && sideways
      ? rows[depth][rows[depth].indexOf(here) + sideways]
      : rows[depth]?.filter(overlaps).sort((a, b) => b.total - a.total)[0];
  if (target) cursor = { row: depth, at: (target.start + target.total / 2) / whole };
  canvas.parentElement?.scrollTo({ top: depth * ROW - canvas.parentElement.clientHeight / 2 });
  paint();
}

export function connectFlame() {
  // The pane has room for the deepest stack from the start, so that nothing below it ever moves.
  const deepest = depths.reduce((most, depth) => Math.max(most, depth), 1);
  find("flame-scroller", HTMLElement).style.height = `${deepest * ROW}px`;
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    cursor = { row: Math.floor(offsetY / ROW), at: offsetX / canvas.clientWidth };
    paint();
  };
  canvas.onpointerleave = canvas.onblur = () => {
    cursor = null;
    paint();
  };
  onChoice(canvas, choose);
  onKeys(canvas, {
    Enter: choose,
    ArrowLeft: () => move(0, -1),
    ArrowRight: () => move(0, 1),
    ArrowUp: () => move(-1, 0),
    ArrowDown: () => move(1, 0),
  });
}
