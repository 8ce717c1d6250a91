// The flame graph, top-down or bottom-up. It hangs from its root.

import { fill, fillLegend, find, prepare } from "page/dom.js";
import { percent, rgb, withUnit } from "page/format.js";
import { NONE, profile } from "page/load.js";
import { under } from "page/query.js";
import { change, state } from "page/state.js";

/**
 * @typedef {[number, number]} Part A node, and how much of the metric comes through it.
 * @typedef {{id: number, start: number, total: number, own: number, parts: Part[]}} Frame
 */

const { parent, frame, functions } = profile;
/** These sizes are in pixels. */
const [ROW, NARROWEST, LETTER] = [18, 0.5, 6.2];
/** Browsers limit the height of a canvas. */
const DEEPEST = 400;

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

/**
 * @param {Part[]} parts
 * @param {number} start
 * @param {(part: Part) => number} ownOf
 */
function frames(parts, start, ownOf) {
  const groups = [...Map.groupBy(parts, ([node]) => frame[node])];
  groups.sort(([a], [b]) => (functions[a].name < functions[b].name ? -1 : 1));
  return groups.map(([id, own]) => {
    const total = own.reduce((sum, part) => sum + part[1], 0);
    start += total;
    return {
      id,
      start: start - total,
      total,
      own: own.reduce((sum, part) => sum + ownOf(part), 0),
      parts: own,
    };
  });
}

function layOut() {
  const { own, total } = shown.main;
  const least = (shown.total * NARROWEST) / canvas.clientWidth;
  const isUpwards = state.direction === "bottom-up";
  /** @type {(nodes: number[], costs: Float64Array) => Part[]} */
  const partsOf = (nodes, costs) =>
    nodes.filter((node) => costs[node] > 0).map((node) => [node, costs[node]]);
  /** @type {(part: Part) => Part[]} */
  const next = isUpwards
    ? ([node, cost]) => (parent[node] === NONE ? [] : [[parent[node], cost]])
    : ([node]) => partsOf(children[node + 1], total);
  const ownOf = (/** @type {Part} */ [node]) => (isUpwards ? 0 : own[node]);
  const isWide = (/** @type {Frame} */ one) => one.total >= least;
  let row = frames(
    isUpwards ? partsOf([...own.keys()], own) : partsOf(children[0], total),
    0,
    ownOf,
  ).filter(isWide);
  for (rows = []; row.length > 0 && rows.length < DEEPEST; ) {
    rows.push(row);
    row = row
      .flatMap(({ parts, start }) => frames(parts.flatMap(next), start, ownOf))
      .filter(isWide);
  }
}

/** @param {number} id */
function matches(id) {
  return functions[id].name.toLowerCase().includes(state.search.trim().toLowerCase());
}

function pointed() {
  const at = (cursor?.at ?? 0) * shown.total;
  return cursor && rows[cursor.row]?.find(({ start, total }) => start <= at && at < start + total);
}

function paint() {
  const { context, width, foreground } = prepare(canvas, Math.max(1, rows.length) * ROW);
  const [scale, chosen] = [width / shown.total, pointed()];
  rows.forEach((row, depth) => {
    for (const { id, start, total } of row) {
      const { short, origin } = functions[id];
      const [x, y, length] = [start * scale, depth * ROW, total * scale];
      context.globalAlpha = matches(id) ? 1 : 0.3;
      context.fillStyle = rgb(profile.origins[origin].colour);
      context.fillRect(x, y, Math.max(NARROWEST, length - 1), ROW - 1);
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
  if (!chosen || !cursor) return fill("flame-status");
  [context.globalAlpha, context.strokeStyle, context.lineWidth] = [1, foreground, 2];
  context.strokeRect(
    chosen.start * scale + 1,
    cursor.row * ROW + 1,
    chosen.total * scale - 2,
    ROW - 2,
  );
  const { name, module } = functions[chosen.id];
  const own = chosen.own > 0 ? `, ${percent(chosen.own, shown.total)} in itself` : "";
  fill(
    "flame-status",
    `${percent(chosen.total, shown.total)} (${withUnit(shown.metric, chosen.total, shown.total)})${own}: ${name}  ${module}`,
  );
}

/** @param {import("page/query.js").Selected} selected */
export function drawFlame(selected) {
  shown = selected;
  layOut();
  const marks = under(matches);
  const matched = selected.main.own.reduce((sum, cost, node) => sum + cost * marks[node], 0);
  const depthNote = rows.length === DEEPEST ? `Only the first ${DEEPEST} frames are drawn. ` : "";
  fill(
    "matched",
    depthNote,
    state.search.trim() ? `${percent(matched, selected.total)} matches` : "",
  );
  const origins = new Set(rows.flat().map(({ id }) => functions[id].origin));
  fillLegend(
    "flame-legend",
    profile.origins.filter((_, origin) => origins.has(origin)),
  );
  paint();
}

function choose() {
  const chosen = pointed();
  if (chosen) change({ focus: functions[chosen.id].name, line: "" });
}

/** @param {KeyboardEvent} event */
function press(event) {
  const [here, row] = [pointed(), cursor?.row ?? 0];
  const widestIn = (/** @type {Frame[]} */ some = []) =>
    some
      .filter(
        ({ start, total }) =>
          !here || (start < here.start + here.total && here.start < start + total),
      )
      .sort((a, b) => b.total - a.total)[0];
  const beside = (/** @type {number} */ step) =>
    here ? rows[row][rows[row].indexOf(here) + step] : widestIn(rows[row]);
  /** @type {Record<string, [number, Frame | undefined]>} */
  const moves = {
    ArrowLeft: [row, beside(-1)],
    ArrowRight: [row, beside(1)],
    ArrowUp: [row - 1, widestIn(rows[row - 1])],
    ArrowDown: here ? [row + 1, widestIn(rows[row + 1])] : [0, widestIn(rows[0])],
  };
  if (event.key === "Enter") return choose();
  if (!(event.key in moves)) return;
  event.preventDefault();
  const [depth, target] = moves[event.key];
  if (target) cursor = { row: depth, at: (target.start + target.total / 2) / shown.total };
  canvas.parentElement?.scrollTo({ top: depth * ROW - canvas.parentElement.clientHeight / 2 });
  paint();
}

export function connectFlame() {
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX, offsetY }) => {
    cursor = { row: Math.floor(offsetY / ROW), at: offsetX / canvas.clientWidth };
    paint();
  };
  canvas.onpointerleave = canvas.onblur = () => {
    cursor = null;
    paint();
  };
  canvas.onclick = choose;
  canvas.onkeydown = press;
}
