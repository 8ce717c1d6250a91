// The picked line or function on each rank or thread, with the least, the mean and the most.

import { fill, find, prepare } from "page/dom.js";
import { laneName, rgb, withUnit } from "page/format.js";
import { profile } from "page/load.js";
import { sumBy, underNodes } from "page/query.js";
import { pickLane, rangeText, state } from "page/state.js";

/** @typedef {{name: string, lane: import("page/load.js").Lane, count: number, value: number}} Bar */

/** These sizes are in pixels. */
const [HEIGHT, AXIS, LABELS, TOP] = [130, 16, 110, 8];
const WORK = 0;
const canvas = find("balance", HTMLCanvasElement);
/** @type {Bar[]} */
let bars = [];
let [cursor, ofThreads, mean] = [-1, false, 0];
let formatted = (/** @type {number} */ value) => `${value}`;

/**
 * What is compared, and whether a leaf belongs to it.
 * @param {import("page/query.js").Selected} selected
 * @returns {[string, (leaf: number) => boolean]}
 */
function subject({ main }) {
  const { lines, lineRow, leafNode, leafCategory } = profile;
  const row = state.line ? Number(state.line) : -1;
  if (!lines[row]) {
    if (state.focus) return ["The stacks with the picked function", () => true];
    return ["Work, without any waiting", (leaf) => leafCategory[leaf] === WORK];
  }
  const { own, total } = sumBy(main, lineRow, lines.length);
  if (2 * own[row] >= total[row])
    return [lines[row].short, (leaf) => lineRow[leafNode[leaf]] === row];
  const marks = underNodes((node) => lineRow[node] === row);
  return [`${lines[row].short} with all that it calls`, (leaf) => marks[leafNode[leaf]] === 1];
}

function paint() {
  const { context, width, foreground } = prepare(canvas, HEIGHT + AXIS);
  const values = bars.map(({ value }) => value);
  const [least, most] = [Math.min(...values), Math.max(...values)];
  if (!(most > 0)) return fill("balance-status");
  const step = (width - LABELS) / bars.length;
  const yOf = (/** @type {number} */ value) => HEIGHT - ((HEIGHT - TOP) * value) / most;
  const barWidth = Math.max(1, Math.min(step * 0.8, 120));
  const labelEvery = Math.ceil((context.measureText(bars.at(-1)?.name ?? "").width + 16) / step);
  context.textAlign = "center";
  bars.forEach(({ name, value }, index) => {
    const middle = LABELS + (index + 0.5) * step;
    context.fillStyle = index === cursor ? foreground : rgb(profile.categories[WORK].colour);
    context.fillRect(middle - barWidth / 2, yOf(value), barWidth, HEIGHT - yOf(value));
    context.fillStyle = foreground;
    if (index % labelEvery === 0) context.fillText(name, middle, HEIGHT + AXIS / 2);
  });
  context.textAlign = "right";
  let labelY = -Infinity;
  for (const [index, value] of [most, mean, least].entries()) {
    context.globalAlpha = index === 1 ? 0.9 : 0.35;
    context.fillRect(LABELS, Math.round(yOf(value)), width, 1);
    context.globalAlpha = 1;
    labelY = Math.min(Math.max(yOf(value), labelY + 13), HEIGHT - 13 * (2 - index));
    context.fillText(`${["max", "mean", "min"][index]} ${formatted(value)}`, LABELS - 6, labelY);
  }
  const bar = bars[cursor];
  const each = bar?.count > 1 ? " each, on average" : "";
  fill(
    "balance-status",
    ...(bar ? [`${bar.name} on ${bar.lane.host}: ${formatted(bar.value)}${each}`] : []),
  );
}

/** @param {import("page/query.js").Selected} selected */
export function drawBalance(selected) {
  const [title, holds] = subject(selected);
  const slots = selected.slots(selected.metric, (leaf) => (holds(leaf) ? 0 : 1), 1);
  const byRank = [...Map.groupBy(selected.workers, ({ ranks }) => ranks[0]).values()];
  ofThreads = state.across === "threads" || byRank.length === 1;
  bars = (ofThreads ? selected.workers.map((lane) => [lane]) : byRank).map((lanes) => {
    const [lane] = lanes;
    const sums = new Float64Array(2);
    for (const own of lanes) selected.add(own, selected.metric, slots, sums);
    const [name, count] = ofThreads
      ? [`thread ${laneName(lane)}`, lane.threadCount]
      : [`rank ${rangeText(lane.ranks)}`, lane.rankCount];
    return { name, lane, count, value: sums[0] / count };
  });
  const sum = (/** @type {(bar: Bar) => number} */ part) =>
    bars.reduce((all, bar) => all + part(bar), 0);
  const ordered = bars.toSorted((a, b) => a.value - b.value);
  const [least, most] = [ordered[0], ordered.at(-1)];
  mean = sum(({ value, count }) => value * count) / sum(({ count }) => count);
  formatted = (value) => withUnit(selected.metric, value, most?.value);
  const spread = most
    ? `min ${formatted(least.value)} (${least.name}), mean ${formatted(mean)}, max ${formatted(most.value)} (${most.name})`
    : "nothing";
  fill("spread", `${title}: ${spread}`);
  paint();
}

export function connectBalance() {
  const choose = () => bars[cursor] && pickLane(bars[cursor].lane, ofThreads);
  const moveTo = (/** @type {number} */ index) => {
    cursor = index;
    paint();
  };
  canvas.onpointermove = canvas.onpointerdown = ({ offsetX }) =>
    moveTo(Math.floor(((offsetX - LABELS) * bars.length) / (canvas.clientWidth - LABELS)));
  canvas.onpointerleave = canvas.onblur = () => moveTo(-1);
  canvas.onclick = choose;
  canvas.onkeydown = (event) => {
    if (event.key === "Enter") choose();
    const step = Number(event.key === "ArrowRight") - Number(event.key === "ArrowLeft");
    if (step) moveTo(Math.min(Math.max(0, cursor + step), bars.length - 1));
  };
}
